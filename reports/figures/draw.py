"""Draw the README's first example and the fertility figure: `python reports/figures/draw.py`."""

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


readme = (here.parents[1] / "README.md").read_text(encoding="utf-8")
*setup, last = readme.split("```python\n")[1].split("```")[0].splitlines()
exec("\n".join(setup), scope := {})
eval(last, scope).save(here / "languages.png", scale_factor=1.5)
