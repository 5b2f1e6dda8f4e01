"""Where work runs: this machine's cores and memory, its threads, or the user's executor."""

import ctypes
import gc
import math
import os
import platform
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import Any, TypeVar

import psutil

from mutant_nb.errors import InputError, require
from mutant_nb.runtime.progress import POLL_SECONDS

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16
_AWAY_AT_ONCE = 64  # tasks handed to a user's executor; each holds up to a chunk of text
_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_ROOT = Path("/")

# A forked child has none of its parent's threads, so a library that waits for them hangs.
USE_SPAWN = (
    "Start the workers with 'spawn', as in DataLoader(..., multiprocessing_context='spawn') or "
    "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
)

_forked = _polars_hangs = _had_threads = False


def is_forked() -> bool:
    return _forked


def polars_would_hang() -> bool:
    """Whether this process was forked from one in which Polars had started its threads."""
    return _polars_hangs


def _polars_has_threads() -> bool:
    """Polars does not say, but Linux names each thread. Elsewhere, assume that it has."""
    pools = (f"{os.environ.get('POLARS_THREAD_NAME', 'polars')}-0"[:15], "async-executor")
    try:
        names = [(task / "comm").read_bytes() for task in Path("/proc/self/task").iterdir()]
    except OSError:
        return True
    return any(name.startswith(os.fsencode(pool)) for name in names for pool in pools)


def _before_fork() -> None:
    global _had_threads
    _had_threads = _had_threads or _polars_has_threads()


def _in_child() -> None:
    global _forked, _polars_hangs
    _forked, _polars_hangs = True, _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def cores() -> int:
    """Those that this process may use, which a container or a batch job narrows."""
    allowed = os.cpu_count() or 1
    with suppress(AttributeError):  # macOS has no affinity
        allowed = len(psutil.Process().cpu_affinity())
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_bytes() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for [limit] in limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each one above it that sets them."""
    with suppress(OSError):  # only Linux has control groups
        for line in (_ROOT / "proc/self/cgroup").read_bytes().splitlines():
            _, controllers, path = os.fsdecode(line).split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            # Version 1 has a tree for each controller. A container sees its group as the root.
            tree = _ROOT / "sys/fs/cgroup" / (controllers and controller)
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError):
                    words = b" ".join((tree / group / name).read_bytes() for name in names).split()
                    if words and all(map(bytes.isdigit, words)):  # no limit is `max` or -1
                        yield list(map(int, words))


class _OnDask(Executor):
    def __init__(self, client: Any, executor: Executor) -> None:
        self._client, self._executor, self._lock = client, executor, threading.Lock()
        self._sent: dict[int, tuple[object, object]] = {}

    def submit(self, function: Callable[..., R], /, *given: Any, **named: Any) -> Future[R]:
        return self._executor.submit(function, *given, **named)

    def sent(self, value: object) -> object:
        """A stand-in that tasks take for `value`, which goes to the cluster only once."""
        with self._lock:
            if id(value) not in self._sent:
                # A task, and not `scatter`, whose data would be lost with its worker.
                self._sent[id(value)] = value, self._client.submit(_same, value, pure=False)
            return self._sent[id(value)][1]


def _same(value: T) -> T:
    return value


@contextmanager
def running_on(executor: Executor | None) -> Iterator[None]:
    """Within this block, `in_order` uses the executor. None leaves things as they are."""
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            f"executor must be a concurrent.futures.Executor; got {type(executor).__name__}."
        )
    if (context := getattr(executor, "_mp_context", None)) and context.get_start_method() == "fork":
        raise InputError(f"executor forks its workers, in which Polars hangs. {USE_SPAWN}")
    if hasattr(executor, "get_executor"):  # a Dask client, which would merge equal calls
        executor = _OnDask(executor, executor.get_executor(pure=False))  # type: ignore[union-attr]
    elif executor and hasattr(client := getattr(executor, "_client", None), "get_executor"):
        executor = _OnDask(client, executor)  # one that the user took from a client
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
        raise InputError(
            f"{address}: no Dask scheduler answers ({error}). Start one with `dask scheduler`."
        ) from None
    with client, running_on(client):
        yield


def in_order(
    function: Callable[..., R],
    items: Iterable[object],
    local: bool = False,
    threads: int = MAX_THREADS,
    shared: Iterable[object] = (),
) -> Iterator[R]:
    """`map`, a few items at a time, so that neither they nor the results pile up in memory.

    Unless `local`, the function and the items must pickle, and the function may run twice.
    Each call gets the `shared` arguments after its item. They are large, so Dask gets them once.
    """
    executor, items = None if local else _executor.get(), iter(items)
    shared = [executor.sent(value) if isinstance(executor, _OnDask) else value for value in shared]
    if executor:
        yield from _submitted(lambda i: executor.submit(function, i, *shared), items, _AWAY_AT_ONCE)
    elif len(first := list(islice(items, 2))) < 2:
        yield from (function(item, *shared) for item in first)
    else:
        # Work within this work finds the user's executor, and learns when to give up.
        context, abandoned = copy_context(), threading.Event()
        context.run(_abandoned.set, abandoned)
        pool = ThreadPoolExecutor(threads := min(cores(), threads))
        try:
            yield from _submitted(
                lambda item: pool.submit(context.copy().run, function, item, *shared),
                chain(first, items),
                threads + 2,
            )
        finally:
            abandoned.set()
            pool.shutdown(wait=False)


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, made on another thread while the earlier ones are used."""
    made = in_order(lambda _: list(islice(items, 1)), count(), local=True, threads=1)
    return chain.from_iterable(takewhile(bool, made))


def _submitted(submit: Callable[[T], Future[R]], items: Iterator[T], at_once: int) -> Iterator[R]:
    running: deque[Future[R]] = deque()
    try:
        while True:
            running += map(submit, islice(items, at_once - len(running)))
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


def tune_process() -> None:
    """For a process that is all ours, such as a report's kernel. Call it before Altair loads."""
    gc.set_threshold(100_000)  # vocabularies and charts are many small objects, with few cycles
    # For a format that no chart has, jsonschema would spend two seconds on importing this.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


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
