"""`train`: check the settings, then hand the text to the algorithm."""

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from mutant_nb.corpus import datasets as overlap
from mutant_nb.corpus.corpus import Corpus, corpus_of, streamed
from mutant_nb.corpus.curate import curate
from mutant_nb.corpus.datasets import split_off
from mutant_nb.corpus.gold import STARTER
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.starter import usual_characters
from mutant_nb.errors import InputError, check_name, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, write_file
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.parallel import in_background, result_of, running_on
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer import control
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.patches import PatchBackend, byte_contexts
from mutant_nb.tokenizer.segmenter import Added, Backend, Segmenter
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training import mix as memory
from mutant_nb.training.algorithms import ALGORITHMS
from mutant_nb.training.bpe import train_boundless, train_bpe
from mutant_nb.training.merges import Trained
from mutant_nb.training.mix import Mix, align, check_budgets, parity_shares
from mutant_nb.training.recipe import (
    MAX_VOCAB_SIZE,
    SMALL_BYTES,
    Recipe,
    make_recipe,
    migrated,
    read_recipe,
)
from mutant_nb.training.scores import bpe_frequency
from mutant_nb.training.unigram import train_unigram


@public
def train(
    corpus: Source,
    algorithm: str | Callable[..., float] | None = None,
    vocab_size: int | None = None,
    *,
    name: str | None = None,
    recipe: PathLike | None = None,
    executor: Executor | None = None,
    **settings: Any,
) -> Tokenizer:
    """Train a tokenizer. The same text and settings always give the same one.

    Args:
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        algorithm: A name such as "fewest_tokens" (the default), "mutant_plus", "mutant" or
            "bpe_frequency"; there are eighteen. It may also be a merge score of your own, which is
            a function of a `PairStats`.
        vocab_size: The number of tokens, with the 256 bytes and any control tokens. The default is
            32,768. If the text cannot fill it, a notice gives the size reached.
        name: Its name in results. The default is the algorithm's.
        recipe: A TOML file of these arguments and settings. Those that you pass override it.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        settings: Any of those below. Some algorithms have more, such as `beta`, and a misspelt one
            is an error that names the nearest.

    Settings:
        pretokenizer: How text is cut before learning: "words" (the default of `fewest_tokens` and
            `mutant_plus`), "llama4" (that of the rest), "indic", "gpt2", "whitespace",
            "space_prefix", or "regex:" and your own pattern.
        normalizer: "none" (the default), "nfc", "nfd" or "nfkc". Any but "none" changes text.
        min_count: Learn no token that the text holds fewer times than this. The default is 2, so
            that a name or a secret that occurs once does not become a token.
        alphabet: For `fewest_tokens` and `mutant_plus`, the characters that get a token even if
            the text lacks them. The default is the usual ones of the text's languages.
        single_digits: Make each digit a token of its own.
        transition: For `mutant` and `super_bpe`, the share of the vocabulary at which multi-word
            tokens start. The default is 0.9.
        max_words: The most words in a token, for an algorithm that joins words. The default is 4.
        languages: Train on these only.
        hold_out: Leave out a tenth of the text of these languages.
        curate: True, or a dictionary of the options of `curate`, to clean the text first.
        mix: How the languages are weighted: "proportional" (the default), "temperature", "parity",
            or shares such as `{"hi": 0.3}`.
        temperature: For the mix "temperature". The default is 2, and a higher one is more even.
        dev: Parallel text to tune the mix "parity" on.
        budgets: Shares of the vocabulary by script, such as `{"Latin": 0.3, "Tamil": 0.7}`.
        special_tokens: Control tokens, as a list or by role, such as `{"eos": "</s>"}`.
        chat_template: "chatml", or your own Jinja text.
        reserved: The number of control tokens to keep for later.
        multiple_of: Round `vocab_size` up to a multiple of this.
        portable: Make a BPE that tiktoken and llama.cpp run, or a Unigram model that SentencePiece
            runs. If you name no algorithm, it is then "bpe_frequency".
        lexicon: For `morpheme_bpe`, words and their morphs, as a path or from `read_morphology`.
        engine: "auto", or the trainer to use: "tokenizers", "sentencepiece" or "numba".
        memory_gb: Sample the text if it would take more memory than this. The default is three
            quarters of the machine's.
        sample: How an earlier run sampled the text, from its recipe.
        trainer_version: 1 repeats the method of a recipe in format 1 or 2. The default is 2.

    Returns:
        A `Tokenizer`.

    Example:
        >>> mn.train("sample/train", vocab_size=1000, name="ours")
        <Tokenizer 'ours': 1,000 tokens>
    """
    plan, name = plan_training(
        recipe, settings | {"algorithm": algorithm, "vocab_size": vocab_size, "name": name}
    )
    with running_on(executor):
        return run_recipe(as_corpus(corpus), plan, name)


@public
def estimate_memory(corpus: Source, algorithm: str | None = None, **settings: Any) -> float:
    """Estimate the memory that `train` would take on all of a text, with nothing sampled.

    Args:
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        algorithm: The name of an algorithm. The default is "fewest_tokens".
        settings: Any settings of `train`.

    Returns:
        Gigabytes.

    Example:
        >>> mn.estimate_memory("sample/train", "mutant_plus")
    """
    recipe, _ = plan_training(settings.pop("recipe", None), settings | {"algorithm": algorithm})
    return needed_memory(as_corpus(corpus), recipe)


def needed_memory(corpus: Corpus, recipe: Recipe) -> float:
    size = corpus.select(recipe.languages or corpus.languages).size
    return memory.estimate(size, recipe.with_engine(size).memory_costs)


def plan_training(path: PathLike | None, settings: dict[str, Any]) -> tuple[Recipe, str]:
    """The checked recipe and the tokenizer's name, from a file and settings that override it."""
    given = {key: value for key, value in settings.items() if value is not None}
    merged = read_recipe(Path(path).expanduser(), given) if path else given
    name = merged.pop("name", None)
    recipe = make_recipe(merged)
    check_tokenizer_name(name := recipe.name if name is None else name)
    return recipe, name


def training_text(corpus: Corpus, recipe: Recipe) -> Corpus:
    """The part of a corpus that a recipe trains on."""
    if recipe.hold_out:
        corpus, _ = split_off(corpus, recipe.hold_out, recipe.trainer_version > 1)
    if recipe.languages:
        corpus = corpus.select(recipe.languages)
    if not corpus:
        raise InputError(f"{corpus.name}: no text to train on. Add some, or hold out less.")
    return corpus


def curated(corpus: Corpus, recipe: Recipe) -> Corpus:
    options = recipe.curate if isinstance(recipe.curate, Mapping) else {}
    return curate(corpus, **options)[0] if recipe.curate else corpus


def run_recipe(
    corpus: Corpus, recipe: Recipe, name: str, shares_stage_1: bool = False
) -> Tokenizer:
    whole, corpus = corpus, training_text(corpus, recipe)
    recipe = _planned(corpus, recipe)
    record = _provenance(recipe, name)
    text = curated(corpus, recipe)
    others = [overlap.remember(recipe.dev)] if recipe.dev and recipe.mix == "parity" else []
    if recipe.hold_out:
        others.append(overlap.record(whole.select(corpus.languages)) | {"split": True})
    remembered = cache(partial(in_background, partial(overlap.remember, corpus)))
    recipe, backend, facts = _train_mixed(text, recipe, remembered, shares_stage_1)
    if isinstance(backend, Backend):
        if (reached := backend.vocab_size) < recipe.vocab_size:
            notify(
                f"{name} reached {reached:,} of the {recipe.vocab_size:,} tokens asked for: "
                "it finds no more to learn in this text. Add text, or ask for fewer."
            )
        filling = -reached % recipe.multiple_of
        names = [*recipe.control_tokens, *control.reserved_names(recipe.reserved, filling)]
        backend = backend.with_added([Added(name, None, {"special": True}) for name in names])
        record |= {"vocab_size_asked": recipe.vocab_size, "vocab_size_reached": reached} | facts
    result_of(remembered())
    stored = {"settings": recipe.settings()} | overlap.record(corpus, *others)
    return Tokenizer(backend, name, stored | record)


def _train_mixed(
    corpus: Corpus, recipe: Recipe, meanwhile: Callable[[], object], shares_stage_1: bool
) -> tuple[Recipe, Segmenter, dict[str, Any]]:
    """Weight the text and train. A tuned mix goes into the recipe, which then needs no dev set."""
    facts: dict[str, Any] = {}
    by_frequency = recipe.score.function is bpe_frequency
    sample = memory.fitted(recipe.sample, recipe.memory_limit, recipe.memory_costs)
    is_compiled = recipe.engine == "numba"
    mix = Mix(
        corpus,
        recipe.normalizer,
        by_frequency and is_compiled,
        sample=sample,
        meanwhile=meanwhile,
        shares_stage_1=shares_stage_1,
        compiled=is_compiled or corpus.size > SMALL_BYTES,
    )
    check_budgets(mix, recipe.budgets)
    if recipe.mix == "parity":
        # Stage 1 alone stands in for the algorithm: it is quicker, and ranks languages alike.
        shared = "vocab_size pretokenizer normalizer single_digits portable".split()
        plain = make_recipe(
            {"algorithm": "bpe_frequency", "engine": "numba", "min_count": 1}
            | {key: getattr(recipe, key) for key in shared}
        )
        facts["mix_tuned"] = {"for": "parity", "dev_hash": recipe.dev and recipe.dev.fingerprint}
        shares = parity_shares(
            replace(mix, any_unit=True),
            recipe.dev,
            recipe.trainer_version > 1,
            lambda m: _fit(m, plain)[0],
        )
        recipe = replace(recipe, mix=shares, dev=None)
    mix = mix.weighted(recipe.mix, recipe.temperature)
    backend: Segmenter
    if recipe.budgets:

        def fit(weighted: Mix) -> tuple[tuple[Backend, dict[str, Any]], list[bytes]]:
            backend, found = _fit(weighted, recipe)
            return (backend, found), backend.token_bytes

        (backend, found), mix, facts["script_shares"] = align(mix, recipe.budgets, fit)
        facts["script_weights"] = dict(mix.by_script)
    else:
        backend, found = _learn(mix, recipe)
    if mix.thinning:
        recipe, facts["sampled"] = replace(recipe, sample=sample), mix.thinning
        done = ", ".join(f"{what} {value:,}" for what, value in mix.thinning.items())
        notify(f"The text was sampled ({done}). The recipe records how, under 'sample'.")
    return recipe, backend, found | facts


def _learn(mix: Mix, recipe: Recipe) -> Trained:
    if (kind := recipe.algorithm.kind) == "pruning":
        from mutant_nb.training.fewest_tokens import train_pruned  # loads Numba

        return train_pruned(mix, recipe)
    trainers = {"merging": train_bpe, "boundless": train_boundless, "unigram": train_unigram}
    return trainers.get(kind, train_patches)(mix, recipe)


def _fit(mix: Mix, recipe: Recipe) -> tuple[Backend, dict[str, Any]]:
    """For mixes and budgets, which only an algorithm with a vocabulary takes."""
    return cast(tuple[Backend, dict[str, Any]], _learn(mix, recipe))


@public
def save_recipe(tokenizer: object, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the TOML recipe that makes a tokenizer again, byte for byte, from the same text.

    A lexicon of your own is named only by its hash, so pass the same `lexicon` to `train`.

    Args:
        tokenizer: A tokenizer that `train` made with a named algorithm, or its name or folder.
        path: The file to write. A recipe that was saved there is replaced.
        overwrite: Also replace files that mutant-nb did not write, or that have changed.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> mn.save_recipe(ours, "ours.toml")
        >>> mn.train("sample/train", recipe="ours.toml").fingerprint == ours.fingerprint
        True
    """
    tokenizer = load(tokenizer)
    settings = tokenizer.recipe.get("settings", {})
    if settings.get("algorithm") not in ALGORITHMS:
        raise InputError(
            f"{tokenizer.name} was not trained by a named algorithm, so has no recipe."
        )
    lexicon = tokenizer.recipe.get("lexicon", {})
    own = {"lexicon_hash": lexicon["hash"]} if lexicon.get("name", STARTER) != STARTER else {}
    version = 3 if "trainer_version" in settings else tokenizer.recipe.get("curation_version", 1)
    recipe, path = make_recipe(migrated(settings, version)), Path(path).expanduser()
    with writing(path.parent, "recipe", overwrite) as draft:
        write_file(draft / path.name, recipe.to_toml(tokenizer.name, **own))


def _planned(corpus: Corpus, asked: Recipe) -> Recipe:
    """The recipe with what the text decides. Says, before any work, what the user may change."""
    recipe = replace(asked.with_engine(corpus.size), languages=tuple(corpus.languages))
    if recipe.has("alphabet") and recipe.alphabet is None:
        recipe = replace(recipe, alphabet=usual_characters(corpus.sizes, recipe.room))
    needed, limit = memory.estimate(corpus.size, recipe.memory_costs), recipe.memory_limit
    if needed > limit and recipe.algorithm.has_vocabulary:
        notify(
            f"All of this text would take about {needed:,.1f} GB and the limit is {limit:.1f} "
            "(memory_gb), so it will be sampled as far as need be."
        )
    return recipe


def _provenance(recipe: Recipe, name: str) -> dict[str, Any]:
    """What shaped the tokenizer besides its settings and text. Nothing ever runs the source."""
    record: dict[str, Any] = {"curation_version": 2} if recipe.curate else {}
    if recipe.is_custom:
        try:
            record["score_source"] = inspect.getsource(recipe.score.function)
        except OSError:  # typed at a prompt
            record["score_source"] = None
    if lexicon := recipe.lexicon:
        words = corpus_of({"words": lexicon.to_polars()["word"]}, lexicon.name)
        overlap.remember(words)
        record["lexicon"] = {
            "name": lexicon.name,
            "words": len(lexicon),
            "hash": lexicon.fingerprint,
            "words_hash": words.fingerprint,
        }
        if lexicon.name == STARTER:
            notify(f"{name} uses the small model-labelled lexicon. For real work, pass lexicon=.")
    return record


# `entropy_patches`: fit the byte model whose surprise decides where a patch starts.


def train_patches(mix: Mix, recipe: Recipe) -> Trained:
    corpus, count = mix.corpus, pl.col("count")
    parts: list[pl.DataFrame] = []
    with progress("Counting bytes", corpus.size, "B") as bar:
        for batch in streamed(corpus):
            data, contexts = byte_contexts(batch, recipe.order)
            keys = np.concatenate([(c << 8 | data)[c > 0] for c in contexts])
            parts.append(pl.Series("key", keys).value_counts().cast(pl.Int64))
            if len(parts) > 32:
                parts = [pl.concat(parts).group_by("key").agg(count.sum())]
            bar.update(len(data))
    seen = pl.concat(parts).group_by("key").agg(count.sum()).sort("key")

    smoothing = recipe.smoothing
    total = count.sum() + 256 * smoothing
    p, unseen = (count + smoothing) / total, smoothing / total
    entropy = -(p * p.log(2)).sum() - (256 - pl.len()) * unseen * unseen.log(2)
    model = seen.group_by(context=pl.col("key") // 256).agg(count.sum(), bits=entropy)
    # The stored contexts chain into text, so the rare ones would give away a password.
    is_empty = pl.col("context") == 1
    model = model.filter((count >= recipe.min_count) | is_empty).sort("context")
    return PatchBackend(
        model["context"].to_numpy(),
        (model["bits"] > recipe.threshold).to_numpy(),
        recipe.order,
        recipe.min_length,
        recipe.max_length,
    ), {}


# What extending and pruning share: the weighted text, and the record of what was done.


SETTINGS = ("languages", "curate", "mix", "temperature", "dev", "memory_gb")

#: From weighted text to the result, and facts for its recipe.
Fit = Callable[[Mix], tuple[Backend, dict[str, Any]]]


def checked_size(name: str, value: object) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not 0 < int(value) <= MAX_VOCAB_SIZE:  # type: ignore[call-overload]
        raise InputError(
            f"{name} must be a whole number from 1 to {MAX_VOCAB_SIZE:,}; got {value!r}."
        )
    return int(value)  # type: ignore[call-overload, no-any-return]


def run(
    base: Tokenizer,
    config: Config,
    source: Source,
    fit: Fit,
    name: str,
    own: dict[str, Any],
    settings: dict[str, Any],
    executor: Executor | None,
) -> Tokenizer:
    """`own` are the job's settings, and `settings` those of its text, as `train` has them."""
    check_tokenizer_name(name)
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given:
        check_name(f"setting for {own['algorithm']}", key, [*own, *SETTINGS][1:])
    recipe = make_recipe(given)
    with running_on(executor):
        corpus = as_corpus(source)
        if not (corpus := corpus.select(recipe.languages or corpus.languages)):
            raise InputError(f"{corpus.name}: no text to learn from. Add some.")
        sample = memory.fitted(recipe.sample, recipe.memory_limit, memory.ENGINE_COSTS["numba"])
        mix = Mix(curated(corpus, recipe), "none", any_unit=True, sample=sample)
        earlier = [base.recipe]
        if recipe.mix == "parity":
            earlier += [overlap.remember(recipe.dev)] if recipe.dev else []
            recipe = replace(recipe, mix=parity_shares(mix, recipe.dev, True, lambda m: fit(m)[0]))
        backend, facts = fit(mix.weighted(recipe.mix, recipe.temperature))
        overlap.remember(corpus)
    text = {key: value for key, value in recipe.settings().items() if key in SETTINGS}
    record: dict[str, Any] = {
        "settings": own | text | {"languages": corpus.languages},
        **overlap.record(corpus, *earlier),
        "base": {"name": base.name, "hash": base.fingerprint},
    }
    if mix.thinning:
        record["sampled"] = mix.thinning
        notify(f"To stay within memory_gb, {name} learned from a sample of the rarer words.")
    return Tokenizer(backend, name, record | facts, config)
