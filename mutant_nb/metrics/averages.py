"""Averages over languages.

The cell of `tokenizer.ipynb` with this tag holds the same source. After a change here, run
`.ci/sync-cells`.
"""

import polars as pl

from mutant_nb.metrics.intervals import bounds_of_means


# %% averages
def averaged(scores: pl.DataFrame, trained_on: list[str]) -> pl.DataFrame:
    """The rows that enter an average: each language once, on the first test set that has it."""
    rows = scores.drop_nulls("value").remove(metric="premium", language="eng_Latn")
    trained = pl.col("language").is_in(trained_on)
    true_gold = ~pl.col("dataset").str.contains_any(["(inferred)", "(model-labelled)"])
    for preferred in (trained, true_gold):  # the other rows count only if there are no such rows
        rows = rows.filter(preferred | ~preferred.any().over("metric"))
    return rows.unique(["tokenizer", "metric", "language"], keep="first", maintain_order=True)


def macro_average(rows: pl.DataFrame) -> pl.DataFrame:
    """The mean over languages, with its 95% interval. Units are never mixed."""
    keys = ["tokenizer", "metric", "unit"]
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
    return means.with_columns(**bounds_of_means(rows, keys, means["value"]))
