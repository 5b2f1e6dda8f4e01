"""The first steps of every report notebook."""

import ast
import os
from itertools import pairwise
from pathlib import Path

import altair as alt
from IPython.core.getipython import get_ipython

from mutant_nb.charts.style import draw_offline
from mutant_nb.errors import check_name
from mutant_nb.reports.details import StoredReport
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import PathLike, bundled, digest

REFERENCE_FOLDER = bundled("reports", "reference")


def check_parameters() -> None:
    """Refuse a parameter that papermill injected and the notebook lacks; papermill only warns.

    The valid names are those of the parameters cell, which comes just before papermill's own.
    """
    shell = get_ipython()
    for declared, injected in pairwise(shell.user_ns["In"] if shell else []):
        if injected.startswith("# Parameters\n") and declared:
            for name in assigned(injected):
                check_name("notebook parameter", name, assigned(declared))


def assigned(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def load_report(folder: PathLike = "") -> StoredReport:
    """Open what `mutant-nb report` wrote. With no folder, measure the default data now."""
    draw_offline()
    alt.data_transformers.disable_max_rows()  # a report may have hundreds of languages
    if folder != "":
        return StoredReport(Path(str(folder)).expanduser())
    from mutant_nb.reports.build import build_report  # loads papermill
    from mutant_nb.reports.request import Request

    out = cached("reports", digest(os.environ.get("MUTANT_NB_DATA", "")))
    build_report(Request(out, overwrite=True), pages=False)
    return StoredReport(out)
