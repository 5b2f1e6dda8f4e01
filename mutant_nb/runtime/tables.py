"""Tables for people: as HTML, as CSV that no spreadsheet runs, and with all their rows shown."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import polars as pl
import polars.selectors as cs
from markupsafe import escape

#: These say what a row is about, and come first.
_NAMES = ("rank", "language", "tokenizer", "baseline", "dataset", "metric")
#: Where one of these is the same in every row, it is said once, above the table.
_SHARED = ("tokenizer", "baseline", "dataset", "metric", "languages", "seeds", "tao_vocab_size")
#: These come right after the names, where no window can cut them off.
_VERDICTS = ("winner", "verdict", "resolved", "cheapest", "flagged", "note", "remark")


# A spreadsheet runs a cell that starts like a formula, and a leading quote keeps it text. A cell's
# own quote gets one too, so that it comes back.
_FORMULA = "[-=+@\uff0d\uff1d\uff0b\uff20\t\r\n']"


def cell_text(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        is_count = abs(value) >= 1000 or (abs(value) >= 20 and value.is_integer())
        return f"{value:,.0f}" if is_count else f"{value:.{5 if 0 < abs(value) < 5e-4 else 3}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def html_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool], caption: str = ""
) -> str:
    """Every cell is escaped, unless it is `Markup`. With no header, the rows stand alone.

    Styles are inline, because JupyterLab strips style sheets from stored outputs.
    """

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"right" if right else "left"}">{escape(cell)}</{tag}>'
            for cell, right in zip(row, numeric, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    title = f'<div style="overflow-wrap:anywhere">{escape(caption)}</div>' if caption else ""
    head = f"<thead>{line('th', header)}</thead>" if header else ""
    body = "".join(line("td", row) for row in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{title}'
        f'<table style="margin-left:0">{head}<tbody>{body}</tbody></table></div>'
    )


def _brief(value: object) -> str:
    return f"{value:.2e}" if isinstance(value, float) and abs(value) >= 1e9 else cell_text(value)


def guarded(table: pl.DataFrame) -> pl.DataFrame:
    """With a quote before each cell and column name that a spreadsheet would run."""
    text = (cs.string(include_categorical=True) | cs.enum()).cast(pl.String)
    quoted = pl.DataFrame(table.get_columns()).with_columns(text.str.replace(f"^{_FORMULA}", "'$0"))
    quoted.columns = [re.sub(f"^(?={_FORMULA})", "'", name) for name in table.columns]
    return quoted


def unguarded(table: pl.DataFrame) -> pl.DataFrame:
    """A table of text as it was before `guarded`."""
    plain = table.with_columns(pl.col(pl.String).str.replace(f"^'({_FORMULA})", "$1"))
    return plain.rename(lambda name: re.sub(f"^'(?={_FORMULA})", "", name))


def _still_guarded(method: Callable[..., pl.DataFrame]) -> Any:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> pl.DataFrame:
        made = method(*arguments, **keywords)
        # Some give a table that they changed in place, and `head` keeps the class by itself.
        return made if isinstance(made, GuardedTable) else GuardedTable(made.get_columns())

    return call


class GuardedTable(pl.DataFrame):
    """A DataFrame whose CSV holds no live formula, also after any method that gives a DataFrame."""

    @wraps(pl.DataFrame.write_csv)
    def write_csv(self, *arguments: Any, **keywords: Any) -> Any:
        return guarded(self).write_csv(*arguments, **keywords)


# Polars gives a plain DataFrame from most of these.
for _name, _method in vars(pl.DataFrame).items():
    returns = inspect.isfunction(_method) and _method.__annotations__.get("return")
    if returns == "DataFrame" and not _name.startswith("_"):
        setattr(GuardedTable, _name, _still_guarded(_method))


class Summary(GuardedTable):
    """A DataFrame like any other, except that it shows all its rows, with their verdicts.

    Polars would show ten rows, and cut off the last columns.
    """

    def _layout(self) -> tuple[str, list[list[str]], list[bool]]:
        """A caption, the header and the rows as text, and which columns hold numbers."""
        table = pl.DataFrame(self.get_columns())
        unused = [c.name for c in table if c.name in _VERDICTS[-3:] and not any(c)]
        unused += [name for name in table.columns if name in ("signature", "blocks")]
        shared = [c.name for c in table if c.name in _SHARED and len(c) > 1 and c.n_unique() == 1]
        if len(unused) + len(shared) == table.width:
            unused, shared = [], []
        caption = ", ".join(f"{name}: {_brief(table[name][0])}" for name in shared)
        rest = [name for name in table.columns if name not in (*unused, *shared)]
        names = [name for name in rest if name in _NAMES]
        table = table.select(*dict.fromkeys([*names, *(v for v in _VERDICTS if v in rest), *rest]))
        rows = [list(map(_brief, row)) for row in table.iter_rows()]
        return caption, [table.columns, *rows], [dtype.is_numeric() for dtype in table.dtypes]

    def __str__(self) -> str:
        caption, rows, numeric = self._layout()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, numeric, strict=True)
            ).rstrip()
            for row in rows
        ]
        return "\n".join([caption, *lines] if caption else lines)

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        caption, (header, *rows), numeric = self._layout()
        return html_table(header, rows, numeric, caption)
