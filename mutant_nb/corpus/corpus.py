"""The Corpus type: documents, each with a language, which wait on disk once they are many."""

import hashlib
import io
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.languages import choose_languages, language_name
from mutant_nb.errors import plural
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.tables import html_table
from mutant_nb.runtime.text import ROW_BYTES

BATCH_BYTES = 500_000  # small enough for native code to return, and see Ctrl-C, within a second
CHUNK_BYTES = 8_000_000
IN_MEMORY_BYTES = 64_000_000  # of one corpus
_WAITING_BYTES = 32_000_000  # in chunks that are not yet full, however many languages there are
_WORTH_ARROW = 100_000  # texts; importing it takes a tenth of a second, and 40 MB

Mask = NDArray[np.bool_]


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
    if len(ends) < _WORTH_ARROW:
        return slices(data, ends - np.diff(ends, prepend=0), ends)
    import pyarrow as pa  # it takes the bytes as they lie, where Polars copies each part

    bounds = pa.py_buffer(np.append(0, ends).astype(np.int64))
    return pl.Series(pa.LargeStringArray.from_buffers(len(ends), bounds, pa.py_buffer(data)))


def compacted(texts: pl.Series) -> pl.Series:
    """The same texts in bytes of their own: Polars' strings keep alive all that they came from."""
    parts = [no_text()]
    for data, ends in map(utf8, batches(texts, CHUNK_BYTES)):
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


class Chunk:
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

    def __reduce__(self) -> tuple[type["Chunk"], tuple[pl.Series]]:
        """Another process gets the text itself, so workers need no shared disk."""
        return Chunk, (self.texts(),)


def no_text() -> pl.Series:
    return pl.Series("text", [], pl.String)


def gather(parts: Iterable[tuple[str, pl.Series]]) -> dict[str, list[Chunk]]:
    """Runs of documents, each with its language, as each language's chunks."""
    chunks: dict[str, list[Chunk]] = {}

    def runs() -> Iterator[tuple[str, pl.Series]]:
        waiting: dict[str, list[pl.Series]] = defaultdict(list)
        sizes: dict[str, float] = defaultdict(int)
        for language, texts in parts:
            chunks.setdefault(language, [])
            is_small = 0 < _memory(texts) < CHUNK_BYTES // 2
            for batch in [texts] if is_small else batches(texts, CHUNK_BYTES // 4):
                waiting[language].append(batch)
                sizes[language] += _memory(batch)
                if sizes[language] >= CHUNK_BYTES or sum(sizes.values()) > _WAITING_BYTES:
                    del sizes[fullest := max(sizes, key=sizes.__getitem__)]
                    yield fullest, pl.concat(waiting.pop(fullest), rechunk=True)
        yield from ((code, pl.concat(rest, rechunk=True)) for code, rest in waiting.items())

    held, spool, written = 0.0, None, None
    with ThreadPoolExecutor(1) as writer:  # it starts only once there is something to write
        for language, texts in runs():
            if (held := held + _memory(texts)) <= IN_MEMORY_BYTES:
                chunks[language].append(Chunk(texts))
                continue
            if written:  # one at a time, so that none pile up
                written.result()
            spool = spool or _Spool()
            written = writer.submit(_add_chunk, chunks[language], texts, spool)
    if written:
        written.result()
    return chunks


def _add_chunk(chunks: list[Chunk], texts: pl.Series, spool: _Spool) -> None:
    chunks.append(Chunk(texts, spool))


def _memory(texts: pl.Series) -> float:
    return texts.estimated_size() + ROW_BYTES * len(texts)


@public
@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Documents by language. Make one with `read_corpus`. Its `len` is the number of documents.

    Attributes:
        name: The `dataset` in results.
        parallel: Whether document i is the same sentence in every language.

    Example:
        >>> corpus = mn.read_corpus("sample/train")
        >>> corpus.sizes
    """

    _chunks: Mapping[str, Sequence[Chunk]]
    name: str
    parallel: bool = False
    #: The files that each language was read from.
    files: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: The names and columns that gave each language.
    told_by: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: For held-out text, the `datasets.record` of the corpus that it was taken from.
    cut_from: Mapping[str, Any] = field(default_factory=dict)
    #: For either side of `hold_out`, the languages that it split, by "documents" or "passages".
    split: Mapping[str, str] = field(default_factory=dict)

    @property
    def languages(self) -> list[str]:
        """The codes of its languages, such as `hin_Deva`, in alphabetical order."""
        return sorted(self._chunks)

    @property
    def sizes(self) -> dict[str, int]:
        """Each language's bytes of text."""
        return {code: sum(chunk.size for chunk in self._chunks[code]) for code in self.languages}

    @property
    def size(self) -> int:
        """The bytes of all its text."""
        return sum(self.sizes.values())

    def texts(self, language: str) -> pl.Series:
        """One language's documents as a Polars Series, in the order read and all in memory.

        Args:
            language: A name or a code.

        Example:
            >>> mn.read_corpus({"hi": ["एक", "दो"]}).texts("Hindi").to_list()
            ['एक', 'दो']
        """
        if language not in self._chunks:
            [language] = choose_languages(language, self.languages)
        return pl.concat([chunk.texts() for chunk in self._chunks[language]] or [no_text()])

    def select(self, languages: Iterable[str]) -> Self:
        """The same corpus with only some of its languages.

        Args:
            languages: A name or a code, or a list of them.

        Example:
            >>> mn.read_corpus("sample/train").select("ta").languages
            ['tam_Taml']
        """
        chosen = choose_languages(languages, self.languages)
        return replace(self, _chunks={code: self._chunks[code] for code in chosen})

    def to_polars(self) -> pl.DataFrame:
        """All the text as a table with the columns `language` and `text`.

        Example:
            >>> mn.read_corpus("sample/train").to_polars().head()
        """
        return pl.concat(
            self.texts(code).to_frame().select(pl.lit(code).alias("language"), "text")
            for code in self.languages
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the languages and their text, whatever files they came from."""
        return digest({code: text_fingerprint(self, code) for code in self.languages})

    def __len__(self) -> int:
        return sum(chunk.documents for _, chunk in chunks(self))

    def __repr__(self) -> str:
        size = plural(len(self), "document")
        return f"<Corpus {self.name!r}: {size} in {', '.join(self.languages)}>"

    def _repr_html_(self) -> str:
        """What was read, and why each part has its language."""

        def some(items: Collection[str]) -> str:
            more = f", and {len(items) - 3:,} more" if len(items) > 3 else ""
            return ", ".join(islice(items, 3)) + more

        rows = []
        for code, size in self.sizes.items():
            told = [some(facts.get(code, ())) for facts in (self.told_by, self.files)]
            amounts = f"{count_documents(self, code):,}", f"{size:,}"
            rows.append([language_name(code), code, *told, *amounts])
        header = ["Language", "Code", "Told by", "Files", "Documents", "Bytes"]
        title = f"{self.name}: {plural(len(self), 'document')}{', parallel' * self.parallel}"
        return html_table(header, rows, [False] * 4 + [True] * 2, title)


def with_chunks(corpus: Corpus, new: Mapping[str, Sequence[Chunk]], **changes: Any) -> Corpus:
    """The same languages with this text. A language that is not in `new` stays, empty."""
    return replace(
        corpus, _chunks={code: new.get(code, []) for code in corpus.languages}, **changes
    )


def corpus_of(documents: Mapping[str, pl.Series], name: str) -> Corpus:
    return Corpus(gather(documents.items()), name)


def origin(corpus: Corpus, language: str) -> str:
    """The file that a language came from, for messages."""
    files = corpus.files.get(language, ())
    return next(iter(files)) if len(files) == 1 else f"{language} in {corpus.name}"


def chunks(corpus: Corpus) -> list[tuple[str, Chunk]]:
    return [(code, chunk) for code in corpus.languages for chunk in corpus._chunks[code]]


def chunks_of(corpus: Corpus, language: str) -> Sequence[Chunk]:
    return corpus._chunks[language]


def streamed(corpus: Corpus, language: str | None = None) -> Iterator[pl.Series]:
    """The documents of one language or of all, a batch at a time."""
    for code, chunk in chunks(corpus):
        if language in (None, code):
            yield from batches(chunk.texts())


def count_documents(corpus: Corpus, language: str) -> int:
    return sum(chunk.documents for chunk in corpus._chunks[language])


def text_fingerprint(corpus: Corpus, language: str) -> str:
    return digest(b"".join(chunk.hashes.tobytes() for chunk in corpus._chunks[language]))


def filtered(corpus: Corpus, keep: Callable[[Chunk], Mask]) -> Corpus:
    """The documents that a mask keeps. A language that loses all of them stays, empty."""
    parts = ((code, compacted(chunk.texts().filter(keep(chunk)))) for code, chunk in chunks(corpus))
    return with_chunks(corpus, gather(parts))


def sample_share(corpus: Corpus, share: float, seed: int) -> Corpus:
    """Each document with this chance, by its hash and the seed, so that order does not matter."""
    # An odd multiplier deals the hashes anew for each seed.
    multiplier = np.random.default_rng(seed).integers(2**63, dtype=np.uint64) * np.uint64(2) + 1
    return filtered(corpus, lambda chunk: chunk.hashes * multiplier < share * 2.0**64)


def sample_evenly(corpus: Corpus, size: int) -> Corpus:
    """About `size` bytes, as equal among languages as their text allows, chosen by hash."""
    kept, sizes = {}, corpus.sizes
    for done, language in enumerate(sorted(sizes, key=sizes.__getitem__)):
        kept[language] = sample_bytes(corpus, language, size // (len(sizes) - done))
        size -= total_bytes(kept[language])
    return replace(corpus, _chunks=gather(kept.items()), parallel=False)


def sample_bytes(corpus: Corpus, language: str, size: int) -> pl.Series:
    """Whole documents that reach `size` bytes. A larger sample holds every smaller one."""
    kept, lengths = pl.DataFrame(), pl.col("length")
    for chunk in corpus._chunks[language]:
        texts = chunk.texts()
        rows = pl.DataFrame({"text": texts, "hash": chunk.hashes, "length": byte_lengths(texts)})
        kept = pl.concat([kept, rows], how="diagonal").sort("hash", maintain_order=True)
        kept = kept.filter(lengths.cum_sum() - lengths < size)
        kept = kept.with_columns(compacted(kept["text"]))
    return kept["text"] if kept.width else no_text()
