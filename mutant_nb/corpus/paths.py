"""Which files of a folder hold text, and which language their names give.

There is one rule for a text's language: it is the nearest name of a language whose script the text
is in. The names are those in its language column, its key, its file's name and its folders.
"""

import glob
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import polars as pl
from babel.core import get_global

from mutant_nb.corpus.formats import FORMATS, MARKUP, kind_of, stem_of
from mutant_nb.corpus.languages import (
    CODE,
    ENGLISH,
    NEVER_CODES,
    SPLITS,
    WORD_CODES,
    label,
    language_code,
    names_script,
    nearest_language,
)
from mutant_nb.corpus.scripts import main_scripts, script_code, written_in
from mutant_nb.errors import InputError, notify, plural
from mutant_nb.results import EVIDENCE, SCHEMA
from mutant_nb.runtime.delimited import among, column_key, find_header
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.outputs import TEXT, manifest

#: Each file to read, with the file or folder that was named for it.
Found = dict[Path, Path]

_NOT_CORPUS = {
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip"),
    *(".tar", ".pyc", ".ipynb", ".db", ".ini", ".wav", ".mp3", ".safetensors", *MARKUP),
    *(".ids", ".scores", ".idx", ".index", ".identifier", ".crc", ".sig", ".asc", ".lock", ".bib"),
    *(".tmp", ".part", ".incomplete", ".crdownload", ".torrent"),
    *("readme", "license", "licence", "sources", "citation", "_success", "_metadata"),
    *("_common_metadata", "dataset_info", "dataset_infos"),
} - FORMATS.keys()
_CHECKSUMS = re.compile(r"(?i)(^|[._-])(md5|sha\d+|checksum)(sum)?s?(\.txt|\.json|$)")
_MODELS = {"tokenizer.json", "tokenizer.model", "patches.json"}
_BESIDE_A_MODEL = {
    *("recipe.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "config.json", "generation_config.json", *_MODELS),
}
_RESULTS = SCHEMA.keys() - EVIDENCE  # a table of results is no text, whoever saved it
_PAGES = {"training", "languages", "tokenizers", "more"}
_OF_A_REPORT = {"assets", "details", "executed", "index.html", "reference.html"}
_OF_A_REPORT |= {"mixes.csv", "averages.parquet", "leaderboard.csv"}
_NAMES_A_FILE = re.compile(
    rf"(?!\w+://)\S+\.(txt|{'|'.join(t[1:] for t in FORMATS)})(\.\w+)?", re.I
)


_SCRIPTS = {"traditional": "Hant", "latin": "Latn", "rom": "Latn", "romanised": "Latn"}
_COPY = re.compile(r"(?i)^copy of |( - | )copy( \(?\d+\)?)?$| ?\(\d+\)$")
# Folders that only divide a data set, so that its language may be named above them.
_DIVISION = re.compile(rf"(?i){'|'.join(SPLITS)}|data|text|raw|(part|shard|chunk)?[\d._-]+|\w+=.*")
_NUMBER = re.compile(r"(?i)[\W_]*((part|shard|chunk|of)[\W_]*\d+|(?<!\d)0\d+)")
_MOST_LABELS = 100
_GIVE_TEXT = ' If this is the text itself, give it with its language, as in {"hi": [text]}.'


def as_paths(source: Iterable[PathLike] | PathLike) -> list[Path]:
    items = [source] if isinstance(source, str) or not isinstance(source, Iterable) else [*source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"Cannot read files from {type(source).__name__}. Give paths.")
    return [Path(os.path.expanduser(item)) for item in items]  # noqa: PTH111 - never raises


def is_path(item: object) -> bool:
    """Whether something that could also be a document is surely meant as a path."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    if len(item) > 1000 or not re.search(r"\w", item):
        return False
    path = os.path.expanduser(item)  # noqa: PTH111
    if os.path.exists(path) or _NAMES_A_FILE.fullmatch(item):  # noqa: PTH110
        return True
    if re.fullmatch(r"\*[\w.*-]*\.\w+", item):
        return any(Path().glob(re.sub(r"\*+", "*", item)))
    # A mistyped path still has an ending, or starts in a folder that exists.
    steps = re.fullmatch(r"([/~.]*[\w.-]+)/[\w./*?=-]+?(\.[a-z]+)?", item, re.ASCII)
    return bool(steps and (steps[2] or os.path.isdir(os.path.expanduser(steps[1]))))  # noqa: PTH111, PTH112


def reads_as_text(name: str) -> bool:
    """Whether a name that leads to no file is more like a sentence than a mistyped path."""
    is_path_like = re.search(r"^\S*[/\\]|\.[a-z]\w*$", name)
    return not is_path_like and (len(name.split()) > 1 or not name.isascii())


def find_files(roots: Iterable[Path]) -> Found:
    found: Found = {}
    for root in roots:
        entries = [root]
        if not os.path.exists(root):  # noqa: PTH110 - Path.exists raises on an overlong name
            # pathlib's own glob takes no absolute pattern.
            matches = [] if "\0" in str(root) else glob.glob(str(root), recursive=True)  # noqa: PTH207
            if not (entries := list(map(Path, matches))):
                fix = "Check the path." + _GIVE_TEXT * reads_as_text(str(root))
                raise InputError(f"{str(root)[:200]}: no such file or folder. {fix}")
            root = Path(*takewhile(lambda part: glob.escape(part) == part, root.parts))
        elif not root.is_dir():
            found[root] = root
            continue
        visible = {file for entry in entries for file in _visible_files(entry)}
        visible -= _outputs(root, {path.parent for path in visible})
        tops = {path.relative_to(root).parts[0] for path in visible if path.parent != root}
        if "train" in tops and tops & {"parallel", "test"}:
            raise InputError(
                f"{root}: a data folder, whose training and test text must stay apart. "
                f"Read one part of it, such as {root / 'train'}."
            )
        others = {path for path in visible if _is_no_text(path)}
        names = ", ".join(sorted(path.name for path in others)[:5])
        left_out = (
            f"{plural(len(others), 'file that is', 'files that are')} not corpus text ({names})"
        )
        if visible == others:
            only = f", only {left_out}" if others else ""
            raise InputError(f"{root}: no text files in this folder{only}. Check the path.")
        if others:
            notify(f"{root}: left out {left_out}.")
        found |= dict.fromkeys(sorted(visible - others, key=lambda path: path.parts), root)
    return found


def _outputs(root: Path, folders: set[Path]) -> set[Path]:
    """What the manifests list, in these folders and those between them and `root`."""
    folders |= {above for path in folders for above in path.parents if above.is_relative_to(root)}
    return {
        folder / name
        for folder in folders
        for name, entry in manifest(folder).items()
        if entry["kind"] != TEXT and entry["bytes"] == (folder / name).stat().st_size
    }


def _has_columns(path: Path, names: Collection[str]) -> bool:
    unreadable = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
    if (ending := path.suffix.lower()) in (".csv", ".parquet") and path.is_file():
        with suppress(*unreadable), path.open("rb") as file:
            if ending == ".parquet":
                return set(names) <= set(pl.read_parquet_schema(file))
            head = file.read(4096).decode("ascii", errors="ignore").replace("\0", "")
            header = find_header(head.splitlines(), among(names))
            return header is not None and set(names) <= set(map(column_key, header.cells))
    return False


def _is_no_text(path: Path) -> bool:
    is_checkpoint = kind_of(path) == ".pt" and zipfile.is_zipfile(path)  # or else Portuguese
    return is_checkpoint or bool(
        {kind_of(path), stem_of(path).lower()} & _NOT_CORPUS or _CHECKSUMS.search(path.name)
    )


def _visible_files(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if not path.is_dir():
        endless = path.is_fifo() or path.is_char_device()
        return [] if endless or _has_columns(path, _RESULTS) else [path]
    if (real := path.resolve()) in above:  # a link back up the tree
        return []
    try:
        names = {entry.name for entry in path.iterdir()}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the folder's rights.") from None
    # Earlier releases kept no manifest, so their reports and shards are known by their layout.
    if (path / "details" / "report.json").is_file():
        pages = {
            n for n in names & _PAGES if all(p.suffix == ".html" for p in (path / n).glob("*"))
        }
        names -= pages | _OF_A_REPORT
    if "tokens-00000.npy" in names:
        names = {name for name in names if name != "index.json" and not name.endswith(".npy")}
    if ".mutant-nb" in names:
        names -= {name for name in names if _has_columns(path / name, ["format_version"])}
    if names & _MODELS:
        names -= _BESIDE_A_MODEL
    if "dataset_info.json" in names:  # a data set that Hugging Face's library saved
        names = {n for n in names if n.endswith(".arrow") and not n.startswith("cache-")} or names
    if "dataset_dict.json" in names:
        names.remove("dataset_dict.json")
    hidden = (".", "__MACOSX", "__pycache__", "~$")
    shown = [name for name in sorted(names) if not name.startswith(hidden) and name[-1] != "~"]
    return [file for name in shown for file in _visible_files(path / name, (*above, real))]


@dataclass(frozen=True)
class Name:
    """Something that names a language, and `where` it was found."""

    code: str
    where: str
    #: Whether it gives the script too, as `kas_Deva` does.
    scripted: bool = False
    #: Whether it stands even where the text is in another script, if nothing else names one.
    firm: bool = True
    of_folder: bool = False
    #: Whether it is only one word of a longer name.
    partial: bool = False


def given_language(name: object) -> Name:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"as_language must name a language, as in 'hi'; got {name!r}.")
    if not language_code(name) and (near := nearest_language(name)):
        raise InputError(f"Unknown language {name!r}. Did you mean {near!r}?")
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
    parts += [] if kind_of(path) in FORMATS else [kind_of(path)[1:]]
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
    return sorted(found, key=lambda name: name.partial)


def _names_in(part: str, folder: Path, is_file: bool) -> Iterator[Name]:
    where, words = f"the {'file name' if is_file else 'folder'} {part!r}", re.split(r"[\W_]+", part)
    if (code := _code_of(part)) and not (len(words) == 2 and _is_pair(*words)):
        is_word = part.lower() in WORD_CODES and code.endswith("_Latn")
        if not is_word or (is_file and len(part) == 2) or _has_languages(folder):
            yield Name(code, where, names_script(part), is_file or len(part) > 3, not is_file)
        return
    # Within a longer name, only the script can show that a word is meant as a language.
    codes = [_code_of(word.removesuffix("wiki")) for word in words]
    latin = {code for code in codes if code and code.endswith("_Latn")}
    for word, code, after in zip(words, codes, [*words[1:], ""], strict=True):
        tag = f"{word}_{_SCRIPTS.get(after.lower(), after)}"
        is_sure = code not in latin or latin == {ENGLISH} or word.endswith("wiki")
        if len(tag) == len(word) + 5 and (full := language_code(tag)):
            yield Name(full, f"a word in {where}", True, False, not is_file, partial=True)
        elif code and code != CODE and word.lower() not in WORD_CODES and is_sure:
            yield Name(code, f"a word in {where}", False, False, not is_file, partial=True)


def _code_of(name: str) -> str | None:
    return None if name.lower() in NEVER_CODES else language_code(name)


def _has_languages(folder: Path) -> bool:
    """Whether anything in it is named for a language beyond doubt."""
    return _lists_languages(folder, folder.stat().st_mtime_ns if folder.is_dir() else 0)


@lru_cache(maxsize=64)
def _lists_languages(folder: Path, changed: int) -> bool:
    stems = (entry.name.partition(".")[0] for entry in folder.glob("*"))
    return any(stem.lower() not in (*WORD_CODES, CODE) and _code_of(stem) for stem in stems)


def _is_pair(first: str, second: str) -> bool:
    """`en-bn` is English and Bengali, though BN is also Brunei. `pt-br` and `en-BN` are one."""
    home = get_global("likely_subtags").get(first.lower(), "")
    region = (second.isupper() and first.islower()) or home.endswith(f"_{second.upper()}")
    return len(second) == 2 and bool(language_code(second)) and not region and first != "zh"


def language_of(names: Sequence[Name], texts: pl.Series, fallback: str) -> tuple[Name, str | None]:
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
    if not fitting and not written_in(sample, name.code, lenient=True):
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
