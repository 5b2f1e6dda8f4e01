"""A score as machine code that the merge engine can call, so the engine compiles only once."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CellType, FunctionType
from typing import Any

import numba
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from mutant_nb.errors import SettingError, suggestion
from mutant_nb.training.scores import PairStats

ARGUMENTS = 8
_SIGNATURE = numba.float64(*[numba.float64] * ARGUMENTS)


def compile_score(function: Callable[..., float], parameters: Sequence[float]) -> Any:
    """A C function of a pair's statistics. Its `address` is valid while the result is kept."""
    # A user's function may read variables that have changed since, so only ours are kept.
    ours = function.__module__ == PairStats.__module__
    return (_compile if ours else _compile.__wrapped__)(function, tuple(parameters))


@lru_cache(maxsize=32)
def _compile(function: Callable[..., float], values: tuple[float, ...]) -> Any:
    score = _jitted(function, {})

    def entry(
        c: float, u: float, v: float, n: float, length: float, same: float, apart: float, m: float
    ) -> float:
        pair = PairStats(c, u, v, n, length, c * n / (u * v), same > 0, apart, m)
        return score(pair, *values)  # type: ignore[no-any-return]

    try:
        return numba.cfunc(_SIGNATURE, error_model="numpy")(entry)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise SettingError(
            f"The score {function.__name__} cannot be compiled: {_cause(error)} Use arithmetic, "
            f"if, math and NumPy on the pair's fields ({', '.join(PairStats._fields)}), "
            "and return a number."
        ) from None


def _jitted(function: Any, done: dict[object, Any]) -> Any:
    """The function under Numba, along with the plain functions that it calls."""
    if function not in done:
        scope = dict(function.__globals__)
        cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        done[function] = numba.njit(copy, error_model="numpy")
        for name in function.__code__.co_names:
            if isinstance(scope.get(name), FunctionType):
                scope[name] = _jitted(scope[name], done)
        for cell in cells:
            if isinstance(cell.cell_contents, FunctionType):
                cell.cell_contents = _jitted(cell.cell_contents, done)
    return done[function]


def _cause(error: Exception) -> str:
    """What Numba objects to, and the line of source, out of its page of diagnostics."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if field := re.search(r"Unknown attribute '(\w+)' of type PairStats", text):
        return f"a pair has no {field[1]!r}. {suggestion(field[1], PairStats._fields)}"
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("Failed in")]
    cause = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    if re.match(r"No conversion from .* to float64", cause):
        return f"it returns {cause.split()[3]}."
    source = re.search(r'File "(?!.*compiled\.py).*", line \d+:\n(?:.*\n){1,4}?(.+)\n\s*\^', text)
    return f"{cause.rstrip('.')[:300]}{f', in `{source[1].strip()}`' if source else ''}."
