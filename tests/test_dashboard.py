"""What the dashboard computes, on tables small enough to check by hand."""

import io

import polars as pl
import pytest
from markdown_it import MarkdownIt
from mutant_nb.metrics.scorecard import lead, scorecard
from mutant_nb.reports.sets import ResultSet

import mutant_nb as mn
from mutant_nb.charts import style
from mutant_nb.metrics.catalogue import METRICS
from mutant_nb.reports import concepts
from mutant_nb.reports.export import export
from mutant_nb.results import SCHEMA
from mutant_nb.training.algorithms import ALGORITHMS


def results(values, metric="fertility", reach=0.1, text="same", **more):
    rows = [
        {"tokenizer": name, "dataset": "set", "language": f"l{index}", "metric": metric}
        | {"value": value, "low": value - reach, "high": value + reach, "n": 9, "flagged": False}
        | {"signature": f"text:{text}|model:{name}", **more}
        for name, by_language in values.items()
        for index, value in enumerate(by_language)
    ]
    return pl.DataFrame(rows, schema=SCHEMA)


@pytest.mark.parametrize(
    ("second", "resolved", "judged_by"),
    [
        ([2.3], True, "intervals"),
        ([2.1], False, "intervals"),
        ([2.05, 2.04, 2.06, 2.05, 2.05], True, "languages"),  # 0.05 ± 0.003
        ([2.5, 1.6, 2.4, 1.7, 2.05], False, "languages"),  # 0.05 ± 0.18
    ],
)
def test_whether_a_margin_is_noise(second, resolved, judged_by):
    found = lead(results({"b": second, "a": [2.0] * len(second)}), "fertility")
    assert (found.leader, found.runner_up) == ("a", "b")
    assert (found.resolved, found.judged_by) == (resolved, judged_by)


def test_a_margin_between_models_is_judged_by_their_seeds():
    runs = [results({"a": [1.0 + s], "b": [2.0 + s]}, "bpb", 0.001, seed=s) for s in range(3)]
    found = lead(pl.concat(runs), "bpb")
    assert (found.value, found.behind, found.resolved, found.judged_by) == (2, 3, False, "seeds")


def test_other_text_and_lost_text_never_lead():
    table = pl.concat(
        [
            results({"a": [3.0, 5.0], "b": [6.0, 6.0]}),
            results({"elsewhere": [1.0, 1.0]}, text="other"),
            results({"lossy": [1.0, 1.0]}, flagged=True),
        ]
    )
    card = scorecard(table, ["fertility", "morph_f1"])
    assert card.select("tokenizer", "rank", "value").rows()[:2] == [("a", 1, 4.0), ("b", 2, 6.0)]
    assert card.row(0, named=True)["low"] == pytest.approx(3.9)
    assert set(card["note"][2:]) == {"measured on other text or settings", "loses text in l0, l1"}


def test_a_language_with_no_interval_leaves_the_average_with_none():
    lone = results({"a": [9.0]}, language="lone", low=None, high=None)
    card = scorecard(pl.concat([results({"a": [1.0]}), lone]), ["fertility"])
    assert card.select("value", "low", "high").row(0) == (5.0, None, None)


def test_the_profile_scales_toward_better_and_names_its_gaps():
    table = pl.concat(
        [
            results({"a": [1.0], "b": [2.0], "c": [5.0]}, metric)
            for metric in ("premium", "morph_f1")
        ]
    )
    rows = pl.DataFrame(mn.charts.profile(table).data.values).filter(tokenizer="b")
    scaled = {axis.split("|")[0]: value for axis, value in rows.select("axis", "scaled").rows()}
    assert scaled["Morph F1"] == 0.25 and scaled["Tokens per English token"] == 0.75
    gaps = rows.filter(text="not measured")["axis"]
    assert len(gaps) == 4 and gaps.str.ends_with("not yet run").all()


def test_macro_averages_keep_to_the_languages_trained_on():
    mixes = pl.DataFrame(
        {"tokenizer": ["a", "b"], "language": ["l0", "l1"], "trained_here": [True, False]}
    )
    table = results({"a": [1.0, 9.0]})
    assert ResultSet("report", "", table, mixes).in_the_mix["value"].to_list() == [1.0]
    assert ResultSet("report", "", table, mixes[1:]).in_the_mix.equals(table)


def test_a_tokenizer_keeps_its_colour_across_sets():
    slots = style.shared_slots([["x", "llama4", "y"], ["z", "y"], ["x", "z"]])
    assert slots["llama4"] == 1 and len({slots[name] for name in "xyz"}) == 3
    with style.using_slots(slots):
        assert style.marks(results({"z": [1.0]}), ["z"])[0].range == [style.COLOURS[slots["z"]]]


def test_exports_keep_names_as_text():
    name = "=a_b|<i>&%\\x"
    table = pl.DataFrame({"tokenizer": [name], "nsl": [0.5]})
    assert pl.read_csv(io.StringIO(export(table, "csv"))).row(0) == (f"'{name}", 0.5)
    html = MarkdownIt().enable("table").render(export(table, "md"))
    assert "<td>=a_b|&lt;i&gt;&amp;%\\x</td>" in html
    escaped = r"=a\_b\textbar{}\textless{}i\textgreater{}\&\%\textbackslash{}x & 0.500 \\"
    assert export(table, "tex").splitlines()[3] == escaped


def test_every_algorithm_and_metric_is_explained():
    assert concepts.algorithms()["algorithm"].to_list() == list(ALGORITHMS)
    assert concepts.metrics()["formula"].n_unique() == len(METRICS)
