"""The one module that the notebooks import besides `mn`.

It opens their text, checks their parameters and keeps their output folders. It also passes on the
few other names that they need. Only a `ModelExperiment` loads torch.
"""

import sys
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl
from IPython.core.getipython import get_ipython

from mutant_nb.charts.comparisons import draw_trade_off
from mutant_nb.charts.models import gaps_by_size
from mutant_nb.charts.style import draw_offline
from mutant_nb.corpus.corpus import (
    Corpus,
    corpus_of,
    count_documents,
    sample_bytes,
    sample_evenly,
    sample_share,
)
from mutant_nb.corpus.datasets import (
    Folders,
    hold_out,
    identifier_test,
    lexicon_for,
    morph_test,
    open_data,
    unseen,
)
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.languages import CODE, choose_languages, language_name, scheduled_and_english
from mutant_nb.corpus.read import read_corpus
from mutant_nb.corpus.scripts import main_scripts, scripts_of_language
from mutant_nb.corpus.starter import starter_test_text, udhr_languages
from mutant_nb.errors import InputError, UnavailableError, check_name, check_positive, plural
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.compare import lead, standings, verdicts
from mutant_nb.metrics.definitions import described
from mutant_nb.metrics.evaluate import with_intervals
from mutant_nb.metrics.intervals import bounds_of_means
from mutant_nb.metrics.rank import SIZE_FACTOR, ranked_averages, without_vocabulary
from mutant_nb.reports.execute import assigned
from mutant_nb.reports.markup import cards, folded, heading, not_run, say, sortable, table
from mutant_nb.reports.store import RUN_KINDS, reference_runs, save_run
from mutant_nb.results import TRAINED_ON_IT, save_results, save_summary
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.children import run_measured
from mutant_nb.runtime.files import PathLike, bundled, digest
from mutant_nb.runtime.outputs import carry_over, claim, writing
from mutant_nb.runtime.parallel import cores, on_scheduler
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.baselines import BASELINES
from mutant_nb.tokenizer.load import load_all
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.save import claim_folder, source_paths
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES, count_pretokens
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import ALGORITHMS, find_algorithm, make_recipe, shared_settings
from mutant_nb.training.sweep import trained_once

if TYPE_CHECKING:
    from mutant_nb.lm.model import LanguageModel
    from mutant_nb.lm.presets import Preset, PresetLike

# Parameters and output folders
__all__ = ["check_out", "check_parameters", "listed", "results_folder", "save_run", "save_summary"]
__all__ += ["UnavailableError", "check_positive", "training_bytes", "whole_numbers"]
# Text
__all__ += ["DataFolder", "main_scripts", "open_lesson", "sample_each", "sample_share", "unseen"]
__all__ += ["language_name", "pretoken_counts", "scripts_of_language", "speakers"]
# Training and timing
__all__ += ["ALGORITHMS", "BASELINES", "PRETOKENIZERS", "ModelExperiment", "find_algorithm"]
__all__ += ["load_all", "on_scheduler"]
__all__ += ["cores", "progress", "run_contender", "shared_settings"]
# From counts to scores, averages and verdicts
__all__ += ["SIZE_FACTOR", "TRAINED_ON_IT", "averaged", "bounds_of_means", "described"]
__all__ += ["macro_average", "standings", "verdicts", "with_intervals", "without_vocabulary"]
# Pages
__all__ += ["cards", "heading", "lead", "not_run", "plural", "say", "sortable", "table"]
__all__ += ["draw_trade_off", "folded", "gaps_by_size"]
__all__ += ["RUN_KINDS", "ranked_averages", "reference_runs"]

T = TypeVar("T")

#: The tables that each kind of experiment writes.
_TABLES = {
    "benchmark": "results.parquet averages.parquet mixes.csv costs.csv",
    "ablations": "results.parquet summary.csv",
    "bound": "distances.csv",
    "predictability": "results.parquet",
    "speed": "race.csv scale.csv sampling.csv",
    "proxy-lm": "results.parquet",
    "ladder": "results.parquet",
    "choose": "results.parquet costs.csv verdict.parquet",
    "swap": "results.parquet",
    "replacement": "results.parquet inference.parquet",
    "extend": "results.parquet curve.csv chats.csv",
}


def check_parameters() -> None:
    """Refuse a parameter that papermill injected and the notebook lacks; papermill only warns.

    The valid names are those of the parameters cell, which comes just before papermill's own.
    """
    shell = get_ipython()
    for declared, injected in pairwise(shell.user_ns["In"] if shell else []):
        if injected.startswith("# Parameters\n") and declared:
            for name in assigned(injected):
                check_name("notebook parameter", name, assigned(declared))


def listed(given: str | Iterable[T], everything: Collection[str], kind: str = "") -> list[str | T]:
    """A list, from one or from what papermill can pass: `all`, or names separated by commas.

    With a `kind`, each name must be among `everything`.
    """
    items: Iterable[str | T] = given
    if isinstance(given, str):
        items = everything if given == "all" else given.replace(",", " ").split()
    found: list[str | T] = []
    for item in items:  # a preset may be a table, which cannot be hashed
        if kind:
            check_name(kind, item, everything)
        found += [] if item in found else [item]
    if not found:
        raise InputError("Nothing was chosen. Give at least one name, or 'all'.")
    return found


def training_bytes(megabytes: float) -> int:
    if not isinstance(megabytes, int | float) or not 0 < megabytes < 1e9:
        raise InputError(f"megabytes must be a number above 0; got {megabytes!r}.")
    return round(megabytes * 1e6)


def whole_numbers(name: str, given: Any) -> list[int]:
    """From one, a list, or numbers separated by commas."""
    items = listed(given if isinstance(given, str | list | tuple) else [given], ())
    numbers = [int(n) if str(n).replace("_", "").isdecimal() else n for n in items]
    for number in numbers:
        check_positive(name, number)
    return list(map(int, numbers))


def results_folder(
    out: PathLike, *identity: object, overwrite: bool = False, inputs: Iterable[object] = ()
) -> Path:
    """`out`, or else a folder in the cache for this experiment, whose kind comes first.

    Files in the way of its tables are refused now. With `overwrite` they go on record as tables,
    so each stays until the notebook has a new one to save.
    """
    folder = Path(str(out)).expanduser() if out else cached("experiments", digest(*identity))
    names = _TABLES.get(str(identity[0]), "").split() if identity else []
    claim(folder, "table", names, overwrite or not out, inputs)
    with writing(folder, "table") as draft:
        carry_over(draft, (name for name in names if (folder / name).is_file()))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_out(out: PathLike, overwrite: bool, data: PathLike, recipe: bool = False) -> None:
    """Refuse before training what saving the tokenizer, and perhaps its `recipe`, would refuse."""
    claim_folder(folder := Path(str(out)).expanduser(), overwrite, [data])
    claim(folder, "recipe", ["recipe.toml"] * recipe, overwrite, [data])


class DataFolder:
    """A folder's training text as `train`, and its test sets as `tests`."""

    def __init__(self, data: Folders = "", **reading: Any) -> None:
        """`data` is a data folder or a plain folder of text; empty, the usual default.

        `reading` may have `languages`, `text_column`, `encoding` and `skip_bad_lines`.
        """
        draw_offline()
        self._data = open_data(data, reading.pop("languages", None), ReadOptions(**reading))
        if self._data.train is None:
            raise InputError(f"{data}: no training text. Put it under train/.")
        self.train: Corpus = self._data.train
        self.tests: list[Corpus] = self._data.tests
        self.folders: list[Path] = self._data.folders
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

    def sample(self, megabytes: float) -> Corpus:
        """So much training text, as even among the languages as it can be."""
        return sample_evenly(self.train, training_bytes(megabytes))

    def papers_languages(self) -> tuple[Corpus, Corpus]:
        """The text in the paper's languages, and the test set that has most of them.

        Those are the scheduled ones in any script, English and code; or all, if none is Indian.
        """
        stems = {code[:4] for code in scheduled_and_english()}
        found = [code for code in self.train.languages if code[:4] in stems or code == CODE]
        text = self.train.select(found) if len(found) > 2 else self.train
        test = max(self.tests, key=lambda t: len(set(t.languages) & set(text.languages)))
        return text, test.select(set(test.languages) & set(text.languages))


class ModelExperiment(DataFolder):
    """What a notebook that trains language models starts from: text, and a folder to write to."""

    def __init__(
        self,
        kind: str,
        data: PathLike,
        languages: str | Iterable[str],
        documents: int,
        out: PathLike,
        overwrite: bool = False,
        model: object = None,
    ) -> None:
        """`validation` has the first `documents` of each of these languages' test text.

        Given the `model` to start from, it also checks that a new one can be saved in `out/model`.
        """
        super().__init__(data)
        known = self.train.languages
        self.train = self.train.select(choose_languages(listed(languages, known), known))
        self._kind, self._overwrite = kind, overwrite
        inputs = [self.folders, source_paths(model)]
        self.folder = results_folder(
            out, kind, str(data), self.train.languages, overwrite=overwrite, inputs=inputs
        )
        self.checkpoints = self.folder / ".cache" / "models"
        if model:
            claim_folder(self.folder / "model", overwrite, inputs, network=True)
        self.validation = self.first_documents(documents)

    def first_documents(self, documents: int) -> Corpus:
        """Of each language's test text, from the first test set that has it."""
        texts: dict[str, pl.Series] = {}
        used = []
        for test in self.tests:
            if new := [c for c in test.languages if c in self.train.languages and c not in texts]:
                texts |= {code: test.texts(code).head(documents) for code in new}
                used.append(test.name)
        return corpus_of(texts, "+".join(used))

    def hold_out(self, languages: list[str]) -> tuple[Corpus, Corpus]:
        """The training text in these languages, as a part to train on and a part to test on."""
        return hold_out(self.train.select(languages), languages)

    def validate_on_held_out(self, documents: int) -> None:
        """For comparing training and validation loss, which needs text of one kind."""
        from mutant_nb.lm.windows import shuffled

        self.train, held = self.hold_out(self.train.languages)
        chosen = {code: shuffled(held.select([code])).head(documents) for code in held.languages}
        self.validation = corpus_of(chosen, held.name)

    @property
    def presets(self) -> "Mapping[str, Preset]":
        """The sizes of model that this kind of experiment has, by name."""
        from mutant_nb.lm.presets import LADDER, PROXIES, SWAPS

        known: dict[str, Mapping[str, Preset]] = {"proxy-lm": PROXIES, "swap": SWAPS}
        return known.get(self._kind, LADDER)

    def preset(self, given: "PresetLike") -> "Preset":
        """All the settings of one, from its name or from a dictionary that changes it."""
        from mutant_nb.lm.presets import choose_preset

        return choose_preset(given, self.presets)

    def tokenizer(
        self,
        source: str,
        size: int,
        megabytes: float,
        name: str = "",
        within: str = "",
        **settings: Any,
    ) -> Tokenizer:
        """An algorithm trained on this text, or anything that `load` takes.

        It is saved under `trained/`, in the folder `within` if one is given.
        """
        if source not in ALGORITHMS:
            return load_all([source], also_valid=ALGORITHMS, skip=False)[0]
        recipe = make_recipe(shared_settings(source, **{"vocab_size": size} | settings))
        claim_folder(folder := self.folder / "trained" / within / (name or source), self._overwrite)
        tokenizer, _ = trained_once(self.sample(megabytes), recipe, name or source)
        tokenizer.save(folder, overwrite=self._overwrite)
        return tokenizer

    def saved(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        results = pl.concat(tables).unique(maintain_order=True)
        save_results(results, self.folder / "results.parquet")
        return results

    @staticmethod
    def gpt2_of_size(size: int) -> Tokenizer:
        from mutant_nb.lm.experiments import gpt2_of_size

        return gpt2_of_size(size)

    @property
    def hardware(self) -> str:
        from mutant_nb.lm.presets import hardware

        return hardware()

    def time_models(self, models: "list[LanguageModel]", passages: int) -> pl.DataFrame:
        """How fast each serves the validation text. The rows are named after the first."""
        from mutant_nb.lm.serving import time_models

        return time_models(models, self.validation, passages, models[0].name)


def sample_each(text: Corpus, share: float) -> Corpus:
    """This share of each language. A larger sample holds every smaller one."""
    kept = {code: sample_bytes(text, code, round(share * n)) for code, n in text.sizes.items()}
    return corpus_of(kept, text.name)


def pretoken_counts(text: Corpus, pretokenizer: str) -> pl.DataFrame:
    """Each distinct `pretoken` of a text, with its `count`."""
    recipe = make_recipe({"algorithm": "bpe_frequency", "pretokenizer": pretokenizer})
    counts, _ = count_pretokens(Mix(text), recipe.rule.pattern, recipe.with_engine(text.size))
    return counts.sort("pretoken")


def open_lesson(*languages: str, kilobytes: int = 150) -> tuple[Corpus, Corpus]:
    """Starter text to train on, as even among these languages as it can be, and text to test on."""
    draw_offline()
    starter = read_corpus(languages=languages).to_polars()
    # Training may cut a longer paragraph, with a notice that would only distract.
    short = starter.filter(pl.col("text").str.len_bytes() <= MAX_PRETOKEN_BYTES)
    train = sample_evenly(read_corpus(short, name="starter"), 1000 * kilobytes)
    test = read_corpus(starter_test_text(), languages, name="UDHR", parallel=False)
    return train, unseen(test, train)


def speakers() -> pl.DataFrame:
    """For each `language` of "udhr": its `script`, and its `speakers` by Google Fonts' data."""
    mixed = {"Jpan": "Japanese", "Kore": "Korean"}
    return pl.DataFrame(
        {
            "language": code,
            "script": mixed.get(data.script) or [*scripts_of_language(code), data.script][0],
            "speakers": data.population,
        }
        for code, data in udhr_languages().items()
    )


def run_contender(
    arguments: list[str], environment: Mapping[str, str], python: str = ""
) -> tuple[float, float, str]:
    """The seconds, peak megabytes and output of one job of `speed.ipynb`, in a fresh process."""
    script = bundled("reports", "benchmarks", "contenders.py")
    ran = run_measured([python or sys.executable, "-P", str(script), *arguments], dict(environment))
    return ran.seconds, ran.megabytes, ran.log
