"""A mix: the training text with a weight on each language, and on each script."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from mutant_nb.corpus.corpus import Corpus, total_bytes
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.errors import SettingError
from mutant_nb.training.counts import count_by_language, summed

# Weighted counts are whole numbers of this fraction of an occurrence, so their sums are exact.
_PARTS = 1024


@dataclass(frozen=True)
class Mix:
    corpus: Corpus
    normalizer: str
    #: Whether counts may stay in fractions. Only frequency is blind to their unit.
    any_unit: bool
    by_language: Mapping[str, float] = field(default_factory=dict)
    by_script: Mapping[str, float] = field(default_factory=dict)
    _scripts: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {code: total_bytes(self.corpus.texts(code)) for code in self.corpus.languages}
        return {code: size for code, size in sizes.items() if size}

    def with_shares(self, shares: Mapping[str, float]) -> Self:
        """Each language weighted so that it is this share of the bytes."""
        sizes = self.sizes
        scale = sum(sizes.values()) / sum(shares.values())
        weights = {code: scale * shares[code] / size for code, size in sizes.items()}
        return replace(self, by_language=weights, _scripts={})

    def with_script_weights(self, weights: Mapping[str, float]) -> Self:
        return replace(self, by_script=dict(weights))

    def counts(self, pattern: str) -> pl.DataFrame:
        """Columns `pretoken` and `count`, under the weights."""
        tables = count_by_language(self.corpus, pattern, self.normalizer)
        if not self.by_language and not self.by_script:
            return summed(pl.concat(tables.values()))
        count = pl.col("count")
        table = summed(
            pl.concat(
                part.with_columns(count * max(1, round(_PARTS * self.by_language.get(code, 1))))
                for code, part in tables.items()
            )
        )
        if self.by_script:
            if pattern not in self._scripts:
                self._scripts[pattern] = main_scripts(table["pretoken"])
            count *= self._scripts[pattern].replace_strict(self.by_script, default=1.0)
        count = count if self.any_unit else count / _PARTS
        return table.with_columns(count.round().cast(pl.Int64)).filter(pl.col("count") > 0)


def temperature_shares(sizes: Mapping[str, int], temperature: float) -> dict[str, float]:
    """Shares in proportion to size^(1/T): T = 1 is proportional, and a large T is even."""
    largest = max(sizes.values())
    return {code: (size / largest) ** (1 / temperature) for code, size in sizes.items()}


def explicit_shares(sizes: Mapping[str, int], asked: Mapping[str, float]) -> dict[str, float]:
    """If some languages are not named, they divide what is left of 1 by their sizes."""
    shares = {choose_languages(name, sizes)[0]: share for name, share in asked.items()}
    others = {code: size for code, size in sizes.items() if code not in shares}
    left = 1 - sum(shares.values())
    if others and left <= 0:
        raise SettingError(
            f"The mix leaves no share for {', '.join(others)}. Name them, give shares that add up "
            "to less than 1, or leave them out with languages=."
        )
    return shares | {code: left * size / sum(others.values()) for code, size in others.items()}
