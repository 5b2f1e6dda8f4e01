"""Sources that are Python objects: frames, data sets, dictionaries, and strings or records."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import CODE, label, language_code, nearest_language
from mutant_nb.corpus.read import arrow, records
from mutant_nb.corpus.read.clues import SPLITS, clue_in
from mutant_nb.corpus.read.evidence import Verdict, column_clues, given_language
from mutant_nb.corpus.read.files import as_paths, find_files, is_path
from mutant_nb.corpus.read.formats import ReadOptions
from mutant_nb.corpus.read.origins import Origin, Part, column_name, origins_of, read_files
from mutant_nb.corpus.read.records import Documents
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.text import BadLines

_ROWS_AT_ONCE = 1000


def take_apart(
    source: Any, options: ReadOptions, key: str | None = None
) -> list[Path] | Iterator[Part]:
    """The paths that a source names, or else its documents. `key` is its name in a dictionary."""
    place = f"The {type(source).__name__}" if key is None else f"The text of {key!r}"
    asked, bad = options.text_column, BadLines(place, options.skip_bad_lines)
    clues = column_name(asked)
    if _is_table(source):
        config = getattr(getattr(source, "_info", None), "config_name", None) or ""
        clues += filter(None, (clue_in(name, "the configuration") for name in config.split(".")))
        tables = _from_table(source, asked, bad)
    elif isinstance(source, Mapping):
        if not (column := _text_column(dict(source), asked)):
            return _by_key(source, options)
        tables = records.from_columns(dict(source), column, bad)
    elif isinstance(source, os.PathLike | str) and (key is None or is_path(source)):
        return as_paths(source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        rest = iter([source] if isinstance(source, str) else source)
        top = list(islice(rest, 20))
        # Among documents, a lone word may happen to be the name of a folder.
        paths = [item for item in top if is_path(item) and (key is None or not str(item).isalpha())]
        texts = options.as_language or key is not None or any(isinstance(i, dict) for i in top)
        if 2 * len(paths) > len(top) or (paths and not texts):
            return as_paths([*top, *rest])
        if top and not texts:
            raise CorpusError(
                f"{top[0]!s:.200}: no such file or folder. Check the path. "
                "If these are texts, give their language with as_language=."
            )
        tables = records.from_records(enumerate(chain(top, rest), 1), asked, bad, "item")
    else:
        raise CorpusError(
            f"Cannot read a corpus from {type(source).__name__}. Give paths, a Polars or pandas "
            "DataFrame, a Hugging Face Dataset or {language: [text, ...]}."
        )

    def told() -> Iterator[Documents]:
        yield from tables
        bad.tell()

    given = None if options.as_language is None else given_language(options.as_language)
    return iter([(_keyed(Origin(place, clues, "text", given), key), told())])


def _keyed(origin: Origin, key: str | None) -> Origin:
    if key is None or origin.given:
        return origin
    if language_code(key) == CODE or not (language_code(key) or nearest_language(key)):
        # a label that the user chose
        return replace(origin, given=Verdict(label(key), f"the key {key!r}"))
    return replace(origin, clues=column_clues(key, None, "the key") + origin.clues)


def _text_column(source: dict[Any, Any], asked: str | None) -> str | None:
    """The key of the text, if this dictionary is one table and not a source for each language."""
    lengths = {len(v) for v in source.values() if isinstance(v, Sized) and not isinstance(v, str)}
    if len(source) < 2 or any(_is_table(v) or isinstance(v, os.PathLike) for v in source.values()):
        return None
    if asked or records.find(source, records.LANGUAGE_COLUMNS):
        return records.as_columns(source, asked)
    column = records.as_columns(source, None) if len(lengths) < 2 else None
    # Any other key may be a label with text of its own, which must not be lost.
    numbered = any(records.is_row_numbers(*item) for item in source.items())
    usual = all(key == column or records.find([key], records.NEVER_TEXT) for key in source)
    return column if numbered or (usual and records.find([column], records.TEXT_COLUMNS)) else None


def _by_key(source: Mapping[Any, Any], options: ReadOptions) -> Iterator[Part]:
    if _is(source, "datasets", "DatasetDict", "IterableDatasetDict") and set(source) <= SPLITS:
        if len(source) > 1:
            raise CorpusError(f"The splits must stay apart. Read one, as in [{min(source)!r}].")
        source = dict.fromkeys([None], *source.values())
    for name, value in source.items():
        key = None if name is None else str(name)
        if len(source) > 1 and records.is_row_numbers(key, value):
            continue
        if isinstance(parts := take_apart(value, options, key), list):
            origins = origins_of(find_files(parts), options)
            parts = read_files([_keyed(origin, key) for origin in origins], options)
        yield from parts


def _is(source: object, module: str, *kinds: str) -> bool:
    """These libraries are not ours to import: whoever holds such an object already has."""
    return any(isinstance(source, getattr(sys.modules.get(module), kind, ())) for kind in kinds)


def _is_table(source: object) -> bool:
    return (
        isinstance(source, pl.DataFrame)
        or _is(source, "pandas", "DataFrame")
        or _is(source, "pyarrow", "Table")
        or _is(source, "datasets", "Dataset", "IterableDataset")
    )


def _from_table(source: Any, asked: str | None, bad: BadLines) -> Iterator[Documents]:
    if isinstance(source, pl.DataFrame):
        textual = [name for name, kind in source.schema.items() if kind == pl.String]
        nested = [name for name, kind in source.schema.items() if kind.is_nested()]
        chosen = records.choose_columns(bad.path, source.columns, asked, textual, nested)
        return records.from_frame(source, chosen, bad)
    if _is(source, "pandas", "DataFrame"):
        return records.from_records(enumerate(_pandas_rows(source), 1), asked, bad, "row")
    if _is(source, "pyarrow", "Table"):
        return arrow.from_batches([source], asked, bad)
    if not source.features:  # a stream whose columns are known only from its rows
        return records.from_records(enumerate(source.with_format(None), 1), asked, bad, "row")
    chosen = arrow.columns_of(source.features.arrow_schema, asked, bad.path)
    source, asked = source.select_columns(list(chosen.values())), chosen["text"]
    return arrow.from_batches(source.with_format("arrow").iter(_ROWS_AT_ONCE), asked, bad)


def _pandas_rows(frame: Any) -> Iterable[object]:
    """Through Python's own values, since a column of objects need not convert to Arrow."""
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _ROWS_AT_ONCE].astype(object)
        for row in rows.where(rows.notna(), None).to_dict("records"):
            # pandas reads a list from Parquet as an array.
            yield {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()}
