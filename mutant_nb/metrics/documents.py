"""What one tokenizer makes of each document, passage or gold word, as additive counts.

Places in a text are counted in non-blank bytes, since tokenizers mark, move and drop whitespace.
"""

import math
from collections.abc import Callable, Mapping, Set
from functools import partial
from itertools import chain, pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, batches, byte_lengths, chunks, origin, streamed
from mutant_nb.corpus.gold import DELIMITERS
from mutant_nb.corpus.scripts import LONGEST_PASSAGE, passages, word_pattern
from mutant_nb.errors import InputError
from mutant_nb.runtime.callbacks import ONE_AT_A_TIME, function_name
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer.segmenter import (
    BLANK,
    BULK_BYTES,
    Backend,
    Cuts,
    Integers,
    Segmenter,
    nonblank_bytes,
    same_text,
)
from mutant_nb.tokenizer.tokenizer import Tokenizer

# Encoding takes up to 200 bytes of memory for each byte of a document.
MAX_DOCUMENT_BYTES = 4_000_000
# Fewer documents cannot pass a test that is corrected for many, so long ones are cut in passages.
FEW_DOCUMENTS = 20

TALLIES = pl.Schema(
    {
        "bytes": pl.Int64(),
        "words": pl.Int64(),
        "tokens": pl.Int64(),
        "placed_words": pl.Int64(),  # words of the normalised text, where tokens can be placed
        "split_words": pl.Int64(),
        "word_tokens": pl.Int64(),  # for each placed word, the tokens that overlap it
        "lost_bytes": pl.Float64(),
        "round_trips": pl.Int64(),
        "exact_round_trips": pl.Int64(),
        "changed": pl.Int64(),  # 1 if it does not round-trip, which every verdict must know
    }
)
# The columns that take most of the time, in the groups that are counted together.
_COSTLY = [{"placed_words", "split_words", "word_tokens"}, {"round_trips", "exact_round_trips"}]

#: A user's own count for a document, from its text and its tokens.
Counter = Callable[[str, list[bytes]], float]
#: By the name of the column that each fills.
Counters = Mapping[str, Counter]


def check_sizes(corpus: Corpus) -> None:
    for language, chunk in chunks(corpus):
        if chunk.longest > MAX_DOCUMENT_BYTES:
            sizes = pl.concat(map(byte_lengths, streamed(corpus, language)))
            over = (sizes > MAX_DOCUMENT_BYTES).arg_true()[0]
            raise InputError(
                f"{origin(corpus, language)}, document {over + 1}: {sizes[over]:,} bytes, "
                f"over the limit of {MAX_DOCUMENT_BYTES:,} (4 MB). Split it into lines."
            )


def _are_few_and_long(corpus: Corpus, language: str) -> bool:
    """Whether a few long documents hold most of the text. Short lines beside them do not count."""
    longest = max((chunk.longest for code, chunk in chunks(corpus) if code == language), default=0)
    if longest <= LONGEST_PASSAGE:
        return False
    lengths = pl.concat(texts.str.len_chars() for texts in streamed(corpus, language)).to_numpy()
    large = lengths[lengths >= lengths.max() / 100]
    return bool(
        lengths.max() > LONGEST_PASSAGE
        and len(large) < FEW_DOCUMENTS
        and 2 * large.sum() > lengths.sum()
    )


def tally_documents(
    tokenizer: Tokenizer,
    corpus: Corpus,
    language: str,
    columns: Set[str],
    counters: Counters,
    advance: Callable[[int], object],
) -> dict[str, pl.DataFrame]:
    """The `documents`, with at least these columns, and the count of each of the `tokens` used.

    A few long documents also give `passages`. `advance` is told the bytes of each finished batch.
    """
    unneeded = {column for group in _COSTLY if not group & columns for column in group}
    schema = pl.Schema({name: kind for name, kind in TALLIES.items() if name not in unneeded})
    schema.update(dict.fromkeys(counters, pl.Float64()))
    bulk = corpus.size >= BULK_BYTES
    in_passages = _are_few_and_long(corpus, language)
    job = partial(_tally_batch, word_pattern(language), schema, bulk, in_passages, counters)
    parts, cut, counts = [schema.to_frame()], [], np.zeros(0, np.int64)
    texts, local = streamed(corpus, language), bool(counters) or tokenizer.segmenter.in_python
    for part, pieces, found in in_order(job, texts, local, shared=[tokenizer.segmenter]):
        if pieces is not None:
            cut.append(pieces.with_columns(pl.col("document") + sum(map(len, parts))))
        parts.append(part)
        if len(found) > len(counts):
            counts, found = found.copy(), counts
        counts[: len(found)] += found
        advance(int(part["bytes"].sum()))
    used = np.flatnonzero(counts)
    tables = {
        "documents": pl.concat(parts),
        "tokens": pl.DataFrame({"id": used, "count": counts[used]}),
    }
    return tables | ({"passages": pl.concat(cut)} if cut else {})


def _tally_batch(
    word: str,
    schema: pl.Schema,
    bulk: bool,
    in_passages: bool,
    counters: Counters,
    texts: pl.Series,
    backend: Segmenter,
) -> tuple[pl.DataFrame, pl.DataFrame | None, Integers]:
    columns: dict[str, Any] = {"bytes": byte_lengths(texts), "words": texts.str.count_matches(word)}
    if isinstance(backend, Backend):
        ids, tokens = backend.encode_in_bulk(texts) if bulk else backend.encode_flat(texts)
        needs_cuts = in_passages or counters or {"placed_words", "round_trips"} & set(schema)
        if backend.lossless and not needs_cuts:
            table = pl.DataFrame(columns).with_columns(tokens=tokens, lost_bytes=0, changed=0)
            return table.cast(schema), None, np.bincount(ids)
        cuts = backend.cuts_of(texts, ids, tokens)
    else:
        ids, cuts = np.zeros(0, np.int64), backend.cut(texts)
    normalized = _normalized(backend, texts, cuts)
    columns["tokens"] = np.bincount(cuts.document, minlength=len(texts))
    words = _placed_words(normalized, word, cuts) if "placed_words" in schema else None
    columns |= _word_counts(words.document, words.tokens, len(texts)) if words else {}
    columns["lost_bytes"] = lost_bytes(backend, texts, normalized, cuts)
    same, exact = _round_trips(backend, texts, normalized, cuts, "round_trips" in schema)
    columns |= {"round_trips": same, "exact_round_trips": exact, "changed": ~same}
    pieces = _tally_passages(backend, texts, word, cuts, words) if in_passages else None
    table = pl.DataFrame(columns).with_columns(text=texts)
    if counters:
        spelled = _spelled(backend, texts, cuts)
        table = _with_counters(table, counters, spelled)
        pieces = None if pieces is None else _with_counters(pieces, counters, spelled)
    pieces = None if pieces is None else pieces.drop("text")
    return table.select(*schema).cast(schema), pieces, np.bincount(ids)


def _normalized(backend: Segmenter, texts: pl.Series, cuts: Cuts) -> pl.Series:
    return backend.normalize(texts) if cuts.normalized is None else cuts.normalized


def _spelled(backend: Segmenter, texts: pl.Series, cuts: Cuts) -> list[bytes]:
    """The bytes of each token, as `Tokenizer.tokens` gives them."""
    if isinstance(backend, Backend):
        return list(np.array(backend.token_bytes, object)[cuts.ids])
    return cuts.pieces or list(chain.from_iterable(map(backend.spell, texts)))


def _with_counters(rows: pl.DataFrame, counters: Counters, tokens: list[bytes]) -> pl.DataFrame:
    """Each row has its `text`, and takes so many of the `tokens` in turn."""
    spans = list(zip(rows["text"], pairwise([0, *rows["tokens"].cum_sum()]), strict=True))
    for column, counter in counters.items():
        with ONE_AT_A_TIME:
            values = [counter(text, tokens[start:end]) for text, (start, end) in spans]
        for value in values:
            if not isinstance(value, Real | np.bool_) or not math.isfinite(value):
                raise InputError(
                    f"{function_name(counter)} must give a finite number for each document; it "
                    f"gave {repr(value)[:40]}."
                )
        rows = rows.with_columns(pl.Series(column, np.array(values, np.float64)))
    return rows


def _per_document(document: Integers, values: np.ndarray, documents: int) -> Integers:
    return np.bincount(document, values, documents).astype(np.int64)


class _Words(NamedTuple):
    document: Integers
    widths: Integers  # the non-blank bytes from the start of each word to that of the next
    tokens: Integers  # how many overlap it


def _placed_words(normalized: pl.Series, word: str, cuts: Cuts) -> _Words:
    """Place tokens and words among the non-blank bytes, and count the tokens over each word."""
    widths, document = cuts.widths, cuts.document
    # Where a tokenizer silently drops characters, no one can say where its tokens lie.
    placed = (
        _per_document(document, widths, len(normalized)) == nonblank_bytes(normalized).to_numpy()
    )
    token_ends = np.cumsum(widths[placed[document] & (widths > 0)])
    token_starts = np.concatenate([[0], token_ends[:-1]])

    runs = (
        pl.DataFrame({"run": normalized})
        .with_row_index("document")
        .filter(placed, pl.col("run") != "")
        .with_columns(pl.col("run").str.extract_all(rf"{word}|\s+"))
        .explode("run")
    )
    size = nonblank_bytes(runs["run"]).to_numpy()
    is_word = runs["run"].str.contains(r"^\S").to_numpy()
    ends = np.cumsum(size)[is_word]
    starts = ends - size[is_word]
    overlaps = np.searchsorted(token_starts, ends) - np.searchsorted(token_ends, starts, "right")
    owner = runs["document"].to_numpy().astype(np.int64)[is_word]
    return _Words(owner, np.diff(starts, append=starts[-1:]), overlaps)


def _word_counts(owner: Integers, tokens: Integers, owners: int) -> dict[str, Integers]:
    return {
        "placed_words": np.bincount(owner, minlength=owners),
        "split_words": _per_document(owner, tokens > 1, owners),
        "word_tokens": _per_document(owner, tokens, owners),
    }


def _tally_passages(
    backend: Segmenter, texts: pl.Series, word: str, cuts: Cuts, words: _Words | None
) -> pl.DataFrame:
    """The documents were encoded whole. A token or a word counts for the passage it starts in."""
    rows = passages(texts).to_frame("text").with_row_index("document").explode("text")
    document, text = rows["document"].to_numpy().astype(np.int64), rows["text"].fill_null("")

    def places(document: Integers, widths: Integers) -> Integers:
        """In one ascending number, the document and the non-blank bytes before each within it."""
        before = np.cumsum(widths) - widths
        return np.asarray((document << 32) + before - before[np.searchsorted(document, document)])

    starts = places(document, nonblank_bytes(backend.normalize(text)).to_numpy())

    def passage_of(part: Cuts | _Words) -> Integers:
        return np.searchsorted(starts, places(part.document, part.widths), "right") - 1

    columns = {
        "document": document,
        "bytes": byte_lengths(text),
        "words": text.str.count_matches(word),
    }
    columns["tokens"] = np.bincount(passage_of(cuts), minlength=len(text))
    columns |= _word_counts(passage_of(words), words.tokens, len(text)) if words else {}
    return pl.DataFrame(columns).cast(pl.Int64).with_columns(text=text)


def lost_bytes(
    backend: Segmenter, texts: pl.Series, normalized: pl.Series, cuts: Cuts
) -> np.ndarray:
    """Bytes of the text as given that the ids no longer hold, at whichever step they went."""

    def share(part: np.ndarray, whole: pl.Series) -> np.ndarray:
        total = whole.to_numpy()
        return np.where(part < total, part / np.maximum(total, 1), 1.0)

    token_bytes, token_blanks = (
        _per_document(cuts.document, sizes, len(texts)) for sizes in (cuts.spelled, cuts.blanks)
    )
    kept = share(token_bytes, nonblank_bytes(normalized))
    if not normalized.equals(texts):
        # Under NFKC both sides have one spelling, so a shortfall is text that was deleted.
        before, after = (nonblank_bytes(side.str.normalize("NFKC")) for side in (texts, normalized))
        kept *= share(after.to_numpy(), before)
    if backend.implies_spaces:
        gaps = texts.str.strip_chars().str.count_matches(f"{BLANK}+").to_numpy()
        token_blanks = np.maximum(token_blanks, gaps)
    lost_blanks = np.maximum(texts.str.count_matches(BLANK).to_numpy() - token_blanks, 0)
    return np.asarray(nonblank_bytes(texts).to_numpy() * (1 - kept) + lost_blanks)


def _round_trips(
    backend: Segmenter, texts: pl.Series, normalized: pl.Series, cuts: Cuts, decode_all: bool
) -> tuple[pl.Series, pl.Series]:
    """Which texts decode to themselves up to canonical equivalence, and which exactly."""
    spelled = _per_document(cuts.document, cuts.spelled + cuts.blanks, len(texts))
    covers = byte_lengths(normalized) == pl.Series(spelled)
    is_whole = covers & (normalized == texts)
    # With no ids, tokens are slices of the text, so they hold it when they cover it.
    if cuts.ids is None or not isinstance(backend, Backend):
        return covers, is_whole
    to_decode = (~is_whole | decode_all | backend.in_python).arg_true()
    ids, bounds = cuts.ids, np.searchsorted(cuts.document, np.arange(len(texts) + 1))
    found = backend.decode([ids[bounds[n] : bounds[n + 1]].tolist() for n in to_decode])
    decoded = texts.clone().scatter(to_decode, pl.Series(found, dtype=pl.String))
    return same_text(decoded, texts), decoded == texts


def tally_boundaries(
    tokenizer: Tokenizer, entries: pl.DataFrame, identifiers: bool
) -> dict[str, pl.DataFrame]:
    """For each bare word of a gold list: the cuts made, the gold cuts, and those in both."""
    parts, start = [], 0
    for words in batches(entries["word"]):
        morphs = entries["morphs"].slice(start, len(words))
        parts.append(_tally_words(tokenizer.segmenter, words, morphs, identifiers))
        start += len(words)
    return {"boundaries": pl.concat(parts)}


def _tally_words(
    backend: Segmenter, words: pl.Series, morphs: pl.Series, identifiers: bool
) -> pl.DataFrame:
    normalized = _normalized(backend, words, cuts := backend.cut(words))
    table = pl.DataFrame({"word": words, "size": nonblank_bytes(normalized)}).with_row_index(
        "entry"
    )
    # A marker has no width, so it is no part of the word. A space token adds a cut of its own.
    made = pl.DataFrame(
        {"entry": cuts.document.astype(np.uint32), "width": cuts.widths, "blank": cuts.widths == 0}
    ).select("entry", "blank", offset=pl.col("width").cum_sum().over("entry"))

    pieces = pl.DataFrame({"morph": morphs}).with_row_index("entry").explode("morph")
    prefixes = pieces.join(table, "entry", maintain_order="left").select(
        prefix=pl.col("word").str.head(pl.col("morph").str.len_chars().cum_sum().over("entry"))
    )
    # A gold cut moves with the normaliser: it lies where the normalised prefix ends.
    true = pieces.select(
        "entry", blank=False, offset=nonblank_bytes(backend.normalize(prefixes["prefix"]))
    )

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
    changed = (~same_text(normalized, words) | pl.Series(lost > 0)).cast(pl.Int64)
    facts = {"bytes": byte_lengths(words), "lost_bytes": lost, "changed": changed}
    return pl.DataFrame(counts | facts)
