"""Documents by where they came from: their column `source`, or else their file."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.read.assemble import build_corpus
from mutant_nb.corpus.read.files import TABLES, find_files, kind_of
from mutant_nb.corpus.read.formats import ReadOptions, may_name_languages, read_file
from mutant_nb.corpus.read.origins import Part, narrowed, read_files
from mutant_nb.errors import CorpusError, collected_notices
from mutant_nb.runtime.files import PathLike

_MOST = 1_000  # more are the addresses of single documents, and no sources


def as_sources(given: PathLike | Iterable[PathLike] | Mapping[str, Source]) -> dict[str, Corpus]:
    if isinstance(given, Mapping):
        return {name: as_corpus(text) for name, text in given.items()}
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return read_sources([Path(path).expanduser() for path in paths], ReadOptions())


def read_sources(
    paths: list[Path], options: ReadOptions, languages: list[str] | None = None, one_in: int = 1
) -> dict[str, Corpus]:
    """Files that cannot hold any of `languages` are passed over. With `one_in`, only every so
    many documents are kept."""
    found = find_files(paths)
    above = Path(os.path.commonpath([root.absolute().parent for root in found.values()]))
    parts: dict[str, list[Part]] = defaultdict(list)
    for origin, tables in read_files(narrowed([found], languages, options)[0], options):
        path, start = Path(origin.place), 0
        names = _column(path, options)
        for table in tables:
            own = names.slice(start, table.height)
            usual = pl.lit(path.absolute().relative_to(above).as_posix())
            source = (
                pl.lit(own).replace("", None).fill_null(usual)
                if len(own) == table.height
                else usual
            )
            kept = table.with_columns(source=source).gather_every(one_in, -start % one_in)
            for (name,), rows in kept.partition_by("source", as_dict=True).items():
                parts[name].append((origin, [rows]))
            start += table.height
    corpora = {}
    with collected_notices():  # whoever read this text whole was told already
        for name, listed in parts.items():
            with suppress(CorpusError):  # only blanks
                corpora[name] = build_corpus(listed, name, False)
    return corpora


def _column(path: Path, options: ReadOptions) -> pl.Series:
    """Nothing, unless the file is a table with a source for each document."""
    if kind_of(path) not in TABLES and not may_name_languages(path):
        return pl.Series([], dtype=pl.String)
    with suppress(CorpusError), collected_notices():
        tables = list(read_file(path, replace(options, text_column="source")))
        names = pl.concat([table["text"] for table in tables] or [pl.Series([""])])
        texts, is_column = 0, False  # a file of plain text gives its lines for any column
        for table in read_file(path, options):
            is_column |= not names.slice(texts, table.height).equals(table["text"])
            texts += table.height
        if is_column and len(names) == texts and names.n_unique() <= _MOST:
            return names
    return pl.Series([], dtype=pl.String)
