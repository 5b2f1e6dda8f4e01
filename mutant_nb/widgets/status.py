"""A line for progress, notices and errors, which Jupyter would otherwise hide in its log."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

import ipywidgets as w  # type: ignore[import-untyped]

from mutant_nb.errors import InputError, Notice, TrainingError
from mutant_nb.runtime.progress import drawn_on


def note(text: str, colour: str = "") -> str:
    """Text as a paragraph, with a bar of this colour beside it."""
    bar = f"border-left:4px solid {colour};background:{colour}22;padding:.2em .7em" * bool(colour)
    return f'<p style="margin:.3em 0;line-height:1.5;{bar}">{escape(text)}</p>'


class Status:
    def __init__(self) -> None:
        self.widget = w.HTML()

    @contextmanager
    def reporting(self, busy: str = "") -> Iterator[None]:
        """Show `busy` during the block; then its notices, and its error instead of raising it."""
        failure, doing = "", note(busy, "#56B4E9") if busy else ""
        if busy:
            self.widget.value = doing
        bars = drawn_on(lambda html, _: self.widget.set_trait("value", doing + html))
        with bars, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", Notice)
            try:
                yield
            except (InputError, TrainingError) as error:
                failure = str(error)
            except KeyboardInterrupt:
                failure = "Stopped. Change a setting to start again."
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
        notices = dict.fromkeys(str(found.message) for found in caught if found.category is Notice)
        shown = [note(notice, "#E69F00") for notice in notices]
        if failure:
            shown.append(f'<div class="mutant-nb-error">{note(failure, "#D55E00")}</div>')
        self.widget.value = "".join(shown)
