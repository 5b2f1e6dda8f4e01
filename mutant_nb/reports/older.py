"""Reports of format 1, which kept some of what was counted only in their results."""

import polars as pl

from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.metrics.tally import KEYS, SOURCES, Counts, joined
from mutant_nb.results import signed


def counts_of_format_1(
    tallies: pl.DataFrame,
    tokens: pl.DataFrame,
    results: pl.DataFrame,
    tokenizers: pl.DataFrame,
    baseline: str,
) -> Counts:
    """Today's counts, from that format's tables."""
    sizes = tokenizers.select("tokenizer", "vocab_size")
    english = results.filter(metric="premium").select(*KEYS, english=signed("english"))
    theirs = results.filter(tokenizer=baseline, metric="tokens").select(
        *KEYS[1:], baseline="tokenizer", baseline_model="fingerprint", baseline_flagged="flagged"
    )
    sources = (
        results.filter(metric="tokens")
        .select(*KEYS, "flagged", kind=pl.lit("text"), text="text_hash", model="fingerprint")
        .join(english, KEYS, "left", maintain_order="left")
        .join(theirs, KEYS[1:], maintain_order="left")
        .join(
            sizes.with_columns(pl.col("vocab_size").replace(0, None)),
            "tokenizer",
            "left",
            maintain_order="left",
        )
        .with_columns(
            seen=pl.lit(""),
            tallied=pl.lit(None, pl.String),
            kept=pl.lit(None, pl.String),
            has_vocabulary=pl.lit(None, pl.Boolean),
        )
    )
    documents = tallies.with_columns(document=pl.int_range(pl.len()).over(KEYS))
    in_english = documents.filter(language=ENGLISH).join(english, KEYS, "semi")
    for name, rows, keys in [
        ("baseline_tokens", documents.filter(tokenizer=baseline), [*KEYS[1:], "document"]),
        ("english_tokens", in_english, [*KEYS[:2], "document"]),
    ]:
        other = rows.select(*keys, pl.col("tokens").alias(name))
        documents = documents.join(other, keys, "left", maintain_order="left")
    sized = tokens.join(sizes, "tokenizer", maintain_order="left")
    return joined([{"documents": documents, "tokens": sized, "sources": sources.select(*SOURCES)}])
