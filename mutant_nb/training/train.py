"""`train`: check the settings, then hand the text to the algorithm."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mutant_nb.corpus import overlap
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, notify
from mutant_nb.storage import PathLike
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training.bpe import train_bpe
from mutant_nb.training.recipe import Recipe, make_recipe, read_recipe
from mutant_nb.training.unigram import train_unigram


def train(
    corpus: Source,
    algorithm: str | None = None,
    vocab_size: int | None = None,
    *,
    name: str | None = None,
    recipe: PathLike | None = None,
    **settings: Any,
) -> Tokenizer:
    """Train a tokenizer: by default `mutant`, with 32,768 tokens.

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
    algorithm = train_unigram if recipe.algorithm == "unigram_lm" else train_bpe
    model, facts = algorithm(corpus, recipe)
    backend = HuggingFaceBackend(model)
    if backend.vocab_size < recipe.vocab_size:
        notify(
            f"{name} reached {backend.vocab_size:,} of the {recipe.vocab_size:,} tokens asked for: "
            "the text has no more to learn. Add text, or ask for fewer."
        )
    overlap.remember(corpus)
    record = {
        "settings": replace(recipe, languages=tuple(corpus.languages)).settings(),
        "corpus_hash": corpus.fingerprint,
        "vocab_size_asked": recipe.vocab_size,
        "vocab_size_reached": backend.vocab_size,
    }
    return Tokenizer(backend, name, record | facts)
