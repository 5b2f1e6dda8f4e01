"""Macro averages of several metrics at once.

`trade_off` and `profile` average a results table. The dashboard has averages of its own, which a
user may have redefined, so it passes those to `draw_trade_off` and `draw_profile`.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, cast

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.catalogue import metric_of
from mutant_nb.metrics.leaderboard import leaderboard, without_vocabulary
from mutant_nb.results import final_values, reads_table, refuse_comparison, select_metric, signed

PROFILE = ("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency")
_AXES = (*PROFILE, "fertility", "word_split_rate", "gini", "active_fraction")
_COST = pl.when(better="lower").then("value").otherwise(-pl.col("value"))  # the least is the best


@reads_table()
def trade_off(results: pl.DataFrame, x: str | None = None, y: str | None = None) -> alt.LayerChart:
    """Draw each tokenizer as a point on two macro averages. Menus let the reader change both.

    Args:
        results: A results table, as `evaluate` gives it.
        x: The metric that the horizontal axis starts with.
        y: The metric that the vertical axis starts with.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.trade_off(results, "fertility", "renyi_efficiency")
    """
    own = results.filter(signed("metric").is_not_null())["metric"]
    rows = _averages(results, [*filter(None, (x, y)), *_AXES, *own])
    titles = [_averages(results, [name])["title"][0] if name else None for name in (x, y)]
    first = titles[0] or next(iter(rows.remove(title=titles[1] or "")["title"]), "")
    return draw_trade_off(rows, style.marks(results), [first, titles[1]])


@reads_table()
def profile(results: pl.DataFrame, metrics: Iterable[str] = PROFILE) -> alt.LayerChart:
    """Draw several macro averages side by side, each shaded from the worst tokenizer to the best.

    Args:
        results: A results table, as `evaluate` gives it.
        metrics: The name of a metric, or a list of names. Those that the table lacks are left out.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.profile(results, ["fertility", "word_split_rate"])
    """
    return draw_profile(_averages(results, [metrics] if isinstance(metrics, str) else metrics))


def _averages(results: pl.DataFrame, metrics: Iterable[str]) -> pl.DataFrame:
    """The `tokenizer`, `title`, `better` and `value` of each average that the table can give.

    A `note` says why a tokenizer is not ranked.
    """
    refuse_comparison(results)
    known, boards = {name: metric_of(results, name) for name in metrics}, []
    patches = pl.when(pl.col("tokenizer").is_in(without_vocabulary(results)))
    note = pl.coalesce("note", patches.then(pl.lit("has no vocabulary")))
    for name in [name for name in known if name in results["metric"]] or known:
        if (rows := averaged(final_values(select_metric(results, name)), [])).height:
            board = leaderboard(rows.with_columns(dataset=pl.lit("")), name)
            facts = {
                "title": pl.lit(style.title_of(name, rows)),
                "better": pl.lit(known[name].better),
            }
            boards.append(board.select("tokenizer", note, value=f"macro_{name}", **facts))
    return pl.concat(boards)


def draw_trade_off(
    rows: pl.DataFrame, marks: style.Marks, starts: Sequence[str | None]
) -> alt.LayerChart:
    """A point for each tokenizer. The axes start at the first two of `starts` that are there."""
    lower = dict(rows.select("title", pl.col("better") == "lower").rows())
    starts = [title for title in dict.fromkeys([*starts, *lower]) if title in lower] * 2
    scales: dict[str, dict[str, Any]] = {}
    menus = []
    for side, start in zip("xy", starts, strict=False):
        menu = alt.binding_select(options=list(lower), name=f"{side} axis ")
        menus.append(alt.param(name=f"{side}_title", value=start, bind=menu))
        reverse = alt.expr(f"{json.dumps(lower)}[{side}_title]")
        scales[side] = {"scale": alt.Scale(zero=False, padding=25, reverse=reverse), "title": None}

    # Every pair of metrics is in the data, and the menus pick one pair.
    up = rows.select("tokenizer", up="title", y="value", worse=_COST, unranked="note")
    pairs = rows.select("tokenizer", "note", across="title", x="value").join(up, "tokenizer")
    pairs = pairs.with_columns(
        faint=pl.coalesce("note", "unranked").is_not_null(),
        place=(pl.col("worse").rank("ordinal") / (pl.len() + 1)).over("across", "up"),
    )
    height = max(380, 16 * rows["tokenizer"].n_unique())
    base = alt.Chart(pairs.drop("note", "unranked", "worse"), width=560, height=height)
    base = base.transform_filter("datum.across == x_title && datum.up == y_title")
    colour = alt.Color("tokenizer", scale=marks[0], legend=None)
    placed = base.encode(alt.X("x", **scales["x"]), alt.Y("y", **scales["y"]), colour)
    points = placed.mark_point(
        filled=True, size=110, opacity=alt.expr("datum.faint ? 0.25 : 0.9")
    ).encode(
        alt.Shape("tokenizer", scale=marks[1], legend=None),
        tooltip=["tokenizer", alt.Tooltip("x", format=".3f"), alt.Tooltip("y", format=".3f")],
    )
    # The names stand in a column, in their points' order, so that no two can overlap.
    edge, row = alt.expr("width"), alt.expr("datum.place * height")
    threads = placed.mark_rule(opacity=0.3).encode(x2=alt.value(edge), y2=alt.value(row))
    labels = base.mark_text(x=edge, y=row, dx=4, align="left", limit=130).encode(text="tokenizer")
    axes = alt.expr("['Across: ' + x_title, 'Up: ' + y_title]")
    title = alt.Title(text=axes, subtitle="Better is up and to the right.", anchor="start")
    return cast(alt.LayerChart, alt.layer(threads, points.add_params(*menus), labels, title=title))


def draw_profile(rows: pl.DataFrame) -> alt.LayerChart:
    """Each metric is scaled so that the worst ranked tokenizer is 0 and the best is 1."""
    grey = pl.col("note").is_not_null()
    fair = _COST.filter(~grey)
    gain = ((fair.max() - _COST) / (fair.max() - fair.min())).fill_nan(1).over("title")
    scale = alt.Scale(domain=[0, 1], range=["#f7fbff", "#56B4E9"])
    title = alt.Title(
        "Macro averages", subtitle="Darker is better, and grey is not ranked.", anchor="start"
    )
    rows = rows.select("tokenizer", "title", "value", gain=gain, grey=grey)
    return grid(rows, "title", "tokenizer", alt.Color("gain:Q", scale=scale, legend=None), title)


def grid(
    rows: pl.DataFrame, across: str, down: str, shade: alt.Color, title: alt.Title
) -> alt.LayerChart:
    """A table of shaded values. The numbers shrink with the cells, until they cannot be read."""
    base = alt.Chart(rows, title=title, width=alt.Step(54)).encode(
        alt.X(
            across,
            sort=None,
            title=None,
            axis=alt.Axis(orient="top", labelAngle=-50 if rows[across].n_unique() < 10 else -90),
        ),
        alt.Y(down, sort=None, title=None),
        tooltip=[across, down, alt.Tooltip("value", format=",.3f")],
    )
    cells = base.mark_rect(stroke="white").encode(
        color=alt.when("datum.grey").then(alt.value("#d9d9d9")).otherwise(shade)
    )
    size = alt.expr("bandwidth('x') < 22 ? 0 : min(11, bandwidth('x') / 3)")
    text = alt.expr("format(datum.value, abs(datum.value) < 1 ? '.3f' : '.3r')")
    return cast(alt.LayerChart, cells + base.mark_text(fontSize=size, text=text))
