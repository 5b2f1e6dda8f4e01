"""Each algorithm, and the `Recipe`: every setting with its default, range and check, as TOML."""

import json
import math
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, Self

import regex

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.curate import check_curation
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.gold import Gold, read_morphology
from mutant_nb.corpus.read import as_corpus, read_corpus
from mutant_nb.corpus.scripts import script_name
from mutant_nb.errors import InputError, check_format, check_name
from mutant_nb.runtime.text import read_toml
from mutant_nb.tokenizer import assemble, control
from mutant_nb.tokenizer.patches import MAX_ORDER
from mutant_nb.tokenizer.patterns import REGEX, PreTokenizer, make_rule
from mutant_nb.training.mix import (
    ENGINE_COSTS,
    MIN_GB,
    SampleSizes,
    check_dev,
    default_limit,
    estimated_gb,
)
from mutant_nb.training.scores import SCORES, Score, fields_read

FORMAT_VERSION = 3
DEFAULT_ALGORITHM = "fewest_tokens"
# Stage 2 writes each token as a code point from U+10000, of which there are just over a million.
MAX_VOCAB_SIZE = 1_000_000
# Up to here, a library's trainer is done sooner than Numba's first compiling would be.
SMALL_BYTES = 10_000_000
MIXES = ("proportional", "temperature", "parity")

_SHORTEST, _PLUS, _PATCHES = (
    ("fewest_tokens", "mutant_plus"),
    ("mutant_plus",),
    ("entropy_patches",),
)
_TWO_STAGES = ("mutant", "super_bpe")
_JOINING = (*_TWO_STAGES, *_PLUS, "boundless_bpe")
_EVERY = ("*",)
_EITHER_ENGINE = ("tokenizers", "numba")


@dataclass(frozen=True)
class Algorithm:
    #: Its score or rule in a line, for the dashboard.
    summary: str
    kind: Literal["shortest_path", "merging", "boundless", "unigram", "patches"]
    #: `auto` is the first where it can be. The last is the fastest on much text.
    engines: tuple[str, ...] = ("numba",)
    score: Score = SCORES["bpe_frequency"]
    #: Peak bytes for each byte of distinct pre-tokens and of text, where not its engine's.
    memory: tuple[int, int] | None = None
    #: What a multi-word token must stay within.
    within: Literal["sentences", "lines"] = "sentences"
    #: `transition` is a share of the tokens after this many.
    transition_after: int = 0
    lexicon: Literal["none", "optional", "needed"] = "none"
    #: Those that differ from the defaults in `Recipe`.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_vocabulary(self) -> bool:
        return self.kind != "patches"


def _by_score(score: Score) -> Algorithm:
    """One stage of merges, under a score whose docstring is its formula."""
    return Algorithm(str(score.function.__doc__), "merging", score=score)


ALGORITHMS = {
    "fewest_tokens": Algorithm(
        "Learn too many subwords; keep the V that save most; encode in the fewest.",
        "shortest_path",
        memory=(60, 12),
        defaults={"pretokenizer": "words", "superwords": 0.0},
    ),
    "mutant": Algorithm(
        "c, within pre-tokens up to 0.9 V; then c across words, never across a sentence end.",
        "merging",
        _EITHER_ENGINE,
    ),
    "mutant_plus": Algorithm(
        "fewest_tokens, with multi-word tokens among its candidates.",
        "shortest_path",
        memory=(36, 40),
        defaults={"pretokenizer": "words"},
    ),
    "super_bpe": Algorithm(
        "c, within pre-tokens up to 256 + 0.9 (V − 256); then c across a whole line.",
        "merging",
        _EITHER_ENGINE,
        within="lines",
        transition_after=256,
    ),
    "boundless_bpe": Algorithm(
        "c, with merges of whole pre-tokens competing from the start. Approximate.",
        "boundless",
        memory=(36, 40),
    ),
    "unigram_lm": Algorithm(
        "Maximise Σ ln Σ_paths Π p(piece) by EM from 3V seeds, keeping 75% a round.",
        "unigram",
        ("sentencepiece",),
    ),
    **{name: _by_score(score) for name, score in SCORES.items()},
    "bpe_frequency": replace(_by_score(SCORES["bpe_frequency"]), engines=_EITHER_ENGINE),
    "morpheme_bpe": replace(_by_score(SCORES["morpheme_bpe"]), lexicon="needed"),
    "entropy_patches": Algorithm(
        "Cut where H(next byte | last 3 bytes) > 4.2 bits; 2 to 16 bytes a patch.", "patches"
    ),
}


def find_algorithm(given: Any) -> tuple[str, Algorithm]:
    """The name and record of a named algorithm, or of a score of the user's own."""
    if not callable(given):
        check_name("algorithm", given, ALGORITHMS)
        return given, ALGORITHMS[given]
    score = Score(getattr(given, "py_func", given))
    try:
        if isinstance(score.function, FunctionType) and not score.function.__kwdefaults__:
            score.parameters  # noqa: B018 - it raises unless each has a number as its default
            name = given.__name__.strip("<>")
            algorithm = replace(_by_score(score), lexicon="optional")
            return f"own_{name}" if name in ALGORITHMS else name, algorithm
    except (TypeError, ValueError):
        pass
    raise _not_a_score(given)


def _not_a_score(function: object) -> InputError:
    return InputError(
        f"{function!r} cannot be a score. Write a plain function of a pair, whose other arguments "
        "have numbers as defaults and names that no setting has: def score(pair, beta=0.5)."
    )


def _setting(
    default: Any, low: float = -math.inf, high: float = math.inf, of: tuple[str, ...] = ()
) -> Any:
    """A setting `of` these algorithms; by default, of all that have a vocabulary."""
    facts = {"low": low, "high": high, "of": of}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=facts)
    return field(default=default, metadata=facts)


@dataclass(frozen=True)
class Recipe:
    """An algorithm with all that decides its tokenizer. `make_recipe` checks the values."""

    name: str
    algorithm: Algorithm
    #: The further arguments of a merge score.
    parameters: Mapping[str, float] = field(default_factory=dict)
    lexicon: Gold | None = None

    vocab_size: int = _setting(32_768, 256, MAX_VOCAB_SIZE)
    pretokenizer: str = _setting("llama4")
    normalizer: str = _setting("none")
    single_digits: bool = _setting(False)
    min_count: int = _setting(2, 1, of=_EVERY)
    portable: bool = _setting(False)
    engine: str = _setting("auto")
    #: 1 is the method by which formats 1 and 2 were trained, where no other setting says how.
    trainer_version: int = _setting(2, 1, 2, of=_EVERY)

    transition: float = _setting(0.9, of=_TWO_STAGES)
    max_words: int = _setting(4, 1, of=_JOINING)
    subwords: float = _setting(2.0, 0.1, 10, _SHORTEST)
    superwords: float = _setting(1.5, 0, 10, _PLUS)
    rounds: int = _setting(10, 1, 100, _SHORTEST)
    burst: float = _setting(0.6, 0, 1, _SHORTEST)
    likeliest: bool = _setting(True, of=_SHORTEST)
    cohesion: float = _setting(0.0, 0, 1, _PLUS)
    join_stops: bool = _setting(False, of=_PLUS)
    #: Training puts the usual characters of the text's languages in the place of None.
    alphabet: str | None = _setting(None, of=_SHORTEST)

    order: int = _setting(3, 0, MAX_ORDER, _PATCHES)
    smoothing: float = _setting(0.05, 1e-9, 1e9, _PATCHES)
    threshold: float = _setting(4.2, of=_PATCHES)
    min_length: int = _setting(2, 1, 1024, _PATCHES)
    max_length: int = _setting(16, 1, 1024, _PATCHES)

    special_tokens: tuple[str, ...] | Mapping[str, Any] = _setting(())
    chat_template: str = _setting("")
    reserved: int = _setting(0, 0, MAX_VOCAB_SIZE)
    multiple_of: int = _setting(1, 1, MAX_VOCAB_SIZE)

    languages: tuple[str, ...] = _setting((), of=_EVERY)
    hold_out: tuple[str, ...] = _setting((), of=_EVERY)
    #: False, True, or the options of `curate`.
    curate: bool | Mapping[str, Any] = _setting(False, of=_EVERY)
    #: A name in `MIXES`, or each language's share.
    mix: str | Mapping[str, float] = _setting("proportional")
    temperature: float = _setting(2.0)
    budgets: Mapping[str, float] = _setting({})
    sample: SampleSizes = _setting(SampleSizes())
    #: These two are not stored. What they come to is, as `mix` and `sample`.
    dev: Corpus | None = _setting(None)
    memory_gb: float | None = _setting(None)

    def has(self, setting: str) -> bool:
        """Whether the algorithm has this one of `SETTINGS`."""
        owners = SETTINGS[setting].metadata["of"]
        is_usual = not owners and self.algorithm.has_vocabulary
        return self.name in owners or owners == _EVERY or is_usual

    @property
    def names(self) -> list[str]:
        """Of all that the algorithm takes."""
        lexicon = ["lexicon"] * (self.algorithm.lexicon != "none")
        return [*filter(self.has, SETTINGS), *self.parameters, *lexicon]

    @property
    def score(self) -> Score:
        return replace(self.algorithm.score, min_count=self.min_count)

    @property
    def is_custom(self) -> bool:
        return self.name not in ALGORITHMS

    @property
    def is_weighted(self) -> bool:
        return self.mix != "proportional" or bool(self.budgets)

    @property
    def rule(self) -> PreTokenizer:
        digits = "single" if self.single_digits else "thousands" if self.portable else "triples"
        if (
            self.algorithm.kind == "shortest_path"
            and self.trainer_version > 1
            and digits != "single"
        ):
            digits = "triples"  # the pattern as it is: llama.cpp's shortest path has no split
        return replace(make_rule(self.pretokenizer, digits), closed=self.join_stops)

    @property
    def control_tokens(self) -> list[str]:
        """With those of the chat template and the reserved ones."""
        return control.planned(vars(self))[0]

    @property
    def unlearned(self) -> list[str]:
        """The tokens that are neither bytes nor learned."""
        is_unigram = self.algorithm.kind in ("shortest_path", "unigram")
        return assemble.unigram_reserved(self.control_tokens) if is_unigram else self.control_tokens

    @property
    def to_learn(self) -> int:
        """How many tokens there are to learn."""
        return self.vocab_size - 256 - len(self.unlearned)

    @property
    def has_stage_2(self) -> bool:
        return self.has("transition") and self.transition < 1

    @property
    def stage_1_size(self) -> int:
        """The size at which stage 1 ends."""
        base, share = self.algorithm.transition_after, self.transition if self.has_stage_2 else 1
        return min(256 + self.to_learn, base + round(share * (self.vocab_size - base)))

    @property
    def memory_limit(self) -> float:
        return self.memory_gb or default_limit()

    @property
    def memory_costs(self) -> tuple[int, int]:
        per_pretoken, per_text = ENGINE_COSTS.get(self.engine, ENGINE_COSTS["numba"])
        return self.algorithm.memory or (per_pretoken, per_text * self.has_stage_2)

    def repays_compiling(self, size: int) -> bool:
        """Whether a job on so many bytes counts and encodes by our code, which Numba compiles."""
        return self.engine == "numba" or size > SMALL_BYTES

    def with_engine(self, size: int) -> Self:
        """`auto` is a library's trainer for a small job that it can do within the memory limit."""
        if self.engine != "auto" or not self.algorithm.has_vocabulary:
            return self
        first, last = (replace(self, engine=self.algorithm.engines[at]) for at in (0, -1))
        too_large = estimated_gb(size, first.memory_costs) > self.memory_limit
        # The Rust trainer takes text and not counts, so it cannot weigh them.
        return last if self.is_weighted or size > SMALL_BYTES or too_large else first

    def settings(self) -> dict[str, Any]:
        """Every setting, as JSON values, from which `make_recipe` makes this recipe again."""
        values = {name: getattr(self, name) for name in SETTINGS if self.has(name)}
        if "sample" in values:
            values["sample"] = {k: v for k, v in vars(self.sample).items() if v is not None}
        unstated = {"dev", "memory_gb", *["temperature"] * (self.mix != "temperature")}
        values = {k: v for k, v in values.items() if k not in unstated and v is not None}
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
        return {"algorithm": self.name, **values, **self.parameters}

    def to_toml(self, name: str, **facts: str) -> str:
        heading = {"format_version": FORMAT_VERSION, "name": name, **facts}
        return "".join(f"{_toml_pair(*pair)}\n" for pair in (heading | self.settings()).items())


def _toml_pair(key: str, value: object) -> str:
    return f"{key if key.isascii() and key.isidentifier() else _toml(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    """TOML spells a value as JSON does, but for tables, infinity and the character DEL."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(_toml_pair(*pair) for pair in value.items()) + "}"
    if isinstance(value, float):
        return str(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


SETTINGS = {item.name: item for item in fields(Recipe) if item.metadata}


def default_recipe(algorithm: object = DEFAULT_ALGORITHM) -> Recipe:
    name, record = find_algorithm(algorithm)
    recipe = Recipe(name, record, record.score.parameters, **record.defaults)
    if any(
        k in ("name", "executor") or (k in SETTINGS and recipe.has(k)) for k in recipe.parameters
    ):
        raise _not_a_score(algorithm)
    return recipe


def make_recipe(settings: Mapping[str, Any]) -> Recipe:
    """Check a user's settings, before any work starts. None stands for the default."""
    given = {key: value for key, value in settings.items() if value is not None}
    # tiktoken runs only a BPE, and `portable` promises it.
    usual = "bpe_frequency" if given.get("portable") is True else DEFAULT_ALGORITHM
    recipe = default_recipe(given.pop("algorithm", usual))
    for key in given:
        _check_known(key, recipe)
    if "lexicon" in given or recipe.algorithm.lexicon == "needed":
        recipe = replace(recipe, lexicon=_lexicon(given.pop("lexicon", None)))
    parameters = {k: _typed(k, given.pop(k, v), v) for k, v in recipe.parameters.items()}
    if "temperature" in given:
        given.setdefault("mix", "temperature")
    values = {key: _read(key, value) for key, value in given.items()}
    recipe = replace(recipe, parameters=parameters, **values)
    for name, owner in {"temperature": "temperature", "dev": "parity"}.items():
        if name in given and recipe.mix != owner:
            raise InputError(f"{name} applies only to mix={owner!r}. Drop one of them.")
    for name in ("reserved", "multiple_of"):  # the size depends on these
        _check_range(name, getattr(recipe, name))
    recipe = replace(recipe, vocab_size=recipe.vocab_size + -recipe.vocab_size % recipe.multiple_of)
    if control.is_chatml(recipe.chat_template) and recipe.trainer_version > 1:
        recipe = replace(recipe, special_tokens=control.with_padding(recipe.special_tokens))
    _check(recipe)
    return recipe


def shared_settings(algorithm: object, **settings: Any) -> dict[str, Any]:
    """Settings that are meant for several algorithms, less those that only others have."""
    recipe = default_recipe(algorithm or DEFAULT_ALGORITHM)
    valid = set(recipe.names)
    if "alignment" not in fields_read(recipe.score.function):
        valid.discard("lexicon")
    others = {name for other in ALGORITHMS for name in default_recipe(other).names} - valid
    return {"algorithm": algorithm} | {k: v for k, v in settings.items() if k not in others}


def _check_known(key: str, recipe: Recipe) -> None:
    if key in recipe.names:
        return
    if key in (option.name for option in fields(ReadOptions)):
        raise InputError(f"{key} is an option of read_corpus. Read the text with that first.")
    if owners := [other for other in ALGORITHMS if key in default_recipe(other).names]:
        others = ", ".join(owners[:4]) + (" and others" if len(owners) > 4 else "")
        raise InputError(
            f"{key} is a setting of {others}, not of {recipe.name}. "
            "Name such an algorithm, or leave it out."
        )
    check_name(f"setting for {recipe.name}", key, recipe.names)


def _read(name: str, value: Any) -> Any:
    """A user's value, as the recipe keeps it."""
    match name:
        case "special_tokens" if isinstance(value, Mapping):
            return {role: list(t) if isinstance(t, tuple) else t for role, t in value.items() if t}
        case "pretokenizer" if isinstance(value, re.Pattern | regex.Pattern):
            if value.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL | re.VERBOSE):
                raise InputError("A pretokenizer's flags are not saved. Write them as in (?i:...).")
            return f"{REGEX}{value.pattern}"
        case "normalizer":
            return _typed(name, value, "").lower()
        case "alphabet":
            return _typed(name, value, "")
        case "curate" if isinstance(value, Mapping):
            check_curation(**value)
            return dict(value) or True
        case "curate" if not isinstance(value, bool):
            raise InputError(f"curate must be true, false or a table of options; got {value!r}.")
        case "mix" if not isinstance(value, str):
            return _shares(name, value, '{"hi": 0.3}')
        case "temperature" | "memory_gb":
            least = 0.1 if name == "temperature" else MIN_GB
            if not _is_positive(value) or value < least:
                raise InputError(f"{name} must be a number from {least:g} up; got {value!r}.")
            return float(value)
        case "dev":
            check_dev(dev := as_corpus(value))
            return dev
        case "budgets":
            return {} if value == {} else _budgets(value)
        case "sample":
            return _sample_sizes(value)
    return _typed(name, value, SETTINGS[name].default)


def _typed(name: str, value: Any, usual: object) -> Any:
    """`value` in the type of the setting's default."""
    if isinstance(usual, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be True or False; got {value!r}.")
        return value
    if isinstance(usual, tuple):
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return tuple(dict.fromkeys(items))
        raise InputError(f"{name} must be a list of strings; got {value!r}.")
    kind, wanted = {int: (Integral, "a whole number"), float: (Real, "a number")}.get(
        type(usual), (str, "a name")
    )
    if isinstance(value, bool) or not isinstance(value, kind) or value != value:
        raise InputError(f"{name} must be {wanted}; got {value!r}.")
    return type(usual)(value)  # type: ignore[call-arg]


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _shares(name: str, value: Any, example: str) -> dict[str, float]:
    if not isinstance(value, Mapping) or not value or not all(map(_is_positive, value.values())):
        raise InputError(
            f"{name} must map names to numbers above 0, as in {example}; got {value!r}."
        )
    return {str(key): float(share) for key, share in value.items()}


def _budgets(value: Any) -> dict[str, float]:
    asked = _shares("budgets", value, '{"Latin": 0.4, "Tamil": 0.6}')
    budgets = {script_name(name): share for name, share in asked.items()}
    if len(budgets) < max(2, len(asked)):
        raise InputError("budgets are shares among the scripts named: name two or more, once each.")
    return budgets


def _sample_sizes(given: Any) -> SampleSizes:
    if not isinstance(given, Mapping):
        raise InputError(f"sample must be a table such as {{'seed': 1}}; got {given!r}.")
    for name, value in given.items():
        check_name("entry of sample", name, vars(SampleSizes()))
        if type(value) is not int or value < (0 if name == "seed" else 1000):
            raise InputError(f"sample's {name} must be a whole number, and sizes at least 1,000.")
    return SampleSizes(**given)


def _lexicon(source: Any) -> Gold:
    with warnings.catch_warnings():  # training needs only the words
        warnings.filterwarnings("ignore", ".*nothing names a language")
        return source if isinstance(source, Gold) else read_morphology(source, split="train")


def _check_range(name: str, value: Any, least: float = -math.inf) -> None:
    low, high = max(SETTINGS[name].metadata["low"], least), SETTINGS[name].metadata["high"]
    if (low, high) != (-math.inf, math.inf) and not low <= value <= high:
        allowed = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be {allowed}; got {value}.")


def _check(recipe: Recipe) -> None:
    make_rule(recipe.pretokenizer, "single" if recipe.single_digits else "triples")
    if recipe.chat_template:
        control.check_template(recipe.chat_template)
    check_name("normalizer", recipe.normalizer, assemble.NORMALIZERS)
    check_name(f"engine for {recipe.name}", recipe.engine, ["auto", *recipe.algorithm.engines])
    if isinstance(recipe.mix, str):
        check_name("mix", recipe.mix, MIXES)
    if recipe.portable and recipe.normalizer != "none":
        raise InputError(
            "portable=True has no normalizer, since the engines have none. Leave it out."
        )
    if recipe.engine == "tokenizers" and recipe.is_weighted:
        raise InputError("The engine 'tokenizers' cannot weigh counts. Pass engine='auto'.")
    if recipe.to_learn < 0:
        reserved = len(recipe.unlearned)
        raise InputError(
            f"vocab_size {recipe.vocab_size} is too small: the minimum is {256 + reserved} "
            f"(256 bytes and {reserved} reserved)."
        )
    if not 0 < recipe.transition <= 1:
        raise InputError(
            f"transition is a share of the vocabulary, above 0 and at most 1, such as 0.9; "
            f"got {recipe.transition}."
        )
    for name in SETTINGS:
        _check_range(name, getattr(recipe, name))
    _check_range("max_length", recipe.max_length, recipe.min_length)
    if (
        letters := sum(not char.isascii() for char in set(recipe.alphabet or ""))
    ) > recipe.to_learn:
        raise InputError(
            f"The alphabet has {letters:,} characters, and there is room for {recipe.to_learn:,}. "
            "Raise vocab_size."
        )
    for token in recipe.control_tokens:
        spelled = assemble.from_symbols(token) if token.isprintable() else b""
        if len(token) < 2 or spelled != token.encode() or token in assemble.BYTE_PIECES:
            raise InputError(
                f"The special token {token!r} would be read as bytes of text. "
                "Use two or more printable ASCII characters, such as '<|end_of_text|>'."
            )


def read_recipe(path: Path, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The settings of a TOML recipe in today's format, with `name` if it has one."""
    settings = read_toml(path)
    version = settings.pop("format_version", 1)
    check_format(path, version, FORMAT_VERSION)
    for name in ("name", "algorithm", "lexicon", "dev"):
        value = settings.get(name, name)
        if not isinstance(value, str) or not value.strip():
            raise InputError(f"{path}: {name} must be text in quotes; got {value!r}.")
    try:
        if "lexicon" in settings:
            settings["lexicon"] = _lexicon(_relative_to(path, settings["lexicon"]))
        if wanted := settings.pop("lexicon_hash", None):
            given = (overrides or {}).get("lexicon", settings.get("lexicon"))
            if given is None or _lexicon(given).fingerprint != wanted:
                raise InputError(
                    "it was trained with a lexicon that is not stored. Pass that one as lexicon= "
                    "(--lexicon), or remove lexicon_hash from the file to train with another."
                )
        if "dev" in settings:
            settings["dev"] = read_corpus(_relative_to(path, settings["dev"]))
        make_recipe({k: v for k, v in migrated(settings, version).items() if k != "name"})
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OverflowError, TypeError) as error:
        raise InputError(f"{path}: a value cannot be used ({error}). Fix it.") from None
    return migrated(settings, version, overrides)


def _relative_to(recipe: Path, named: str) -> Path:
    """A path written in a recipe is relative to the recipe, and not to the caller."""
    return recipe.parent / os.path.expanduser(named)  # noqa: PTH111 - never raises


def migrated(
    stored: Mapping[str, Any], version: int, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The settings that give today what these gave in their format."""
    settings = dict(stored)
    options = {} if settings.get("curate") is True else settings.get("curate")
    if version < 2 and isinstance(options, Mapping):  # curation then left placeholders in
        keep = options.get("keep", [])
        keep = [*(keep if isinstance(keep, list | tuple) else [keep]), "placeholder"]
        settings["curate"] = {**options, "keep": keep}
    settings |= overrides or {}
    if version > 2:
        return settings
    recipe = default_recipe(settings.setdefault("algorithm", "mutant"))
    if recipe.name == "fewest_tokens":
        return settings
    if not recipe.algorithm.has_vocabulary:
        return {"trainer_version": 1, "min_count": 1} | settings
    old: dict[str, Any] = {"trainer_version": 1, "min_count": recipe.algorithm.score.min_count}
    if recipe.name in ("mutant", "mutant_plus") and settings.get("portable") is not True:
        old["normalizer"] = "nfkc"
    if recipe.name == "mutant_plus":
        old |= {"pretokenizer": "indic", "burst": 0.35, "likeliest": False, "alphabet": ""}
    return old | settings
