"""Averages over languages.

The cell of `tokenizer.ipynb` with this tag holds the same source. After a change here, run
`.ci/sync-cells`.
"""

import polars as pl


# %% averages
def averaged(scores: pl.DataFrame, trained_on: list[str]) -> pl.DataFrame:
    """The rows that enter an average: each language once, on the first test set that has it."""
    rows = scores.drop_nulls("value").remove(metric="premium", language="eng_Latn")
    trained = pl.col("language").is_in(trained_on)
    true_gold = ~pl.col("dataset").str.contains_any(["(inferred)", "(model-labelled)"])
    for preferred in (trained, true_gold):  # the other rows count only if there are no such rows
        rows = rows.filter(preferred | ~preferred.any().over("metric"))
    return rows.unique(["tokenizer", "metric", "language"], keep="first", maintain_order=True)


def bounds(resampled: pl.Expr) -> dict[str, pl.Expr]:
    """A 95% interval holds the middle 95% of the resampled values."""
    return {
        end: resampled.list.agg(pl.element().drop_nans().quantile(share, "linear"))
        for end, share in {"low": 0.025, "high": 0.975}.items()
    }


def macro_average(rows: pl.DataFrame) -> pl.DataFrame:
    """The mean over languages, of the values and of each resample. Units are never mixed."""
    keys, resampled = ["tokenizer", "metric", "unit"], pl.col("resampled")
    means = rows.group_by(keys, maintain_order=True).agg(
        pl.col("title", "better", "formula").first(),
        pl.col("dataset").unique(maintain_order=True).str.join(", "),
        pl.col("value").mean(),
        pl.col("n").sum(),
        pl.col("flagged").any(),
        loses_text_in=pl.col("language_name").filter("flagged").str.join(", "),
        language=pl.lit("macro average"),
        languages=pl.len(),
        averaged_over=pl.struct("dataset", "language"),
    )
    draws = (
        rows.filter(~resampled.has_nulls().over(keys), pl.col("n").max().over(keys) > 1)
        .select(*keys, resampled, draw=pl.int_ranges(resampled.list.len()))
        .explode("resampled", "draw")
        .group_by(*keys, "draw", maintain_order=True)
        .agg(resampled.mean())
    )
    means = means.join(draws.group_by(keys).agg(resampled), keys, "left", maintain_order="left")
    return means.with_columns(**bounds(resampled))
