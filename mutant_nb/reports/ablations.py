"""The paper's ablations: change one thing, and compare on the same sentences."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML

from mutant_nb.corpus.corpus import Corpus, corpus_of, sample_bytes
from mutant_nb.corpus.scripts import scripts_of_language
from mutant_nb.errors import SettingError, check_name, notify
from mutant_nb.metrics.audit import audit
from mutant_nb.metrics.compare import MACRO, paired
from mutant_nb.metrics.evaluate import Scoring, score
from mutant_nb.progress import progress
from mutant_nb.reports.experiment import (
    listed,
    open_for_training,
    output_folder,
    papers_languages,
    training_bytes,
)
from mutant_nb.reports.markup import fragment
from mutant_nb.reports.study import StoredTallies, trained_once
from mutant_nb.results import save_results, save_summary
from mutant_nb.storage import PathLike
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import make_recipe
from mutant_nb.training.stack import merge

MUTANT, SUBWORDS, STACKED = "mutant", "stage-1-only", "stacked"


@dataclass(frozen=True)
class Variant:
    ablation: str
    name: str
    reference: str
    #: The paper's fertility for this variant and for its reference, by language.
    paper: dict[str, tuple[float, float]]
    settings: dict[str, Any] = field(default_factory=dict)
    size: float = 1  # of the reference's vocabulary
    text: float = 1  # of the reference's text


def _mean(value: float, reference: float) -> dict[str, tuple[float, float]]:
    return {MACRO: (value, reference)}


_PLAIN = {"algorithm": "bpe_frequency"}
# Figures of Rana et al., for 200,000 tokens and 10 GB. Sizes and data are scaled to ours.
VARIANTS = [
    Variant("regex", "regex-gpt2", SUBWORDS, _mean(3.89, 1.84), _PLAIN | {"pretokenizer": "gpt2"}),
    Variant("regex", "regex-indic", SUBWORDS, {}, _PLAIN | {"pretokenizer": "indic"}),
    Variant("normaliser", "nfc", MUTANT, _mean(1.826, 1.824), {"normalizer": "nfc"}),
    Variant("normaliser", "nfd", MUTANT, _mean(1.827, 1.824), {"normalizer": "nfd"}),
    Variant("stages", SUBWORDS, MUTANT, _mean(1.84, 1.83), _PLAIN),
    Variant("stages", "one-stage", MUTANT, _mean(1.90, 1.83), {"algorithm": "boundless_bpe"}),
    *(
        Variant(
            "transition",
            f"transition-{share}",
            MUTANT,
            _mean(value, 1.83),
            {"transition": share / 100},
        )
        for share, value in {60: 1.81, 75: 1.81, 80: 1.80, 85: 1.80, 95: 1.79}.items()
    ),
    *(
        Variant("vocabulary", f"vocabulary-x{factor}", MUTANT, _mean(value, 1.83), size=factor)
        for factor, value in {0.9: 1.86, 1.125: 1.79, 1.25: 1.75}.items()
    ),
    *(
        Variant("data", f"data-x{factor}", MUTANT, _mean(value, 1.80), text=factor)
        for factor, value in {0.1: 2.42, 0.5: 1.91, 2.5: 1.86}.items()
    ),
    Variant("merging", STACKED, SUBWORDS, {"hin_Deva": (1.55, 1.23), "tel_Telu": (1.95, 1.88)}),
    Variant("curation", "curated", MUTANT, {}, {"curate": True}),
]
ABLATIONS = list(dict.fromkeys(variant.ablation for variant in VARIANTS))


@dataclass(frozen=True)
class Ablations:
    #: Each variant less its reference, for each language and their macro average.
    comparisons: pl.DataFrame
    #: The macro averages and the languages that the paper reports, beside its figures.
    summary: pl.DataFrame
    _setting: str
    _is_starter: bool

    def heading(self) -> HTML:
        return fragment("heading", "Ablations", [self._setting], self._is_starter)

    def of(self, ablation: str) -> pl.DataFrame:
        check_name("ablation", ablation, ABLATIONS)
        return self.summary.filter(ablation=ablation).drop("ablation")


def run_ablations(
    ablations: str | Iterable[str] = "all",
    vocab_size: int = 32_768,
    data: PathLike = "",
    megabytes: float = 50,
    out: PathLike = "",
) -> Ablations:
    """Train each variant on the paper's languages, redoing only what changed in `out`."""
    chosen, size = listed(ablations, ABLATIONS), training_bytes(megabytes)
    for name in chosen:
        check_name("ablation", name, ABLATIONS)
    make_recipe({"vocab_size": vocab_size})
    folder = output_folder(out, "ablations", str(data))
    text, opened = open_for_training(data)
    text, test = papers_languages(text, opened.tests)
    available = text.size
    trainer = _Trainer(text, min(1, size / available), vocab_size, folder)
    variants = [variant for variant in VARIANTS if variant.ablation in chosen]
    if beyond := [v.name for v in variants if v.text * trainer.share > 1]:
        notify(f"Not run, for want of text: {', '.join(beyond)}. Lower megabytes.")

    count, tables = StoredTallies(folder / ".cache" / "tallies"), []
    with progress("Ablations", len(variants), "variant") as bar:
        for variant in (v for v in variants if v.name not in beyond):
            pair = trainer.get(variant.name), trainer.get(variant.reference)
            table = paired(*pair, test, Scoring(["fertility"]), count)
            tables.append(table.with_columns(ablation=pl.lit(variant.ablation)))
            bar.update()
    if not tables:
        raise SettingError("There is too little text for these ablations. Lower megabytes.")
    comparisons = pl.concat(tables)
    summary = _beside_the_paper(comparisons)
    scoring = Scoring(["tokens", "fertility", "bytes_per_token"])
    results = score(list(trainer.done.values()), test, None, scoring, count)
    save_results(results, folder / "results.parquet")
    save_summary(summary, folder / "summary.csv", digits=4)
    setting = (
        f"The reference is mutant with {vocab_size:,} tokens, trained on "
        f"{trainer.share * available / 1e6:.1f} MB and tested on {len(test.languages)} "
        f"languages of {test.name}. The paper had 200,000 tokens, 10 GB and other test text, so "
        "compare the changes and not the fertilities."
    )
    return Ablations(comparisons, summary, setting, opened.is_starter)


@dataclass(frozen=True)
class _Trainer:
    text: Corpus
    share: float
    vocab_size: int
    folder: Path
    done: dict[str, Tokenizer] = field(default_factory=dict)

    def get(self, name: str) -> Tokenizer:
        if name not in self.done:
            variant = next((v for v in VARIANTS if v.name == name), Variant("", MUTANT, "", {}))
            sample = self._sample(self.share * variant.text)
            size = round(self.vocab_size * variant.size)
            self.done[name] = (
                self._stacked(sample)
                if name == STACKED
                else self._train(sample, name, size, variant.settings)
            )
        return self.done[name]

    def _sample(self, share: float) -> Corpus:
        parts = self.text.sizes.items()
        kept = {code: sample_bytes(self.text, code, round(share * size)) for code, size in parts}
        return corpus_of(kept, self.text.name)

    def _train(self, text: Corpus, name: str, size: int, settings: dict[str, Any]) -> Tokenizer:
        usual = {"vocab_size": size, "normalizer": "nfkc", "engine": "numba"}
        return trained_once(text, make_recipe(usual | settings), self.folder, name)

    def _stacked(self, text: Corpus) -> Tokenizer:
        """One tokenizer a script, each with the budget that joint training gives that script."""
        groups: dict[str, list[str]] = {}
        for code in text.languages:
            groups.setdefault([*scripts_of_language(code), "Latin"][0], []).append(code)
        joint = audit(self.get(SUBWORDS)).scripts.filter(pl.col("script").is_in(list(groups)))
        sizes = 256 + (joint["share"] / joint["share"].sum() * (self.vocab_size - 256)).round()
        parts = [
            self._train(text.select(groups[script]), f"only-{script}", int(size), _PLAIN)
            for script, size in zip(joint["script"], sizes, strict=True)
        ]
        return merge(parts * 2 if len(parts) == 1 else parts, name=STACKED)


def _beside_the_paper(comparisons: pl.DataFrame) -> pl.DataFrame:
    paper = pl.DataFrame(
        [(v.name, language, *values) for v in VARIANTS for language, values in v.paper.items()],
        ["tokenizer", "language", "paper", "paper_reference"],
        orient="row",
    )
    rows = comparisons.join(paper, ["tokenizer", "language"], "left", maintain_order="left")
    alone = pl.len().over("tokenizer") == 1  # one language has no macro average
    return rows.filter(
        (pl.col("language") == MACRO) | pl.col("paper").is_not_null() | alone
    ).select(
        "ablation",
        variant="tokenizer",
        reference="baseline",
        language="language",
        fertility="value",
        difference="difference",
        low="low",
        high="high",
        percent=100 * pl.col("difference") / pl.col("baseline_value"),
        paper_fertility="paper",
        paper_percent=100 * (pl.col("paper") / pl.col("paper_reference") - 1),
    )
