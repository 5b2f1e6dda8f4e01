"""Tables that compiled code can search: a trie of pieces, and the ids of words already seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from llvmlite import ir
from numba import int64
from numba.extending import intrinsic
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, inlined
from mutant_nb.tokenizer.segmenter import Integers

# A trie of pieces over code points, as one open-addressed table that Numba can walk.
#
# Row i holds an edge, (node << 21 | code point), which leads to node i + 1; and that node's piece.


NONE = -1
ROOT = NONE  # the edge before the first
MIXER = -7046029254386353131  # for Fibonacci hashing

Bytes = NDArray[np.uint8]


def code_points(texts: pl.Series | Sequence[str]) -> tuple[NDArray[np.uint32], Integers]:
    """All characters in a row, and the position at which each text ends."""
    if isinstance(texts, pl.Series):
        joined, lengths = texts.str.join("").item(), texts.str.len_chars().to_numpy()
    else:
        joined, lengths = "".join(texts), np.fromiter(map(len, texts), np.int64)
    return np.frombuffer(joined.encode("utf-32-le"), "<u4"), np.cumsum(lengths, dtype=np.int64)


def build_trie(pieces: Sequence[str]) -> Integers:
    nodes = len({piece[:length] for piece in pieces for length in range(1, len(piece) + 1)})
    trie = np.full((2 << nodes.bit_length(), 2), NONE, np.int64)
    _insert(trie, *code_points(pieces))
    return trie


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


@inlined
def find_slot(table: Integers, key: int) -> int:
    """The row of a table that holds a key in its first column, or the free row where it would."""
    mask = len(table) - 1
    slot = (key * MIXER >> 32) & mask
    while table[slot, 0] != key and table[slot, 0] != NONE:
        slot = (slot + 1) & mask
    return slot


@inlined
def follow(trie: Integers, edge: int, point: int) -> int:
    """The next edge, or NONE."""
    slot = find_slot(trie, (edge + 1) << 21 | point)
    return slot if trie[slot, 0] != NONE else NONE


@compiled
def _insert(trie: Integers, points: NDArray[np.uint32], ends: Integers) -> None:
    start = 0
    for piece, stop in enumerate(ends):
        edge = ROOT
        for point in points[start:stop]:
            key = (edge + 1) << 21 | point
            edge = find_slot(trie, key)
            trie[edge, 0] = key
        if edge != ROOT:
            trie[edge, 1] = piece
        start = stop


# Short pieces of text with their ids, in an open-addressed table that is emptied when full.


LOW = (1 << 32) - 1


class Memo(NamedTuple):
    #: The high half of a piece's hash, and its place in the store; 0 if free.
    slots: Integers
    #: First the last place used and the number of pieces. Then for each piece its length and its
    #: number of ids, packed; its bytes, eight at a time; and its ids.
    store: Integers


def new_memo(pieces: int, room: int) -> Memo:
    memo = Memo(np.zeros(2 << pieces.bit_length(), np.int64), np.zeros(room + 2, np.int64))
    memo.store[0] = 1
    return memo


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
        code = (code ^ chunk(data, at, end - at)) * MIXER
        code = (code ^ code >> 32) * MIXER
    return code >> 32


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
