"""The first merges of bytes by frequency, on all cores. Importing this loads Numba.

Each of those touches much of a script's text, where a sweep is quicker than the engine's lists of
places. The rows lie in blocks, sorted by script, and a sweep passes over the blocks that lack its
tokens. The engine then starts on a third of the nodes, and learns what it would have anyway.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import in_place
from mutant_nb.runtime.parallel import MAX_THREADS, cores
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training.counts import Ids, Sequences

LEAST_BYTES = 2_000_000  # on less, starting the threads takes longer than they save
_TOKENS = 1024  # the most that there are in the end
_GAP = _TOKENS - 1  # before and after each row; it takes the last id, and pairs with nothing
_ROWS_A_BLOCK = 256
_SPARSE = 2000  # sweeps end once a merge is, on average, at fewer places than one in so many

Symbols = NDArray[np.uint16]


class _Shard(NamedTuple):
    """Every so-manieth block, so that each thread has its share of each script."""

    symbols: Symbols
    #: For each block, where its symbols start and where they now end.
    bounds: Integers
    #: Of the rows, in order.
    weights: Integers
    #: Whether a token, by row, has ever been in a block.
    holds: NDArray[np.bool_]
    #: Of each pair.
    counts: Integers


class Sweeps:
    def __init__(self, rows: Sequences) -> None:
        ends = np.cumsum(rows.lengths)
        # In UTF-8, a character's last byte but one nearly tells its script.
        order = np.argsort(rows.ids[np.maximum(ends - 2, 0)], kind="stable")
        threads = min(cores(), MAX_THREADS)
        owners = np.arange(len(order)) // _ROWS_A_BLOCK % threads

        def shard(number: int) -> _Shard:
            own = order[owners == number]
            lengths, blocks = rows.lengths[own].astype(np.int64), -(-len(own) // _ROWS_A_BLOCK)
            made = _Shard(
                np.empty(lengths.sum() + len(own) + blocks, np.uint16),
                np.empty((blocks, 2), np.int64),
                rows.counts[own].astype(np.int64),
                np.zeros((_TOKENS, blocks), bool),
                np.zeros((_TOKENS, _TOKENS), np.int64),
            )
            _lay_out(made, rows.ids, ends[own] - lengths, lengths)
            return made

        with ThreadPoolExecutor(threads) as pool:
            self._shards = list(pool.map(shard, range(threads)))

    def merges(self, tokens: list[bytes], least: int) -> Iterator[tuple[bytes, bytes]]:
        """The engine's first merges, whose tokens it adds to `tokens`."""
        size = sum(len(shard.symbols) for shard in self._shards)
        usual = float(size)
        with ThreadPoolExecutor(len(self._shards)) as pool:
            while (new := len(tokens)) < _GAP and usual * _SPARSE > size:
                counts = sum(shard.counts[:new, :new] for shard in self._shards)
                left, right = divmod(int(np.argmax(counts)), new)  # of equals, the lowest ids
                if np.max(counts) < least or tokens[left] + tokens[right] in tokens:
                    return
                yield tokens[left], tokens[right]
                tokens.append(tokens[left] + tokens[right])
                places = pool.map(_sweep, self._shards, repeat(left), repeat(right), repeat(new))
                usual = 0.9 * usual + 0.1 * sum(places)

    def rows(self) -> Sequences:
        """Under the merges so far, in another order."""
        parts = [shard.symbols[: _close_up(shard)] for shard in self._shards]
        symbols = np.concatenate(parts)
        lengths = np.diff(np.flatnonzero(symbols == _GAP), prepend=-1) - 1
        weights = np.concatenate([shard.weights for shard in self._shards])
        return Sequences(symbols[symbols != _GAP].astype(np.int32), lengths, weights)


@in_place
def _lay_out(s: _Shard, ids: Ids, starts: Integers, lengths: Integers) -> None:
    at = 0
    for row in range(len(starts)):
        block = row // _ROWS_A_BLOCK
        if not row % _ROWS_A_BLOCK:
            s.bounds[block, 0], s.symbols[at], at = at + 1, _GAP, at + 1
        before = _GAP
        for source in range(starts[row], starts[row] + lengths[row]):
            symbol = int(np.int64(ids[source]))
            s.counts[before, symbol] += s.weights[row]
            s.symbols[at], s.holds[symbol, block], before, at = symbol, True, symbol, at + 1
        s.symbols[at], at = _GAP, at + 1
        s.bounds[block, 1] = at


@in_place
def _sweep(s: _Shard, left: int, right: int, token: int) -> int:
    """Merge a pair wherever it occurs, from the left. Returns at how many places."""
    places = 0
    for block in range(len(s.bounds)):
        if not (s.holds[left, block] and s.holds[right, block]):
            continue
        symbols = s.symbols[s.bounds[block, 0] - 1 : s.bounds[block, 1]]
        found, first, second = False, np.uint16(left), np.uint16(right)
        for index in range(len(symbols) - 1):  # with no branch, this is done many at a time
            found |= (symbols[index] == first) & (symbols[index + 1] == second)
        if not found:
            continue
        row, read, kept, one = block * _ROWS_A_BLOCK, np.uint64(1), np.uint64(1), np.uint64(1)
        while read < np.uint64(len(symbols)):
            symbol, read = symbols[read], read + one
            row += symbol == _GAP
            if symbol == first and symbols[read] == second:
                before, after, weight = symbols[kept - one], symbols[read + one], s.weights[row]
                s.counts[before, left] -= weight
                s.counts[left, right] -= weight
                s.counts[right, after] -= weight
                s.counts[before, token] += weight
                s.counts[token, after] += weight
                symbol, read, places = np.uint16(token), read + one, places + 1
            symbols[kept], kept = symbol, kept + one
        s.bounds[block, 1], s.holds[token, block] = s.bounds[block, 0] - 1 + np.int64(kept), True
    return places


@in_place
def _close_up(s: _Shard) -> int:
    kept = 0
    for block in range(len(s.bounds)):
        for at in range(s.bounds[block, 0], s.bounds[block, 1]):
            s.symbols[kept], kept = s.symbols[at], kept + 1
    return kept
