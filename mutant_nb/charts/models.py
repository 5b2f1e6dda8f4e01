"""What language models made of each tokenizer."""

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.metrics.seeds import RESOLVED, SMOOTHING, over_seeds, rank_agreement, smoothed
from mutant_nb.results import OVERALL, select_metric


def _colour(results: pl.DataFrame, shown: list[str], legend: bool) -> alt.Color:
    scale = style.marks(results, shown)[0]
    return alt.Color(
        "tokenizer:N", scale=scale, title=None, legend=style.LEGEND if legend else None
    )


def seed_differences(results: pl.DataFrame, baseline: str = "bpe_frequency") -> alt.FacetChart:
    """Overall BPB less the baseline's, for each preset. Hollow points are unresolved."""
    rows = over_seeds(results, baseline).filter(language=OVERALL).drop_nulls("difference")
    reach = RESOLVED * pl.col("standard_error")
    rows = rows.with_columns(
        low=pl.col("difference") - reach,
        high=pl.col("difference") + reach,
        dataset=pl.format("{}, seeds: {}", "dataset", pl.col("seeds").max().over("dataset")),
    )
    shown = rows["tokenizer"].unique(maintain_order=True).to_list()
    title, colour = style.axis_title("bpb", f" less {baseline}'s"), _colour(results, shown, False)
    base = alt.Chart().encode(alt.Y("tokenizer:N", sort=shown, title=None), colour)
    points = base.mark_point(size=70, opacity=1).encode(
        alt.X("difference:Q", title=title),
        fill=alt.when("datum.resolved")
        .then(alt.Fill("tokenizer:N", scale=style.marks(results, shown)[0], legend=None))
        .otherwise(alt.value("white")),
        tooltip=[
            "tokenizer:N",
            *(
                alt.Tooltip(f"{n}:Q", format=".4f")
                for n in ("value", "difference", "standard_error")
            ),
        ],
    )
    layers = [alt.Chart().mark_rule().encode(x=alt.datum(0)), points]
    if rows["low"].count():
        layers.insert(1, base.mark_rule().encode(alt.X("low:Q", title=title), alt.X2("high")))
    subtitle = "Lines reach two standard errors either way. Hollow: unresolved."
    return (
        alt.LayerChart(data=style.inline(rows), layer=layers)
        .properties(width=style.WIDTH, height=alt.Step(style.ROW))
        .facet(row=alt.Row("dataset:N", title=None, header=alt.Header(labelOrient="top")))
        .properties(title=alt.Title("Proxy LM", subtitle=subtitle, anchor="start"))
    )


def two_sizes(results: pl.DataFrame, first: str, second: str) -> alt.Chart:
    """Overall BPB under one preset against another. If small models tell, the points line up."""
    table, correlation = rank_agreement(results, first, second)
    rows = table.select("tokenizer", x=pl.nth(1), y=pl.nth(2))
    shown = rows["tokenizer"].to_list()
    scale = alt.Scale(zero=False, reverse=True, padding=20)
    agreement = "too few to rank" if correlation is None else f"Spearman's ρ is {correlation:.2f}"
    title = alt.Title(
        "Do two sizes agree?",
        subtitle=f"{agreement}. Better is up and to the right.",
        anchor="start",
    )
    return (  # type: ignore[no-any-return]
        alt.Chart(style.inline(rows), title=title, width=380, height=300)
        .mark_point(filled=True, size=110, opacity=0.9)
        .encode(
            alt.X("x:Q", scale=scale, title=style.axis_title("bpb", f", {first}")),
            alt.Y("y:Q", scale=scale, title=style.axis_title("bpb", f", {second}")),
            _colour(results, shown, True),
            alt.Shape("tokenizer:N", scale=style.marks(results, shown)[1], title=None),
            tooltip=[
                "tokenizer:N",
                alt.Tooltip("x:Q", format=".4f"),
                alt.Tooltip("y:Q", format=".4f"),
            ],
        )
    )


def curves(results: pl.DataFrame) -> alt.Chart:
    """Train BPB against step, smoothed."""
    rows = select_metric(results, "train_bpb").sort("step", maintain_order=True)
    every = max(1, rows["step"].n_unique() // 150)
    rows = rows.select(
        "tokenizer",
        "step",
        smoothed.over("dataset", "tokenizer"),
        run=pl.col("dataset") + pl.col("tokenizer"),
    )
    shown = rows["tokenizer"].unique(maintain_order=True).to_list()
    title = alt.Title(
        "The same tokens and steps under each tokenizer",
        subtitle=f"A centred mean of {SMOOTHING} steps",
        anchor="start",
    )
    return (  # type: ignore[no-any-return]
        alt.Chart(style.inline(rows.filter(pl.col("step") % every == 0)), title=title)
        .mark_line(strokeWidth=1.5)
        .encode(
            alt.X("step:Q", title="Step"),
            alt.Y("value:Q", scale=alt.Scale(zero=False), title=style.axis_title("train_bpb")),
            _colour(results, shown, True),
            detail="run:N",
            tooltip=["tokenizer:N", "step:Q", alt.Tooltip("value:Q", format=".3f")],
        )
        .properties(width=style.WIDTH - 80, height=320)
    )
