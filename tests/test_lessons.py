"""The lessons and the playground's notebook, through papermill on one kernel."""

import json

import pytest

from mutant_nb.reports import execute
from mutant_nb.runtime.files import bundled

LESSONS = sorted(bundled("notebooks", "learn").glob("*.ipynb"))
PLAYGROUND = bundled("notebooks", "playground.ipynb")
# What each lesson's prose relies on, worked out by hand.
EXPECTED = {
    "1": ["['aaab', 'd', 'aaab', 'a', 'c'] Same as ours: True"],
    "2": ["category is Cf"],
    "3": ["wp_bpe_base: 1.0"],
    "4": ["0.574", "The best of all 625 paths: True"],
    "5": [">Thank you<", ">Thank you. Come again.<"],
    "6": ["loses text in eng_Latn", "1.040"],
    "7": [">51<"],
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    (folder / "hi.txt").write_text("एक दो तीन", encoding="utf-8")
    jobs = [execute.Job(path, {}) for path in LESSONS]
    jobs.append(execute.Job(PLAYGROUND, {"corpus": "hi.txt", "rivals": []}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execute, "MAX_KERNELS", 1)
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("TQDM_DISABLE", "1")
        return {jobs[n].source: outcome for n, outcome in execute.run_notebooks(jobs, folder)}


def outputs(outcome):
    assert outcome.failure is None
    return [
        out for cell in json.loads(outcome.notebook)["cells"] for out in cell.get("outputs", [])
    ]


@pytest.mark.parametrize("number", EXPECTED)
def test_lesson(number, outcomes):
    [path] = [path for path in LESSONS if path.name.startswith(number)]
    shown = json.dumps(outputs(outcomes[path]), ensure_ascii=False)
    assert [text for text in EXPECTED[number] if text not in shown] == []
    assert '"stderr"' not in shown and "<script" not in shown
    source = path.read_text(encoding="utf-8")
    assert "## Exercise" in source and "### Answer" in source
    assert f"learn/{path.name}" in PLAYGROUND.read_text(encoding="utf-8")


def test_playground(outcomes):
    [output] = outputs(outcomes[PLAYGROUND])
    assert "application/vnd.jupyter.widget-view+json" in output["data"]
