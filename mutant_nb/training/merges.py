"""A BPE under construction: 256 bytes and the merges so far."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import regex
import tokenizers
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import batches
from mutant_nb.progress import progress
from mutant_nb.tokenizer import stock
from mutant_nb.tokenizer.backend import Integers, flatten

Merge = tuple[bytes, bytes]

_GAP = "\uffff"  # a noncharacter
_WHITESPACE_END = regex.compile(r"\s\Z")
_BYTE_IDS = np.argsort(stock.BYTE_ORDER).astype(np.int32)


@dataclass(frozen=True)
class Sequences:
    """Weighted rows of token ids, laid end to end."""

    ids: NDArray[np.int32]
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
        default_factory=lambda: dict.fromkeys(bytes([byte]) for byte in stock.BYTE_ORDER)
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

    def to_stock(
        self, pattern: str | None, normalizer: str = "none", special_tokens: Sequence[str] = ()
    ) -> tokenizers.Tokenizer:
        spelled = {token: stock.to_symbols(token) for token in self.tokens}
        pairs = [(spelled[left], spelled[right]) for left, right in self.pairs]
        return stock.byte_bpe([*spelled.values(), *special_tokens], pairs, pattern, normalizer)

    def encode(self, counts: pl.DataFrame) -> Sequences:
        """Each pre-token of a count table under the merges so far."""
        texts, weights = counts["pretoken"], counts["count"].to_numpy()
        if not self.pairs:
            data = np.frombuffer("".join(texts.to_list()).encode(), np.uint8)
            return Sequences(_BYTE_IDS[data], texts.str.len_bytes().to_numpy().astype(int), weights)
        if self._may_cross_spaces() or texts.str.contains(_GAP, literal=True).any():
            return Sequences(*self._encode(texts), weights)
        # No merge joins a word to the space after it, so each distinct word is encoded once.
        rows = texts.str.replace_all(r"(\S) ", f"${{1}}{_GAP} ").str.split(_GAP)
        words = rows.explode()
        distinct = words.unique()
        ids, lengths = self._encode(distinct)
        word = words.cast(pl.Enum(distinct)).to_physical().to_numpy()
        ends = np.cumsum(lengths[word])
        shift = np.repeat(np.cumsum(lengths)[word] - ends, lengths[word])
        row_ends = ends[np.cumsum(rows.list.len().to_numpy(), dtype=np.int64) - 1]
        return Sequences(ids[np.arange(len(shift)) + shift], np.diff(row_ends, prepend=0), weights)

    def _may_cross_spaces(self) -> bool:
        before_spaces = (left for left, right in self.pairs if right.startswith(b" "))
        return not all(
            _WHITESPACE_END.search(left.decode(errors="replace")) for left in before_spaces
        )

    def _encode(self, texts: pl.Series) -> tuple[NDArray[np.int32], Integers]:
        tokenizer = self.to_stock(pattern=None)
        ids = []
        lengths: list[int] = []
        with progress("Encoding with stage 1", len(texts), "word") as bar:
            for batch in batches(texts):
                rows = [row.ids for row in tokenizer.encode_batch_fast(batch.to_list())]
                ids.append(flatten(rows).astype(np.int32))
                lengths += map(len, rows)
                bar.update(len(batch))
        return np.concatenate(ids), np.array(lengths)
