"""Public functions answer a call that does not fit with one clear message."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Real
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from polars.exceptions import PolarsError

from mutant_nb.errors import ArgumentError, InputError
from mutant_nb.runtime.parallel import USE_SPAWN, polars_would_hang

F = TypeVar("F", bound=Callable[..., Any])
_WORDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    Real: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    Iterable: "a list",
    Mapping: "a dictionary",
}
_FORK_SAFE: set[Callable[..., Any]] = set()


def survives_fork(function: F) -> F:
    """Marks a public function that gives Polars' threads no work. The rest refuse after a fork."""
    _FORK_SAFE.add(function)
    return function


def public(thing: F) -> F:
    """For a function, or for a class and its public methods."""
    if inspect.isclass(thing):
        for name, member in list(vars(thing).items()):
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                setattr(thing, name, public(member))
        return cast(F, thing)

    # A class is only given its parts, which is safe anywhere.
    is_safe = thing in _FORK_SAFE or thing.__name__ == "__init__"

    @wraps(thing)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not is_safe and polars_would_hang():
            raise InputError(
                f"{thing.__qualname__}() needs Polars, which hangs in a forked process. {USE_SPAWN}"
            )
        try:
            return thing(*arguments, **keywords)
        except (TypeError, AttributeError, PolarsError, InputError) as error:
            if message := _wrong_call(thing, arguments, keywords, error):
                raise ArgumentError(message) from None
            raise

    return cast(F, call)


def _wrong_call(function: Any, arguments: Any, keywords: dict[str, Any], error: Exception) -> str:
    """What is wrong with the call; nothing if the error has another cause."""
    signature, title = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind is not p.VAR_KEYWORD]
    takes_settings = len(named) < len(parameters)
    if cause := _unknown_keyword(keywords, [p.name for p in named], takes_settings, error):
        return f"{title}() {cause}"
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as failure:
        return f"{title}(): {failure}. Call it as {title}({', '.join(map(_usage, parameters))})."
    if isinstance(error, InputError):  # it has explained itself
        return ""
    cause = _wrong_type(function, {p.name: bound.arguments.get(p.name, p.default) for p in named})
    return cause and f"{title}(): {cause}"


def _unknown_keyword(
    keywords: Iterable[str], names: list[str], takes_settings: bool, error: Exception
) -> str:
    for key in (key for key in keywords if key not in names):
        # A function that takes any setting has refused this one, but knows only the settings.
        if takes_settings and repr(key) not in str(error):
            continue
        if close := difflib.get_close_matches(key, names, 1, 0.8 if takes_settings else 0.65):
            return f"has no argument {key!r}. Did you mean {close[0]!r}?"
        if not takes_settings:
            return f"has no argument {key!r}. It takes: {', '.join(names) or 'none'}."
    return ""


def _usage(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return f"**{parameter.name}"
    return f"{parameter.name}=..." if parameter.kind is parameter.KEYWORD_ONLY else parameter.name


def _wrong_type(function: Any, values: Mapping[str, object]) -> str:
    """Only a call that has failed is held to its annotations: whatever works is allowed."""
    hints = get_type_hints(function)
    for name, value in values.items():
        if (kinds := _classes(hints.get(name, Any))) and not isinstance(value, kinds):
            wanted = (_WORDS.get(k, f"a {k.__name__}") for k in kinds if k is not NoneType)
            return f"{name} must be {' or '.join(wanted)}; got {type(value).__name__}."
    return ""


def _classes(annotation: Any) -> tuple[type, ...]:
    """What a value of this annotation is an instance of; nothing if that is not simple."""
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [get_origin(part) or part for part in parts]
    simple = all(isinstance(kind, type) and kind is not Any for kind in kinds)
    return tuple(Real if kind is float else kind for kind in kinds) if simple else ()
