"""To be removed: import from `definitions`."""

from mutant_nb.metrics.definitions import Metric

__all__ = ["Metric"]
