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

from mutant_nb.errors import ArgumentError, SettingError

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


def public(thing: F) -> F:
    """For a function, or for a class and its public methods."""
    if inspect.isclass(thing):
        for name, member in list(vars(thing).items()):
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                setattr(thing, name, public(member))
        return cast(F, thing)

    @wraps(thing)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return thing(*arguments, **keywords)
        except (TypeError, AttributeError, PolarsError, SettingError) as error:
            if message := _misfit(thing, arguments, keywords, error):
                raise ArgumentError(message) from None
            raise

    return cast(F, call)


def _misfit(function: Any, arguments: Any, keywords: dict[str, Any], error: Exception) -> str:
    """What is wrong with the call; nothing if the error has another cause."""
    signature, title = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    names = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    for key in (key for key in keywords if key not in names):
        # A function that takes any setting has refused this one, but knows only the settings.
        near = repr(key) in str(error) and difflib.get_close_matches(key, names, cutoff=0.8)
        if len(names) == len(parameters) or near:
            close = difflib.get_close_matches(key, names, 1, 0.65)
            hint = (
                f"Did you mean {close[0]!r}?"
                if close
                else f"It takes: {', '.join(names) or 'none'}."
            )
            return f"{title}() has no argument {key!r}. {hint}"
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as cause:
        usage = (
            f"{p.name}=..." if p.kind is p.KEYWORD_ONLY else "**" * (p.name not in names) + p.name
            for p in parameters
        )
        return f"{title}(): {cause}. Call it as {title}({', '.join(usage)})."
    # Only a call that has failed is held to its annotations: whatever works is allowed.
    hints = get_type_hints(function)
    for p in () if isinstance(error, SettingError) else parameters:
        kinds, value = _classes(hints.get(p.name, Any)), bound.arguments.get(p.name, p.default)
        if p.name in names and kinds and not isinstance(value, kinds):
            wanted = " or ".join(
                _WORDS.get(k, f"a {k.__name__}") for k in kinds if k is not NoneType
            )
            return f"{title}(): {p.name} must be {wanted}; got {type(value).__name__}."
    return ""


def _classes(annotation: Any) -> tuple[type, ...]:
    """What a value of this annotation is an instance of; nothing if that is not simple."""
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [get_origin(part) or part for part in parts]
    simple = all(isinstance(kind, type) and kind is not Any for kind in kinds)
    return tuple(Real if kind is float else kind for kind in kinds) if simple else ()
