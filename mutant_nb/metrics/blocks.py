"""A figure's sums over blocks of neighbouring documents, which every interval and test rests on.

A row of results keeps them as text, `key|numerators|denominators`, so that rows can be paired and
averaged after they were filtered, joined or saved. Rows with one key summed the same documents.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Mask
from mutant_nb.errors import SettingError
from mutant_nb.metrics.metric import Metric

# More would make a test only 2% sharper. Neighbours, which may share a source, stay together.
BLOCKS = 64
PASSAGES = "passages "  # the start of the key, where they were summed in place of documents

Floats = NDArray[np.float64]


def block_numbers(rows: int) -> NDArray[np.int64]:
    """Tables of one length fill the same blocks, so that translations count only once."""
    return np.arange(rows) * min(rows, BLOCKS) // max(rows, 1)


def block_sums(counted: pl.DataFrame, metric: Metric, kept: Mask) -> Floats:
    """The numerator and the denominator of each block, over the rows that are `kept`."""
    rows, block = counted.height, block_numbers(counted.height)
    sums: list[NDArray[np.number]] = []
    for term in metric.terms:
        values = np.nan_to_num(counted.select(term).to_series().to_numpy().astype(np.float64))
        if len(values) != rows:
            raise SettingError(
                f"A metric's parts must give a number for each document, but {term} does not. "
                "Leave out .sum(), or pass the whole expression as statistic=."
            )
        sums.append(np.bincount(block[kept], values[kept], BLOCKS))
    if len(sums) == 1:  # a total is a ratio too, over each block's share of the rows
        sums.append(np.bincount(block[kept], minlength=BLOCKS) / max(rows, 1))
    return np.array(sums, np.float64)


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
        """Each block's part in this figure less the other. They sum to that difference.

        Swapping the two on a block turns the sign of its part, and rescales all parts alike.
        """
        ours, theirs = (side.below.sum(1, keepdims=True) for side in (self, other))
        pooled = ratio((self.above + other.above).sum(1, keepdims=True), ours + theirs)
        gaps = self.above - other.above - pooled * (self.below - other.below)
        gaps *= ratio(ours + theirs, 2 * ours * theirs)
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
