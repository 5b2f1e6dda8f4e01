"""How a whole is divided: text among languages, or a vocabulary among scripts."""

import altair as alt
import polars as pl

from mutant_nb.charts import style
from mutant_nb.results import reads_table


@reads_table(["share"], "audit(...).scripts")
def shares(table: pl.DataFrame, title: str) -> alt.Chart:
    """Draw the column `share` of a table as bars.

    Args:
        table: A table whose first column names the bars, such as the `scripts` of an audit.
        title: The title of the chart.

    Returns:
        An Altair chart.

    Example:
        >>> mn.charts.shares(mn.audit("llama4").scripts.head(8), "Tokens by script")
    """
    rows = table.select(name=pl.first(), share="share")
    chart: alt.Chart = (
        alt.Chart(style.inline(rows), title=alt.Title(title, anchor="start"))
        .mark_bar(color=style.COLOURS[0])
        .encode(
            alt.X("share:Q", axis=alt.Axis(format="%"), title=None),
            alt.Y("name:N", sort="-x", title=None),
            tooltip=[alt.Tooltip("name:N"), alt.Tooltip("share:Q", format=".2%")],
        )
        .properties(width=style.WIDTH, height=alt.Step(style.ROW))
    )
    return chart
