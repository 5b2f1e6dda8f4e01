"""Sources that are Python objects: frames, data sets, dictionaries, and strings or records."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import CODE, label, language_code, nearest_language
from mutant_nb.corpus.read.assemble import Origin, Part, column_names, origins_of, read_files
from mutant_nb.corpus.read.files import as_paths, find_files, is_path
from mutant_nb.corpus.read.formats import from_arrow
from mutant_nb.corpus.read.names import SPLITS, Name, cell_names, given_language
from mutant_nb.corpus.read.records import (
    BESIDE,
    TEXT,
    USUAL,
    Documents,
    Reading,
    ReadOptions,
    find,
    from_columns,
    from_frames,
    from_records,
    without_ids,
)
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.text import BadLines

_ROWS_AT_ONCE = 1000


def take_apart(
    source: Any, options: ReadOptions, key: str | None = None
) -> list[Path] | Iterator[Part]:
    """The paths that a source names, or else its documents. `key` is its name in a dictionary."""
    place = f"The {type(source).__name__}" if key is None else f"The text of {key!r}"
    reading = Reading(BadLines(place, options.skip_bad_lines), options.text_column)
    names = column_names(options)
    if _is_table(source):
        config = getattr(getattr(source, "_info", None), "config_name", None) or ""
        for part in filter(language_code, config.split(".")):
            names += cell_names(part, None, "the configuration")
        tables = _from_table(source, reading)
    elif isinstance(source, Mapping):
        if not _is_columns(source, reading):
            return _by_key(source, options)
        tables = from_columns(source, reading)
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
        tables = from_records(enumerate(chain(top, rest), 1), reading, "item")
    else:
        raise CorpusError(
            f"Cannot read a corpus from {type(source).__name__}. Give paths, a Polars or pandas "
            "DataFrame, a Hugging Face Dataset or {language: [text, ...]}."
        )

    def told() -> Iterator[Documents]:
        yield from tables
        reading.bad.tell()

    given = None if options.as_language is None else given_language(options.as_language)
    return iter([(_keyed(Origin(place, names, "text", given), key), told())])


def _keyed(origin: Origin, key: str | None) -> Origin:
    if key is None or origin.given:
        return origin
    if language_code(key) == CODE or not (language_code(key) or nearest_language(key)):
        # a label that the user chose
        return replace(origin, given=Name(label(key), f"the key {key!r}"))
    return replace(origin, names=cell_names(key, None, "the key") + origin.names)


def _is_columns(source: Mapping[Any, Any], reading: Reading) -> bool:
    """Whether a dictionary is one table. Otherwise each key is a language or a label."""
    if len(source) < 2 or any(_is_table(v) or isinstance(v, os.PathLike) for v in source.values()):
        return False
    if reading.asked or find(source, BESIDE["language"]):
        return True
    text = find(source, TEXT)
    return text is not None and all(key == text or find([key], USUAL) for key in source)


def _by_key(source: Mapping[Any, Any], options: ReadOptions) -> Iterator[Part]:
    if _is(source, "datasets", "DatasetDict", "IterableDatasetDict") and set(source) <= SPLITS:
        if len(source) > 1:
            raise CorpusError(f"The splits must stay apart. Read one, as in [{min(source)!r}].")
        source = dict.fromkeys([None], *source.values())
    for name, value in without_ids(source).items():
        key = None if name is None else str(name)
        if isinstance(parts := take_apart(value, options, key), list):
            origins = origins_of([find_files(parts)], options)[0]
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


def _from_table(source: Any, reading: Reading) -> Iterator[Documents]:
    if isinstance(source, pl.DataFrame):
        return from_frames([source], reading.columns(source.columns), reading)
    if _is(source, "pandas", "DataFrame"):
        return from_records(enumerate(_pandas_rows(source), 1), reading, "row")
    if _is(source, "pyarrow", "Table"):
        return from_arrow([source], reading)
    if not source.features:  # a stream whose columns are known only from its rows
        return from_records(enumerate(source.with_format(None), 1), reading, "row")
    source = source.select_columns(list(reading.columns(list(source.features)).values()))
    return from_arrow(source.with_format("arrow").iter(_ROWS_AT_ONCE), reading)


def _pandas_rows(frame: Any) -> Iterable[object]:
    """Through Python's own values, since a column of objects need not convert to Arrow."""
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _ROWS_AT_ONCE].astype(object)
        for row in rows.where(rows.notna(), None).to_dict("records"):
            # pandas reads a list from Parquet as an array.
            yield {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()}
