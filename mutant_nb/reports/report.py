"""A stored report, as the notebooks see it. Every sentence here is computed from its results."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML

from mutant_nb.corpus.languages import choose_languages, language_name, scheduled_and_english
from mutant_nb.errors import ResultsError, check_format, check_name
from mutant_nb.metrics.compare import MACRO
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.reports.markup import fragment, segmentations
from mutant_nb.reports.study import FORMAT_VERSION
from mutant_nb.results import load_results


class Report:
    def __init__(self, folder: Path) -> None:
        path = folder / "details" / "report.json"
        try:
            self._summary: dict[str, Any] = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise ResultsError(
                f"{folder}: holds no report. Write one with `mutant-nb report --out {folder}`."
            ) from None
        check_format(path, self._summary.get("format_version"), FORMAT_VERSION, ResultsError)
        self.folder = folder
        self._described = {entry["name"]: entry for entry in self._summary["tokenizers"]}
        self.baseline: str = self._summary["baseline"]
        self.results = load_results(folder / "results.parquet")

    @property
    def tokenizers(self) -> pl.DataFrame:
        """Each tokenizer's size, and whether this report trained it."""
        return pl.DataFrame(
            {"tokenizer": name, "vocab_size": entry["vocab_size"], "trained_here": entry["trained"]}
            for name, entry in self._described.items()
        )

    @cached_property
    def scheduled(self) -> pl.DataFrame:
        """The results for the 22 scheduled languages and English, as far as they are here."""
        return self.results.filter(pl.col("language").is_in(scheduled_and_english()))

    def language(self, name: str) -> "LanguagePage":
        # papermill reads `-p language nan` as a number.
        [code] = choose_languages(str(name), self.results["language"].unique().sort())
        return LanguagePage(self, code)

    def tokenizer(self, name: str) -> "TokenizerPage":
        check_name("tokenizer", str(name), self._described)
        return TokenizerPage(self, str(name))

    def heading(self) -> HTML:
        lines = []
        for (dataset,), rows in self.results.group_by("dataset", maintain_order=True):
            lines.append(self._leader(rows, f"On {dataset}"))
            scheduled = self.scheduled.filter(dataset=dataset)
            if 1 < scheduled["language"].n_unique() < rows["language"].n_unique():
                lines.append(self._leader(scheduled, "On its scheduled languages and English"))
        return self._heading("Tokenizer report", lines + self._summary["notices"])

    def _leader(self, rows: pl.DataFrame, where: str) -> str:
        ranked = leaderboard(rows).drop_nulls("rank")
        if ranked.is_empty():
            return f"{where}, no tokenizer can be ranked."
        best = ranked.row(0, named=True)
        line = (
            f"{where} ({_count(best['languages'], 'language')}), {best['tokenizer']} has the "
            f"lowest macro-average fertility: {best['macro_fertility']:.2f} tokens a word"
        )
        if best["tokenizer"] == self.baseline or best["reduction"] is None:
            return f"{line}."
        return f"{line}. Its mean reduction against {self.baseline} is {best['reduction']:.1%}."

    def _heading(self, title: str, lines: list[str]) -> HTML:
        return fragment("heading", title, lines, self._summary["starter"])

    def _detail(self, name: str, **keys: str) -> pl.DataFrame:
        path = self.folder / "details" / f"{name}.parquet"
        return pl.scan_parquet(path, glob=False).filter(**keys).collect()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class LanguagePage:
    _report: Report
    code: str

    @property
    def results(self) -> pl.DataFrame:
        return self._report.results.filter(language=self.code)

    @property
    def tallies(self) -> pl.DataFrame:
        """A row of additive counts for each tokenizer and document."""
        return self._report._detail("tallies", language=self.code)

    @property
    def comparisons(self) -> pl.DataFrame:
        """Each tokenizer against the baseline, and the leader against the runner-up."""
        return self._report._detail("comparisons", language=self.code)

    def heading(self) -> HTML:
        lines = []
        for (dataset,), rows in self.results.group_by("dataset", maintain_order=True):
            lines.append(self._finding(dataset, rows))
            if lossy := rows.filter("flagged", metric="unknown_rate").rows(named=True):
                names = ", ".join(f"{row['tokenizer']} ({row['value']:.1%})" for row in lossy)
                lines.append(f"Not ranked, for the share of text they lose: {names}.")
        return self._report._heading(language_name(self.code), lines)

    def _finding(self, dataset: str, rows: pl.DataFrame) -> str:
        ranked = leaderboard(rows).drop_nulls("rank").select("tokenizer", "macro_fertility").rows()
        where = f"On {_count(rows['n'][0], 'document')} of {dataset}"
        if not ranked:
            return f"{where}, no tokenizer can be ranked."
        line = f"{where}, {ranked[0][0]} needs the fewest tokens: {ranked[0][1]:.2f} a word."
        if len(ranked) == 1:
            return line
        pair = self.comparisons.filter(
            dataset=dataset, metric="fertility", tokenizer=ranked[0][0], baseline=ranked[1][0]
        ).row(0, named=True)
        line += f" Next is {ranked[1][0]}, with {ranked[1][1]:.2f}."
        if pair["low"] is None:
            return f"{line} One document gives no interval."
        verdict = "more than noise" if pair["winner"] else "within noise"
        gap = f"{0 - pair['high']:.3f} to {0 - pair['low']:.3f}"
        return f"{line} The gap is {verdict} (95% paired interval: {gap})."

    def example(self) -> HTML:
        return segmentations(self._report._summary["examples"].get(self.code, {}))


@dataclass(frozen=True)
class TokenizerPage:
    _report: Report
    name: str

    @property
    def vocab_size(self) -> int:
        return int(self._report._described[self.name]["vocab_size"])

    @property
    def results(self) -> pl.DataFrame:
        return self._report.results.filter(tokenizer=self.name)

    @property
    def token_counts(self) -> pl.DataFrame:
        """How often each id occurs in each language."""
        return self._report._detail("token_counts", tokenizer=self.name)

    @property
    def comparisons(self) -> pl.DataFrame:
        """This tokenizer against the baseline; empty for the baseline itself."""
        return self._report._detail(
            "comparisons", tokenizer=self.name, baseline=self._report.baseline
        )

    def heading(self) -> HTML:
        baseline = self._report.baseline
        lines = [f"{self.vocab_size:,} tokens."]
        if settings := self._report._described[self.name]["recipe"].get("settings"):
            shown = (f"{k} {v}" for k, v in settings.items() if not isinstance(v, list | dict))
            lines[0] += f" Trained with {', '.join(shown)}."
        if self.name == baseline:
            lines.append("This is the baseline that the others are compared with.")
        nsl = self.comparisons.filter(metric="nsl")
        for (dataset,), rows in nsl.group_by("dataset", maintain_order=True):
            winners = rows.filter(pl.col("language") != MACRO)["winner"].to_list()
            lines.append(
                f"On {dataset}, it beats {baseline} in {winners.count(self.name)} of "
                f"{_count(len(winners), 'language')} and loses in {winners.count(baseline)}."
            )
        if lossy := self.results.filter("flagged")["language"].unique().sort().to_list():
            names = ", ".join(map(language_name, lossy))
            lines.append(f"It loses over 1% of the text, and is not ranked, in: {names}.")
        return self._report._heading(self.name, lines)

    def examples(self) -> HTML:
        examples = self._report._summary["examples"]
        rows = {language_name(code): cuts[self.name] for code, cuts in examples.items()}
        return segmentations(dict(sorted(rows.items())))
