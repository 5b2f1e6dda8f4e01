"""Where work runs: on this machine's threads, or on an executor that the user gives."""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from typing import TypeVar

from mutant_nb.errors import SettingError, require
from mutant_nb.runtime.progress import POLL_SECONDS

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16
_AWAY_AT_ONCE = 64  # tasks handed to a user's executor; each holds up to a shard of text
_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


@contextmanager
def running_on(executor: Executor | None) -> Iterator[None]:
    """Within this block, `in_order` uses the executor. None leaves things as they are."""
    if executor is not None and not hasattr(executor, "submit"):
        raise SettingError(
            f"executor must be a concurrent.futures.Executor; got {type(executor).__name__}."
        )
    if hasattr(executor, "get_executor"):  # a Dask client, which would merge equal calls
        executor = executor.get_executor(pure=False)  # type: ignore[union-attr]
    token = _executor.set(executor or _executor.get())
    try:
        yield
    finally:
        _executor.reset(token)


def given_executor() -> Executor | None:
    return _executor.get()


@contextmanager
def on_scheduler(address: str | None) -> Iterator[None]:
    """Within this block, work goes to the Dask scheduler at this address, if there is one."""
    if not address:
        yield
        return
    require("cluster", "distributed")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingError(
            f"{address}: no Dask scheduler answers ({error}). Start one with `dask scheduler`."
        ) from None
    with client, running_on(client):
        yield


def in_order(
    function: Callable[[T], R], items: Iterable[T], local: bool = False, threads: int = MAX_THREADS
) -> Iterator[R]:
    """`map`, a few items at a time, so that neither they nor the results pile up in memory.

    Unless `local`, the function and the items must pickle, and the function may run twice.
    """
    executor, items = None if local else _executor.get(), iter(items)
    if executor:
        yield from _submitted(executor, function, items, _AWAY_AT_ONCE)
    elif len(first := list(islice(items, 2))) < 2:
        yield from map(function, first)
    else:
        # Work within this work finds the user's executor, and learns when to give up.
        context, abandoned = copy_context(), threading.Event()
        context.run(_abandoned.set, abandoned)
        pool = ThreadPoolExecutor(threads := min(os.cpu_count() or 1, threads))
        try:
            yield from _submitted(
                pool,
                lambda item: context.copy().run(function, item),
                chain(first, items),
                threads + 2,
            )
        finally:
            abandoned.set()
            pool.shutdown(wait=False)


def _submitted(
    executor: Executor, function: Callable[[T], R], items: Iterator[T], at_once: int
) -> Iterator[R]:
    running: deque[Future[R]] = deque()
    try:
        while True:
            running += (executor.submit(function, i) for i in islice(items, at_once - len(running)))
            if not running:
                return
            yield result_of(running[0])
            running.popleft()
    finally:
        for future in running:
            future.cancel()


def release_freed() -> None:
    """glibc keeps what a thread freed for that thread alone. Hand it back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def in_background(work: Callable[[], R]) -> Future[R]:
    """Start work on a thread that does not hold up the end of the program."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        release_freed()

    threading.Thread(target=run, daemon=True).start()
    return future


def result_of(future: Future[R]) -> R:
    """Wait, in a way that sees Ctrl-C, and gives up once the caller of this thread has."""
    while True:
        if (abandoned := _abandoned.get()) and abandoned.is_set():
            raise CancelledError
        if wait([future], POLL_SECONDS).done:
            return future.result()
