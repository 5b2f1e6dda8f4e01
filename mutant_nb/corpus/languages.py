"""Language codes: `hi`, `hin`, `Hindi` and `hi-IN` all become `hin_Deva`."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache

from babel import Locale, localedata
from babel.core import get_global

from mutant_nb.errors import InputError, suggestion
from mutant_nb.runtime.files import bundled

CODE = "code"
ENGLISH = "eng_Latn"

SPLITS = {"train", "dev", "val", "valid", "validation", "test", "devtest"}
#: Codes that are everyday words too. docs/reference/inputs.md lists them.
WORD_CODES = set("an ca co cs et eu hr id io is it la ms mt no se so st to ts".split())
WORD_CODES |= set("cat dan fin ind lit mar may per pol run sun ton".split())
#: Codes that name no language in a file's name or a column's.
NEVER_CODES = set("bak bin new old org out ref sms src tok txt".split())

_TAG = re.compile(r"([a-z]+)(?:[_-]([a-z]{4}))?(?:[_-]([a-z]{2}))?")


@cache
def language_table() -> list[dict[str, str]]:
    """The 22 scheduled languages, English, and those whose FLORES code CLDR would not give."""
    with bundled("data", "languages.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scheduled_and_english() -> list[str]:
    """The languages of the paper, each in its usual script. They lead the table."""
    codes = [row["code"] for row in language_table()]
    return codes[: codes.index(ENGLISH) + 1]


@cache
def _codes() -> dict[str, str]:
    """Lower-case code or name -> `xxx_Yyyy`."""
    likely, aliases = get_global("likely_subtags"), get_global("language_aliases")
    codes: dict[str, str] = {}
    # Only languages with a CLDR locale: ISO 639-3 as a whole would claim `dev`, `doc` and `lib`.
    for locale, name in Locale("en").languages.items():
        if "_" in locale or locale not in likely or not localedata.exists(locale):
            continue
        long = [alias for alias, short in aliases.items() if short == locale and len(alias) == 3]
        code = f"{_iso_639_3(locale, long)}_{likely[locale].split('_')[1]}"
        codes |= dict.fromkeys([locale, *long], code)
        codes.setdefault(name.lower(), code)  # `ga` is Irish, though a language is named Ga
    return codes | _listed()


@cache
def _listed() -> dict[str, str]:
    return {
        name: row["code"]
        for row in language_table()
        for name in (
            row["code"][:3],
            row["name"].lower(),
            row["locale"],
            *row["other_names"].split(),
        )
    }


def _iso_639_3(locale: str, aliases: list[str]) -> str:
    if len(locale) == 3:
        return locale
    # Of `deu` and `ger` for `de`, the ISO 639-3 code is the one that shares its letters.
    return min(
        aliases, key=lambda a: (a[:2] != locale, not set(locale) <= set(a), a), default=locale
    )


@lru_cache(maxsize=10_000)
def language_code(name: str) -> str | None:
    """The code that a file name, folder name or cell stands for, or None if it is no language."""
    name = unicodedata.normalize("NFKC", name).strip().removesuffix(".").lower()
    if name == CODE:
        return CODE
    if name in _codes():
        return _codes()[name]
    if not (tag := _TAG.fullmatch(name)):
        return None
    language, script, region = tag.groups()
    known = _codes().get(language)
    if script:
        if script.title() not in Locale("en").scripts:
            return None
        # A full FLORES code such as `arz_Arab` is kept unless our table renames its language.
        if known and (len(language) != 3 or language in _listed()):
            language = known[:3]
        return f"{language}_{script.title()}" if len(language) == 3 else None
    if known and region and region.upper() in Locale("en").territories:
        regional = get_global("likely_subtags").get(f"{language}_{region.upper()}")
        return f"{known[:3]}_{regional.split('_')[1]}" if regional else known
    return None


def names_script(name: str) -> bool:
    """Whether a name gives the script, as `kas_Deva` and `zh-TW` do and `kas` does not."""
    tag = _TAG.fullmatch(name.strip().lower())
    return bool(tag and (tag[2] or language_code(name) != language_code(tag[1])))


def nearest_language(name: str) -> str | None:
    """The language's name that a label may be a misspelling of."""
    names = [key for key in _codes() if len(key) > 3] + sorted(
        set(map(str.lower, _codes().values()))
    )
    near = difflib.get_close_matches(
        name.lower(), [n for n in names if n[:2] == name[:2].lower()], 1, 0.72
    )
    return near[0] if near else None


def label(name: str) -> str:
    """The language's code, or the name itself if it is no language."""
    return language_code(name) or name.strip()


def language_name(code: str) -> str:
    """`Hindi` for `hin_Deva`, with the script where it is not the usual one."""
    language, _, script = code.partition("_")
    usual = _codes().get(language)
    if usual is None or script not in Locale("en").scripts:
        return code
    name = next((row["name"] for row in language_table() if row["code"] == usual), None)
    locale = get_global("language_aliases").get(language, language)
    name = name or Locale("en").languages.get(locale, language)
    return name if usual.endswith(script) else f"{name} ({Locale('en').scripts[script]})"


def is_romanised(code: str) -> bool:
    """In Latin letters, though the language is usually written in others."""
    return code.endswith("_Latn") and not _codes().get(code[:3], code).endswith("_Latn")


def choose_languages(wanted: str | Iterable[str], present: Iterable[str]) -> list[str]:
    """The codes of the `wanted` languages, each of which must be `present`."""
    present = list(present)
    chosen = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        code = name if name in present else label(name)
        if code in present:
            chosen.append(code)
        elif language_code(name):
            raise InputError(
                f"There is no text in {code}, only in: {', '.join(present)}. "
                "A file's language comes from its name, its folder or a 'language' column. "
                "To set it, pass as_language= to read_corpus (--as-language)."
            )
        else:
            spellings = [key for key, known in _codes().items() if known in present]
            hint = suggestion(name, present + spellings)
            if not hint.startswith("Did"):
                hint = suggestion(name, present)
            raise InputError(f"Unknown language {name!r}. {hint}")
    if not chosen:
        raise InputError(f"No language was chosen. Choose from: {', '.join(present)}.")
    return list(dict.fromkeys(chosen))
