"""The Metric type: a Polars expression over counts, with a title and a direction."""

import ast
import contextlib
import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import polars as pl

from mutant_nb.errors import InputError, check_name
from mutant_nb.runtime.calls import public

_WORD_COLUMNS = {"words", "placed_words", "split_words", "word_tokens"}
# What Polars adds when it prints an expression, and a person would leave out.
_NOISE = re.compile(r'col\("(\w+)"\)|dyn \w+: |\.strict_cast\(\w+\)|\.first\(\)|\.(?=when)')


def _written(expression: pl.Expr, summed: bool) -> str:
    text = _NOISE.sub(r"\1", str(expression)).replace("[", "(").replace("]", ")")
    with contextlib.suppress(SyntaxError):  # unparsing drops the needless brackets
        text = ast.unparse(ast.parse(text))
    return text if not summed else f"Σ ({text})" if " " in text else f"Σ {text}"


@public
@dataclass(frozen=True, eq=False)
class Metric:
    """A metric of your own: a sum over documents, or a ratio of two such sums.

    It gets intervals and paired tests, and is measured wherever a table of `tally` has the columns
    that it reads.

    Args:
        title: Its name in charts.
        better: "lower" or "higher".
        numerator: A Polars expression over the counts, which is summed.
        denominator: Another, whose sum divides the first.
        needs: A column that the counts must have, besides those that it reads.
        statistic: In place of sums, any expression that gives one number for a table. It gets no
            interval.

    Example:
        >>> words = mn.Metric("Words per token", "higher", pl.col("words"), pl.col("tokens"))
        >>> words.formula
        'Σ words / Σ tokens'
        >>> results = mn.evaluate("mutant-indic", "sample/test", metrics={"words": words})
    """

    title: str
    better: Literal["lower", "higher"]
    numerator: pl.Expr | None = None
    denominator: pl.Expr | None = None
    needs: str | None = None
    _: KW_ONLY
    statistic: pl.Expr | None = None

    def __post_init__(self) -> None:
        check_name("direction", self.better, ["lower", "higher"])
        above = [self.numerator] * (self.denominator is not None)
        if not all(isinstance(part, pl.Expr) for part in [*above, *self.parts]):
            raise InputError(f'{self.title}: give Polars expressions, such as pl.col("tokens").')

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
        """The metric over a table of counts. A ratio whose denominator is zero is null."""
        if self.statistic is not None:
            return self.statistic
        above, *below = (term.sum() for term in self.terms)
        return pl.when(below[0] > 0).then(above / below[0]) if below else above

    @cached_property
    def formula(self) -> str:
        return " / ".join(_written(part, self.statistic is None) for part in self.parts)
