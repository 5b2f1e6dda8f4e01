"""Byte-level BPE through `gigatoken`, for as long as it agrees with the tokenizer's own library."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.errors import notify
from mutant_nb.tokenizer.backend import Encoded, Integers

CHECK_ONE_IN = 100  # documents
# Two encoders most often differ on what class a rare character is in. These contexts show it.
_PROBE = "a{0}b A{0}B{0} {0}{0}1{0}1 .{0}. {0}\n{0}'s"


class FastEncoder:
    """Each batch is spot-checked, and each character is tried when it first occurs."""

    def __init__(self, model: Callable[[], bytes], own: Callable[[pl.Series], Encoded]) -> None:
        self._model, self._own = model, own
        self._library: Any = None
        self._usable, self._lock = True, threading.Lock()
        self._seen = np.zeros(0x110000, bool)

    def encode(self, texts: pl.Series) -> Encoded:
        if self._usable and (found := self._encode(texts)):
            if self._agrees(texts, *found):
                return found
            if self._usable:
                self._usable = False
                notify("The fast encoder differs from the tokenizer's own, which is used instead.")
        return self._own(texts)

    def _encode(self, texts: pl.Series) -> Encoded | None:
        import awkward
        import gigatoken

        documents = texts.cast(pl.Binary).to_list()
        try:
            with self._lock:
                self._library = self._library or gigatoken.Tokenizer.from_json(self._model())
                rows = self._library.encode_batch(documents, parallel=False)
        except BaseException as error:  # a pattern that it lacks; a Rust panic is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            self._usable = False
            return None
        flat, lengths = (awkward.to_numpy(a) for a in (awkward.flatten(rows), awkward.num(rows)))
        return flat.astype(np.int64), lengths.astype(np.int64)

    def _agrees(self, texts: pl.Series, ids: Integers, lengths: Integers) -> bool:
        points = np.frombuffer(texts.str.join("").item().encode("utf-32-le"), "<u4")
        if len(new := np.unique(points[~self._seen.take(points)])):
            probes = pl.Series([_PROBE.format(chr(point)) for point in new])
            ours = self._encode(probes)
            if not ours or not np.array_equal(ours[0], self._own(probes)[0]):
                return False
            self._seen[new] = True
        chosen = np.arange(len(texts)) % CHECK_ONE_IN == 0
        return np.array_equal(ids[np.repeat(chosen, lengths)], self._own(texts.filter(chosen))[0])
