"""Count first, learn from the counts: text becomes a table of pre-tokens."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import polars as pl
import regex

from mutant_nb.corpus.corpus import Corpus, batches, text_fingerprint, total_bytes
from mutant_nb.errors import notify
from mutant_nb.progress import progress
from mutant_nb.tokenizer.stock import make_normalizer

# Training time grows with the square of a pre-token's length.
MAX_PRETOKEN_BYTES = 1024

_GRAPHEME = regex.compile(r"\X")
_SCHEMA = pl.Schema({"pretoken": pl.String(), "count": pl.Int64()})
_stored: ContextVar[dict[tuple[str, str, str], pl.DataFrame] | None] = ContextVar(
    "counts", default=None
)


@contextmanager
def storing_counts() -> Iterator[None]:
    """Within this block, each text is counted once, however often it is trained on."""
    token = _stored.set({} if _stored.get() is None else _stored.get())
    try:
        yield
    finally:
        _stored.reset(token)


def splitter(pattern: str, normalizer: str) -> Callable[[str], list[str]]:
    find, normalize = regex.compile(pattern).findall, make_normalizer(normalizer)
    return (lambda text: find(normalize.normalize_str(text))) if normalize else find


def count_by_language(corpus: Corpus, pattern: str, normalizer: str) -> dict[str, pl.DataFrame]:
    """For each language, the columns `pretoken` and `count`."""
    split, stored = splitter(pattern, normalizer), _stored.get()
    stored = {} if stored is None else stored
    tables, cut = {}, 0
    with progress("Counting pre-tokens", total_bytes(corpus.to_polars()["text"]), "B") as bar:
        for language in corpus.languages:
            texts = corpus.texts(language)
            if (key := (text_fingerprint(texts), pattern, normalizer)) not in stored:
                counts: Counter[str] = Counter()
                for batch in batches(texts):
                    for text in batch:
                        counts.update(split(text))
                    bar.update(total_bytes(batch))
                table = pl.DataFrame([list(counts), list(counts.values())], _SCHEMA, orient="col")
                stored[key], long = _cut_long(table)
                cut += long
            tables[language] = stored[key]
    if cut:
        notify(f"Cut {cut:,} pre-tokens over 1 KB at a grapheme, for training only.")
    return tables


def summed(table: pl.DataFrame) -> pl.DataFrame:
    """One row a pre-token, sorted so that the order of documents does not matter."""
    return table.group_by("pretoken").agg(pl.col("count").sum()).sort("pretoken")


def _cut_long(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    too_long = pl.col("pretoken").str.len_bytes() > MAX_PRETOKEN_BYTES
    long = table.filter(too_long)
    parts = [(part, count) for text, count in long.iter_rows() for part in cut_at_graphemes(text)]
    cut = pl.DataFrame(parts, _SCHEMA, orient="row")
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
