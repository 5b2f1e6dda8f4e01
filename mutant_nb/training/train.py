"""`train`: check the settings, then hand the text to the algorithm."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mutant_nb.corpus import overlap
from mutant_nb.corpus.corpus import Corpus, total_bytes
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.morphology import STARTER
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, notify
from mutant_nb.storage import PathLike
from mutant_nb.tokenizer.backend import Segmenter
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training.bpe import train_bpe
from mutant_nb.training.markov import train_patches
from mutant_nb.training.recipe import PATCHES, Recipe, make_recipe, read_recipe
from mutant_nb.training.rust_bpe import MAX_SYMBOLS
from mutant_nb.training.unigram import train_unigram


def train(
    corpus: Source,
    algorithm: str | Callable[..., float] | None = None,
    vocab_size: int | None = None,
    *,
    name: str | None = None,
    recipe: PathLike | None = None,
    **settings: Any,
) -> Tokenizer:
    """Train a tokenizer: by default `mutant`, with 32,768 tokens.

    `algorithm` is a name, or a merge score of your own: a function of a `PairStats`.
    `settings` are listed in docs/training.md. `recipe` is a TOML file of the same settings, which
    the arguments override.
    """
    plan, name = plan_training(
        recipe, settings | {"algorithm": algorithm, "vocab_size": vocab_size, "name": name}
    )
    return run_recipe(as_corpus(corpus), plan, name)


def plan_training(path: PathLike | None, settings: dict[str, Any]) -> tuple[Recipe, str]:
    """The checked recipe and the tokenizer's name, from a file and settings that override it."""
    merged = read_recipe(Path(path).expanduser()) if path else {}
    merged |= {key: value for key, value in settings.items() if value is not None}
    name = merged.pop("name", None)
    recipe = make_recipe(merged)
    check_tokenizer_name(name := recipe.algorithm if name is None else name)
    return recipe, name


def training_text(corpus: Corpus, recipe: Recipe) -> Corpus:
    """The part of a corpus that a recipe trains on."""
    if recipe.hold_out:
        corpus, _ = hold_out(corpus, recipe.hold_out)
    if recipe.languages:
        corpus = corpus.select(recipe.languages)
    if not corpus:
        raise CorpusError(f"{corpus.name}: no text to train on. Add some, or hold out less.")
    return corpus


def run_recipe(corpus: Corpus, recipe: Recipe, name: str) -> Tokenizer:
    corpus = training_text(corpus, recipe)
    recipe = recipe.changed(languages=tuple(corpus.languages), engine=_engine(corpus, recipe))
    record: dict[str, Any] = {"settings": recipe.settings(), "corpus_hash": corpus.fingerprint}
    record |= _provenance(recipe, name)
    backend: Segmenter
    if recipe.algorithm == PATCHES:
        backend = train_patches(corpus, recipe)
    else:
        algorithm = train_unigram if recipe.algorithm == "unigram_lm" else train_bpe
        model, facts = algorithm(corpus, recipe)
        backend = HuggingFaceBackend(model)
        if (reached := backend.vocab_size) < recipe.vocab_size:
            notify(
                f"{name} reached {reached:,} of the {recipe.vocab_size:,} tokens asked for: "
                "it finds no more to learn in this text. Add text, or ask for fewer."
            )
        record |= {"vocab_size_asked": recipe.vocab_size, "vocab_size_reached": reached} | facts
    overlap.remember(corpus)
    return Tokenizer(backend, name, record)


def _engine(corpus: Corpus, recipe: Recipe) -> str:
    """`auto` is a library's trainer wherever one can do the job."""
    if recipe.engine != "auto":
        return recipe.engine
    return recipe.engines[-1 if total_bytes(corpus.to_polars()["text"]) > MAX_SYMBOLS else 0]


def _provenance(recipe: Recipe, name: str) -> dict[str, Any]:
    """What shaped the tokenizer besides its settings and text. Nothing ever runs the source."""
    record: dict[str, Any] = {}
    if recipe.is_custom:
        try:
            record["score_source"] = inspect.getsource(recipe.score.function)
        except OSError:  # typed at a prompt
            record["score_source"] = None
    if lexicon := recipe.lexicon:
        words = Corpus({"words": lexicon.to_polars()["word"]}, lexicon.name)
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
