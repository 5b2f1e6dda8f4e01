"""Compiled loops over pieces of text: finding the distinct ones, and applying merges to them."""

import numpy as np
from numpy.typing import NDArray

from mutant_nb.jit import compiled, inlined
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.trie import NONE, find_slot

Bytes = NDArray[np.uint8]
Small = NDArray[np.int32]

_NEVER = 1 << 62


@inlined
def _equal(data: Bytes, first: int, second: int, length: int) -> bool:
    differences = 0
    for index in range(length):
        differences |= data[first + index] ^ data[second + index]
    return differences == 0


@compiled
def distinct(data: Bytes, ends: Integers) -> tuple[Small, Integers, Integers]:
    """Each piece's number among the distinct ones, and where each of those starts and ends."""
    size = 2
    while size < 1.25 * len(ends):
        size *= 2
    slots, numbers = np.full(size, NONE, np.int32), np.empty(len(ends), np.int32)
    spans, found, start = np.empty((len(ends), 3), np.int64), 0, 0
    for piece, end in enumerate(ends):
        code = end - start
        for index in range(start, end):
            code = (code ^ data[index]) * 1099511628211  # FNV-1a
        slot = (code ^ code >> 32) & (size - 1)
        while slots[slot] != NONE:
            first, last, theirs = (
                spans[slots[slot], 0],
                spans[slots[slot], 1],
                spans[slots[slot], 2],
            )
            if (
                theirs == code
                and last - first == end - start
                and _equal(data, first, start, end - start)
            ):
                break
            slot = (slot + 1) & (size - 1)
        if slots[slot] == NONE:
            spans[found, 0], spans[found, 1], spans[found, 2] = start, end, code
            slots[slot], found = found, found + 1
        numbers[piece], start = slots[slot], end
    return numbers, spans[:found, 0].copy(), spans[:found, 1].copy()


@compiled
def merge_table(lefts: Integers, rights: Integers, merged: Integers) -> Integers:
    """An open-addressed table from a pair of ids to its rank and result, both packed."""
    size = 4
    while size < 3 * len(lefts):
        size *= 2
    table = np.full((size, 2), NONE, np.int64)
    table[:, 1] = _NEVER
    for rank in range(len(lefts)):
        key = lefts[rank] << 32 | rights[rank]
        slot = find_slot(table, key)
        table[slot, 0], table[slot, 1] = key, rank << 32 | merged[rank]
    return table


@inlined
def _rank(table: Integers, left: int, right: int) -> int:
    return int(table[find_slot(table, int(np.int64(left) << 32 | right)), 1])


@compiled
def apply_merges(
    data: Bytes, starts: Integers, ends: Integers, byte_ids: Small, table: Integers
) -> tuple[Small, Integers]:
    """The ids of these short pieces end to end, and how many each has."""
    lengths = ends - starts
    ids, ranks, used = np.empty(lengths.sum(), np.int32), np.empty(lengths.max(), np.int64), 0
    for piece in range(len(starts)):
        size = lengths[piece]
        for at in range(size):
            ids[used + at] = byte_ids[data[starts[piece] + at]]
        for at in range(size - 1):
            ranks[at] = _rank(table, ids[used + at], ids[used + at + 1])
        while size > 1:
            best = 0
            for at in range(1, size - 1):
                best = at if ranks[at] < ranks[best] else best
            if ranks[best] == _NEVER:
                break
            ids[used + best], size = ranks[best] & 0xFFFFFFFF, size - 1
            for at in range(best + 1, size):
                ids[used + at], ranks[at] = ids[used + at + 1], ranks[at + 1]
            for at in range(max(best - 1, 0), min(best + 1, size - 1)):
                ranks[at] = _rank(table, ids[used + at], ids[used + at + 1])
        lengths[piece], used = size, used + size
    return ids[:used], lengths
