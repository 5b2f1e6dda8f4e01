"""95% intervals, by the symmetric bootstrap-t over blocks of documents (Hall 1988)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Mask
from mutant_nb.errors import SettingError
from mutant_nb.metrics.blocks import Blocks, Floats, by_group, ratio

MIN_BLOCKS = 10  # of each language; on fewer, intervals miss too often
MIN_VARIED = 8  # blocks that differ from the usual one; fewer say little of how rare they are
MAX_ERRORS = 6  # an interval that reaches more standard errors rests on one or two documents
_KEPT = 0.96  # of the resamples; with 0.95, intervals on files of very uneven size cover only 93%
_AT_ONCE = 1_000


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
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 0:
                raise SettingError(f"{name} must be a whole number, 0 or more; got {value!r}.")

    def bounds(self, shown: pl.Series, spread: Spread) -> dict[str, pl.Series]:
        """`low` and `high`, which also hold the values that are `shown`."""
        error = np.sqrt((spread.errors**2).sum(1))
        varies = spread.varies & (error > 0)
        counts, reach = spread.filled.sum(1), np.full(len(error), np.nan)
        for count in np.unique(counts[varies]) if self.resamples else ():
            random = np.random.default_rng([self.seed, count])
            weights = random.multinomial(count, np.full(count, 1 / count), self.resamples).T / count
            found = np.flatnonzero(varies & (counts == count))
            for rows in np.split(found, range(_AT_ONCE, len(found), _AT_ONCE)):
                errors = spread.errors[rows][spread.filled[rows]].reshape(-1, count)
                means, squares = errors @ weights, errors**2 @ weights
                t = ratio(means**2 * (count - 1), squares - means**2)
                reach[rows] = np.quantile(np.nan_to_num(t, nan=np.inf), _KEPT, 1, method="higher")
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
