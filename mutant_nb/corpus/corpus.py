"""The Corpus type: documents, each with a language."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from itertools import islice
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.languages import choose_languages, language_name
from mutant_nb.corpus.shards import (
    Shard,
    batches,
    byte_lengths,
    compacted,
    gather,
    no_text,
    total_bytes,
)
from mutant_nb.errors import plural
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest

Mask = NDArray[np.bool_]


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

    _shards: Mapping[str, Sequence[Shard]]
    name: str
    parallel: bool = False
    _files: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: What told each language.
    _reasons: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: For held-out text, the `overlap.record` of the corpus that it was taken from.
    cut_from: Mapping[str, Any] = field(default_factory=dict)

    @property
    def languages(self) -> list[str]:
        """The codes of its languages, such as `hin_Deva`, in alphabetical order."""
        return sorted(self._shards)

    @property
    def sizes(self) -> dict[str, int]:
        """Each language's bytes of text."""
        return {code: sum(shard.size for shard in self._shards[code]) for code in self.languages}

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
        if language not in self._shards:
            [language] = choose_languages(language, self.languages)
        return pl.concat([shard.texts() for shard in self._shards[language]] or [no_text()])

    def select(self, languages: Iterable[str]) -> Self:
        """The same corpus with only some of its languages.

        Args:
            languages: A name or a code, or a list of them.

        Example:
            >>> mn.read_corpus("sample/train").select("ta").languages
            ['tam_Taml']
        """
        chosen = choose_languages(languages, self.languages)
        return replace(self, _shards={code: self._shards[code] for code in chosen})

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
        return sum(shard.documents for _, shard in shards(self))

    def __repr__(self) -> str:
        size = plural(len(self), "document")
        return f"<Corpus {self.name!r}: {size} in {', '.join(self.languages)}>"

    def _repr_html_(self) -> str:
        """What was read, and why each part has its language."""

        def some(items: Collection[str]) -> str:
            more = f", and {len(items) - 3:,} more" if len(items) > 3 else ""
            return ", ".join(islice(items, 3)) + more

        def row(tag: str, *cells: str) -> str:
            sides = ["left"] * (len(cells) - 2) + ["right"] * 2
            pairs = zip(sides, map(escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="text-align:{s}">{c}</{tag}>' for s, c in pairs)

        rows = [row("th", "Language", "Code", "Told by", "Files", "Documents", "Bytes")]
        for code, size in self.sizes.items():
            told = [some(facts.get(code, ())) for facts in (self._reasons, self._files)]
            amounts = f"{count_documents(self, code):,}", f"{size:,}"
            rows.append(row("td", language_name(code), code, *told, *amounts))
        title = f"{self.name}: {plural(len(self), 'document')}{', parallel' * self.parallel}"
        return f"<table><caption>{escape(title)}</caption>{''.join(rows)}</table>"


def corpus_of(documents: Mapping[str, pl.Series], name: str) -> Corpus:
    return Corpus(gather(documents.items()), name)


def origin(corpus: Corpus, language: str) -> str:
    """The file that a language came from, for messages."""
    files = corpus._files.get(language, ())
    return next(iter(files)) if len(files) == 1 else f"{language} in {corpus.name}"


def shards(corpus: Corpus) -> list[tuple[str, Shard]]:
    return [(code, shard) for code in corpus.languages for shard in corpus._shards[code]]


def streamed(corpus: Corpus, language: str | None = None) -> Iterator[pl.Series]:
    """The documents of one language or of all, a batch at a time."""
    for code, shard in shards(corpus):
        if language in (None, code):
            yield from batches(shard.texts())


def count_documents(corpus: Corpus, language: str) -> int:
    return sum(shard.documents for shard in corpus._shards[language])


def text_fingerprint(corpus: Corpus, language: str) -> str:
    return digest(b"".join(shard.hashes.tobytes() for shard in corpus._shards[language]))


def filtered(corpus: Corpus, keep: Callable[[Shard], Mask]) -> Corpus:
    """The documents that a mask keeps. A language that loses all of them stays, empty."""
    parts = ((code, compacted(shard.texts().filter(keep(shard)))) for code, shard in shards(corpus))
    return replace(corpus, _shards={code: [] for code in corpus.languages} | gather(parts))


def sample_share(corpus: Corpus, share: float, seed: int) -> Corpus:
    """Each document with this chance, by its hash and the seed, so that order does not matter."""
    # An odd multiplier deals the hashes anew for each seed.
    multiplier = np.random.default_rng(seed).integers(2**63, dtype=np.uint64) * np.uint64(2) + 1
    return filtered(corpus, lambda shard: shard.hashes * multiplier < share * 2.0**64)


def sample_evenly(corpus: Corpus, size: int) -> Corpus:
    """About `size` bytes, as equal among languages as their text allows, chosen by hash."""
    kept, sizes = {}, corpus.sizes
    for done, language in enumerate(sorted(sizes, key=sizes.__getitem__)):
        kept[language] = sample_bytes(corpus, language, size // (len(sizes) - done))
        size -= total_bytes(kept[language])
    return replace(corpus, _shards=gather(kept.items()), parallel=False)


def sample_bytes(corpus: Corpus, language: str, size: int) -> pl.Series:
    """Whole documents that reach `size` bytes. A larger sample holds every smaller one."""
    kept, lengths = pl.DataFrame(), pl.col("length")
    for shard in corpus._shards[language]:
        texts = shard.texts()
        rows = pl.DataFrame({"text": texts, "hash": shard.hashes, "length": byte_lengths(texts)})
        kept = pl.concat([kept, rows], how="diagonal").sort("hash", maintain_order=True)
        kept = kept.filter(lengths.cum_sum() - lengths < size)
        kept = kept.with_columns(compacted(kept["text"]))
    return kept["text"] if kept.width else no_text()
