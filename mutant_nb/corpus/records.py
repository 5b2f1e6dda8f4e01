"""Documents from tables: CSV, TSV, JSON, JSON Lines, Parquet and DataFrames."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.decoding import SURROGATE, BadLines, read_bytes
from mutant_nb.corpus.languages import language_code
from mutant_nb.corpus.uniform import read_uniform
from mutant_nb.errors import CorpusError, plural
from mutant_nb.runtime.limits import MAX_READ_DOCUMENT_BYTES, parse_json, parse_parquet

TEXT_COLUMNS = ("text", "sentence", "content", "document", "body", "paragraph", "article")
LANGUAGE_COLUMNS = ("language", "lang")
_NEVER_TEXT = (*LANGUAGE_COLUMNS, "id", "uid", "key", "url", "source", "label", "date", "path")
_WRAPPERS = (
    "data",
    "texts",
    "sentences",
    "documents",
    "lines",
    "train",
    "dev",
    "validation",
    "test",
)
_TITLE_ROWS = 20  # how far down a header is looked for

Record = tuple[str | None, str | None]  # language as written, text


def records_table(records: Iterable[Record]) -> pl.DataFrame:
    schema = {"language": pl.String, "text": pl.String}
    rows = list(records)
    return pl.DataFrame({name: [row[i] for row in rows] for i, name in enumerate(schema)}, schema)


def _within_limit(table: pl.DataFrame, where: object) -> pl.DataFrame:
    sizes = table["text"].str.len_bytes()
    if over := sizes.filter(sizes > MAX_READ_DOCUMENT_BYTES).to_list():
        raise CorpusError(
            f"{where}: a document has {over[0]:,} bytes, over the limit of "
            f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB. Split it into lines."
        )
    return table


def _find(columns: Sequence[str], names: Iterable[str]) -> str | None:
    spelled = {column.strip().lower(): column for column in reversed(columns)}
    return next((spelled[name.lower()] for name in names if name.lower() in spelled), None)


def _text_column(
    where: object, columns: Sequence[str], textual: Sequence[str], asked: str | None
) -> str:
    """The column asked for, one with a usual name, or the only one that holds text."""
    if found := _find(columns, [asked] if asked else TEXT_COLUMNS):
        return found
    others = [column for column in textual if column.strip().lower() not in _NEVER_TEXT]
    if len(others) == 1 and not asked:
        return others[0]
    listed = ", ".join(repr(column[:40]) for column in columns[:30]) or "none"
    raise CorpusError(
        f"{where}: no text column{f' {asked!r}' if asked else ''}. Its columns are: {listed}. "
        "Name one 'text', or pass text_column= (--text-column)."
    )


def from_frame(frame: pl.DataFrame, where: object, text_column: str | None) -> pl.DataFrame:
    textual = [
        name for name, dtype in frame.schema.items() if dtype == pl.String or dtype.is_nested()
    ]
    text = _text_column(where, frame.columns, textual, text_column)
    if frame.schema[text] not in (pl.String, pl.Categorical, pl.Enum, pl.Binary, pl.Null):
        raise CorpusError(
            f"{where}: column {text!r} holds {frame.schema[text]}, not text. "
            "Pass text_column= (--text-column)."
        )
    language = _find(frame.columns, LANGUAGE_COLUMNS)
    try:
        table = frame.select(
            language=(pl.nth(frame.columns.index(language)) if language else pl.lit(None)),
            text=pl.nth(frame.columns.index(text)),
        ).cast(pl.String)
    except pl.exceptions.PolarsError:
        raise CorpusError(
            f"{where}: the text or language column is not UTF-8 text. Store both as strings."
        ) from None
    return _within_limit(table, where)


def from_parquet(path: Path, text_column: str | None) -> pl.DataFrame:
    data = read_bytes(path)[0]
    try:
        frame = parse_parquet(data)
    except ValueError as error:
        raise CorpusError(f"{path}: {error}. Write it again, or as JSON Lines.") from None
    return from_frame(frame, path, text_column)


def from_delimited(text: str, tabs: bool, text_column: str | None, bad: BadLines) -> pl.DataFrame:
    lines = io.StringIO(text, newline="\n").readlines()
    if not text.strip():
        return records_table([])
    csv.field_size_limit(2**31 - 1)
    start, delimiter, header = _header(lines, tabs, text_column)
    position = header.index(_text_column(bad.path, header, [], text_column))
    language = _find(header, LANGUAGE_COLUMNS)
    language_position = header.index(language) if language else len(header)

    # A header typed as `id, text` shows that the space after a delimiter is not text.
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    rows = _rows(lines, start, delimiter=delimiter, skipinitialspace=padded)
    if delimiter == "\t" and any(row is None or _swallows_a_row(row) for _, row in rows):
        # Most TSV has no quoting: there a sentence may simply start with a quotation mark.
        rows = _rows(lines, start, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    records: list[Record] = []
    for number, row in rows:
        if row is None:
            bad.report(number, "a quotation mark is not closed or not doubled", "Mend the quotes.")
        elif not "".join(row).strip() or row == header:
            continue
        elif len(row) <= position or "".join(row[len(header) :]).strip():
            cause = f"{plural(len(row), 'field')} where the header has {len(header)}"
            bad.report(number, cause, f"Put text that holds {delimiter!r} in double quotes.")
        else:
            named = language is not None and language_position < len(row)
            records.append((row[language_position] if named else None, row[position]))
    return _within_limit(records_table(records), bad.path)


def _swallows_a_row(row: list[str]) -> bool:
    return any("\t" in cell.partition("\n")[2].lstrip("\t") and "\n\t" not in cell for cell in row)


def _header(lines: list[str], tabs: bool, text_column: str | None) -> tuple[int, str, list[str]]:
    """The index of the first row of data, the delimiter and the column names."""
    delimiters = "\t,;|" if tabs else ",;\t|"
    candidates = [
        (index + 1, delimiter, next(csv.reader([line], delimiter=delimiter)))
        for index, line in enumerate(lines[:_TITLE_ROWS])
        if line.strip()
        for delimiter in delimiters
    ]
    names = [text_column] if text_column else TEXT_COLUMNS
    named = [candidate for candidate in candidates if _find(candidate[2], names)]
    if named:
        # A title can hold the word "text", too. Then the true header is the next line.
        start, _, first = named[0]
        below = next((c[0] for c in candidates if c[0] > start), None)
        wider = [c for c in named if c[0] == below and len(c[2]) >= max(2, len(first))]
        return wider[0] if wider and not _find(first, LANGUAGE_COLUMNS) else named[0]
    return max(candidates[: len(delimiters)], key=lambda c: len(c[2]), default=(0, ",", []))


def _rows(lines: list[str], start: int, **dialect: Any) -> list[tuple[int, list[str] | None]]:
    """Each row with its line number; None for a line at which the quoting breaks."""
    rows: list[tuple[int, list[str] | None]] = []
    while start < len(lines):
        rest = (lines[index] for index in range(start, len(lines)))
        reader = csv.reader(rest, strict=True, **dialect)
        done = 0
        try:
            for row in reader:
                rows.append((start + done + 1, row))
                done = reader.line_num
        except csv.Error:
            rows.append((start + done + 1, None))
        start += done + 1
    return rows


def from_json(text: str, by_line: bool, text_column: str | None, bad: BadLines) -> pl.DataFrame:
    """JSON Lines, a list of records or strings, or an object of such lists. Either extension."""
    return _within_limit(_json_table(text, by_line, text_column, bad), bad.path)


def is_json_lines(head: bytes) -> bool:
    """Whether a file starts with a record or string that ends on its first line, and goes on."""
    first, _, rest = head.decode("utf-8-sig", errors="replace").lstrip().partition("\n")
    return bool(rest.strip()) and isinstance(_parse(first), dict | str)


def _json_table(text: str, by_line: bool, text_column: str | None, bad: BadLines) -> pl.DataFrame:
    every = pl.Series([text]).str.split("\n").explode()
    lines = every.filter(every.str.contains(r"[^\s\x1c-\x1f]"))
    if len(lines) > 1 and isinstance(first := _parse(lines[0]), dict | str):
        by_line = True
        if isinstance(first, dict) and (table := _uniform(lines, first, text_column)) is not None:
            return table
    elif not isinstance(whole := _parse(text), Exception):
        return _from_document(whole, text_column, bad)
    elif len(lines) and not by_line:
        number = getattr(whole, "lineno", 1)
        raise CorpusError(
            f"{bad.path}, line {number}: not valid JSON ({_cause(whole)}). Mend it, or save it as "
            ".jsonl with one record a line, where bad lines can be skipped."
        )
    values = []
    for number, line in enumerate(every, 1):
        if not line or line.isspace():
            continue
        if isinstance(value := _parse(line), Exception):
            bad.report(number, f"not valid JSON ({_cause(value)})", "Mend the line.")
        else:
            values.append((number, value))
    return _from_values(values, "line", text_column, bad)


def _uniform(
    lines: pl.Series, first: dict[str, object], text_column: str | None
) -> pl.DataFrame | None:
    keys = list(first)
    if not (text := _find(keys, [text_column] if text_column else TEXT_COLUMNS)):
        return None
    language = _find(keys, LANGUAGE_COLUMNS)
    table = read_uniform(lines, keys, {"text": text} | ({"language": language} if language else {}))
    if table is None:
        return None
    return table.select(
        "language" if language else pl.lit(None, pl.String).alias("language"), "text"
    )


def _parse(text: str) -> object:
    try:
        return parse_json(text)
    except ValueError as error:
        return error


def _cause(error: Exception) -> str:
    return str(getattr(error, "msg", error))


def _from_document(value: object, text_column: str | None, bad: BadLines) -> pl.DataFrame:
    if isinstance(value, list):
        return _from_values(list(enumerate(value, 1)), "record", text_column, bad)
    if isinstance(value, dict):
        column = _find(list(value), [text_column] if text_column else TEXT_COLUMNS)
        lists = {key: item for key, item in value.items() if isinstance(item, list)}
        if column in lists:  # a table stored by column
            single = {key: item for key, item in value.items() if key not in lists}
            rows = [single | dict(zip(lists, r, strict=True)) for r in zip_longest(*lists.values())]
            return _from_document(rows, text_column, bad)
        if any(map(language_code, lists)):  # {"hi": [...], "ta": [...]}
            parts = list(lists.items())
        else:  # {"language": "hi", "data": [...]}
            name = value.get(_find(list(value), LANGUAGE_COLUMNS))
            parts = [
                (name if isinstance(name, str) else None, items)
                for key, items in lists.items()
                if key.lower() in _WRAPPERS or (items and isinstance(items[0], dict))
            ]
        if parts and column is None:
            if any(SURROGATE.search(name or "") for name, _ in parts):
                raise CorpusError(f"{bad.path}: a language's name holds a lone surrogate. Mend it.")
            return pl.concat(
                _from_document(items, text_column, bad).with_columns(
                    pl.col("language").fill_null(pl.lit(name, pl.String))
                )
                for name, items in parts
            )
    return _from_values([(1, value)], "line", text_column, bad)


def _has_surrogate(text: str) -> bool:
    try:  # several times as fast as a search
        text.encode("utf-16-le")
    except UnicodeEncodeError:
        return True
    return False


def _from_values(
    values: list[tuple[int, object]], unit: str, text_column: str | None, bad: BadLines
) -> pl.DataFrame:
    objects = [value for _, value in values if isinstance(value, dict)]
    column = language = None
    if objects:
        columns = list(dict.fromkeys(key for record in objects for key in record))
        textual = [key for key in columns if isinstance(objects[0].get(key), str | list | dict)]
        column = _text_column(bad.path, columns, textual, text_column)
        language = _find(columns, LANGUAGE_COLUMNS)
    records: list[Record] = []
    for number, value in values:
        text, name = value, None
        if isinstance(value, dict):
            text, name = value.get(column, value), value.get(language)
        if text is None:
            continue
        if not isinstance(text, str):
            bad.report(number, f"no text in {column or 'text'!r}", "Give it as a string.", unit)
        elif _has_surrogate(text) or (name is not None and _has_surrogate(str(name))):
            bad.report(number, "a lone surrogate, which is no character", "Remove it.", unit)
        else:
            records.append((None if name is None else str(name), text))
    return records_table(records)
