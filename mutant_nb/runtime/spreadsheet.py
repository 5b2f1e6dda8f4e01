"""A CSV table of ours after a spreadsheet, R or pandas has saved it again.

Errors are `ValueError`s that give only the cause: the caller knows the file.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import polars as pl

from mutant_nb.runtime.delimited import Table, among, plain
from mutant_nb.runtime.text import BadLines, open_bytes, read_parts

_EMPTY = ("", "na", "n/a", "#n/a", "null", "none")
# A spreadsheet writes these in its own language.
_TRUTH = {
    **dict.fromkeys(("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "истина"), True),
    **dict.fromkeys(("false", "0", "no", "falsch", "faux", "falso", "ложь"), False),
}
_MAY_BE_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"


class _Causes(BadLines):
    def report(self, number: int, cause: str, fix: str, unit: str = "line") -> None:
        raise ValueError(f"line {number}{' is' if cause.startswith('not') else ':'} {cause}")


def read_cells(path: Path, known: Collection[str]) -> pl.DataFrame:
    """The rows under the header as text, without empty rows and unnamed columns."""
    with open_bytes(path) as stream:
        table = Table(read_parts(stream, "utf-8", bad := _Causes(path)), bad, among(known))
        if not table.has_header:
            raise ValueError(f"no line names its columns, which are {', '.join(known)}")
        if doubled := [n for n in known if list(map(plain, table.names)).count(n) > 1]:
            raise ValueError(f"it has two columns named {doubled[0]}")
        names = list(dict.fromkeys(filter(None, table.names)))
        cells = pl.concat(table.frames(names)).select(pl.all().replace("", None))
    return cells.rename(lambda name: plain(name) if plain(name) in known else name)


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
