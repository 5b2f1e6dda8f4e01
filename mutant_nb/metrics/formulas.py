"""The metrics: Polars expressions over tallies, or over the counts of each token."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

RENYI_ORDER = 2.5
MAX_UNKNOWN_RATE = 0.01  # above it, a result is flagged and not ranked


@dataclass(frozen=True)
class Metric:
    title: str
    better: Literal["lower", "higher"]
    #: An additive metric is one sum over documents, or a ratio of two.
    numerator: pl.Expr | None = None
    denominator: pl.Expr | None = None
    #: A column that the tallies have only beside a baseline, or on parallel text.
    needs: str | None = None

    @property
    def expression(self) -> pl.Expr:
        """The metric over a table of tallies."""
        assert self.numerator is not None
        if self.denominator is None:
            return self.numerator.sum()
        return pl.when(self.denominator.sum() > 0).then(
            self.numerator.sum() / self.denominator.sum()
        )


_tokens, _baseline = pl.col("tokens"), pl.col("baseline_tokens")
_documents = pl.col("bytes").is_not_null()

TEXT_METRICS = {
    "tokens": Metric("Tokens", "lower", _tokens),
    "fertility": Metric("Tokens per word", "lower", _tokens, pl.col("words")),
    "bytes_per_token": Metric("Bytes per token", "higher", pl.col("bytes"), _tokens),
    "nsl": Metric("Tokens per baseline token", "lower", _tokens, _baseline, "baseline_tokens"),
    "nsl_per_line": Metric(
        "Tokens per baseline token, mean over documents",
        "lower",
        pl.when(_baseline > 0).then(_tokens / _baseline).otherwise(0),
        _baseline > 0,
        "baseline_tokens",
    ),
    "premium": Metric(
        "Tokens per English token", "lower", _tokens, pl.col("english_tokens"), "english_tokens"
    ),
    "word_split_rate": Metric(
        "Share of words split", "lower", pl.col("split_words"), pl.col("placed_words")
    ),
    "continued_word_rate": Metric(
        "Share of tokens that continue a word",
        "lower",
        pl.col("word_tokens") - pl.col("placed_words"),
        pl.col("word_tokens"),
    ),
    "renyi_efficiency": Metric("Rényi efficiency", "higher"),
    "gini": Metric("Gini of token counts", "lower"),
    "active_fraction": Metric("Share of the vocabulary used", "higher"),
    "unknown_rate": Metric("Share of bytes lost", "lower", pl.col("lost_bytes"), pl.col("bytes")),
    "round_trip_rate": Metric(
        "Share of documents that round-trip", "higher", pl.col("round_trips"), _documents
    ),
}


def _per_word(title: str, hits: pl.Expr, chances: pl.Expr) -> Metric:
    """A mean over words: 1 where neither side cuts the word, 0 where only one does."""
    uncut = pl.col("cuts") + pl.col("gold_cuts") == 0
    value = pl.when(uncut).then(1.0).otherwise(hits / chances.clip(lower_bound=1))
    return Metric(title, "higher", value, _documents)


_hits, _cuts, _gold = pl.col("hits"), pl.col("cuts"), pl.col("gold_cuts")

#: For each kind of gold list.
BOUNDARY_METRICS = {
    kind: {
        f"{kind}_f1": _per_word(f"{kind.title()} F1", 2 * _hits, _cuts + _gold),
        f"{kind}_precision": _per_word(f"{kind.title()} precision", _hits, _cuts),
        f"{kind}_recall": _per_word(f"{kind.title()} recall", _hits, _gold),
        "unknown_rate": TEXT_METRICS["unknown_rate"],
    }
    for kind in ("morph", "identifier")
}
_bytes, _seconds = pl.col("bytes"), pl.col("seconds")

#: Those that `mn.lm` measures.
MODEL_METRICS = {
    "bpb": Metric("Bits per byte", "lower", pl.col("bits"), _bytes),
    "train_bpb": Metric("Bits per byte in training", "lower"),
    "equivalent_steps": Metric("GPT-2-equivalent steps", "higher"),
    "accuracy": Metric("Accuracy", "higher", pl.col("correct"), _documents),
    "accuracy_norm": Metric(
        "Accuracy, by likelihood per byte", "higher", pl.col("correct_norm"), _documents
    ),
    "first_token_ms": Metric(
        "Milliseconds to the first token", "lower", pl.col("first_token_ms"), _documents
    ),
    "tokens_per_second": Metric("Output tokens a second", "higher", _tokens, _seconds),
    "bytes_per_second": Metric("Output bytes a second", "higher", _bytes, _seconds),
    "glitch_tokens": Metric("Glitch tokens in the tail", "lower"),
}
METRICS = TEXT_METRICS | BOUNDARY_METRICS["morph"] | BOUNDARY_METRICS["identifier"] | MODEL_METRICS


def renyi_efficiency(vocab_size: int, order: float = RENYI_ORDER) -> pl.Expr:
    """Rényi entropy of the column `count`, over that of a vocabulary used evenly."""
    p = pl.col("count") / pl.col("count").sum()
    entropy = -(p * p.log(2)).sum() if order == 1 else p.pow(order).sum().log(2) / (1 - order)
    return entropy / pl.lit(vocab_size).log(2)


def gini(vocab_size: int) -> pl.Expr:
    """Gini of the column `count`, with a zero for each token that is absent from it."""
    count = pl.col("count").cast(pl.Float64).sort()
    rank = vocab_size - pl.len().cast(pl.Int64) + pl.int_range(1, pl.len() + 1)
    return ((2 * rank - vocab_size - 1) * count).sum() / (vocab_size * count.sum())


def active_fraction(vocab_size: int) -> pl.Expr:
    return pl.len() / vocab_size
