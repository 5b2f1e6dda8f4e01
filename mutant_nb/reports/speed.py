"""The speed benchmark: this package and its peers on the same files, each in its own process."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, sample_share
from mutant_nb.corpus.synthetic import write_synthetic
from mutant_nb.errors import TrainingError, check_name, require
from mutant_nb.metrics.compare import MACRO, compare
from mutant_nb.progress import progress
from mutant_nb.reports.experiment import listed, open_for_training, output_folder, papers_languages
from mutant_nb.reports.measure import run_measured
from mutant_nb.results import save_summary
from mutant_nb.storage import PathLike, write_file
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.training.recipe import make_recipe
from mutant_nb.training.train import train

OURS = "mutant-nb"
#: For each job: the contender, its function in `contenders`, its share of the text, its algorithm.
JOBS: dict[str, list[tuple[str, str, float, str]]] = {
    "bpe": [
        (OURS, "train_ours", 1, "bpe_frequency"),
        ("rustbpe", "train_rustbpe", 1, ""),
        ("tokenizers", "train_tokenizers", 1, ""),
        (f"{OURS}, a tenth of the text", "train_ours", 0.1, "bpe_frequency"),
    ],
    "two_stages": [
        (OURS, "train_ours", 0.25, "mutant"),
        ("tokenizers with bpe-continue", "train_bpe_continue", 0.25, ""),
        (f"{OURS}, mutant_plus", "train_ours", 0.25, "mutant_plus"),
    ],
    "two_stages_growth": [
        (OURS, "train_ours", 1, "mutant"),
        (f"{OURS}, a tenth of the text", "train_ours", 0.1, "mutant"),
    ],
    "evaluation": [
        (OURS, "count_ours", 0.25, ""),
        ("encode_batch_fast", "count_library", 0.25, ""),
    ],
    "evaluation_growth": [
        (f"{OURS}, synthetic text", "count_ours", 5, ""),
        (f"{OURS}, half the real text", "count_ours", 0.5, ""),
    ],
}


@dataclass(frozen=True)
class Bench:
    """The paper's languages in a data folder, and where the figures go."""

    text: Corpus
    test: Corpus
    folder: Path

    def race(
        self, jobs: str | Iterable[str] = "all", vocab_size: int = 65_536, tokenizer: str = "llama4"
    ) -> pl.DataFrame:
        """Seconds and peak memory, and each as a multiple of ours in the same job."""
        chosen = listed(jobs, JOBS)
        for name in chosen:
            check_name("job", name, JOBS)
        make_recipe({"vocab_size": vocab_size})
        if {"bpe", "two_stages"} & set(chosen):
            require("peers", "rustbpe", "bpe_continue")
        entries, rows = [(job, *entry) for job in chosen for entry in JOBS[job]], []
        rule = PRETOKENIZERS["llama4"]
        with self._scratch() as name, progress("Racing", len(entries), "run") as bar:
            scratch = Path(name)
            shared = {
                "vocab_size": vocab_size,
                "pattern": rule.pattern,
                "sentences": rule.sentences,
            }
            if any(job.startswith("evaluation") for job in chosen):
                load(tokenizer).save(scratch / "library")
                shared |= {
                    "tokenizer": tokenizer,
                    "library_file": str(scratch / "library/tokenizer.json"),
                }
            sizes = {
                share: self._write(share, scratch) for share in {entry[3] for entry in entries}
            }
            _compile({entry[4] for entry in entries} - {""})
            for job, contender, function, share, algorithm in entries:
                settings = shared | {"text": str(scratch / str(share)), "algorithm": algorithm}
                found = _run(function, settings, scratch)
                rows.append(
                    {"job": job, "contender": contender, "megabytes": sizes[share] / 1e6} | found
                )
                bar.update()
        table = pl.DataFrame(rows).drop("sampled", strict=False)
        ratios = {
            f"times_our_{noun}": pl.col(column) / pl.col(column).first().over("job")
            for noun, column in {"time": "seconds", "memory": "peak_megabytes"}.items()
        }
        return self._saved(table.with_columns(**ratios), "race")

    def at_scale(
        self, gigabytes: float, vocab_size: int = 200_000, memory_gb: float = 12
    ) -> pl.DataFrame:
        """`mutant` on this much synthetic text. Needs twice that of free disk."""
        make_recipe({"vocab_size": vocab_size, "memory_gb": memory_gb})
        with self._scratch() as name:
            folder = Path(name, "synthetic")
            write_synthetic(self.text, round(gigabytes * 1e9), folder)
            size = sum(path.stat().st_size for path in folder.iterdir())
            _compile({"mutant"})
            job = {"text": str(folder), "algorithm": "mutant", "vocab_size": vocab_size}
            found = _run("train_ours", job | {"settings": {"memory_gb": memory_gb}}, Path(name))
        row = {"text": "synthetic", "gigabytes": size / 1e9, "memory_gb": memory_gb}
        return self._saved(pl.DataFrame([row | (found.pop("sampled") or {}) | found]), "scale")

    def cost_of_sampling(self, limits: Iterable[float], vocab_size: int = 65_536) -> pl.DataFrame:
        """On real text: how fertility changes when `mutant` must stay within each `memory_gb`."""
        whole, rows = train(self.text, "mutant", vocab_size, engine="numba", name="whole"), []
        for limit in limits:
            sampled = train(self.text, "mutant", vocab_size, engine="numba", memory_gb=limit)
            table = compare(sampled, whole, self.test, metrics=["fertility"])
            row = table.sort(pl.col("language") != MACRO).row(0, named=True)
            change = {
                key: row[key] for key in ("value", "baseline_value", "difference", "low", "high")
            }
            rows.append({"memory_gb": float(limit), **sampled.recipe.get("sampled", {}), **change})
        return self._saved(pl.DataFrame(rows), "sampling")

    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".", dir=self.folder)

    def _write(self, share: float, scratch: Path) -> int:
        if share > 1:
            write_synthetic(self.text, round(share * self.text.size), scratch / str(share))
            return sum(path.stat().st_size for path in (scratch / str(share)).iterdir())
        text = sample_share(self.text, share, seed=0) if share < 1 else self.text
        for number, language in enumerate(text.languages):
            lines = text.texts(language).to_frame().write_ndjson()
            write_file(scratch / str(share) / f"part{number}.jsonl", lines)
        return text.size

    def _saved(self, table: pl.DataFrame, name: str) -> pl.DataFrame:
        machine = f"{os.cpu_count()} cores, {platform.machine()}"
        save_summary(table.with_columns(hardware=pl.lit(machine)), self.folder / f"{name}.csv", 4)
        return table


def open_bench(data: PathLike = "", out: PathLike = "") -> Bench:
    text, opened = open_for_training(data)
    text, test = papers_languages(text, opened.tests)
    return Bench(text, test, output_folder(out, "speed", str(data)))


def _compile(algorithms: set[str]) -> None:
    """Fill Numba's cache, so that no run pays for compiling."""
    lines = [f"Line {number} of a few, in words of the {number}th kind." for number in range(200)]
    for algorithm in algorithms:
        train({"en": lines}, algorithm, 270, engine="numba")


def _run(function: str, job: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """With a cache of its own, so that it reuses no stored counts."""
    own = Path(tempfile.mkdtemp(dir=scratch))
    script, settings = Path(__file__).parents[1] / "contenders.py", job | {"out": str(own / "out")}
    cache = {"MUTANT_NB_CACHE": str(own)} if function.startswith("train") else {}
    try:
        run = run_measured(
            [sys.executable, "-P", str(script), function, json.dumps(settings)], cache
        )
    except subprocess.CalledProcessError as error:
        raise TrainingError(f"{function} failed: {error.stderr[-400:]}") from None
    shutil.rmtree(own)
    reported = json.loads([line for line in run.log.splitlines() if line.startswith("{")][-1])
    return {"seconds": run.seconds, "peak_megabytes": run.megabytes, **reported}
