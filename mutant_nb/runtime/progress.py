"""Progress bars for a terminal or a notebook."""

import os
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from tqdm import std
from tqdm.auto import tqdm

# Polars' signal handler restarts a blocked call, so a wait with no timeout never sees Ctrl-C.
POLL_SECONDS = 0.1
#: Names a file to draw bars in. A report's kernels have no screen, so its own bar repeats them.
RELAY = "MUTANT_NB_PROGRESS_FILE"


@cache
def _opened(path: str) -> TextIO:
    return Path(path).open("a", encoding="utf-8")


def progress(description: str, total: int | None, unit: str) -> "tqdm[Any]":
    """A bar that appears only if the work lasts. `TQDM_DISABLE=1` turns all bars off."""
    relay = os.environ.get(RELAY)
    options: dict[str, Any] = {"file": _opened(relay), "ncols": 0} if relay else {}
    return (std.tqdm if relay else tqdm)(  # type: ignore[return-value]
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total is not None and total >= 10_000,
        delay=1,
        mininterval=0.5,
        leave=False,
        **options,
    )
