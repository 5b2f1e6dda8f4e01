"""Counts, the one definition of each metric, and metrics of the user's own."""

import json
import re
from pathlib import Path

import polars as pl
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from notebook_runs import notebook
from polars.testing import assert_frame_equal
from samples import ANY_TEXT, byte_tokenizer, values

import mutant_nb as mn
from mutant_nb.metrics import definitions
from mutant_nb.notebook import described, with_intervals

BYTES, MERGED = byte_tokenizer(), byte_tokenizer("merged", ("a", "b"))
TEXT = {"en": ["ab ab", "abc", "c c c"], "fr": ["ab", "cc cc", "ab ab ab"]}
tokens, words = pl.col("tokens"), pl.col("words")
OWN = {"words_per_token": mn.Metric("Words | token", "higher", words, tokens)}


def cells(name):
    found = json.loads(notebook(name).read_bytes())["cells"]
    return {tag: "".join(c["source"]) for c in found for tag in c["metadata"].get("tags", ())}


@pytest.mark.parametrize(
    ("module", "name"),
    [("definitions", "language"), ("averages", "tokenizer"), ("predictability", "predictability")],
)
def test_the_cells_hold_the_packages_source(module, name):
    source = Path(definitions.__file__).with_stem(module).read_text("utf-8")
    blocks = re.findall(r"(?ms)^# %% (\S+)\n(.*?)(?=^# %%|\Z)", source)
    assert blocks
    for tag, code in blocks:
        assert cells(name)[tag] == code.strip(), "Run .ci/sync-cells."


@pytest.fixture(scope="module")
def defined():
    """What the cells of `language.ipynb` define."""
    scope = {"pl": pl, "Metric": mn.Metric}
    for tag in ("five-metrics", "other-metrics", "measure"):
        exec(cells("language")[tag], scope)
    return scope


def test_a_ratio_over_no_tokens_is_null_in_the_cell_too(defined):
    empty = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    documents = mn.tally(empty, {"hi": ["भारत"]}).documents
    found = values(defined["measure"](documents, defined["metrics"]))
    assert (found["tokens"], found["bytes_per_token"]) == (0, None)


def test_tally_by_hand(tmp_path):
    (tmp_path / "en.tsv").write_text("abc\tab+c\ncab\tca+b")
    tests = [mn.read_corpus(TEXT, parallel=True), mn.read_morphology(tmp_path / "en.tsv")]
    counts = mn.tally([MERGED], tests, baseline=BYTES)
    french = counts.documents.filter(language="fra_Latn")
    columns = ["document", "bytes", "words", "tokens", "baseline_tokens", "english_tokens"]
    assert french[columns].rows() == [(0, 2, 1, 1, 2, 3), (1, 5, 2, 5, 5, 2), (2, 8, 3, 5, 8, 5)]
    used = counts.tokens.filter(language="fra_Latn").join(MERGED.vocabulary, "id")
    assert dict(used["bytes", "count"].rows()) == {b"ab": 4, b"c": 4, b" ": 3}
    assert counts.boundaries["word", "cuts", "gold_cuts", "hits"].rows() == [
        ("abc", 1, 1, 1),
        ("cab", 1, 1, 0),
    ]
    assert set(counts.documents["tokenizer"]) == {"merged"}


def test_a_users_metric_gets_everything(tmp_path):
    results = mn.evaluate([BYTES, MERGED], TEXT, metrics=["fertility", OWN])
    row = results.filter(tokenizer="merged", language="eng_Latn").row(1, named=True)
    assert (row["metric"], row["value"]) == ("words_per_token", 6 / 10)
    varied = {"en": [" ".join(["ab"] * n + ["ccc"]) for n in range(1, 30)]}
    low, value, high = mn.evaluate(MERGED, varied, metrics=OWN)["low", "value", "high"].row(0)
    assert low < value < high
    mn.save_results(results, tmp_path / "r.csv")
    stored = mn.load_results(tmp_path / "r.csv")
    assert mn.leaderboard(stored, "words_per_token")["tokenizer"].to_list() == ["merged", "bytes"]
    for chart in (mn.charts.by_language, mn.charts.by_tokenizer, mn.charts.heatmap):
        assert "Words | token" in chart(stored, "words_per_token").to_json()
    assert "Words | token" in mn.charts.trade_off(stored).to_json()
    longer = {"en": TEXT["en"] * 20}
    compared = mn.compare(BYTES, MERGED, longer, metrics=OWN)
    assert compared["difference", "winner"].row(0) == (pytest.approx(6 / 13 - 6 / 10), "merged")
    assert "higher is better" in mn.charts.differences(compared, "words_per_token").to_json()


def test_the_facts_of_an_older_table_come_from_its_signatures(tmp_path):
    per_word = {"cost": mn.Metric("100% | cost", "higher", tokens, words)}
    (tmp_path / "en.tsv").write_text("ab\ta+b\nran\trun+ed")
    with pytest.warns(mn.Notice, match="1 of 2"):
        tests = [mn.read_corpus(TEXT), mn.read_morphology(tmp_path / "en.tsv")]
    results = mn.evaluate(MERGED, tests, metrics=["tokens", "morph_f1", per_word])
    facts = results["metric", "kept", "own_title", "own_better", "own_counts_words"]
    assert set(facts.rows()) == {
        ("tokens", None, None, None, False),
        ("morph_f1", 50, None, None, False),
        ("cost", None, "100% | cost", "higher", True),
    }
    assert results["fingerprint", "vocab_size"].unique().rows() == [(MERGED.fingerprint, 257)]
    older = results[:, :"signature"].with_columns(preset=pl.lit("mine"), vocab_size=pl.lit("big"))
    older.write_csv(tmp_path / "older.csv")
    opened = mn.load_results(tmp_path / "older.csv")
    same = results.drop("changed", "seen", "blocks", "vocab_size")
    assert_frame_equal(opened.select(same.columns), same)
    assert opened["preset (yours)", "vocab_size (yours)"].row(0) == ("mine", "big")


def test_each_definition_has_a_signature_of_its_own():
    def signature(metric):
        return mn.evaluate(BYTES, {"en": ["a"]}, metrics={"fertility": metric})["signature"].item()

    usual = mn.evaluate(BYTES, {"en": ["a"]}, metrics="fertility")["signature"].item()
    tops = [tokens, tokens + 1, (tokens / 3).round(1), (tokens / 3).round(2)]
    found = [signature(mn.Metric("Tokens per word", "lower", top, words)) for top in tops]
    assert found[0] == usual and len(set(found)) == 4


def test_statistics_and_constants():
    own = {
        "longest": mn.Metric("Longest", "lower", statistic=tokens.max()),
        "mean": mn.Metric("Tokens per document", "lower", tokens, pl.lit(1)),
        "same": mn.Metric("Tokens per document", "lower", tokens, pl.len()),
        "top": mn.Metric("Top", "lower", statistic=pl.col("count").max() / pl.col("count").sum()),
    }
    results = mn.evaluate(MERGED, {"en": TEXT["en"]}, metrics=own)
    assert values(results) == {"longest": 5, "mean": 10 / 3, "same": 10 / 3, "top": 4 / 10}
    assert results["blocks"].is_null().to_list() == [True, False, False, True]
    assert described(results)["title"].n_unique() == 4


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"x": mn.Metric("X", "lower", pl.col("wrods"))}, "Did you mean 'words'"),
        ({"x": mn.Metric("X", "lower", tokens.sum(), words)}, "Leave out .sum"),
        ({"x": mn.Metric("X", "lower", tokens, pl.col("count"))}, "two tables"),
        ({"x": mn.Metric("X", "lower")}, "reads a column"),
        ({"x": tokens}, "mn.Metric"),
        ({"fertility": len}, "mn.Metric"),
        ({"value": OWN["words_per_token"]}, "another name"),
        ({"x": mn.Metric("X", "lower", statistic=tokens)}, "one number"),
        (OWN["words_per_token"], "mn.Metric"),
    ],
)
def test_a_faulty_metric_is_named(metrics, message):
    with pytest.raises(mn.InputError, match=message):
        mn.evaluate(BYTES, TEXT, metrics=metrics)


def test_a_value_that_the_counts_do_not_give_loses_its_interval(defined):
    counts = mn.tally(MERGED, TEXT)
    found = defined["measure"](counts.documents.remove(language="eng_Latn", document=0), OWN)
    scores = with_intervals(found, counts, OWN)
    edited = pl.col("signature").str.ends_with("edited:yes")
    rows = scores.select("value", pl.col("blocks").is_null(), edited).rows()
    assert rows == [(4 / 7, True, True), (6 / 11, False, False)]


def test_a_statistic_is_computed_once_and_an_edit_to_its_value_is_marked(defined):
    calls, counts = [], mn.tally(MERGED, TEXT)
    watched = tokens.map_batches(lambda column: calls.append(1) or column, pl.Int64)
    own = {"longest": mn.Metric("Longest", "lower", statistic=watched.max())}
    found = defined["measure"](counts.documents, own)
    assert calls
    calls.clear()
    doubled = pl.when(language="fra_Latn").then(pl.col("value") * 2).otherwise("value")
    scores = with_intervals(found.with_columns(doubled), counts, own)
    edited = pl.col("signature").str.ends_with("edited:yes")
    assert scores.select("value", edited).rows() == [(5, False), (10, True)] and not calls


def test_formulas_are_written_from_the_expressions(defined):
    assert defined["metrics"]["fertility"].formula == "Σ tokens / Σ words"
    assert (
        mn.Metric("X", "lower", (tokens - 1) * 2, words).formula == "Σ ((tokens - 1) * 2) / Σ words"
    )
    assert ".pow(2.5)" in defined["metrics"]["renyi_efficiency"].formula


def test_several_tests_score_as_each_alone():
    tests = [mn.read_corpus(TEXT), mn.read_morphology()]
    apart = pl.concat(mn.evaluate(MERGED, test) for test in tests)
    assert_frame_equal(mn.evaluate(MERGED, tests), apart)


@pytest.mark.slow
@given(st.lists(ANY_TEXT, max_size=5))
def test_encode_batch_gives_the_librarys_ids(trained, texts):
    for tokenizer in (trained["mutant"], trained["unigram_lm"]):
        library = tokenizers.Tokenizer.from_buffer(tokenizer.segmenter.files()["tokenizer.json"])
        library.encode_special_tokens = True
        ids = tokenizer.encode_batch(texts)
        assert ids.dtype == pl.List(pl.Int64)
        assert ids.to_list() == [library.encode(text).ids for text in texts]


@pytest.mark.slow
def test_vocabulary(trained):
    assert MERGED.vocabulary.row(256) == (256, b"ab", False)
    for name, expected in {"mutant": [], "unigram_lm": [b""]}.items():
        special = trained[name].vocabulary.filter("special")["bytes"].to_list()
        assert special == [*expected, b"<|end_of_text|>", b"<s>"]
