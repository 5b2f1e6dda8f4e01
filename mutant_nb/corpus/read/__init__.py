"""`read_corpus`: one door for files, folders, tables and strings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, shards
from mutant_nb.corpus.read.assemble import build_corpus, origins_of, read_files
from mutant_nb.corpus.read.files import find_files, stem_of
from mutant_nb.corpus.read.names import given_language
from mutant_nb.corpus.read.objects import take_apart
from mutant_nb.corpus.read.records import ReadOptions as ReadOptions
from mutant_nb.corpus.starter import starter_training_text
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike

Source = PathLike | Iterable[Any] | pl.DataFrame | Mapping[str, Any] | Corpus


@public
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
    """Read documents by language.

    Files may be plain text with a document on each line, JSON, JSON Lines, CSV, TSV, Parquet,
    Arrow, CoNLL-U or source code, and may be compressed. A document's language comes from a column
    such as `language`, from its file's name or from its folder, and is checked against its script.

    Args:
        source: A file, a folder, a glob or a list of those; a DataFrame or a Hugging Face
            `Dataset`; or `{language: source}`. With none, it reads the starter's training text.
        languages: Keep only these. Each is a name or a code, such as "Hindi", "hi" or "hin_Deva".
        name: The `dataset` in results. The default is the name of the file or folder.
        parallel: Whether document i is the same sentence in every language. By default it is
            only for a table of translations, and for files in `parallel/` or `parallel/<set>/`.
        text_column: The column of a table that holds the text, if it has no usual name.
        encoding: The encoding of every file that has no byte order mark.
        skip_bad_lines: Skip and count unreadable lines, instead of stopping at the first.
        as_language: Put everything in this language, whatever its files and columns say. A plain
            list of strings needs it.

    Returns:
        A `Corpus`. In a notebook it shows what was read, and how each language was recognised.

    Example:
        >>> mn.read_corpus("sample/train", ["hi", "ta"]).languages
        ['hin_Deva', 'tam_Taml']
        >>> mn.read_corpus({"hi": ["एक दो", "तीन"]})
        <Corpus 'corpus': 2 documents in hin_Deva>
    """
    options = ReadOptions(text_column, encoding, skip_bad_lines, as_language)
    given = None if as_language is None else given_language(as_language)
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    if isinstance(source, tuple | list) and any(isinstance(part, Corpus) for part in source):
        raise CorpusError(
            "Give one Corpus, not several things. Unpack a pair, as in kept, dropped = curate(...)."
        )
    if source is None:
        source, name = starter_training_text(), name or "starter"
    if isinstance(source, Corpus):
        if given:
            own = {given.code: [shard for _, shard in shards(source)]}
            source = Corpus(own, source.name, _reasons={given.code: [given.where]})
        parallel = source.parallel if parallel is None else parallel
        corpus = replace(source, name=name or source.name, parallel=parallel)
    elif isinstance(taken := take_apart(source, options), list):
        found = find_files(taken)
        name = name or "+".join(dict.fromkeys(stem_of(root.absolute()) for root in found.values()))
        # The folder says so: `parallel/` or `parallel/<set>/`.
        sets = all("parallel" in path.absolute().parts[-3:-1] for path in found)
        parallel = True if parallel is None and sets else parallel
        if parallel and len(found) > 1:  # a line that one file skips would shift all that follow
            options = replace(options, skip_bad_lines=None)
        parts = read_files(origins_of([found], options, languages)[0], options)
        corpus = build_corpus(parts, name or "corpus", parallel)
    else:
        corpus = build_corpus(taken, name or "corpus", parallel)
    return corpus if languages is None else corpus.select(languages)


def as_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else read_corpus(source)
