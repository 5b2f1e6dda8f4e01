"""Several metrics at once: the trade-off map, the profile, and premium in and out of the mix."""

import json
from collections.abc import Iterable
from typing import Any

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.errors import ResultsError, check_name
from mutant_nb.metrics.formulas import METRICS
from mutant_nb.metrics.scorecard import main_rows, scorecard

AXES = (
    *("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency"),
    *("fertility", "word_split_rate", "gini", "active_fraction"),
)
PROFILE = AXES[:6]
_HEIGHT = 400


def _card(results: pl.DataFrame, metrics: Iterable[str]) -> pl.DataFrame:
    for metric in (names := list(metrics)):
        check_name("metric", metric, METRICS)
    if (card := scorecard(results, names)).is_empty():
        raise ResultsError(f"These results hold none of: {', '.join(names)}.")
    return card


def trade_off(results: pl.DataFrame, x: str | None = None, y: str | None = None) -> alt.LayerChart:
    """A point for each tokenizer, on two macro averages that the reader can change."""
    card = _card(results, dict.fromkeys([*filter(None, (x, y)), *AXES]))
    datasets = dict(card.select("metric", "dataset").unique(maintain_order=True).rows())
    metrics, shown = list(datasets), card["tokenizer"].unique(maintain_order=True).to_list()
    others = [name for name in metrics if name != (x or metrics[0])] or metrics
    values = card.pivot("metric", index="tokenizer", values="value")
    notes = card.group_by("tokenizer").agg(note=pl.col("note").drop_nulls().first())
    titles = json.dumps({m: f"{style.axis_title(m)} · {datasets[m]}" for m in metrics})
    lower = json.dumps({m: METRICS[m].better == "lower" for m in metrics})
    menus, axes = [], dict[str, Any]()
    for side, first in {"x": x or metrics[0], "y": y or others[0]}.items():
        check_name("metric in these results", first, metrics)
        labels = [METRICS[m].title for m in metrics]
        menu = alt.binding_select(options=metrics, labels=labels, name=f"{side} axis ")
        menus.append(alt.param(name=f"{side}_metric", value=first, bind=menu))
        reverse = alt.ExprRef(f"{lower}[{side}_metric]")
        axes[side] = {"scale": alt.Scale(zero=False, padding=30, reverse=reverse), "title": None}
    colours, shapes = style.marks(results, shown)
    base = (
        alt.Chart()
        .transform_calculate(x="datum[x_metric]", y="datum[y_metric]")
        .transform_filter("isValid(datum.x) && isValid(datum.y)")
    )
    placed = base.encode(alt.X("x:Q", **axes["x"]), alt.Y("y:Q", **axes["y"]))
    points = placed.mark_point(filled=True, size=110).encode(
        color=alt.Color("tokenizer:N", scale=colours, title=None, legend=style.LEGEND),
        shape=alt.Shape("tokenizer:N", scale=shapes, title=None),
        opacity=alt.when("datum.note").then(alt.value(0.25)).otherwise(alt.value(0.9)),
        tooltip=[
            "tokenizer:N",
            *(alt.Tooltip(f"{side}:Q", format=".3f") for side in "xy"),
            "note:N",
        ],
    )
    # Only a point with no close neighbour is named; the legend and the tooltip name the rest.
    everyone = json.dumps(values.drop("tokenizer").to_dict(as_series=False))
    near = [
        f"abs(datum.other_{side}[datum.index] - datum.{side}) "
        f"<= {share} * span(extent(datum.other_{side}))"
        for side, share in {"x": 0.16, "y": 0.045}.items()
    ]
    names = (
        placed.transform_calculate(
            other_x=f"{everyone}[x_metric]",
            other_y=f"{everyone}[y_metric]",
            index=f"sequence({len(shown)})",
        )
        .transform_flatten(["index"])
        .transform_filter(" && ".join(near))
        .transform_aggregate(crowd="count()", groupby=["tokenizer", "x", "y"])
        .transform_filter("datum.crowd == 1")
        .mark_text(dy=-12)
        .encode(text="tokenizer:N")
    )
    rule = base.transform_filter("!datum.note").mark_rule(strokeDash=[4, 4], color="#888888")
    medians = (
        rule.encode(alt.X("median(x):Q", **axes["x"])),
        rule.encode(alt.Y("median(y):Q", **axes["y"])),
    )
    once = alt.Chart(alt.InlineData(values=[{}]))
    places: dict[str, Any] = {
        "x": {"x": style.WIDTH / 2, "y": _HEIGHT + 32},
        "y": {"x": -48, "y": _HEIGHT / 2, "angle": 270},
    }
    captions = [
        once.mark_text(
            text=alt.ExprRef(f"{titles}[{side}_metric] + ' →'"), fontWeight="bold", **place
        )
        for side, place in places.items()
    ]
    subtitle = "Better is up and to the right. Dashed: medians. Faint: not ranked."
    return alt.LayerChart(
        data=style.inline(values.join(notes, "tokenizer", maintain_order="left")),
        layer=[*medians, points.add_params(*menus), names, *captions],
        title=alt.Title("Trade-offs, as macro averages", subtitle=subtitle, anchor="start"),
    ).properties(width=style.WIDTH, height=_HEIGHT)


def profile(results: pl.DataFrame, metrics: Iterable[str] = PROFILE) -> alt.FacetChart:
    """Each metric scaled so that the worst ranked tokenizer is 0 and the best is 1."""
    card = _card(results, metrics := list(metrics))
    datasets = dict(card.select("metric", "dataset").rows())
    fair = pl.col("value").filter(pl.col("note").is_null())
    lower = pl.col("metric").is_in([name for name in metrics if METRICS[name].better == "lower"])
    gain = pl.when(lower).then(fair.max() - pl.col("value")).otherwise(pl.col("value") - fair.min())
    scaled = pl.when(pl.col("note").is_null()).then((gain / (fair.max() - fair.min())).fill_nan(1))
    card = card.with_columns(scaled=scaled.over("metric"))
    order = card.group_by("tokenizer").agg(pl.col("scaled").mean().fill_null(-1))
    shown = order.sort("scaled", "tokenizer", descending=True)["tokenizer"].to_list()
    headers = {
        name: f"{METRICS[name].title}|" + datasets.get(name, "not yet run").replace(" · ", "|")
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


def premium_by_mix(results: pl.DataFrame, mixes: pl.DataFrame) -> alt.FacetChart:
    """Macro-average premium in the languages that each tokenizer was trained on, and in the rest.

    `mixes` has the columns `tokenizer` and `language`. Tokenizers that it lacks are left out.
    """
    known = main_rows(results, "premium").filter(
        pl.col("tokenizer").is_in(mixes["tokenizer"].to_list())
    )
    english = results.filter(metric="tokens", language=ENGLISH).select(
        "tokenizer", "dataset", english="value"
    )
    inside = mixes.select("tokenizer", "language", side=pl.lit("In the mix"))
    rows = (
        known.filter(pl.col("language") != ENGLISH)
        .join(inside, ["tokenizer", "language"], "left")
        .group_by("tokenizer", "dataset", pl.col("side").fill_null("Out of the mix"))
        .agg(pl.col("value").mean(), languages=pl.len())
        .join(english, ["tokenizer", "dataset"], "left")
        .sort("side", "value")
    )
    shown = rows["tokenizer"].unique(maintain_order=True).to_list()
    base = (
        alt.Chart()
        .transform_calculate(
            row="datum.tokenizer + (datum.english ? ' (' + format(datum.english, ',d') + ')' : '')",
            text="format(datum.value, '.2f') + ' in ' + datum.languages",
        )
        .encode(
            alt.X(
                "value:Q",
                title=style.axis_title("premium"),
                scale=alt.Scale(domain=[0, 1.3 * max(rows["value"], default=1)]),
            ),
            alt.Y(
                "row:N",
                sort=alt.EncodingSortField("value", "min"),
                title=None,
                axis=alt.Axis(labelLimit=260),
            ),
        )
    )
    colour = alt.Color("tokenizer:N", scale=style.marks(results, shown)[0], legend=None)
    layers = [
        base.mark_bar(opacity=0.85).encode(colour),
        base.mark_text(align="left", dx=3).encode(text="text:N"),
    ]
    subtitle = (
        "Macro averages, in so many languages. In brackets: the English tokens that they rest on."
    )
    return (
        alt.LayerChart(data=style.inline(rows), layer=layers)
        .properties(width=290, height=alt.Step(style.ROW))
        .facet(column=alt.Column("side:N", title=None))
        .properties(title=alt.Title("Premium", subtitle=subtitle, anchor="start"))
    )
