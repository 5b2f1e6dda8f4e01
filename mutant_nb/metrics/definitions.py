"""Every metric of text and of gold lists.

The cells of `language.ipynb` with these tags hold the same source. After a change here, run
`.ci/sync-cells`.
"""

import polars as pl

from mutant_nb.metrics.metric import Metric

# %% five-metrics
tokens, words = pl.col("tokens"), pl.col("words")
hits, cuts, gold_cuts = pl.col("hits"), pl.col("cuts"), pl.col("gold_cuts")
renyi_order = 2.5


def renyi_efficiency(order: float) -> pl.Expr:
    """The entropy of token use, over that of the whole vocabulary used evenly."""
    p = pl.col("count") / pl.col("count").sum()
    entropy = -(p * p.log(2)).sum() if order == 1 else p.pow(order).sum().log(2) / (1 - order)
    return entropy / pl.col("vocab_size").first().log(2)


def word_score(found: pl.Expr, chances: pl.Expr) -> pl.Expr:
    """A word scores 1 if neither side cuts it, and 0 if only one side does."""
    return pl.when(cuts + gold_cuts == 0).then(1.0).otherwise(found / chances.clip(lower_bound=1))


f1 = word_score(2 * hits, cuts + gold_cuts)
metrics = {
    "fertility": Metric("Tokens per word", "lower", tokens, words),
    "nsl": Metric("Tokens per baseline token", "lower", tokens, pl.col("baseline_tokens")),
    "renyi_efficiency": Metric(
        "Rényi efficiency", "higher", statistic=renyi_efficiency(renyi_order)
    ),
    "morph_f1": Metric("Morph F1", "higher", f1, pl.col("gold_words")),
    "identifier_f1": Metric("Identifier F1", "higher", f1, pl.col("identifiers")),
}

# %% other-metrics
size, baseline, placed = pl.col("bytes"), pl.col("baseline_tokens"), pl.col("placed_words")
line_ratio = pl.when(baseline > 0).then(tokens / baseline).otherwise(0)
overlaps = pl.col("word_tokens")
# Tokens that never occur take the lowest ranks, with a count of zero.
count, vocab_size = pl.col("count").cast(pl.Float64), pl.col("vocab_size").first()
rank = vocab_size - pl.len() + count.rank("ordinal")
gini = ((2 * rank - vocab_size - 1) * count).sum() / (vocab_size * count.sum())

metrics |= {
    "tokens": Metric("Tokens", "lower", tokens),
    "bytes_per_token": Metric("Bytes per token", "higher", size, tokens),
    "nsl_per_line": Metric(
        "Tokens per baseline token, mean over documents", "lower", line_ratio, baseline > 0
    ),
    "premium": Metric("Tokens per English token", "lower", tokens, pl.col("english_tokens")),
    "word_split_rate": Metric("Share of words split", "lower", pl.col("split_words"), placed),
    "continued_word_rate": Metric(
        "Share of tokens that continue a word", "lower", overlaps - placed, overlaps
    ),
    "gini": Metric("Gini of token counts", "lower", statistic=gini),
    "active_fraction": Metric(
        "Share of the vocabulary used", "higher", statistic=pl.len() / vocab_size
    ),
    "unknown_rate": Metric("Share of bytes lost", "lower", pl.col("lost_bytes"), size),
    "round_trip_rate": Metric(
        "Share of documents that round-trip", "higher", pl.col("round_trips"), pl.lit(1)
    ),
    "exact_round_trip_rate": Metric(
        "Share that round-trip exactly", "higher", pl.col("exact_round_trips"), pl.lit(1)
    ),
}
for kind, entries in {"morph": pl.col("gold_words"), "identifier": pl.col("identifiers")}.items():
    for part, chances in {"precision": cuts, "recall": gold_cuts}.items():
        title = f"{kind.title()} {part}"
        metrics[f"{kind}_{part}"] = Metric(title, "higher", word_score(hits, chances), entries)


# %% measure
def measure(counted: pl.DataFrame, metrics: dict[str, Metric]) -> pl.DataFrame:
    """Each metric whose columns this table has, for each tokenizer and test set."""
    keys, columns = ["tokenizer", "dataset", "language"], set(counted.columns)
    formulas = {name: m.expression for name, m in metrics.items() if m.columns <= columns}
    wide = counted.group_by(keys, maintain_order=True).agg(**formulas)
    return wide.unpivot(index=keys, variable_name="metric").cast({"value": pl.Float64})
