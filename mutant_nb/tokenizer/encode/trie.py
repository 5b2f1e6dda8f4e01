"""A trie of pieces over code points, as one open-addressed table that Numba can walk.

Row i holds an edge, (node << 21 | code point), which leads to node i + 1; and that node's piece.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled, inlined
from mutant_nb.tokenizer.backend import Integers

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
