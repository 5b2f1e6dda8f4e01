"""The tutorial, the lessons and the playground's notebook, through papermill on one kernel."""

import json
import re
import shutil

import nbformat
import pytest
from notebook_runs import notebook, on_one_kernel, shown

from mutant_nb.reports.execute import Job
from mutant_nb.runtime.files import bundled, digest

pytestmark = pytest.mark.slow

TUTORIAL, *LESSONS = sorted(bundled("notebooks", "learn").glob("*.ipynb"))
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
    "8": ["English keeps its ids: True", "cuts words at their vowel signs", ">marks joined<"],
    "9": [">4,948,992<", "Same as the library: True"],  # 6 × (12 × 4 × 128² + 300 × 128)
}


def answered(path, folder):
    """A copy of a lesson, with the code of its folded answer in the empty cell."""
    lesson = nbformat.read(path, as_version=4)
    [place] = (n for n, cell in enumerate(lesson.cells) if not cell.source)
    exercise, empty, answer = lesson.cells[place - 1 : place + 2]
    assert "## Exercise" in exercise.source and answer.source.startswith("<details>")
    [empty.source] = re.findall(r"```python\n(.*?)```", answer.source, re.S)
    nbformat.write(lesson, folder / path.name)
    return folder / path.name


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lessons")
    (folder / "hi.txt").write_text("एक दो तीन", encoding="utf-8")
    jobs = [Job(path, {}) for path in (*(answered(path, folder) for path in LESSONS), TUTORIAL)]
    jobs.append(Job(notebook("playground"), {"corpus": "hi.txt", "rivals": []}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("TQDM_DISABLE", "1")
        return on_one_kernel(jobs, folder)


@pytest.mark.parametrize("number", EXPECTED)
def test_lesson(number, outcomes):
    [path] = [path for path in LESSONS if path.name.startswith(number)]
    text = json.dumps(shown(outcomes[path.stem]), ensure_ascii=False)
    assert [part for part in EXPECTED[number] if part not in text] == []
    assert text.count('"stderr"') == (number == "8")  # its exercise is to read a notice
    assert "<script" not in text and "widget-view" not in text
    assert f"learn/{path.name}" in PLAYGROUND.read_text(encoding="utf-8")


def test_playground(outcomes):
    [output] = shown(outcomes["playground"])
    assert "application/vnd.jupyter.widget-view+json" in output["data"]


def test_the_tutorial_ends_with_a_model_that_learned(outcomes):
    outputs = shown(outcomes[TUTORIAL.stem])
    text = json.dumps(outputs)
    assert "The same ids: True" in text and "beats Llama 4 in: tam_Taml" in text
    assert "widget-view" not in text
    notices = "".join(line for o in outputs if o.get("name") == "stderr" for line in o["text"])
    if shutil.which("llama-tokenize"):
        assert not notices
    else:
        # Under a warning, Python indents the line of code that it came from.
        [notice] = (line for line in notices.splitlines() if not line.startswith("  "))
        assert "llama.cpp is not installed, so it checked nothing" in notice
    data = [output.get("data", {}) for output in outputs]
    *_, chart = (value for shapes in data for mime, value in shapes.items() if "vegalite" in mime)
    rows = chart["data"].get("values") or chart["datasets"][chart["data"]["name"]]
    bits = {(row["tokenizer"], row["label"]): row["value"] for row in rows}
    assert bits["our model", "English"] < bits["untrained", "English"]


def test_llama_cpp_gives_the_ids_of_the_tutorials_model(outcomes):
    if not shutil.which("llama-tokenize"):
        pytest.skip("llama.cpp test: llama-tokenize is not on the PATH")
    text = json.dumps(shown(outcomes[TUTORIAL.stem]))
    assert re.search(r"llama\.cpp gives the same ids for ([\d,]+) of \1 texts", text)


def test_the_tutorials_stored_outputs_come_from_its_code():
    stored = nbformat.read(TUTORIAL, as_version=4)
    code = [cell for cell in stored.cells if cell.cell_type == "code"]
    stale = stored.metadata["outputs_of"] != digest([cell.source for cell in code])
    assert not stale, "run python docs/run_tutorial.py"
    assert all(cell.outputs for cell in code) and json.dumps(code).count('"image/png": "') == 2
