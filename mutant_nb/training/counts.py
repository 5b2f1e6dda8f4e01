"""Count first, learn from the counts: text becomes a table of pre-tokens."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
import regex

from mutant_nb.corpus.corpus import Corpus, batches, total_bytes
from mutant_nb.errors import notify
from mutant_nb.progress import progress
from mutant_nb.tokenizer.stock import make_normalizer

# Training time grows with the square of a pre-token's length.
MAX_PRETOKEN_BYTES = 1024

_GRAPHEME = regex.compile(r"\X")


def count_pretokens(corpus: Corpus, pattern: str, normalizer: str) -> pl.DataFrame:
    """Columns `pretoken` and `count`, sorted so that the order of documents does not matter."""
    find = regex.compile(pattern).findall
    normalize = make_normalizer(normalizer)
    texts = corpus.to_polars()["text"]
    counts: Counter[str] = Counter()
    with progress("Counting pre-tokens", total_bytes(texts), "B") as bar:
        for batch in batches(texts):
            for text in batch:
                counts.update(find(normalize.normalize_str(text) if normalize else text))
            bar.update(total_bytes(batch))
    table = pl.DataFrame(
        {"pretoken": list(counts), "count": list(counts.values())},
        schema={"pretoken": pl.String, "count": pl.Int64},
    )
    return _cut_long(table)


def summed(table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by("pretoken").agg(pl.col("count").sum()).sort("pretoken")


def _cut_long(table: pl.DataFrame) -> pl.DataFrame:
    too_long = pl.col("pretoken").str.len_bytes() > MAX_PRETOKEN_BYTES
    long = table.filter(too_long)
    if long.height:
        notify(
            f"Cut {long['count'].sum():,} pre-tokens over 1 KB at a grapheme, for training only."
        )
    parts = [(part, count) for text, count in long.iter_rows() for part in cut_at_graphemes(text)]
    cut = pl.DataFrame(parts, schema=table.schema, orient="row")
    return summed(pl.concat([table.filter(~too_long), cut]))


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
