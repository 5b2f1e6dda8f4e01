"""The usual letters, digits and signs of a language, from the data of Google Fonts and of CLDR."""

import datetime
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from babel import localedata, numbers
from babel.core import get_global

from mutant_nb.corpus.languages import CODE, language_table, scheduled_and_english
from mutant_nb.corpus.scripts import scripts_of_language
from mutant_nb.corpus.starter import language_data

ZEROS = {
    **{"Latin": "0", "Devanagari": "०", "Bengali": "০", "Gurmukhi": "੦", "Gujarati": "૦"},
    **{"Oriya": "୦", "Tamil": "௦", "Telugu": "౦", "Kannada": "೦", "Malayalam": "൦"},
    **{"Arabic": "\u0660", "Arabic, eastern": "\u06f0", "Ol Chiki": "᱐", "Meetei Mayek": "꯰"},
}
#: Letters such as U+09DF, which Unicode has as one character but normalises to two. Keyboards
#: differ over them, so both spellings are common.
TWO_SPELLINGS = {
    letter: parts
    for letter in map(chr, range(0x0900, 0x1000))
    if len(parts := unicodedata.normalize("NFC", letter)) == 2
}
_WITH_DANDA = ("Devanagari", "Bengali", "Gurmukhi", "Oriya")
_SIGNS = {
    "Arabic": "۔،؟",
    "Ol Chiki": "᱾᱿",
    "Meetei Mayek": "".join(map(chr, range(0xABC0, 0xABEE))),  # its letters are not listed
}
_JOINERS = {"\u200c", "\u200d"}
_MOST_LETTERS = 500  # beyond this, as in Han and Hangul, the text decides which are worth a token
_CURRENCIES_OF = datetime.date(2025, 1, 1)  # so that an alphabet does not change overnight


@cache
def _listed(language: str) -> Any:
    stem, _, script = language.partition("_")
    locales = [row["locale"] for row in language_table() if row["code"][:3] == stem]
    names = [*locales, get_global("language_aliases").get(stem, stem), stem] if script else []
    found = (language_data(name.split("_")[0], script.replace("Hang", "Kore")) for name in names)
    return next((data for data in found if data is not None), None)


@cache
def alphabet(language: str) -> str:
    """A language's usual letters and marks outside ASCII, with its script's digits and stops and,
    for a scheduled language, the rupee sign."""
    listed = _listed(language)
    found = "" if listed is None else listed.exemplar_chars.base + listed.exemplar_chars.marks
    for name in scripts_of_language(language):
        zeros = [ord(zero) for key, zero in ZEROS.items() if key.split(",")[0] == name]
        with suppress(KeyError):
            zeros.append(ord(unicodedata.lookup(f"{name} digit zero")))
        found += "".join(chr(zero + digit) for zero in zeros for digit in range(10))
        found += _SIGNS.get(name, "") + "।॥" * (name in _WITH_DANDA)
    found += "₹" * (language[:4] in {code[:4] for code in scheduled_and_english()})
    return "".join(sorted(char for char in set(found) - {"◌"} if not char.isascii()))


def _letters(language: str) -> set[str]:
    """Its `alphabet` in both cases, with its rarer letters and those that its letters compose."""
    found, listed = set(alphabet(language)), _listed(language)
    if listed is not None and not language.endswith("_Latn"):  # there, they are others' letters
        found |= {c for c in listed.exemplar_chars.auxiliary if unicodedata.category(c)[0] in "LM"}
    found |= {char.upper() for char in found if len(char.upper()) == 1}
    composed = map(chr, range(0x0600, 0x1000))
    found |= {char for char in composed if found.issuperset(unicodedata.normalize("NFD", char))}
    return found if len(found) <= _MOST_LETTERS else set()


def _signs(language: str) -> set[str]:
    """Its numerals, punctuation and joiners, and the currency signs of where it is written."""
    if (listed := _listed(language)) is None:
        return set()
    chars = listed.exemplar_chars
    locales = {"en", *filter(localedata.exists, [listed.language])}
    money = "".join(
        numbers.get_currency_symbol(currency, locale)
        for region in listed.region
        for currency in numbers.get_territory_currencies(region, _CURRENCIES_OF)
        for locale in locales
    )
    signs = {char for char in money if unicodedata.category(char) == "Sc"}
    return {*chars.numerals, *chars.punctuation, *_JOINERS.intersection(chars.auxiliary), *signs}


def usual_characters(sizes: Mapping[str, int], room: int) -> str:
    """Those outside ASCII of each language, the largest text first, in a quarter of the `room`."""
    found: set[str] = set()
    for language in sorted(sizes, key=lambda code: -sizes[code]):
        own = _letters(language) | _signs(language)
        if len(more := found | {char for char in own if not char.isascii()}) <= room // 4:
            found = more
    return "".join(sorted(found))


def sample_sentence(language: str) -> str:
    """Public text: a line of code, or some of the Universal Declaration of Human Rights."""
    if language == CODE:
        return "def count_tokens(fileName):\n    return len(HTTPServer.read(fileName, 4096))"
    samples = getattr(_listed(language), "sample_text", None)
    return (samples.specimen_32 or samples.tester) if samples else ""
