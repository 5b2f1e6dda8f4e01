"""Seeded random segmentations: BPE-dropout, and sampling from a Unigram model."""

import json
import math
from collections.abc import Callable
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from mutant_nb.corpus.shards import BATCH_BYTES
from mutant_nb.errors import SettingError, TokenizerError
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode import kernels
from mutant_nb.tokenizer.encode.trie import NONE, build_trie, code_points
from mutant_nb.tokenizer.encode.viterbi import UNKNOWN_PENALTY
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend

DROPOUT = 0.1
MAX_K_BEST = 512

#: From code points and the ends of pre-tokens, to ids and the character at which each starts.
Draw = Callable[[Integers, Integers, np.random.Generator], tuple[Integers, Integers]]


class Sampler:
    """The libraries' own sampling takes no seed, so only their pre-tokenizing is used."""

    def __init__(self, backend: HuggingFaceBackend) -> None:
        self._backend = backend
        self._model: dict[str, Any] = json.loads(backend.files()["tokenizer.json"])["model"]

    def sample(
        self,
        texts: list[str],
        seed: int,
        dropout: float | None,
        alpha: float | None,
        k_best: int | None,
    ) -> list[list[int]]:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise SettingError(f"seed must be a whole number, 0 or more; got {seed!r}.")
        if self._model["type"] == "Unigram":
            if dropout is not None:
                raise SettingError("dropout is for BPE. This is Unigram: pass alpha or k_best.")
            draw = self._unigram(1.0 if alpha is None else alpha, k_best)
        elif (alpha, k_best) != (None, None):
            raise SettingError("alpha and k_best are for Unigram. For BPE, pass dropout.")
        else:
            draw = self._dropout(DROPOUT if dropout is None else dropout)
        random, rows = np.random.default_rng(seed), []
        # As `batches` cuts them, but with no Polars, so that a forked worker can sample.
        parts = np.cumsum(np.fromiter(map(len, map(str.encode, texts)), np.int64)) // BATCH_BYTES
        for first, last in pairwise([*np.unique(parts, return_index=True)[1], len(texts)]):
            documents = list(map(self._backend.pretokens, texts[first:last]))
            points, ends = code_points(list(chain.from_iterable(documents)))
            ids, starts = draw(points.astype(np.int64), ends, random)
            ends = np.concatenate([[0], ends])
            bounds = np.searchsorted(starts, ends[np.cumsum(list(map(len, documents)))])
            rows += [ids[a:b].tolist() for a, b in pairwise([0, *bounds])]
        return rows

    @cached_property
    def _merges(self) -> tuple[Integers, Integers, Integers, Integers]:
        """Each byte symbol's id; then the sorted pairs, with their ranks and results."""
        model, symbols = self._model, assemble.to_symbols(bytes(range(256)))
        plain = model["type"] == "BPE" and self._backend.byte_level and not model["ignore_merges"]
        if not plain or model["end_of_word_suffix"] or not set(symbols) <= set(model["vocab"]):
            raise TokenizerError(
                "Sampling needs a Unigram model, or a byte-level BPE that has all 256 bytes and "
                "does not come from a rank file. Use encode for this one."
            )
        ids = model["vocab"]
        alphabet = np.zeros(ord(max(symbols)) + 1, np.int64)
        alphabet[list(map(ord, symbols))] = [ids[symbol] for symbol in symbols]
        pairs = np.array([ids[u] << 32 | ids[v] for u, v in model["merges"]], np.int64)
        merged = np.array([ids[u + v] for u, v in model["merges"]], np.int64)
        ranks = np.argsort(pairs)
        return alphabet, pairs[ranks], ranks, merged[ranks]

    def _dropout(self, probability: float) -> Draw:
        if not isinstance(probability, int | float) or not 0 <= probability <= 1:
            raise SettingError(f"dropout is a probability, from 0 to 1; got {probability!r}.")
        alphabet, pairs, ranks, merged = self._merges

        def draw(
            points: Integers, ends: Integers, random: np.random.Generator
        ) -> tuple[Integers, Integers]:
            ids = alphabet[points]
            kernels.dropout(ids, ends, pairs, ranks, merged, float(probability), random)
            starts = np.flatnonzero(ids != NONE)
            return ids[starts], starts

        return draw

    @cached_property
    def _trie(self) -> tuple[Integers, int, int]:
        """The trie, the longest piece, and the index that stands for a character with none."""
        special = self._backend.special_tokens  # their text is ordinary text, so hide them
        pieces = [f"\U0010ffff{p}" if p in special else p for p, _ in self._model["vocab"]]
        return build_trie(pieces), max(map(len, pieces)), len(pieces)

    @cached_property
    def _scores(self) -> kernels.Floats:
        """Each piece's score, then that of a character with no piece."""
        scores = [score for _, score in self._model["vocab"]]
        return np.array([*scores, min(scores) - UNKNOWN_PENALTY])

    def _unigram(self, alpha: float, k_best: int | None) -> Draw:
        if not isinstance(alpha, int | float) or not 0 <= alpha < math.inf:
            raise SettingError(f"alpha must be a number, 0 or more; got {alpha!r}.")
        if k_best is not None and not (isinstance(k_best, int) and 1 <= k_best <= MAX_K_BEST):
            raise SettingError(f"k_best must be from 1 to {MAX_K_BEST}; got {k_best!r}.")
        byte_ids = list(map(self._backend.library.token_to_id, assemble.BYTE_PIECES))
        falls_back = self._model["byte_fallback"] and None not in byte_ids
        trie, scores = self._trie, self._scores

        def draw(
            points: Integers, ends: Integers, random: np.random.Generator
        ) -> tuple[Integers, Integers]:
            ids = kernels.unigram(points, ends, trie, scores, float(alpha), k_best or 0, random)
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
