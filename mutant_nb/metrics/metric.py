"""The Metric type: a Polars expression over counts, with a title and a direction."""

import ast
import contextlib
import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import polars as pl

from mutant_nb.errors import SettingError, check_name

_WORD_COLUMNS = {"words", "placed_words", "split_words", "word_tokens"}
# What Polars adds when it prints an expression, and a person would leave out.
_NOISE = re.compile(r'col\("(\w+)"\)|dyn \w+: |\.strict_cast\(\w+\)|\.first\(\)|\.(?=when)')


def _written(expression: pl.Expr, summed: bool) -> str:
    text = _NOISE.sub(r"\1", str(expression)).replace("[", "(").replace("]", ")")
    with contextlib.suppress(SyntaxError):  # unparsing drops the needless brackets
        text = ast.unparse(ast.parse(text))
    return text if not summed else f"Σ ({text})" if " " in text else f"Σ {text}"


@dataclass(frozen=True, eq=False)
class Metric:
    """One sum over documents, or a ratio of two, and so it has intervals and paired tests.

    >>> Metric("Words per token", "higher", pl.col("words"), pl.col("tokens")).formula
    'Σ words / Σ tokens'

    It is measured wherever a table of `tally` has the columns that it reads.
    """

    title: str
    better: Literal["lower", "higher"]
    numerator: pl.Expr | None = None
    denominator: pl.Expr | None = None
    #: A column that the counts must have, besides those that the metric reads.
    needs: str | None = None
    _: KW_ONLY
    #: In place of sums, any expression that gives one number for a table. It gets no interval.
    statistic: pl.Expr | None = None

    def __post_init__(self) -> None:
        check_name("direction", self.better, ["lower", "higher"])
        above = [self.numerator] * (self.denominator is not None)
        if not all(isinstance(part, pl.Expr) for part in [*above, *self.parts]):
            raise SettingError(f'{self.title}: give Polars expressions, such as pl.col("tokens").')

    @property
    def parts(self) -> list[pl.Expr]:
        return [p for p in (self.numerator, self.denominator, self.statistic) if p is not None]

    @cached_property
    def columns(self) -> set[str]:
        read = {name for part in self.parts for name in part.meta.root_names()}
        return read | {self.needs} if self.needs else read

    @property
    def counts_words(self) -> bool:
        return bool(self.columns & _WORD_COLUMNS)

    @property
    def terms(self) -> list[pl.Expr]:
        """What is summed, as a number for each document. A constant counts once for each."""
        given = [pl.lit(1) if part.meta.eq(pl.len()) else part for part in self.parts]
        return [pl.repeat(term, pl.len()) if term.meta.is_literal() else term for term in given]

    @property
    def expression(self) -> pl.Expr:
        """The metric over a table of counts. A ratio with nothing below the line is null."""
        if self.statistic is not None:
            return self.statistic
        above, *below = (term.sum() for term in self.terms)
        return pl.when(below[0] > 0).then(above / below[0]) if below else above

    @cached_property
    def formula(self) -> str:
        return " / ".join(_written(part, self.statistic is None) for part in self.parts)
