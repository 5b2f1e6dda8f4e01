"""Charts that compare tokenizers: on one metric by language, or on several macro averages."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, cast

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.errors import check_name
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.compare import COLUMNS, MACRO
from mutant_nb.metrics.definitions import metric_of
from mutant_nb.metrics.rank import leaderboard, with_averaged, without_vocabulary
from mutant_nb.results import (
    TRAINED_ON_IT,
    final_values,
    migrated,
    reads_table,
    refuse_comparison,
    select_metric,
)
from mutant_nb.tokenizer.load import one_or_many
from mutant_nb.tokenizer.tokenizer import name_of

_FIELDS = ("tokenizer", "label", "value", "low", "high", "flagged")
_MOST_LANES, _LANE_PIXELS = 4, 11  # within a language's row, one for each tokenizer
_UNRANKED = "loses over 1% of the text or was trained on it, not ranked"
PROFILE = ("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency")
_AXES = (*PROFILE, "bigram_bpb", "fertility", "word_split_rate", "gini", "active_fraction")
_COST = pl.when(better="lower").then("value").otherwise(-pl.col("value"))  # the least is the best


@reads_table()
def by_language(
    results: pl.DataFrame, metric: str = "fertility", tokenizers: object = None
) -> alt.LayerChart:
    """Draw a row for each language, with a point and its interval for each tokenizer.

    Args:
        results: A results table, as `evaluate` gives it.
        metric: The name of the metric to draw.
        tokenizers: A tokenizer or its name, or a list of those. The default is all.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.by_language(results, "fertility")
    """
    refuse_comparison(results)
    rows = _metric_rows(results, metric)
    present = results["tokenizer"].unique(maintain_order=True).to_list()
    asked = [] if tokenizers is None else one_or_many(tokenizers)
    shown = list(dict.fromkeys(map(name_of, asked))) or present
    for name in shown:
        check_name("tokenizer", name, present)
    rows = rows.filter(pl.col("tokenizer").is_in(shown)).select(_FIELDS)
    order = rows.group_by("label").agg(pl.col("value").mean()).sort("value", "label")["label"]
    colours, shapes = style.marks(results, shown)
    few = len(shown) <= _MOST_LANES
    apart = few and len(shown) > 1 and rows["low"].count() > 0
    legend = alt.Legend(orient="top" if few else "right", labelLimit=165 if few else 330)
    axis = alt.Axis(grid=True, tickBand="extent" if apart else "center")
    base = alt.Chart().encode(
        y=alt.Y("label:N", sort=order.to_list(), title=None, axis=axis),
        color=alt.Color("tokenizer:N", scale=colours, title=None, legend=legend),
    )
    height = alt.Step(style.ROW)
    if apart:
        base = base.encode(yOffset=alt.YOffset("tokenizer:N", sort=shown))
        height = alt.Step(_LANE_PIXELS * (len(shown) + 1), **{"for": "position"})
    scale = _value_scale(rows["value"])
    title = style.axis_title(metric, ", log scale" if "type" in scale.to_dict() else "", results)
    intervals = _intervals(rows, base, alt.X("low:Q", scale=scale, title=title))
    points = base.mark_point(filled=True, size=60).encode(
        alt.X("value:Q", scale=scale, title=title),
        shape=alt.Shape("tokenizer:N", scale=shapes, title=None),
        opacity=alt.when("datum.flagged").then(alt.value(0.25)).otherwise(alt.value(0.9)),
        tooltip=_tooltip("value", "low", "high"),
    )
    heading = _heading(rows, f"{style.title_of(metric, results)}, by language", "Faint")
    return _layered(rows, heading, *intervals, points, height=height)


@reads_table()
def by_tokenizer(results: pl.DataFrame, metric: str = "fertility") -> alt.LayerChart:
    """Draw a bar for each tokenizer, the best first.

    For one language the bars have intervals. For several, they are macro averages.

    Args:
        results: A results table, as `evaluate` gives it.
        metric: The name of the metric to draw.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.by_tokenizer(results, "bytes_per_token")
    """
    refuse_comparison(results)
    rows = with_averaged(_metric_rows(results, metric).with_columns(dataset=pl.lit("")))
    several = rows["label"].n_unique() > 1
    title = style.axis_title(metric, f", {MACRO}" if several else "", rows.filter("averaged"))
    if several:
        rows = rows.group_by("tokenizer", maintain_order=True).agg(
            pl.col("value").filter("averaged").mean(),
            pl.col("flagged").any(),
            label=pl.lit(MACRO),
            low=None,
            high=None,
        )
    rows = rows.sort(
        "flagged", "value", descending=[False, metric_of(results, metric).better == "higher"]
    )
    rows = rows.select(_FIELDS).with_columns(end=pl.max_horizontal("value", "high"))
    shown = rows["tokenizer"].to_list()
    base = alt.Chart().encode(
        y=alt.Y("tokenizer:N", sort=shown, title=None, axis=alt.Axis(labelLimit=300))
    )
    bars = base.mark_bar().encode(
        alt.X("value:Q", title=title, axis=alt.Axis(tickCount=8)),
        color=alt.Color("tokenizer:N", scale=style.marks(results, shown)[0], legend=None),
        opacity=alt.when("datum.flagged").then(alt.value(0.2)).otherwise(alt.value(0.85)),
        tooltip=_tooltip("value", "low", "high"),
    )
    intervals = _intervals(rows, base, alt.X("low:Q", title=title))
    numbers = base.mark_text(align="left", dx=4).encode(
        alt.X("end:Q", title=title), text=alt.Text("value:Q", format=_number_format(rows["value"]))
    )
    heading = _heading(rows, f"{style.title_of(metric, results)}, by tokenizer", "Faint")
    return _layered(rows, heading, bars, *intervals, numbers)


@reads_table()
def heatmap(results: pl.DataFrame, metric: str = "fertility") -> alt.LayerChart:
    """Draw every language against every tokenizer, shaded by how far each is behind the best.

    Args:
        results: A results table, as `evaluate` gives it.
        metric: The name of the metric to draw.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.heatmap(results, "fertility")
    """
    refuse_comparison(results)
    rows = _metric_rows(results, metric).select(_FIELDS)
    fair = pl.col("value").filter(~pl.col("flagged"))
    lower = metric_of(results, metric).better == "lower"
    best = (fair.min() if lower else fair.max()).over("label")
    ratio = pl.col("value") / best if lower else best / pl.col("value")
    rows = rows.with_columns(
        behind=ratio.fill_nan(1).clip(1, 8), best=(pl.col("value") == best) & ~pl.col("flagged")
    )
    shown = rows["tokenizer"].unique(maintain_order=True).to_list()
    base = alt.Chart().encode(
        alt.X("tokenizer:N", sort=shown, title=None, axis=alt.Axis(orient="top", labelAngle=-35)),
        alt.Y("label:N", title=None, axis=alt.Axis(labelLimit=260)),
        tooltip=_tooltip("value", "low", "high"),
    )
    shade = alt.Color(
        "behind:Q",
        scale=alt.Scale(type="log", domain=[1, 8], range=["#fffdf5", "#e8834a"]),
        legend=alt.Legend(title="Times the best", values=[1, 2, 4, 8]),
    )
    cells = base.mark_rect(stroke="white").encode(
        color=alt.when("datum.flagged").then(alt.value("#d9d9d9")).otherwise(shade)
    )
    numbers = base.mark_text(fontWeight=alt.ExprRef("datum.best ? 'bold' : 'normal'")).encode(
        text=alt.Text("value:Q", format=_number_format(rows["value"]))
    )
    heading = _heading(rows, style.axis_title(metric, ", the best figure in bold", results), "Grey")
    return _layered(rows, heading, cells, numbers, width=alt.Step(62 if len(shown) < 12 else 44))


@reads_table(COLUMNS, "compare")
def differences(comparison: pl.DataFrame, metric: str | None = None) -> alt.LayerChart:
    """Draw each language's paired difference and its interval, against a line at zero.

    Args:
        comparison: A table from `compare`.
        metric: The name of the metric to draw. The default is `nsl`, or else the table's first.

    Returns:
        An Altair chart.

    Example:
        >>> comparison = mn.compare("mutant-indic", "llama4", "sample/test")
        >>> mn.charts.differences(comparison, "fertility")
    """
    if metric is None:
        metric = "nsl" if "nsl" in comparison["metric"] else next(iter(comparison["metric"]), "nsl")
    rows = _metric_rows(comparison, metric)
    first, second = comparison["tokenizer"][0], comparison["baseline"][0]
    label = pl.col("label")
    if rows["baseline"].n_unique() > 1:
        second, label = "the baseline", pl.col("baseline") + ": " + label
    outcomes = [f"{first} is better", "no verdict", f"{second} is better"]
    winner = pl.when(pl.col("winner") != first).then(pl.lit(second)).otherwise("winner")
    rows = rows.sort(pl.col("baseline").rle_id(), "difference").select(
        "tokenizer",
        label.alias("label"),
        "difference",
        "low",
        "high",
        outcome=(winner + " is better").fill_null(outcomes[1]),
    )
    slot = {first: 0, second: 1} | dict(style.slots([first, second]))
    ahead, behind = (style.COLOURS[slot[name] % len(style.COLOURS)] for name in (first, second))
    colours = alt.Scale(domain=outcomes, range=[ahead, "#999999", behind])
    axis = alt.Axis(grid=True, labelLimit=300)
    base = alt.Chart().encode(
        y=alt.Y("label:N", sort=rows["label"].to_list(), title=None, axis=axis),
        color=alt.Color("outcome:N", scale=colours, title=None, legend=alt.Legend(labelLimit=300)),
    )
    title = style.axis_title(metric, ": difference", comparison)
    intervals = _intervals(rows, base, alt.X("low:Q", title=title))
    points = base.mark_point(filled=True, opacity=1).encode(
        alt.X("difference:Q", title=title), tooltip=_tooltip("difference", "low", "high")
    )
    zero = alt.Chart().mark_rule().encode(x=alt.datum(0))
    heading = alt.Title(f"{first} less {second}, with 95% paired intervals", anchor="start")
    return _layered(rows, heading, zero, *intervals, points)


def _metric_rows(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    metric_of(results, metric)
    rows = style.with_labels(final_values(select_metric(results, metric))).drop_nulls("value")
    if "seen" in rows.columns:
        return rows.with_columns(pl.col("flagged") | TRAINED_ON_IT)
    return rows


def _tooltip(*numbers: str) -> list[alt.Tooltip]:
    names = [alt.Tooltip("tokenizer:N"), alt.Tooltip("label:N", title="language")]
    return [*names, *(alt.Tooltip(f"{name}:Q", format=",.3f") for name in numbers)]


def _value_scale(values: pl.Series) -> alt.Scale:
    """Logarithmic where one tokenizer would otherwise crush the rest."""
    low, high = (min(values, default=0), max(values, default=0))
    if low > 0 and high / low > 8:
        return alt.Scale(type="log", domain=[low / 1.15, high * 1.15], nice=False)
    return alt.Scale(zero=True)


def _number_format(values: pl.Series) -> str:
    high = max(values, default=0)
    return ",.0f" if high >= 1000 else ".2f" if high > 1 else ".3f"


def _heading(rows: pl.DataFrame, text: str, flag_mark: str) -> alt.Title:
    return alt.Title(
        text,
        subtitle=f"{flag_mark}: {_UNRANKED}" if rows["flagged"].any() else alt.Undefined,
        anchor="start",
    )


def _layered(rows: pl.DataFrame, title: alt.Title, *layers: Any, **size: Any) -> alt.LayerChart:
    chart = alt.LayerChart(data=style.inline(rows), layer=list(layers), title=title)
    return chart.properties(**{"width": style.WIDTH, "height": alt.Step(style.ROW)} | size)


def _intervals(rows: pl.DataFrame, base: alt.Chart, x: alt.X) -> list[alt.Chart]:
    """A layer of lines from `low` to `high`, unless no row has an interval."""
    return [base.mark_rule().encode(x, alt.X2("high"))] if rows["low"].count() else []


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
    own = migrated(results).filter(pl.col("own_title").is_not_null())["metric"]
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
    rows = _averages(results, [metrics] if isinstance(metrics, str) else metrics)
    grey = pl.col("note").is_not_null()
    fair = _COST.filter(~grey)
    gain = ((fair.max() - _COST) / (fair.max() - fair.min())).fill_nan(1).over("title")
    rows = rows.select("tokenizer", "title", "value", gain=gain, grey=grey)
    title = alt.Title(
        "Macro averages", subtitle="Darker is better, and grey is not ranked.", anchor="start"
    )
    top = alt.Axis(orient="top", labelAngle=-50 if rows["title"].n_unique() < 10 else -90)
    base = alt.Chart(rows, title=title, width=alt.Step(54)).encode(
        alt.X("title", sort=None, title=None, axis=top),
        alt.Y("tokenizer", sort=None, title=None),
        tooltip=["title", "tokenizer", alt.Tooltip("value", format=",.3f")],
    )
    scale = alt.Scale(domain=[0, 1], range=["#f7fbff", "#56B4E9"])
    shade = alt.Color("gain:Q", scale=scale, legend=None)
    cells = base.mark_rect(stroke="white").encode(
        color=alt.when("datum.grey").then(alt.value("#d9d9d9")).otherwise(shade)
    )
    text = alt.expr("format(datum.value, abs(datum.value) < 1 ? '.3f' : '.3r')")
    return cast(alt.LayerChart, cells + base.mark_text(text=text))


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
    """As `trade_off`, from averages such as the dashboard's, which a user may have redefined.

    The axes start at the first two of `starts` that are there.
    """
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
    base = alt.Chart(pairs.drop("note", "unranked", "worse"), width=style.WIDTH, height=height)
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


@reads_table(["share"], "audit(...).scripts")
def shares(table: pl.DataFrame, title: str) -> alt.Chart:
    """Draw the column `share` of a table as bars.

    Args:
        table: A table whose first column names the bars, such as the `scripts` of an audit.
        title: The title of the chart.

    Returns:
        An Altair chart.

    Example:
        >>> mn.charts.shares(mn.audit("llama4").scripts.head(8), "Tokens by script")
    """
    rows = table.select(name=pl.first(), share="share")
    chart: alt.Chart = (
        alt.Chart(style.inline(rows), title=alt.Title(title, anchor="start"))
        .mark_bar(color=style.COLOURS[0])
        .encode(
            alt.X("share:Q", axis=alt.Axis(format="%"), title=None),
            alt.Y("name:N", sort="-x", title=None),
            tooltip=[alt.Tooltip("name:N"), alt.Tooltip("share:Q", format=".2%")],
        )
        .properties(width=style.WIDTH, height=alt.Step(style.ROW))
    )
    return chart
