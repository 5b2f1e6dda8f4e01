"""How often a text really holds each token, whatever weight a trainer gave to its counts."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.shards import utf8
from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.trie import NONE, ROOT, build_trie, follow
from mutant_nb.training.merges import Merge


def occurrences(tokens: Sequence[bytes], counts: pl.DataFrame) -> Integers:
    """Within the pre-tokens of a table of counts, overlaps included."""
    place = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    data, ends = utf8(counts["pretoken"])
    trie, found = build_trie([t.decode("latin-1") for t in place]), np.zeros(len(place), np.int64)
    _count(np.frombuffer(data, np.uint8), ends, counts["count"].to_numpy().copy(), trie, found)
    return found[[place[token] for token in tokens]]


def frequent(
    merges: Iterator[Merge], counts: pl.DataFrame, least: int, at_once: int
) -> Iterator[Merge]:
    """Those whose token occurs `least` times. None of them can be built on one that does not."""
    while batch := list(islice(merges, at_once)):
        seen = occurrences([left + right for left, right in batch], counts)
        yield from (merge for merge, times in zip(batch, seen, strict=True) if times >= least)


@compiled
def _count(
    data: NDArray[Any], ends: Integers, weights: Integers, trie: Integers, found: Integers
) -> None:
    row = 0
    for start in range(len(data)):
        while start == ends[row]:
            row += 1
        edge = ROOT
        for at in range(start, ends[row]):
            edge = follow(trie, edge, data[at])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                found[trie[edge, 1]] += weights[row]
