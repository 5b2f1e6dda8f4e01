"""Altair charts of results tables, and text drawn with its cuts."""

from mutant_nb.charts.cuts import pieces, tokens
from mutant_nb.charts.models import curves, seed_differences, two_sizes
from mutant_nb.charts.overview import profile, trade_off
from mutant_nb.charts.scores import by_language, by_tokenizer, differences, heatmap
from mutant_nb.charts.shares import shares

__all__ = [
    "by_language",
    "by_tokenizer",
    "curves",
    "differences",
    "heatmap",
    "pieces",
    "profile",
    "seed_differences",
    "shares",
    "tokens",
    "trade_off",
    "two_sizes",
]
