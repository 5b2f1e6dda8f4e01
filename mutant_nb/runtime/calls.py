"""Public functions answer a call that does not fit with one clear message."""

import difflib
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mutant_nb.errors import ArgumentError, SettingError, suggestion

F = TypeVar("F", bound=Callable[..., Any])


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
        except (TypeError, SettingError) as error:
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
            hint = suggestion(key, names) if names else "It takes none."
            return f"{title}() has no argument {key!r}. {hint}"
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as cause:
        usage = (
            p.name + "=..." * (p.kind is p.KEYWORD_ONLY) for p in parameters if p.name in names
        )
        return f"{title}(): {cause}. Call it as {title}({', '.join(usage)})."
    return ""
