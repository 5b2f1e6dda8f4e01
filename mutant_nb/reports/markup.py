"""HTML for notebooks and pages. Users' text is always escaped."""

from collections.abc import Mapping
from typing import Any

import jinja2
import polars as pl
from IPython.display import HTML

from mutant_nb.charts.cuts import Segmentation, side_by_side
from mutant_nb.tokenizer.graphemes import Cluster

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mutant_nb.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fragment(macro: str, *arguments: object) -> HTML:
    module: Any = TEMPLATES.get_template("fragments.html").module
    return HTML(str(getattr(module, macro)(*arguments)))  # type: ignore[no-untyped-call]


def table(frame: pl.DataFrame) -> HTML:
    """A whole DataFrame, with rounded numbers and none of Polars' quotes or types."""
    numeric = [dtype.is_numeric() for dtype in frame.dtypes]
    rows = [list(map(cell_text, row)) for row in frame.iter_rows()]
    return fragment("table", [name.replace("_", " ") for name in frame.columns], numeric, rows)


def segmentations(stored: Mapping[str, list[dict[str, Any]]]) -> HTML:
    """The examples in a report's summary, side by side."""
    rows = {
        label: Segmentation.from_clusters([Cluster(**cluster) for cluster in found])
        for label, found in stored.items()
    }
    return HTML(side_by_side(rows))  # type: ignore[no-untyped-call]


def cell_text(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
