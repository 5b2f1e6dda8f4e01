"""Writing systems, by their Unicode names, and what counts as a word in each."""

from functools import cache

import numpy as np
import polars as pl
import regex
from babel import Locale
from fontTools import unicodedata

from mutant_nb.corpus.corpus import batches
from mutant_nb.errors import InputError, suggestion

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

# A line may break between these letters, which is how Unicode marks writing with no spaces.
_BREAKS_ANYWHERE = r"[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}\p{lb=AS}]"
_ENDS = "TSHEG|WORDSPACE|WORD (SEPARATOR|DIVIDER)"  # in the names of marks that end a word
LONGEST_PASSAGE = 1_000  # characters; a document with no more is one passage
# ISO 15924 has these codes for kinds and mixtures of Han, and Unicode has not.
_HAN = dict.fromkeys(["Hans", "Hant", "Hanb", "Hrkt", "Jpan"], "Hani")


def script_name(name: str) -> str:
    """The Unicode name of a script given by name or ISO 15924 code."""
    code = _ALIASES.get(name.lower()) or unicodedata.script_code(name, name.title())
    if found := unicodedata.script_name(code, None):
        return str(found)
    raise InputError(f"Unknown script {name!r}. {suggestion(name, _names())}")


def scripts_of_language(language: str) -> list[str]:
    """The scripts that a language code says its text is in; none for a label or for code."""
    code = language.partition("_")[2]
    names = (unicodedata.script_name(part, None) for part in _MIXTURES.get(code, (code,)))
    return [name for name in names if name]


def script_code(name: str) -> str:
    """The ISO 15924 code of a script given by name, or else the name as it is."""
    return str(unicodedata.script_code(name, name))


def written_in(sample: str, language: str, lenient: bool = False) -> bool:
    """Whether enough of the letters' bytes are in the language's script, if it has one.

    If `lenient`, a word or two of another script are too little to go by.
    """
    letters = _NOT_LETTERS.sub("", sample)
    own = scripts_of_language(language)
    foreign = len(_letters_of(*own).sub("", letters).encode()) if own else 0
    return foreign <= (1 - MIN_SCRIPT_SHARE) * len(letters.encode()) or (lenient and foreign < 12)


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


@cache
def _characters() -> str:
    """The four planes that hold letters."""
    return str(np.r_[:0xD800, 0xE000:0x40000].astype("<u4").tobytes(), "utf-32-le")


def _matching(pattern: str, text: str = "") -> str:
    return "".join(regex.findall(f"(?V1){pattern}+", text or _characters()))


@cache
def _separators(names: str) -> str:
    marks = _matching(r"\p{Po}")
    return "".join(mark for mark in marks if regex.search(names, unicodedata.name(mark, "")))


@cache
def _script_unit(script: str) -> str:
    try:
        own = _matching(rf"\p{{sc={script}}}")
    except regex.error:
        return ""
    if not own or not (letters := _matching(r"\p{L}", own)):
        return ""
    if 2 * len(_matching(_BREAKS_ANYWHERE, letters)) > len(letters):
        return "character"
    return "syllable" if any(mark in own for mark in _separators("TSHEG")) else ""


@cache
def unit_of(language: str) -> str:
    """What is counted where a language's script marks no words: "character" or "syllable"."""
    script = found[1] if (found := regex.search(r"_([A-Z][a-z]{3})$", language)) else "Latn"
    return _script_unit(_HAN.get(script, script))


@cache
def _unspaced() -> str:
    """The characters of every script that is counted by character, as ranges."""
    letters = _matching(rf"[{_BREAKS_ANYWHERE}&&\p{{L}}--\p{{Han}}]") + "一"
    classes = ["ー"]  # the mark of a long vowel, which both kinds of kana share
    for script in Locale("en").scripts:
        try:
            if regex.search(own := rf"\p{{sc={script}}}", letters) and unit_of(f"_{script}"):
                classes.append(own)
        except regex.error:
            continue
    runs = regex.findall(f"[{''.join(classes)}]+", _characters())
    return "".join(f"{run[0]}-{run[-1]}" for run in runs)


@cache
def word_pattern(language: str) -> str:
    """A word ends at whitespace, or after a mark that stands for it, as in Tibetan and Ethiopic."""
    if unit_of(language) == "character":
        return r"\S"
    alone, ends = _unspaced(), _separators(_ENDS)
    return rf"[{alone}]|[^\s{alone}{ends}]+(?:[{ends}]\p{{P}}*)?|[{ends}]+"


@cache
def _passage() -> regex.Pattern[str]:
    return regex.compile(
        rf"(?s)\A.{{1,{LONGEST_PASSAGE}}}\Z|.{{1,600}}\Z|.{{200,600}}\n|.{{200,600}}\p{{STerm}}\s"
        rf"|.{{200,}}?(?:\s|(?:(?<=[{_separators(_ENDS)}])|(?={_BREAKS_ANYWHERE}))(?=\p{{L}})|\Z)"
    )


def passages(texts: pl.Series) -> pl.Series:
    """Each document as a list of passages, cut after a line, or else a sentence, or else a word."""
    return pl.Series(texts.name, list(map(_passage().findall, texts)), pl.List(pl.String))
