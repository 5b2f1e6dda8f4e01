"""A TOML recipe's table, within the limits on its size and nesting."""

import re
import tomllib
from pathlib import Path
from typing import Any

from mutant_nb.errors import CorpusError, SettingError
from mutant_nb.runtime.limits import MAX_NESTING, MAX_RECIPE_BYTES, LimitError, check_nesting
from mutant_nb.runtime.text import open_bytes, read_text

# The parser needs memory quadratic in the parts of a dotted key, so these are counted before it.
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_PART})[ \t]*+){{{MAX_NESTING}}}")


def read_toml(path: Path) -> dict[str, Any]:
    text = toml_text(path)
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


def toml_text(path: Path) -> str:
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
    return (
        'Write each line as in: algorithm = "fewest_tokens", vocab_size = 32768 or curate = true.'
    )
