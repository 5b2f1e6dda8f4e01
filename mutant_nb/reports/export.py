"""A table as CSV, Markdown or LaTeX, in which users' names stay text."""

import re
from collections.abc import Sequence

import polars as pl

from mutant_nb.results import to_csv

#: A file as its parts in order: a head, a line for each row, and a foot. Lines may be reordered.
Blocks = list[tuple[str, list[str], str]]
Rows = Sequence[Sequence[str]]

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "–": "--"},
    **{"_": r"\_\allowbreak{}", "/": r"/\allowbreak{}", "*": "{*}", "\n": r"\newline{}"},
}
_NOT_IN_PDFLATEX = re.compile(r"[^\n -~–À-ÏÑ-ÖÙ-Ýà-ïñ-öù-ý]")
_FIGURES_ACROSS = 4  # columns, which fit any page beside the rank and the name


def as_csv(table: pl.DataFrame) -> Blocks:
    head = to_csv(pl.DataFrame([table.columns], orient="row"), header=False)
    return [(head, [to_csv(table[n], header=False) for n in range(table.height)], "")]


def as_markdown(heads: Sequence[str], rows: Rows) -> Blocks:
    def line(cells: Sequence[str]) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(texts)} |\n"

    rule = "| ---: | --- |" + " ---: |" * (len(heads) - 2) + "\n"
    return [(line(heads) + rule, list(map(line, rows)), "")]


def as_latex(heads: Sequence[str], rows: Rows) -> Blocks:
    """Needs no package. A wide table becomes several, which each repeat its first two columns."""

    def line(cells: Sequence[str], start: int) -> str:
        kept = [*cells[:2], *cells[start : start + _FIGURES_ACROSS]]
        texts = (_NOT_IN_PDFLATEX.sub(lambda c: f" U+{ord(c[0]):04X}", cell) for cell in kept)
        # An unbroken run of letters would run out of its column.
        escaped = (text.translate(str.maketrans(_LATEX)) for text in texts)
        broken = (re.sub(r"(?<![\\\w])(\w{14})(?=\w)", r"\1\\allowbreak{}", t) for t in escaped)
        return " & ".join(rf"\raggedright {text}" for text in broken) + " \\tabularnewline\n"

    blocks = []
    for start in range(2, max(3, len(heads)), _FIGURES_ACROSS):
        widths = [0.06, 0.2, *[0.165] * len(heads[start : start + _FIGURES_ACROSS])]
        columns = "".join(rf"p{{{width}\linewidth}}" for width in widths)
        head = rf"\noindent{{\scriptsize\tabcolsep=2pt\begin{{tabular}}{{{columns}}}" + "\n"
        lines = [line(row, start) for row in rows]
        blocks.append(
            (f"{head}{line(heads, start)}\\hline\n", lines, "\\end{tabular}}\\medskip\n\n")
        )
    return blocks


def whole(blocks: Blocks) -> str:
    return "".join(head + "".join(lines) + foot for head, lines, foot in blocks)
