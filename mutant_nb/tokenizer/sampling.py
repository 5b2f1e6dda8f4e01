"""Seeded random segmentations: BPE-dropout, and sampling from a Unigram model.

The loops take pre-tokens end to end in one array, with the position at which each ends.
"""

import heapq
import math
from collections.abc import Callable
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import BATCH_BYTES
from mutant_nb.errors import InputError
from mutant_nb.runtime.jit import compiled
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.lookup import NONE, ROOT, build_trie, follow
from mutant_nb.tokenizer.parsed import as_bpe, as_unigram
from mutant_nb.tokenizer.segmenter import Integers

DROPOUT = 0.1
MAX_K_BEST = 512

Floats = NDArray[np.float64]
#: From code points and the ends of pre-tokens, to ids and the character at which each starts.
Draw = Callable[[Integers, Integers, np.random.Generator], tuple[Integers, Integers]]


class Sampler:
    """The libraries' own sampling takes no seed, so only their pre-tokenizing is used."""

    def __init__(self, backend: HuggingFaceBackend) -> None:
        self._backend = backend
        unigram = as_unigram(backend)
        self._pieces = unigram.vocabulary if unigram else []
        self._falls_back = bool(unigram and unigram.byte_fallback)

    def sample(
        self,
        texts: list[str],
        seed: int,
        dropout: float | None,
        alpha: float | None,
        k_best: int | None,
    ) -> list[list[int]]:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more; got {seed!r}.")
        if self._pieces:
            if dropout is not None:
                raise InputError("dropout is for BPE. This is Unigram: pass alpha or k_best.")
            draw = self._unigram(1.0 if alpha is None else alpha, k_best)
        elif (alpha, k_best) != (None, None):
            raise InputError("alpha and k_best are for Unigram. For BPE, pass dropout.")
        else:
            draw = self._dropout(DROPOUT if dropout is None else dropout)
        random, rows = np.random.default_rng(seed), []
        # As `batches` cuts them, but with no Polars, so that a forked worker can sample.
        parts = np.cumsum(np.fromiter(map(len, map(str.encode, texts)), np.int64)) // BATCH_BYTES
        for first, last in pairwise([*np.unique(parts, return_index=True)[1], len(texts)]):
            documents = list(map(self._backend.pretokens, texts[first:last]))
            points, ends = assemble.code_points(list(chain.from_iterable(documents)))
            ids, starts = draw(points.astype(np.int64), ends, random)
            ends = np.concatenate([[0], ends])
            bounds = np.searchsorted(starts, ends[np.cumsum(list(map(len, documents)))])
            rows += [ids[a:b].tolist() for a, b in pairwise([0, *bounds])]
        return rows

    @cached_property
    def _merges(self) -> tuple[Integers, Integers, Integers, Integers]:
        """Each byte symbol's id; then the sorted pairs, with their ranks and results."""
        bpe, symbols = as_bpe(self._backend), assemble.to_symbols(bytes(range(256)))
        if not bpe or not bpe.has_every_byte or bpe.ignore_merges or bpe.marks_words:
            raise InputError(
                "Sampling needs a Unigram model, or a byte-level BPE that has all 256 bytes and "
                "does not come from a rank file. Use encode for this one."
            )
        alphabet = np.zeros(ord(max(symbols)) + 1, np.int64)
        alphabet[list(map(ord, symbols))] = [bpe.vocabulary[symbol] for symbol in symbols]
        left, right, merged = bpe.merge_ids().T
        pairs = left << 32 | right
        ranks = np.argsort(pairs)
        return alphabet, pairs[ranks], ranks, merged[ranks]

    def _dropout(self, probability: float) -> Draw:
        if not isinstance(probability, int | float) or not 0 <= probability <= 1:
            raise InputError(f"dropout is a probability, from 0 to 1; got {probability!r}.")
        alphabet, pairs, ranks, merged = self._merges

        def draw(
            points: Integers, ends: Integers, random: np.random.Generator
        ) -> tuple[Integers, Integers]:
            ids = alphabet[points]
            _merge_with_dropout(ids, ends, pairs, ranks, merged, float(probability), random)
            starts = np.flatnonzero(ids != NONE)
            return ids[starts], starts

        return draw

    @cached_property
    def _trie(self) -> tuple[Integers, int, int]:
        """The trie, the longest piece, and the index that stands for a character with none."""
        special = self._backend.special_tokens  # their text is ordinary text, so hide them
        pieces = [f"\U0010ffff{p}" if p in special else p for p, _ in self._pieces]
        return build_trie(pieces), max(map(len, pieces)), len(pieces)

    @cached_property
    def _scores(self) -> Floats:
        """Each piece's score, then that of a character with no piece."""
        scores = [score for _, score in self._pieces]
        return np.array([*scores, min(scores) - assemble.UNKNOWN_PENALTY])

    def _unigram(self, alpha: float, k_best: int | None) -> Draw:
        if not isinstance(alpha, int | float) or not 0 <= alpha < math.inf:
            raise InputError(f"alpha must be a number, 0 or more; got {alpha!r}.")
        if k_best is not None and not (isinstance(k_best, int) and 1 <= k_best <= MAX_K_BEST):
            raise InputError(f"k_best must be from 1 to {MAX_K_BEST}; got {k_best!r}.")
        byte_ids = list(map(self._backend.library.token_to_id, assemble.BYTE_PIECES))
        falls_back = self._falls_back and None not in byte_ids
        trie, scores = self._trie, self._scores

        def draw(
            points: Integers, ends: Integers, random: np.random.Generator
        ) -> tuple[Integers, Integers]:
            ids = _sample_paths(points, ends, trie, scores, float(alpha), k_best or 0, random)
            unknown = ids == len(scores) - 1
            copies = (ids != NONE).astype(np.int64)
            if falls_back:
                copies[unknown] = assemble.utf8_lengths(points[unknown])
                text = points[unknown].astype("<u4").tobytes().decode("utf-32-le")
                instead = np.array(byte_ids)[np.frombuffer(text.encode(), np.uint8)]
            else:  # one unknown token for a run of characters, within a pre-token
                continued = unknown & np.roll(unknown, 1)
                continued[ends[:-1]], continued[:1] = False, False
                copies[continued] = 0
                instead = np.array(self._backend.unknown_id or 0)
            ids = np.repeat(ids, copies)
            ids[np.repeat(unknown, copies)] = instead
            return ids, np.repeat(np.arange(len(points)), copies)

        return draw


@compiled
def _look_up(keys: Integers, key: int) -> int:
    index = int(np.searchsorted(keys, key))
    return index if index < len(keys) and keys[index] == key else NONE


@compiled
def _merge_with_dropout(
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
def _sample_paths(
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
