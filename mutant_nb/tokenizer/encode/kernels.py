"""The loops of sampling and patching, compiled by Numba.

Pre-tokens come end to end in one array, with the position at which each ends.
"""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import NONE, ROOT, follow

Floats = NDArray[np.float64]


@compiled
def patch_ends(
    surprising: NDArray[np.bool_], documents: Integers, min_length: int, max_length: int
) -> Integers:
    ends = np.empty(len(surprising), np.int64)
    found = start = 0
    for stop in documents:
        for end in range(start + 1, stop + 1):
            length = end - start
            if end == stop or length == max_length or (length >= min_length and surprising[end]):
                ends[found], found, start = end, found + 1, end
    return ends[:found]


@compiled
def _look_up(keys: Integers, key: int) -> int:
    index = int(np.searchsorted(keys, key))
    return index if index < len(keys) and keys[index] == key else NONE


@compiled
def dropout(
    symbols: Integers,
    ends: Integers,
    pairs: Integers,
    ranks: Integers,
    merged: Integers,
    probability: float,
    random: np.random.Generator,
) -> None:
    """Merge in place, leaving NONE where a symbol was absorbed. `pairs` is sorted."""
    before, after = np.arange(len(symbols)) - 1, np.arange(len(symbols)) + 1
    start = 0
    for stop in ends:
        heap = [(0, 0, 0) for _ in range(0)]
        skipped = heap.copy()
        fresh = list(range(start, stop))
        while True:
            for left in fresh:
                if left >= start and after[left] < stop:
                    pair = _look_up(pairs, symbols[left] << 32 | symbols[after[left]])
                    if pair != NONE:
                        heapq.heappush(heap, (ranks[pair], left, pair))
            fresh.clear()
            if not heap:
                break
            entry = heapq.heappop(heap)
            _, left, pair = entry
            right = after[left]
            if right == stop or symbols[left] << 32 | symbols[right] != pairs[pair]:
                continue  # a neighbouring merge came first
            if random.random() < probability:
                skipped.append(entry)
                continue
            symbols[left], symbols[right], after[left] = merged[pair], NONE, after[right]
            if after[left] < stop:
                before[after[left]] = left
            fresh.extend((before[left], left))
            while skipped:  # every step draws afresh
                heapq.heappush(heap, skipped.pop())
        start = stop


@compiled
def _choose(weights: Floats, random: np.random.Generator) -> int:
    """An index, with probability in proportion to exp(weight)."""
    totals = np.cumsum(np.exp(weights - weights.max()))
    return int(np.searchsorted(totals, random.random() * totals[-1], side="right"))


@compiled
def _lattice(points: Integers, trie: Integers, longest: int, unknown: int) -> Integers:
    """[end, length - 1] is the piece of that length which ends there, or NONE."""
    lattice = np.full((len(points) + 1, min(longest, len(points))), NONE)
    lattice[1:, 0] = unknown
    for start in range(len(points)):
        edge = ROOT
        for end in range(start + 1, len(points) + 1):
            edge = follow(trie, edge, points[end - 1])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                lattice[end, end - start - 1] = trie[edge, 1]
    return lattice


@compiled
def _sample_any(
    lattice: Integers, scores: Floats, random: np.random.Generator, out: Integers
) -> None:
    """Forward filtering, then backward sampling."""
    forward = np.zeros(len(lattice))
    weights = np.full(lattice.shape, -math.inf)
    for end in range(1, len(lattice)):
        for back in range(lattice.shape[1]):
            if lattice[end, back] != NONE:
                weights[end, back] = forward[end - back - 1] + scores[lattice[end, back]]
        top = weights[end].max()
        forward[end] = top + math.log(np.exp(weights[end] - top).sum())
    end = len(lattice) - 1
    while end:
        back = _choose(weights[end], random)
        out[end - back - 1] = lattice[end, back]
        end -= back + 1


@compiled
def _sample_best(
    lattice: Integers,
    scores: Floats,
    alpha: float,
    k: int,
    random: np.random.Generator,
    out: Integers,
) -> None:
    """Keep the k best paths to each position, then draw one of those that reach the end."""
    best = np.full((len(lattice), k), -math.inf)
    came = np.zeros((len(lattice), k), np.int64)  # (length - 1) * k + the rank of the path before
    best[0, 0] = 0
    for end in range(1, len(lattice)):
        totals = np.full(lattice.shape[1] * k, -math.inf)
        for back in range(lattice.shape[1]):
            if lattice[end, back] != NONE:
                totals[back * k : back * k + k] = best[end - back - 1] + scores[lattice[end, back]]
        for rank in range(k):
            # Among equals the longest last piece wins, as it does in plain encoding.
            chosen = len(totals) - 1 - int(np.argmax(totals[::-1]))
            best[end, rank], came[end, rank], totals[chosen] = totals[chosen], chosen, -math.inf
    end = len(lattice) - 1
    rank = _choose(alpha * best[end][best[end] > -math.inf], random)
    while end:
        back, rank = divmod(came[end, rank], k)
        out[end - back - 1] = lattice[end, back]
        end -= back + 1


@compiled
def unigram(
    points: Integers,
    ends: Integers,
    trie: tuple[Integers, int, int],
    scores: Floats,
    alpha: float,
    k: int,
    random: np.random.Generator,
) -> Integers:
    """The piece that starts at each character, or NONE. With k = 0, any path may be drawn."""
    out, scaled, start = np.full(len(points), NONE), alpha * scores, 0
    for stop in ends:
        lattice = _lattice(points[start:stop], *trie)
        if k:
            _sample_best(lattice, scores, alpha, k, random, out[start:stop])
        else:
            _sample_any(lattice, scaled, random, out[start:stop])
        start = stop
    return out
