"""Hash tables that compiled loops search: a trie of pieces, and a BPE's merges. It loads Numba.

A table is an array with open addressing, whose first column holds the keys.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, in_place, inlined
from mutant_nb.tokenizer.assemble import code_points
from mutant_nb.tokenizer.segmenter import Integers

NONE = -1
ROOT = NONE  # in a trie, the edge before the first
NEVER = 1 << 62  # the packed rank of a pair that has no merge
LOW = (1 << 32) - 1  # two numbers are often packed into one
_MIXER = -7046029254386353131  # for Fibonacci hashing

Bytes = NDArray[np.uint8]


@inlined
def find_slot(table: Integers, key: int) -> int:
    """The row of a table that holds a key in its first column, or the free row where it would."""
    mask = len(table) - 1
    slot = (key * _MIXER >> 32) & mask
    while table[slot, 0] != key and table[slot, 0] != NONE:
        slot = (slot + 1) & mask
    return slot


@inlined
def character_at(data: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts at a byte of UTF-8, and where the next one starts."""
    first = int(np.int64(data[at]))
    if first < 0x80:
        return first, at + 1
    point = (first & 0x1F) << 6 | int(np.int64(data[at + 1])) & 0x3F
    if first < 0xE0:
        return point, at + 2
    point = point << 6 | int(np.int64(data[at + 2])) & 0x3F
    if first < 0xF0:
        return point, at + 3
    return (point & 0x7FFF) << 6 | int(np.int64(data[at + 3])) & 0x3F, at + 4


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(
            context.make_array(data)(context, builder, values[0]).data, [values[1]]
        )
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return int64(data, int64), generate


@inlined
def chunk(data: Bytes, at: int, left: int) -> int:
    """The next bytes as one number: eight, or as many as are left of the piece."""
    if at + 8 <= len(data):
        return int(_eight_bytes(data, at) << 8 * max(8 - left, 0))
    value = 0
    for index in range(min(left, 8)):
        value |= int(np.int64(data[at + index]) << 8 * (index + max(8 - left, 0)))
    return value


@inlined
def hashed(data: Bytes, start: int, end: int) -> int:
    code = end - start
    for at in range(start, end, 8):
        code = (code ^ chunk(data, at, end - at)) * _MIXER
        code = (code ^ code >> 32) * _MIXER
    return code >> 32


def build_trie(pieces: Sequence[str]) -> Integers:
    """Row i has an edge, (node << 21 | code point), to node i + 1; and that node's piece."""
    spelled, size = code_points(pieces), 2 << len(pieces).bit_length()
    while not _insert(trie := np.full((size, 2), NONE, np.int64), *spelled):
        size *= 2
    return trie


@inlined
def follow(trie: Integers, edge: int, point: int) -> int:
    """The next edge, or NONE."""
    slot = find_slot(trie, (edge + 1) << 21 | point)
    return slot if trie[slot, 0] != NONE else NONE


@compiled
def _insert(trie: Integers, points: NDArray[np.uint32], ends: Integers) -> bool:
    """False if that would fill more than half of the table."""
    start = nodes = 0
    for piece, stop in enumerate(ends):
        edge = ROOT
        for point in points[start:stop]:
            key = (edge + 1) << 21 | point
            edge = find_slot(trie, key)
            trie[edge, 0], nodes = key, nodes + (trie[edge, 0] == NONE)
            if 2 * nodes > len(trie):
                return False
        if edge != ROOT:
            trie[edge, 1] = piece
        start = stop
    return True


@compiled
def merge_table(merges: Integers) -> Integers:
    """An open-addressed table from a pair of ids to its rank and result, both packed."""
    size = 4
    while size < 2 * len(merges):
        size *= 2
    table = np.empty((size, 2), np.int64)
    for slot in range(size):
        table[slot, 0], table[slot, 1] = NONE, NEVER
    for rank in range(len(merges)):
        key = merges[rank, 0] << 32 | merges[rank, 1]
        slot = find_slot(table, key)
        table[slot, 0], table[slot, 1] = key, rank << 32 | merges[rank, 2]
    return table


def apply_merges(
    symbols: Integers, ends: Integers, table: Integers, least: int
) -> tuple[Integers, Integers]:
    """Rows of ids, merged down to `least` tokens at most: the ids, and how many each row has."""
    ids, lengths = np.array(symbols, np.int64), np.diff(ends, prepend=0)
    return ids[
        : _merge_rows(ids, lengths, table, least, np.empty(work_size(ends), np.int64))
    ], lengths


def work_size(ends: Integers) -> int:
    """How long `work` must be for `merge_row` to take any of these rows."""
    return 5 * int(np.diff(ends, prepend=0).max(initial=0))


@inlined
def _enter(tree: Integers, node: int, entry: int) -> None:
    tree[node] = entry
    while node > 1:
        entry, node = min(entry, tree[node ^ 1]), node >> 1
        tree[node] = entry


@in_place
def merge_row(ids: Integers, table: Integers, limit: Any, least: Any, work: Integers) -> int:
    """Merge in place by the ranks below a limit, and return how many ids are left.

    Each pair's rank and place are a leaf of a tournament tree, whose root is the next merge.
    """
    size = left = len(ids)
    tree, made, after, before = work, work[2 * size :], work[3 * size :], work[4 * size :]
    for at in range(size):
        found = table[find_slot(table, ids[at] << 32 | ids[at + 1]), 1] if at + 1 < size else NEVER
        tree[size + at], made[at] = found & ~LOW | at, found & LOW
        after[at], before[at] = at + 1, at - 1
    for node in range(size - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while left > least and tree[1] < limit:
        at, left = tree[1] & LOW, left - 1
        _enter(tree, size + after[at], NEVER)
        ids[at], after[at] = made[at], after[after[at]]
        found = NEVER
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
        lengths[row] = merge_row(ids[start : start + size], table, np.int64(NEVER), least, work)
        for at in range(lengths[row]):
            ids[used + at] = ids[start + at]
        start, used = start + size, used + lengths[row]
    return used
