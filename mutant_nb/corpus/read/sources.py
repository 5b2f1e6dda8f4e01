"""Documents by where they came from: their column `source`, or else their file."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.read.assemble import Part, build_corpus, origins_of, read_files
from mutant_nb.corpus.read.files import find_files
from mutant_nb.corpus.read.records import ReadOptions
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
    for origin, tables in read_files(origins_of([found], options, languages)[0], options, True):
        name, start = Path(origin.place).absolute().relative_to(above).as_posix(), 0
        kept = []
        for table in tables:
            own = (
                pl.col("source").replace("", None) if "source" in table else pl.lit(None, pl.String)
            )
            kept.append(
                table.with_columns(source=own.fill_null(name)).gather_every(one_in, -start % one_in)
            )
            start += table.height
        is_few = len({source for table in kept for source in table["source"].unique()}) <= _MOST
        for table in kept:
            groups = table.partition_by("source", as_dict=True) if is_few else {(name,): table}
            for (source,), rows in groups.items():
                parts[source].append((origin, [rows]))
    corpora = {}
    with collected_notices():  # whoever read this text whole was told already
        for name, listed in parts.items():
            with suppress(CorpusError):  # only blanks
                corpora[name] = build_corpus(listed, name, False)
    return corpora
