"""HTML for notebooks and pages, and the leaderboard. Users' text always stays text."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import jinja2
import polars as pl
from IPython.display import HTML

from mutant_nb.runtime.tables import cell_text, html_table
from mutant_nb.runtime.typeset import Cell, as_csv, as_latex, as_markdown, whole

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mutant_nb.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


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
        printed.append([Cell(text, under) for _, text, under in cells])
        ends = [end for _, *both in found for end in both]
        numbers.append([rank, tokenizer, size, *(value for value, *_ in found), note, *ends])
    first = [(title, "", "lower") for title in ("Rank", "Tokenizer", "Size")]
    heads = [Cell(title, basis) for title, basis, _ in first + columns.rows()]
    names = [*(head.in_one_line for head in heads), "Note"]
    names += [f"{title}, {end}" for title in columns["title"] for end in ("low", "high")]
    files = {
        ("CSV", "csv"): as_csv(
            pl.DataFrame(numbers, names, orient="row", infer_schema_length=None)
        ),
        ("Markdown", "md"): as_markdown(heads, printed, 2),
        ("LaTeX", "tex"): as_latex(heads, printed, 2),
    }
    links = [
        (title, f"{name}.{end}", quote(whole(parts)), parts)
        for (title, end), parts in files.items()
    ]
    return _fragment("leaderboard", first + columns.rows(), shown, links)
