"""The first release's `mutant_nb.reports`, for the notebooks and programs written against it."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl
from IPython.display import HTML

from mutant_nb.compat.cells import Cells
from mutant_nb.compat.dashboard import open_dashboard
from mutant_nb.corpus.languages import scheduled_and_english
from mutant_nb.metrics.compare import DEFAULT_METRICS, comparison
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.reports.details import StoredReport
from mutant_nb.reports.notebook import load_report
from mutant_nb.runtime.files import PathLike


class Report(StoredReport):
    @cached_property
    def scheduled(self) -> pl.DataFrame:
        return self.results.filter(pl.col("language").is_in(scheduled_and_english()))

    def language(self, name: str) -> "LanguagePage":
        return LanguagePage(self, self.language_code(name))

    def tokenizer(self, name: str) -> "TokenizerPage":
        self.settings(str(name))
        return TokenizerPage(self, str(name))

    def heading(self) -> HTML:
        return open_dashboard(self.folder).heading()

    def _compared(self, first: str, second: str, **keys: object) -> pl.DataFrame:
        """With `nsl` against the second of the two, whatever the report's baseline."""
        rows = self.scores.filter(pl.col("metric").is_in(DEFAULT_METRICS), **keys)
        figures = pl.col("value", "resampled")
        theirs = figures.filter(tokenizer=second).first().over("dataset", "language", "metric")
        rebased = [pl.when(metric="nsl").then(figures / theirs).otherwise(figures)]
        return comparison(rows.with_columns(rebased), first, second).filter(first != second)


@dataclass(frozen=True)
class LanguagePage:
    _report: Report
    code: str

    @property
    def results(self) -> pl.DataFrame:
        return self._report.results.filter(language=self.code)

    @property
    def tallies(self) -> pl.DataFrame:
        documents = self._report.counts(self.code).documents
        return documents.drop("document", "baseline_tokens", "english_tokens", strict=False)

    @property
    def comparisons(self) -> pl.DataFrame:
        report, tables = self._report, []
        for (dataset,), rows in self.results.filter(metric="fertility").group_by("dataset"):
            pairs = [(name, report.baseline) for name in rows["tokenizer"]]
            top = leaderboard(rows).drop_nulls("rank")["tokenizer"].head(2)
            pairs += [(top[0], top[1])] if len(top) == 2 else []
            keys = {"language": self.code, "dataset": dataset}
            tables += [report._compared(*pair, **keys) for pair in dict.fromkeys(pairs)]
        return pl.concat(tables).sort("dataset", maintain_order=True)

    def heading(self) -> HTML:
        cells = Cells("language", folder=self._report.folder, language=self.code)
        return cells.html("setup", "findings")

    def example(self) -> HTML:
        return self._report.examples(language=self.code)


@dataclass(frozen=True)
class TokenizerPage:
    _report: Report
    name: str

    @property
    def vocab_size(self) -> int:
        return int(self._report.tokenizers.filter(tokenizer=self.name)["vocab_size"].item())

    @property
    def results(self) -> pl.DataFrame:
        return self._report.results.filter(tokenizer=self.name)

    @property
    def token_counts(self) -> pl.DataFrame:
        tokens = self._report.counts(tokenizer=self.name).tokens
        return tokens.select(pl.col("id").cast(pl.UInt32), "count", *tokens.columns[:3])

    @property
    def comparisons(self) -> pl.DataFrame:
        return self._report._compared(self.name, self._report.baseline)

    def heading(self) -> HTML:
        cells = Cells("tokenizer", folder=self._report.folder, tokenizer=self.name)
        return cells.html("setup", "findings")

    def examples(self) -> HTML:
        return self._report.examples(tokenizer=self.name)


def open_report(folder: PathLike = "") -> Report:
    """Superseded by `load_report`."""
    return Report(load_report(folder).folder)
