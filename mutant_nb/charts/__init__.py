"""Altair charts. Each takes a results table and returns a chart."""

from mutant_nb.charts.scores import by_language, by_tokenizer, differences, heatmap
from mutant_nb.charts.shares import shares

__all__ = ["by_language", "by_tokenizer", "differences", "heatmap", "shares"]
