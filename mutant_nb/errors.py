"""What the package raises and warns about."""

import difflib
import importlib.util
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class _Explained(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback: the message says it all."""
        kind = "InputError" if isinstance(self, InputError) else type(self).__name__
        return [f"{kind}: {self}", *getattr(self, "__notes__", ())]


class InputError(_Explained, ValueError):
    """Something that you supplied cannot be used. The message gives the cause and the fix.

    A notebook shows the message alone. `%debug` still opens the place where it was raised.

    Example:
        >>> try:
        ...     mn.train("sample/train", "super-bpee")
        ... except mn.InputError as error:
        ...     print(error)
        Unknown algorithm 'super-bpee'. Did you mean 'super_bpe'?
    """


class ArgumentError(InputError, TypeError):
    """A call that does not fit the function."""


class UnavailableError(InputError):
    """A baseline or test set that needs the network, or a package that is not installed."""


class MissingExtraError(InputError, ImportError):
    """A feature whose packages are not installed."""


class TrainingError(_Explained, RuntimeError):
    """A trainer stopped without a result."""


class Notice(UserWarning):
    """A warning that the work went on, but that you should know something about its result.

    A notebook shows it as one line. Python's usual filters silence it, or make it an error.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("ignore", mn.Notice)
    """


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=3)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Show the notices of this block as usual, but once each, and also keep them."""
    messages: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        show = warnings.showwarning

        def keep(message: Warning | str, *details: Any) -> None:
            if str(message) not in messages:
                if isinstance(message, Notice):
                    messages.append(str(message))
                show(message, *details)

        warnings.showwarning = keep  # type: ignore[assignment]
        yield messages


def plural(number: int, noun: str, several: str = "") -> str:
    """`1 language`, `1,200 languages`."""
    return f"{number:,} {noun if number == 1 else several or noun + 's'}"


def require(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(
            f"This needs {' and '.join(missing)}. Install the extra {extra!r}: in a clone of "
            f"mutant-nb, run pip install '.[{extra}]'."
        )


def suggestion(name: object, valid: Iterable[str]) -> str:
    """Point from a wrong name to the nearest valid one, or list them all."""
    names = list(valid)
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."


def check_positive(name: str, value: object, whole: bool = True) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not is_number or not 0 < value < math.inf:  # type: ignore[operator]
        raise InputError(f"{name} must be a {'whole ' * whole}number above 0; got {value!r}.")


def check_name(kind: str, name: object, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        raise InputError(f"Unknown {kind} {name!r}. {suggestion(name, names)}")


def check_format(path: Path, found: object, known: int) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path}: no valid format_version. Set format_version to {known}.")
    if found > known:
        raise InputError(
            f"{path}: format version {found} is newer than this mutant-nb reads ({known}). "
            "Upgrade mutant-nb."
        )
