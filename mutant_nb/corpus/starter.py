"""The starter data, drawn from installed packages so that it needs no network."""

import re
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from babel import localedata

from mutant_nb.corpus.languages import CODE, ENGLISH, language_table, scheduled_and_english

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
_SENTENCE_GAP = re.compile(r"\n|(?<=[.।۔᱾꯫]) +")
_PASSAGES = ("specimen_16", "specimen_21", "specimen_32", "specimen_36", "specimen_48", "tester")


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
        sample = language_data(locale.split("_")[0], code.split("_")[1]).sample_text
        passages = (getattr(sample, key) for key in _PASSAGES)
        lines = {line for passage in passages for line in _SENTENCE_GAP.split(passage) if line}
        # Some passages repeat others, whole or in part.
        if kept := sorted(a for a in lines if not any(a != b and a in b for b in lines)):
            text[code] = kept
    return text | {CODE: _library_source(_TEST_MODULES)}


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
