"""What the names of a file and of its folders say about its language."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from babel.core import get_global

from mutant_nb.corpus.languages import CODE, ENGLISH, language_code, names_script
from mutant_nb.corpus.read.files import TABLES, Found, kind_of, stem_of

SPLITS = {"train", "dev", "val", "valid", "validation", "test", "devtest"}

# These happen to be language codes. In a path they mean something else.
_NEVER = {"src", "tok", "txt"}
_ENDINGS = {"bak", "old", "new", "org", "bin", "out", "ref", "fin"}
_FILLERS = {
    *"c4 mc4 cc oscar wiki wikipedia meta part shard chunk of dedup corpus mono sentences".split(),
    *SPLITS,
}
_SCRIPTS = {
    **dict.fromkeys(("rom", "roman", "romanised", "romanized", "translit", "latin"), "Latn"),
    **{"traditional": "Hant", "simplified": "Hans", "cyrillic": "Cyrl", "devanagari": "Deva"},
}
_KINDS_OF_TEXT = {"news", "text", "data", "web", "words", "tweets"}
_ALSO_WORDS = {"mar", "may", "fin", "sun", "cat"}
_COPY = re.compile(r"(?i)^copy of |( - | )copy( \(?\d+\)?)?$| ?\(\d+\)$")
# Folders that only divide a data set, so that its language may be named above them.
_DIVISION = re.compile(rf"(?i){'|'.join(SPLITS)}|data|text|raw|(part|shard|chunk)?[\d._-]+|\w+=.*")
_SHARD = re.compile(r"(?i)(?<!\d)0\d|(part|shard|chunk|-of)[-_ .]?\d")
_MOST_OTHER_WORDS = 3  # a longer name is a phrase, in which `or` and `as` are only words
_MOST_LABELS = 100


@dataclass(frozen=True)
class Clue:
    #: Several where a name holds a pair of languages.
    codes: tuple[str, ...]
    where: str
    #: Whether it names the script, too.
    scripted: bool = False
    #: Whether it is only a word within a longer name, which the text's script must bear out.
    weak: bool = False
    #: Whether even the script cannot bear it out: `it_jobs` and `ms_marco` are English.
    idle: bool = False
    #: A language that it does not suggest, but does not contradict either.
    also: str | None = None


def clue_in(name: str, where: str) -> Clue | None:
    """The language in one name, such as `hi`, `en-hi`, `hiwiki` or `c4-hi-Latn`."""
    where = f"{where} {name!r}"
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])2(?=[a-z])", "-", name))
    whole = None if name.lower() in _NEVER else language_code(name)
    if whole and not (len(words) == 2 and _is_pair(*words)):
        # `ca-es` is Catalan as in Spain, unless a file in it says that it is Spanish.
        also = language_code(words[-1]) if len(words) == 2 else None
        return Clue((whole,), where, names_script(name), also=also)
    found, others, alone = dict[str, str](), list[str](), len(words) == 2
    while words:
        word, after = words.pop(0).lower(), "".join(words[:1])
        word = word.removesuffix("wiki") or word
        tag = f"{word}_{_SCRIPTS.get(after.lower(), after)}"
        if names_script(tag) and (code := language_code(tag)) and not _is_pair(word, after):
            found[code] = tag
            words.pop(0)
        elif word not in _NEVER and (code := language_code(word)) and code != CODE:
            found[code] = word
        elif not word.isdecimal() and word not in _FILLERS:
            others.append(word)
    if not found:
        return None
    scripted = all(map(names_script, found.values()))
    vague = all(code.endswith("_Latn") and code != ENGLISH for code in found)
    if all(len(word) > 3 for word in found.values()):
        others = [word for word in others if word not in _KINDS_OF_TEXT]
    idle = not scripted and len(others) > (0 if vague else _MOST_OTHER_WORDS)
    idle = idle or set(found.values()) <= _ALSO_WORDS
    return Clue(tuple(found), where, scripted, not (scripted or (alone and len(found) == 2)), idle)


def _is_pair(first: str, second: str) -> bool:
    """`en-bn` is English and Bengali, though BN is also Brunei. `pt-br` and `en-BN` are one."""
    home = get_global("likely_subtags").get(first.lower(), "")
    region = (second.isupper() and first.islower()) or home.endswith(f"_{second.upper()}")
    return len(second) == 2 and bool(language_code(second)) and not region and first != "zh"


def path_clues(path: Path, root: Path) -> list[Clue]:
    """The file's name, then its folders from the nearest, up to the first above `root`."""
    names = _COPY.sub("", stem_of(path)).split(".")
    if kind_of(path) not in TABLES and kind_of(path)[1:] not in _ENDINGS:
        names.append(kind_of(path)[1:])
    # In `corpus.hi.en`, the last part that is a language names this file's side.
    own = [clue for name in reversed(names) if (clue := clue_in(name, "the file name"))]
    # wikiextractor numbers its folders AA, AB and so on.
    numbered = re.fullmatch(r"[A-Z]{2}/wiki_\d+", f"{path.absolute().parent.name}/{stem_of(path)}")
    folder, depth = path.absolute().parent, len(path.parts) - len(root.parts) - 1
    return own + (
        _folder_clues(folder.parent, depth - 1) if numbered else _folder_clues(folder, depth)
    )


@lru_cache(maxsize=64)
def _folder_clues(folder: Path, depth: int) -> list[Clue]:
    """`depth` is how many of the folders lie within the one that was asked for."""
    names: list[str] = []
    for level, parent in enumerate((Path(os.path.normpath(folder)) / "file").parents):
        if parent.parent.name.lower() in ("home", "users") and level >= depth:
            break  # Ben and Dan need not write Bengali and Danish
        key, _, value = parent.name.rpartition("=")
        if not key or re.search(r"(?i)lang|locale", key):
            names += reversed(_COPY.sub("", value).split("."))
        if level >= depth and not _DIVISION.fullmatch(parent.name):
            break
    return [clue for name in names if (clue := clue_in(name, "the folder"))]


def plain_labels(found: Found) -> dict[Path, str]:
    """What each file is called if nothing names its language. Shards share one label."""

    def own(path: Path, root: Path) -> str:
        return stem_of(path if path == root else root / path.parts[len(root.parts)])

    labels = {path: own(path, root) for path, root in found.items()}
    series = {
        name: re.sub(r"(?i)[\W_]*((part|shard|chunk|of)[\W_]*)?\d+", "", name)
        for name in labels.values()
    }
    sizes = Counter(series.values())
    shards = {
        shared for name, shared in series.items() if sizes[shared] > 1 and _SHARD.search(name)
    }
    labels = {p: series[n] if series[n] in shards else n for p, n in labels.items()}
    crowd = len(set(labels.values())) > _MOST_LABELS
    folders = {
        root: stem_of((root if root.is_dir() else root.parent).absolute())
        for root in set(found.values())
    }
    return {p: folders[found[p]] or "text" if crowd or not n else n for p, n in labels.items()}
