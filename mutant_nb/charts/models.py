"""Bits per byte of the language models that were trained under each tokenizer."""

from typing import cast

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.metrics.rank import over_seeds, rank_agreement
from mutant_nb.results import reads_table, select_metric
from mutant_nb.tokenizer.tokenizer import Tokenizer, name_of

_KEY = "Lines are 95% t intervals. Faint is unresolved."


@reads_table(source="lm.proxy_lm")
def seed_differences(
    results: pl.DataFrame, baseline: str | Tokenizer = "bpe_frequency"
) -> alt.LayerChart:
    """Draw each tokenizer's bits per byte less the baseline's, for each preset.

    Args:
        results: A table from `lm.proxy_lm`.
        baseline: One of its tokenizers, or that tokenizer's name.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.charts.seed_differences(runs, plain)
    """
    baseline, (colours, _) = name_of(baseline), style.marks(results)
    gaps = over_seeds(results, baseline).filter(language="overall").drop_nulls("difference")
    dataset = pl.col("dataset")
    label = pl.concat_str(
        "tokenizer",
        pl.when(dataset.n_unique() > 1).then(dataset),
        separator=", ",
        ignore_nulls=True,
    )
    gaps = gaps.with_columns(pl.col("low", "high").fill_null(pl.col("difference")), label=label)
    base = alt.Chart(gaps, width=style.WIDTH)
    each = base.encode(
        alt.Y("label", sort=None, title=None, axis=alt.Axis(labelLimit=330)),
        alt.Color("tokenizer", scale=colours, legend=None),
    )
    points = each.mark_point(filled=True, size=70, opacity=alt.expr("datum.resolved ? 1 : 0.35"))
    chart = alt.layer(
        base.mark_rule().encode(x=alt.datum(0)),
        points.encode(alt.X("difference", title="Lower is better")),
        each.mark_rule().encode(x="low", x2="high"),
        title=alt.Title(f"Bits per byte, less those of {baseline}", subtitle=_KEY, anchor="start"),
    )
    return cast(alt.LayerChart, chart)


@reads_table(source="lm.proxy_lm")
def two_sizes(results: pl.DataFrame, first: str, second: str) -> alt.Chart:
    """Draw bits per byte under one preset against another.

    Args:
        results: The tables of `lm.proxy_lm` under both presets, as one from `pl.concat`.
        first: The name of a preset.
        second: The name of another.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> text = "sample/train", "sample/test"
        >>> first = mn.lm.proxy_lm([plain, ours], *text, "tiny", seeds=1)
        >>> second = mn.lm.proxy_lm([plain, ours], *text, "cpu-1", seeds=1)
        >>> mn.charts.two_sizes(pl.concat([first, second]), "tiny", "cpu-1")
    """
    colours, shapes = style.marks(results)
    means, rho = rank_agreement(results, first, second)
    about = "There are too few to rank." if rho is None else f"Spearman's ρ is {rho:.2f}."
    title = alt.Title(
        "Do two sizes agree?", subtitle=f"{about} Better is up and to the right.", anchor="start"
    )
    scale = alt.Scale(zero=False, reverse=True, padding=20)
    base = alt.Chart(
        means.select("tokenizer", x=pl.nth(1), y=pl.nth(2)), title=title, width=380, height=300
    )
    chart: alt.Chart = base.mark_point(filled=True, size=110, opacity=0.9).encode(
        alt.X("x", scale=scale, title=f"Bits per byte, {first}"),
        alt.Y("y", scale=scale, title=f"Bits per byte, {second}"),
        alt.Color("tokenizer", scale=colours, title=None),
        alt.Shape("tokenizer", scale=shapes, title=None),
    )
    return chart


def gaps_by_size(results: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Each size's overall bits per byte and FLOPs, with the gap to the baseline in per cent."""
    keys, gap = ["dataset", "tokenizer"], pl.col("difference")
    spent = results.filter(metric="train_flops").group_by(keys).agg(flops=pl.mean("value"))
    rows = over_seeds(results, baseline).filter(language="overall").join(spent, keys)
    at_flops = pl.col("dataset").str.ends_with("equal FLOPs")
    return rows.with_columns(
        pl.col("difference", "low", "high") * 100 / (pl.col("value") - gap),
        size=pl.col("dataset").str.extract(r"proxy LM (.*?)(?:, equal FLOPs)?$"),
        equal=pl.when(at_flops).then(pl.lit("equal FLOPs")).otherwise(pl.lit("equal text")),
    ).sort(pl.min("flops").over("size"), at_flops, "value")


@reads_table(source="lm.proxy_lm")
def scaling(results: pl.DataFrame, baseline: str | Tokenizer = "bpe_frequency") -> alt.VConcatChart:
    """Draw bits per byte against training FLOPs on the ladder, and each gap to the baseline.

    Args:
        results: A table from `lm.proxy_lm`.
        baseline: One of its tokenizers, or that tokenizer's name.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.charts.scaling(runs, plain)
    """
    select_metric(results, "train_flops")  # refuses a table that has none
    baseline, (colours, shapes) = name_of(baseline), style.marks(results)
    rows = gaps_by_size(results, baseline).drop("dataset", "language")
    colour = alt.Color("tokenizer", scale=colours, title=None, legend=alt.Legend(labelLimit=330))
    shape = alt.Shape("tokenizer", scale=shapes, title=None)
    once = rows.unique(["size", "tokenizer"], keep="first")
    base = alt.Chart(once, width=420, height=260).encode(
        alt.X("flops", scale=alt.Scale(type="log", nice=False, padding=20))
        .axis(format=".0e", grid=False)
        .title("FLOPs in training"),
        alt.Y("value", scale=alt.Scale(zero=False), title="Bits per byte (lower is better)"),
        colour,
    )
    points = base.mark_point(filled=True, size=60).encode(shape, tooltip=["tokenizer", "size"])
    panels = [base.mark_line(strokeWidth=1) + points]
    # The gaps are small beside what size gains, so they get panels of their own.
    for (equal,), gaps in rows.drop_nulls("difference").group_by("equal", maintain_order=True):
        title = alt.Title(f"Against {baseline}, at {equal}", subtitle=_KEY, anchor="start")
        each = alt.Chart(gaps, width=420, height=170).encode(
            alt.X("size", sort=None, title=None, axis=alt.Axis(labelAngle=0)),
            alt.XOffset("tokenizer"),
            colour,
        )
        dots = each.mark_point(filled=True, size=60, opacity=alt.expr("datum.resolved ? 1 : 0.45"))
        dots = dots.encode(alt.Y("difference", title="More bits per byte, %"), shape)
        zero = alt.Chart(gaps.head(1)).mark_rule().encode(y=alt.datum(0))
        reach = each.mark_rule().encode(y="low", y2="high")
        panels.append(alt.layer(zero, dots, reach, title=title))
    return cast(alt.VConcatChart, alt.vconcat(*panels).resolve_scale(xOffset="independent"))


@reads_table(source="lm.gpt2_swap")
def curves(results: pl.DataFrame) -> alt.Chart:
    """Draw bits per byte in training against the step, smoothed.

    Args:
        results: A table from `lm.gpt2_swap`.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> swap = mn.lm.gpt2_swap(ours, "sample/train", "sample/test", "scaled")
        >>> mn.charts.curves(swap)
    """
    keys, rows = ["dataset", "tokenizer"], select_metric(results, "train_bpb").sort("step")
    colours, _ = style.marks(results)
    smoothed = pl.col("value").rolling_mean(21, center=True, min_samples=1).over(keys)
    rows = rows.select(*keys, "step", smoothed).filter(
        pl.col("step") % (1 + rows.height // 1500) == 0
    )
    chart: alt.Chart = (
        alt.Chart(rows, width=480, height=300)
        .mark_line(strokeWidth=1.5)
        .encode(
            alt.X("step", title="Step"),
            alt.Y(
                "value", scale=alt.Scale(zero=False), title="Bits per byte in training, smoothed"
            ),
            alt.Color("tokenizer", scale=colours, title=None, legend=alt.Legend(labelLimit=330)),
            detail="dataset",
        )
    )
    return chart
