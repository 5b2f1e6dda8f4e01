"""Numba's decorators, as this package uses them. Importing this loads Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compiled on first use, and cached on disk."""
    return cast(F, numba.njit(cache=True, nogil=True)(function))


def in_place(function: F) -> F:
    """The same for a function that allocates nothing, so its arrays need no reference counting."""
    return cast(F, numba.njit(cache=True, nogil=True, _nrt=False)(function))


def inlined(function: F) -> F:
    """A helper that allocates nothing either, and is compiled into its callers."""
    return cast(F, numba.njit(cache=True, forceinline=True, _nrt=False)(function))
