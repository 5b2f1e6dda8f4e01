"""Shortest-path encoding, and what each piece saves under it. Compiled by Numba."""

import numpy as np
from numpy.typing import NDArray

from mutant_nb.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.trie import NONE, ROOT, follow

Floats = NDArray[np.float64]
_FAR = 1 << 30


@compiled
def savings(
    points: NDArray[np.uint32],
    ends: Integers,
    documents: Integers,
    weights: Floats,
    trie: Integers,
    alive: NDArray[np.bool_],
    burst: float,
) -> Floats:
    """For each piece, the tokens that the text would gain without it, one use at a time.

    What a piece saves within one document counts only to the power `burst`.
    """
    longest = 1
    for row in range(len(ends)):
        longest = max(longest, ends[row] - (ends[row - 1] if row else 0))
    # The lattice of one pre-token. Its edges are listed by their start; first[i] is the first at i.
    first = np.zeros(longest + 1, np.int64)
    edges = np.empty((8 * longest, 3), np.int64)  # end, piece, cost
    before, after = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    chosen, detour = np.empty(longest, np.int64), np.empty(longest, np.int64)
    on_path = np.empty(longest, np.int64)
    total, local = np.zeros(len(alive)), np.zeros(len(alive))
    weighted, used, count = np.zeros(len(alive)), np.empty(len(alive), np.int64), 0

    for row in range(len(ends)):
        text = points[ends[row - 1] if row else 0 : ends[row]]
        size, found = len(text), 0
        before[: size + 1] = _FAR
        before[0] = 0
        for start in range(size):
            if found + size + 1 > len(edges):
                edges = np.concatenate((edges, edges))
            first[start] = found
            point = text[start]
            fallback = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            edges[found, 0], edges[found, 1], edges[found, 2] = start + 1, NONE, fallback
            found += 1
            edge = ROOT
            for end in range(start + 1, size + 1):
                edge = follow(trie, edge, text[end - 1])
                if edge == NONE:
                    break
                if trie[edge, 1] != NONE and alive[trie[edge, 1]]:
                    edges[found, 0], edges[found, 1], edges[found, 2] = end, trie[edge, 1], 1
                    found += 1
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
