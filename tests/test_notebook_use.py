"""What a person meets in a cell: one name for a list, tables, errors and bars."""

import pickle

import polars as pl
import pytest
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.charts import style
from mutant_nb.runtime import progress

RAW = byte_tokenizer("raw")
TEXT = {code: ["aaab aaab", "aaab", "aaab ab"] for code in ("en", "fr", "de", "es")}


@pytest.fixture(scope="module")
def ours():
    return mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259, name="<b>ours</b>")


@pytest.fixture(scope="module")
def results(ours):
    return mn.evaluate([ours, RAW], {code: lines * 4 for code, lines in TEXT.items()})


def test_one_name_or_tokenizer_does_what_a_list_of_one_does(ours, results, tmp_path):
    ours.save(tmp_path)
    for one in (ours, tmp_path, str(tmp_path)):
        assert mn.charts.tokens(one, "aaab").data == mn.charts.tokens([ours], "aaab").data
    for one in (ours, ours.name, [ours]):
        chart = mn.charts.by_language(results, "fertility", one)
        assert {row["tokenizer"] for row in chart.data.values} == {ours.name}
    assert "Tokens per word" in mn.charts.profile(results, "fertility").to_json()
    with pytest.raises(mn.InputError, match="at least two"):
        mn.merge(str(tmp_path))


@pytest.mark.parametrize(
    "function",
    [mn.leaderboard, mn.cost, mn.over_seeds]
    + [getattr(mn.charts, name) for name in mn.charts.__all__ if name not in ("tokens", "pieces")],
    ids=lambda function: function.__name__,
)
def test_the_wrong_table_gets_one_message(function, results):
    more = {"two_sizes": ["tiny", "small"], "shares": ["title"]}.get(function.__name__, [])
    with pytest.raises(mn.InputError, match=r"has no column .* For a leaderboard, pass"):
        function(mn.leaderboard(results), *more)
    with pytest.raises(mn.InputError, match=r"needs a Polars table .* got str"):
        function("results.csv", *more)


def test_differences_asks_for_a_comparison(results):
    with pytest.raises(mn.InputError, match="as compare gives it"):
        mn.charts.differences(results, "fertility")


def test_calls_that_do_not_fit(ours):
    with pytest.raises(mn.InputError, match="Did you mean 'allowed_special'"):
        ours.encode("a", alowed_special="all")
    with pytest.raises(
        mn.InputError, match=r"missing .* 'corpus'. Call it as evaluate\(tokenizers"
    ):
        mn.evaluate(ours)
    with pytest.raises(TypeError) as caught:
        mn.evaluate((None + 1 for _ in "a"), TEXT)
    assert not isinstance(caught.value, mn.InputError)  # it came from inside, and is not hidden
    assert pickle.loads(pickle.dumps(mn.evaluate)) is mn.evaluate


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("mn.leaderboard(results, ['fertility', 'nsl'])", "metric must be a string; got list"),
        ("mn.charts.by_language(results, ours)", "metric must be a string; got Tokenizer"),
        ("mn.train(TEXT, recipe=ours.recipe)", "recipe must be a string or a path; got dict"),
        ("mn.charts.pieces(['un', 'kind'])", "rows must be a dictionary; got list"),
        ("mn.charts.pieces({'ids': [1, 2]})", "strings or bytes"),
        ("ours.decode(ours.encode_batch(['a', 'b']))", "the ids of one text"),
        ("mn.read_corpus(TEXT).texts(['en'])", "language must be a string"),
        ("mn.read_morphology().without('en.csv')", "other must be a Gold; got str"),
        ("mn.train(mn.curate(TEXT))", "kept, dropped ="),
        ("mn.train(TEXT, as_language='hi')", "an option of read_corpus"),
        ("mn.evaluate(ours, test=TEXT)", "no argument 'test'. It takes: tokenizers, corpus"),
        ("mn.leaderboard(mn.compare(ours, RAW, TEXT))", "a table from compare"),
        ("mn.charts.by_language(mn.compare(ours, RAW, TEXT))", "a table from compare"),
        ("mn.charts.trade_off(mn.compare(ours, RAW, TEXT))", "a table from compare"),
    ],
)
def test_ordinary_mistakes(call, message, ours, results):
    with pytest.raises(mn.InputError, match=message):
        eval(call)


def test_a_dictionary_names_its_tokenizers(ours):
    assert set(mn.evaluate({"a": ours, "b": RAW}, TEXT)["tokenizer"]) == {"a", "b"}


def test_a_saved_leaderboard_is_sent_to_polars(results, tmp_path):
    mn.save_results(mn.leaderboard(results), tmp_path / "board.csv")
    with pytest.raises(mn.InputError, match="To open a leaderboard"):
        mn.load_results(tmp_path / "board.csv")


def test_a_comparison_shows_every_row_and_keeps_every_column(ours):
    comparison = mn.compare(ours, RAW, {code: lines * 4 for code, lines in TEXT.items()})
    caption, header, *rows = str(comparison).splitlines()
    assert caption == "tokenizer: <b>ours</b>, baseline: raw, dataset: corpus" and len(rows) == 15
    assert header.split()[:3] == ["language", "metric", "winner"]
    # Ours takes 3 + 1 + 3 tokens for the 5 words, and bytes take 9 + 4 + 7.
    assert rows[0].split()[:5] == ["deu_Latn", "fertility", ours.name, "1.400", "4.000"]
    html = comparison._repr_html_()
    assert html.count("<tr>") == 16 and "<b>" not in html
    assert comparison.columns[-2:] == ["winner", "signature"]
    assert pickle.loads(pickle.dumps(comparison)).equals(pl.concat([comparison]))
    parts = {name: comparison[[name]] for name in ("signature", "baseline")}
    for name, part in (parts | {"winner": comparison.clear()}).items():
        assert f">{name}</th>" in part._repr_html_() and name in str(part)


def test_few_tokenizers_get_lanes_and_colours_that_differ(results):
    assert "yOffset" in mn.charts.by_language(results).to_json()
    assert "yOffset" not in mn.charts.by_language(results, "tokens", "raw").to_json()
    slots = style.shared_slots([["bpe_frequency", "larger"]])
    assert [style.COLOURS[slot] for slot in slots.values()] == ["#56B4E9", "#D55E00"]


@pytest.fixture
def drawn(monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    frames = []
    with progress.drawn_on(lambda html, text: frames.append((html, text))):
        yield frames


def test_a_bar_in_a_generator_ends_as_done_and_one_that_fails_as_stopped(drawn):
    def work():
        with progress.progress("<Merging>", 100, "token") as bar:
            bar.update(92)
            yield

    next(work())
    assert 'value="100"' in drawn[-1][0] and "&lt;Merging&gt;: done in" in drawn[-1][0]
    with pytest.raises(KeyboardInterrupt), progress.progress("Merging", 100, "token") as bar:
        bar.update(40)
        raise KeyboardInterrupt
    assert 'value="40"' in drawn[-1][0] and "stopped after" in drawn[-1][1]


def test_a_bar_within_a_bar_leaves_the_outer_one(drawn):
    with progress.progress("Outer", 2, "run"), progress.progress("Inner", 2, "step"):
        assert [line.split(":")[0] for line in drawn[-1][1].splitlines()] == ["Outer", "Inner"]
    assert drawn[-2][1].startswith("Outer: 0/2") and drawn[-1][1].startswith("Outer: done")


def test_the_sample_is_a_data_folder_that_spares_a_users_files(tmp_path):
    train, test = (mn.read_corpus(mn.write_sample(tmp_path) / part) for part in ("train", "test"))
    assert train.languages == test.languages and len(test) > 40
    assert not train.to_polars().join(test.to_polars(), "text").height
    (tmp_path / "train" / "hi.txt").write_text("mine")
    with pytest.raises(mn.InputError, match=r"hi\.txt: already there"):
        mn.write_sample(tmp_path)
    assert (tmp_path / "train" / "hi.txt").read_text() == "mine"
