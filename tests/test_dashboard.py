"""Averages and the exports, on tables small enough to check by hand."""

import io
import re
from urllib.parse import unquote

import polars as pl
import pytest
from markdown_it import MarkdownIt
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.charts import style
from mutant_nb.notebook import averaged, sortable
from mutant_nb.results import SCHEMA

BYTES, MERGED = byte_tokenizer(), byte_tokenizer("merged", ("a", "b"))


def results(values, metric="fertility", text="same", **more):
    rows = [
        {"tokenizer": name, "dataset": "set", "language": f"l{index}", "metric": metric}
        | {"value": value, "n": 9, "flagged": False, "signature": f"text:{text}|model:{name}"}
        | more
        for name, by_language in values.items()
        for index, value in enumerate(by_language)
    ]
    return pl.DataFrame(rows, schema=SCHEMA)


def test_which_rows_enter_an_average():
    rows = pl.concat(
        [
            results({"a": [1.0]}),
            results({"a": [2.0, 3.0, 4.0]}, dataset="held-out (2024)"),
            results({"a": [5.0]}, "morph_f1", dataset="stems (inferred)"),
            results({"a": [6.0]}, "morph_f1", language="l1"),
            results({"a": [7.0]}, "identifier_f1", language="code"),
            results({"a": [1.0]}, "premium", language="eng_Latn"),
        ]
    )
    assert averaged(rows, ["l0", "l1"])["value"].to_list() == [1, 3, 6, 7]


def test_characters_are_never_averaged_with_words():
    text = {"fr": ["ab ab"] * 2, "th": ["กข"] * 2}  # 5 bytes in 2 words; 6 bytes in 2 characters
    found = mn.evaluate([BYTES, MERGED], text)
    board = mn.leaderboard(found).filter(tokenizer="bytes")
    columns = ["languages", "macro_fertility", "macro_fertility_per_character", "macro_tokens"]
    assert board[columns].row(0) == (1, 2.5, 3, 11)
    compared = mn.compare(MERGED, BYTES, text, metrics="fertility")
    assert compared["language", "difference"].rows()[2:] == [
        ("macro average", -1),
        ("macro average, per character", 0),
    ]
    assert [row["value"] for row in mn.charts.by_tokenizer(found).data.values] == [1.5, 2.5]
    assert "Thai, per character" in mn.charts.by_language(found).to_json()
    thai = mn.charts.by_tokenizer(found.filter(language="tha_Thai")).to_json()
    assert "Tokens per character" in thai and "per word" not in thai


def test_english_is_left_out_of_its_own_premium():
    found = mn.evaluate(BYTES, {"en": ["a"], "hi": ["क"], "fr": ["ab"]}, metrics="premium")
    assert mn.leaderboard(found)["macro_premium"].item() == 2.5


def test_the_profile_scales_toward_better_and_ranks_only_like_with_like():
    values = {"a": [1.0], "b": [2.0], "c": [5.0]}
    table = pl.concat(
        [
            *(results(values, metric) for metric in ("premium", "morph_f1")),
            results({"elsewhere": [0.0]}, "premium", text="other"),
            results({"lossy": [0.0]}, "premium", flagged=True),
        ]
    )
    rows = mn.charts.profile(table).data
    assert set(rows.filter("grey")["tokenizer"]) == {"elsewhere", "lossy"}
    scaled = dict(rows.filter(tokenizer="b")["title", "gain"].rows())
    assert scaled == {"Morph F1": 0.25, "Tokens per English token": 0.75}
    menus = mn.charts.trade_off(table, y="morph_f1").to_dict()["params"]
    assert [menu["value"] for menu in menus] == ["Tokens per English token", "Morph F1"]
    with pytest.raises(mn.InputError, match="hold no 'bpb'"):
        mn.charts.trade_off(table, "bpb")


def test_a_tokenizer_keeps_its_colour_across_sets():
    slots = style.shared_slots([["x", "llama4", "y"], ["z", "y"], ["x", "z"]])
    assert slots["llama4"] == 1 and len({slots[name] for name in "xyz"}) == 3
    with style.using_slots(slots):
        assert style.marks(results({"z": [1.0]}), ["z"])[0].range == [style.COLOURS[slots["z"]]]


def test_exports_keep_names_as_text():
    name = "=a_b|<i>&%\\x"
    row = {"rank": 1, "tokenizer": name, "note": None, "title": "=nsl", "basis": "all"}
    row |= {"better": "lower", "verdict": None, "vocab_size": 256, "group": 0}
    board = sortable(pl.DataFrame([row | {"value": 0.5, "low": None, "high": None}]), "board").data
    csv, markdown, latex = map(unquote, re.findall(r'href="data:[^,]*,([^"]*)"', board))
    found = pl.read_csv(io.StringIO(csv))
    assert found["Tokenizer", "'=nsl (all)"].rows() == [(f"'{name}", 0.5)]
    html = MarkdownIt().enable("table").render(markdown)
    assert "<td>=a_b|&lt;i&gt;&amp;%\\x</td>" in html and "<i>" not in board
    escaped = r"=a\_b\textbar{}\textless{}i\textgreater{}\&\%\textbackslash{}x"
    assert escaped in latex
