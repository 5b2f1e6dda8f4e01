"""`read_corpus`: find the files, name their languages, and gather their documents."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from mutant_nb.corpus import records
from mutant_nb.corpus.corpus import Corpus, count_documents, streamed
from mutant_nb.corpus.decoding import (
    COMPRESSED,
    PART_BYTES,
    BadLines,
    check_encoding,
    read_bytes,
    read_in_parts,
    read_text,
)
from mutant_nb.corpus.files import (
    TABLES,
    as_paths,
    find_files,
    is_source_code,
    kind_of,
    narrowed,
    stem_of,
)
from mutant_nb.corpus.languages import CODE, ENGLISH, label
from mutant_nb.corpus.shards import byte_lengths, gather
from mutant_nb.corpus.starter import starter_training_text
from mutant_nb.errors import CorpusError, notify
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress

Source = PathLike | Iterable[PathLike] | pl.DataFrame | Mapping[str, Iterable[str]] | Corpus

Part = tuple[Path | None, pl.DataFrame]  # labelled documents, and the file that they came from

UNLABELLED = "text"


@dataclass(frozen=True)
class ReadOptions:
    text_column: str | None = None
    encoding: str = "utf-8"
    skip_bad_lines: bool = False


def read_corpus(
    source: Source | None = None,
    languages: Iterable[str] | None = None,
    *,
    name: str | None = None,
    parallel: bool | None = None,
    text_column: str | None = None,
    encoding: str = "utf-8",
    skip_bad_lines: bool = False,
) -> Corpus:
    """Read documents by language from files, folders, a DataFrame or `{language: [text]}`.

    With no source, this is the starter's training text. `parallel` says whether document i is
    the same sentence in every language; by default that is inferred.
    """
    options = ReadOptions(text_column, encoding, skip_bad_lines)
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    if source is None:
        source, name = starter_training_text(), name or "starter"
    if isinstance(source, Corpus):
        parallel = source.parallel if parallel is None else parallel
        corpus = replace(source, name=name or source.name, parallel=parallel)
        return corpus if languages is None else corpus.select(languages)
    tables: Iterable[Part]
    if isinstance(source, pl.DataFrame):
        table = records.from_frame(source, "The DataFrame", text_column)
        tables = [(None, _labelled(table, UNLABELLED))]
    elif isinstance(source, Mapping):
        tables = [(None, _from_mapping(source))]
    else:
        roots = as_paths(source)
        tables = read_files(narrowed([find_files(roots)], languages)[0], options)
        name = name or "+".join(stem_of(root.absolute()) for root in roots)
        if parallel is None and all(_in_parallel_set(root) for root in roots):
            parallel = True
    corpus = build_corpus(tables, name or "corpus", parallel)
    return corpus if languages is None else corpus.select(languages)


def as_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else read_corpus(source)


def build_corpus(tables: Iterable[Part], name: str, parallel: bool | None) -> Corpus:
    """Group labelled documents. A language with only blank ones stays, with no documents."""
    files: dict[str, list[str]] = {}
    filled: dict[str, list[pl.Series]] = {}

    def runs() -> Iterator[tuple[str, pl.Series]]:
        for path, table in tables:
            for (language,), part in table.partition_by("language", as_dict=True).items():
                if path and str(path) not in files.setdefault(language, [])[-1:]:
                    files[language].append(str(path))
                mask = part["text"].str.contains(r"\S").fill_null(False)
                filled.setdefault(language, []).append(mask)
                yield language, part["text"].filter(mask)

    corpus = Corpus(gather(runs()), name, _files=files)
    if not corpus:
        where = ", ".join(sorted({path for paths in files.values() for path in paths})[:3]) or name
        raise CorpusError(f"{where}: no text found. Give at least one line that is not blank.")
    if parallel or (parallel is None and _aligned(corpus)):
        _check_blanks([pl.concat(masks).arg_true() for masks in filled.values()], name)
        return replace(corpus, parallel=True)
    return corpus


def _check_blanks(filled: list[pl.Series], name: str) -> None:
    """Files of equal length with blanks in different places lose their alignment with them."""
    same_length = len({(len(places), places.max()) for places in filled}) == 1
    if same_length and not all(places.equals(filled[0]) for places in filled):
        notify(
            f"{name}: blank lines stand in different places in different languages. If they are "
            "missing translations, the lines no longer pair up: fill them, or drop them in all."
        )


def _aligned(corpus: Corpus) -> bool:
    """Equal counts beside English, unless the lengths show that these are no translations."""
    codes = corpus.languages
    if ENGLISH not in codes or len(codes) < 2 or CODE in codes:
        return False
    if len({count_documents(corpus, code) for code in codes}) > 1:
        return False
    if count_documents(corpus, ENGLISH) < 30:
        return True
    lengths = {code: pl.concat(map(byte_lengths, streamed(corpus, code))) for code in codes}
    english = lengths.pop(ENGLISH)
    with np.errstate(invalid="ignore", divide="ignore"):
        return not any(np.corrcoef(english, other)[0, 1] < 0.4 for other in lengths.values())


def _in_parallel_set(root: Path) -> bool:
    return root.is_dir() and root.absolute().parent.name == "parallel"


def _from_mapping(source: Mapping[str, Iterable[str]]) -> pl.DataFrame:
    tables = [records.records_table([])]
    for language, texts in source.items():
        try:
            column = pl.Series("text", [texts] if isinstance(texts, str) else list(texts))
            if column.dtype not in (pl.String, pl.Null):
                raise TypeError
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            raise CorpusError(
                f"The text of {language!r} must be a list of strings, with no lone surrogates."
            ) from None
        table = records.from_frame(column.to_frame(), language, None)
        tables.append(_labelled(table, label(str(language))))
    return pl.concat(tables)


def _labelled(table: pl.DataFrame, fallback: str) -> pl.DataFrame:
    """Replace each row's language by its code, or by `fallback` where the row names none."""
    if table.is_empty():
        return records.records_table([(fallback, "")])
    # In a file of code, `lang` is Python or Go: `go` and `c` are not natural languages there.
    names = [] if fallback == CODE else table["language"].drop_nulls().unique().to_list()
    codes = {name: label(name) or fallback for name in names}
    return table.with_columns(
        pl.col("language").replace_strict(codes, default=fallback, return_dtype=pl.String)
    )


def read_files(found: Mapping[Path, str], options: ReadOptions) -> Iterator[Part]:
    """Each file's documents with their language."""
    check_encoding(options.encoding)

    def read(path: Path) -> Iterable[Part]:
        parts = ((path, _labelled(table, found[path])) for table in _read_file(path, options))
        # Small files are read side by side; a large one only as its parts are asked for.
        expansion = 8 if path.suffix.lower() in (*COMPRESSED, ".parquet") else 1
        return (
            list(parts)
            if path.is_file() and path.stat().st_size * expansion < 2 * PART_BYTES
            else parts
        )

    with progress("Reading", len(found), "file") as bar:
        for parts in in_order(read, found, local=True, threads=4):
            yield from parts
            bar.update()


def _read_file(path: Path, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Files of lines come a part at a time; the others whole."""
    kind, column, bad = kind_of(path), options.text_column, BadLines(path, options.skip_bad_lines)
    if kind == ".parquet":
        yield records.from_parquet(path, column)
    elif kind in (".csv", ".tsv"):
        yield records.from_delimited(
            read_text(path, options.encoding, bad), kind == ".tsv", column, bad
        )
    elif kind in TABLES:
        by_line = records.is_json_lines(read_bytes(path, head_only=True)[0])
        for text in (
            read_in_parts(path, options.encoding, bad)
            if by_line
            else [read_text(path, options.encoding, bad)]
        ):
            yield records.from_json(text, kind != ".json", column, bad)
    elif is_source_code(path):
        text = read_text(path, options.encoding, bad).rstrip("\n") + "\n"
        yield records.from_frame(pl.DataFrame({"text": [text]}), path, None)
    else:
        for text in read_in_parts(path, options.encoding, bad):
            # Only `\n` ends a line: `splitlines` would also break at U+2028, U+0085 and form feeds.
            lines = pl.Series("text", [text.removesuffix("\n")]).str.split("\n").explode()
            yield records.from_frame(lines.to_frame(), path, None)
    bad.tell()
