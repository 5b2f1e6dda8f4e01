"""A table as CSV, Markdown or LaTeX, in which users' names stay text."""

import re

import polars as pl

from mutant_nb.errors import check_name
from mutant_nb.reports.markup import cell_text
from mutant_nb.results import to_csv

FORMATS = {"csv": "CSV", "md": "Markdown", "tex": "LaTeX"}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "–": "--"},
}


def export(table: pl.DataFrame, extension: str) -> str:
    check_name("format", extension, FORMATS)
    if extension == "csv":
        return to_csv(table)
    rows = [
        [" ".join(cell_text(cell).split()) for cell in row]
        for row in [table.columns, *table.rows()]
    ]
    right = [dtype.is_numeric() for dtype in table.dtypes]
    if extension == "md":
        lines = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in rows]
        lines.insert(1, ["---:" if numeric else "---" for numeric in right])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)
    head, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows
    )
    columns = "".join("r" if numeric else "l" for numeric in right)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", head, r"\hline", *body, "\\end{tabular}\n"]
    )
