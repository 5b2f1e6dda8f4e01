"""`train`: check the settings, choose and weight the text, and hand it to the algorithm."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mutant_nb.corpus.corpus import Corpus, corpus_of
from mutant_nb.corpus.curate import curate
from mutant_nb.corpus.datasets import record, records, remember, split_off
from mutant_nb.corpus.gold import STARTER
from mutant_nb.corpus.read import Source, as_training_text
from mutant_nb.corpus.starter import usual_characters
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, write_file
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.parallel import in_background, result_of, running_on
from mutant_nb.tokenizer.control import reserved_names
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.patches import PatchBackend, surprising_contexts
from mutant_nb.tokenizer.segmenter import Added, Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training.bpe import train_boundless, train_bpe
from mutant_nb.training.libraries import train_unigram
from mutant_nb.training.mix import (
    Mix,
    Trained,
    align,
    check_budgets,
    estimated_gb,
    fitted_sample,
    parity_shares,
)
from mutant_nb.training.recipe import ALGORITHMS, Recipe, make_recipe, migrated, read_recipe

Trainer = Callable[[Mix, Recipe], Trained]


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
        return run_recipe(as_training_text(corpus), plan, name)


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
    return needed_memory(as_training_text(corpus), recipe)


def needed_memory(corpus: Corpus, recipe: Recipe) -> float:
    size = corpus.select(recipe.languages or corpus.languages).size
    return estimated_gb(size, recipe.with_engine(size).memory_costs)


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


def run_recipe(corpus: Corpus, recipe: Recipe, name: str, reuse_stage_1: bool = False) -> Tokenizer:
    """With `reuse_stage_1`, a BPE's first stage goes through the cache, as in a sweep."""
    text = training_text(corpus, recipe)
    recipe = _planned(text, recipe)
    facts, others = _provenance(recipe, name), tuning_text(recipe)
    if recipe.hold_out:
        others.append(record(corpus.select(text.languages)) | {"split": True})
    trainer = partial(_run_algorithm, reuse_stage_1=reuse_stage_1)
    recipe, trained, texts = fit(text, recipe, trainer, others)
    if trained.sampled:
        done = ", ".join(f"{what} {value:,}" for what, value in trained.sampled.items())
        notify(f"The text was sampled ({done}). The recipe records how, under 'sample'.")
    if isinstance(model := trained.model, Backend):
        if (reached := model.vocab_size) < recipe.vocab_size:
            notify(
                f"{name} reached {reached:,} of the {recipe.vocab_size:,} tokens asked for: "
                "it finds no more to learn in this text. Add text, or ask for fewer."
            )
        filling = reserved_names(recipe.reserved, -reached % recipe.multiple_of)
        control = [*recipe.control_tokens, *filling]
        model = model.with_added([Added(token, None, {"special": True}) for token in control])
        facts |= {"vocab_size_asked": recipe.vocab_size, "vocab_size_reached": reached}
    return Tokenizer(model, name, {"settings": recipe.settings()} | texts | facts | trained.facts)


def tuning_text(recipe: Recipe) -> list[Mapping[str, Any]]:
    """The record of the text that the mix is tuned on, if any. It shapes the tokenizer too."""
    return [remember(recipe.dev)] if recipe.dev else []


def fit(
    text: Corpus, recipe: Recipe, trainer: Trainer, others: Sequence[Mapping[str, Any]]
) -> tuple[Recipe, Trained, dict[str, Any]]:
    """The one way from text to a model, for `train`, `extend` and `prune`: curate, weight, learn.

    Returns the recipe with its tuned mix and its sample, so that it repeats this run anywhere; what
    the trainer made; and the record of the text, with those of the `others` that shaped the model.
    """
    options = recipe.curate if isinstance(recipe.curate, Mapping) else {}
    sample = fitted_sample(recipe.sample, recipe.memory_limit, recipe.memory_costs)
    mix = Mix(curate(text, **options)[0] if recipe.curate else text, sample)
    check_budgets(mix, recipe.budgets)
    text.fingerprint  # noqa: B018 - both threads need the documents' hashes, which this keeps
    remembered = in_background(partial(remember, text))  # merging leaves all cores but one idle
    facts: dict[str, Any] = {}
    if recipe.mix == "parity":
        facts["mix_tuned"] = {"for": "parity", "dev_hash": recipe.dev and recipe.dev.fingerprint}
        plain, in_passages = _stand_in(recipe), recipe.trainer_version > 1
        shares = parity_shares(mix, recipe.dev, in_passages, lambda tried: trainer(tried, plain))
        recipe = replace(recipe, mix=shares, dev=None)
    mix = mix.weighted(recipe.mix, recipe.temperature)
    if recipe.budgets:
        trained, shares_reached = align(mix, recipe.budgets, lambda tried: trainer(tried, recipe))
        facts |= shares_reached
    else:
        trained = trainer(mix, recipe)
    if trained.sampled:
        recipe, facts["sampled"] = replace(recipe, sample=sample), trained.sampled
    held = {code: unit for other in others for code, unit in other.get("held_out", {}).items()}
    if held := held | {code: text.split[code] for code in text.languages if code in text.split}:
        facts["held_out"] = held
    earlier = [found for other in others for found in records(other)]
    texts = result_of(remembered) | ({"other_texts": earlier} if earlier else {})
    return recipe, replace(trained, facts=trained.facts | facts), texts


def _stand_in(recipe: Recipe) -> Recipe:
    """To tune a mix, plain BPE stands in for the algorithm: it is quicker, and ranks alike."""
    shared = ("vocab_size", "pretokenizer", "normalizer", "single_digits", "portable")
    plain = {"algorithm": "bpe_frequency", "engine": "numba", "min_count": 1}
    return make_recipe(plain | {key: getattr(recipe, key) for key in shared})


def _run_algorithm(mix: Mix, recipe: Recipe, reuse_stage_1: bool) -> Trained:
    match recipe.algorithm.kind:
        case "shortest_path":
            from mutant_nb.training.fewest_tokens import train_fewest_tokens  # loads Numba

            return train_fewest_tokens(mix, recipe)
        case "merging":
            return train_bpe(mix, recipe, reuse_stage_1)
        case "boundless":
            return train_boundless(mix, recipe)
        case "unigram":
            return train_unigram(mix, recipe)
        case "patches":
            contexts = surprising_contexts(
                mix.corpus, recipe.order, recipe.smoothing, recipe.threshold, recipe.min_count
            )
            return Trained(
                PatchBackend(*contexts, recipe.order, recipe.min_length, recipe.max_length)
            )


def _planned(corpus: Corpus, asked: Recipe) -> Recipe:
    """The recipe with what the text decides. Says, before any work, what the user may change."""
    recipe = replace(asked.with_engine(corpus.size), languages=tuple(corpus.languages))
    if recipe.has("alphabet") and recipe.alphabet is None:
        recipe = replace(recipe, alphabet=usual_characters(corpus.sizes, recipe.to_learn))
    needed, limit = estimated_gb(corpus.size, recipe.memory_costs), recipe.memory_limit
    if needed > limit and recipe.algorithm.has_vocabulary:
        notify(
            f"All of this text would take about {needed:,.1f} GB and the limit is {limit:.1f} "
            "(memory_gb), so it will be sampled as far as need be."
        )
    return recipe


def _provenance(recipe: Recipe, name: str) -> dict[str, Any]:
    """What shaped the tokenizer besides its settings and text. Nothing ever runs the source."""
    facts: dict[str, Any] = {"curation_version": 2} if recipe.curate else {}
    if recipe.is_custom:
        try:
            facts["score_source"] = inspect.getsource(recipe.score.function)
        except OSError:  # typed at a prompt
            facts["score_source"] = None
    if lexicon := recipe.lexicon:
        words = corpus_of({"words": lexicon.to_polars()["word"]}, lexicon.name)
        remember(words)
        facts["lexicon"] = {
            "name": lexicon.name,
            "words": len(lexicon),
            "hash": lexicon.fingerprint,
            "words_hash": words.fingerprint,
        }
        if lexicon.name == STARTER:
            notify(f"{name} uses the small model-labelled lexicon. For real work, pass lexicon=.")
    return facts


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
