"""What the package writes under a running cell. It uses no widget, so a saved notebook keeps it."""

import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

from mutant_nb.errors import Notice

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
