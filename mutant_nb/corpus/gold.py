"""The Gold type: words with their true boundaries."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import polars as pl

from mutant_nb.errors import plural
from mutant_nb.runtime.files import digest

SCHEMA = pl.Schema(
    {
        "dataset": pl.String(),
        "language": pl.String(),
        "word": pl.String(),
        "morphs": pl.List(pl.String),
    }
)


@dataclass(frozen=True, eq=False, repr=False)
class Gold:
    """Make one with `read_morphology` or `mine_identifiers`, and pass it to `evaluate`."""

    _entries: pl.DataFrame
    kind: Literal["morph", "identifier"]

    @property
    def name(self) -> str:
        return ", ".join(self._entries["dataset"].unique(maintain_order=True))

    @property
    def languages(self) -> list[str]:
        return self._entries["language"].unique().sort().to_list()

    @property
    def fingerprint(self) -> str:
        return digest(self._entries["morphs"].to_list())

    def to_polars(self) -> pl.DataFrame:
        """Columns `dataset`, `language`, `word`, and the `morphs` that spell it."""
        return self._entries

    def without(self, other: "Gold") -> Self:
        """These entries less every word of `other`: a lexicon must hold no test word."""
        return replace(
            self, _entries=self._entries.join(other._entries, "word", "anti", maintain_order="left")
        )

    def __len__(self) -> int:
        return self._entries.height

    def __repr__(self) -> str:
        return f"<Gold {self.name!r}: {plural(len(self), 'word')} in {', '.join(self.languages)}>"
