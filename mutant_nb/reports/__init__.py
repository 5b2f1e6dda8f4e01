"""Runs a report's notebooks, writes its pages, and opens what it stored."""

import os
from pathlib import Path

import altair as alt

from mutant_nb.charts.style import draw_offline
from mutant_nb.reports.store import StoredReport
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import PathLike, digest

__all__ = ["load_report"]


def load_report(folder: PathLike = "") -> StoredReport:
    """Open what `mutant-nb report` wrote. With no folder, report on the default data now."""
    draw_offline()
    alt.data_transformers.disable_max_rows()  # a report may have hundreds of languages
    if folder == "":
        from mutant_nb.reports.build import Request, build_report  # which is slow to import

        folder = cached("reports", digest(os.environ.get("MUTANT_NB_DATA", "")))
        build_report(Request(folder, overwrite=True))
    return StoredReport(Path(str(folder)).expanduser())
