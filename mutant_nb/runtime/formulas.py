"""CSV in which text stays text. A spreadsheet runs a cell that starts like a formula."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import polars as pl
import polars.selectors as cs

# A leading quote keeps such a cell text. A cell's own quote gets one too, so that it comes back.
_START = "[-=+@\uff0d\uff1d\uff0b\uff20\t\r\n']"


def guarded(table: pl.DataFrame) -> pl.DataFrame:
    """With a quote before each cell and column name that a spreadsheet would run."""
    text = (cs.string(include_categorical=True) | cs.enum()).cast(pl.String)
    quoted = pl.DataFrame(table.get_columns()).with_columns(text.str.replace(f"^{_START}", "'$0"))
    quoted.columns = [re.sub(f"^(?={_START})", "'", name) for name in table.columns]
    return quoted


def unguarded(table: pl.DataFrame) -> pl.DataFrame:
    """A table of text as it was before `guarded`."""
    plain = table.with_columns(pl.col(pl.String).str.replace(f"^'({_START})", "$1"))
    return plain.rename(lambda name: re.sub(f"^'(?={_START})", "", name))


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
