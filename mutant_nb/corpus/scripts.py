"""Writing systems, by their Unicode names: `Devanagari`, `Latin`, `Ol Chiki`."""

from functools import cache

import numpy as np
import polars as pl
import regex
from fontTools import unicodedata

from mutant_nb.corpus.shards import batches
from mutant_nb.errors import SettingError, suggestion

#: By bytes, which weighs an Indic or Han letter as about three Latin ones.
MIN_SCRIPT_SHARE = 0.25

_NOT_LETTERS = regex.compile(r"(?:[^\p{L}\p{M}]|[\p{Script=Common}\p{Script=Inherited}])+")
_ALIASES = {"odia": "Orya", "bangla": "Beng", "hans": "Hani", "hant": "Hani"}
_MIXTURES = {
    "Jpan": ("Hani", "Hira", "Kana"),
    "Hang": ("Hang", "Hani"),
    "Kore": ("Hang", "Hani"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
}
_SHARED = ("Zyyy", "Zinh", "Zzzz")


def script_name(name: str) -> str:
    """The Unicode name of a script given by name or ISO 15924 code."""
    code = _ALIASES.get(name.lower()) or unicodedata.script_code(name, name.title())
    if found := unicodedata.script_name(code, None):
        return str(found)
    raise SettingError(f"Unknown script {name!r}. {suggestion(name, _names())}")


def scripts_of_language(language: str) -> list[str]:
    """The scripts that a language code says its text is in; none for a label or for code."""
    code = language.partition("_")[2]
    names = (unicodedata.script_name(part, None) for part in _MIXTURES.get(code, (code,)))
    return [name for name in names if name]


def script_code(name: str) -> str:
    """The ISO 15924 code of a script given by name, or else the name as it is."""
    return str(unicodedata.script_code(name, name))


def written_in(sample: str, language: str, doubt: bool = False) -> bool:
    """Whether enough of the letters' bytes are in the language's script, if it has one.

    With `doubt`, a word or two of another script are too little to go by.
    """
    letters = _NOT_LETTERS.sub("", sample)
    own = scripts_of_language(language)
    foreign = len(_letters_of(*own).sub("", letters).encode()) if own else 0
    return foreign <= (1 - MIN_SCRIPT_SHARE) * len(letters.encode()) or (doubt and foreign < 12)


@cache
def _letters_of(*scripts: str) -> "regex.Pattern[str]":
    return regex.compile("[" + "".join(rf"\p{{Script={name}}}" for name in scripts) + "]+")


@cache
def _names() -> list[str]:
    return sorted(map(unicodedata.script_name, unicodedata.Scripts.NAMES))


@cache
def _letter_script(point: int) -> int:
    """An index into `_names`, or -1. Vowel signs and other marks count as letters."""
    char = chr(point)
    if unicodedata.category(char)[0] not in "LM" or unicodedata.script(char) in _SHARED:
        return -1
    return _names().index(unicodedata.script_name(unicodedata.script(char)))


def main_scripts(texts: pl.Series) -> pl.Series:
    """The script of most of each text's letters; null where it has none."""
    found = [np.zeros(0, np.int64)]
    for batch in batches(texts):
        points = np.frombuffer(batch.str.join("").item().encode("utf-32-le"), "<u4")
        present = np.flatnonzero(np.bincount(points))
        scripts, index = np.unique(
            [-1, *map(_letter_script, present.tolist())], return_inverse=True
        )
        column = np.zeros(int(present.max(initial=0)) + 1, np.int64)
        column[present] = index[1:]
        row = np.repeat(np.arange(len(batch)), batch.str.len_chars().to_numpy())
        cells = np.bincount(
            row * len(scripts) + column[points], minlength=len(batch) * len(scripts)
        )
        letters = cells.reshape(len(batch), len(scripts))
        letters[:, 0] = 0  # wins only where there is no letter
        found.append(scripts[letters.argmax(axis=1)])
    return pl.Series("script", [*_names(), None]).gather(np.concatenate(found))
