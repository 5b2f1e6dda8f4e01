"""Runs a report's notebooks and writes its pages. These names are what the notebooks use."""

import importlib
from typing import Any

from mutant_nb.errors import plural
from mutant_nb.reports.board import sortable
from mutant_nb.reports.markup import cards, cell_text, heading, not_run, say, table
from mutant_nb.reports.notebook import REFERENCE_FOLDER, check_parameters, load_report
from mutant_nb.reports.runs import KINDS, load_runs, save_run

_RELEASED = {
    "open_report": "compat.reports",
    "open_dashboard": "compat.dashboard",
    **dict.fromkeys(
        ["Survey", "open_bench", "run_ablations", "run_benchmark"], "compat.experiments"
    ),
}
__all__ = (
    """KINDS REFERENCE_FOLDER cards cell_text check_parameters heading load_report load_runs not_run
plural save_run say sortable table""".split()
    + list(_RELEASED)
)


def __getattr__(name: str) -> Any:
    if name in _RELEASED:
        return getattr(importlib.import_module(f"mutant_nb.{_RELEASED[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
