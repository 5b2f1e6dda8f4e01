"""What is in a corpus, before anything is trained on it."""

import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents, sample_bytes
from mutant_nb.corpus.overlap import unseen
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.reports.experiment import open_for_training
from mutant_nb.reports.markup import fragment
from mutant_nb.storage import PathLike

SCRIPT_SAMPLE_BYTES = 1_000_000


class Survey:
    def __init__(self, data: PathLike = "") -> None:
        """`data` is a data folder or a plain folder of text; empty, the usual default."""
        self.train, opened = open_for_training(data)
        self.tests: list[Corpus] = opened.tests
        self._is_starter = opened.is_starter

    def heading(self, title: str) -> object:
        size, tests = self.sizes["megabytes"].sum(), ", ".join(test.name for test in self.tests)
        line = (
            f"{len(self.train):,} training documents, {size:,.1f} MB, in "
            f"{len(self.train.languages)} languages. Tested on: {tests}."
        )
        return fragment("heading", title, [line], self._is_starter)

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
