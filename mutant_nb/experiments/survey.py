"""What is in a corpus, before anything is trained on it."""

from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents, sample_bytes
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.gold_lists import identifier_test, lexicon_for, morph_test
from mutant_nb.corpus.overlap import unseen
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.errors import plural
from mutant_nb.experiments.inputs import open_for_training
from mutant_nb.reports.markup import heading
from mutant_nb.runtime.files import PathLike

SCRIPT_SAMPLE_BYTES = 1_000_000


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

    @property
    def scripts(self) -> pl.DataFrame:
        """Each script's share of a language's words, in a sample of up to 1 MB."""
        parts = []
        for language in self.train.languages:
            sample = sample_bytes(self.train, language, SCRIPT_SAMPLE_BYTES)
            words = sample.str.extract_all(r"\S+").explode().drop_nulls()
            shares = (
                main_scripts(words)
                .drop_nulls()
                .value_counts(sort=True, normalize=True, name="share")
            )
            parts.append(shares.select(pl.lit(language).alias("language"), pl.all()))
        return pl.concat(parts)

    @property
    def overlap(self) -> pl.DataFrame:
        """How many test documents also occur in the training text, as documents or as lines."""
        rows = []
        for test in self.tests:
            new = unseen(test, self.train)
            for code in test.languages:
                size = len(test.texts(code))
                rows.append((test.name, code, size, size - len(new.texts(code))))
        return pl.DataFrame(rows, ["dataset", "language", "documents", "trained_on"], orient="row")
