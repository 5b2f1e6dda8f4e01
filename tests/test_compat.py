"""Programs, notebooks and reports of the first release. Never write its fixtures again."""

import json
import shutil

import polars as pl
import pytest
from notebook_runs import RELEASE, notebook, on_one_kernel, shown
from polars.testing import assert_frame_equal
from surface import surface

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.reports.execute import Job

FROZEN = json.loads((RELEASE / "surface.json").read_bytes())
KEYS = ["tokenizer", "dataset", "language", "metric"]


def accepts(now, then):
    """Whether every call that fitted the parameters `then` means the same under `now`."""
    by_place = [p for p in then if p[1] in ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")]
    added = [p for p in now if p not in then]
    optional = all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    return now[: len(by_place)] == by_place and all(p in now for p in then) and optional


def test_what_counts_as_a_break():
    a, b, c = ([name, "POSITIONAL_OR_KEYWORD", "1"] for name in "abc")
    assert accepts([a, b, c], [a, b])
    assert not any(
        accepts(now, [a, b]) for now in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, [*c[:2], None]])
    )


def test_released_names_flags_and_parameters():
    now = surface()
    assert not set(FROZEN["names"]) - set(now["names"])
    changed = [
        name
        for name, then in FROZEN["names"].items()
        if then is not None and not accepts(now["names"][name], then)
    ]
    assert not changed
    widened = {"flags": {"report --data": ["_ExtendAction", "+", "None"]}, "notebooks": {}}
    for part, changes in widened.items():
        assert {name: now[part].get(name) for name in FROZEN[part]} == FROZEN[part] | changes


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASE / "report", tmp_path / "report")


def test_a_stored_report_opens_whole(stored):
    report, details = mn.reports.open_report(stored), stored / "details"
    assert (report.baseline, report.folder) == ("bpe_frequency", stored)
    assert report.results.equals(pl.read_parquet(stored / "results.parquet").drop("format_version"))
    assert report.tokenizers["trained_here"].to_list() == [True, True, False]
    hindi, mutant = report.language("hi"), report.tokenizer("mutant")
    for found, name, keys in [
        (hindi.tallies, "tallies", {"language": "hin_Deva"}),
        (hindi.comparisons, "comparisons", {"language": "hin_Deva"}),
        (mutant.token_counts, "token_counts", {"tokenizer": "mutant"}),
        (mutant.comparisons, "comparisons", {"tokenizer": "mutant", "baseline": report.baseline}),
    ]:
        expected = pl.read_parquet(details / f"{name}.parquet").filter(**keys)
        assert_frame_equal(found.select(expected.columns), expected, check_row_order=False)
    board = mn.reports.open_dashboard(stored)
    assert board.sets["report"].results.equals(report.results)
    assert board.export("csv").startswith("rank,tokenizer,fertility,fertility_low,")
    assert board.export("md").startswith("| rank | tokenizer |")
    assert "\\begin{tabular}" in board.export("tex")


def test_notebooks_show_a_stored_report_and_leave_it_as_it_is(stored):
    before = {path: path.read_bytes() for path in stored.rglob("*.*")}
    names = ("overview", "language", "tokenizer")
    for released in (True, False):
        jobs = [Job(notebook(name, released), {"folder": str(stored)}) for name in names]
        for outcome in on_one_kernel(jobs, stored.parent).values():
            outputs = json.dumps(shown(outcome))
            assert "vnd.vegalite" in outputs and "bpe_frequency" in outputs
    assert {path: path.read_bytes() for path in stored.rglob("*.*")} == before


def test_released_notebooks_make_a_whole_report_with_the_released_values(stored):
    tokenizers = ["--tokenizer", "mutant", "bpe_frequency", RELEASE / "rival", "--vocab-size", 340]
    folders = ["--data", RELEASE / "data", "--out", stored, "--notebooks", RELEASE / "notebooks"]
    assert main(["report", *map(str, tokenizers + folders)]) == 0
    then = mn.load_results(RELEASE / "report" / "results.parquet")
    now = mn.load_results(stored / "results.parquet")
    assert_frame_equal(now.join(then, KEYS, "semi", maintain_order="left"), then)
    pages = {
        "index.html": "Result sets",
        "languages/tam_Taml.html": "What about the other metrics?",
        "tokenizers/mutant.html": "Where does it beat the baseline?",
    }
    for name, heading in pages.items():
        assert heading in (stored / name).read_text(encoding="utf-8")


def test_a_users_score_and_premiums(tmp_path):
    files = {"train/en.txt": "ab ab ab", "train/fr.txt": "cd cd", "parallel/set/en.txt": "ab"}
    files |= {"parallel/set/fr.txt": "cdcd", "parallel/set/de.txt": "xyz"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def mine(pair):
        return pair.count

    benchmark = mn.reports.run_benchmark([mine, "bpe_frequency"], 258, "whitespace", tmp_path)
    assert benchmark.premiums.rows() == [
        ("set", name, 2, 3, 1) for name in ("mine", "bpe_frequency")
    ]
    assert benchmark.summary["bytes_per_token"].to_list() == [2, 2]
    assert benchmark.costs["peak_megabytes"][1] > 20
    with pytest.raises(mn.InputError, match="Did you mean 'super_bpe'"):
        mn.reports.run_benchmark("bpe_frequency super-bpee", data="missing")


def test_released_paths_import():
    import mutant_nb.reports.lesson
    from mutant_nb.metrics.formulas import Metric

    assert Metric is mn.Metric
    assert mutant_nb.reports.lesson.open_lesson is mn.experiments.open_lesson
