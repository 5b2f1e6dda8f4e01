"""Byte-level BPE through `gigatoken`, for as long as it agrees with the tokenizer's own library."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.shards import batches
from mutant_nb.errors import notify
from mutant_nb.runtime.parallel import release_freed
from mutant_nb.tokenizer.backend import Encoded, Integers

CHECK_ONE_IN = 200  # documents
# Its cache of words only grows, so after this much text it is built anew.
_BYTES_AN_ENCODER = 64_000_000
# A batch goes in as one text, with this noncharacter as a special token after each document.
_END = "\ufdd0"
# Two encoders most often differ on what class a rare character is in. These contexts show it.
_PROBE = "a{0}b A{0}B{0} {0}{0}1{0}1 .{0}. {0}\n{0}'s"


class FastEncoder:
    """Documents are spot-checked, and each character is tried when it first occurs."""

    def __init__(
        self,
        library: tokenizers.Tokenizer,
        own: Callable[[pl.Series], Encoded],
        o200k_ranks: Path | None = None,
    ) -> None:
        self._library, self._own, self._ranks = library, own, o200k_ranks
        self._encoder: tuple[Any, int] | None = None
        self._usable, self._lock = True, threading.Lock()
        self._seen, self._documents, self._bytes = np.zeros(0x110000, bool), 0, 0
        self._seen[ord(_END)] = True

    def encode(self, texts: pl.Series) -> Encoded:
        if self._usable and (found := self._encode(joined := _joined(texts), len(texts))):
            if self._agrees(texts, joined, *found):
                return found
            if self._usable:
                self._usable = False
                notify("The fast encoder differs from the tokenizer's own, which is used instead.")
        ids, lengths = zip(*map(self._own, batches(texts)), strict=True)
        return np.concatenate(ids), np.concatenate(lengths)

    def _encode(self, joined: bytes, documents: int) -> Encoded | None:
        try:
            with self._lock:
                if self._bytes > _BYTES_AN_ENCODER:
                    self._encoder, self._bytes = None, 0
                    release_freed()
                self._encoder = encoder, end = self._encoder or self._build()
                self._bytes += len(joined)
                # Of its calls, only this one lets other threads run and gives plain arrays.
                ids = encoder.encode_batch_padded([joined], pad_id=0, parallel=True)[0][0]
        except BaseException as error:  # a pattern that it lacks; a Rust panic is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            self._usable = False
            return None
        if len(ends := np.flatnonzero(ids == end)) != documents:  # the text itself holds one
            return None
        return np.delete(ids, ends).astype(np.int64), np.diff(ends, prepend=-1) - 1

    def _build(self) -> tuple[Any, int]:
        """An encoder with no special token but `_END`, and that one's id."""
        from gigatoken import Tokenizer

        if self._ranks:
            end = 1 << 21  # above any rank that loads
            return Tokenizer.from_tiktoken(self._ranks, "o200k", {_END: end}), end
        plain = tokenizers.Tokenizer(self._library.model)
        plain.pre_tokenizer = self._library.pre_tokenizer
        plain.add_special_tokens([_END])
        return Tokenizer.from_json(plain.to_str()), plain.token_to_id(_END)

    def _agrees(self, texts: pl.Series, joined: bytes, ids: Integers, lengths: Integers) -> bool:
        points = np.frombuffer(joined.decode().encode("utf-32-le"), "<u4")
        new = np.unique(points[~self._seen.take(points)])
        first = self._documents  # another thread may move it on
        self._documents = first + len(texts)
        chosen = np.arange(first, first + len(texts)) % CHECK_ONE_IN == 0
        probes = pl.Series(["".join(map(_PROBE.format, map(chr, new)))])
        found = self._encode(_joined(probes), 1)
        expected = self._own(pl.concat([probes, texts.filter(chosen)]))[0]
        ours = found and np.concatenate([found[0], ids[np.repeat(chosen, lengths)]])
        self._seen[new] = agrees = ours is not None and np.array_equal(ours, expected)
        return agrees


def _joined(texts: pl.Series) -> bytes:
    return bytes(texts.str.join(_END).cast(pl.Binary).item()) + _END.encode()
