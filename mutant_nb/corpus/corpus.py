"""The Corpus type: documents, each with a language."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.languages import choose_languages
from mutant_nb.storage import digest

BATCH_BYTES = 500_000  # small enough for native code to return, and see Ctrl-C, within a second


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Documents by language. Make one with `read_corpus`."""

    _documents: Mapping[str, pl.Series]
    name: str
    parallel: bool = False
    _files: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def languages(self) -> list[str]:
        return sorted(self._documents)

    def texts(self, language: str) -> pl.Series:
        """One language's documents, in the order read."""
        if language not in self._documents:
            [language] = choose_languages(language, self.languages)
        return self._documents[language].alias("text")

    def select(self, languages: Iterable[str]) -> Self:
        """The same corpus with only these languages."""
        chosen = choose_languages(languages, self.languages)
        return replace(self, _documents={code: self._documents[code] for code in chosen})

    def to_polars(self) -> pl.DataFrame:
        """A table with the columns `language` and `text`."""
        return pl.concat(
            self.texts(code).to_frame().select(pl.lit(code).alias("language"), "text")
            for code in self.languages
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the languages and their text, whatever files they came from."""
        return digest({code: text_fingerprint(self.texts(code)) for code in self.languages})

    @property
    def size(self) -> int:
        """The bytes of its text."""
        return sum(map(total_bytes, self._documents.values()))

    def __len__(self) -> int:
        return sum(map(len, self._documents.values()))

    def __repr__(self) -> str:
        return f"<Corpus {self.name!r}: {len(self):,} documents in {', '.join(self.languages)}>"


def origin(corpus: Corpus, language: str) -> str:
    """The file that a language came from, for messages."""
    files = corpus._files.get(language, ())
    return files[0] if len(files) == 1 else f"{language} in {corpus.name}"


def byte_lengths(texts: pl.Series) -> pl.Series:
    return texts.str.len_bytes().cast(pl.Int64)


def total_bytes(texts: pl.Series) -> int:
    return int(byte_lengths(texts).sum())


def batches(texts: pl.Series) -> Iterator[pl.Series]:
    """Consecutive documents, about `BATCH_BYTES` at a time."""
    start = 0
    for length in (byte_lengths(texts).cum_sum() // BATCH_BYTES).rle().struct.field("len"):
        yield texts.slice(start, length)
        start += length


def document_hashes(texts: pl.Series) -> NDArray[np.uint64]:
    """64 bits a document. Polars' own hash may change between versions; this one cannot."""
    hashes = (hashlib.blake2b(text, digest_size=8).digest() for text in texts.cast(pl.Binary))
    return np.frombuffer(b"".join(hashes), dtype="<u8")


def sample_evenly(corpus: Corpus, size: int) -> Corpus:
    """About `size` bytes, as equal among languages as their text allows, chosen by hash."""
    kept = {}
    smallest_first = sorted(corpus.languages, key=lambda code: total_bytes(corpus.texts(code)))
    for done, language in enumerate(smallest_first):
        kept[language] = sample_bytes(corpus.texts(language), size // (len(smallest_first) - done))
        size -= total_bytes(kept[language])
    return replace(corpus, _documents=kept, parallel=False)


def sample_bytes(texts: pl.Series, size: int) -> pl.Series:
    """Whole documents that reach `size` bytes. A larger sample holds every smaller one."""
    shuffled = texts.gather(np.argsort(document_hashes(texts), kind="stable"))
    lengths = byte_lengths(shuffled)
    return shuffled.filter(lengths.cum_sum() - lengths < size)


def text_fingerprint(texts: pl.Series) -> str:
    return digest(document_hashes(texts).tobytes())
