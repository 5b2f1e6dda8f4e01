"""The paired permutation test, and Holm's correction for making many."""

from functools import cache

import numpy as np
import polars as pl

from mutant_nb.metrics.blocks import BLOCKS, Floats

LEVEL = 0.05
_EXACT = 13  # up to this many blocks, every way to swap them is tried
_AT_ONCE = 250


def p_values(gaps: Floats) -> Floats:
    """For each row, the share of the ways to turn its signs whose sum is as far from zero.

    Turning a sign swaps the two tokenizers on one block. If neither is better, every way is as
    likely as the one observed, however few the blocks.
    """
    gaps = np.take_along_axis(gaps, np.argsort(-abs(gaps), 1, kind="stable"), 1)
    size = abs(gaps).sum(1, keepdims=True)
    gaps = gaps / np.where(size == 0, 1, size)
    counts, found = (abs(gaps) > 1e-12).sum(1), np.where(np.isnan(size[:, 0]), np.nan, 1.0)
    found[counts > _EXACT] = _tail_bound(gaps[counts > _EXACT])
    # Sampled ways cannot show a share under one in their number. The bound stands for those.
    unsettled = found >= 2.0**-_EXACT
    for count in np.unique(counts[unsettled]):
        signs = _signs()[:count, : 2 ** min(count, _EXACT)]
        wanted = np.flatnonzero(unsettled & (counts == count))
        for rows in np.split(wanted, range(_AT_ONCE, len(wanted), _AT_ONCE)):
            sums = abs(gaps[rows, :count] @ signs)
            found[rows] = (sums >= sums[:, :1] - 1e-8).mean(1)
    return found


@cache
def _signs() -> Floats:
    """A column for each way. The first turns no sign, and the first blocks go through every way."""
    turned = np.random.default_rng(0).integers(2, size=(BLOCKS, 2**_EXACT))
    turned[:_EXACT] = np.arange(2**_EXACT) >> np.arange(_EXACT)[:, None] & 1
    turned[:, 0] = 0
    return (1 - 2 * turned).astype(np.float64)


def _tail_bound(gaps: Floats) -> Floats:
    """Chernoff's: for any λ > 0, the share is at most 2 exp(-λ |Σ gap|) Π cosh(λ gap)."""
    total, sizes = abs(gaps.sum(1, keepdims=True)), abs(gaps)
    slope = np.zeros_like(total)
    for _ in range(12):  # Newton's steps towards the best λ, which never pass it
        bends = np.tanh(slope * sizes)
        missing = np.maximum(total - (sizes * bends).sum(1, keepdims=True), 0)
        slope += missing / ((sizes**2 * (1 - bends**2)).sum(1, keepdims=True) + 1e-12)
    log_cosh = slope * sizes + np.log1p(np.exp(-2 * slope * sizes)) - np.log(2)
    return np.asarray(np.minimum(2 * np.exp(log_cosh.sum(1) - (slope * total)[:, 0]), 1))


def holm(p: pl.Expr) -> pl.Expr:
    """Holm's adjusted p-values (1979), with nulls left out of the count.

    The chance that any true null hypothesis gets one of at most `LEVEL` is at most `LEVEL`.
    """
    order = p.arg_sort(nulls_last=True)
    scaled = p * (p.count() - p.rank("ordinal") + 1)
    return scaled.gather(order).cum_max().gather(order.arg_sort()).clip(upper_bound=1)
