"""A forked child has none of its parent's threads, so a library that waits for them hangs."""

import os
from pathlib import Path

CURE = (
    "Start the workers with 'spawn', as in DataLoader(..., multiprocessing_context='spawn') or "
    "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
)

_forked = _stranded = _had_threads = False


def is_forked() -> bool:
    return _forked


def polars_would_hang() -> bool:
    """Whether this process was forked from one in which Polars had started its threads."""
    return _stranded


def _polars_has_threads() -> bool:
    """Polars does not say, but Linux names each thread. Elsewhere, assume that it has."""
    pools = (f"{os.environ.get('POLARS_THREAD_NAME', 'polars')}-0"[:15], "async-executor")
    try:
        names = [(task / "comm").read_bytes() for task in Path("/proc/self/task").iterdir()]
    except OSError:
        return True
    return any(name.startswith(os.fsencode(pool)) for name in names for pool in pools)


def _before() -> None:
    global _had_threads
    _had_threads = _had_threads or _polars_has_threads()


def _in_child() -> None:
    global _forked, _stranded
    _forked, _stranded = True, _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
