"""Which pre-tokens each document has, and how often. Importing this loads Numba.

Counts would not do for `fewest_tokens`, which discounts what a piece saves within one document.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Chunk, chunks, cut_at
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.runtime.jit import compiled, in_place
from mutant_nb.runtime.parallel import in_order, release_freed
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.patterns import normalized
from mutant_nb.tokenizer.scanner import count_distinct
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES, Parts, cut_words
from mutant_nb.training.mix import Mix

Int32s = NDArray[np.int32]


@dataclass(frozen=True)
class Documents:
    #: The distinct ones.
    pretokens: pl.Series
    #: Of each of those, by its script.
    weights: NDArray[np.float64]
    #: For each language, its weight and the rows of its documents: document, pre-token, count.
    languages: Mapping[str, tuple[float, Int32s]]

    @cached_property
    def counts(self) -> NDArray[np.float64]:
        """Of each pre-token, under all the weights."""
        total = np.zeros(len(self.weights))
        for language, counts in self._counts():
            total += self.languages[language][0] * counts
        return total * self.weights

    def _counts(self) -> Iterator[tuple[str, Integers]]:
        for language, (_, rows) in self.languages.items():
            _add_up(rows, counts := np.zeros(len(self.weights), np.int64))
            yield language, counts

    def in_runs(self, size: int | None) -> Iterator[tuple[str, Int32s]]:
        """Each language's rows, in runs of whole documents with about so many."""
        for language, (_, rows) in self.languages.items():
            marks = rows[size::size, 0] if size else ()
            cuts = [bisect_left(rows[:, 0], document) for document in marks]
            yield from ((language, run) for run in np.split(rows, cuts))

    def parts(self) -> Parts | None:
        """Each language's counts. None if a pre-token may have been cut, which they would hide."""
        if (self.pretokens.str.len_chars() == MAX_PRETOKEN_BYTES).any():
            return None
        return ((language, self._table(counts)) for language, counts in self._counts())

    def _table(self, counts: Integers) -> pl.DataFrame:
        used = np.flatnonzero(counts)
        return pl.DataFrame({"pretoken": self.pretokens[used], "count": counts[used]})


def read_documents(mix: Mix, pattern: str, normalizer: str) -> Documents:
    jobs, tables = chunks(mix.corpus), dict[str, list[Int32s]]()
    read = in_order(partial(_read_chunk, pattern, normalizer), (chunk for _, chunk in jobs))
    text, lengths, documents, words = bytearray(), [np.zeros(0, np.int64)], 0, 0
    with progress("Counting pre-tokens", mix.corpus.size, "B") as bar:
        for (language, chunk), (rows, data, ends) in zip(jobs, read, strict=True):
            tables.setdefault(language, []).append(rows + np.array([documents, words, 0], np.int32))
            lengths.append(ends + len(text))
            text += data
            documents, words = documents + chunk.documents, words + len(ends)
            bar.update(chunk.size)
    release_freed()
    found = count_distinct(bytes(text), np.concatenate(lengths))
    del text, lengths
    languages = {}
    for language in list(tables):
        table = np.concatenate(tables.pop(language))
        table[:, 1] = found.places[table[:, 1]]
        languages[language] = mix.by_language.get(language, 1.0), table
    distinct, weights = cut_at(found.data, found.ends), np.ones(len(found.ends))
    if mix.by_script:
        weights *= main_scripts(distinct).replace_strict(mix.by_script, default=1.0).to_numpy()
    return Documents(distinct, weights, languages)


def _read_chunk(pattern: str, normalizer: str, chunk: Chunk) -> tuple[Int32s, bytes, Integers]:
    found = cut_words(normalized(chunk.texts(), normalizer), pattern, MAX_PRETOKEN_BYTES)
    rows = _document_rows(found.text, found.documents, found.bounds, found.parts)
    return rows, found.data, found.ends


@compiled
def _document_rows(words: Int32s, ends: Integers, bounds: Integers, parts: Int32s) -> Int32s:
    """A row for each distinct pre-token of each document: document, pre-token, count."""
    most = found = start = known = 0
    for word in words:
        most += bounds[word + 1] - bounds[word]
    rows, latest = np.empty((most, 3), np.int32), np.empty(len(parts), np.int32)
    for document in range(len(ends)):
        first = found
        for at in range(start, ends[document]):
            for index in range(bounds[words[at]], bounds[words[at] + 1]):
                part = parts[index]
                if part == known or latest[part] < first:  # they are numbered as they first occur
                    rows[found, 0], rows[found, 1], rows[found, 2] = document, part, 0
                    latest[part], found, known = found, found + 1, max(known, part + 1)
                rows[latest[part], 2] += 1
        start = ends[document]
    return rows[:found]


@in_place
def _add_up(rows: Int32s, counts: Integers) -> None:
    for row in range(len(rows)):
        counts[rows[row, 1]] += rows[row, 2]
