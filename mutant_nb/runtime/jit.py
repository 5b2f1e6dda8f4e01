"""Numba's decorators, as this package uses them. Importing this loads Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic

from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.progress import progress

F = TypeVar("F", bound=Callable[..., Any])


class _CompileBar(event.Listener):  # type: ignore[misc]
    """Numba compiles one function at a time, with those that it calls, and none that is cached."""

    def __init__(self) -> None:
        self._open: list[Any] = []

    def on_start(self, started: Any) -> None:
        # This hears of all that the user's program compiles, where a function may have no module.
        function = started.data["dispatcher"]
        is_ours = str(function.py_func.__module__).startswith("mutant_nb.")
        is_shown = is_ours and not self._open and function.stats.cache_path
        doing = "Compiling for the first use, which takes under half a minute in all"
        self._open.append(progress(doing, 1, "step", at_once=True) if is_shown else None)

    def on_end(self, _: Any) -> None:
        if (bar := self._open.pop()) is not None:
            bar.close()


event.register("numba:compile", _CompileBar())


def _jit(function: F, **options: bool) -> F:
    """Cached where Numba would, else in our cache, else compiled anew in each process."""
    usual = numba.config.CACHE_DIR
    try:
        for folder in (usual, str(cached("numba"))):
            numba.config.CACHE_DIR = folder
            with suppress(RuntimeError):  # it found no folder that it can write to
                return cast(F, numba.njit(cache=True, **options)(function))
    finally:
        numba.config.CACHE_DIR = usual
    return cast(F, numba.njit(**options)(function))


def compiled(function: F) -> F:
    """Compiled on first use, and cached on disk."""
    return _jit(function, nogil=True)


def in_place(function: F) -> F:
    """The same for a function that allocates nothing, so its arrays need no reference counting."""
    return _jit(function, nogil=True, _nrt=False)


def inlined(function: F) -> F:
    """A helper that allocates nothing either, and is compiled into its callers."""
    return _jit(function, forceinline=True, _nrt=False)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Ask for a row ahead of its use: a loop over a large table mostly waits for memory."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = context.make_array(array)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(table.strides, 0))
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.gep(builder.bitcast(table.data, pointer), [offset])
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, number(1), number(3), number(1)])

    return numba.void(array, numba.int64), generate
