"""Count first, learn from the counts: text becomes a table of pre-tokens, a shard at a time."""

from collections.abc import Iterator
from functools import partial

import polars as pl
import regex

from mutant_nb.corpus.corpus import Corpus, Shard, cut_at, shards
from mutant_nb.errors import notify, plural
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.patterns import normalized, pretokenize

# Training time grows with the square of a pre-token's length.
MAX_PRETOKEN_BYTES = 1024
# Raise it when counting changes, so that stored counts are not reused.
COUNTS_VERSION = 2
_STORED_FROM_BYTES = 200_000  # less is counted faster than it is read back

_GRAPHEME = regex.compile(r"\X")
_ONE = pl.lit(1, pl.Int64)
SCHEMA = pl.Schema({"pretoken": pl.String(), "count": pl.Int64()})


def count_shard(shard: Shard, pattern: str, normalizer: str, compiled: bool = True) -> pl.DataFrame:
    data, ends, _ = pretokenize(normalized(shard.texts(), normalizer), pattern, compiled)
    if not compiled:
        return totals(pl.DataFrame({"pretoken": cut_at(data, ends)}).with_columns(count=_ONE))
    from mutant_nb.training.kernels import distinct

    spelled, ends, counts = distinct(data, ends)
    return pl.DataFrame({"pretoken": cut_at(spelled, ends), "count": counts})


def counted(
    corpus: Corpus, pattern: str, normalizer: str, compiled: bool = True
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each shard's language and counts, in order. They are cached by the shard's content."""
    count, cut = partial(count_shard, pattern=pattern, normalizer=normalizer, compiled=compiled), 0
    keys = {
        shard: digest("counts", COUNTS_VERSION, shard.hashes.tobytes(), pattern, normalizer)
        for _, shard in shards(corpus)
        if shard.size >= _STORED_FROM_BYTES
    }
    missing = {s: None for _, s in shards(corpus) if not (s in keys and cache.holds(keys[s]))}
    fresh = in_order(count, missing)
    with progress("Counting pre-tokens", corpus.size, "B") as bar:
        for language, shard in shards(corpus):
            if shard not in missing and (stored := cache.recall(keys[shard])):
                table = pl.read_ipc(stored["counts"])
            else:
                table = next(fresh) if shard in missing else count(shard)
                if shard in keys:
                    cache.keep(keys[shard], {"counts": table.write_ipc(None).getvalue()})
            table, long = _cut_long(table)
            cut += long
            yield language, table
            bar.update(shard.size)
    cache.trim()
    if cut:
        notify(f"Cut {plural(cut, 'pre-token')} over 1 KB at a grapheme, for training only.")


def totals(table: pl.DataFrame) -> pl.DataFrame:
    """One row a pre-token, in no particular order."""
    return table.group_by("pretoken").agg(pl.col("count").sum())


def summed(table: pl.DataFrame) -> pl.DataFrame:
    """`totals`, sorted so that the order of documents does not matter."""
    return totals(table).sort("pretoken")


def _cut_long(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    too_long = table["pretoken"].str.len_bytes() > MAX_PRETOKEN_BYTES
    if not too_long.any():
        return table, 0
    long = table.filter(too_long)
    parts = [(part, count) for text, count in long.iter_rows() for part in cut_at_graphemes(text)]
    cut = pl.DataFrame(parts, SCHEMA, orient="row")
    return pl.concat([table.filter(~too_long), cut]), int(long["count"].sum())


def cut_at_graphemes(text: str) -> Iterator[str]:
    """Parts of at most 1 KB. Only a grapheme that is longer still is cut inside."""
    start = 0
    while start < len(text):
        part = text[start : start + MAX_PRETOKEN_BYTES].encode()[:MAX_PRETOKEN_BYTES]
        length = len(part.decode(errors="ignore"))
        if start + length < len(text):
            # One character more shows whether the last grapheme goes on.
            last = _GRAPHEME.findall(text[start : start + length + 1])[-1]
            length = length + 1 - len(last) or length
        yield text[start : start + length]
        start += length
