"""What is in a corpus, before anything is trained on it."""

from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.gold_lists import identifier_test, lexicon_for, morph_test
from mutant_nb.errors import plural
from mutant_nb.experiments.inputs import open_for_training
from mutant_nb.reports.markup import heading
from mutant_nb.runtime.files import PathLike


class Survey:
    def __init__(self, data: PathLike = "", **reading: Any) -> None:
        """`data` is a data folder or a plain folder of text; empty, the usual default.

        `reading` may have `languages`, `text_column`, `encoding` and `skip_bad_lines`.
        """
        self.train, self._data = open_for_training(data, **reading)
        self.tests: list[Corpus] = self._data.tests
        self.is_starter = not self._data.folder

    def heading(self, title: str) -> object:
        line = (
            f"{plural(len(self.train), 'training document')}, {self.train.size / 1e6:,.1f} MB, in "
            f"{plural(len(self.train.languages), 'language')}. "
            f"Tested on: {', '.join(test.name for test in self.tests)}."
        )
        return heading(title, line, starter=self.is_starter)

    def gold_lists(self) -> tuple[Gold, Gold, Gold]:
        """Morphs and identifiers to test on, and a lexicon that has none of those words."""
        morphs = morph_test(self._data.folder)
        return morphs, identifier_test(self._data), lexicon_for(self._data.folder, morphs)

    @property
    def sizes(self) -> pl.DataFrame:
        rows = [
            (c, count_documents(self.train, c), n / 1e6) for c, n in self.train.sizes.items() if n
        ]
        table = pl.DataFrame(rows, ["language", "documents", "megabytes"], orient="row")
        share = pl.col("megabytes") / pl.col("megabytes").sum()
        return table.with_columns(share=share).sort(
            "megabytes", "language", descending=[True, False]
        )
