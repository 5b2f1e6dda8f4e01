"""The lessons and the playground's notebook, through papermill on one kernel."""

import json

import pytest
from notebook_runs import notebook, on_one_kernel, shown

from mutant_nb.reports.execute import Job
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


@pytest.fixture(scope="module", params=[False, True], ids=["today", "released"])
def outcomes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    (folder / "hi.txt").write_text("एक दो तीन", encoding="utf-8")
    jobs = [Job(notebook(f"learn/{path.stem}", request.param), {}) for path in LESSONS]
    jobs.append(Job(notebook("playground", request.param), {"corpus": "hi.txt", "rivals": []}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("TQDM_DISABLE", "1")
        return on_one_kernel(jobs, folder)


@pytest.mark.parametrize("number", EXPECTED)
def test_lesson(number, outcomes):
    [path] = [path for path in LESSONS if path.name.startswith(number)]
    text = json.dumps(shown(outcomes[path.stem]), ensure_ascii=False)
    assert [part for part in EXPECTED[number] if part not in text] == []
    assert '"stderr"' not in text and "<script" not in text
    source = path.read_text(encoding="utf-8")
    assert "## Exercise" in source and "### Answer" in source
    assert f"learn/{path.name}" in PLAYGROUND.read_text(encoding="utf-8")


def test_playground(outcomes):
    [output] = shown(outcomes["playground"])
    assert "application/vnd.jupyter.widget-view+json" in output["data"]
