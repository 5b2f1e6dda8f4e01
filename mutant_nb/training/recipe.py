"""A recipe: every setting that decides a tokenizer, checked before any work starts."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from mutant_nb.corpus.decoding import BadLines, read_text
from mutant_nb.errors import SettingError, check_format, check_name
from mutant_nb.tokenizer import stock
from mutant_nb.tokenizer.patterns import PRETOKENIZERS

FORMAT_VERSION = 1
# Stage 2 writes each token as a code point from U+10000, of which there are just over a million.
MAX_VOCAB_SIZE = 1_000_000

COMMON: dict[str, Any] = {
    "vocab_size": 32_768,
    "pretokenizer": "llama4",
    "normalizer": "none",
    "special_tokens": (),
    "languages": (),
    "hold_out": (),
    "engine": "auto",
}
# Each algorithm's own settings, and the common ones that it defaults differently.
ALGORITHMS: dict[str, dict[str, Any]] = {
    "mutant": {"normalizer": "nfkc", "transition": 0.9, "max_words": 4},
    "bpe_frequency": {},
    "unigram_lm": {},
}


@dataclass(frozen=True)
class Recipe:
    algorithm: str
    vocab_size: int
    pretokenizer: str
    normalizer: str
    special_tokens: tuple[str, ...]
    languages: tuple[str, ...]
    hold_out: tuple[str, ...]
    engine: str
    transition: float = 1.0
    max_words: int = 4

    @property
    def reserved(self) -> list[str]:
        """The tokens that are neither bytes nor learned."""
        if self.algorithm == "unigram_lm":
            return stock.unigram_reserved(self.special_tokens)
        return list(self.special_tokens)

    @property
    def room(self) -> int:
        """How many tokens there are to learn."""
        return self.vocab_size - 256 - len(self.reserved)

    def settings(self) -> dict[str, Any]:
        """What `make_recipe` needs to make this recipe again, as JSON values."""
        names = {"algorithm", *COMMON, *ALGORITHMS[self.algorithm]}
        values = {name: value for name, value in asdict(self).items() if name in names}
        return {
            k: list(value) if isinstance(value, tuple) else value for k, value in values.items()
        }


def make_recipe(settings: Mapping[str, Any]) -> Recipe:
    given = {name: value for name, value in settings.items() if value is not None}
    algorithm = given.pop("algorithm", "mutant")
    check_name("algorithm", algorithm, ALGORITHMS)
    defaults = COMMON | ALGORITHMS[algorithm]
    for name in given:
        if name not in defaults and (owners := [a for a in ALGORITHMS if name in ALGORITHMS[a]]):
            raise SettingError(f"{name} is a setting of {', '.join(owners)}, not of {algorithm}.")
        check_name("setting", name, defaults)
    values = {name: _typed(name, given.get(name, usual), usual) for name, usual in defaults.items()}
    values["normalizer"] = values["normalizer"].lower()
    library = "sentencepiece" if algorithm == "unigram_lm" else "tokenizers"
    check_name(f"engine for {algorithm}", values["engine"], ["auto", library])
    values["engine"] = library
    recipe = Recipe(algorithm, **values)
    _check(recipe)
    return recipe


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
    if isinstance(value, bool) or not isinstance(value, kind):
        raise SettingError(f"{name} must be {wanted}; got {value!r}.")
    return type(usual)(value)  # type: ignore[call-arg]


def _check(recipe: Recipe) -> None:
    check_name("pretokenizer", recipe.pretokenizer, PRETOKENIZERS)
    check_name("normalizer", recipe.normalizer, stock.NORMALIZERS)
    if recipe.room < 0:
        raise SettingError(
            f"vocab_size {recipe.vocab_size} is too small: the minimum is "
            f"{recipe.vocab_size - recipe.room} (256 bytes and {len(recipe.reserved)} reserved)."
        )
    if recipe.vocab_size > MAX_VOCAB_SIZE:
        raise SettingError(f"vocab_size can be at most {MAX_VOCAB_SIZE:,}.")
    if not 0 < recipe.transition <= 1:
        raise SettingError(
            f"transition is a share of the vocabulary, above 0 and at most 1, such as 0.9; "
            f"got {recipe.transition}."
        )
    if recipe.max_words < 1:
        raise SettingError(f"max_words must be at least 1; got {recipe.max_words}.")
    for token in recipe.special_tokens:
        spelled = stock.from_symbols(token) if token.isprintable() else b""
        if len(token) < 2 or spelled != token.encode() or token in stock.BYTE_PIECES:
            raise SettingError(
                f"The special token {token!r} would be read as bytes of text. "
                "Use two or more printable ASCII characters, such as '<|end_of_text|>'."
            )


def read_recipe(path: Path) -> dict[str, Any]:
    """The settings in a TOML recipe, with `name` if it has one."""
    try:
        settings = tomllib.loads(read_text(path, "utf-8", BadLines(path, skip=False)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingError(f"{path}: not valid TOML ({error}). Mend that line.") from None
    check_format(path, settings.pop("format_version", 1), FORMAT_VERSION, SettingError)
    try:
        make_recipe({name: value for name, value in settings.items() if name != "name"})
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None
    return settings
