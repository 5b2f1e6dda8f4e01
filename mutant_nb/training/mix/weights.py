"""A mix: the training text with a weight on each language, and on each script."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, sample_share
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.corpus.shards import compacted
from mutant_nb.errors import SettingError
from mutant_nb.training.counts import SCHEMA, counted, totals
from mutant_nb.training.memory import SampleSizes, thinned

# Weighted counts are whole numbers of this fraction of an occurrence, so their sums are exact.
_PARTS = 1024
_FOLD_ROWS = 4_000_000


@dataclass(frozen=True)
class Mix:
    corpus: Corpus
    normalizer: str
    #: Whether counts may stay in fractions. Only frequency is blind to their unit.
    any_unit: bool
    by_language: Mapping[str, float] = field(default_factory=dict)
    by_script: Mapping[str, float] = field(default_factory=dict)
    sample: SampleSizes = field(default_factory=SampleSizes)
    #: What `sample` has come to so far, for the recipe. Copies of a mix share it.
    thinning: dict[str, float] = field(default_factory=dict)
    #: Called after each counting, when merging is about to leave all cores but one idle.
    meanwhile: Callable[[], object] = tuple
    #: Whether stage 1 goes through the cache, for a sweep.
    shares_stage_1: bool = False
    #: Whether to count and encode by compiled code, which a fresh install must first compile.
    compiled: bool = True
    #: Whether a rare pre-token that sampling keeps also counts for those that it drops.
    unbiased: bool = True
    _scripts: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return {code: size for code, size in self.corpus.sizes.items() if size}

    def for_stage_2(self) -> Self:
        """Nearly every sentence is distinct, so stage 2's memory grows with its text."""
        size, allowed = self.corpus.size, self.sample.stage_2_bytes
        text = self.corpus
        if allowed and size > allowed:
            text = sample_share(text, allowed / size, self.sample.seed)
            self.thinning["stage_2_share"] = round(text.size / size, 6)
        return replace(self, corpus=text, sample=SampleSizes())

    def with_shares(self, shares: Mapping[str, float]) -> Self:
        """Each language weighted so that it is this share of the bytes."""
        sizes = self.sizes
        scale = sum(sizes.values()) / sum(shares.values())
        weights = {code: scale * shares[code] / size for code, size in sizes.items()}
        return replace(self, by_language=weights, _scripts={})

    def weighted(self, shares: str | Mapping[str, float], temperature: float) -> Self:
        """By a recipe's `mix`. `parity` must have been tuned to its shares."""
        if shares == "temperature":
            return self.with_shares(temperature_shares(self.sizes, temperature))
        if isinstance(shares, str):
            return self
        return self.with_shares(explicit_shares(self.sizes, shares))

    def as_seen(self) -> Self | None:
        """The mix that counts no pre-token more often than the text has it. None if this one does.

        A weight or sampling can make one occurrence into many. Ask once this mix has been counted.
        """
        is_thinned = self.sample.pretoken_bytes and "pretokens_dropped" in self.thinning
        if not (self.by_language or self.by_script or is_thinned):
            return None
        return replace(self, by_language={}, by_script={}, thinning={}, unbiased=False)

    def with_script_weights(self, weights: Mapping[str, float]) -> Self:
        return replace(self, by_script=dict(weights))

    def counts(self, pattern: str) -> pl.DataFrame:
        """Columns `pretoken` and `count`, under the weights, in no particular order."""
        table, count = self._gathered(pattern), pl.col("count")
        self.meanwhile()
        if not self.by_language and not self.by_script:
            return table
        if self.by_script:
            table = table.sort("pretoken")
            if pattern not in self._scripts:
                self._scripts[pattern] = main_scripts(table["pretoken"])
            count *= self._scripts[pattern].replace_strict(self.by_script, default=1.0)
        count = count if self.any_unit else count / _PARTS
        return table.with_columns(count.round().cast(pl.Int64)).filter(pl.col("count") > 0)

    def _gathered(self, pattern: str) -> pl.DataFrame:
        """Add up the shards' counts, and thin them whenever they outgrow their room."""
        room, random = self.sample.pretoken_bytes, np.random.default_rng(self.sample.seed)
        parts, waiting, dropped = [SCHEMA.to_frame()], 0, 0

        def folded(size: int | None) -> pl.DataFrame:
            nonlocal dropped
            table = totals(pl.concat(parts))
            parts.clear()
            kept = thinned(table, size, random, self.unbiased) if size else table
            if dropped := dropped + table.height - kept.height:
                self.thinning["pretokens_dropped"] = dropped
            return kept

        for language, part in counted(self.corpus, pattern, self.normalizer, self.compiled):
            if self.by_language or self.by_script:
                weight = max(1, round(_PARTS * self.by_language.get(language, 1)))
                part = part.with_columns(pl.col("count") * weight)
            parts.append(part)
            if (waiting := waiting + part.height) > max(_FOLD_ROWS, parts[0].height):
                # Twice the room, so that a pre-token's count has time to build up.
                table, waiting = folded(room and 2 * room), 0
                parts.append(table.with_columns(compacted(table["pretoken"])))
        return folded(room)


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
