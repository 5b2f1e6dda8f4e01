"""Reports that releases wrote, in today's code and notebooks. Never write them again."""

import shutil

import polars as pl
import pytest
from notebook_runs import RELEASE, notebook, shown_here
from polars.testing import assert_frame_equal

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.metrics.compare import comparison

KEYS = ["tokenizer", "dataset", "language", "metric"]
# Intervals, the version of a definition, and verdicts are today's wherever counts are scored again.
RENEWED = ["low", "high", "signature"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASE / "report", tmp_path / "report")


def assert_holds(found, expected):
    assert_frame_equal(
        found.select(expected.columns), expected, check_row_order=False, check_dtypes=False
    )


def test_a_stored_report_opens_whole(stored):
    report, details = mn.reports.load_report(stored), stored / "details"
    results = pl.read_parquet(stored / "results.parquet").drop("format_version")
    assert (report.baseline, report.folder) == ("bpe_frequency", stored)
    assert report.results.select(results.columns).equals(results)
    assert report.tokenizers["trained_here"].to_list() == [True, True, False]
    assert_holds(report.counts().documents, pl.read_parquet(details / "tallies.parquet"))
    assert_holds(report.counts().tokens, pl.read_parquet(details / "token_counts.parquet"))
    assert_holds(report.scores.join(results, KEYS, "semi"), results.drop(RENEWED))
    [run] = report.runs
    assert run.results.equals(report.results)
    assert run.trained_on == ["eng_Latn", "hin_Deva", "tam_Taml"]


def test_the_stored_counts_give_the_stored_comparisons(stored):
    report = mn.reports.load_report(stored)
    compared = pl.read_parquet(stored / "details" / "comparisons.parquet")
    # A report's NSL is against its baseline, whichever two tokenizers are compared.
    compared = compared.filter(
        (pl.col("metric") != "nsl") | (pl.col("baseline") == report.baseline)
    )
    assert compared.height
    for (first, second), expected in compared.group_by("tokenizer", "baseline"):
        figures = expected.drop(*RENEWED, "winner")
        found = comparison(first, {second: report.scores})
        assert_holds(found.join(expected, KEYS, "semi"), figures)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "rival"), [("release-1", "bpe_frequency"), ("format-2", "portable-bpe")]
)
def test_notebooks_show_a_stored_report_and_leave_it_as_it_is(release, rival, tmp_path):
    stored = shutil.copytree(RELEASE.with_name(release) / "report", tmp_path / "report")
    before = {path: path.read_bytes() for path in stored.rglob("*.*")}
    for name in ("overview", "language", "tokenizer"):
        outputs = shown_here(name, folder=stored)
        assert "vnd.vegalite" in outputs and rival in outputs
    assert {path: path.read_bytes() for path in stored.rglob("*.*")} == before


@pytest.mark.slow
def test_a_report_over_the_stored_one_gives_the_stored_values(stored, one_kernel):
    tokenizers = ["--tokenizer", "mutant", "bpe_frequency", RELEASE / "rival", "--vocab-size", 340]
    # That release trained under NFKC, which a copy of the notebook can still ask for.
    (own := stored.parent / "notebooks").mkdir()
    source = notebook("train").read_text("utf-8")
    (own / "train.ipynb").write_text(source.replace(r"= \"none\"", r"= \"nfkc\""), "utf-8")
    folders = ["--data", RELEASE / "data", "--out", stored, "--notebooks", own, "--overwrite"]
    assert main(["report", *map(str, tokenizers + folders)]) == 0
    then = mn.load_results(RELEASE / "report" / "results.parquet")
    now = mn.load_results(stored / "results.parquet")
    columns = [name for name in then[:, :"signature"].columns if name not in RENEWED]
    assert_frame_equal(now.join(then, KEYS, "semi", maintain_order="left")[columns], then[columns])
    assert not (stored / "details" / "comparisons.parquet").exists()
