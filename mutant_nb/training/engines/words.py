"""Compiled loops over pieces of text: finding the distinct ones, and applying merges to them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, inlined
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import NONE, find_slot

Bytes = NDArray[np.uint8]
Small = NDArray[np.int32]

_NEVER = 1 << 62


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.gep(
            context.make_array(data)(context, builder, values[0]).data, [values[1]]
        )
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return int64(data, int64), generate


@inlined
def _chunk(data: Bytes, at: int, left: int) -> int:
    """The next bytes as one number: eight, or as many as are left of the piece."""
    if at + 8 <= len(data):
        return int(_eight_bytes(data, at) << 8 * max(8 - left, 0))
    value = 0
    for index in range(min(left, 8)):
        value |= int(np.int64(data[at + index]) << 8 * (index + max(8 - left, 0)))
    return value


@compiled
def distinct(data: Bytes, ends: Integers) -> tuple[Small, Bytes, Integers]:
    """Each piece's number among the distinct ones; and those end to end, with their bounds."""
    size = 2
    while size < 1.25 * len(ends):
        size *= 2
    slots, numbers = np.zeros(size, np.int32), np.empty(len(ends), np.int32)
    kept, bounds = np.empty(len(data), np.uint8), np.zeros(len(ends) + 1, np.int64)
    found = start = 0
    for piece, end in enumerate(ends):
        code = length = end - start
        for at in range(start, end, 8):
            code = (code ^ _chunk(data, at, end - at)) * -7046029254386353131
            code = (code ^ code >> 32) * -7046029254386353131
        slot = (code >> 32) & (size - 1)
        while slots[slot]:  # a number plus one
            first, same = bounds[slots[slot] - 1], 0
            if bounds[slots[slot]] - first == length:
                while same < length and _chunk(kept, first + same, length - same) == _chunk(
                    data, start + same, length - same
                ):
                    same += 8
                if same >= length:
                    break
            slot = (slot + 1) & (size - 1)
        if not slots[slot]:
            for at in range(length):
                kept[bounds[found] + at] = data[start + at]
            bounds[found + 1], found = bounds[found] + length, found + 1
            slots[slot] = found
        numbers[piece], start = slots[slot] - 1, end
    return numbers, kept[: bounds[found]], bounds[: found + 1]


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
    data: NDArray[Any], bounds: Integers, byte_ids: NDArray[Any], table: Integers, least: int
) -> tuple[Small, Integers]:
    """The ids of these short pieces end to end, and how many each has. Merging stops at `least`."""
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    ids, ranks, used = np.empty(lengths.sum(), np.int32), np.empty(lengths.max(), np.int64), 0
    for piece in range(len(starts)):
        size = lengths[piece]
        for at in range(size):
            ids[used + at] = byte_ids[data[starts[piece] + at]]
        for at in range(size - 1):
            ranks[at] = _rank(table, ids[used + at], ids[used + at + 1])
        while size > least:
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
