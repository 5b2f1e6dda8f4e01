"""These have moved to `recipe`."""

from mutant_nb.training.recipe import ALGORITHMS, find_algorithm

__all__ = ["ALGORITHMS", "find_algorithm"]
