"""The first release's `mutant_nb.reports.models`. The experiments are now in their notebooks."""

from collections.abc import Iterable

import polars as pl
from IPython.display import HTML

from mutant_nb.compat.cells import Cells
from mutant_nb.experiments import models
from mutant_nb.lm.presets import PresetLike
from mutant_nb.runtime.files import PathLike
from mutant_nb.tokenizer.tokenizer import Tokenizer

Names = str | Iterable[str]


class Setup(models.Setup):
    def heading(self, kind: str, results: pl.DataFrame) -> HTML:
        notebook = {"proxy-lm": "proxy_lm", "inference": "replacement"}.get(kind, kind)
        return Cells(notebook, kind, setup=self, results=results, timings=results).html(kind)


def set_up(kind: str, data: PathLike, languages: Names, documents: int, out: PathLike) -> Setup:
    return Setup(**vars(models.set_up(kind, data, languages, documents, out)))


def run_proxy(
    setup: Setup,
    tokenizers: Names,
    presets: str | Iterable[PresetLike],
    seeds: int | Iterable[int] = 3,
    vocab_size: int = 8192,
    megabytes: float = 25,
) -> pl.DataFrame:
    return Cells("proxy_lm", "experiment", **locals()).table("results")


def run_swap(
    setup: Setup,
    preset: PresetLike = "scaled",
    algorithm: str = "unigram_lm",
    others: Names = "mutant",
    megabytes: float = 10,
    reference: str = "",
) -> pl.DataFrame:
    return Cells("swap", "experiment", **locals()).table("results")


def run_replacement(
    setup: Setup,
    model: str,
    tokenizer: Tokenizer,
    steps: int,
    batch: int = 16,
    unfrozen_steps: int = 0,
    questions: PathLike = "",
) -> pl.DataFrame:
    return Cells("replacement", "experiment", **locals()).table("results")


def run_inference(
    setup: Setup, tokenizers: Names, preset: PresetLike = "big", passages: int = 3
) -> pl.DataFrame:
    given = {"timed": setup, "served": tokenizers, "served_preset": preset, "passages": passages}
    return Cells("replacement", "timing", **given).table("timings")
