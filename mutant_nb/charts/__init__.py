"""Altair charts of results tables, and text drawn with its cuts."""

import sys

import altair as alt

from mutant_nb.charts import style
from mutant_nb.charts.comparisons import (
    by_language,
    by_tokenizer,
    differences,
    heatmap,
    profile,
    shares,
    trade_off,
)
from mutant_nb.charts.cuts import pieces, tokens
from mutant_nb.charts.models import curves, scaling, seed_differences, two_sizes

__all__ = ["by_language", "by_tokenizer", "differences", "heatmap", "pieces", "shares", "tokens"]
__all__ += ["curves", "profile", "scaling", "seed_differences", "trade_off", "two_sizes"]

style.escape_specs()

# A renderer that the user chose stays. Colab draws only the default one, and is never offline.
if alt.renderers.active == "default" and "google.colab" not in sys.modules:
    style.draw_offline()
