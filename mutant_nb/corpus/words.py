"""What counts as a word in each script, by Unicode's data, and passages that end between words."""

import unicodedata
from functools import cache

import numpy as np
import polars as pl
import regex
from babel import Locale

# A line may break between these letters, which is how Unicode marks writing with no spaces.
_BREAKS_ANYWHERE = r"[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}\p{lb=AS}]"
_ENDS = "TSHEG|WORDSPACE|WORD (SEPARATOR|DIVIDER)"  # in the names of marks that end a word
LONG = 1_000  # characters; a document with no more is one passage
# ISO 15924 has these codes for kinds and mixtures of Han, and Unicode has not.
_HAN = dict.fromkeys(["Hans", "Hant", "Hanb", "Hrkt", "Jpan"], "Hani")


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
        rf"(?s)\A.{{1,{LONG}}}\Z|.{{1,600}}\Z|.{{200,600}}\n|.{{200,600}}\p{{STerm}}\s"
        rf"|.{{200,}}?(?:\s|(?:(?<=[{_separators(_ENDS)}])|(?={_BREAKS_ANYWHERE}))(?=\p{{L}})|\Z)"
    )


def passages(texts: pl.Series) -> pl.Series:
    """Each document as a list of passages, cut after a line, or else a sentence, or else a word."""
    return pl.Series(texts.name, list(map(_passage().findall, texts)), pl.List(pl.String))
