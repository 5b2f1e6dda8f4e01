"""What the notebooks use besides `mn`."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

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
    Data,
    Folders,
    identifier_test,
    lexicon_for,
    morph_test,
    open_data,
    unseen,
)
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.languages import CODE, scheduled_and_english
from mutant_nb.corpus.read import read_corpus
from mutant_nb.corpus.scripts import main_scripts, scripts_of_language
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, check_name, check_positive, plural, require
from mutant_nb.reports.markup import heading
from mutant_nb.results import save_summary
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import PathLike, bundled, digest
from mutant_nb.runtime.outputs import carry_over, claim, writing
from mutant_nb.runtime.parallel import cores, on_scheduler, run_measured
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.save import claim_folder
from mutant_nb.training.algorithms import ALGORITHMS, find_algorithm
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES
from mutant_nb.training.recipe import shared_settings

# What the notebooks that train for themselves do first.


T = TypeVar("T")

_TABLES = {
    "benchmark": "results.parquet averages.parquet mixes.csv costs.csv",
    "ablations": "results.parquet summary.csv",
    "speed": "race.csv scale.csv sampling.csv",
    "proxy-lm": "results.parquet",
    "ladder": "results.parquet",
    "choose": "results.parquet costs.csv verdict.parquet",
    "swap": "results.parquet",
    "replacement": "results.parquet inference.parquet",
    "extend": "results.parquet curve.csv chats.csv",
}


def listed(given: str | Iterable[T], everything: Collection[str], kind: str = "") -> list[str | T]:
    """A list, from one or from what papermill can pass: `all`, or names parted by commas.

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
    """From one, a list, or numbers parted by commas."""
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


def open_for_training(
    data: Folders, languages: list[str] | None = None, **reading: Any
) -> tuple[Corpus, Data]:
    draw_offline()
    opened = open_data(data, languages, ReadOptions(**reading))
    if opened.train is None:
        raise InputError(f"{data}: no training text. Put it under train/.")
    return opened.train, opened


def first_documents(data: Data, languages: list[str], documents: int) -> Corpus:
    """Of each language's test text, from the first test set that has it."""
    texts: dict[str, pl.Series] = {}
    used = []
    for test in data.tests:
        if new := [code for code in test.languages if code in languages and code not in texts]:
            texts |= {code: test.texts(code).head(documents) for code in new}
            used.append(test.name)
    return corpus_of(texts, "+".join(used))


def sample_each(text: Corpus, share: float) -> Corpus:
    """This share of each language. A larger sample holds every smaller one."""
    kept = {code: sample_bytes(text, code, round(share * n)) for code, n in text.sizes.items()}
    return corpus_of(kept, text.name)


def papers_languages(text: Corpus, tests: list[Corpus]) -> tuple[Corpus, Corpus]:
    """The scheduled languages in any script, English and code, or all if it has no Indian one;
    and the test set that has most of them."""
    stems = {code[:4] for code in scheduled_and_english()}
    found = [code for code in text.languages if code[:4] in stems or code == CODE]
    text = text.select(found) if len(found) > 2 else text
    test = max(tests, key=lambda t: len(set(t.languages) & set(text.languages)))
    return text, test.select(set(test.languages) & set(text.languages))


# The first step of every lesson.


def open_lesson(*languages: str, kilobytes: int = 150) -> tuple[Corpus, Corpus]:
    """Starter text to train on, as even among these languages as it can be, and text to test on."""
    draw_offline()
    starter = read_corpus(languages=languages).to_polars()
    # Training may cut a longer paragraph, with a notice that would only distract.
    short = starter.filter(pl.col("text").str.len_bytes() <= MAX_PRETOKEN_BYTES)
    train = sample_evenly(read_corpus(short, name="starter"), 1000 * kilobytes)
    test = read_corpus(starter_test_text(), languages, name="UDHR", parallel=False)
    return train, unseen(test, train)


# What is in a corpus, before anything is trained on it.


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
