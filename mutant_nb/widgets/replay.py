"""A byte-level BPE one merge at a time: a text as its first k merges would cut it, for any k."""

import heapq
import math
from dataclasses import dataclass
from itertools import pairwise

from mutant_nb.errors import InputError
from mutant_nb.tokenizer.assemble import from_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.parsed import as_bpe
from mutant_nb.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Replay:
    data: bytes
    #: For the cut before each byte and after the last, the step that closes it; else infinity.
    closed_at: list[float]

    @property
    def steps(self) -> list[int]:
        """The merges that change this text, counted from 1."""
        return sorted(int(step) for step in set(self.closed_at) - {math.inf})

    def tokens(self, step: int) -> list[bytes]:
        cuts = (offset for offset, closed in enumerate(self.closed_at) if closed > step)
        return [self.data[start:end] for start, end in pairwise(cuts)]


class MergeList:
    """A tokenizer's merges, in the order learned."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        backend, bpe = tokenizer.segmenter, as_bpe(tokenizer.segmenter)
        is_merging = bpe and bpe.byte_level and not bpe.ignore_merges
        if not (bpe and is_merging and isinstance(backend, HuggingFaceBackend)):
            raise InputError(
                f"{tokenizer.name} does not encode by merging, so it has no merges to step "
                "through. Choose one that does, such as mutant or bpe_frequency."
            )
        self._backend = backend
        self.pairs = [(from_symbols(left), from_symbols(right)) for left, right in bpe.merges]
        self.ids = {from_symbols(token): index for token, index in bpe.vocabulary.items()}
        self._steps = {pair: step for step, pair in enumerate(self.pairs, 1)}

    def replay(self, text: str) -> Replay:
        words = list(map(from_symbols, self._backend.pretokens(text)))
        closed_at = [step for word in words for step in self._closings(word)]
        return Replay(b"".join(words), [*closed_at, math.inf])

    def _closings(self, word: bytes) -> list[float]:
        """Apply the earliest merge, leftmost first, until none applies."""
        size = len(word)
        before, after = list(range(-1, size)), list(range(1, size + 2))
        closed_at, reached = [math.inf] * size, 0

        def step_at(cut: int) -> int | None:
            return self._steps.get((word[before[cut] : cut], word[cut : after[cut]]))

        queue = sorted((step, cut) for cut in range(1, size) if (step := step_at(cut)))
        while queue:
            step, cut = heapq.heappop(queue)
            if closed_at[cut] == math.inf and step_at(cut) == step:
                # Where two merges spell one token, the later can let an earlier one apply.
                closed_at[cut] = reached = max(reached, step)
                left, right = before[cut], after[cut]
                after[left], before[right] = right, left
                for neighbour in (left, right):
                    if 0 < neighbour < size and (following := step_at(neighbour)):
                        heapq.heappush(queue, (following, neighbour))
        return closed_at
