"""The experiments of the language-model notebooks: choose text, train tokenizers, call `mn.lm`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML

from mutant_nb import lm
from mutant_nb.corpus.corpus import Corpus, corpus_of, sample_evenly
from mutant_nb.corpus.datasets import Data, hold_out
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.lm.model import hardware
from mutant_nb.lm.presets import PROXIES, SWAPS, PresetLike, choose_preset
from mutant_nb.lm.swap import gpt2_of_size
from mutant_nb.lm.windows import shuffled
from mutant_nb.reports.experiment import listed, open_for_training, output_folder, training_bytes
from mutant_nb.reports.findings import BASELINE, BY_KIND
from mutant_nb.reports.markup import fragment
from mutant_nb.reports.sets import KINDS
from mutant_nb.reports.study import trained_once
from mutant_nb.results import load_results, save_results, signature, signed
from mutant_nb.storage import PathLike
from mutant_nb.tokenizer.load import load, load_all
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import ALGORITHMS, PATCHES, shared_recipe

_SAMPLING: dict[str, dict[str, Any]] = {"dropout": {"dropout": 0.1}, "sampling": {"alpha": 1.0}}


@dataclass(frozen=True)
class Setup:
    train: Corpus
    validation: Corpus
    folder: Path
    is_starter: bool

    @property
    def runs(self) -> Path:
        return self.folder / ".cache" / "models"

    def tokenizer(
        self, source: str, size: int, megabytes: float, name: str = "", **settings: str
    ) -> Tokenizer:
        """An algorithm trained on this text, or anything that `load` takes."""
        if source not in ALGORITHMS:
            return load(source)
        recipe = shared_recipe(source, vocab_size=size, **settings)
        text = sample_evenly(self.train, training_bytes(megabytes))
        return trained_once(text, recipe.fastest(text.size), self.folder, name or source)

    def heading(self, kind: str, results: pl.DataFrame) -> HTML:
        return fragment("heading", KINDS[kind][0], list(BY_KIND[kind](results)), self.is_starter)

    def saved(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        results = pl.concat(tables).unique(maintain_order=True)
        save_results(results, self.folder / "results.parquet")
        return results


def set_up(
    kind: str, data: PathLike, languages: str | Iterable[str], documents: int, out: PathLike
) -> Setup:
    """The training text in these languages, and the first `documents` of each one's test text."""
    train, opened = open_for_training(data)
    train = train.select(choose_languages(listed(languages, train.languages), train.languages))
    folder = output_folder(out, kind, str(data), train.languages)
    if kind == "swap":  # It sets validation BPB against train BPB, so both need text of one kind.
        train, held = hold_out(train, train.languages)
        chosen = {code: shuffled(held.select([code])).head(documents) for code in held.languages}
        return Setup(train, corpus_of(chosen, held.name), folder, opened.is_starter)
    return Setup(train, _validation(opened, train.languages, documents), folder, opened.is_starter)


def _validation(data: Data, languages: list[str], documents: int) -> Corpus:
    texts: dict[str, pl.Series] = {}
    used = []
    for test in data.tests:
        if new := [code for code in test.languages if code in languages and code not in texts]:
            texts |= {code: test.texts(code).head(documents) for code in new}
            used.append(test.name)
    return corpus_of(texts, "+".join(used))


def run_proxy(
    setup: Setup,
    tokenizers: str | Iterable[str],
    presets: str | Iterable[PresetLike],
    seeds: int | Iterable[int] = 3,
    vocab_size: int = 8192,
    megabytes: float = 25,
) -> pl.DataFrame:
    """Proxy LMs of each preset, and glitch counts if `mutant` is among the tokenizers.

    A name may end in `+dropout` or `+sampling`. `bpe_frequency` always takes part. What the
    folder holds for these tokenizers under other presets is kept.
    """
    sizes = listed(presets, PROXIES)
    names = [choose_preset(preset, PROXIES).name for preset in sizes]
    entries = []
    for name in listed(
        [BASELINE, *listed(tokenizers, [name for name in ALGORITHMS if name != PATCHES])], ()
    ):
        source, _, option = name.rpartition("+")
        entries.append((source, _SAMPLING[option]) if option in _SAMPLING else (name, {}))
    load_all([name for name, _ in entries if name not in ALGORITHMS], also_valid=ALGORITHMS)
    # One normaliser for all, so that every model has the same text to predict.
    made = {s: setup.tokenizer(s, vocab_size, megabytes, normalizer="nfkc") for s, _ in entries}
    tables = []
    if (stored := setup.folder / "results.parquet").exists():
        same = signed("model").is_in([tokenizer.fingerprint for tokenizer in made.values()])
        tables.append(load_results(stored).filter(same, ~signed("preset").is_in(names)))
    for preset in sizes:
        shared: dict[str, Any] = {"preset": preset, "seeds": seeds, "folder": setup.runs}
        for source, sampling in entries:
            tables.append(
                lm.proxy_lm(made[source], setup.train, setup.validation, **shared, **sampling)
            )
        if "mutant" in made and made["mutant"].vocab_size == made[BASELINE].vocab_size:
            tables.append(lm.glitch_tokens(made["mutant"], made[BASELINE], setup.train, **shared))
    return setup.saved(tables)


def run_swap(
    setup: Setup,
    preset: PresetLike = "scaled",
    algorithm: str = "unigram_lm",
    others: str | Iterable[str] = "mutant",
    megabytes: float = 10,
    reference: str = "",
) -> pl.DataFrame:
    """`algorithm` under three pre-tokenizers, on a tenth of the text, and at a tripled rate."""
    size = choose_preset(preset, SWAPS).vocab_size
    first = load(reference) if reference else gpt2_of_size(size)

    def trained(rule: str, share: float = 1.0, note: str = "") -> Tokenizer:
        name = f"{algorithm}, {rule} pre-tokenizer{note}"
        return setup.tokenizer(algorithm, size, share * megabytes, name, pretokenizer=rule)

    shared_recipe(algorithm)
    by_rule = [trained(rule) for rule in ("whitespace", "space_prefix", "gpt2")]
    rivals = [
        setup.tokenizer(name, size, megabytes) for name in (listed(others, ()) if others else ())
    ]
    groups = {
        1: [*by_rule, trained("gpt2", 0.1, ", a tenth of the text"), *rivals],
        3: [first, by_rule[-1]],
    }
    return setup.saved(
        lm.gpt2_swap(
            group,
            setup.train,
            setup.validation,
            preset,
            reference=first,
            rate_multiple=rate,
            folder=setup.runs,
        )
        for rate, group in groups.items()
    )


def run_replacement(
    setup: Setup,
    model: str,
    tokenizer: Tokenizer,
    steps: int,
    batch: int = 16,
    unfrozen_steps: int = 0,
    questions: PathLike = "",
) -> pl.DataFrame:
    """BPB before, after each initialisation and after training. Saves the model as `model/`."""
    original = lm.load_model(model)
    tables = [lm.multiple_choice(original, questions), lm.bits_per_byte(original, setup.validation)]
    for init in ("random", "bytes"):
        moved = lm.replace_tokenizer(original, tokenizer, init=init, name=f"{init} initialisation")
        tables.append(lm.bits_per_byte(moved, setup.validation))
        for unfreeze, count in {False: steps, True: unfrozen_steps * (init == "bytes")}.items():
            if count:
                name = f"{moved.name}, {'unfrozen' if unfreeze else 'trained'}"
                moved = lm.continue_pretraining(
                    moved,
                    setup.train,
                    count,
                    unfreeze=unfreeze,
                    batch=batch,
                    name=name,
                    folder=setup.runs,
                )
                scores = lm.bits_per_byte(moved, setup.validation)
                tables.append(scores.with_columns(step=pl.lit(steps + count * unfreeze, pl.Int64)))
    moved.save(setup.folder / "model")
    results = pl.concat([*tables, lm.multiple_choice(moved, questions)])
    extra = signature(
        experiment="replacement", preset=f"{original.name}, batch {batch}", hardware=hardware()
    )
    is_bpb = pl.col("metric") == "bpb"
    return setup.saved(
        [
            results.with_columns(
                dataset=pl.when(is_bpb)
                .then(pl.col("dataset") + ", replacement")
                .otherwise("dataset"),
                signature=pl.when(is_bpb)
                .then(pl.col("signature") + f"|{extra}")
                .otherwise("signature"),
            )
        ]
    )


def run_inference(
    setup: Setup, tokenizers: str | Iterable[str], preset: PresetLike = "big", passages: int = 3
) -> pl.DataFrame:
    results = lm.inference(listed(tokenizers, ()), setup.validation, preset, passages=passages)
    save_results(results, setup.folder / "inference.parquet")
    return results
