"""Several metrics at once: the trade-off map and the profile."""

import json
from collections.abc import Iterable
from typing import Any

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.errors import ResultsError, check_name
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.catalogue import metric_of
from mutant_nb.metrics.leaderboard import leaderboard, without_vocabulary
from mutant_nb.results import final_values, signed

AXES = (
    *("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency"),
    *("fertility", "word_split_rate", "gini", "active_fraction"),
)
PROFILE = AXES[:6]


def _card(results: pl.DataFrame, metrics: Iterable[str]) -> pl.DataFrame:
    """For each of these metrics that is there: each tokenizer's macro average, and any `note`."""
    cards, names = [], list(metrics)
    for metric in names:
        found = metric_of(results, metric)
        if (rows := averaged(final_values(results.filter(metric=metric)), [])).height:
            dataset = ", ".join(rows["dataset"].unique(maintain_order=True))
            board = leaderboard(rows.with_columns(dataset=pl.lit(dataset)), metric)
            title = style.title_of(metric, rows)
            facts = {"metric": metric, "title": title, "better": found.better}
            board = board.select("tokenizer", "dataset", "note", value=f"macro_{metric}")
            cards.append(board.with_columns(pl.lit(v).alias(key) for key, v in facts.items()))
    if not cards:
        raise ResultsError(f"These results hold none of: {', '.join(names)}.")
    patches = pl.col("tokenizer").is_in(without_vocabulary(results))
    note = pl.coalesce("note", pl.when(patches).then(pl.lit("has no vocabulary")))
    return pl.concat(cards).with_columns(note=note)


def trade_off(results: pl.DataFrame, x: str | None = None, y: str | None = None) -> alt.LayerChart:
    """A point for each tokenizer, on two macro averages that the reader can change."""
    own = results.filter(signed("metric").is_not_null())["metric"]
    card = _card(results, dict.fromkeys([*filter(None, (x, y)), *AXES, *own]))
    axes = card.unique("metric", keep="first", maintain_order=True)
    metrics, shown = axes["metric"].to_list(), card["tokenizer"].unique(maintain_order=True)
    others = [name for name in metrics if name != (x or metrics[0])] or metrics
    values = card.pivot("metric", index="tokenizer", values="value")
    notes = card.group_by("tokenizer").agg(note=pl.col("note").drop_nulls().first())
    lower = json.dumps(dict(axes.select("metric", pl.col("better") == "lower").rows()))
    title = pl.format("{} ({} is better) · {}", "title", "better", "dataset")
    titles = json.dumps(dict(axes.select("metric", title).rows()))
    menus, scales = [], dict[str, Any]()
    for side, first in {"x": x or metrics[0], "y": y or others[0]}.items():
        check_name("metric in these results", first, metrics)
        menu = alt.binding_select(options=metrics, labels=list(axes["title"]), name=f"{side} axis ")
        menus.append(alt.param(name=f"{side}_metric", value=first, bind=menu))
        reverse = alt.ExprRef(f"{lower}[{side}_metric]")
        scales[side] = {"scale": alt.Scale(zero=False, padding=30, reverse=reverse), "title": None}
    colours, shapes = style.marks(results, shown.to_list())
    # Names stand in a column, in their points' order, so that no two can overlap.
    base = (
        alt.Chart()
        .transform_calculate(x="datum[x_metric]", y="datum[y_metric]")
        .transform_filter("isValid(datum.x) && isValid(datum.y)")
        .transform_calculate(up=f"{lower}[y_metric] ? datum.y : -datum.y")
        .transform_window(place="row_number()", sort=[alt.SortField("up")])
    )
    row, edge = alt.ExprRef(f"(datum.place - 0.5) * height / {len(shown)}"), alt.ExprRef("width")
    colour = alt.Color("tokenizer:N", scale=colours, legend=None)
    placed = base.encode(alt.X("x:Q", **scales["x"]), alt.Y("y:Q", **scales["y"]), colour)
    points = placed.mark_point(filled=True, size=110).encode(
        shape=alt.Shape("tokenizer:N", scale=shapes, legend=None),
        opacity=alt.when("datum.note").then(alt.value(0.25)).otherwise(alt.value(0.9)),
        tooltip=["tokenizer:N", *(alt.Tooltip(f"{s}:Q", format=".3f") for s in "xy"), "note:N"],
    )
    lines = placed.mark_rule(opacity=0.3).encode(x2=alt.value(edge), y2=alt.value(row))
    names = base.mark_text(x=edge, y=row, dx=4, align="left").encode(text="tokenizer:N")
    rule = base.transform_filter("!datum.note").mark_rule(strokeDash=[4, 4], color="#888888")
    medians = (
        rule.encode(alt.X("median(x):Q", **scales["x"])),
        rule.encode(alt.Y("median(y):Q", **scales["y"])),
    )
    heading = alt.ExprRef(f"['Across: ' + {titles}[x_metric], 'Up: ' + {titles}[y_metric]]")
    subtitle = "Macro averages. Better is up and to the right. Dashed: medians. Faint: not ranked."
    return alt.LayerChart(
        data=style.inline(values.join(notes, "tokenizer", maintain_order="left")),
        layer=[*medians, lines, points.add_params(*menus), names],
        title=alt.Title(text=heading, subtitle=subtitle, anchor="start"),
    ).properties(width=style.WIDTH, height=max(400, 14 * len(shown)))


def profile(results: pl.DataFrame, metrics: Iterable[str] = PROFILE) -> alt.FacetChart:
    """Each metric scaled so that the worst ranked tokenizer is 0 and the best is 1."""
    card = _card(results, metrics := list(metrics))
    datasets = dict(card.select("metric", "dataset").rows())
    fair = pl.col("value").filter(pl.col("note").is_null())
    lower = pl.col("better") == "lower"
    gain = pl.when(lower).then(fair.max() - pl.col("value")).otherwise(pl.col("value") - fair.min())
    scaled = pl.when(pl.col("note").is_null()).then((gain / (fair.max() - fair.min())).fill_nan(1))
    card = card.with_columns(scaled=scaled.over("metric"))
    order = card.group_by("tokenizer").agg(pl.col("scaled").mean().fill_null(-1))
    shown = order.sort("scaled", "tokenizer", descending=True)["tokenizer"].to_list()
    headers = {
        name: f"{style.title_of(name, results)}|"
        + datasets.get(name, "not yet run").replace(" · ", "|")
        for name in metrics
    }
    rows = (
        pl.DataFrame({"tokenizer": shown})
        .join(pl.DataFrame({"metric": metrics}), how="cross")
        .join(card, ["tokenizer", "metric"], "left")
        .select(
            "tokenizer",
            "scaled",
            "value",
            axis=pl.col("metric").replace_strict(headers),
            text=pl.when(pl.col("value").is_null())
            .then(pl.lit("not measured"))
            .when(pl.col("scaled").is_null())
            .then(pl.lit("not ranked"))
            .otherwise(None),
        )
    )
    base = alt.Chart().encode(y=alt.Y("tokenizer:N", sort=shown, title=None))
    across: dict[str, Any] = {
        "scale": alt.Scale(domain=[0, 1.45]),
        "axis": alt.Axis(values=[0, 1], format="d"),
        "title": None,
    }
    base = base.transform_calculate(
        end="datum.scaled || 0", text="datum.text || format(datum.value, '.3f')"
    )
    bars = base.mark_bar(opacity=0.85).encode(
        alt.X("end:Q", **across),
        color=alt.Color("tokenizer:N", scale=style.marks(results, shown)[0], legend=None),
    )
    grey = (
        alt.when("isValid(datum.scaled)").then(alt.value("black")).otherwise(alt.value("#767676"))
    )
    words = base.mark_text(align="left", dx=3).encode(
        alt.X("end:Q", **across), text="text:N", color=grey
    )
    header = alt.Header(labelExpr="split(datum.value, '|')", title=None, labelLimit=135)
    title = "Profile: 0 is the worst here and 1 the best (longer is better)"
    return (
        alt.LayerChart(data=style.inline(rows), layer=[bars, words])
        .properties(width=115, height=alt.Step(style.ROW))
        .facet(column=alt.Column("axis:N", sort=list(headers.values()), header=header), spacing=14)
        .properties(title=alt.Title(title, subtitle="Numbers are macro averages.", anchor="start"))
    )
