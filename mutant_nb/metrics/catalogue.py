"""To be removed: import from `definitions`."""

from mutant_nb.metrics.definitions import METRICS, Chosen, choose, described, metric_of

__all__ = ["METRICS", "Chosen", "choose", "described", "metric_of"]
