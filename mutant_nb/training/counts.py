"""Count first, learn from the counts: a mix becomes a table of pre-tokens, or rows of token ids."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import regex
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Chunk, Corpus, chunks, compacted, cut_at, total_bytes, utf8
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.errors import notify, plural
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import in_order, release_freed
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.patterns import keeps_to_words, normalized, pretoken_ends, pretokenize
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training.mix import Mix, Sampled
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.scores import bpe_frequency

# Training time grows with the square of a pre-token's length.
MAX_PRETOKEN_BYTES = 1024
# Raise it when counting changes, so that stored counts are not reused.
_COUNTS_VERSION = 2
_STORED_FROM_BYTES = 200_000  # less is counted faster than it is read back
# Weighted counts are whole numbers of this fraction of an occurrence, so their sums are exact.
_PARTS = 1024
_FOLD_ROWS = 4_000_000

_GRAPHEME = regex.compile(r"\X")
_SCHEMA = pl.Schema({"pretoken": pl.String(), "count": pl.Int64()})

Merge = tuple[bytes, bytes]
#: The language and the counts of each part of a text.
Parts = Iterator[tuple[str, pl.DataFrame]]
Ids = NDArray[np.int32 | np.uint8]  # the narrower while there are only bytes


@dataclass(frozen=True)
class Sequences:
    """Weighted rows of token ids, laid end to end. Merges are learned from these."""

    ids: Ids
    lengths: Integers
    counts: Integers
    #: For the last len(gold_cuts) ids, which spell a lexicon: whether a morph starts there.
    gold_cuts: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    #: Row r, once it is one token, fills the gaps at waiting[offsets[r]:offsets[r + 1]].
    waiting: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    offsets: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    def followed_by(self, other: "Sequences") -> "Sequences":
        return Sequences(
            np.concatenate([self.ids, other.ids]),
            np.concatenate([self.lengths, other.lengths]),
            np.concatenate([self.counts, other.counts]),
        )


def count_pretokens(
    mix: Mix, pattern: str, recipe: Recipe, parts: Parts | None = None
) -> tuple[pl.DataFrame, Sampled]:
    """Columns `pretoken` and `count`, under the mix's weights, in no particular order.

    If the text has been counted already, `parts` has those counts.
    """
    parts = parts or _counted(mix.corpus, pattern, recipe)
    (table, sampled), count = _gathered(mix, parts, unbiased=True), pl.col("count")
    if not mix.is_weighted:
        return table, sampled
    if mix.by_script:
        table = table.sort("pretoken")
        count *= _scripts_of(table["pretoken"]).replace_strict(mix.by_script, default=1.0)
    # Only frequency is blind to the unit of the counts, and only our engine takes large ones.
    if recipe.score.function is not bpe_frequency or recipe.engine != "numba":
        count /= _PARTS
    return table.with_columns(count.round().cast(pl.Int64)).filter(pl.col("count") > 0), sampled


def true_counts(
    mix: Mix, pattern: str, recipe: Recipe, sampled: Sampled, parts: Parts | None = None
) -> pl.DataFrame | None:
    """Counts that are nowhere higher than the text's own. None if those of the mix are so.

    A weight or sampling can make one occurrence into many, and so lift it over `min_count`.
    `sampled` is what `count_pretokens` gave for the same mix, pattern and `parts`. Other parts
    would be thinned at other points, and so leave other pre-tokens.
    """
    if not (mix.is_weighted or sampled):
        return None
    parts = parts or _counted(mix.corpus, pattern, recipe)
    return _gathered(replace(mix, by_language={}, by_script={}), parts, unbiased=False)[0]


def totals(table: pl.DataFrame) -> pl.DataFrame:
    """One row a pre-token, in no particular order."""
    return table.group_by("pretoken").agg(pl.col("count").sum())


def summed(table: pl.DataFrame) -> pl.DataFrame:
    """`totals`, sorted so that the order of documents does not matter."""
    return totals(table).sort("pretoken")


def _scripts_of(pretokens: pl.Series) -> pl.Series:
    """Through the cache, since each round of meeting the budgets has the same pre-tokens."""

    def find() -> dict[str, bytes]:
        return {"scripts": main_scripts(pretokens).to_frame().write_ipc(None).getvalue()}

    key = digest("scripts", cache.code_hash("corpus"), pretokens.hash().to_numpy().tobytes())
    return pl.read_ipc(cache.once(key, find)["scripts"]).to_series()


def _gathered(mix: Mix, counted: Parts, unbiased: bool) -> tuple[pl.DataFrame, Sampled]:
    """Add up the counts of the corpus's parts, and thin them whenever they outgrow their limit."""
    limit, random = mix.sample.pretoken_bytes, np.random.default_rng(mix.sample.seed)
    parts, waiting, dropped, cut = [_SCHEMA.to_frame()], 0, 0, 0

    def folded(size: int | None) -> pl.DataFrame:
        nonlocal dropped
        release_freed()  # what the counting threads used
        table = totals(pl.concat(parts))
        parts.clear()
        kept = thinned(table, size, random, unbiased) if size else table
        dropped += table.height - kept.height
        return kept

    for language, whole in counted:
        part, long = _cut_long(whole)
        cut += long
        if mix.is_weighted:
            weight = max(1, round(_PARTS * mix.by_language.get(language, 1)))
            part = part.with_columns(pl.col("count") * weight)
        parts.append(part)
        if (waiting := waiting + part.height) > max(_FOLD_ROWS, parts[0].height):
            # Twice the limit, so that a pre-token's count has time to build up.
            table, waiting = folded(limit and 2 * limit), 0
            parts.append(table.with_columns(compacted(table["pretoken"])))
    if cut:
        notify(f"Cut {plural(cut, 'pre-token')} over 1 KB at a grapheme, for training only.")
    return folded(limit), {"pretokens_dropped": dropped} if dropped else {}


def thinned(
    table: pl.DataFrame, size: int, random: np.random.Generator, unbiased: bool = True
) -> pl.DataFrame:
    """At most `size` bytes of pre-tokens, by priority sampling (Duffield, Lund and Thorup 2007).

    Those at or over a threshold count all stay. A rarer one stays with the chance count/threshold
    and, if `unbiased`, then counts as the threshold, so every pair's expected count is what it was.
    """
    if total_bytes(table["pretoken"]) <= size:
        return table
    table = table.sort("pretoken")
    priority = table["count"].to_numpy() / (1 - random.random(table.height))
    order = np.argsort(-priority, kind="stable")
    lengths = table["pretoken"].str.len_bytes().to_numpy().astype(np.int64)
    threshold = priority[order[np.searchsorted(np.cumsum(lengths[order]), size, "right")]]
    kept = table.filter(priority > threshold)
    raised = np.floor(threshold + random.random(kept.height)).astype(np.int64)
    return kept.with_columns(pl.max_horizontal("count", pl.Series(raised))) if unbiased else kept


def _counted(corpus: Corpus, pattern: str, recipe: Recipe) -> Parts:
    """In order. They are cached by content."""
    normalizer, compiled = recipe.normalizer, recipe.repays_compiling(corpus.size)
    count = partial(count_chunk, pattern=pattern, normalizer=normalizer, compiled=compiled)
    keys = {
        chunk: digest("counts", _COUNTS_VERSION, chunk.hashes.tobytes(), pattern, normalizer)
        for _, chunk in chunks(corpus)
        if chunk.size >= _STORED_FROM_BYTES
    }
    missing = {s: None for _, s in chunks(corpus) if not (s in keys and cache.holds(keys[s]))}
    fresh = in_order(count, missing)
    with progress("Counting pre-tokens", corpus.size, "B") as bar:
        for language, chunk in chunks(corpus):
            if chunk not in missing and (stored := cache.recall(keys[chunk])):
                table = pl.read_ipc(stored["counts"])
            else:
                table = next(fresh) if chunk in missing else count(chunk)
                if chunk in keys:
                    cache.keep(keys[chunk], {"counts": table.write_ipc(None).getvalue()})
            yield language, table
            bar.update(chunk.size)
    cache.trim()


def count_chunk(chunk: Chunk, pattern: str, normalizer: str, compiled: bool) -> pl.DataFrame:
    texts = normalized(chunk.texts(), normalizer)
    if not compiled:
        data, ends, _ = pretokenize(texts, pattern, compiled=False)
        return cut_at(data, ends).alias("pretoken").value_counts().cast(_SCHEMA)
    found = cut_words(texts, pattern)
    counts = np.bincount(found.parts, np.repeat(found.counts, np.diff(found.bounds)))
    return pl.DataFrame({"pretoken": cut_at(found.data, found.ends), "count": counts}).cast(_SCHEMA)


class Words(NamedTuple):
    """Text as its distinct words, and those as their distinct pre-tokens."""

    #: The text, as numbers of words; and how many of those come up to each document's end.
    text: NDArray[np.int32]
    documents: Integers
    counts: Integers
    #: Word n is the pre-tokens with the numbers parts[bounds[n]:bounds[n + 1]].
    bounds: Integers
    parts: NDArray[np.int32]
    #: The pre-tokens end to end, and their ends.
    data: bytes
    ends: Integers


def cut_words(texts: pl.Series, pattern: str, longest: int = 0) -> Words:
    """Words repeat, so the regex runs once on each. Under one that may span them, a word is a
    pre-token. A pre-token is cut again after each `longest` characters, if that is given.
    """
    from mutant_nb.tokenizer.scanner import count_distinct, word_ends  # loads Numba

    if by_words := keeps_to_words(pattern):
        data, documents = utf8(texts)
        ends = word_ends(data, documents)
    else:
        data, ends, documents = pretokenize(texts, pattern)
    words, documents = count_distinct(data, ends), np.searchsorted(ends, documents, "right")
    ends = pretoken_ends(words.data, words.ends, pattern) if by_words else words.ends
    if longest and np.diff(ends, prepend=0).max(initial=0) > longest:
        cut = cut_at(words.data, ends).str.extract_all(f"(?s).{{1,{longest}}}").explode()
        ends = np.cumsum(cut.str.len_bytes().to_numpy(), dtype=np.int64)
    bounds = np.append(0, np.searchsorted(ends, words.ends, "right"))
    found = count_distinct(words.data, ends)
    return Words(
        words.places, documents, words.counts, bounds, found.places, found.data, found.ends
    )


def _cut_long(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    too_long = table["pretoken"].str.len_bytes() > MAX_PRETOKEN_BYTES
    if not too_long.any():
        return table, 0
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
