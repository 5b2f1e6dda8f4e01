"""What extending and pruning share: the weighted text, and the record of what was done."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Integral
from typing import Any

from mutant_nb.corpus import overlap
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, SettingError, check_name, notify
from mutant_nb.runtime.parallel import running_on
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training import memory
from mutant_nb.training.mix.parity import parity_shares
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import MAX_VOCAB_SIZE, make_recipe
from mutant_nb.training.train import curated

SETTINGS = ("languages", "curate", "mix", "temperature", "dev", "memory_gb")

#: From weighted text to the result, and facts for its recipe.
Fit = Callable[[Mix], tuple[Backend, dict[str, Any]]]


def checked_size(name: str, value: object) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not 0 < int(value) <= MAX_VOCAB_SIZE:  # type: ignore[call-overload]
        raise SettingError(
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
            raise CorpusError(f"{corpus.name}: no text to learn from. Add some.")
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
