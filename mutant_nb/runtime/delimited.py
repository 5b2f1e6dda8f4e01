"""The one reader of CSV and TSV, for corpora, gold lists and results. It streams."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import polars as pl

from mutant_nb.errors import CorpusError, plural
from mutant_nb.runtime import text
from mutant_nb.runtime.limits import MAX_ROW_BYTES, ROW_BYTES
from mutant_nb.runtime.text import BadLines

_TITLE_ROWS = 20  # how far down a header is looked for
_GLANCE = 200  # the lines that tell the delimiter and the quoting
_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)


def plain(name: str) -> str:
    """A column's name, however it was retyped."""
    return re.sub(r"[ -]", "_", name.strip().lower())


@dataclass(frozen=True)
class Header:
    #: The number of lines up to and including it.
    end: int
    delimiter: str
    cells: list[str]


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def find_header(
    lines: Sequence[str], known: Collection[str], usual: Collection[str] = (), tabs: bool = False
) -> Header | None:
    """The first line with one of the `known` names, unless it is a title or a row of data.

    `usual` names are those that often stand beside the known ones.
    """
    found, above = None, list[str]()
    filled = [(n, line) for n, line in enumerate(lines[:_TITLE_ROWS], 1) if line.strip(" \t,;\n")]
    for place, (number, line) in enumerate(filled):
        splits = {d: _cells(line, d) for d in ("\t,;|" if tabs else ",;\t|")}
        names = {d: set(map(plain, cells)) for d, cells in splits.items()}
        delimiter = max(names, key=lambda d: len(names[d].intersection(known)))
        cells, hits = splits[delimiter], names[delimiter].intersection(known)
        below = _cells(filled[place + 1][1], delimiter) if filled[place + 1 :] else cells
        if hits and found:
            # A title can hold the word "text", too. It is narrower than the table, or it is prose.
            wider = len(found.cells) < len(cells) and len(below) in range(2, len(cells) + 1)
            prose = not _are_names(found.cells) and hits & set(map(plain, found.cells))
            if (wider or (prose and _are_names(cells))) and not cells[0].isdecimal():
                return Header(number, delimiter, cells)
        elif hits:
            lone = usual and len(names[delimiter].intersection({*known, *usual})) < 2
            if lone and _is_data(cells, hits, [_cells(other, delimiter) for other in above], below):
                return None
            found = Header(number, delimiter, cells)
            if len(below) == len(cells) > 1 and _are_names(cells):
                break
        elif found and len(_cells(line, found.delimiter)) == len(found.cells) and place > 2:
            break
        above.append(line)
    return found


def _is_data(cells: list[str], hits: set[str], above: list[list[str]], below: list[str]) -> bool:
    """Whether a line's one known name is rather a label in a row, as `article` can be."""
    alike = [row for row in above if len(row) == len(cells) > 1]
    # One line with a number in it may be a title with a date.
    if (
        cells[0].isdecimal()
        or len(alike) > 1
        or (alike and not re.search(r"\d", "".join(alike[0])))
    ):
        return True
    under = [value for name, value in zip(cells, below, strict=False) if plain(name) in hits]
    return (
        "text" not in hits
        and below is not cells
        and not _are_names(cells)
        and _are_names(under)
        and not _are_names(below)
    )


def _are_names(cells: list[str]) -> bool:
    return all(_NAME.fullmatch(cell) for cell in cells if cell)


class Table:
    """Rows of text cells. Without a header among the `known` names, every line is a row."""

    def __init__(
        self,
        parts: Iterable[bytes],
        bad: BadLines,
        known: Collection[str] = (),
        usual: Collection[str] = (),
        tabs: bool = False,
    ) -> None:
        csv.field_size_limit(2**31 - 1)
        self._bad = bad
        lines = enumerate(chain.from_iterable(map(self._decoded, parts)), 1)
        top = list(islice(lines, _GLANCE))
        glance = [line for _, line in top]
        self.header = find_header(glance, known, usual, tabs)
        start = self.header.end if self.header else 0
        body = [line for line in glance[start:] if line.strip(" \t,;\n")]
        # A tab wins a tie, since UniMorph's features hold semicolons.
        usual_one = max("\t,;", key=lambda d: sum(d in line for line in body) + (d == "\t"))
        self.delimiter = self.header.delimiter if self.header else usual_one
        #: The header's cells, or else those of the first row.
        self.names = self.header.cells if self.header else _cells("".join(body[:1]), usual_one)
        heading = glance[start - 1] if self.header else ""
        # A header typed as `id, text` shows that the space after a delimiter is not text.
        gaps = heading.count(self.delimiter + " ")
        self._padded = not self.header or 0 < gaps == heading.count(self.delimiter)
        # Most TSV has no quoting: there a sentence may simply start with a quotation mark.
        doubled = all('"' in line for line in body) and any('""' in line for line in body)
        self._quoted = self.delimiter != "\t" or '"' in heading or doubled or not self.header
        self._lines, self._again = lines, deque(top[start:])

    def _decoded(self, part: bytes) -> Iterator[str]:
        if len(part) > MAX_ROW_BYTES and max(map(len, io.BytesIO(part))) > MAX_ROW_BYTES:
            raise CorpusError(
                f"{self._bad.path}: a row is over the limit of {MAX_ROW_BYTES / 1e6:g} MB. "
                "Split it, or save the text as JSON Lines."
            )
        return map(bytes.decode, io.BytesIO(part))

    def _next(self) -> tuple[int, str] | None:
        return self._again.popleft() if self._again else next(self._lines, None)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the number of its first line."""
        searched = 0  # no cell that opens before this line ever closes
        while taken := self._next():
            number, line = taken
            row = line.removesuffix("\n").split(self.delimiter)
            if '"' in line or self._padded:
                more: list[tuple[int, str]] = []
                parsed = self._parsed(line, more, bool(self.header) and number >= searched)
                if parsed is not None and (self._quoted or self._needs_quotes(parsed, line, more)):
                    row = parsed
                else:
                    self._again.extendleft(reversed(more))
                    searched = max(searched, number + len(more))
                    if self.header and self.delimiter != "\t":
                        cause = "a quotation mark is not closed or not doubled"
                        self._bad.report(number, cause, "Mend the quotes.")
                        continue
            if row and (row[0].strip() or any(map(str.strip, row))):
                yield number, row

    def _parsed(self, line: str, more: list[tuple[int, str]], goes_on: bool) -> list[str] | None:
        """The row that starts on this line, if its quoting holds. `more` gets its other lines."""

        def lines() -> Iterator[str]:
            yield line
            size = 0
            while goes_on and size < MAX_ROW_BYTES and (taken := self._next()):
                more.append(taken)
                size += len(taken[1]) + ROW_BYTES
                yield taken[1]

        dialect = {"delimiter": self.delimiter, "skipinitialspace": self._padded, "strict": True}
        try:
            return next(csv.reader(lines(), **dialect))  # type: ignore[arg-type]
        except csv.Error:
            return None

    def _needs_quotes(self, row: list[str], line: str, more: list[tuple[int, str]]) -> bool:
        """Whether a program wrote these quotes: it quotes only what would break the table."""
        tabs = len(self.names) - 1
        lines = [line, *(other for _, other in more if other.strip())]
        if len(row) <= tabs:
            return False
        if any('""' in each for each in lines):
            return True
        return any(each.count("\t") != tabs for each in lines) or (
            tabs > 0 and any(each.startswith("\t") for each in lines[1:])
        )

    def frames(self, names: Sequence[str], needed: int) -> Iterator[pl.DataFrame]:
        """These columns, a few megabytes at a time. A row must reach `needed` cells."""
        width, places = len(self.names), [self.names.index(name) for name in names]
        rows, size = list[list[str]](), 0

        def frame() -> pl.DataFrame:
            columns = [[row[place] or None for row in rows] for place in places]
            return pl.DataFrame(columns, dict.fromkeys(names, pl.String), orient="col")

        for number, row in self.rows():
            if len(row) != width and (len(row) < needed or "".join(row[width:]).strip()):
                cause = f"{plural(len(row), 'field')} where the header has {width}"
                fix = f"Put text that holds {self.delimiter!r} in double quotes."
                self._bad.report(number, cause, fix)
            elif row[0].strip() != self.names[0] or list(map(str.strip, row[:width])) != self.names:
                rows.append(row if len(row) >= width else row + [""] * (width - len(row)))
                if (size := size + len("".join(row)) + ROW_BYTES * width) > text.PART_BYTES:
                    yield frame()
                    rows, size = [], 0
        yield frame()
