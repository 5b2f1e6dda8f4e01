"""Shortest-path encoding, and what each piece saves under it. Compiled by Numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import NONE, ROOT, follow

Floats = NDArray[np.float64]
Small = NDArray[np.int32]
_FAR = 1 << 30


class Lattice(NamedTuple):
    """Pre-tokens end to end, and every piece that starts at each of their characters."""

    ends: Integers
    fallbacks: NDArray[np.uint8]  # the bytes of each character
    degrees: NDArray[np.uint16]  # how many pieces start at each character
    pieces: NDArray[np.int32]
    lengths: NDArray[np.uint16]  # of those pieces


@compiled
def lattice(points: NDArray[np.uint32], ends: Integers, trie: Integers) -> Lattice:
    fallbacks, degrees = np.empty(len(points), np.uint8), np.zeros(len(points), np.uint16)
    pieces, lengths = np.empty(6 * len(points), np.int32), np.empty(6 * len(points), np.uint16)
    found = row = 0
    for start in range(len(points)):
        row += start == ends[row]
        if found + ends[row] - start > len(pieces):
            pieces, lengths = np.concatenate((pieces, pieces)), np.concatenate((lengths, lengths))
        point, edge = points[start], ROOT
        fallbacks[start] = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        for at in range(start, ends[row]):
            edge = follow(trie, edge, points[at])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                pieces[found], lengths[found] = trie[edge, 1], at + 1 - start
                found, degrees[start] = found + 1, degrees[start] + 1
    return Lattice(ends, fallbacks, degrees, pieces[:found].copy(), lengths[:found].copy())


@compiled
def savings(text: Lattice, alive: NDArray[np.bool_]) -> tuple[Small, Small, Small]:
    """For each pre-token, how many uses of pieces save tokens; then those pieces, and how many.

    Pieces that are not alive leave the lattice for good, so each round is quicker than the last.
    """
    ends, fallbacks, degrees, pieces, lengths = text
    read = kept = 0
    longest = 1
    for row in range(len(ends)):
        longest = max(longest, ends[row] - (ends[row - 1] if row else 0))
    # The lattice of one pre-token. Its edges are listed by their start; first[i] is the first at i.
    first = np.zeros(longest + 1, np.int64)
    edges = np.empty((longest * (int(degrees.max()) + 1), 3), np.int32)  # end, piece, cost
    before, after = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    chosen, detour = np.empty(longest, np.int64), np.empty(longest, np.int64)
    on_path = np.empty(longest, np.int64)
    counts, count = np.zeros(len(ends), np.int32), 0
    used, amounts = np.empty(len(degrees), np.int32), np.empty(len(degrees), np.int32)

    for row in range(len(ends)):
        origin = ends[row - 1] if row else 0
        size, found = ends[row] - origin, 0
        before[: size + 1] = _FAR
        before[0] = 0
        for start in range(size):
            first[start] = found
            edges[found, 0], edges[found, 1] = start + 1, NONE
            edges[found, 2], found = fallbacks[origin + start], found + 1
            for _ in range(degrees[origin + start]):
                piece, reach, read = pieces[read], lengths[read], read + 1
                pieces[kept], lengths[kept] = piece, reach
                edges[found, 0], edges[found, 1], edges[found, 2] = start + reach, piece, 1
                kept, found = kept + alive[piece], found + alive[piece]
            degrees[origin + start] = found - first[start] - 1
            for e in range(first[start], found):
                before[edges[e, 0]] = min(before[edges[e, 0]], before[start] + edges[e, 2])
        first[size], after[size] = found, 0
        for start in range(size - 1, -1, -1):
            after[start] = _FAR
            for e in range(first[start], first[start + 1]):
                if edges[e, 2] + after[edges[e, 0]] <= after[start]:
                    after[start], chosen[start] = edges[e, 2] + after[edges[e, 0]], e

        # Every path covers a token's first character with one edge. The best path by any other
        # edge there is therefore the best path without that token.
        steps = start = 0
        while start < size:
            on_path[steps], detour[steps] = start, _FAR
            steps, start = steps + 1, edges[chosen[start], 0]
        step = 0
        for start in range(size):
            if step < steps and on_path[step] < start:
                step += 1
            for e in range(first[start], first[start + 1]):
                length, covered = before[start] + edges[e, 2] + after[edges[e, 0]], step
                while covered < steps and on_path[covered] < edges[e, 0]:
                    if e != chosen[on_path[covered]]:
                        detour[covered] = min(detour[covered], length)
                    covered += 1
        for step in range(steps):
            piece, saved = edges[chosen[on_path[step]], 1], detour[step] - after[0]
            if piece != NONE and saved > 0:
                used[count], amounts[count] = piece, saved
                count, counts[row] = count + 1, counts[row] + 1
    return counts, used[:count].copy(), amounts[:count].copy()


@compiled
def by_document(
    rows: Small,
    offsets: Integers,
    pieces: Small,
    saved: Small,
    weights: Floats,
    size: int,
    burst: float,
) -> tuple[Floats, Floats]:
    """What each piece saves in all, and if what it saves in a document counts to the power `burst`.

    A row is a document, a pre-token and its count there.
    """
    whole, kept = np.zeros(size), np.zeros(size)
    local, weighted, used, count = np.zeros(size), np.zeros(size), np.empty(size, np.int64), 0
    for row in range(len(rows)):
        word = rows[row, 1]
        for use in range(offsets[word], offsets[word + 1]):
            piece, amount = pieces[use], float(saved[use]) * rows[row, 2]
            if local[piece] == 0:
                used[count], count = piece, count + 1
            local[piece] += amount
            weighted[piece] += amount * weights[word]
        if row + 1 == len(rows) or rows[row + 1, 0] != rows[row, 0]:
            for piece in used[:count]:
                whole[piece] += weighted[piece]
                kept[piece] += weighted[piece] * local[piece] ** (burst - 1)
                local[piece] = weighted[piece] = 0
            count = 0
    return whole, kept
