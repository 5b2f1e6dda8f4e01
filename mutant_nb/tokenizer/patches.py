"""Entropy patches: runs of bytes that start where the next byte is hard to predict."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, streamed
from mutant_nb.errors import check_format
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import parse_json
from mutant_nb.tokenizer.segmenter import BLANK_BYTES, Cuts, Integers, Segmenter

FILE_NAME = "patches.json"
FORMAT_VERSION = 1
MAX_ORDER = 6  # a context and its next byte fit in 64 bits


def _byte_contexts(texts: pl.Series, order: int) -> tuple[Integers, list[Integers]]:
    """All bytes in a row, and for each length up to `order`, the context before each byte.

    A context is its bytes after a leading 1, as a number; 0 where the document is too short.
    """
    data = np.frombuffer("".join(texts.to_list()).encode(), np.uint8).astype(np.int64)
    sizes = texts.str.len_bytes().to_numpy().astype(np.int64)
    position = np.arange(len(data)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    contexts, before = [], np.zeros_like(data)
    for length in range(order + 1):
        contexts.append(np.where(position >= length, before | 1 << 8 * length, 0))
        before |= np.roll(data, length + 1) << 8 * length
    return data, contexts


def surprising_contexts(
    corpus: Corpus, order: int, smoothing: float, threshold: float, min_count: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """The contexts of a text, sorted, and whether the next byte's entropy is over the threshold."""
    count = pl.col("count")
    parts: list[pl.DataFrame] = []
    with progress("Counting bytes", corpus.size, "B") as bar:
        for batch in streamed(corpus):
            data, contexts = _byte_contexts(batch, order)
            keys = np.concatenate([(c << 8 | data)[c > 0] for c in contexts])
            parts.append(pl.Series("key", keys).value_counts().cast(pl.Int64))
            if len(parts) > 32:
                parts = [pl.concat(parts).group_by("key").agg(count.sum())]
            bar.update(len(data))
    seen = pl.concat(parts).group_by("key").agg(count.sum()).sort("key")

    total = count.sum() + 256 * smoothing
    p, unseen = (count + smoothing) / total, smoothing / total
    entropy = -(p * p.log(2)).sum() - (256 - pl.len()) * unseen * unseen.log(2)
    model = seen.group_by(context=pl.col("key") // 256).agg(count.sum(), bits=entropy)
    # The stored contexts chain into text, so the rare ones would give away a password.
    is_empty = pl.col("context") == 1
    model = model.filter((count >= min_count) | is_empty).sort("context")
    return model["context"].to_numpy(), (model["bits"] > threshold).to_numpy()


class PatchBackend(Segmenter):
    implies_spaces = False

    def __init__(
        self,
        contexts: Integers,
        surprising: NDArray[np.bool_],
        order: int,
        min_length: int,
        max_length: int,
    ) -> None:
        """`contexts` are those seen in training, sorted; after `surprising` ones a patch starts."""
        self._contexts, self._surprising = contexts, surprising
        self._limits = {"order": order, "min_length": min_length, "max_length": max_length}

    @classmethod
    def from_json(cls, path: Path, data: bytes) -> "PatchBackend":
        stored = parse_json(data)
        check_format(path, stored["entropy_patches"], FORMAT_VERSION)
        contexts = np.array(stored["contexts"], np.int64)
        surprising = np.array(stored["surprising"], bool)
        order, low, high = (int(stored[key]) for key in ("order", "min_length", "max_length"))
        paired = contexts.ndim == 1 and contexts.shape == surprising.shape and len(contexts) > 0
        in_range = 0 <= order <= MAX_ORDER and 1 <= low <= high < 2**31
        if not (paired and in_range and np.all(contexts[:-1] < contexts[1:])):
            raise ValueError("its parts do not agree")
        return cls(contexts, surprising, order, low, high)

    def files(self) -> dict[str, bytes]:
        model = {"contexts": self._contexts, "surprising": self._surprising.astype(int)}
        stored = {"entropy_patches": FORMAT_VERSION, **self._limits}
        stored |= {key: values.tolist() for key, values in model.items()}
        return {FILE_NAME: json.dumps(stored, separators=(",", ":")).encode()}

    def normalize(self, texts: pl.Series) -> pl.Series:
        return texts

    def _ends(self, texts: pl.Series) -> tuple[Integers, Integers, Integers]:
        """All bytes in a row, where each patch ends, and where each document does."""
        data, contexts = _byte_contexts(texts, self._limits["order"])
        surprising = np.zeros(len(data), bool)
        for context in contexts:  # the longest context seen has the last word
            index = np.searchsorted(self._contexts, context).clip(max=len(self._contexts) - 1)
            surprising = np.where(
                self._contexts[index] == context, self._surprising[index], surprising
            )
        documents = np.cumsum(texts.str.len_bytes().to_numpy(), dtype=np.int64)
        limits = self._limits["min_length"], self._limits["max_length"]
        return data, _compiled_ends()(surprising, documents, *limits), documents

    def cut(self, texts: pl.Series) -> Cuts:
        data, ends, documents = self._ends(texts)
        blanks = np.diff(np.cumsum(np.isin(data, list(BLANK_BYTES)))[ends - 1], prepend=0)
        spelled = np.diff(ends, prepend=0) - blanks
        return Cuts(np.searchsorted(documents, ends), spelled, spelled, blanks, ids=None)

    def spell(self, text: str) -> list[bytes]:
        ends, data = self._ends(pl.Series([text]))[1].tolist(), text.encode()
        return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@cache
def _compiled_ends() -> Callable[..., Integers]:
    from mutant_nb.runtime.jit import compiled  # loads Numba

    return compiled(_patch_ends)


def _patch_ends(
    surprising: NDArray[np.bool_], documents: Integers, min_length: int, max_length: int
) -> Integers:
    ends = np.empty(len(surprising), np.int64)
    found = start = 0
    for stop in documents:
        for end in range(start + 1, stop + 1):
            length = end - start
            if end == stop or length == max_length or (length >= min_length and surprising[end]):
                ends[found], found, start = end, found + 1, end
    return ends[:found]
