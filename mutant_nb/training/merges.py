"""A BPE under construction: 256 bytes and the merges so far."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import tokenizers
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import SHARD_BYTES, batches, utf8
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.segmenter import Integers, Segmenter

Merge = tuple[bytes, bytes]
Trained = tuple[Segmenter, dict[str, Any]]  # the model, and facts for `recipe.json`

Ids = NDArray[np.int32 | np.uint8]  # the narrower while there are only bytes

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

    def encode(self, counts: pl.DataFrame, compiled: bool = True) -> Sequences:
        """Each pre-token of a count table under the merges so far. See `Mix.compiled`."""
        texts, weights = counts["pretoken"], counts["count"].to_numpy()
        encode = self._encoder(compiled) if self.pairs else _as_bytes
        parts = list(in_order(encode, batches(texts, 0 if self.pairs else SHARD_BYTES), local=True))
        ids = np.concatenate([np.zeros(0, np.uint8), *(ids for ids, _ in parts)])
        lengths = np.concatenate([np.zeros(0, np.int64), *(lengths for _, lengths in parts)])
        return Sequences(ids, lengths, weights)

    def _encoder(self, compiled: bool) -> Callable[[pl.Series], tuple[Ids, Integers]]:
        if not compiled:
            library = HuggingFaceBackend(self.to_library(None))
            return lambda texts: _narrow(*library.encode_flat(texts))
        from mutant_nb.tokenizer.fast import merging as bpe

        number = {token: index for index, token in enumerate(self.tokens)}
        merges = np.array([(number[u], number[v], number[u + v]) for u, v in self.pairs], np.int64)
        encoder = bpe.Encoder(bpe.build(list(self.tokens), merges))

        def encode(texts: pl.Series) -> tuple[Ids, Integers]:
            ids, ends = encoder.encode(*utf8(texts))
            return _narrow(ids, np.diff(ends, prepend=0))

        return encode


def _narrow(ids: Integers, lengths: Integers) -> tuple[Ids, Integers]:
    return ids.astype(np.int32), lengths


def _as_bytes(texts: pl.Series) -> tuple[Ids, Integers]:
    data, ends = utf8(texts)
    return _BYTE_IDS[np.frombuffer(data, np.uint8)], np.diff(ends, prepend=0)
