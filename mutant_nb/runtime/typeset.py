"""A table as the text of a file: CSV, Markdown or LaTeX. Users' text always stays text."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from mutant_nb.runtime.tables import guarded

#: A file as its parts in order: a head, a line for each row, and a foot. Lines may be reordered.
Parts = list[tuple[str, list[str], str]]

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#{}_"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "–": "--"},
    **{"*": "{*}", "†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}"},
}
_NOT_IN_PDFLATEX = re.compile(r"[^ -~–†‡§À-ÏÑ-ÖÙ-Ýà-ïñ-öù-ý]")
_RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
# In digits of \footnotesize: the text of an article, half a page, and the gap between two cells.
_PAGE_WIDTH, _HALF_WIDTH, _GAP = 80.5, 50, 1.9
_NAME_LETTERS, _HEAD_LETTERS = 22, 10  # on a line
_LINES_DOWN = 44  # on a page, beside the head and the caption


class Cell(NamedTuple):
    text: str
    #: Smaller, and below the text where the format allows: an interval or a remark.
    under: str = ""
    bold: bool = False

    @property
    def in_one_line(self) -> str:
        return f"{self.text} ({self.under})" if self.under else self.text


Row = Sequence[Cell]


def whole(parts: Parts) -> str:
    return "".join(head + "".join(lines) + foot for head, lines, foot in parts)


def as_csv(table: pl.DataFrame) -> Parts:
    def line(row: pl.DataFrame) -> str:
        return guarded(row).write_csv(include_header=False)

    head = line(pl.DataFrame([table.columns], orient="row"))
    return [(head, list(map(line, table.iter_slices(1))), "")]


def as_markdown(heads: Row, rows: Sequence[Row], names: int, caption: str = "") -> Parts:
    """The first columns, as many as `names`, say what a row is about."""

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    def line(cells: Row) -> str:
        marked = (Cell(f"{'**' * b}{escaped(t)}{'**' * b}", escaped(u)) for t, u, b in cells)
        return f"| {' | '.join(cell.in_one_line for cell in marked)} |\n"

    rule = "|" + " --- |" * names + " ---: |" * (len(heads) - names) + "\n"
    foot = f"\nTable: {escaped(caption)}\n" if caption else ""
    return [(line(heads) + rule, list(map(line, rows)), foot)]


def as_latex(
    heads: Row,
    rows: Sequence[Row],
    names: int,
    caption: str = "",
    label: str = "",
    last_apart: bool = False,
) -> Parts:
    """With the rules of booktabs if that is loaded. A wide table becomes several.

    With a caption they float, so a long table is cut as well.
    """
    letters = [
        _NAME_LETTERS
        if n < names
        else max(_HEAD_LETTERS, *(len(p) for r in rows for p in r[n][:2]))
        for n in range(len(heads))
    ]
    head, *body = ([*map(_lines, row, letters)] for row in (heads, *rows))
    widths = [
        max((_width(line) for row in (head, *body) for line in row[n]), default=0) + _GAP
        for n in range(len(heads))
    ]
    heights = [max(map(len, row)) for row in body]
    parts: Parts = []
    for columns in _fitting(widths, names, _PAGE_WIDTH - sum(widths[:names])):
        kept = [*range(names), *columns]
        lines = [_latex_row([row[n] for n in kept]) for row in body]
        lines[-1] = "\\midrule\n" * last_apart + lines[-1]
        top = (
            f"\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}{_RULES}\n"
            f"\\begin{{tabular}}{{{'l' * names}{'r' * len(columns)}}}\n"
            f"\\toprule\n{_latex_row([head[n] for n in kept])}\\midrule\n"
        )
        bottom = "\\bottomrule\n\\end{tabular}"
        if not caption:
            parts.append((f"{{\\noindent{top}", lines, f"{bottom}\\par}}\\medskip\n\n"))
        for down in _fitting(heights, 0, _LINES_DOWN) if caption else ():
            # A signature is one long word, which may break after any entry.
            text = _escaped(caption).replace(r"\textbar{}", r"\textbar\allowbreak ")
            title = rf"\caption{{{text}}}\label{{tab:{re.sub('[^A-Za-z0-9_-]', '', label)}}}"
            title = r"\addtocounter{table}{-1}\caption{Continued.}" if parts else title
            kind = "table" + "*" * (sum(widths) > _HALF_WIDTH)  # across a paper's two columns
            start = f"\\begin{{{kind}}}[htp]\n\\centering\\sloppy\n{title}\n\\smallskip{top}"
            parts.append((start, [lines[n] for n in down], f"{bottom}\n\\end{{{kind}}}\n"))
    return parts


def _fitting(sizes: Sequence[float], start: int, room: float) -> Iterator[range]:
    """Runs of places whose sizes fit the room."""
    for end in range(start + 1, len(sizes) + 1):
        if end == len(sizes) or sum(sizes[start : end + 1]) > room:
            yield range(start, end)
            start = end


def _in_latin(text: str) -> str:
    return _NOT_IN_PDFLATEX.sub(lambda c: f" U+{ord(c[0]):04X}", " ".join(text.split())).strip()


def _escaped(text: str) -> str:
    return _in_latin(text).translate(str.maketrans(_LATEX))


def _lines(cell: Cell, letters: int) -> list[Cell]:
    """A line that was `under` the text says so by having one itself."""
    # A line ends after a gap in a name, or else within a very long word.
    line = rf"\S.{{0,{letters - 1}}}(?:$|(?<=[_/-])|(?= ))|\S[^ _/-]{{0,{_NAME_LETTERS - 2}}}[_/-]?"
    text, under = (re.findall(line, _in_latin(part)) for part in cell[:2])
    return [*(Cell(line, bold=cell.bold) for line in text), *(Cell(line, line) for line in under)]


def _width(line: Cell) -> float:
    wide, narrow = (len(re.findall(kind, line.text)) for kind in ("[A-Zmw%&@+=<>]", "[il.,;: ]"))
    return (len(line.text) + 0.7 * wide - 0.4 * narrow) * (
        1.15 if line.bold else 0.94 if line.under else 1
    )


def _latex_row(cells: list[list[Cell]]) -> str:
    def written(line: Cell) -> str:
        text = _escaped(line.text)
        return (
            rf"\textbf{{{text}}}"
            if line.bold
            else rf"{{\scriptsize {text}}}"
            if line.under
            else text
        )

    lines = zip_longest(*cells, fillvalue=Cell(""))
    return "".join(" & ".join(map(written, line)) + " \\\\\n" for line in lines)
