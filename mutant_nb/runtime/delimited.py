"""The one reader of CSV and TSV, for corpora and results. It streams, and is strict.

The header is the first line that names a known column. Every row under it has as many cells as it
has, or is blank. Polars parses whatever surely keeps to that. The `csv` module reads the rest, and
so finds the line of a fault.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from mutant_nb.errors import InputError, plural
from mutant_nb.runtime.text import MAX_ROW_BYTES, BadLines, Lines, open_bytes, read_parts

#: How many of a line's cells name columns that the caller knows.
Known = Callable[[list[str]], int]

_TITLE_ROWS = 20  # how far down a header is looked for
_QUOTE, _END = b'"\n'


def column_key(name: str) -> str:
    """A column's name, however it was retyped."""
    return re.sub(r"[ -]", "_", name.strip().lower())


def among(names: Iterable[str]) -> Known:
    known = set(map(column_key, names))
    return lambda cells: len(known.intersection(map(column_key, cells)))


@dataclass(frozen=True)
class Header:
    line: str
    number: int
    delimiter: str

    @cached_property
    def cells(self) -> list[str]:
        cells = csv.reader([self.line[:100_000]], delimiter=self.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(cells, [])]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_header(lines: Sequence[str], known: Known, tabs: bool = False) -> Header | None:
    """A title may stand above it. That fills fewer cells, names fewer of the known columns, is a
    comment, or has a blank row under it. Any other line could be a row, which would be lost."""
    found, above = None, list[str]()
    for number, line in enumerate(lines[:_TITLE_ROWS], 1):
        splits = [Header(line, number, mark) for mark in ("\t,;|" if tabs else ",;\t|")]
        header = max(splits, key=lambda split: known(split.cells))
        hits = known(header.cells)
        widest = max((Header(t, 0, header.delimiter).filled for t in above), default=0)
        # Under a title of one cell, a document such as "Read, text" must not pass for the header.
        below = Header("".join(lines[number : number + 1]), 0, header.delimiter)
        fits = not found or len(below.cells) == len(header.cells) > 1
        is_title_above = widest < header.filled or hits > max(1, known(found.cells) if found else 0)
        if hits and fits and is_title_above and (hits > 1 or not _is_row(header, below, known)):
            found = header
        if line.strip(' \t,;"') and not line.startswith(("#", "sep=")):
            above.append(line)
        elif not found and not line.strip(' \t,;"'):
            above.clear()
        # A title that a spreadsheet filled out with empty cells may go on for several lines.
        if (
            found
            and found.number < number
            and header.filled
            and found.filled >= min(2, len(found.cells))
        ):
            break
    return found


def _is_row(line: Header, below: Header, known: Known) -> bool:
    """Whether its one known name is rather a label in a row, as `article` can be."""
    spaced = [name for name, cell in zip(line.cells, below.cells, strict=False) if " " in cell]
    is_prose = any(" " in name for name in spaced) and not known(spaced)
    return line.cells[0].isdecimal() or (is_prose and "text" not in map(column_key, line.cells))


class Table:
    """The rows under a header. `has_header` is false if no line names a known column."""

    def __init__(
        self, parts: Iterator[Lines], bad: BadLines, known: Known, tabs: bool = False
    ) -> None:
        csv.field_size_limit(2**31 - 1)
        self._bad, data = bad, next(parts).data
        lines = data[:1_000_000].decode(errors="ignore").split("\n", _TITLE_ROWS + 1)[:-1]
        first = next(filter(str.strip, lines), "")
        header = find_header(lines, known, tabs)
        self.has_header, header = (
            bool(header),
            header or Header(first, 0, max(",;\t", key=first.count)),
        )
        #: The header's cells, or else those of the first row.
        self.names, self._line, self._mark = header.cells, header.line, header.delimiter
        # A header typed as `id, text` shows that the space after a delimiter is not text.
        self._padded = 0 < self._line.count(f"{self._mark} ") == self._line.count(self._mark)
        # Most TSV has no quoting: there a sentence may simply start with a quotation mark.
        self._quoted = self._mark != "\t" or '"' in self._line
        self._parts = chain([Lines(header.number + 1, data.split(b"\n", header.number)[-1])], parts)

    def frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns as text, a part at a time. A row that a part cuts off joins the next."""
        places, left = {name: self.names.index(name) for name in names}, Lines(0, b"")
        for part in chain(self._parts, [None]):
            if part:
                left = Lines(part.first - left.data.count(b"\n"), left.data + part.data)
            data = left.data
            if len(data) > MAX_ROW_BYTES and max(map(len, data.split(b"\n"))) > MAX_ROW_BYTES:
                raise InputError(
                    f"{self._bad.path}: a row is over the limit of {MAX_ROW_BYTES / 1e6:g} MB. "
                    "Split it, or save the text as JSON Lines."
                )
            goes_on = part is not None and len(data) - len(part.data) < MAX_ROW_BYTES
            found = self._in_bulk(data, places) if goes_on else None
            frame, end = found or self._by_line(left, places, goes_on)
            rest = data[end:]
            left = Lines(left.first + data.count(b"\n", 0, end) if rest else 0, rest)
            yield frame

    def _in_bulk(self, data: bytes, places: dict[str, int]) -> tuple[pl.DataFrame, int] | None:
        """The whole rows and where they end, if all their quotes and cells are as they must be."""
        if self._padded or len(self.names) < 2 or f"{self._line}\n".encode() in data:
            return None
        codes, mark = np.frombuffer(data, np.uint8), ord(self._mark)
        places_of = np.flatnonzero((codes == _QUOTE) | (codes == _END) | (codes == mark))
        is_quote = (kinds := codes[places_of]) == _QUOTE
        quotes = places_of[is_quote]
        if self._quoted:  # each opens or closes a cell, or is one of a pair within it
            beside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
            is_regular = np.isin(beside, [_QUOTE, _END, mark]).all()
            outside = ~is_quote & ~np.logical_xor.accumulate(is_quote)
        else:
            is_indented = (codes[places_of[kinds == _END][:-1] + 1] == mark).any() & is_quote.any()
            is_regular, outside = ~(is_indented | (np.diff(quotes) == 1).any()), ~is_quote
        row_ends = np.flatnonzero(kinds[outside] == _END)
        widths, ends = np.diff(row_ends, prepend=-1), places_of[outside][row_ends]
        ends = ends if self._quoted else ends[:-1]  # the last line may open a cell that goes on
        if not len(ends) or not is_regular or (widths != len(self.names)).any():
            return None
        # With a header of ours, Polars cannot take the first bytes for those of an archive.
        heading = self._mark.join(map(str, range(len(self.names)))) + "\n"
        frame = pl.read_csv(
            b"".join([heading.encode(), memoryview(data)[: ends[-1] + 1]]),
            columns=sorted(places.values()),
            separator=self._mark,
            quote_char='"' if self._quoted else None,
            infer_schema=False,
        )
        named = [frame[str(place)].alias(name) for name, place in places.items()]
        return pl.DataFrame(named), int(ends[-1]) + 1

    def _by_line(
        self, part: Lines, places: dict[str, int], goes_on: bool
    ) -> tuple[pl.DataFrame, int]:
        """The rows and where they end. If the file `goes_on`, a last row may be left for later."""
        lines, rows = [f"{line}\n" for line in part.data.decode().split("\n")[:-1]], []
        at = searched = 0  # no cell that opens before the line `searched` ever closes
        while at < len(lines):
            row, taken = lines[at][:-1].split(self._mark), 1
            if '"' in lines[at] or self._padded:
                stop = len(lines) if at >= searched else at + 1
                dialect = {"delimiter": self._mark, "skipinitialspace": self._padded}
                reader = csv.reader(map(lines.__getitem__, range(at, stop)), strict=True, **dialect)  # type: ignore[arg-type]
                try:
                    parsed = next(reader)
                    if self._quoted or self._needs_quotes(parsed, lines[at]):
                        row, taken = parsed, reader.line_num
                    elif len(parsed) == len(self.names) and any("\n\t" in cell for cell in parsed):
                        fix = 'If it is one, quote the names in the header, as in "text".'
                        self._bad.report(part.first + at, "this is one cell or several rows", fix)
                        row, taken = [], reader.line_num
                except csv.Error as error:
                    if goes_on and at >= searched and "end of data" in str(error):
                        break
                    searched = max(searched, at + reader.line_num - 1)
                    if self._quoted:
                        cause = "a quotation mark is not closed or not doubled"
                        self._bad.report(part.first + at, cause, "Fix the quotes.")
                        row = []
            if any(map(str.strip, row)) and self._fits(part.first + at, row):
                rows.append([row[place] for place in places.values()])
            elif len(self.names) == 1:  # as a blank line does, it keeps parallel files in step
                rows.append([""])
            at += taken
        frame = pl.DataFrame(rows, dict.fromkeys(places, pl.String), orient="row")
        return frame, len(part.data) - len("".join(lines[at:]).encode())

    def _needs_quotes(self, row: list[str], line: str) -> bool:
        """Whether a program wrote these quotes in TSV: it quotes only what would break the table.

        A cell with both a tab and a line break could as well be several rows, so it is not one.
        """
        needed = '""' in line or (len(row) > 1 and bool(re.search("[\t\n]", "".join(row))))
        is_rows = any("\t" in cell and "\n" in cell for cell in row)
        return len(row) == len(self.names) and needed and not is_rows

    def _fits(self, number: int, row: list[str]) -> bool:
        """A header that comes again, as in files that were joined, is no row."""
        if len(row) != len(self.names):
            cause = f"{plural(len(row), 'field')} where the header has {len(self.names)}"
            fix = f"Give it every cell, with text that holds {self._mark!r} in double quotes."
            self._bad.report(number, cause, fix)
            return False
        return (
            len(row) == 1 or row[0].strip() != self.names[0] or [*map(str.strip, row)] != self.names
        )


# The rest reads a table of ours after a spreadsheet, R or pandas has saved it again. Its errors are
# `ValueError`s that give only the cause, since the caller knows the file.

_EMPTY = ("", "na", "n/a", "#n/a", "null", "none")
# A spreadsheet writes these in its own language.
_TRUTH = {
    **dict.fromkeys(("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "истина"), True),
    **dict.fromkeys(("false", "0", "no", "falsch", "faux", "falso", "ложь"), False),
}
_MAY_BE_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"


class _RaiseCause(BadLines):
    def report(self, number: int, cause: str, fix: str, unit: str = "line") -> None:
        raise ValueError(f"line {number}{' is' if cause.startswith('not') else ':'} {cause}")


def read_cells(path: Path, known: Collection[str]) -> pl.DataFrame:
    """The rows under the header as text, without empty rows and unnamed columns."""
    with open_bytes(path) as stream:
        table = Table(read_parts(stream, "utf-8", bad := _RaiseCause(path)), bad, among(known))
        if not table.has_header:
            raise ValueError(f"no line names its columns, which are {', '.join(known)}")
        if doubled := [n for n in known if list(map(column_key, table.names)).count(n) > 1]:
            raise ValueError(f"it has two columns named {doubled[0]}")
        names = list(dict.fromkeys(filter(None, table.names)))
        cells = pl.concat(table.frames(names)).select(pl.all().replace("", None))
    return cells.rename(lambda name: column_key(name) if column_key(name) in known else name)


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
