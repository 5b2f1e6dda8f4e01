"""Morph F1 and identifier F1: a tokenizer's cuts in a bare word, against the gold ones."""

import numpy as np
import polars as pl

from mutant_nb.corpus.identifiers import DELIMITERS
from mutant_nb.corpus.shards import batches, byte_lengths
from mutant_nb.metrics.documents import differ, lost_bytes
from mutant_nb.tokenizer.backend import Segmenter, ink
from mutant_nb.tokenizer.tokenizer import Tokenizer


def tally_boundaries(
    tokenizer: Tokenizer, entries: pl.DataFrame, identifiers: bool
) -> dict[str, pl.DataFrame]:
    """For each word: the cuts made, the gold cuts, and those in both."""
    parts, start = [], 0
    for words in batches(entries["word"]):
        morphs = entries["morphs"].slice(start, len(words))
        parts.append(_tally_batch(tokenizer.segmenter, words, morphs, identifiers))
        start += len(words)
    return {"boundaries": pl.concat(parts)}


def _tally_batch(
    backend: Segmenter, words: pl.Series, morphs: pl.Series, identifiers: bool
) -> pl.DataFrame:
    cuts, normalized = backend.cut(words), backend.normalize(words)
    table = pl.DataFrame({"word": words, "size": ink(normalized)}).with_row_index("entry")
    # Offsets count ink, so markers are no part of the word. A space token adds a cut of its own.
    made = pl.DataFrame(
        {"entry": cuts.document.astype(np.uint32), "width": cuts.widths, "blank": cuts.widths == 0}
    ).select("entry", "blank", offset=pl.col("width").cum_sum().over("entry"))

    pieces = pl.DataFrame({"morph": morphs}).with_row_index("entry").explode("morph")
    prefixes = pieces.join(table, "entry", maintain_order="left").select(
        prefix=pl.col("word").str.head(pl.col("morph").str.len_chars().cum_sum().over("entry"))
    )
    # A gold cut moves with the normaliser: it lies where the normalised prefix ends.
    true = pieces.select("entry", blank=False, offset=ink(backend.normalize(prefixes["prefix"])))

    def inner(offsets: pl.DataFrame) -> pl.DataFrame:
        offset, size = pl.col("offset"), pl.col("size")
        if identifiers:  # any cut in or beside a run of delimiters is the cut before it
            offset, size = (
                text.str.strip_chars_end(DELIMITERS).str.len_bytes().cast(pl.Int64)
                for text in (pl.col("word").str.head(offset), pl.col("word"))
            )
        placed = offsets.join(table, "entry").filter(offset > 0, offset < size)
        return placed.select("entry", "blank", offset=offset).unique()

    made, true = inner(made), inner(true)
    found = {"cuts": made, "gold_cuts": true, "hits": made.join(true, made.columns)}
    counts = {
        name: np.bincount(rows["entry"], minlength=len(words)) for name, rows in found.items()
    }
    lost = lost_bytes(backend, words, normalized, cuts)
    changed = (differ(normalized, words) | pl.Series(lost > 0)).cast(pl.Int64)
    facts = {"bytes": byte_lengths(words), "lost_bytes": lost, "changed": changed}
    return pl.DataFrame(counts | facts)
