"""Altair charts of results tables, and text drawn with its cuts."""

import sys

import altair as alt

from mutant_nb.charts import html, style
from mutant_nb.charts.averages import profile, trade_off
from mutant_nb.charts.cuts import pieces, tokens
from mutant_nb.charts.models import curves, scaling, seed_differences, two_sizes
from mutant_nb.charts.scores import by_language, by_tokenizer, differences, heatmap
from mutant_nb.charts.shares import shares

__all__ = ["by_language", "by_tokenizer", "differences", "heatmap", "pieces", "shares", "tokens"]
__all__ += ["curves", "profile", "scaling", "seed_differences", "trade_off", "two_sizes"]

html.escape_specs()

# A renderer that the user chose stays. Colab draws only the default one, and is never offline.
if alt.renderers.active == "default" and "google.colab" not in sys.modules:
    style.draw_offline()
