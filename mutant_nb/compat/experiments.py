"""The first release's ablations and benchmarks, which are now written in their notebooks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from IPython.display import HTML

from mutant_nb.compat.cells import Cells
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.errors import check_name
from mutant_nb.experiments import survey
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.results import SCHEMA
from mutant_nb.runtime.files import PathLike


class Survey(survey.Survey):
    scripts = property(lambda self: Cells("corpus", "scripts", survey=self).table("scripts"))
    overlap = property(lambda self: Cells("corpus", "overlap", survey=self).table("overlap"))


@dataclass(frozen=True)
class Ablations:
    comparisons: pl.DataFrame
    summary: pl.DataFrame
    _cells: Cells

    def heading(self) -> HTML:
        return self._cells.html("findings")

    def of(self, ablation: str) -> pl.DataFrame:
        check_name("ablation", ablation, self._cells.names["known"])
        return self.summary.filter(ablation=ablation).drop("ablation")


def run_ablations(
    ablations: str | Iterable[str] = "all",
    vocab_size: int = 32_768,
    data: PathLike = "",
    megabytes: float = 50,
    out: PathLike = "",
) -> Ablations:
    cells = Cells("ablations", **locals())
    cells.shown("findings")
    return Ablations(cells.names["comparisons"], cells.names["summary"].drop("vocab_size"), cells)


@dataclass(frozen=True)
class Benchmark:
    results: pl.DataFrame
    costs: pl.DataFrame
    training_languages: list[str]
    summary: pl.DataFrame
    premiums: pl.DataFrame
    _cells: Cells

    def heading(self) -> HTML:
        return self._cells.html("findings")

    def ranking(self, metric: str) -> pl.DataFrame:
        rows = self.results.filter(pl.col("metric").str.starts_with(metric.split("_")[0]))
        rows = rows.sort(pl.col("dataset").str.ends_with("(inferred)"), maintain_order=True)
        return leaderboard(rows, metric) if rows.height else pl.DataFrame()


def run_benchmark(
    algorithms: str | Iterable[str | Callable[..., float]] = "all",
    vocab_size: int = 16_384,
    pretokenizer: str = "llama4",
    data: PathLike = "",
    megabytes: float = 50,
    out: PathLike = "",
) -> Benchmark:
    cells = Cells("benchmark", **locals())
    cells.shown("premiums")
    results, *others = (cells.names[n] for n in "scores costs trained_on summary premiums".split())
    return Benchmark(results.select(*SCHEMA), *others, cells)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Bench:
    text: Corpus
    test: Corpus
    folder: Path

    def race(
        self, jobs: str | Iterable[str] = "all", vocab_size: int = 65_536, tokenizer: str = "llama4"
    ) -> pl.DataFrame:
        return self._run("race", jobs=jobs, vocab_size=vocab_size, tokenizer=tokenizer)

    def at_scale(
        self, gigabytes: float, vocab_size: int = 200_000, memory_gb: float = 12
    ) -> pl.DataFrame:
        return self._run(
            "scale", gigabytes=gigabytes, large_vocab_size=vocab_size, memory_gb=memory_gb
        )

    def cost_of_sampling(self, limits: Iterable[float], vocab_size: int = 65_536) -> pl.DataFrame:
        return self._run("sampling", limits=" ".join(map(str, limits)), vocab_size=vocab_size)

    def _run(self, tag: str, **given: object) -> pl.DataFrame:
        return Cells("speed", tag, **vars(self), **given).table(tag)


def open_bench(data: PathLike = "", out: PathLike = "") -> Bench:
    names = Cells("speed", "data", data=data, out=out).names
    return Bench(names["text"], names["test"], names["folder"])
