"""The first steps of every report notebook."""

import ast
import os
from pathlib import Path
from typing import Any

import altair as alt
from IPython.core.getipython import get_ipython

from mutant_nb.errors import check_name
from mutant_nb.reports.report import Report
from mutant_nb.reports.study import Request, run_study
from mutant_nb.storage import PathLike, cached, digest

# The newest kind that JupyterLab draws by itself, with no network. Our charts need nothing newer.
CHART_MIME = "application/vnd.vegalite.v5+json"


def check_parameters(*names: str) -> None:
    """Refuse a parameter that papermill injected and the notebook lacks; papermill only warns."""
    shell = get_ipython()
    cells = shell.user_ns["In"] if shell else []
    for cell in cells:
        if cell.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(cell)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    check_name("notebook parameter", node.id, names)


def open_report(folder: PathLike = "") -> Report:
    """Open what `mutant-nb report` wrote. With no folder, measure the default data now."""
    draw_offline()
    if folder != "":
        return Report(Path(str(folder)).expanduser())
    out = cached("reports", digest(os.environ.get("MUTANT_NB_DATA", "")))
    run_study(Request(out))
    return Report(out)


def draw_offline() -> None:
    """Altair's default renderer fetches its scripts from the web."""

    def render(spec: dict[str, Any], **_: object) -> dict[str, object]:
        spec = {key: value for key, value in spec.items() if key != "$schema"}
        return {CHART_MIME: spec, "text/plain": "<a chart: run the cell, or trust the notebook>"}

    alt.renderers.register("mutant-nb", render)
    alt.renderers.enable("mutant-nb")
