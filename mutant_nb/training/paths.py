"""Shortest-path encoding, and what each piece saves under it. Compiled by Numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import NONE, ROOT, follow

Floats = NDArray[np.float64]
_FAR = 1 << 30


class Lattice(NamedTuple):
    """Pre-tokens end to end, and every piece that starts at each of their characters."""

    ends: Integers
    documents: Integers  # of each pre-token
    weights: Floats  # of each pre-token
    fallbacks: NDArray[np.uint8]  # the bytes of each character
    degrees: NDArray[np.uint16]  # how many pieces start at each character
    pieces: NDArray[np.int32]
    lengths: NDArray[np.uint16]  # of those pieces


@compiled
def lattice(
    points: NDArray[np.uint32], ends: Integers, documents: Integers, weights: Floats, trie: Integers
) -> Lattice:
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
    return Lattice(ends, documents, weights, fallbacks, degrees, pieces[:found], lengths[:found])


@compiled
def savings(text: Lattice, alive: NDArray[np.bool_], burst: float) -> Floats:
    """For each piece, the tokens that the text would gain without it, one use at a time.

    What a piece saves within one document counts only to the power `burst`. Pieces that are not
    alive leave the lattice for good, so each round is quicker than the last.
    """
    ends, documents, weights, fallbacks, degrees, pieces, lengths = text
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
    total, local = np.zeros(len(alive)), np.zeros(len(alive))
    weighted, used, count = np.zeros(len(alive)), np.empty(len(alive), np.int64), 0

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
                if local[piece] == 0:
                    used[count], count = piece, count + 1
                local[piece] += saved
                weighted[piece] += saved * weights[row]

        if row + 1 == len(ends) or documents[row + 1] != documents[row]:
            for piece in used[:count]:
                total[piece] += weighted[piece] * local[piece] ** (burst - 1)
                local[piece] = weighted[piece] = 0
            count = 0
    return total
