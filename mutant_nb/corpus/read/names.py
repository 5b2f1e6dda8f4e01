"""The one rule for a text's language: the nearest name of a language whose script it is in.

The names are those in its language column, its key, its file's name and its folders.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl
from babel.core import get_global

from mutant_nb.corpus.languages import (
    CODE,
    ENGLISH,
    label,
    language_code,
    names_script,
    nearest_language,
)
from mutant_nb.corpus.read.files import TABLES, Found, kind_of, stem_of
from mutant_nb.corpus.scripts import main_scripts, script_code, written_in
from mutant_nb.errors import SettingError

SPLITS = {"train", "dev", "val", "valid", "validation", "test", "devtest"}
#: Codes that are everyday words too. docs/reference/inputs.md lists them.
WORDS = set("an ca co cs et eu hr id io is it la ms mt no se so st to ts".split())
WORDS |= set("cat dan fin ind lit mar may per pol run sun ton".split())
NEVER = set("bak bin new old org out ref sms src tok txt".split())
_SCRIPTS = {"traditional": "Hant", "latin": "Latn", "rom": "Latn", "romanised": "Latn"}
_COPY = re.compile(r"(?i)^copy of |( - | )copy( \(?\d+\)?)?$| ?\(\d+\)$")
# Folders that only divide a data set, so that its language may be named above them.
_DIVISION = re.compile(rf"(?i){'|'.join(SPLITS)}|data|text|raw|(part|shard|chunk)?[\d._-]+|\w+=.*")
_NUMBER = re.compile(r"(?i)[\W_]*((part|shard|chunk|of)[\W_]*\d+|(?<!\d)0\d+)")
_MOST_LABELS = 100


@dataclass(frozen=True)
class Name:
    code: str
    where: str
    #: Whether it gives the script too, as `kas_Deva` does.
    scripted: bool = False
    #: Whether it stands even where the text is in another script, if nothing else names one.
    firm: bool = True


def given_language(name: object) -> Name:
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"as_language must name a language, as in 'hi'; got {name!r}.")
    if not language_code(name) and (near := nearest_language(name)):
        raise SettingError(f"Unknown language {name!r}. Did you mean {near!r}?")
    return Name(label(name), "as_language")


def cell_names(language: str | None, script: str | None, where: str) -> list[Name]:
    """What a row's cells or a key say. A value that is no language stays, as a label."""
    language, script = (language or "").strip(), (script or "").strip()
    stem = label(language).partition("_")[0]
    tags = (script, f"{stem}_{script_code(script)}")
    name = next((tag for tag in tags if names_script(tag) and language_code(tag)), language)
    return [Name(label(name), f"{where} {name!r}", names_script(name))] if name else []


def path_names(path: Path, root: Path) -> list[Name]:
    """Each part of the file's name between dots, from the last. Then its folders, up to `root`."""
    path, depth = Path(os.path.normpath(path.absolute())), len(path.parts) - len(root.parts)
    parts = _COPY.sub("", stem_of(path)).split(".")
    parts += [] if kind_of(path) in TABLES else [kind_of(path)[1:]]
    found = [name for part in parts[::-1] for name in _names_in(part, path.parent, True)]
    # wikiextractor numbers its folders AA, AB and so on.
    numbered = bool(re.fullmatch(r"[A-Z]{2}/wiki_\d+", f"{path.parent.name}/{stem_of(path)}"))
    for level, folder in list(enumerate(path.parents, 1))[numbered:]:
        if level >= depth and folder.parent.name.lower() in ("home", "users"):
            break  # Ben and Dan need not write Bengali and Danish
        key, _, value = _COPY.sub("", folder.name).rpartition("=")
        for part in value.split(".")[::-1] if not key or re.search("(?i)lang|locale", key) else ():
            found += _names_in(part, folder.parent, False)
        if level >= depth and not _DIVISION.fullmatch(folder.name):
            break
    return sorted(found, key=lambda name: "a word in" in name.where)


def _names_in(part: str, folder: Path, is_file: bool) -> Iterator[Name]:
    where, words = f"the {'file name' if is_file else 'folder'} {part!r}", re.split(r"[\W_]+", part)
    if (code := _code_of(part)) and not (len(words) == 2 and _is_pair(*words)):
        is_word = part.lower() in WORDS and code.endswith("_Latn")
        if not is_word or (is_file and len(part) == 2) or _has_languages(folder):
            yield Name(code, where, names_script(part), is_file or len(part) > 3)
        return
    # Within a longer name, only the script can show that a word is meant as a language.
    codes = [_code_of(word.removesuffix("wiki")) for word in words]
    latin = {code for code in codes if code and code.endswith("_Latn")}
    for word, code, after in zip(words, codes, [*words[1:], ""], strict=True):
        tag = f"{word}_{_SCRIPTS.get(after.lower(), after)}"
        is_sure = code not in latin or latin == {ENGLISH} or word.endswith("wiki")
        if len(tag) == len(word) + 5 and (full := language_code(tag)):
            yield Name(full, f"a word in {where}", True, False)
        elif code and code != CODE and word.lower() not in WORDS and is_sure:
            yield Name(code, f"a word in {where}", firm=False)


def _code_of(name: str) -> str | None:
    return None if name.lower() in NEVER else language_code(name)


def _has_languages(folder: Path) -> bool:
    """Whether anything in it is named for a language beyond doubt."""
    return _lists_languages(folder, folder.stat().st_mtime_ns if folder.is_dir() else 0)


@lru_cache(maxsize=64)
def _lists_languages(folder: Path, changed: int) -> bool:
    stems = (entry.name.partition(".")[0] for entry in folder.glob("*"))
    return any(stem.lower() not in (*WORDS, CODE) and _code_of(stem) for stem in stems)


def _is_pair(first: str, second: str) -> bool:
    """`en-bn` is English and Bengali, though BN is also Brunei. `pt-br` and `en-BN` are one."""
    home = get_global("likely_subtags").get(first.lower(), "")
    region = (second.isupper() and first.islower()) or home.endswith(f"_{second.upper()}")
    return len(second) == 2 and bool(language_code(second)) and not region and first != "zh"


def choose(names: Sequence[Name], texts: pl.Series, fallback: str) -> tuple[Name, str | None]:
    """The language of these texts, and any doubt about it that the user should hear."""
    some = texts.gather_every(len(texts) // 40 + 1)
    sample = " ".join(filter(None, some.str.head(8_000 // (len(some) + 1))))
    fitting = [name for name in names if written_in(sample, name.code)]
    if not (found := fitting or [name for name in names if name.firm]):
        doubt = f"nothing names a language, so it has the label {fallback!r}."
        return Name(fallback, "no language is named"), doubt
    # `zh` within `zh_Hant/` is the second.
    same = (name for name in found if name.scripted and name.code[:3] == found[0].code[:3])
    name, start = next(same, found[0]), f"read as {found[0].code}, from {found[0].where}, but"
    if not language_code(name.code):
        return name, f"{start} that is no language."
    if not fitting and not written_in(sample, name.code, doubt=True):
        script = main_scripts(pl.Series([sample])).item() or "no"
        other = f"{name.code[:3]}_{script_code(script)}"
        return name, f"{start} its text is in {script} script (as {other} is)."
    if names[0].firm and names[0].code[:3] != name.code[:3]:
        return name, f"{start} {names[0].where} says {names[0].code}."
    return name, None


def plain_labels(found: Found) -> dict[Path, str]:
    """What each file is called if nothing names its language. Numbered shards share one label."""
    own = {
        path: stem_of(path if path == root else root / path.parts[len(root.parts)])
        for path, root in found.items()
    }
    series = {name: _NUMBER.sub("", name) for name in own.values()}
    sizes = Counter(series.values())
    labels = {path: series[name] if sizes[series[name]] > 1 else name for path, name in own.items()}
    is_crowd = len(set(labels.values())) > _MOST_LABELS
    folders = {
        root: stem_of((root if root.is_dir() else root.parent).absolute()) or "text"
        for root in set(found.values())
    }
    return {p: folders[found[p]] if is_crowd or not name else name for p, name in labels.items()}
