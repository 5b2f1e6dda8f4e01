"""The algorithm benchmark: every algorithm on the same text, and every measure of each."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from IPython.display import HTML

from mutant_nb.corpus.corpus import Corpus, sample_evenly
from mutant_nb.corpus.datasets import data_folder
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.identifiers import mine_identifiers
from mutant_nb.corpus.languages import CODE, ENGLISH
from mutant_nb.corpus.morphology import INFERRED, STARTER, read_morphology
from mutant_nb.errors import TrainingError, notify
from mutant_nb.metrics.evaluate import Scoring, score
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.progress import progress
from mutant_nb.reports.experiment import listed, open_for_training, output_folder, training_bytes
from mutant_nb.reports.markup import fragment
from mutant_nb.reports.measure import run_measured
from mutant_nb.reports.sets import save_mixes
from mutant_nb.reports.study import TRAINING_CODE, StoredTallies, code_hash
from mutant_nb.results import save_results, save_summary
from mutant_nb.storage import PathLike, digest, to_json, to_parquet, update_file
from mutant_nb.tokenizer.load import distinct_names, load
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import ALGORITHMS, Recipe, shared_recipe, to_toml
from mutant_nb.training.train import run_recipe

Algorithm = str | Callable[..., float]


@dataclass(frozen=True)
class Benchmark:
    #: Text metrics and both F1s, in one long table.
    results: pl.DataFrame
    #: For each algorithm: the size reached, seconds, and peak megabytes.
    costs: pl.DataFrame
    training_languages: list[str]
    _is_starter: bool

    @property
    def summary(self) -> pl.DataFrame:
        """Macro averages over the training languages; morph F1 on gold that is not inferred."""
        rows = self.results.filter(~pl.col("dataset").str.ends_with(INFERRED))
        in_mix = pl.col("language").is_in(self.training_languages)
        rows = rows.filter(
            (in_mix & (pl.col("metric") == "bytes_per_token"))
            | pl.col("metric").str.ends_with("_f1")
        )
        means = rows.pivot("metric", index="tokenizer", values="value", aggregate_function="mean")
        table = means.join(self.costs, "tokenizer", maintain_order="left")
        return table.sort(means.columns[1], descending=True, maintain_order=True)

    @property
    def premiums(self) -> pl.DataFrame:
        """Macro-average premium in and out of the mix, beside the English tokens it rests on."""
        premium = self.results.filter(metric="premium")
        english = self.results.filter(
            pl.col("dataset").is_in(premium["dataset"].to_list()), metric="tokens", language=ENGLISH
        ).select("dataset", "tokenizer", english_tokens=pl.col("value").cast(pl.Int64))
        inside = pl.col("language").is_in(self.training_languages)
        means = (
            premium.filter(pl.col("language") != ENGLISH)
            .group_by("dataset", "tokenizer", maintain_order=True)
            .agg(
                in_the_mix=pl.col("value").filter(inside).mean(),
                out_of_the_mix=pl.col("value").filter(~inside).mean(),
            )
        )
        return means.join(english, ["dataset", "tokenizer"], maintain_order="left")

    def heading(self) -> HTML:
        # Patches are as long as their threshold makes them, so they lead nothing.
        summary, lines = self.summary.drop_nulls("vocab_size"), []
        for metric in ("bytes_per_token", "morph_f1", "identifier_f1"):
            if metric in summary.columns and summary.height:
                name, value = summary.sort(metric).select("tokenizer", metric).row(-1)
                lines.append(f"{name} has the highest macro-average {metric}: {value:.3f}.")
        if STARTER in self.results["dataset"]:
            lines.append("The morph test words and the lexicon are few, and model-labelled.")
        if "boundless_bpe" in summary["tokenizer"]:
            lines.append("boundless_bpe is an approximation: it is saved and run as plain BPE.")
        return fragment("heading", "Algorithm benchmark", lines, self._is_starter)

    def ranking(self, metric: str) -> pl.DataFrame:
        """The leaderboard for one kind of gold list; empty if there was none."""
        kind = metric.split("_")[0]
        rows = self.results.filter(pl.col("metric").str.starts_with(kind))
        rows = rows.sort(pl.col("dataset").str.ends_with(INFERRED), maintain_order=True)
        return leaderboard(rows, metric) if rows.height else pl.DataFrame()


def run_benchmark(
    algorithms: str | Iterable[Algorithm] = "all",
    vocab_size: int = 16_384,
    pretokenizer: str = "llama4",
    data: PathLike = "",
    megabytes: float = 50,
    out: PathLike = "",
) -> Benchmark:
    """Train and measure, redoing only what changed since the last run into `out`."""
    chosen, size = listed(algorithms, ALGORITHMS), training_bytes(megabytes)
    settings = {"vocab_size": vocab_size, "pretokenizer": pretokenizer}
    for algorithm in chosen:
        shared_recipe(algorithm, **settings)
    folder = output_folder(out, "benchmark", settings, str(data))
    text, opened = open_for_training(data)
    text = sample_evenly(text, size)
    morphs, lexicon = _gold(data_folder(data))
    trained, costs = [], []
    with progress("Training", len(chosen), "algorithm") as bar:
        for algorithm in chosen:
            tokenizer, cost = _train(
                text, shared_recipe(algorithm, **settings, lexicon=lexicon), folder
            )
            trained.append(tokenizer)
            costs.append(cost)
            bar.update()
    trained = distinct_names(trained)

    tests: list[Corpus | Gold] = [*opened.tests, morphs]
    tests += [mine_identifiers(test) for test in opened.tests if CODE in test.languages]
    count = StoredTallies(folder / ".cache" / "tallies")
    results = pl.concat(score(trained, test, None, Scoring(), count) for test in tests)
    # Lost bytes on a gold list would share their key with those on the text that it came from.
    results = results.unique(
        ["tokenizer", "dataset", "language", "metric"], keep="first", maintain_order=True
    )
    table = pl.DataFrame(
        [(t.name, t.vocab_size or None, *cost) for t, cost in zip(trained, costs, strict=True)],
        {"tokenizer": str, "vocab_size": int, "seconds": float, "peak_megabytes": int},
        orient="row",
    )
    save_results(results, folder / "results.parquet")
    save_summary(table, folder / "costs.csv", digits=1)
    save_mixes(trained, len(trained), folder)
    return Benchmark(results, table, text.languages, opened.is_starter)


def _gold(folder: Path | None) -> tuple[Gold, Gold]:
    """Test words, and a lexicon without them: the folder's own, else the model-labelled ones."""
    if folder is None or not (folder / "morph").is_dir():
        return read_morphology(), read_morphology(split="train")
    test = read_morphology(folder / "morph")
    named_train = any((folder / "morph").rglob("*.train.*"))
    return test, read_morphology(folder / "morph" if named_train else None, split="train").without(
        test
    )


def _train(text: Corpus, recipe: Recipe, out: Path) -> tuple[Tokenizer, tuple[float, int | None]]:
    """The tokenizer, with the seconds and megabytes of a fresh process from file to folder."""
    folder, scratch = out / "trained" / recipe.algorithm, out / ".cache"
    if recipe.is_custom:  # a function from a notebook cannot be handed to another process
        start = time.perf_counter()
        tokenizer = run_recipe(text, recipe, recipe.algorithm)
        tokenizer.save(folder)
        return tokenizer, (time.perf_counter() - start, None)

    lexicon = recipe.lexicon and recipe.lexicon.fingerprint
    key = digest(text.fingerprint, recipe.settings(), lexicon, code_hash(*TRAINING_CODE))
    stamp = scratch / f"{recipe.algorithm}-{key}.json"
    last = json.loads(stamp.read_bytes()) if stamp.exists() and folder.is_dir() else {}
    if not last or load(folder).fingerprint != last["model"]:
        settings = recipe.settings()
        if recipe.lexicon:
            entries = recipe.lexicon.to_polars()
            lines = entries["word"] + "\t" + entries["morphs"].list.join(" @@") + "\n"
            settings["lexicon"] = (
                f"{STARTER if STARTER in recipe.lexicon.name else 'lexicon'}/words.tsv"
            )
            update_file(scratch / settings["lexicon"], lines.str.join("").item())
        update_file(scratch / "text.parquet", to_parquet(text.to_polars()))
        update_file(scratch / "recipe.toml", to_toml(settings))
        arguments = [scratch / "text.parquet", "--recipe", scratch / "recipe.toml", "--out", folder]
        try:
            run = run_measured([sys.executable, "-m", "mutant_nb", "train", *map(str, arguments)])
        except subprocess.CalledProcessError as error:
            raise TrainingError(f"{recipe.algorithm} failed: {error.stderr[-400:]}") from None
        notices = [line[8:] for line in run.log.splitlines() if line.startswith("notice: ")]
        last = {"cost": (run.seconds, run.megabytes), "notices": notices}
        update_file(stamp, to_json(last | {"model": load(folder).fingerprint}))
    for message in last["notices"]:
        notify(message)
    return load(folder), tuple(last["cost"])
