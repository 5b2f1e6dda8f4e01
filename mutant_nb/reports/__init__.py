"""Runs a report's notebooks and writes its pages. These names are what the notebooks use."""

from mutant_nb.errors import plural
from mutant_nb.reports.markup import cards, cell_text, heading, lead, not_run, say, sortable, table
from mutant_nb.reports.store import (
    KINDS,
    REFERENCE_FOLDER,
    Run,
    check_parameters,
    load_report,
    load_runs,
    save_run,
)

__all__ = """KINDS REFERENCE_FOLDER Run cards cell_text check_parameters heading lead load_report
load_runs not_run plural save_run say sortable table""".split()
