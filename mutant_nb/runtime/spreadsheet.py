"""A CSV table of ours after a spreadsheet, R or pandas has saved it again.

Errors are `ValueError`s that give only the cause: the caller knows the file.
"""

import codecs
import csv
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from mutant_nb.errors import plural

_TITLE_ROWS = 20  # how far down a header is looked for
_EMPTY = ("", "na", "n/a", "#n/a", "null", "none")
# A spreadsheet writes these in its own language.
_TRUTH = {
    **dict.fromkeys(("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "истина"), True),
    **dict.fromkeys(("false", "0", "no", "falsch", "faux", "falso", "ложь"), False),
}
_MAY_BE_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]


def find_header(lines: Sequence[str], known: Collection[str]) -> Header | None:
    """The first line that has the most of the `known` names, in any case."""
    found, most = None, 0
    for index, line in enumerate(lines[:_TITLE_ROWS]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [_name(cell.strip(), known) for cell in cells]
            if (count := len(set(names) & set(known))) > most:
                found, most = Header(index, delimiter, names), count
    return found


def _name(cell: str, known: Collection[str]) -> str:
    plain = cell.lower().replace(" ", "_").replace("-", "_")
    return plain if plain in known else cell


def read_cells(data: bytes, known: Collection[str]) -> pl.DataFrame:
    """The rows under the header as text, without empty rows and unnamed columns."""
    if data.startswith((b"PK\x03\x04", b"PAR1")):
        raise ValueError("it is a workbook or a Parquet file, not CSV")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 (save it as 'CSV UTF-8')") from None
    lines = io.StringIO(text, newline="").readlines()
    if (header := find_header(lines, known)) is None:
        raise ValueError(f"no line names its columns, which are {', '.join(known)}")
    names, width = header.names, len(header.names)
    if doubled := [name for name in known if names.count(name) > 1]:
        raise ValueError(f"it has two columns named {doubled[0]}")
    padded = f"{header.delimiter} " in lines[header.line]
    body = lines[header.line + 1 :]
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=padded, strict=True)
    rows = []
    try:
        for row in reader:
            if not "".join(row).strip() or [cell.strip() for cell in row] == names:
                continue
            if "".join(row[width:]).strip() or any(names[len(row) :]):
                raise csv.Error(f"{plural(len(row), 'field')} where the header has {width}")
            rows.append(row)
    except csv.Error as error:
        raise ValueError(f"line {header.line + 1 + reader.line_num}: {error}") from None
    columns = {name: [row[i] or None for row in rows] for i, name in enumerate(names) if name}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def typed(
    table: pl.DataFrame, schema: Mapping[str, pl.DataType], infer_others: bool = False
) -> pl.DataFrame:
    """`table` in the types of `schema`, reading text as a spreadsheet would have written it."""
    written = [n for n in schema if table.schema[n] == pl.String and schema[n] != pl.String]
    comma = _has_decimal_commas([table[name] for name in written if schema[name].is_numeric()])
    columns = []
    for column in table:
        if column.name in written:
            columns.append(_parsed(column, schema[column.name], comma))
        elif column.name in schema:
            columns.append(column.cast(schema[column.name]))
        else:
            columns.append(_inferred(column, comma) if infer_others else column)
    return pl.DataFrame(columns)


def _has_decimal_commas(columns: list[pl.Series]) -> bool:
    """Whether some number proves it: `1,234` alone could be a thousand or about one."""
    cells = pl.concat([pl.Series(dtype=pl.String), *columns]).str.strip_chars()
    is_decimal = cells.str.contains(r"^[-+]?\d*,\d+([eE][-+]?\d+)?$")
    return (is_decimal & ~cells.str.contains(_MAY_BE_THOUSANDS)).any()


def _parsed(column: pl.Series, kind: pl.DataType, comma: bool) -> pl.Series:
    cells = column.str.strip_chars().str.to_lowercase()
    if kind == pl.Boolean:
        values = cells.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
    else:
        # Beside decimal commas a point groups thousands, so it must not be read as a decimal one.
        plain = cells.str.replace_many([".", ","], ["?", "."]) if comma else cells
        if kind.is_integer():
            plain = plain.str.replace(r"\.0{1,2}$", "")
        values = plain.cast(kind, strict=False)
    if wrong := (values.is_null() & ~cells.is_in(_EMPTY)).arg_true().to_list():
        wanted = "true or false" if kind == pl.Boolean else "a plain number, with no grouping"
        raise ValueError(f"row {wrong[0] + 1} has {column.name} {column[wrong[0]]!r}, not {wanted}")
    return values


def _inferred(column: pl.Series, comma: bool) -> pl.Series:
    """A column that the user added, as numbers or truth values if all of it is."""
    if column.null_count() < len(column):
        for kind in (pl.Int64(), pl.Float64(), pl.Boolean()):
            try:
                return _parsed(column, kind, comma)
            except ValueError:
                continue
    return column
