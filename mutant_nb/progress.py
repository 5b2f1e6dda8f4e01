"""Progress bars for a terminal or a notebook."""

from typing import Any

from tqdm.auto import tqdm

# Polars' signal handler restarts a blocked call, so a wait with no timeout never sees Ctrl-C.
POLL_SECONDS = 0.1


def progress(description: str, total: int | None, unit: str) -> "tqdm[Any]":
    """A bar that appears only if the work lasts. `TQDM_DISABLE=1` turns all bars off."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total is not None and total >= 10_000,
        delay=1,
        mininterval=0.5,
        leave=False,
    )
