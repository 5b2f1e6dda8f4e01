"""How a whole is divided: text among languages, or a vocabulary among scripts."""

import altair as alt
import polars as pl

from mutant_nb.charts import style


def shares(table: pl.DataFrame, title: str) -> alt.Chart:
    """Bars of the column `share`, named by the table's first column."""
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
