"""A tokenizer's name in the files that Polars and Altair write from our tables and charts."""

import csv
import io
import json
import re

import altair as alt
import polars as pl
import pytest
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.runtime.tables import Summary, unguarded

TEXT = {"en": ["ab ab", "ab c"], "fr": ["le ab", "la"]}
SCRIPTS = ["</script><script>window.ran = 1</script>", "<!--<script>"]


def cells(text):
    return [cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row]


def test_no_table_of_ours_writes_a_formula(tmp_path):
    pair = [byte_tokenizer("=1+1", ("a", "b")), byte_tokenizer("@SUM(1)")]
    results = mn.evaluate(pair, TEXT)
    results.write_csv(tmp_path / "r.csv")
    stored = mn.load_results(tmp_path / "r.csv")
    assert stored.equals(results)
    summaries = mn.leaderboard(results), mn.compare(*pair, TEXT), mn.cost(results, 64, 2)
    for table in (results, stored, *summaries):
        tidied = (
            table.reverse()
            .fill_null(0)
            .filter(tokenizer="=1+1")
            .sort("tokenizer")
            .select("tokenizer")
            .head(1)
        )
        assert cells(tidied.write_csv()) == ["tokenizer", "'=1+1"]
        table.write_csv(tmp_path / "t.csv")
        written = cells((tmp_path / "t.csv").read_text())
        assert "'=1+1" in written and not [cell for cell in written if cell[:1] in ("=", "@")]
        assert "=1+1" in table["tokenizer"]


@pytest.mark.parametrize("start", "=+-@\t\r\n\uff1d'")
def test_column_names_and_categories_are_text_too(start):
    name = f"{start}1"
    kinds = {name: pl.String, "b": pl.Categorical, "c": pl.Enum([name]), "d": pl.Int64}
    written = Summary([(name, name, name, -1)], kinds, orient="row").write_csv()
    assert cells(written) == [f"'{name}", "b", "c", "d", *[f"'{name}"] * 3, "-1"]
    again = unguarded(pl.read_csv(written.encode()))
    assert again.to_dicts() == [{name: name, "b": name, "c": name, "d": -1}]


def test_a_summary_shows_the_verdict_first_and_no_blocks():
    table = Summary({"value": [1], "blocks": [2], "verdict": ["tie"], "winner": ["a"]})
    assert str(table).split() == ["winner", "verdict", "value", "a", "tie", "1"]


@pytest.fixture(scope="module")
def chart():
    results = mn.evaluate(list(map(byte_tokenizer, SCRIPTS)), TEXT)
    layered = mn.charts.by_language(results) + alt.Chart().mark_rule().encode(x=alt.datum(1))
    return alt.vconcat(mn.charts.heatmap(results), layered).properties(title="Mine")


def test_a_charts_html_holds_the_same_chart_and_no_markup_of_a_name(chart):
    chart.save(saved := io.StringIO(), format="html")
    for page in (saved.getvalue(), chart.to_html(), chart.to_html(template="universal")):
        assert not [name for name in SCRIPTS if name in page]
    stored = json.loads(re.search("var spec = (.*);", chart.to_html())[1])
    assert stored == chart.to_dict() and SCRIPTS[0] in json.dumps(stored)


@pytest.mark.slow
def test_a_saved_chart_draws_such_a_name(chart, browser, tmp_path):
    chart.save(path := tmp_path / "c.html", inline=True, embed_options={"renderer": "svg"})
    page = browser.new_context(offline=True).new_page()
    page.goto(path.as_uri())
    page.wait_for_selector("svg.marks")
    assert SCRIPTS[1] in page.locator("svg.marks text").all_text_contents()
    assert page.evaluate("window.ran") is None
    menu = page.locator(".vega-actions a").all_text_contents()
    assert "Save as SVG" in menu and not [entry for entry in menu if entry.startswith("View")]
