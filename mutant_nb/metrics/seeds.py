"""Results that come from several training runs: differences, their errors, and rankings."""

import polars as pl

from mutant_nb.errors import check_name
from mutant_nb.metrics.catalogue import metric_of
from mutant_nb.results import OVERALL, select_metric, signed

RESOLVED = 2  # standard errors
_BASIS = signed("text").fill_null("") + signed("training").fill_null("")


def over_seeds(
    results: pl.DataFrame, baseline: str = "bpe_frequency", metric: str = "bpb"
) -> pl.DataFrame:
    """Each tokenizer's mean over seeds, and its `difference` from the baseline's.

    `standard_error` is that of the difference. `resolved` is false within two of them, and with
    a single seed. Only runs on the same text and settings are set against each other.
    """
    rows = select_metric(results, metric).unique(maintain_order=True)
    check_name("baseline", baseline, rows["tokenizer"].unique(maintain_order=True))
    keys, value = ["dataset", "language", "basis"], pl.col("value")
    means = (
        rows.with_columns(basis=_BASIS)
        .group_by(*keys, "tokenizer", maintain_order=True)
        .agg(
            pl.col("flagged").any(),
            value.mean(),
            seeds=value.count().cast(pl.Int64),
            variance=value.var() / value.count(),
        )
    )
    reference = means.filter(tokenizer=baseline).select(
        *keys, base="value", noise="variance", lossy="flagged"
    )
    other = pl.col("tokenizer") != baseline
    difference, error = pl.col("difference"), pl.col("standard_error")
    return (
        means.join(reference, keys, "left", maintain_order="left")
        .with_columns(
            difference=pl.when(other).then(value - pl.col("base")),
            standard_error=pl.when(other).then((pl.col("variance") + pl.col("noise")).sqrt()),
        )
        .with_columns(
            resolved=pl.when(other).then(
                (
                    (difference.abs() > RESOLVED * error) & ~pl.col("flagged") & ~pl.col("lossy")
                ).fill_null(False)
            )
        )
        .sort("dataset", pl.col("language") != OVERALL, "language", "value")
        .select(
            *("dataset", "language", "tokenizer", "seeds", "value"),
            *("difference", "standard_error", "resolved", "flagged"),
        )
    )


def rank_agreement(
    results: pl.DataFrame, first: str, second: str, metric: str = "bpb"
) -> tuple[pl.DataFrame, float | None]:
    """Each tokenizer's value and rank under two presets, and the ranks' Spearman correlation.

    Tokenizers that lose text, or ran on other text than most, are left out.
    """
    rows = select_metric(results, metric).filter(language=OVERALL)
    sides = []
    for preset in (first, second):
        check_name(
            "preset", preset, rows.select(signed("preset")).to_series().drop_nulls().unique()
        )
        fair = rows.filter(signed("preset") == preset, ~pl.col("flagged"))
        usual = fair.filter(_BASIS.eq(_BASIS.mode().min()))
        runs = usual.group_by("tokenizer", maintain_order=True)
        sides.append(runs.agg(pl.col("value").mean().alias(preset)))
    higher = metric_of(results, metric).better == "higher"
    table = sides[0].join(sides[1], "tokenizer").sort(first, descending=higher)
    ranks = [pl.col(p).rank("min", descending=higher).alias(f"{p} rank") for p in (first, second)]
    correlation = table.select(pl.corr(first, second, method="spearman").fill_nan(None)).item()
    return table.with_columns(ranks), correlation
