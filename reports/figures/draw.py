"""Draw the fertility figure from the reference results: `python reports/figures/draw.py`."""

from pathlib import Path

import polars as pl

import mutant_nb as mn
from mutant_nb.corpus.languages import scheduled_and_english

here = Path(__file__).parent
results = mn.load_results(here.parent / "reference" / "report.parquet")
flores_22 = results.filter(pl.col("language").is_in(scheduled_and_english()), dataset="flores200")
chart = mn.charts.by_language(flores_22, "fertility", ["mutant-indic", "llama4"])
chart.properties(
    title="Tokens per word on FLORES-200 devtest", height={"step": 20, "for": "position"}
).save(here / "fertility.png", scale_factor=1.5)
