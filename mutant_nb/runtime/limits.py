"""Limits on what is read, so that a small hostile or damaged file cannot use up the machine.

Each is far above what real data needs. docs/reference/limits.md states them.
"""

import io
import json
from typing import Any

import polars as pl

MAX_NESTING = 100
MAX_READ_DOCUMENT_BYTES = 100_000_000  # reading one takes up to twenty times its size
MAX_ROW_BYTES = 64_000_000  # of CSV, whose parser needs four bytes a character
MAX_LOADED_VOCABULARY = 2_000_000
MAX_TOKENIZER_BYTES = 500_000_000
MAX_RANKED_TOKEN_BYTES = 1_024
MAX_RECIPE_BYTES = 1_000_000
# Text compresses 3 to 20 times, whatever its size, so the limit is a ratio and not a size.
MAX_EXPANSION = 250
FREE_EXPANSION_BYTES = 64_000_000

#: What a line or row counts for beyond its text, since even an empty one takes memory.
ROW_BYTES = 32
_CELL_BYTES = 8


class LimitError(ValueError):
    """The cause alone. Each reader adds its file and the fix, and raises its own error."""

    @classmethod
    def nesting(cls) -> "LimitError":
        return cls(f"nested too deeply: the limit is {MAX_NESTING} levels")


def check_expansion(expanded: int, compressed: int) -> None:
    if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * compressed:
        raise LimitError(
            f"expands beyond the limit of {MAX_EXPANSION} times its size "
            f"plus {FREE_EXPANSION_BYTES / 1e6:g} MB"
        )


def check_nesting(value: object) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        if not level:
            return
        level = [child for children in level for child in children]
    raise LimitError.nesting()


def parse_json(text: str | bytes) -> Any:
    """`json.loads`, with one limit on nesting for every version of Python."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise LimitError.nesting() from None
    if isinstance(text, bytes) or text.count("[") + text.count("{") > MAX_NESTING:
        check_nesting(value)
    return value


def parse_parquet(data: bytes) -> pl.DataFrame:
    """A Parquet table. A few bytes can stand for any number of equal rows, so count those first."""
    try:
        table = pl.scan_parquet(io.BytesIO(data))
        cells = table.select(pl.len()).collect().item() * len(table.collect_schema())
        check_expansion(cells * _CELL_BYTES, len(data))
        frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"not a whole Parquet file ({cause})") from None
    texts = [column for column in frame if column.dtype == pl.String]
    check_expansion(sum(int(t.str.len_bytes().cast(pl.Int64).sum()) for t in texts), len(data))
    return frame
