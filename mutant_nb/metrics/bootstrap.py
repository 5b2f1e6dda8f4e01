"""Percentile intervals from resampling documents."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.errors import SettingError
from mutant_nb.metrics.metric import Metric

# Beyond this many, documents are dealt at random into blocks and the blocks are resampled.
MAX_BLOCKS = 1_024

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Bootstrap:
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 0:
                raise SettingError(f"{name} must be a whole number, 0 or more; got {value!r}.")

    def replicates(
        self, tallies: pl.DataFrame, metrics: Mapping[str, Metric], stream: str
    ) -> dict[str, Floats]:
        """Each additive metric on each resample; NaN where it is undefined.

        Tables of one length and `stream` get the same resamples, which pairs them.
        """
        if tallies.is_empty() or not self.resamples:
            return {}
        block, weights = _draw(tallies.height, self.resamples, self.seed, stream)

        def sums(term: pl.Expr) -> Floats:
            values = tallies.select(term.cast(pl.Float64).fill_null(0)).to_series().to_numpy()
            if len(values) != tallies.height:
                raise SettingError(
                    f"A metric's parts must give a number for each document, but {term} does not. "
                    "Leave out .sum(), or pass the whole expression as statistic=."
                )
            # Not `@`: its threads would go on spinning, on cores that the encoder needs.
            return np.asarray(
                np.einsum("rb,b", weights, np.bincount(block, values, weights.shape[1]))
            )

        found = {}
        for name, metric in metrics.items():
            if metric.statistic is not None:
                continue
            found[name], *below = map(sums, metric.terms)
            if below:
                found[name] = found[name] / np.where(below[0] > 0, below[0], np.nan)
            elif tallies.height > MAX_BLOCKS:
                # Blocks differ in size, but a total is over as many documents as there are.
                found[name] *= tallies.height / sums(pl.repeat(1, pl.len()))
        return found


@lru_cache(maxsize=2)
def _draw(
    documents: int, resamples: int, seed: int, stream: str
) -> tuple[NDArray[np.int64], Floats]:
    """Each document's block, and how often each resample draws each block."""
    random = np.random.default_rng([seed, zlib.crc32(stream.encode())])
    if documents <= MAX_BLOCKS:
        weights = _weights(random, documents, resamples)
    else:  # Drawing is slow, and dealing the blocks anew makes the same draws independent.
        weights = _block_weights(resamples, seed, MAX_BLOCKS)
    return random.permutation(documents) % weights.shape[1], weights


@lru_cache(maxsize=1)
def _block_weights(resamples: int, seed: int, blocks: int) -> Floats:
    return _weights(np.random.default_rng(seed), blocks, resamples)


def _weights(random: np.random.Generator, blocks: int, resamples: int) -> Floats:
    return random.multinomial(blocks, np.full(blocks, 1 / blocks), resamples).astype(np.float64)
