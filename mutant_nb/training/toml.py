"""A recipe as a TOML file, within the limits on its size and nesting."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from mutant_nb.corpus.read import read_corpus
from mutant_nb.errors import CorpusError, InputError, SettingError, check_format
from mutant_nb.runtime.limits import MAX_NESTING, MAX_RECIPE_BYTES, LimitError, check_nesting
from mutant_nb.runtime.text import open_bytes, read_text
from mutant_nb.training.settings import as_lexicon, make_recipe

# From 2, curation removes placeholders.
FORMAT_VERSION = 2
# The parser needs memory quadratic in the parts of a dotted key, so these are counted before it.
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_PART})[ \t]*+){{{MAX_NESTING}}}")


def to_toml(settings: Mapping[str, Any]) -> str:
    return tomli_w.dumps({"format_version": FORMAT_VERSION, **settings})


def with_first_curation(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that now curate as these did in format 1."""
    options = {} if settings.get("curate") is True else settings.get("curate")
    if not isinstance(options, Mapping):
        return dict(settings)
    keep = options.get("keep", [])
    keep = [*(keep if isinstance(keep, list | tuple) else [keep]), "placeholder"]
    return {**settings, "curate": {**options, "keep": keep}}


def is_saved_recipe(path: Path) -> bool:
    """It has what `save_recipe` always writes, and no comment or path that a person added."""
    with suppress(InputError):
        table = _read_table(path)
        whole = table.keys() >= {"format_version", "name", "algorithm", "languages", "hold_out"}
        written, found = (re.sub(r"[\s,]", "", text) for text in (to_toml(table), _text(path)))
        return whole and written == found and not table.keys() & {"lexicon", "dev"}
    return False


def read_recipe(path: Path) -> dict[str, Any]:
    """The settings in a TOML recipe, with `name` if it has one."""
    settings = _read_table(path)
    version = settings.pop("format_version", 1)
    check_format(path, version, FORMAT_VERSION, SettingError)
    settings = with_first_curation(settings) if version == 1 else settings
    for name in ("name", "algorithm", "lexicon", "dev"):
        value = settings.get(name, name)
        if not isinstance(value, str) or not value.strip():
            raise SettingError(f"{path}: {name} must be text in quotes; got {value!r}.")
    try:
        if "lexicon" in settings:
            settings["lexicon"] = as_lexicon(_relative_to(path, settings["lexicon"]))
        if "dev" in settings:
            settings["dev"] = read_corpus(_relative_to(path, settings["dev"]))
        make_recipe({name: value for name, value in settings.items() if name != "name"})
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OverflowError, TypeError) as error:
        raise SettingError(f"{path}: a value cannot be used ({error}). Mend it.") from None
    return settings


def _relative_to(recipe: Path, named: str) -> Path:
    """A path written in a recipe is relative to the recipe, and not to the caller."""
    return recipe.parent / os.path.expanduser(named)  # noqa: PTH111 - never raises


def _read_table(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        if _DEEP_KEY.search(text):
            raise LimitError.nesting()
        table = tomllib.loads(text)
        check_nesting(table)
    except (LimitError, RecursionError):
        raise SettingError(f"{path}: {LimitError.nesting()}. Give a flat recipe.") from None
    except ValueError as error:
        raise SettingError(f"{path}: not valid TOML ({error}). {_fix(text, error)}") from None
    return table


def _text(path: Path) -> str:
    if path.is_file():  # a pipe can be read only once
        with open_bytes(path) as stream:
            if len(stream.read(MAX_RECIPE_BYTES + 1)) > MAX_RECIPE_BYTES:
                raise SettingError(
                    f"{path}: over the limit of {MAX_RECIPE_BYTES / 1e6:g} MB for a recipe. "
                    "Check the path."
                )
    try:
        return read_text(path)
    except CorpusError as error:
        raise SettingError(str(error)) from None


def _fix(text: str, error: ValueError) -> str:
    if text.lstrip().startswith("{"):
        return "This is JSON: mn.save_recipe writes a tokenizer's recipe as TOML."
    place, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    if re.search("[“”‘’]", line):
        return "Use straight quotes."
    if "\\" in line:
        return "Put a path with backslashes in single quotes."
    return 'Write each line as in: algorithm = "mutant", vocab_size = 32768 or curate = true.'
