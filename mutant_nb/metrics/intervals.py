"""A figure's sums over blocks of neighbouring documents, and the statistics that rest on them.

A row of results keeps its sums as text, `key|numerators|denominators`, so that rows can be paired
and averaged after they were filtered, joined or saved. Rows with one key summed the same documents.
Intervals come from a bootstrap over the blocks, and p-values from swapping two tokenizers on them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Mask
from mutant_nb.errors import InputError
from mutant_nb.metrics.definitions import Metric

# More would make a test only 2% sharper. Neighbours, which may share a source, stay together.
BLOCKS = 64
PASSAGES = "passages "  # the start of the key, where they were summed in place of documents
LEVEL = 0.05

MIN_BLOCKS = 10  # of each language; on fewer, intervals miss too often
MIN_VARIED = 8  # blocks that differ from the usual one; fewer say little of how rare they are
MAX_ERRORS = 6  # an interval that reaches more standard errors rests on one or two documents
_KEPT = 0.96  # of the resamples; with 0.95, intervals on files of very uneven size cover only 93%
_EXACT = 13  # up to this many blocks, every way to swap them is tried
_RESAMPLES_AT_ONCE = 1_000
_SWAPS_AT_ONCE = 250

Floats = NDArray[np.float64]


def block_numbers(rows: int) -> NDArray[np.int64]:
    """Tables of one length fill the same blocks, so that translations count only once."""
    return np.arange(rows) * min(rows, BLOCKS) // max(rows, 1)


def terms_of(counted: pl.DataFrame, metric: Metric) -> Floats:
    """What each row adds to the numerator, and to the denominator if there is one."""
    terms = []
    for term in metric.terms:
        terms.append(counted.select(term.cast(pl.Float64).fill_null(0)).to_series().to_numpy())
        if len(terms[-1]) != counted.height:
            raise InputError(
                f"A metric's parts must give a number for each document, but {term} does not. "
                "Leave out .sum(), or pass the whole expression as statistic=."
            )
    return np.array(terms)


def sums_of_terms(terms: Floats, kept: Mask) -> Floats:
    """The numerator and the denominator of each block, over the rows that are `kept`."""
    block = block_numbers(len(kept))[kept]
    sums: list[NDArray[np.number]] = [
        np.bincount(block, np.nan_to_num(term[kept]), BLOCKS) for term in terms
    ]
    if len(sums) == 1:  # a total is a ratio too, over each block's share of the rows
        sums.append(np.bincount(block, minlength=BLOCKS) / max(len(kept), 1))
    return np.array(sums, np.float64)


def block_sums(counted: pl.DataFrame, metric: Metric, kept: Mask) -> Floats:
    return sums_of_terms(terms_of(counted, metric), kept)


def written(keys: pl.Series, sums: Sequence[Floats | None]) -> pl.Series:
    """The column `blocks`. It is null where there is no key."""
    table = np.array([np.zeros((2, BLOCKS)) if s is None else s for s in sums], np.float64)
    number = pl.element().round_sig_figs(9).cast(pl.String).str.strip_suffix(".0")
    sides = [
        pl.Series(side).arr.to_list().list.eval(number).list.join(" ")
        for side in table.reshape(-1, 2, BLOCKS).transpose(1, 0, 2)
    ]
    return (keys + "|" + sides[0] + "|" + sides[1]).alias("blocks")


@dataclass(frozen=True)
class Blocks:
    """A row for each figure. The sums are NaN for a figure that has none."""

    key: pl.Series
    above: Floats
    below: Floats

    @classmethod
    def read(cls, column: pl.Series) -> "Blocks":
        key, *sides = column.str.splitn("|", 3).struct.unnest()
        sums = []
        for side in sides:
            numbers = side.str.split(" ").cast(pl.List(pl.Float64), strict=False)
            whole = (numbers.list.len() == BLOCKS).fill_null(False)
            sums.append(np.full((len(column), BLOCKS), np.nan))
            sums[-1][whole.to_numpy()] = numbers.filter(whole).list.to_array(BLOCKS).to_numpy()
        return cls(key, *sums)

    def __getitem__(self, rows: pl.Series) -> "Blocks":
        return Blocks(self.key[rows], self.above[rows.to_numpy()], self.below[rows.to_numpy()])

    @property
    def filled(self) -> Mask:
        return np.asarray((abs(self.above) > 0) | (abs(self.below) > 0))

    @property
    def value(self) -> Floats:
        return ratio(self.above.sum(1), self.below.sum(1))

    @property
    def each(self) -> Floats:
        return ratio(self.above, self.below)

    @property
    def errors(self) -> Floats:
        """How far each block pulls the figure, by the jackknife. The squares sum to a variance."""
        rest = [side.sum(1, keepdims=True) - side for side in (self.above, self.below)]
        count = self.filled.sum(1, keepdims=True)
        pulls = np.where(self.filled, self.value[:, None] - ratio(*rest), 0)
        pulls -= ratio(pulls.sum(1, keepdims=True), count) * self.filled
        return np.asarray(pulls * np.sqrt(ratio(count - 1, count)))

    def gaps_to(self, other: "Blocks") -> Floats:
        """Each block's part in this figure less the other. They sum to about that difference.

        Swapping the two on a block turns the sign of its part, and rescales all parts alike. Where
        the two agree, a block has no part, or one rare event would seem to show in every block.
        """
        ours, theirs = (side.below.sum(1, keepdims=True) for side in (self, other))
        pooled = ratio((self.above + other.above).sum(1, keepdims=True), ours + theirs)
        gaps = self.above - other.above - pooled * (self.below - other.below)
        gaps *= ratio(ours + theirs, 2 * ours * theirs)
        evident = gaps * (self.each != other.each)
        gaps = evident * (np.sign(evident.sum(1)) == np.sign(gaps.sum(1)))[:, None]
        is_paired = (self.key == other.key).fill_null(False).to_numpy()
        return np.where(is_paired[:, None], gaps, np.nan)


def ratio(above: NDArray[np.number], below: NDArray[np.number]) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def by_group(values: NDArray[np.generic], group: pl.Series) -> Floats:
    """The mean of the rows of each group, where groups are numbered from 0."""
    sizes = np.bincount(group.to_numpy())
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, group.to_numpy(), values)
    return np.asarray((sums.T / sizes).T)


@dataclass(frozen=True)
class Spread:
    """What the intervals of some figures are made from."""

    #: The figures by the blocks alone, which leave out any text that was trained on.
    value: Floats
    errors: Floats
    filled: Mask
    #: Whether the figure, or that of any language in an average, varies enough among its blocks.
    varies: Mask

    @classmethod
    def of(cls, blocks: Blocks, less: Blocks | None = None) -> "Spread":
        value, errors, filled, each = blocks.value, blocks.errors, blocks.filled, blocks.each
        if less:
            value, errors, each = value - less.value, errors - less.errors, each - less.each
            filled = filled | less.filled
        counts = filled.sum(1, keepdims=True)
        usual = np.take_along_axis(np.sort(each, 1), counts // 2, 1)
        varied = (abs(each - usual) > 1e-7 * abs(usual) + 1e-12).sum(1)  # sums keep nine digits
        errors = np.where(counts >= MIN_BLOCKS, errors, np.nan)
        return cls(value, errors, filled, varied >= MIN_VARIED)

    def averaged(self, group: pl.Series) -> "Spread":
        value, errors, filled, varies = (by_group(part, group) for part in vars(self).values())
        return Spread(value, errors, filled > 0, varies > 0)


@dataclass(frozen=True)
class Bootstrap:
    """95% intervals, by the symmetric bootstrap-t over blocks of documents (Hall 1988)."""

    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 0:
                raise InputError(f"{name} must be a whole number, 0 or more; got {value!r}.")

    def bounds(self, shown: pl.Series, spread: Spread) -> dict[str, pl.Series]:
        """`low` and `high`, which also hold the values that are `shown`."""
        error = np.sqrt((spread.errors**2).sum(1))
        varies = spread.varies & (error > 0)
        counts, reach = spread.filled.sum(1), np.full(len(error), np.nan)
        for count in np.unique(counts[varies]) if self.resamples else ():
            random = np.random.default_rng([self.seed, count])
            weights = random.multinomial(count, np.full(count, 1 / count), self.resamples).T / count
            found = np.flatnonzero(varies & (counts == count))
            for rows in np.split(found, range(_RESAMPLES_AT_ONCE, len(found), _RESAMPLES_AT_ONCE)):
                errors = spread.errors[rows][spread.filled[rows]].reshape(-1, count)
                # The square of t grows with this share. Where it has no value, NaN sorts last.
                with np.errstate(invalid="ignore"):
                    shares = (errors @ weights) ** 2 / (errors**2 @ weights)
                shares.partition(place := math.ceil(_KEPT * (self.resamples - 1)))
                reach[rows] = ratio(shares[:, place] * (count - 1), 1 - shares[:, place])
        reach = np.where(reach <= MAX_ERRORS**2, np.sqrt(reach), np.nan) * error
        ends = np.sort([shown.to_numpy(), spread.value], 0)
        ends = ends + np.array([-reach, reach]) + 0 * ends[1]  # NaN sorts last
        return {name: pl.Series(ends[n]).fill_nan(None) for n, name in enumerate(("low", "high"))}

    def with_bounds(self, scores: pl.DataFrame) -> pl.DataFrame:
        """No interval reaches past the lowest or the highest block, as a share over 1 would."""
        blocks = Blocks.read(scores["blocks"])
        each = np.column_stack([blocks.each, scores["value"].to_numpy()])
        least, most = (pl.Series(pick.reduce(each, 1)) for pick in (np.fmin, np.fmax))
        found = self.bounds(scores["value"], Spread.of(blocks))
        return scores.with_columns(**{name: end.clip(least, most) for name, end in found.items()})


USUAL = Bootstrap()


def bounds_of_means(rows: pl.DataFrame, keys: list[str], means: pl.Series) -> dict[str, pl.Series]:
    """`low` and `high` for the mean of each group of rows, in the order in which they appear."""
    spread = Spread.of(Blocks.read(rows["blocks"]))
    return USUAL.bounds(means, spread.averaged(group_numbers(rows, keys)))


def group_numbers(rows: pl.DataFrame, keys: list[str]) -> pl.Series:
    first = pl.first("row").over(keys).rank("dense").cast(pl.Int64) - 1
    return rows.with_row_index("row").select(first).to_series()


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
        for rows in np.split(wanted, range(_SWAPS_AT_ONCE, len(wanted), _SWAPS_AT_ONCE)):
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
