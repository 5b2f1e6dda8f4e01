"""From the settings that a user gives to a recipe, checked before any work starts."""

import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from types import FunctionType
from typing import Any

import regex

from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.morphology import read_morphology
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.errors import SettingError, check_name
from mutant_nb.tokenizer import assemble, control
from mutant_nb.tokenizer.patterns import REGEX, make_rule
from mutant_nb.training.algorithms import ALGORITHMS, by_score
from mutant_nb.training.mix.settings import DATA_SETTINGS, make_data_settings
from mutant_nb.training.recipe import OPTIONAL, Algorithm, Recipe
from mutant_nb.training.scores import Score, fields_read

# Stage 2 writes each token as a code point from U+10000, of which there are just over a million.
MAX_VOCAB_SIZE = 1_000_000
_USUAL = ALGORITHMS["mutant"].settings
_FIELDS = [name for name in _USUAL if name not in OPTIONAL]  # of a recipe


def make_recipe(settings: Mapping[str, Any]) -> Recipe:
    given = {key: value for key, value in settings.items() if value is not None}
    name, algorithm = find_algorithm(given.pop("algorithm", "mutant"))
    valid = _valid_settings(algorithm)
    for key in (key for key in given if key not in valid):
        if key in (option.name for option in fields(ReadOptions)):
            raise SettingError(f"{key} is an option of read_corpus. Read the text with that first.")
        if owners := [other for other in ALGORITHMS if key in ALGORITHMS[other].settings]:
            others = ", ".join(owners[:4]) + (" and others" if len(owners) > 4 else "")
            raise SettingError(f"{key} is a setting of {others}, not of {name}.")
        check_name(f"setting for {name}", key, valid)
    has_lexicon = "lexicon" in given or algorithm.lexicon == "needed"
    lexicon = as_lexicon(given.get("lexicon")) if has_lexicon else None
    data = make_data_settings({key: given[key] for key in DATA_SETTINGS if key in given})
    values = {k: _typed(k, given.get(k, usual), usual) for k, usual in algorithm.settings.items()}
    if "normalizer" in values:
        values["normalizer"] = values["normalizer"].lower()
    if values.get("portable"):
        if values["normalizer"] != "none" and "normalizer" in given:
            raise SettingError(
                "portable=True has no normalizer, since the engines have none. Leave it out."
            )
        values["normalizer"] = "none"
    for key, low in {"reserved": 0, "multiple_of": 1}.items():
        if not low <= values.get(key, low) <= MAX_VOCAB_SIZE:
            raise SettingError(
                f"{key} must be from {low} to {MAX_VOCAB_SIZE:,}; got {values[key]}."
            )
    if algorithm.has_vocabulary:
        values["vocab_size"] += -values["vocab_size"] % values["multiple_of"]
    usual = {key: values[key] for key in _FIELDS if key in values}
    usual["special_tokens"] = tuple(control.planned(values)[0])
    _check(recipe := Recipe(name, algorithm, values, lexicon, data, **usual))
    return recipe


def shared_settings(algorithm: object, **settings: Any) -> dict[str, Any]:
    """Settings that are meant for several algorithms, less those that only others have."""
    found = find_algorithm(algorithm or "mutant")[1]
    valid = set(_valid_settings(found))
    if found.lexicon == "optional" and "alignment" not in fields_read(found.score.function):
        valid.remove("lexicon")
    others = {key for other in ALGORITHMS.values() for key in _valid_settings(other)} - valid
    return {"algorithm": algorithm} | {k: v for k, v in settings.items() if k not in others}


def _valid_settings(algorithm: Algorithm) -> list[str]:
    data = DATA_SETTINGS if algorithm.has_vocabulary else ("curate",)
    return [*algorithm.settings, *data, *["lexicon"] * (algorithm.lexicon != "none")]


def find_algorithm(given: Any) -> tuple[str, Algorithm]:
    """The name and record of a named algorithm, or of a score of the user's own."""
    if not callable(given):
        check_name("algorithm", given, ALGORITHMS)
        return given, ALGORITHMS[given]
    algorithm = replace(by_score(_own_score(given)), lexicon="optional")
    name = given.__name__.strip("<>")
    return f"own_{name}" if name in ALGORITHMS else name, algorithm


def _own_score(function: Any) -> Score:
    score = Score(getattr(function, "py_func", function))
    try:
        plain = isinstance(score.function, FunctionType) and not score.function.__kwdefaults__
        taken = {*_USUAL, *DATA_SETTINGS, "min_count", "name", "executor"}
        if plain and not set(score.parameters) & taken:
            return score
    except (TypeError, ValueError):
        pass
    raise SettingError(
        f"{function!r} cannot be a score. Write a plain function of a pair, whose other arguments "
        "have numbers as defaults and names that no setting has: def score(pair, beta=0.5)."
    )


def as_lexicon(source: Any) -> Gold:
    with warnings.catch_warnings():  # training needs only the words
        warnings.filterwarnings("ignore", ".*nothing names a language")
        return source if isinstance(source, Gold) else read_morphology(source, split="train")


def _typed(name: str, value: Any, usual: object) -> Any:
    """`value` in the type of the setting's default."""
    if name == "special_tokens" and isinstance(value, Mapping):
        return {role: list(t) if isinstance(t, tuple) else t for role, t in value.items() if t}
    if name == "pretokenizer" and isinstance(value, re.Pattern | regex.Pattern):
        if value.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL | re.VERBOSE):
            raise SettingError("A pretokenizer's flags are not saved. Write them as in (?i:...).")
        return f"{REGEX}{value.pattern}"
    if isinstance(usual, bool):
        if not isinstance(value, bool):
            raise SettingError(f"{name} must be True or False; got {value!r}.")
        return value
    if isinstance(usual, tuple):
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return tuple(dict.fromkeys(items))
        raise SettingError(f"{name} must be a list of strings; got {value!r}.")
    kind, wanted = {int: (Integral, "a whole number"), float: (Real, "a number")}.get(
        type(usual), (str, "a name")
    )
    if isinstance(value, bool) or not isinstance(value, kind) or value != value:
        raise SettingError(f"{name} must be {wanted}; got {value!r}.")
    return type(usual)(value)  # type: ignore[call-arg]


def _check(recipe: Recipe) -> None:
    make_rule(recipe.pretokenizer, "single" if recipe.values.get("single_digits") else "triples")
    if template := recipe.values.get("chat_template"):
        control.check_template(template)
    check_name("normalizer", recipe.normalizer, assemble.NORMALIZERS)
    check_name(f"engine for {recipe.name}", recipe.engine, ["auto", *recipe.algorithm.engines])
    if recipe.engine == "tokenizers" and recipe.data.is_weighted:
        raise SettingError("The engine 'tokenizers' cannot weigh counts. Pass engine='auto'.")
    if recipe.room < 0:
        raise SettingError(
            f"vocab_size {recipe.vocab_size} is too small: the minimum is "
            f"{recipe.vocab_size - recipe.room} (256 bytes and {len(recipe.reserved)} reserved)."
        )
    if not 0 < recipe.transition <= 1:
        raise SettingError(
            f"transition is a share of the vocabulary, above 0 and at most 1, such as 0.9; "
            f"got {recipe.transition}."
        )
    ranges: dict[str, tuple[float, float]] = {
        "vocab_size": (256, MAX_VOCAB_SIZE),
        "max_words": (1, math.inf),
        "min_count": (1, math.inf),
        **recipe.algorithm.ranges,
    }
    if "min_length" in ranges:
        ranges["max_length"] = (recipe.values["min_length"], ranges["min_length"][1])
    for name, (low, high) in ranges.items():
        if not low <= recipe.values.get(name, low) <= high:
            allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise SettingError(f"{name} must be {allowed}; got {recipe.values[name]}.")
    for token in recipe.special_tokens:
        spelled = assemble.from_symbols(token) if token.isprintable() else b""
        if len(token) < 2 or spelled != token.encode() or token in assemble.BYTE_PIECES:
            raise SettingError(
                f"The special token {token!r} would be read as bytes of text. "
                "Use two or more printable ASCII characters, such as '<|end_of_text|>'."
            )
