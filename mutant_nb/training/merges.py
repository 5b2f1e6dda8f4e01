"""A BPE under construction: 256 bytes and the merges so far."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import tokenizers
from numpy.typing import NDArray

from mutant_nb.corpus.shards import SHARD_BYTES, batches, utf8
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backend import Integers

Merge = tuple[bytes, bytes]

Ids = NDArray[np.int32 | np.uint8]  # the narrower while there are only bytes

_SPACE = ord(" ")
_BYTE_IDS = np.argsort(assemble.BYTE_ORDER).astype(np.uint8)


@dataclass(frozen=True)
class Sequences:
    """Weighted rows of token ids, laid end to end."""

    ids: Ids
    lengths: Integers
    counts: Integers
    #: For the last len(gold_cuts) ids, which spell a lexicon: whether a morph starts there.
    gold_cuts: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    #: Row r, once it is one token, fills the gaps at waiting[offsets[r]:offsets[r + 1]].
    waiting: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    offsets: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    def followed_by(self, other: "Sequences") -> "Sequences":
        return Sequences(
            np.concatenate([self.ids, other.ids]),
            np.concatenate([self.lengths, other.lengths]),
            np.concatenate([self.counts, other.counts]),
        )


@dataclass
class Merges:
    pairs: list[Merge] = field(default_factory=list)
    #: In order of id. Two merges that spell the same bytes share one.
    tokens: dict[bytes, None] = field(
        default_factory=lambda: dict.fromkeys(bytes([byte]) for byte in assemble.BYTE_ORDER)
    )

    def extended(
        self, learned: Iterable[Merge], size: int, allowed: Callable[[bytes], bool]
    ) -> "Merges":
        """Up to `size` tokens, passing over any not `allowed` and those built on them."""
        pairs, tokens = dict.fromkeys(self.pairs), dict(self.tokens)
        for left, right in learned:
            if left in tokens and right in tokens and allowed(left + right):
                pairs[left, right] = tokens[left + right] = None
                if len(tokens) >= size:
                    break
        return Merges(list(pairs), tokens)

    def to_library(
        self, pattern: str | None, normalizer: str = "none", special_tokens: Sequence[str] = ()
    ) -> tokenizers.Tokenizer:
        spelled = {token: assemble.to_symbols(token) for token in self.tokens}
        pairs = [(spelled[left], spelled[right]) for left, right in self.pairs]
        return assemble.byte_bpe([*spelled.values(), *special_tokens], pairs, pattern, normalizer)

    def encode(self, counts: pl.DataFrame) -> Sequences:
        """Each pre-token of a count table under the merges so far."""
        texts, weights = counts["pretoken"], counts["count"].to_numpy()
        parts = list(in_order(self._encoder(), batches(texts, SHARD_BYTES), local=True))
        ids = np.concatenate([np.zeros(0, np.uint8), *(ids for ids, _ in parts)])
        lengths = np.concatenate([np.zeros(0, np.int64), *(lengths for _, lengths in parts)])
        return Sequences(ids, lengths, weights)

    def _encoder(self) -> Callable[[pl.Series], tuple[Ids, Integers]]:
        if not self.pairs:
            return _as_bytes
        from mutant_nb.training.engines import words

        number = {token: index for index, token in enumerate(self.tokens)}
        merges = np.array([(number[u], number[v], number[u + v]) for u, v in self.pairs])
        table = words.merge_table(*merges.T.copy())
        joins_a_space = np.zeros(256, bool)
        joins_a_space[[left[-1] for left, right in self.pairs if right[0] == _SPACE]] = True

        def encode(texts: pl.Series) -> tuple[Ids, Integers]:
            raw, rows = utf8(texts)
            data = np.frombuffer(raw, np.uint8)
            # Text may be cut where no merge reaches across, so each distinct word is encoded once.
            spaces = np.flatnonzero(data[1:] == _SPACE)
            ends = np.concatenate([rows, spaces[~joins_a_space[data[spaces]]] + 1])
            ends.sort(kind="stable")
            word, spelled, bounds = words.distinct(data, ends)
            ids, lengths = words.apply_merges(spelled, bounds, _BYTE_IDS, table, 1)
            placed = np.cumsum(lengths[word])
            shift = np.repeat(np.cumsum(lengths)[word] - placed, lengths[word])
            row_ends = placed[np.searchsorted(ends, rows)]
            return ids[np.arange(len(shift)) + shift], np.diff(row_ends, prepend=0)

        return encode


def _as_bytes(texts: pl.Series) -> tuple[Ids, Integers]:
    data, ends = utf8(texts)
    return _BYTE_IDS[np.frombuffer(data, np.uint8)], np.diff(ends, prepend=0)
