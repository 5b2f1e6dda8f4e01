"""Text in pieces of a few megabytes, which wait on disk once a corpus is large."""

import hashlib
import io
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.limits import ROW_BYTES

BATCH_BYTES = 500_000  # small enough for native code to return, and see Ctrl-C, within a second
SHARD_BYTES = 8_000_000
IN_MEMORY_BYTES = 64_000_000  # of one corpus
_WAITING_BYTES = 32_000_000  # in shards that are not yet full, however many languages there are


def byte_lengths(texts: pl.Series) -> pl.Series:
    return texts.str.len_bytes().cast(pl.Int64)


def total_bytes(texts: pl.Series) -> int:
    return int(byte_lengths(texts).sum())


def batches(texts: pl.Series, size: int = 0) -> Iterator[pl.Series]:
    """Consecutive documents, about `size` bytes at a time; by default, `BATCH_BYTES`."""
    start, size = 0, size or BATCH_BYTES
    for length in (byte_lengths(texts).cum_sum() // size).rle().struct.field("len"):
        yield texts.slice(start, length)
        start += length


def utf8(texts: pl.Series) -> tuple[bytes, NDArray[np.int64]]:
    """All the texts' bytes in a row, and the position at which each ends."""
    data = texts.str.join("").cast(pl.Binary).item()
    return data, np.cumsum(texts.str.len_bytes().to_numpy(), dtype=np.int64)


def slices(data: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> pl.Series:
    """These parts of UTF-8 text, with no Python object for each."""
    if not len(starts):
        return pl.Series([], dtype=pl.String)
    spans = pl.DataFrame({"start": starts, "length": ends - starts})
    parts = pl.lit(data).bin.slice(pl.col("start"), pl.col("length"))
    return spans.select(parts.cast(pl.String)).to_series()


def cut_at(data: bytes, ends: NDArray[np.int64]) -> pl.Series:
    """The inverse of `utf8`."""
    return slices(data, ends - np.diff(ends, prepend=0), ends)


def compacted(texts: pl.Series) -> pl.Series:
    """The same texts in bytes of their own: Polars' strings keep alive all that they came from."""
    parts = [no_text()]
    for data, ends in map(utf8, batches(texts, SHARD_BYTES)):
        parts.append(cut_at(data, ends))
    return pl.concat(parts).alias(texts.name)


def document_hashes(texts: pl.Series) -> NDArray[np.uint64]:
    """64 bits a document. Polars' own hash may change between versions; this one cannot."""
    documents = texts.cast(pl.Binary).to_list()
    hashes = [hashlib.blake2b(text, digest_size=8).digest() for text in documents]
    return np.frombuffer(b"".join(hashes), dtype="<u8")


class _Spool:
    """A file with no name, which the system removes even if this process is killed."""

    def __init__(self) -> None:
        try:  # the usual temporary folder may itself be memory
            cached().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cached())  # noqa: SIM115
        except OSError:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, texts: pl.Series) -> tuple[int, int]:
        buffer = io.BytesIO()
        texts.to_frame().write_ipc(buffer, compression="uncompressed")
        with self._lock:
            return self._file.seek(0, io.SEEK_END), self._file.write(buffer.getbuffer())

    def get(self, start: int, length: int) -> pl.Series:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(length)
        return pl.read_ipc(data).to_series()


class Shard:
    """Consecutive documents of one language."""

    def __init__(self, texts: pl.Series, spool: _Spool | None = None) -> None:
        lengths = byte_lengths(texts).to_numpy()
        self.documents, self.size = len(texts), int(lengths.sum())
        self.longest = int(lengths.max(initial=0))
        self._texts = texts.alias("text")
        self._stored = spool and (spool, *spool.put(self._texts))
        if spool:
            self._texts = no_text()

    def texts(self) -> pl.Series:
        return self._stored[0].get(*self._stored[1:]) if self._stored else self._texts

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        return document_hashes(self.texts())

    def __reduce__(self) -> tuple[type["Shard"], tuple[pl.Series]]:
        """Another process gets the text itself, so workers need no shared disk."""
        return Shard, (self.texts(),)


def no_text() -> pl.Series:
    return pl.Series("text", [], pl.String)


def gather(parts: Iterable[tuple[str, pl.Series]]) -> dict[str, list[Shard]]:
    """Runs of documents, each with its language, as each language's shards."""
    shards: dict[str, list[Shard]] = {}

    def runs() -> Iterator[tuple[str, pl.Series]]:
        waiting: dict[str, list[pl.Series]] = defaultdict(list)
        sizes: dict[str, float] = defaultdict(int)
        for language, texts in parts:
            shards.setdefault(language, [])
            is_small = 0 < _memory(texts) < SHARD_BYTES // 2
            for batch in [texts] if is_small else batches(texts, SHARD_BYTES // 4):
                waiting[language].append(batch)
                sizes[language] += _memory(batch)
                if sizes[language] >= SHARD_BYTES or sum(sizes.values()) > _WAITING_BYTES:
                    del sizes[fullest := max(sizes, key=sizes.__getitem__)]
                    yield fullest, pl.concat(waiting.pop(fullest), rechunk=True)
        yield from ((code, pl.concat(rest, rechunk=True)) for code, rest in waiting.items())

    held, spool, written = 0.0, None, None
    with ThreadPoolExecutor(1) as writer:  # it starts only once there is something to write
        for language, texts in runs():
            if (held := held + _memory(texts)) <= IN_MEMORY_BYTES:
                shards[language].append(Shard(texts))
                continue
            if written:  # one at a time, so that none pile up
                written.result()
            spool = spool or _Spool()
            written = writer.submit(_add_shard, shards[language], texts, spool)
    if written:
        written.result()
    return shards


def _add_shard(shards: list[Shard], texts: pl.Series, spool: _Spool) -> None:
    shards.append(Shard(texts, spool))


def _memory(texts: pl.Series) -> float:
    return texts.estimated_size() + ROW_BYTES * len(texts)
