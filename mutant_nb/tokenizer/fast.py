"""Our compiled encoders, which give the ids of `tokenizers` sooner on much text.

`fast_encoder` is the only way in, and `HuggingFaceBackend.encode_in_bulk` its only user. Without
this file, that method would be `encode_flat`, and nothing else would change.
"""

import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import tokenizers
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import utf8
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.jit import in_place, inlined
from mutant_nb.tokenizer.assemble import (
    BYTE_PIECES,
    UNKNOWN_PENALTY,
    code_points,
    from_symbols,
    steps_of,
)
from mutant_nb.tokenizer.lookup import (
    LOW,
    NEVER,
    NONE,
    ROOT,
    Bytes,
    build_trie,
    character_at,
    chunk,
    follow,
    hashed,
    merge_row,
    merge_table,
    work_size,
)
from mutant_nb.tokenizer.parsed import Unigram, as_bpe, as_unigram
from mutant_nb.tokenizer.patterns import PRETOKENIZERS, normalized
from mutant_nb.tokenizer.scanner import Scanner, scanner_for
from mutant_nb.tokenizer.segmenter import Backend, Encoded, Integers

_SPACE = ord(" ")
_LONGEST_REMEMBERED = 256  # bytes
_MEMO = 400_000, 3_000_000  # pieces, and numbers to store them: 32 MB in all
# `shorter` is the longest other piece that this one ends with.
_PIECE = np.dtype([("score", "f8"), ("length", "i4"), ("shorter", "i4")])


def fast_encoder(backend: Backend, library: tokenizers.Tokenizer) -> "FastEncoder | None":
    """For a byte-level BPE, or a Unigram model with byte fallback, under plain steps. Else None."""
    forms = [step["type"].lower() for step in steps_of(library.normalizer)]
    steps = steps_of(library.pre_tokenizer)
    if not (is_unigram := isinstance(library.model, tokenizers.models.Unigram)):
        last = steps.pop() if steps else {}
        if last.get("type") != "ByteLevel" or last["add_prefix_space"]:
            return None
        rule = {"pattern": {"Regex": PRETOKENIZERS["gpt2"].pattern}, "behavior": "Isolated"}
        steps += [rule] * last["use_regex"]
    splits = []
    for step in steps:
        pattern, behavior = step.get("pattern", {}).get("Regex"), step.get("behavior")
        scanner = pattern and not step.get("invert") and scanner_for(pattern)
        if not scanner or behavior not in ("Isolated", "MergedWithPrevious"):
            return None
        splits.append((scanner, behavior == "Isolated"))
    if forms not in ([], ["nfc"], ["nfd"], ["nfkc"]):
        return None
    key = digest("encoder", cache.code_hash("tokenizer"), *backend.files().values())
    if not (files := cache.once(key, partial(_stored_tables, backend))):
        return None
    arrays = {name: np.load(io.BytesIO(files[name])) for name in files if name != "added"}
    model = _BestPath(_PathTables(**arrays)) if is_unigram else _Merging(_MergeTables(**arrays))
    form, added = [*forms, "none"][0], pl.Series(json.loads(files["added"]), dtype=pl.String)
    added = pl.concat([added, normalized(added, form)]).unique()
    return FastEncoder(form, splits, model, added)


def _stored_tables(backend: Backend) -> dict[str, bytes]:
    """The model's tables and added tokens, for the cache. Nothing, if it is of another kind."""
    tables: _PathTables | _MergeTables
    if (unigram := as_unigram(backend)) and _falls_back(unigram):
        pieces, scores = zip(*unigram.vocabulary, strict=True)
        added = [*unigram.added_ids, pieces[unigram.unknown]]
        ids = {piece: index for index, piece in enumerate(pieces)}
        tables = _path_tables(pieces, scores, [ids[piece] for piece in BYTE_PIECES])
    elif (bpe := as_bpe(backend)) and bpe.has_every_byte and not bpe.marks_words:
        ids, special = bpe.vocabulary, backend.special_tokens
        # A special token outside the model, as Llama's thousands are, changes no id of any text.
        added = [text for text in bpe.added_ids if text not in special or text in ids]
        # What is not in the symbols of bytes cannot be spelled by any text.
        names = list(filter(re.compile("[!-~¡-¬®-Ń]+").fullmatch, ids))
        tokens = [b""] * (max(ids.values()) + 1)
        for name in names:
            tokens[ids[name]] = from_symbols(name)
        whole = [ids[name] for name in names if name not in special] * bpe.ignore_merges
        tables = _merge_tables(tokens, bpe.merge_ids(), whole)
    else:
        return {}
    files = {"added": json.dumps(added).encode()}
    for name, array in tables._asdict().items():
        np.save(buffer := io.BytesIO(), array)
        files[name] = buffer.getvalue()
    return files


def _falls_back(model: Unigram) -> bool:
    has_bytes = dict(model.vocabulary).keys() >= set(BYTE_PIECES)
    return model.byte_fallback and model.unknown is not None and has_bytes


@dataclass(frozen=True)
class FastEncoder:
    form: str
    #: Each cuts the parts that the one before left. True if a match stands alone.
    splits: list[tuple[Scanner, bool]]
    model: "_Merging | _BestPath"
    #: A document that holds one of these is left to the library, whose rules for them are many.
    added: pl.Series

    def encode(self, texts: pl.Series, by_library: Callable[[pl.Series], Encoded]) -> Encoded:
        plain = normalized(texts, self.form)
        holds = pl.all().str.contains_any(pl.lit(self.added).implode())
        sides = {"plain": plain} | ({} if plain is texts else {"given": texts})
        left = pl.DataFrame(sides).select(pl.any_horizontal(holds)).to_series()
        data, documents = utf8(plain.filter(~left))
        ends = documents
        for scanner, isolated in self.splits:
            if (found := scanner.scan(data, ends, isolated)) is None:
                return by_library(texts)
            ends = found
        ids, placed = self.model.encode(data, ends)
        bounds = np.append(0, placed)[np.searchsorted(ends, documents, "right")]
        lengths = np.zeros(len(texts), np.int64)
        lengths[~left.to_numpy()] = np.diff(bounds, prepend=0)
        if left.any():
            others, counts = by_library(texts.filter(left))
            ids = np.insert(ids, np.repeat(np.cumsum(lengths)[left.to_numpy()], counts), others)
            lengths[left.to_numpy()] = counts
        return ids, lengths


class Memo(NamedTuple):
    """Short pieces of text with their ids, in a hash table that is emptied when it is full."""

    #: The high half of a piece's hash, and its place in the store; 0 if free.
    slots: Integers
    #: First the last place used and the number of pieces. Then for each piece its length and its
    #: number of ids, packed; its bytes, eight at a time; and its ids.
    store: Integers


def new_memo(pieces: int, room: int) -> Memo:
    memo = Memo(np.zeros(2 << pieces.bit_length(), np.int64), np.zeros(room + 2, np.int64))
    memo.store[0] = 1
    return memo


@inlined
def recall(memo: Memo, code: int, data: Bytes, start: int, end: int, ids: Integers, to: int) -> int:
    """Copy a piece's ids to their place. Returns how many: 0 if it is not here."""
    slots, store = memo
    slot = code & (len(slots) - 1)
    while slots[slot]:
        place, at = slots[slot] & LOW, start
        if slots[slot] >> 32 == code and store[place] >> 32 == end - start:
            count = store[place] & LOW
            while at < end and store[place + 1] == chunk(data, at, end - at):
                place, at = place + 1, at + 8
            if at >= end:
                for index in range(count):
                    ids[to + index] = store[place + 1 + index]
                return int(count)
        slot = (slot + 1) & (len(slots) - 1)
    return 0


@inlined
def remember(memo: Memo, code: int, data: Bytes, start: int, end: int, ids: Integers) -> None:
    slots, store = memo
    if store[0] + 3 + (end - start) // 8 + len(ids) > len(store) or 2 * store[1] > len(slots):
        for slot in range(len(slots)):
            slots[slot] = 0
        store[0], store[1] = 1, 0
    slot, place = code & (len(slots) - 1), store[0] + 1
    while slots[slot]:
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot], store[place] = code << 32 | place, (end - start) << 32 | len(ids)
    for at in range(start, end, 8):
        store[place + 1], place = chunk(data, at, end - at), place + 1
    for index in range(len(ids)):
        store[place + 1 + index] = ids[index]
    store[0], store[1] = place + len(ids), store[1] + 1


class _MergeTables(NamedTuple):
    byte_ids: Integers
    merges: Integers
    #: Its one entry is the rank at which the early merges end, packed as in `merges`.
    early: Integers
    #: For each byte, whether a word ends there if a space follows.
    ends_word: NDArray[np.bool_]
    #: A `Memo` of the pre-tokens that are one token whatever the merges say.
    slots: Integers
    store: Integers


def _merge_tables(
    tokens: Sequence[bytes], merges: Integers, whole: Sequence[int] = ()
) -> _MergeTables:
    """`merges` has rows of the left, right and merged id. `whole` are ids that ignore them."""
    spelled = pl.Series(tokens, dtype=pl.Binary)
    sizes, byte_ids = spelled.bin.size().to_numpy(), np.zeros(256, np.int64)
    for index in np.flatnonzero(sizes == 1).tolist():
        byte_ids[tokens[index][0]] = index
    early, ends_word = NEVER, np.full(256, not len(whole))
    opens_word = spelled.bin.starts_with(b" ").to_numpy()
    for rank in np.flatnonzero(opens_word[merges[:, 1]]) if not len(whole) else ():
        left = tokens[merges[rank, 0]]
        last = left.decode(errors="replace")[-1]
        if not last.isspace() and last != "\ufffd":
            early = int(rank) << 32
            break
        ends_word[left[-1]] = False
    ends_word[_SPACE] = False
    ids = np.array(whole, np.int64)
    memo = new_memo(len(ids), int((sizes[ids] // 8 + 3).sum()) + 3)
    data = np.frombuffer(b"".join(map(tokens.__getitem__, whole)), np.uint8)
    _remember_all(memo, data, np.cumsum(sizes[ids], dtype=np.int64), ids)
    return _MergeTables(byte_ids, merge_table(merges), np.array([early]), ends_word, *memo)


class _Merging:
    """BPE as `tokenizers` applies it: the earliest merge first, and the leftmost of those.

    Words repeat, and the sentences of a multi-word tokenizer do not. But no merge before its first
    multi-word one reaches across a gap between words. So those *early* merges are applied to each
    word and remembered, and only the rest are applied to the sentence.
    """

    def __init__(self, tables: _MergeTables) -> None:
        self._tables, self._memos = tables, list[Memo]()

    def encode(self, data: bytes, ends: Integers) -> tuple[Integers, Integers]:
        """The ids of these pre-tokens, and where each one's ids end."""
        try:  # each thread needs its own
            memo = self._memos.pop()
        except IndexError:
            memo = new_memo(*_MEMO)
        ids, placed = np.empty(len(data), np.int64), np.empty_like(ends)
        work = np.empty(work_size(ends), np.int64)
        used = _encode_by_merges(
            self._tables, memo, np.frombuffer(data, np.uint8), ends, work, ids, placed
        )
        self._memos.append(memo)
        return ids[:used].copy(), placed


@in_place
def _remember_all(memo: Memo, data: Bytes, ends: Integers, ids: Integers) -> None:
    for index, end in enumerate(ends):
        start = ends[index - 1] if index else 0
        remember(memo, hashed(data, start, end), data, start, end, ids[index : index + 1])


@in_place
def _encode_by_merges(
    t: _MergeTables,
    memo: Memo,
    data: Bytes,
    ends: Integers,
    work: Any,
    ids: Integers,
    placed: Integers,
) -> int:
    whole, in_words = Memo(t.slots, t.store), not t.store[1]
    start = used = 0
    for pretoken, stop in enumerate(ends):
        first = used
        while start < stop:
            end = start + 1 if in_words else stop
            while end < stop and not (data[end] == _SPACE and t.ends_word[data[end - 1]]):
                end += 1
            code = hashed(data, start, end)
            count = recall(memo, code, data, start, end, ids, used)
            if not count:
                count = recall(whole, code, data, start, end, ids, used)
                if not count:
                    word = ids[used : used + end - start]
                    for at in range(end - start):
                        word[at] = t.byte_ids[data[start + at]]
                    count = merge_row(word, t.merges, t.early[0], np.int64(1), work)
                if end - start <= _LONGEST_REMEMBERED:
                    remember(memo, code, data, start, end, ids[used : used + count])
            start, used = end, used + count
        if t.early[0] != NEVER and used > first + 1:
            used = first + merge_row(ids[first:used], t.merges, np.int64(NEVER), np.int64(1), work)
        placed[pretoken] = used
    return used


class _PathTables(NamedTuple):
    byte_ids: Integers
    #: The trie. Each node has the longest piece that ends there, and its suffix link, packed.
    automaton: Integers
    #: The last one stands for a character that has no piece.
    pieces: Any


def _path_tables(
    texts: Sequence[str], scores: Sequence[float], byte_ids: Sequence[int]
) -> _PathTables:
    trie, pieces = build_trie(texts), np.zeros(len(texts) + 1, _PIECE)
    points, ends = code_points(texts)
    pieces["score"] = [*scores, min(scores) - UNKNOWN_PENALTY]
    pieces["length"] = [*np.diff(ends, prepend=0), 1]
    automaton, edges = trie.copy(), np.full(len(texts), ROOT)
    for depth in range(pieces["length"].max()):
        _link(trie, automaton, pieces, points, ends, edges, depth)
    return _PathTables(np.array(byte_ids, np.int64), automaton, pieces)


class _BestPath:
    """Unigram's best path as `tokenizers` finds it, through an Aho-Corasick automaton."""

    def __init__(self, tables: _PathTables) -> None:
        self._tables = tables

    def encode(self, data: bytes, ends: Integers) -> tuple[Integers, Integers]:
        """The ids of these pre-tokens, and where each one's ids end."""
        ids, placed = np.empty(len(data), np.int64), np.empty_like(ends)
        room = int(np.diff(ends, prepend=0).max(initial=0)) + 1
        work = np.empty(room), np.empty((room, 2), np.int64)
        used = _encode_by_paths(
            self._tables, np.frombuffer(data, np.uint8), ends, *work, ids, placed
        )
        return ids[:used].copy(), placed


@inlined
def _advance(automaton: Integers, node: int, point: int) -> int:
    while True:
        following = follow(automaton, node, point)
        if following != NONE or node == ROOT:
            return following
        node = (automaton[node, 1] & LOW) - 1


@in_place
def _link(
    trie: Integers,
    automaton: Integers,
    pieces: Any,
    points: NDArray[np.uint32],
    ends: Integers,
    edges: Integers,
    depth: int,
) -> None:
    """Link the nodes of one depth. `edges` has each piece's node of the depth before."""
    for piece, parent in enumerate(edges):
        if depth < pieces[piece].length:
            point = int(np.int64(points[ends[piece] - pieces[piece].length + depth]))
            node = edges[piece] = follow(trie, parent, point)
            suffix = _advance(automaton, (automaton[parent, 1] & LOW) - 1, point) if depth else ROOT
            longest = automaton[suffix, 1] >> 32 if suffix != ROOT else NONE
            if trie[node, 1] != NONE:
                pieces[trie[node, 1]].shorter, longest = longest, trie[node, 1]
            automaton[node, 1] = longest << 32 | suffix + 1


@in_place
def _encode_by_paths(
    t: _PathTables,
    data: Bytes,
    ends: Integers,
    best: Any,
    path: Any,
    ids: Integers,
    placed: Integers,
) -> int:
    """For each character, `path` has the last piece of the best path to it, and its own end."""
    place = used = 0
    for pretoken, stop in enumerate(ends):
        node, size, best[0], path[0, 1] = ROOT, 0, 0.0, place
        while place < stop:
            point, place = character_at(data, place)
            node, size = _advance(t.automaton, node, point), size + 1
            piece = t.automaton[node, 1] >> 32 if node != ROOT else NONE
            top, chosen, length = -np.inf, NONE, 0
            while piece != NONE:  # the longest first, which wins a tie
                length = t.pieces[piece].length
                score = best[size - length] + t.pieces[piece].score
                chosen, top = piece if score > top else chosen, max(score, top)
                piece = t.pieces[piece].shorter
            if length != 1 and best[size - 1] + t.pieces[-1].score > top:
                top, chosen = best[size - 1] + t.pieces[-1].score, NONE
            best[size], path[size, 0], path[size, 1] = top, chosen, place
        first = used
        while size:
            if path[size, 0] != NONE:
                ids[used], used = path[size, 0], used + 1
            else:
                for at in range(path[size, 1] - 1, path[size - 1, 1] - 1, -1):
                    ids[used], used = t.byte_ids[data[at]], used + 1
            size -= t.pieces[path[size, 0]].length
        for at in range((used - first) // 2):
            ids[first + at], ids[used - 1 - at] = ids[used - 1 - at], ids[first + at]
        placed[pretoken] = used
    return used
