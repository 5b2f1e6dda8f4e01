"""`read_corpus`: one door for files, folders, tables and strings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, shards
from mutant_nb.corpus.read.assemble import build_corpus
from mutant_nb.corpus.read.evidence import given_language
from mutant_nb.corpus.read.files import find_files, stem_of
from mutant_nb.corpus.read.formats import ReadOptions as ReadOptions
from mutant_nb.corpus.read.objects import take_apart
from mutant_nb.corpus.read.origins import narrowed, read_files
from mutant_nb.corpus.starter import starter_training_text
from mutant_nb.runtime.files import PathLike

Source = PathLike | Iterable[Any] | pl.DataFrame | Mapping[str, Any] | Corpus


def read_corpus(
    source: Source | None = None,
    languages: Iterable[str] | None = None,
    *,
    name: str | None = None,
    parallel: bool | None = None,
    text_column: str | None = None,
    encoding: str = "utf-8",
    skip_bad_lines: bool = False,
    as_language: str | None = None,
) -> Corpus:
    """Read documents by language from files, folders, a glob, a table or `{language: source}`.

    With no source, this is the starter's training text. `as_language` puts all the text in one
    language, whatever its files and columns say; a list or generator of strings needs it.
    `parallel` says whether document i is the same sentence in every language; by default that is
    inferred.
    """
    options = ReadOptions(text_column, encoding, skip_bad_lines, as_language)
    given = None if as_language is None else given_language(as_language)
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    if source is None:
        source, name = starter_training_text(), name or "starter"
    if isinstance(source, Corpus):
        if given:
            own = {given.language: [shard for _, shard in shards(source)]}
            source = Corpus(own, source.name, _reasons={given.language: [given.why]})
        parallel = source.parallel if parallel is None else parallel
        corpus = replace(source, name=name or source.name, parallel=parallel)
    elif isinstance(taken := take_apart(source, options), list):
        found = find_files(taken)
        name = name or "+".join(dict.fromkeys(stem_of(root.absolute()) for root in found.values()))
        sets = all(root.is_dir() and root.absolute().parent.name == "parallel" for root in taken)
        parallel = True if parallel is None and sets else parallel
        parts = read_files(narrowed([found], languages, options)[0], options)
        corpus = build_corpus(parts, name or "corpus", parallel)
    else:
        corpus = build_corpus(taken, name or "corpus", parallel)
    return corpus if languages is None else corpus.select(languages)


def as_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else read_corpus(source)
