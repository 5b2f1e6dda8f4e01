"""The measuring half of a report: train, evaluate, and store what the notebooks will show."""

import json
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
import regex

from mutant_nb.corpus.corpus import Corpus, text_fingerprint
from mutant_nb.corpus.datasets import Data, open_data
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.errors import Notice, SettingError, TokenizerError, notify
from mutant_nb.metrics.compare import DEFAULT_METRICS, SCHEMA, paired
from mutant_nb.metrics.evaluate import Scoring, score
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.metrics.sample import check_aligned
from mutant_nb.metrics.tally import Tallies, check_sizes, tally
from mutant_nb.reports.sets import save_mixes
from mutant_nb.results import save_results
from mutant_nb.storage import digest, to_json, to_parquet, update_file, write_file, write_files
from mutant_nb.tokenizer.baselines import PRETRAINED
from mutant_nb.tokenizer.graphemes import clusters
from mutant_nb.tokenizer.load import distinct_names, load, load_all
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_folder
from mutant_nb.training.recipe import ALGORITHMS, Recipe, shared_recipe
from mutant_nb.training.train import run_recipe

FORMAT_VERSION = 1
DEFAULT_ALGORITHMS = ("mutant", "bpe_frequency", "unigram_lm")
DEFAULT_RIVALS = (PRETRAINED, "llama4", "llama3", "tekken", "xlm-r", "gpt2")
STARTER_VOCAB_SIZE = 16_384
TRAINING_CODE = ("corpus", "tokenizer", "training")
EXAMPLE_GRAPHEMES = 110


@dataclass(frozen=True)
class Request:
    out: Path
    data: Path | None = None
    #: Algorithms replace the default ones to train; anything else replaces the default rivals.
    tokenizers: Sequence[str] = ()
    languages: list[str] | None = None
    vocab_size: int | None = None
    baseline: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)


@cache
def code_hash(*layers: str) -> str:
    """A hash of these parts of the package, so that an upgrade redoes what they made."""
    package = Path(__file__).parent.parent
    return digest(*(p.read_bytes() for n in layers for p in sorted((package / n).glob("*.*"))))


@contextmanager
def _collected(messages: list[str]) -> Iterator[None]:
    """Show notices as usual, and also keep them."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        show = warnings.showwarning

        def keep(message: Warning | str, *details: Any) -> None:
            if str(message) not in messages:
                if isinstance(message, Notice):
                    messages.append(str(message))
                show(message, *details)

        warnings.showwarning = keep  # type: ignore[assignment]
        yield


def run_study(request: Request) -> None:
    """Fill `request.out` with everything but the pages, redoing only what changed."""
    check_folder(request.out)
    notices: list[str] = []
    with _collected(notices):
        data, trained, rivals = _gather(request)
        tokenizers = list({t.name: t for t in distinct_names([*trained, *rivals])}.values())
        baseline = _choose_baseline(request.baseline, tokenizers, len(trained))
        count = StoredTallies(request.out / ".cache" / "tallies")
        results = pl.concat(
            score(tokenizers, test, baseline, Scoring(), count) for test in data.tests
        )
        comparisons = _comparisons(tokenizers, baseline, data.tests, results, count)
    save_results(results, request.out / "results.csv")
    save_results(results, request.out / "results.parquet")
    save_mixes(tokenizers, len(trained), request.out)
    tables = {"comparisons": comparisons, **_details(tokenizers, data.tests, count)}
    for name, table in tables.items():
        update_file(request.out / "details" / f"{name}.parquet", to_parquet(table))
    described = [
        {
            "name": t.name,
            "vocab_size": t.vocab_size,
            "trained": n < len(trained),
            "recipe": t.recipe,
        }
        for n, t in enumerate(tokenizers)
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "starter": data.is_starter,
        "baseline": baseline.name,
        "tokenizers": described,
        "notices": notices,
        "examples": _examples(tokenizers, data.tests),
    }
    update_file(request.out / "details" / "report.json", to_json(summary))


def _gather(request: Request) -> tuple[Data, list[Tokenizer], list[Tokenizer]]:
    """The data, the tokenizers trained on it, and their rivals. All checks precede training."""
    asked = list(dict.fromkeys(request.tokenizers))
    algorithms = [name for name in asked if name in ALGORITHMS] or list(DEFAULT_ALGORITHMS)
    names = [name for name in asked if name not in ALGORITHMS] or list(DEFAULT_RIVALS)
    if request.baseline and request.baseline not in (*algorithms, *names):
        (algorithms if request.baseline in ALGORITHMS else names).append(request.baseline)

    def recipes(size: int | None) -> list[Recipe]:
        # One normaliser for all, so that only the algorithm differs.
        return [shared_recipe(name, vocab_size=size, normalizer="nfkc") for name in algorithms]

    recipes(request.vocab_size)
    rivals = load_all(names, also_valid=ALGORITHMS)
    data = open_data(request.data, request.languages, request.options)
    for test in data.tests:
        check_sizes(test)
        if "premium" in Scoring().chosen(test, has_baseline=True):
            check_aligned(test)
    if data.train is None:
        notify("There is no training text in these languages, so nothing was trained.")
        if not rivals:
            raise TokenizerError("No tokenizer to evaluate. Name one with --tokenizer.")
        return data, [], rivals
    size = request.vocab_size or (STARTER_VOCAB_SIZE if data.is_starter else None)
    chosen = [recipe.fastest(data.train.size) for recipe in recipes(size)]
    return data, [trained_once(data.train, r, request.out, r.algorithm) for r in chosen], rivals


def trained_once(corpus: Corpus, recipe: Recipe, out: Path, name: str) -> Tokenizer:
    """Train into `out`, unless the same text, recipe and code already did."""
    folder, stamp = out / "trained" / name, out / ".cache" / f"{name}.json"
    key = digest(corpus.fingerprint, recipe.settings(), code_hash(*TRAINING_CODE))
    try:
        last = json.loads(stamp.read_bytes())
        if last["key"] == key and (tokenizer := load(folder)).fingerprint == last["model"]:
            for message in last["notices"]:
                notify(message)
            return tokenizer
    except (OSError, ValueError, KeyError):
        pass  # absent or damaged: train again
    notices: list[str] = []
    with _collected(notices):
        run_recipe(corpus, recipe, name).save(folder)
    tokenizer = load(folder)
    write_file(stamp, to_json({"key": key, "model": tokenizer.fingerprint, "notices": notices}))
    return tokenizer


def _choose_baseline(asked: str | None, tokenizers: list[Tokenizer], trained: int) -> Tokenizer:
    """The one asked for, else Llama 4, else the first outside tokenizer, else plain BPE."""
    by_name = {tokenizer.name: tokenizer for tokenizer in tokenizers}
    if asked in by_name:
        return by_name[asked]
    if asked:
        own = [t for t in tokenizers[:trained] if t.recipe["settings"]["algorithm"] == asked]
        model = (own[0] if own else load(asked)).fingerprint
        if found := [tokenizer for tokenizer in tokenizers if tokenizer.fingerprint == model]:
            return found[0]
        raise SettingError(f"The baseline {asked!r} is not among: {', '.join(by_name)}.")
    outside = [tokenizer.name for tokenizer in tokenizers[trained:] if not tokenizer.recipe]
    preferred = ["llama4", *outside, "bpe_frequency", *by_name]
    return next(by_name[name] for name in preferred if name in by_name)


@dataclass(frozen=True)
class StoredTallies:
    """`tally`, kept on disk by what it was computed from."""

    folder: Path

    def __call__(
        self,
        tokenizer: Tokenizer,
        corpus: Corpus,
        language: str,
        metrics: Collection[str] = (),
        advance: Callable[[int], object] = int,
    ) -> Tallies:
        """All columns, whatever the `metrics`, so that one stored table serves every use."""
        inputs = tokenizer.fingerprint, text_fingerprint(corpus, language), language
        key = digest(*inputs, code_hash("tokenizer", "metrics"))
        paths = [self.folder / f"{key}-{part}.parquet" for part in ("documents", "counts")]
        try:
            found = Tallies(*(pl.read_parquet(path.read_bytes()) for path in paths))
            advance(corpus.sizes[language])
        except (OSError, pl.exceptions.PolarsError):
            found = tally(tokenizer, corpus, language, advance=advance)
            write_files(dict(zip(paths, map(to_parquet, vars(found).values()), strict=True)))
        return found


def _comparisons(
    tokenizers: list[Tokenizer],
    baseline: Tokenizer,
    tests: list[Corpus],
    results: pl.DataFrame,
    count: StoredTallies,
) -> pl.DataFrame:
    """Each tokenizer against the baseline, and each language's leader against its runner-up."""
    by_name = {tokenizer.name: tokenizer for tokenizer in tokenizers}
    scoring = Scoring(DEFAULT_METRICS)
    tables = [SCHEMA.to_frame()]
    for test in tests:
        tables += [paired(t, baseline, test, scoring, count) for t in tokenizers if t != baseline]
        fertility = results.filter(dataset=test.name, metric="fertility")
        for language in test.languages:
            ranked = leaderboard(fertility.filter(language=language)).drop_nulls("rank")
            leaders = [by_name[name] for name in ranked["tokenizer"].head(2)]
            if len(leaders) == 2 and leaders[1] != baseline:
                first, second = leaders
                tables.append(paired(first, second, test.select([language]), scoring, count))
    return pl.concat(tables)


def _details(
    tokenizers: list[Tokenizer], tests: list[Corpus], count: StoredTallies
) -> dict[str, pl.DataFrame]:
    tallies, counts = [], []
    for test in tests:
        for language in test.languages:
            for tokenizer in tokenizers:
                names = {"tokenizer": tokenizer.name, "dataset": test.name, "language": language}
                keys = [pl.lit(value).alias(key) for key, value in names.items()]
                found = count(tokenizer, test, language)
                tallies.append(
                    found.documents.with_columns(keys).select(*names, pl.exclude(*names))
                )
                counts.append(found.counts.with_columns(keys))
    return {"tallies": pl.concat(tallies), "token_counts": pl.concat(counts)}


def _examples(tokenizers: list[Tokenizer], tests: list[Corpus]) -> dict[str, dict[str, object]]:
    """For each language, the start of its median document as each tokenizer cuts it."""
    examples: dict[str, dict[str, object]] = {}
    for test in tests:
        for language in test.languages:
            texts = test.texts(language)
            if language in examples or texts.is_empty():
                continue
            median = texts[texts.str.len_bytes().arg_sort()[len(texts) // 2]]
            text = "".join(regex.findall(r"\X", median[:2000])[:EXAMPLE_GRAPHEMES])
            examples[language] = {
                t.name: [asdict(cluster) for cluster in clusters(t.tokens(text))]
                for t in tokenizers
            }
    return examples
