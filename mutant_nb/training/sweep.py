"""`sweep`: train and evaluate a table of variants, and train none of them twice."""

import json
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import remember
from mutant_nb.corpus.read import Source, as_corpus, as_training_text
from mutant_nb.errors import InputError, TrainingError, collected_notices, notify
from mutant_nb.metrics.definitions import Chosen, choose
from mutant_nb.metrics.evaluate import metrics_for, score_tests
from mutant_nb.metrics.intervals import Bootstrap
from mutant_nb.metrics.tally import Tests, as_tests
from mutant_nb.results import SCHEMA
from mutant_nb.runtime import cache
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.children import Scratch, run_measured
from mutant_nb.runtime.files import PathLike, digest, file_name, to_json
from mutant_nb.runtime.parallel import running_on
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.tables import GuardedTable
from mutant_nb.tokenizer.formats.vocabularies import parse_model
from mutant_nb.tokenizer.load import distinct_names, load, load_all
from mutant_nb.tokenizer.save import claim_folder, names_a_file, source_paths
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.recipe import ALGORITHMS, Recipe, shared_settings
from mutant_nb.training.train import plan_training, run_recipe, training_text

#: The parts of the package that decide what is trained.
TRAINING_CODE = ("corpus", "tokenizer", "training")
_NAME = {"tokenizer": pl.String}
_COST = {"seconds": pl.Float64, "peak_megabytes": pl.Int64}


@public
def sweep(
    corpus: Source,
    test: Tests,
    variants: Mapping[str, Any] | pl.DataFrame,
    *,
    baseline: object = None,
    metrics: Chosen | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    timed: bool = False,
    resampled: bool = False,
    executor: Executor | None = None,
    **settings: Any,
) -> pl.DataFrame:
    """Train and evaluate several variants. Finished work is reused, so a rerun is quick.

    Args:
        corpus: The training text, as `read_corpus` takes it.
        test: The test text, as `read_corpus` takes it; or a `Gold` list of words; or a list of
            those.
        variants: A dictionary from each name to its settings of `train`, or a DataFrame with a
            column `name`. A variant may have a `corpus` of its own, or be anything that `load`
            takes.
        baseline: The name of a variant, or another tokenizer, to measure `nsl` against.
        metrics: The names of the metrics, such as "fertility"; `{name: Metric}` for your own; or a
            list of both. The default is all that apply.
        out: A folder. Each tokenizer is saved in its `trained/`.
        overwrite: Also replace files that mutant-nb did not write, or that have changed.
        timed: Train each variant in a fresh process, and add `seconds` and `peak_megabytes`.
        resampled: Also keep each row's `title`, `better` and `unit`, which a notebook needs to
            average the figures and to pair them.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        settings: Settings of `train`. They go to every variant whose algorithm has them.

    Returns:
        A results table, with the `vocab_size` that each variant reached.

    Example:
        >>> variants = {"plain": "bpe_frequency", "ours": {"algorithm": "fewest_tokens"}}
        >>> results = mn.sweep("sample/train", "sample/test", variants, vocab_size=8_192)
        >>> mn.leaderboard(results)
    """
    asked, plans = choose(metrics), _plans(variants, settings)
    made = {name: plan for name, (plan, _) in plans.items() if isinstance(plan, Tokenizer)}
    recipes = {name: plan for name, (plan, _) in plans.items() if isinstance(plan, Recipe)}
    folders = {name: _folder(out, name) for name in recipes} if out else {}
    sources = [baseline, *(variants.values() if isinstance(variants, Mapping) else ())]
    texts = [corpus, test, *(own for _, own in plans.values())]
    for folder in folders.values():
        claim_folder(folder, overwrite, [*texts, *map(source_paths, sources)])
    named = isinstance(baseline, str) and baseline in plans
    outside = [] if named or baseline is None else load_all([baseline], plans, skip=False)
    text, tests = as_training_text(corpus), as_tests(test)
    metrics_for(tests, baseline, asked)
    costs = {}
    with running_on(executor):
        with progress("Training", len(recipes), "variant") as bar:
            # The longest stage 1 goes first, so that the others can be cut from it.
            for name in sorted(recipes, key=lambda name: -recipes[name].stage_1_size):
                own = text if plans[name][1] is None else as_corpus(plans[name][1])
                made[name], costs[name] = trained_once(own, recipes[name], name, timed)
                if folders:
                    made[name].save(folders[name], overwrite=overwrite)
                bar.update()
        everyone = distinct_names([*map(made.__getitem__, plans), *outside])
        reference = everyone[-1] if outside else made[str(baseline)] if named else None
        ours = everyone[: len(plans)]
        scores = score_tests(ours, tests, reference, asked, Bootstrap(), cached=True)
    cache.trim()
    facts = [
        {"tokenizer": t.name, **costs.get(name, {})} for name, t in zip(plans, ours, strict=True)
    ]
    table = pl.DataFrame(facts, _NAME | _COST if timed else _NAME)
    scores = scores if resampled else scores.select(SCHEMA.names())
    return GuardedTable(scores.join(table, "tokenizer", maintain_order="left"))


def _folder(out: PathLike, name: str) -> Path:
    is_plain = re.fullmatch(r"\w[\w ,.+-]{0,60}\w", name) and not names_a_file(Path(name))
    return Path(out).expanduser() / "trained" / (name if is_plain else file_name(name))


def _plans(variants: Any, shared: dict[str, Any]) -> dict[str, tuple[Recipe | Tokenizer, Any]]:
    """Each variant's checked recipe or its tokenizer, with any text of its own."""
    if isinstance(variants, pl.DataFrame) and "name" in variants.columns:
        if variants["name"].is_duplicated().any():
            raise InputError("Two variants have the same name. Give each its own.")
        variants = {row.pop("name"): row for row in variants.rows(named=True)}
    if not isinstance(variants, Mapping) or not variants:
        raise InputError('Give variants as in {"small": {"vocab_size": 8192}}, with at least one.')
    plans: dict[str, tuple[Recipe | Tokenizer, Any]] = {}
    for name, variant in variants.items():
        try:
            if isinstance(variant, str) and variant in ALGORITHMS:
                variant = {"algorithm": variant}
            if not isinstance(variant, Mapping):
                plans[name] = load(variant, name=name), None
                continue
            own = {key: value for key, value in variant.items() if value is not None}
            usual = {"algorithm": None} | shared | {key: own[key] for key in {"algorithm"} & {*own}}
            given = shared_settings(**usual) | own | {"name": name}
            text, path = given.pop("corpus", None), given.pop("recipe", None)
            plans[name] = plan_training(path, given)[0], text
        except InputError as error:
            raise type(error)(f"Variant {name!r}: {error}") from None
    return plans


def trained_once(
    corpus: Corpus, recipe: Recipe, name: str, timed: bool = False
) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer, through the cache; and if `timed`, the cost of training it alone."""
    inputs = [given and given.fingerprint for given in (corpus, recipe.lexicon, recipe.dev)]
    key = digest(
        cache.code_hash(*TRAINING_CODE), inputs, recipe.settings(), recipe.memory_gb, name, timed
    )
    with collected_notices():
        if recipe.is_custom:  # a notebook's function can be neither hashed nor sent to a process
            start = time.perf_counter()
            files = _files(corpus, recipe, name)
            files["cost"] = to_json({"seconds": time.perf_counter() - start}).encode()
        elif timed:
            files = dict(cache.once(key, lambda: _in_a_fresh_process(corpus, recipe, name)))
        else:
            files = dict(cache.once(key, lambda: _files(corpus, recipe, name, reuse_stage_1=True)))
        facts = json.loads(files["facts"])
        for message in facts["notices"]:
            notify(message)
    remember(training_text(corpus, recipe))  # the cache may have lost only that
    model = parse_model(cache.cached("work", key), files["model"])
    return Tokenizer(model, name, facts["recipe"]), json.loads(files.get("cost", "{}"))


def _files(
    corpus: Corpus, recipe: Recipe, name: str, reuse_stage_1: bool = False
) -> dict[str, bytes]:
    with collected_notices() as notices:
        tokenizer = run_recipe(corpus, recipe, name, reuse_stage_1)
    [model] = tokenizer.segmenter.files().values()
    facts = {"recipe": tokenizer.recipe, "notices": notices}
    return {"model": model, "facts": to_json(facts).encode()}


def _in_a_fresh_process(corpus: Corpus, recipe: Recipe, name: str) -> dict[str, bytes]:
    with closing(Scratch()) as scratch:
        (job := scratch.folder / "job").write_bytes(pickle.dumps((corpus, recipe, name)))
        try:
            run = run_measured([sys.executable, "-P", "-m", __name__, str(job)])
        except subprocess.CalledProcessError as error:
            raise TrainingError(f"{name} failed: {error.stderr[-400:]}") from None
        cost = {"seconds": run.seconds, "peak_megabytes": run.megabytes}
        return {**pickle.loads(job.read_bytes()), "cost": to_json(cost).encode()}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(_files(*pickle.loads(path.read_bytes()))))
