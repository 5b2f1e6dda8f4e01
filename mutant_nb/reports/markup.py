"""HTML for notebooks and pages. Users' text is always escaped."""

from collections.abc import Iterable, Mapping
from typing import Any

import jinja2
import polars as pl
from IPython.display import HTML

from mutant_nb.metrics.verdicts import BEST
from mutant_nb.runtime.summary import cell_text as cell_text

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mutant_nb.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fragment(macro: str, *arguments: object) -> HTML:
    module: Any = TEMPLATES.get_template("fragments.html").module
    return HTML(str(getattr(module, macro)(*arguments)))  # type: ignore[no-untyped-call]


def table(frame: pl.DataFrame, as_named: bool = False) -> HTML:
    """A whole DataFrame, with rounded numbers and none of Polars' quotes or types."""
    numeric = [dtype.is_numeric() for dtype in frame.dtypes]
    rows = [list(map(cell_text, row)) for row in frame.iter_rows()]
    names = [name if as_named else name.replace("_", " ") for name in frame.columns]
    return fragment("table", names, numeric, rows)


def heading(title: str, *lines: str, starter: bool = False) -> HTML:
    """A page's title, with a warning if its figures come from the starter data."""
    return fragment("heading", title, lines, starter)


def say(*sentences: str, label: str = "") -> HTML:
    """A paragraph for each sentence that is not empty, under a small label."""
    return fragment("say", label, list(filter(None, sentences)))


def not_run(what: str, command: str) -> HTML:
    return fragment("not_run", what, command)


def cards(entries: Iterable[Mapping[str, str]]) -> HTML:
    """Each has a `title`, a `leader`, a `value`, a `next`, a `verdict` and a `basis`."""
    return fragment("cards", entries)


def lead(standing: pl.DataFrame) -> str:
    """What the test says of a tokenizer with the best figure, from its row of `standings`."""
    if not standing["verdict"].count():
        return "The lead is not tested."
    row = standing.row(0, named=True)
    p = "p < 0.001" if row["p_value"] < 0.001 else f"p = {row['p_value']:.3f}"
    changes = f"{row['tokenizer']} changes text"
    about = "; ".join(filter(None, [p, row["remark"], changes * (changes in (row["note"] or ""))]))
    if row["verdict"] == BEST:
        return f"The lead is real ({about})."
    return f"No lead over {row['baseline']} is shown ({about})."
