"""One row of additive counts for each document. Every metric is computed from these."""

from collections.abc import Callable, Set
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from tokenizers import normalizers

from mutant_nb.corpus.corpus import Corpus, origin, shards, streamed
from mutant_nb.corpus.languages import is_unspaced
from mutant_nb.corpus.shards import byte_lengths
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer.backend import BLANK, BULK_BYTES, Backend, Cuts, Integers, Segmenter, ink
from mutant_nb.tokenizer.tokenizer import Tokenizer

# Encoding takes up to 200 bytes of memory for each byte of a document.
MAX_DOCUMENT_BYTES = 4_000_000

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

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
    }
)
# The columns that take most of the time, in the groups that are counted together.
_COSTLY = [{"placed_words", "split_words", "word_tokens"}, {"round_trips", "exact_round_trips"}]


def word_pattern(language: str) -> str:
    return r"\S" if is_unspaced(language) else rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+"


def check_sizes(corpus: Corpus) -> None:
    for language, shard in shards(corpus):
        if shard.longest > MAX_DOCUMENT_BYTES:
            sizes = pl.concat(map(byte_lengths, streamed(corpus, language)))
            over = (sizes > MAX_DOCUMENT_BYTES).arg_true()[0]
            raise CorpusError(
                f"{origin(corpus, language)}, document {over + 1}: {sizes[over]:,} bytes, "
                f"over the limit of {MAX_DOCUMENT_BYTES:,} (4 MB). Split it into lines."
            )


def tally_documents(
    tokenizer: Tokenizer,
    corpus: Corpus,
    language: str,
    columns: Set[str],
    advance: Callable[[int], object],
) -> dict[str, pl.DataFrame]:
    """The `documents`, with at least these columns, and the count of each of the `tokens` used.

    `advance` is told the bytes of each batch that is done.
    """
    unneeded = {column for group in _COSTLY if not group & columns for column in group}
    schema = pl.Schema({name: kind for name, kind in TALLIES.items() if name not in unneeded})
    bulk = corpus.size >= BULK_BYTES
    job = partial(_tally_batch, word_pattern(language), schema, bulk)
    parts, counts = [schema.to_frame()], np.zeros(0, np.int64)
    for part, found in in_order(job, streamed(corpus, language), shared=[tokenizer.segmenter]):
        parts.append(part)
        if len(found) > len(counts):
            counts, found = found.copy(), counts
        counts[: len(found)] += found
        advance(int(part["bytes"].sum()))
    used = np.flatnonzero(counts)
    tokens = pl.DataFrame({"id": used, "count": counts[used]})
    return {"documents": pl.concat(parts), "tokens": tokens}


def _only_counted(backend: Segmenter, schema: pl.Schema) -> bool:
    """Whether the number of tokens is all that there is to find out about them."""
    lossless = isinstance(backend, Backend) and backend.lossless
    return lossless and not {"placed_words", "round_trips"} & set(schema)


def _tally_batch(
    word: str, schema: pl.Schema, bulk: bool, texts: pl.Series, backend: Segmenter
) -> tuple[pl.DataFrame, Integers]:
    columns: dict[str, Any] = {"bytes": byte_lengths(texts), "words": texts.str.count_matches(word)}
    if isinstance(backend, Backend):
        ids, tokens = backend.encode_in_bulk(texts) if bulk else backend.encode_flat(texts)
        if _only_counted(backend, schema):
            table = pl.DataFrame(columns).with_columns(tokens=tokens, lost_bytes=0)
            return table.cast(schema), np.bincount(ids)
        cuts = backend.cuts_of(texts, ids, tokens)
    else:
        ids, cuts = np.zeros(0, np.int64), backend.cut(texts)
    normalized = backend.normalize(texts)
    columns["tokens"] = np.bincount(cuts.document, minlength=len(texts))
    if "placed_words" in schema:
        columns |= _word_counts(normalized, word, cuts.widths, cuts.document)
    columns["lost_bytes"] = lost_bytes(backend, texts, normalized, cuts)
    if "round_trips" in schema:
        columns["round_trips"], columns["exact_round_trips"] = _round_trips(backend, texts, cuts)
    return pl.DataFrame(columns).cast(schema), np.bincount(ids)


def _per_document(document: Integers, values: np.ndarray, documents: int) -> Integers:
    return np.bincount(document, values, documents).astype(np.int64)


def _word_counts(
    normalized: pl.Series, word: str, widths: Integers, document: Integers
) -> dict[str, Integers]:
    """Lay tokens and words on one line of ink, and count the tokens over each word."""
    documents = len(normalized)
    # Where a tokenizer silently drops characters, no one can say where its tokens lie.
    placed = _per_document(document, widths, documents) == ink(normalized).to_numpy()
    token_ends = np.cumsum(widths[placed[document] & (widths > 0)])
    token_starts = np.concatenate([[0], token_ends[:-1]])

    runs = (
        pl.DataFrame({"run": normalized})
        .with_row_index("document")
        .filter(placed, pl.col("run") != "")
        .with_columns(pl.col("run").str.extract_all(rf"{word}|\s+"))
        .explode("run")
    )
    size = ink(runs["run"]).to_numpy()
    is_word = runs["run"].str.contains(r"^\S").to_numpy()
    ends = np.cumsum(size)[is_word]
    starts = ends - size[is_word]
    overlaps = np.searchsorted(token_starts, ends) - np.searchsorted(token_ends, starts, "right")
    owner = runs["document"].to_numpy().astype(np.int64)[is_word]
    return {
        "placed_words": np.bincount(owner, minlength=documents),
        "split_words": _per_document(owner, overlaps > 1, documents),
        "word_tokens": _per_document(owner, overlaps, documents),
    }


def lost_bytes(
    backend: Segmenter, texts: pl.Series, normalized: pl.Series, cuts: Cuts
) -> np.ndarray:
    """Bytes of the text as given that the ids no longer hold, at whichever step they went."""

    def share(part: np.ndarray, whole: pl.Series) -> np.ndarray:
        total = whole.to_numpy()
        return np.where(part < total, part / np.maximum(total, 1), 1.0)

    token_ink, token_blanks = (
        _per_document(cuts.document, sizes, len(texts)) for sizes in (cuts.inked, cuts.blanks)
    )
    kept = share(token_ink, ink(normalized))
    if not normalized.equals(texts):
        # Under NFKC both sides have one spelling, so a shortfall is text that was deleted.
        before, after = (ink(side.str.normalize("NFKC")) for side in (texts, normalized))
        kept *= share(after.to_numpy(), before)
    if backend.implies_spaces:
        gaps = texts.str.strip_chars().str.count_matches(f"{BLANK}+").to_numpy()
        token_blanks = np.maximum(token_blanks, gaps)
    lost_blanks = np.maximum(texts.str.count_matches(BLANK).to_numpy() - token_blanks, 0)
    return np.asarray(ink(texts).to_numpy() * (1 - kept) + lost_blanks)


def _round_trips(backend: Segmenter, texts: pl.Series, cuts: Cuts) -> tuple[pl.Series, pl.Series]:
    """Which texts decode to themselves or to the tokenizer's Unicode form, and which exactly."""
    if cuts.ids is None or not isinstance(backend, Backend):
        # Patches are slices of the text, so they hold it exactly when they cover it.
        covered = _per_document(cuts.document, cuts.inked + cuts.blanks, len(texts))
        return (same := byte_lengths(texts) == pl.Series(covered)), same
    ids, bounds = cuts.ids.tolist(), np.searchsorted(cuts.document, np.arange(len(texts) + 1))
    decoded = pl.Series(backend.decode([ids[a:b] for a, b in pairwise(bounds)]), dtype=pl.String)
    same = exact = decoded == texts
    # SentencePiece's normaliser is a table with no name, so ask it what it does.
    probe = "" if exact.all() else backend.normalize(pl.Series(["ﬁ e\u0301"]))[0]
    if form := "NFKC" if "fi" in probe else "NFC" if "é" in probe else None:
        # The library's tables are older than Polars', and either may be the tokenizer's own.
        same |= decoded == pl.Series(list(map(getattr(normalizers, form)().normalize_str, texts)))
        same |= decoded == texts.str.normalize(form)  # type: ignore[arg-type]
    return same, exact
