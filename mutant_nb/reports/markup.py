"""HTML for notebooks and pages, and the leaderboard's exports. Users' text always stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import jinja2
import polars as pl
from IPython.display import HTML

from mutant_nb.results import to_csv
from mutant_nb.runtime.tables import cell_text, html_table

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mutant_nb.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

#: A file as its parts in order: a head, a line for each row, and a foot. Lines may be reordered.
Parts = list[tuple[str, list[str], str]]
Rows = Sequence[Sequence[str]]

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "–": "--"},
    **{"_": r"\_\allowbreak{}", "/": r"/\allowbreak{}", "*": "{*}", "\n": r"\newline{}"},
}
_NOT_IN_PDFLATEX = re.compile(r"[^\n -~–À-ÏÑ-ÖÙ-Ýà-ïñ-öù-ý]")
_FIGURES_ACROSS = 4  # columns, which fit any page beside the rank and the name


def _fragment(macro: str, *arguments: object) -> HTML:
    module: Any = TEMPLATES.get_template("fragments.html").module
    return HTML(str(getattr(module, macro)(*arguments)))  # type: ignore[no-untyped-call]


def table(frame: pl.DataFrame, as_named: bool = False) -> HTML:
    """A whole DataFrame, with rounded numbers and none of Polars' quotes or types."""
    numeric = [dtype.is_numeric() for dtype in frame.dtypes]
    rows = [list(map(cell_text, row)) for row in frame.iter_rows()]
    names = [name if as_named else name.replace("_", " ") for name in frame.columns]
    return HTML(html_table(names, rows, numeric))  # type: ignore[no-untyped-call]


def heading(title: str, *lines: str, starter: bool = False) -> HTML:
    """A page's title, with a warning if its figures come from the starter data."""
    return _fragment("heading", title, lines, starter)


def say(*sentences: str, label: str = "") -> HTML:
    """A paragraph for each sentence that is not empty, under a small label."""
    return _fragment("say", label, list(filter(None, sentences)))


def folded(label: str, *sentences: str) -> HTML:
    """Sentences that show once their label is clicked. With none, there is no label."""
    return _fragment("folded", label, list(filter(None, sentences)))


def not_run(what: str, command: str) -> HTML:
    return _fragment("not_run", what, command)


def cards(entries: Iterable[Mapping[str, str]]) -> HTML:
    """Each has a `title`, a `leader`, a `value`, a `next`, a `verdict` and a `basis`."""
    return _fragment("cards", entries)


def sortable(rows: pl.DataFrame, name: str) -> HTML:
    """A row for each tokenizer of `ranked_averages`, and a column for each of its titles."""
    columns = rows.unique("title", keep="first", maintain_order=True)["title", "basis", "better"]
    figures = {
        row[:2]: row[2:] for row in rows["tokenizer", "title", "value", "low", "high"].rows()
    }
    entries = rows.unique("tokenizer", keep="first", maintain_order=True).select(
        "rank", "tokenizer", pl.coalesce("note", "verdict"), "vocab_size", "group"
    )
    shown, printed, numbers = [], [], []
    for rank, tokenizer, note, size, group in entries.rows():
        found = [figures.get((tokenizer, title), (None,) * 3) for title in columns["title"]]
        peers = entries.filter(group=group)["rank"].count()
        among = f"of {peers}" if rank and entries["group"].n_unique() > 1 else ""
        cells = [(rank, cell_text(rank), among), (tokenizer, tokenizer, note or "")]
        cells.append((size, cell_text(size or None), ""))
        for value, low, high in found:
            bounds = "" if low is None else f"{cell_text(low)} to {cell_text(high)}"
            cells.append((value, cell_text(value), bounds))
        shown.append((group, cells))
        printed.append([f"{text}\n({under})" if under else text for _, text, under in cells])
        ends = [end for _, *both in found for end in both]
        numbers.append([rank, tokenizer, size, *(value for value, *_ in found), note, *ends])
    first = [(title, "", "lower") for title in ("Rank", "Tokenizer", "Size")]
    heads = [
        f"{title}\n({basis})" if basis else title for title, basis, _ in first + columns.rows()
    ]
    names = [head.replace("\n", " ") for head in heads] + ["Note"]
    names += [f"{title}, {end}" for title in columns["title"] for end in ("low", "high")]
    files = {
        ("CSV", "csv"): _as_csv(
            pl.DataFrame(numbers, names, orient="row", infer_schema_length=None)
        ),
        ("Markdown", "md"): _as_markdown(heads, printed),
        ("LaTeX", "tex"): _as_latex(heads, printed),
    }
    links = [
        (title, f"{name}.{end}", quote(_whole(parts)), parts)
        for (title, end), parts in files.items()
    ]
    return _fragment("leaderboard", first + columns.rows(), shown, links)


def _as_csv(table: pl.DataFrame) -> Parts:
    head = to_csv(pl.DataFrame([table.columns], orient="row"), header=False)
    return [(head, [to_csv(table[n], header=False) for n in range(table.height)], "")]


def _as_markdown(heads: Sequence[str], rows: Rows) -> Parts:
    def line(cells: Sequence[str]) -> str:
        texts = (re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(texts)} |\n"

    rule = "| ---: | --- |" + " ---: |" * (len(heads) - 2) + "\n"
    return [(line(heads) + rule, list(map(line, rows)), "")]


def _as_latex(heads: Sequence[str], rows: Rows) -> Parts:
    """Needs no package. A wide table becomes several, which each repeat its first two columns."""

    def line(cells: Sequence[str], start: int) -> str:
        kept = [*cells[:2], *cells[start : start + _FIGURES_ACROSS]]
        texts = (_NOT_IN_PDFLATEX.sub(lambda c: f" U+{ord(c[0]):04X}", cell) for cell in kept)
        # An unbroken run of letters would run out of its column.
        escaped = (text.translate(str.maketrans(_LATEX)) for text in texts)
        broken = (re.sub(r"(?<![\\\w])(\w{14})(?=\w)", r"\1\\allowbreak{}", t) for t in escaped)
        return " & ".join(rf"\raggedright {text}" for text in broken) + " \\tabularnewline\n"

    parts = []
    for start in range(2, max(3, len(heads)), _FIGURES_ACROSS):
        widths = [0.06, 0.2, *[0.165] * len(heads[start : start + _FIGURES_ACROSS])]
        columns = "".join(rf"p{{{width}\linewidth}}" for width in widths)
        head = rf"\noindent{{\scriptsize\tabcolsep=2pt\begin{{tabular}}{{{columns}}}" + "\n"
        lines = [line(row, start) for row in rows]
        parts.append(
            (f"{head}{line(heads, start)}\\hline\n", lines, "\\end{tabular}}\\medskip\n\n")
        )
    return parts


def _whole(parts: Parts) -> str:
    return "".join(head + "".join(lines) + foot for head, lines, foot in parts)
