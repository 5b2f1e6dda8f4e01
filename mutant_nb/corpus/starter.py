"""Text and alphabets from installed packages, so that a first run needs no network."""

import datetime
import re
import sysconfig
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

from babel import localedata, numbers
from babel.core import get_global

from mutant_nb.corpus.languages import (
    CODE,
    ENGLISH,
    label,
    language_code,
    language_table,
    scheduled_and_english,
)
from mutant_nb.corpus.scripts import scripts_of_language
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, write_file
from mutant_nb.runtime.outputs import TEXT, writing

_TRAINING_MODULES = (
    "argparse base64 bdb dataclasses difflib enum filecmp functools gettext glob gzip ipaddress "
    "netrc pprint queue selectors shelve threading trace traceback"
)
# None of these is in the text that mutant-indic was trained on.
_TEST_MODULES = "bz2 cProfile codeop copy copyreg getopt getpass graphlib reprlib shlex textwrap"
_LOCALE_SECTIONS = (
    "languages territories scripts currency_names currency_names_plural time_zones meta_zones "
    "months days quarters eras day_periods unit_patterns unit_display_names date_fields"
)
_SENTENCE_GAP = re.compile(r"\n|(?<=[.।۔᱾꯫።։။]) +|(?<=።)፡|(?<=。)")
_PASSAGES = ("specimen_16", "specimen_21", "specimen_32", "specimen_36", "specimen_48", "tester")
_SAMPLE_LANGUAGES = ("en", "hi", "or", "ta")
_LONGEST_LINE = 500  # characters; training would cut a longer table of Python's help, with a notice


def _locales() -> dict[str, str]:
    """Code -> CLDR locale."""
    locales = {row["code"]: row["locale"] for row in language_table()}
    return {code: locales[code] for code in scheduled_and_english()} | {"mni_Mtei": "mni_Mtei"}


def starter_training_text() -> dict[str, list[str]]:
    """Names, dates and units from Babel's CLDR data; Python's help topics and library source."""
    from pydoc_data.topics import topics

    text = {code: _locale_text(locale) for code, locale in _locales().items()}
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    text[ENGLISH] += dict.fromkeys(
        " ".join(part.split()) for part in paragraphs if "+--" not in part
    )
    return text | {CODE: _library_source(_TRAINING_MODULES)}


def language_data(locale: str, script: str) -> Any:
    """What `gflanguages` holds on a language in a script, or None."""
    from gfmetadata import LanguageProto, text_format

    # `gflanguages.LoadLanguages` would parse 1,700 files for the few that are needed.
    path = files("gflanguages.data") / "languages" / f"{locale}_{script}.textproto"
    if not path.is_file():
        return None
    return text_format.Parse(path.read_text(encoding="utf-8"), LanguageProto())


def starter_test_text() -> dict[str, list[str]]:
    """Passages of the Universal Declaration of Human Rights from `gflanguages`, and code."""
    text = {}
    for code, locale in _locales().items():
        if kept := _sentences(language_data(locale.split("_")[0], code.split("_")[1])):
            text[code] = kept
    return text | {CODE: _library_source(_TEST_MODULES)}


def _sentences(data: Any) -> list[str]:
    passages = (getattr(data.sample_text, key) for key in _PASSAGES)
    lines = {line for passage in passages for line in _SENTENCE_GAP.split(passage) if line.strip()}
    # Some passages repeat others, whole or in part.
    return sorted(a for a in lines if not any(a != b and a in b for b in lines))


@cache
def udhr_languages() -> dict[str, Any]:
    """What `gflanguages` holds on each language that has passages, by our code for it."""
    paths = sorted((files("gflanguages.data") / "languages").iterdir(), key=lambda path: path.name)
    found = (language_data(*p.name.removesuffix(".textproto").rsplit("_", 1)) for p in paths)
    languages = {}
    # Where two have one code, as Yoruba and Yoruba in Benin do, the more widely spoken stays.
    for data in sorted(found, key=lambda data: data.population):
        if _sentences(data):
            code = language_code(f"{data.language}_{data.script.replace('Kore', 'Hang')}")
            languages[code or data.id] = data
    return languages


def udhr_sentences(language: str) -> list[str]:
    return _sentences(udhr_languages()[language])


def _locale_text(locale: str) -> list[str]:
    data = localedata.load(locale)
    inherited = set(_strings(localedata.load("root")))
    strings = (text for key in _LOCALE_SECTIONS.split() for text in _strings(data.get(key)))
    return sorted(set(strings) - inherited)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value.replace("{0}", "").strip()
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _strings(item)


def _library_source(modules: str) -> list[str]:
    paths = (Path(sysconfig.get_path("stdlib"), f"{name}.py") for name in modules.split())
    return [path.read_text(encoding="utf-8") for path in paths if path.exists()]


@public
def write_sample(folder: PathLike = "sample", *, overwrite: bool = False) -> Path:
    """Write a small data folder in English, Hindi, Odia and Tamil, with no network.

    Its `train/` holds names of places, dates and units, and Python's help topics. Its `test/`
    holds sentences of the Universal Declaration of Human Rights. That is enough to try every
    function, and far too little to train a good tokenizer.

    Args:
        folder: Where to write it.
        overwrite: Replace files that you wrote or changed. Otherwise they are refused.

    Returns:
        The folder.

    Example:
        >>> mn.write_sample("sample")
        >>> mn.read_corpus("sample/train").languages
        ['eng_Latn', 'hin_Deva', 'ory_Orya', 'tam_Taml']
    """
    parts = {"train": starter_training_text(), "test": starter_test_text()}
    with writing(root := Path(folder).expanduser(), TEXT, overwrite) as draft:
        for (part, text), name in product(parts.items(), _SAMPLE_LANGUAGES):
            lines = (f"{line}\n" for line in text[label(name)] if 0 < len(line) <= _LONGEST_LINE)
            write_file(draft / part / f"{name}.txt", "".join(lines))
    return root


# The usual letters, digits and signs of a language, from the data of Google Fonts and of CLDR.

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
def _font_data(language: str) -> Any:
    stem, _, script = language.partition("_")
    locales = [row["locale"] for row in language_table() if row["code"][:3] == stem]
    names = [*locales, get_global("language_aliases").get(stem, stem), stem] if script else []
    found = (language_data(name.split("_")[0], script.replace("Hang", "Kore")) for name in names)
    return next((data for data in found if data is not None), None)


@cache
def alphabet(language: str) -> str:
    """A language's usual letters and marks outside ASCII, with its script's digits and stops and,
    for a scheduled language, the rupee sign."""
    listed = _font_data(language)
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
    found, listed = set(alphabet(language)), _font_data(language)
    if listed is not None and not language.endswith("_Latn"):  # there, they are others' letters
        found |= {c for c in listed.exemplar_chars.auxiliary if unicodedata.category(c)[0] in "LM"}
    found |= {char.upper() for char in found if len(char.upper()) == 1}
    composed = map(chr, range(0x0600, 0x1000))
    found |= {char for char in composed if found.issuperset(unicodedata.normalize("NFD", char))}
    return found if len(found) <= _MOST_LETTERS else set()


def _signs(language: str) -> set[str]:
    """Its numerals, punctuation and joiners, and the currency signs of where it is written."""
    if (listed := _font_data(language)) is None:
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
    samples = getattr(_font_data(language), "sample_text", None)
    return (samples.specimen_32 or samples.tester) if samples else ""
