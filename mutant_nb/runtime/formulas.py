"""CSV in which text stays text. A spreadsheet runs a cell that starts like a formula."""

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
    plain = table.with_columns(pl.col(pl.String).str.strip_prefix("'"))
    return plain.rename(lambda name: re.sub(f"^'(?={_START})", "", name))


def _still_guarded(method: Callable[..., pl.DataFrame]) -> Any:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> pl.DataFrame:
        return GuardedTable(method(*arguments, **keywords).get_columns())

    return call


class GuardedTable(pl.DataFrame):
    """A DataFrame whose CSV holds no live formula, also after the usual steps of tidying it."""

    @wraps(pl.DataFrame.write_csv)
    def write_csv(self, *arguments: Any, **keywords: Any) -> Any:
        return guarded(self).write_csv(*arguments, **keywords)

    # Polars gives a plain DataFrame from each of these.
    drop = _still_guarded(pl.DataFrame.drop)
    drop_nulls = _still_guarded(pl.DataFrame.drop_nulls)
    filter = _still_guarded(pl.DataFrame.filter)
    join = _still_guarded(pl.DataFrame.join)
    pivot = _still_guarded(pl.DataFrame.pivot)
    rename = _still_guarded(pl.DataFrame.rename)
    select = _still_guarded(pl.DataFrame.select)
    sort = _still_guarded(pl.DataFrame.sort)
    unique = _still_guarded(pl.DataFrame.unique)
    with_columns = _still_guarded(pl.DataFrame.with_columns)
