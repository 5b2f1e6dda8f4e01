"""A recipe: every setting that decides a tokenizer, checked before any work starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from types import FunctionType
from typing import Any

import tomli_w

from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.morphology import read_morphology
from mutant_nb.corpus.read import read_corpus
from mutant_nb.errors import InputError, SettingError, check_format, check_name
from mutant_nb.tokenizer import stock
from mutant_nb.tokenizer.patches import MAX_ORDER
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.training.diet import DIET_SETTINGS, Diet, make_diet
from mutant_nb.training.memory import COSTS
from mutant_nb.training.scores import SCORES, Score, fields_read
from mutant_nb.training.toml import beside, read_toml

FORMAT_VERSION = 1
# Stage 2 writes each token as a code point from U+10000, of which there are just over a million.
MAX_VOCAB_SIZE = 1_000_000
_REPAYS_COMPILING = 8_000_000
PATCHES = "entropy_patches"

_TEXT: dict[str, Any] = {"languages": (), "hold_out": ()}
_COMMON: dict[str, Any] = {
    "vocab_size": 32_768,
    "pretokenizer": "llama4",
    "normalizer": "none",
    "special_tokens": (),
    **_TEXT,
    "engine": "auto",
}


def _score_settings(score: Score) -> dict[str, Any]:
    least = {} if score is SCORES["bpe_frequency"] else {"min_count": score.min_count}
    return _COMMON | least | score.parameters


#: Each algorithm's settings, with their defaults.
ALGORITHMS: dict[str, dict[str, Any]] = {
    "mutant": _COMMON | {"normalizer": "nfkc", "transition": 0.9, "max_words": 4},
    "mutant_plus": _COMMON
    | {"pretokenizer": "indic", "normalizer": "nfkc", "max_words": 4}
    | {"subwords": 2.0, "superwords": 1.5, "rounds": 10, "burst": 0.35},
    "super_bpe": _COMMON | {"transition": 0.9, "max_words": 4},
    "boundless_bpe": _COMMON | {"max_words": 4},
    "unigram_lm": _COMMON,
    **{name: _score_settings(score) for name, score in SCORES.items()},
    PATCHES: _TEXT
    | {"order": 3, "smoothing": 0.05, "threshold": 4.2, "min_length": 2, "max_length": 16},
}
# The first is what `auto` means. Every other algorithm has only "numba".
_ENGINES = {
    "unigram_lm": ["sentencepiece"],
    **{name: ["tokenizers", "numba"] for name in ("mutant", "super_bpe", "bpe_frequency")},
}


@dataclass(frozen=True)
class Recipe:
    algorithm: str
    #: Every setting that the algorithm has. The fields below are the usual ones among them.
    values: Mapping[str, Any]
    score: Score
    lexicon: Gold | None = None
    diet: Diet = field(default_factory=Diet)
    vocab_size: int = 256
    pretokenizer: str = "llama4"
    normalizer: str = "none"
    special_tokens: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    hold_out: tuple[str, ...] = ()
    engine: str = "auto"
    transition: float = 1.0
    max_words: int = 4

    @property
    def reserved(self) -> list[str]:
        """The tokens that are neither bytes nor learned."""
        if self.algorithm in ("unigram_lm", "mutant_plus"):
            return stock.unigram_reserved(self.special_tokens)
        return list(self.special_tokens)

    @property
    def room(self) -> int:
        """How many tokens there are to learn."""
        return self.vocab_size - 256 - len(self.reserved)

    @property
    def switch(self) -> int:
        """The size at which stage 1 ends. SuperBPE takes its share of the merges, not of V."""
        base = 256 if self.algorithm == "super_bpe" else 0
        return min(256 + self.room, base + round(self.transition * (self.vocab_size - base)))

    @property
    def is_custom(self) -> bool:
        return self.score.function not in (score.function for score in SCORES.values())

    @property
    def engines(self) -> list[str]:
        return _ENGINES.get(self.algorithm, ["numba"])

    def fastest(self, size: int) -> "Recipe":
        """With the engine that gives the same tokenizer soonest from this many bytes of text."""
        return self.changed(engine=self.engines[-1]) if size > _REPAYS_COMPILING else self

    @property
    def memory_costs(self) -> tuple[int, int]:
        per_pretoken, per_text = COSTS.get(self.algorithm) or COSTS.get(self.engine, COSTS["numba"])
        return per_pretoken, per_text if self.transition < 1 or self.algorithm in COSTS else 0

    def changed(self, **settings: Any) -> "Recipe":
        """The same recipe with other values for those of these usual settings that it has."""
        settings = {name: value for name, value in settings.items() if name in self.values}
        return replace(self, values={**self.values, **settings}, **settings)

    def settings(self) -> dict[str, Any]:
        """What `make_recipe` needs to make this recipe again, as JSON values."""
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in self.values.items()}
        return {"algorithm": self.algorithm} | values | self.diet.settings()


def make_recipe(settings: Mapping[str, Any]) -> Recipe:
    given = {name: value for name, value in settings.items() if value is not None}
    algorithm = given.pop("algorithm", "mutant")
    if callable(algorithm):
        score = _own_score(algorithm)
        algorithm, defaults = _own_name(algorithm), _score_settings(score)
    else:
        check_name("algorithm", algorithm, ALGORITHMS)
        score, defaults = SCORES.get(algorithm, SCORES["bpe_frequency"]), ALGORITHMS[algorithm]
    takes_lexicon = algorithm == "morpheme_bpe" or algorithm not in ALGORITHMS
    lexicon = _lexicon(given.pop("lexicon")) if takes_lexicon and "lexicon" in given else None
    if algorithm == "morpheme_bpe" and lexicon is None:
        lexicon = read_morphology(split="train")
    diet_settings = DIET_SETTINGS[: 1 if algorithm == PATCHES else None]
    diet = make_diet({name: given.pop(name) for name in diet_settings if name in given})
    for name in given:
        if name not in defaults and (owners := [a for a in ALGORITHMS if name in ALGORITHMS[a]]):
            others = ", ".join(owners[:4]) + (" and others" if len(owners) > 4 else "")
            raise SettingError(f"{name} is a setting of {others}, not of {algorithm}.")
        check_name(
            f"setting for {algorithm}",
            name,
            [*defaults, *diet_settings, *["lexicon"] * takes_lexicon],
        )
    values = {name: _typed(name, given.get(name, usual), usual) for name, usual in defaults.items()}
    if "normalizer" in values:
        values["normalizer"] = values["normalizer"].lower()
    score = replace(score, min_count=values.get("min_count", 1))
    usual = {name: values[name] for name in ALGORITHMS["mutant"] if name in values}
    recipe = Recipe(algorithm, values, score, lexicon, diet, **usual)
    _check(recipe)
    return recipe


def shared_recipe(algorithm: object, **settings: Any) -> Recipe:
    """A recipe from settings meant for several algorithms, less those that this one lacks."""
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        own = [*ALGORITHMS[algorithm], *["lexicon"] * (algorithm == "morpheme_bpe")]
        settings = {name: value for name, value in settings.items() if name in own}
    elif callable(algorithm) and "alignment" not in fields_read(_own_score(algorithm).function):
        settings.pop("lexicon", None)
    return make_recipe({"algorithm": algorithm, **settings})


def _own_name(function: Any) -> str:
    name = function.__name__.strip("<>")
    return f"own_{name}" if name in ALGORITHMS else str(name)


def _own_score(function: Any) -> Score:
    score = Score(getattr(function, "py_func", function))
    try:
        plain = isinstance(score.function, FunctionType) and not score.function.__kwdefaults__
        if plain and not set(score.parameters) & {
            *ALGORITHMS["mutant"],
            *DIET_SETTINGS,
            "min_count",
            "name",
            "executor",
        }:
            return score
    except (TypeError, ValueError):
        pass
    raise SettingError(
        f"{function!r} cannot be a score. Write a plain function of a pair, whose other arguments "
        "have numbers as defaults and names that no setting has: def score(pair, beta=0.5)."
    )


def _lexicon(source: Any) -> Gold:
    return source if isinstance(source, Gold) else read_morphology(source, split="train")


def _typed(name: str, value: Any, usual: object) -> Any:
    """`value` in the type of the setting's default."""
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
    check_name("pretokenizer", recipe.pretokenizer, PRETOKENIZERS)
    check_name("normalizer", recipe.normalizer, stock.NORMALIZERS)
    check_name(f"engine for {recipe.algorithm}", recipe.engine, ["auto", *recipe.engines])
    if recipe.engine == "tokenizers" and recipe.diet.is_weighted:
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
    }
    if recipe.algorithm == "mutant_plus":
        ranges |= {
            "subwords": (0.1, 10),
            "superwords": (0, 10),
            "rounds": (1, 100),
            "burst": (0, 1),
        }
    if recipe.algorithm == PATCHES:
        ranges |= {"order": (0, MAX_ORDER), "smoothing": (1e-9, 1e9), "min_length": (1, 1024)}
        ranges["max_length"] = (recipe.values["min_length"], 1024)
    for name, (low, high) in ranges.items():
        if not low <= recipe.values.get(name, low) <= high:
            allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise SettingError(f"{name} must be {allowed}; got {recipe.values[name]}.")
    for token in recipe.special_tokens:
        spelled = stock.from_symbols(token) if token.isprintable() else b""
        if len(token) < 2 or spelled != token.encode() or token in stock.BYTE_PIECES:
            raise SettingError(
                f"The special token {token!r} would be read as bytes of text. "
                "Use two or more printable ASCII characters, such as '<|end_of_text|>'."
            )


def to_toml(settings: Mapping[str, Any]) -> str:
    return tomli_w.dumps({"format_version": FORMAT_VERSION, **settings})


def read_recipe(path: Path) -> dict[str, Any]:
    """The settings in a TOML recipe, with `name` if it has one."""
    settings = read_toml(path)
    check_format(path, settings.pop("format_version", 1), FORMAT_VERSION, SettingError)
    for name in ("name", "algorithm", "lexicon", "dev"):
        value = settings.get(name, name)
        if not isinstance(value, str) or not value.strip():
            raise SettingError(f"{path}: {name} must be text in quotes; got {value!r}.")
    try:
        if "lexicon" in settings:
            settings["lexicon"] = _lexicon(beside(path, settings["lexicon"]))
        if "dev" in settings:
            settings["dev"] = read_corpus(beside(path, settings["dev"]))
        make_recipe({name: value for name, value in settings.items() if name != "name"})
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OverflowError, TypeError) as error:
        raise SettingError(f"{path}: a value cannot be used ({error}). Mend it.") from None
    return settings
