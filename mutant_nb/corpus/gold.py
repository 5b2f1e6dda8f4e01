"""The Gold type: words with their true boundaries."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import polars as pl

from mutant_nb.errors import plural
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest

SCHEMA = pl.Schema(
    {
        "dataset": pl.String(),
        "language": pl.String(),
        "word": pl.String(),
        "morphs": pl.List(pl.String),
    }
)


@public
@dataclass(frozen=True, eq=False, repr=False)
class Gold:
    """Words with their true parts, to score a tokenizer's cuts against.

    Make one with `read_morphology` or `mine_identifiers`, and pass it to `evaluate`.

    Attributes:
        kind: "morph" or "identifier".

    Example:
        >>> mn.evaluate("llama4", mn.read_morphology())
    """

    _entries: pl.DataFrame
    kind: Literal["morph", "identifier"]
    # For each dataset and language: how many entries were kept, and how many its files have.
    _read: Mapping[tuple[str, str], tuple[int, int]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The `dataset` in results."""
        return ", ".join(self._entries["dataset"].unique(maintain_order=True))

    @property
    def languages(self) -> list[str]:
        """The codes of its languages."""
        return self._entries["language"].unique().sort().to_list()

    @property
    def fingerprint(self) -> str:
        """A hash of its words and their parts."""
        return digest(self._entries["morphs"].to_list())

    def to_polars(self) -> pl.DataFrame:
        """A table with the columns `dataset`, `language`, `word`, and the `morphs` that spell it.

        Example:
            >>> mn.read_morphology().to_polars().head()
        """
        return self._entries

    def without(self, other: "Gold") -> Self:
        """The same list without the words of another. Use it to keep test words out of a lexicon.

        Args:
            other: The list whose words are to go.

        Example:
            >>> mn.read_morphology().without(mn.read_morphology(languages="en")).languages
            ['hin_Deva', 'tam_Taml']
        """
        return replace(
            self, _entries=self._entries.join(other._entries, "word", "anti", maintain_order="left")
        )

    def __len__(self) -> int:
        return self._entries.height

    def __repr__(self) -> str:
        share = share_kept(self, self._entries)
        kept = f"; {share} of the entries were kept" if share else ""
        words = f"{plural(len(self), 'word')} in {', '.join(self.languages)}"
        return f"<Gold {self.name!r}: {words}{kept}>"


def share_kept(gold: Gold, entries: pl.DataFrame) -> str | None:
    """Of the lists that these entries are from, if any lost some. It is never rounded up."""
    counts = [gold._read.get(key, (0, 0)) for key in entries["dataset", "language"].unique().rows()]
    kept, listed = sum(kept for kept, _ in counts), sum(listed for _, listed in counts)
    return f"{1000 * kept // listed / 10}%" if kept < listed else None
