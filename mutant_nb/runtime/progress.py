"""Progress bars and notices, in a terminal, a notebook or a widget.

The bars in a notebook are plain HTML. Those of `tqdm.auto` are widgets, which a saved notebook
loses.
"""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, TextIO

from tqdm.std import tqdm

from mutant_nb.errors import Notice

# Polars' signal handler restarts a blocked call, so a wait with no timeout never sees Ctrl-C.
POLL_SECONDS = 0.1
DELAY_SECONDS = 1.0

#: Takes the bars as HTML and as text.
Screen = Callable[[str, str], None]
_chosen: ContextVar[Screen | None] = ContextVar("screen", default=None)
_open: dict[Screen, list["HtmlBar"]] = {}

#: Names a file to draw bars in. A report's kernels have no screen, so its own bar repeats them.
RELAY = "MUTANT_NB_PROGRESS_FILE"


@dataclass
class Cell:
    """One run of a cell. All its bars share one output, and it shows each notice once."""

    run: object = None
    notices: set[str] = field(default_factory=set)
    _output: Any = None

    def draw(self, html: str, text: str) -> None:
        from IPython.display import display

        bundle = {"text/html": html, "text/plain": text}
        if self._output:
            self._output.update(bundle, raw=True)
        else:
            self._output = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]


_cell = Cell()


def running_cell() -> Cell | None:
    """None in a script, at a prompt and in a report's kernel."""
    global _cell
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel") or RELAY in os.environ:
        return None
    run = getattr(shell, "parent_header", {}).get("msg_id")
    if run != _cell.run:
        _cell = Cell(run)
    return _cell


def print_notices() -> None:
    """In a notebook, show a notice as one plain line. It stays a warning, so filters apply."""
    if not running_cell():
        return
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not (issubclass(category, Notice) and (cell := running_cell())):
            usual(message, category, *place, **more)
        elif str(message) not in cell.notices:
            cell.notices.add(str(message))
            print(f"Notice: {message}")

    warnings.showwarning = show
    # Python would show it once a process, and so not when its cell runs again.
    warnings.simplefilter("always", Notice, append=True)


@contextmanager
def drawn_on(screen: Screen) -> Iterator[None]:
    """The bars of this block go to `screen`, and not under the cell."""
    token = _chosen.set(screen)
    try:
        yield
    finally:
        _chosen.reset(token)


def _screen() -> Screen | None:
    cell = running_cell()
    return _chosen.get() or (cell.draw if cell else None)


class HtmlBar(tqdm):  # type: ignore[type-arg]
    """A screen shows the bars that are open, and then how the last one ended."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._screen, self._ending, self._stopped = _screen(), "", False
        options.pop("name", None)  # the hub's client gives one
        options.update(gui=True, delay=options.get("delay", DELAY_SECONDS), mininterval=0.5)
        super().__init__(*arguments, **options)
        if not self.disable and options["delay"] <= 0:
            self.display()

    def display(self, *_: Any, **__: Any) -> None:
        if not self._screen:
            return
        bars = _open.setdefault(self._screen, [])
        # tqdm compares bars by their place on a terminal.
        others = [bar for bar in bars if bar is not self]
        bars[:] = others if self._ending else sorted([*others, self], key=lambda b: b.start_t)
        lines = [bar._line() for bar in bars or [self]]
        screen = self._screen
        if not bars:
            del _open[screen]
        screen(
            "".join(
                f'<div class="tex2jax_ignore mathjax_ignore"><progress max="100" '
                f'value="{percent}"></progress> {escape(text)}</div>'
                for percent, text in lines
            ),
            "\n".join(text for _, text in lines),
        )

    def _line(self) -> tuple[int, str]:
        percent = min(100, int(100 * self.n / self.total)) if self.total else 0
        if self._ending:
            return percent if self._stopped else 100, f"{self.desc}: {self._ending}"
        words = "{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
        facts: dict[str, Any] = {**self.format_dict, "bar_format": words}
        return percent, self.format_meter(**facts)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A generator is closed once its caller has had enough, which is no failure.
        self._stopped = kind not in (None, GeneratorExit)
        self.close()

    def close(self) -> None:
        if not getattr(self, "disable", True):
            took = self.format_interval(self.format_dict["elapsed"])
            self._ending = f"stopped after {took}" if self._stopped else f"done in {took}"
            if self._screen and any(bar is self for bar in _open.get(self._screen, ())):
                self.display()
        super().close()


def notebook_bar() -> type[HtmlBar] | None:
    """The class for a library to draw its own bars with; None in a terminal."""
    return HtmlBar if _screen() else None


@cache
def _opened(path: str) -> TextIO:
    return Path(path).open("a", encoding="utf-8")


def progress(description: str, total: int | None, unit: str, at_once: bool = False) -> "tqdm[Any]":
    """A bar that appears `at_once`, or if the work lasts. `TQDM_DISABLE=1` turns all bars off."""
    relay = os.environ.get(RELAY)
    options: dict[str, Any] = {"file": _opened(relay), "ncols": 0} if relay else {}
    return (notebook_bar() or tqdm)(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total is not None and total >= 10_000,
        delay=0 if at_once else DELAY_SECONDS,
        mininterval=0.5,
        leave=False,
        **options,
    )
