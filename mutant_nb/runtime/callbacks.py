"""A user's own functions: what to call them, how to tell them apart, and how to find one."""

import dis
import importlib.util
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType

import numpy as np
import polars as pl
import regex

from mutant_nb.errors import InputError, suggestion
from mutant_nb.runtime.files import digest

#: Held while one runs, since it need not be safe in threads.
ONE_AT_A_TIME = threading.RLock()
IN_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>\w+))?")

_PLAIN = str | bytes | int | float | None
_DATA = (_PLAIN, tuple, list, Set, dict, re.Pattern, regex.Pattern, np.ndarray, np.generic)
_FILE_MODULE = "_file_"


def function_name(function: object) -> str:
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def origin_of(function: object) -> object:
    """The function, or the module of its file, since running that again makes an equal one."""
    module = str(getattr(function, "__module__", ""))
    return module if module.startswith(_FILE_MODULE) else function


def takes(function: Callable[..., object], arguments: int) -> bool:
    try:
        with suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def function_hash(function: object) -> str:
    """Of its code, and of the plain data and the helpers in its own module that it reads."""
    met: set[int] = set()

    def described(thing: object, module: object) -> object:
        if isinstance(thing, _PLAIN):
            return repr(thing)
        if isinstance(thing, re.Pattern | regex.Pattern):
            return repr((thing.pattern, thing.flags))
        if isinstance(thing, np.ndarray | np.generic | pl.Series):
            return digest(repr(np.asarray(thing).tolist()))
        if isinstance(thing, tuple):
            return [described(part, module) for part in thing]
        if id(thing) in met:
            return None
        met.add(id(thing))
        match thing:
            case Set():
                return sorted(repr(described(part, module)) for part in thing)
            case Mapping():
                return described(tuple(thing.items()), module)
            case list():
                return described(tuple(thing), module)
            case partial():
                return described((thing.func, thing.args, thing.keywords), module)
            case MethodType():
                return described((thing.__func__, thing.__self__), module)
            case BuiltinMethodType():
                return thing.__name__, described(thing.__self__, module)
            case CodeType():
                return described((thing.co_code, thing.co_consts, thing.co_names), module)
            case FunctionType() if module in (None, thing.__module__):
                return described(tuple(_parts(thing)), thing.__module__)
        if hasattr(thing, "cache_info"):
            return described(getattr(thing, "__wrapped__", None), module)
        plain = [item for item in getattr(thing, "__dict__", {}).items() if _is_setting(*item)]
        is_named = hasattr(thing, "__name__")
        call = inspect.getattr_static(thing, "__call__", None)
        return [function_name(thing), is_named or described((call, *plain), module)]

    return digest(described(function, None))


def _is_setting(name: str, value: object) -> bool:
    """A cache would change the hash with use, and another object may lead anywhere."""
    return isinstance(value, _DATA) and "cache" not in name.lower()


def _parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield from (function.__globals__.get(name) for name in _names_in(function.__code__))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            yield cell.cell_contents


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def from_file(path: Path, name: str | None) -> object:
    """Run a Python file, as `import` would from its own folder, and take one of its names."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if not name:
        raise InputError(f"{path}: say which of its functions to use, as in {path.name}:NAME.")
    spec = importlib.util.spec_from_file_location(_FILE_MODULE + digest(str(path.resolve())), path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.parent.absolute()))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import may be stale
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}. Fix the file.") from error
    finally:
        sys.path.remove(folder)
    if not hasattr(module, name):
        known = [key for key, value in vars(module).items() if callable(value)]
        hint = suggestion(name, known) if known else "Define it there."
        raise InputError(f"{path}: has no function {name!r}. {hint}")
    return getattr(module, name)
