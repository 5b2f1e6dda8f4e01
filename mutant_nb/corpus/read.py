"""`read_corpus`: find the files, name their languages, and gather their documents."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from mutant_nb.corpus import records
from mutant_nb.corpus.corpus import Corpus, byte_lengths
from mutant_nb.corpus.decoding import COMPRESSED, BadLines, check_encoding, read_text
from mutant_nb.corpus.languages import CODE, ENGLISH, choose_languages, label, language_code
from mutant_nb.corpus.starter import starter_training_text
from mutant_nb.errors import CorpusError, notify
from mutant_nb.progress import progress
from mutant_nb.storage import PathLike

Source = PathLike | Iterable[PathLike] | pl.DataFrame | Mapping[str, Iterable[str]] | Corpus

UNLABELLED = "text"
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet"}
# Not .ml or .pl: `train.ml` is Malayalam far more often than OCaml.
_SOURCE_CODE = {
    *(".py", ".pyi", ".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".java", ".kt", ".scala", ".go"),
    *(".rs", ".js", ".mjs", ".jsx", ".ts", ".tsx", ".rb", ".php", ".swift", ".lua", ".r", ".jl"),
    *(".hs", ".sh", ".sql", ".css"),
}
_NOT_CORPUS = {
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip"),
    *(".tar", ".pyc", ".ipynb", ".db", ".ini", ".wav", ".mp3"),
    *("readme", "license", "licence", "sources"),
}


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
    files: dict[str, list[str]] = {}
    if source is None:
        source, name = starter_training_text(), name or "starter"
    if isinstance(source, Corpus):
        name, files = name or source.name, {k: list(v) for k, v in source._files.items()}
        parallel = source.parallel if parallel is None else parallel
        source = source.to_polars()
    if isinstance(source, pl.DataFrame):
        table = _labelled(records.from_frame(source, "The DataFrame", text_column), UNLABELLED)
    elif isinstance(source, Mapping):
        table = _from_mapping(source)
    else:
        roots = as_paths(source)
        table, files = read_files(find_files(roots), languages, options)
        name = name or "+".join(_stem(root.absolute()) for root in roots)
        if parallel is None and all(_in_parallel_set(root) for root in roots):
            parallel = True
    corpus = build_corpus(table, name or "corpus", parallel, files)
    return corpus if languages is None else corpus.select(languages)


def as_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else read_corpus(source)


def build_corpus(
    table: pl.DataFrame, name: str, parallel: bool | None, files: Mapping[str, list[str]]
) -> Corpus:
    """Group labelled documents. A language with only blank ones stays, with no documents."""
    documents = {
        str(language): part["text"].filter(part["text"].str.contains(r"\S"))
        for (language,), part in table.partition_by("language", as_dict=True).items()
    }
    if not any(map(len, documents.values())):
        where = ", ".join(sorted({path for paths in files.values() for path in paths})[:3]) or name
        raise CorpusError(f"{where}: no text found. Give at least one line that is not blank.")
    return Corpus(documents, name, _aligned(documents) if parallel is None else parallel, files)


def _aligned(documents: Mapping[str, pl.Series]) -> bool:
    """Equal counts beside English, unless the lengths show that these are no translations."""
    if ENGLISH not in documents or len(documents) < 2 or CODE in documents:
        return False
    lengths = {code: byte_lengths(texts).to_numpy() for code, texts in documents.items()}
    english = lengths.pop(ENGLISH)
    if any(len(other) != len(english) for other in lengths.values()):
        return False
    if len(english) < 30:
        return True
    with np.errstate(invalid="ignore", divide="ignore"):
        return not any(np.corrcoef(english, other)[0, 1] < 0.4 for other in lengths.values())


def _in_parallel_set(root: Path) -> bool:
    return root.is_dir() and root.absolute().parent.name == "parallel"


def as_paths(source: Iterable[PathLike] | PathLike) -> list[Path]:
    items = list(source) if isinstance(source, list | tuple) else source
    if isinstance(items, str | os.PathLike):
        items = [items]
    elif isinstance(items, Iterable) and not hasattr(items, "columns"):
        items = list(items)
    if not isinstance(items, list) or not all(isinstance(p, str | os.PathLike) for p in items):
        raise CorpusError(
            f"Cannot read a corpus from {type(source).__name__}. "
            "Give paths, a Polars DataFrame or {language: [text, ...]}."
        )
    return [Path(item).expanduser() for item in items]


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


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def _kind(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def _stem(path: Path) -> str:
    stem = path.name if path.is_dir() else _uncompressed(path).stem
    return stem.encode(errors="replace").decode()


def find_files(roots: Iterable[Path]) -> dict[Path, str]:
    """Every file to read, with the language that its path gives it."""
    found: dict[Path, str] = {}
    for root in roots:
        if not os.path.exists(root):  # noqa: PTH110 - Path.exists raises on an overlong name
            raise CorpusError(f"{str(root)[:200]}: no such file or folder. Check the path.")
        if not root.is_dir():
            found[root] = _path_label(root, root.parent)
            continue
        if (root / "train").is_dir() and (root / "parallel").is_dir():
            raise CorpusError(
                f"{root}: a data folder, whose training and test text must stay apart. "
                f"Read {root / 'train'} or a set under {root / 'parallel'}."
            )
        visible = _visible_files(root)
        left_out = [p for p in visible if {_kind(p), _stem(p).lower()} & _NOT_CORPUS]
        if left_out:
            names = ", ".join(path.name for path in left_out[:5])
            notify(f"{root}: left out {len(left_out)} files that are not corpus text ({names}).")
        kept = sorted(set(visible) - set(left_out), key=lambda path: path.parts)
        if not kept:
            raise CorpusError(f"{root}: no text files in this folder. Check the path.")
        found |= {path: _path_label(path, root) for path in kept}
    return found


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if folder.resolve() in above:  # a link back up the tree
        return []
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX", "__pycache__", "~$")) or path.name[-1] == "~":
            continue
        files += _visible_files(path, (*above, folder.resolve())) if path.is_dir() else [path]
    return files


def _path_label(path: Path, root: Path) -> str:
    if _kind(path) in _SOURCE_CODE:
        return CODE
    folders = path.relative_to(root).parts[:-1]
    # In `corpus.en-hi.hi`, the last part that is a language names this file's side.
    parts = _stem(path).split(".") + (
        [] if _kind(path) in (*_TABLES, ".txt") else [_kind(path)[1:]]
    )
    names = [*reversed(folders), *reversed(parts), root.absolute().name]
    fallback = _stem(root / folders[0]) if folders else _stem(path)
    return next(filter(None, map(language_code, names)), fallback)


def read_files(
    found: Mapping[Path, str], languages: list[str] | None, options: ReadOptions
) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """All documents with their language, and the files behind each language."""
    check_encoding(options.encoding)
    if languages is not None and all(map(language_code, found.values())):
        # Every file is named for its language, so the others need not be opened.
        wanted = choose_languages(languages, sorted(set(found.values())))
        found = {path: code for path, code in found.items() if code in wanted}
    tables = [records.records_table([])]
    files: dict[str, list[str]] = {}
    with progress("Reading", len(found), "file") as bar:
        for path, fallback in found.items():
            tables.append(_labelled(_read_file(path, options), fallback))
            for language in tables[-1]["language"].unique():
                files.setdefault(language, []).append(str(path))
            bar.update()
    return pl.concat(tables), files


def _read_file(path: Path, options: ReadOptions) -> pl.DataFrame:
    kind = _kind(path)
    if kind == ".parquet":
        return records.from_parquet(path, options.text_column)
    bad = BadLines(path, options.skip_bad_lines)
    text = read_text(path, options.encoding, bad)
    if kind in (".csv", ".tsv"):
        table = records.from_delimited(text, kind == ".tsv", options.text_column, bad)
    elif kind in _TABLES:
        table = records.from_json(text, kind != ".json", options.text_column, bad)
    else:
        # Only `\n` ends a line: `splitlines` would also break at U+2028, U+0085 and form feeds.
        lines = [text.rstrip("\n") + "\n"] if kind in _SOURCE_CODE else text.split("\n")
        table = records.from_frame(pl.DataFrame({"text": lines}), path, None)
    bad.tell()
    return table
