"""Altair charts of results tables, and text drawn with its cuts."""

import importlib
import sys
from typing import Any

import altair as alt

from mutant_nb.charts import style
from mutant_nb.charts.cuts import pieces, tokens
from mutant_nb.charts.scores import by_language, by_tokenizer, differences, heatmap
from mutant_nb.charts.shares import shares

_OF_THE_DASHBOARD = ["curves", "profile", "scaling", "seed_differences", "trade_off", "two_sizes"]
__all__ = ["by_language", "by_tokenizer", "differences", "heatmap", "pieces", "shares", "tokens"]
__all__ += _OF_THE_DASHBOARD

# A renderer that the user chose stays. Colab draws only the default one, and is never offline.
if alt.renderers.active == "default" and "google.colab" not in sys.modules:
    style.draw_offline()


def __getattr__(name: str) -> Any:
    if name in _OF_THE_DASHBOARD:
        return getattr(importlib.import_module("mutant_nb.compat.charts"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
