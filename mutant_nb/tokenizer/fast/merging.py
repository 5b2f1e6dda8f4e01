"""BPE as `tokenizers` applies it: the earliest merge first, and the leftmost of those.

Words repeat, and the sentences of a multi-word tokenizer do not. But no merge before its first
multi-word one reaches across a gap between words. So those *early* merges are applied to each word
and remembered, and only the rest are applied to the sentence.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, in_place, inlined
from mutant_nb.tokenizer.fast.lookup import (
    LOW,
    NONE,
    Bytes,
    Memo,
    find_slot,
    hashed,
    new_memo,
    recall,
    remember,
)
from mutant_nb.tokenizer.segmenter import Integers

_NEVER = 1 << 62
_SPACE = ord(" ")
_LONGEST_REMEMBERED = 256  # bytes
_MEMO = 400_000, 3_000_000  # pieces, and numbers to store them: 32 MB in all


class Tables(NamedTuple):
    byte_ids: Integers
    merges: Integers
    #: Its one entry is the rank at which the early merges end, packed as in `merges`.
    early: Integers
    #: For each byte, whether a word ends there if a space follows.
    ends_word: NDArray[np.bool_]
    #: A `Memo` of the pre-tokens that are one token whatever the merges say.
    slots: Integers
    store: Integers


def build(tokens: Sequence[bytes], merges: Integers, whole: Sequence[int] = ()) -> Tables:
    """`merges` has rows of the left, right and merged id. `whole` are ids that ignore them."""
    spelled = pl.Series(tokens, dtype=pl.Binary)
    sizes, byte_ids = spelled.bin.size().to_numpy(), np.zeros(256, np.int64)
    for index in np.flatnonzero(sizes == 1).tolist():
        byte_ids[tokens[index][0]] = index
    early, ends_word = _NEVER, np.full(256, not len(whole))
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
    return Tables(byte_ids, merge_table(merges), np.array([early]), ends_word, *memo)


class Encoder:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._memos = tables, list[Memo]()

    def encode(self, data: bytes, ends: Integers) -> tuple[Integers, Integers]:
        """The ids of these pre-tokens, and where each one's ids end."""
        try:  # each thread needs its own
            memo = self._memos.pop()
        except IndexError:
            memo = new_memo(*_MEMO)
        ids, placed = np.empty(len(data), np.int64), np.empty_like(ends)
        work = np.empty(_room(ends), np.int64)
        used = _encode(self._tables, memo, np.frombuffer(data, np.uint8), ends, work, ids, placed)
        self._memos.append(memo)
        return ids[:used].copy(), placed


def apply_merges(
    symbols: Integers, ends: Integers, table: Integers, least: int
) -> tuple[Integers, Integers]:
    """Rows of ids, merged down to `least` tokens at most: the ids, and how many each row has."""
    ids, lengths = np.array(symbols, np.int64), np.diff(ends, prepend=0)
    return ids[: _merge_rows(ids, lengths, table, least, np.empty(_room(ends), np.int64))], lengths


def _room(ends: Integers) -> int:
    return 5 * int(np.diff(ends, prepend=0).max(initial=0))


@compiled
def merge_table(merges: Integers) -> Integers:
    """An open-addressed table from a pair of ids to its rank and result, both packed."""
    size = 4
    while size < 2 * len(merges):
        size *= 2
    table = np.empty((size, 2), np.int64)
    for slot in range(size):
        table[slot, 0], table[slot, 1] = NONE, _NEVER
    for rank in range(len(merges)):
        key = merges[rank, 0] << 32 | merges[rank, 1]
        slot = find_slot(table, key)
        table[slot, 0], table[slot, 1] = key, rank << 32 | merges[rank, 2]
    return table


@in_place
def _remember_all(memo: Memo, data: Bytes, ends: Integers, ids: Integers) -> None:
    for index, end in enumerate(ends):
        start = ends[index - 1] if index else 0
        remember(memo, hashed(data, start, end), data, start, end, ids[index : index + 1])


@inlined
def _enter(tree: Integers, node: int, entry: int) -> None:
    tree[node] = entry
    while node > 1:
        entry, node = min(entry, tree[node ^ 1]), node >> 1
        tree[node] = entry


@in_place
def _merge(ids: Integers, table: Integers, limit: Any, least: Any, work: Integers) -> int:
    """Merge in place by the ranks below a limit, and return how many ids are left.

    Each pair's rank and place are a leaf of a tournament tree, whose root is the next merge.
    """
    size = left = len(ids)
    tree, made, after, before = work, work[2 * size :], work[3 * size :], work[4 * size :]
    for at in range(size):
        found = table[find_slot(table, ids[at] << 32 | ids[at + 1]), 1] if at + 1 < size else _NEVER
        tree[size + at], made[at] = found & ~LOW | at, found & LOW
        after[at], before[at] = at + 1, at - 1
    for node in range(size - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while left > least and tree[1] < limit:
        at, left = tree[1] & LOW, left - 1
        _enter(tree, size + after[at], _NEVER)
        ids[at], after[at] = made[at], after[after[at]]
        found = _NEVER
        if after[at] < size:
            before[after[at]] = at
            found = table[find_slot(table, ids[at] << 32 | ids[after[at]]), 1]
        other = before[at]
        if other >= 0:
            earlier = table[find_slot(table, ids[other] << 32 | ids[at]), 1]
            made[other] = earlier & LOW
            _enter(tree, size + other, earlier & ~LOW | other)
        made[at] = found & LOW
        _enter(tree, size + at, found & ~LOW | at)
    at = 0
    for index in range(left):
        ids[index], at = ids[at], after[at]
    return left


@in_place
def _merge_rows(ids: Integers, lengths: Integers, table: Integers, least: Any, work: Any) -> int:
    start = used = 0
    for row, size in enumerate(lengths):
        lengths[row] = _merge(ids[start : start + size], table, np.int64(_NEVER), least, work)
        for at in range(lengths[row]):
            ids[used + at] = ids[start + at]
        start, used = start + size, used + lengths[row]
    return used


@in_place
def _encode(
    t: Tables, memo: Memo, data: Bytes, ends: Integers, work: Any, ids: Integers, placed: Integers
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
                    count = _merge(word, t.merges, t.early[0], np.int64(1), work)
                if end - start <= _LONGEST_REMEMBERED:
                    remember(memo, code, data, start, end, ids[used : used + count])
            start, used = end, used + count
        if t.early[0] != _NEVER and used > first + 1:
            used = first + _merge(ids[first:used], t.merges, np.int64(_NEVER), np.int64(1), work)
        placed[pretoken] = used
    return used
