"""Finding a corpus's files, and the language that each one's path gives it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from mutant_nb.corpus.decoding import COMPRESSED, read_bytes
from mutant_nb.corpus.languages import CODE, choose_languages, label, language_code
from mutant_nb.errors import CorpusError, notify, plural
from mutant_nb.results import is_results_file
from mutant_nb.runtime.files import OUTPUT_MARK, PathLike

TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet"}
# Not .ml or .pl: `train.ml` is Malayalam far more often than OCaml.
SOURCE_CODE = {
    *(".py", ".pyi", ".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".java", ".kt", ".scala", ".go"),
    *(".rs", ".js", ".mjs", ".jsx", ".ts", ".tsx", ".rb", ".php", ".swift", ".lua", ".r", ".jl"),
    *(".hs", ".sh", ".sql", ".css"),
}
_NOT_CORPUS = {
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip"),
    *(".tar", ".pyc", ".ipynb", ".db", ".ini", ".wav", ".mp3"),
    *("readme", "license", "licence", "sources"),
}
# These endings happen to be language codes.
_NOT_LANGUAGES = {".txt", ".bak", ".old", ".new", ".org", ".bin", ".out", ".ref", ".fin"}
_SPLITS = ("train", "dev", "valid", "test", "devtest")


def as_paths(source: Iterable[PathLike] | PathLike) -> list[Path]:
    items = list(source) if isinstance(source, list | tuple) else source
    if isinstance(items, str | os.PathLike):
        items = [items]
    elif isinstance(items, Iterable) and not hasattr(items, "columns"):
        items = list(items)
    if not isinstance(items, list) or not all(isinstance(p, str | os.PathLike) for p in items):
        raise CorpusError(
            f"Cannot read a corpus from {type(source).__name__}. "
            "Give paths, a Polars DataFrame or {language: [text, ...]}."
        )
    return [Path(os.path.expanduser(item)) for item in items]  # noqa: PTH111 - never raises


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def kind_of(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def stem_of(path: Path) -> str:
    stem = path.name if path.is_dir() else _uncompressed(path).stem
    return stem.encode(errors="replace").decode()


def find_files(roots: Iterable[Path]) -> dict[Path, str]:
    """Every file to read, with the language that its path gives it."""
    found: dict[Path, str] = {}
    for root in roots:
        if not os.path.exists(root):  # noqa: PTH110 - Path.exists raises on an overlong name
            raise CorpusError(f"{str(root)[:200]}: no such file or folder. Check the path.")
        if not root.is_dir():
            found[root] = _path_label(root, root.parent)
            continue
        if (root / "train").is_dir() and any((root / n).is_dir() for n in ("parallel", "test")):
            raise CorpusError(
                f"{root}: a data folder, whose training and test text must stay apart. "
                f"Read one part of it, such as {root / 'train'}."
            )
        visible = _visible_files(root)
        left_out = [p for p in visible if {kind_of(p), stem_of(p).lower()} & _NOT_CORPUS]
        if left_out:
            names = ", ".join(path.name for path in left_out[:5])
            files = plural(len(left_out), "file that is", "files that are")
            notify(f"{root}: left out {files} not corpus text ({names}).")
        kept = sorted(set(visible) - set(left_out), key=lambda path: path.parts)
        if not kept:
            raise CorpusError(f"{root}: no text files in this folder. Check the path.")
        found |= {path: _path_label(path, root) for path in kept}
    return found


def _visible_files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    if folder.resolve() in above:  # a link back up the tree
        return []
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise CorpusError(f"{folder}: {error.strerror}. Check the folder's rights.") from None
    files = []
    for path in entries:
        if path.name.startswith((".", "__MACOSX", "__pycache__", "~$")) or path.name[-1] == "~":
            continue
        if (
            path.is_fifo() or path.is_char_device() or _is_our_output(path)
        ):  # the first two never end
            continue
        files += _visible_files(path, (*above, folder.resolve())) if path.is_dir() else [path]
    return files


def _is_our_output(path: Path) -> bool:
    """A report, a saved tokenizer or a results table, which users may keep beside their text."""
    if not path.is_dir():
        return path.suffix.lower() in (".csv", ".parquet") and is_results_file(path)
    models = ("tokenizer.json", "tokenizer.model", "patches.json")
    is_tokenizer = (path / "recipe.json").exists() and any((path / m).exists() for m in models)
    # The first release left no mark, but kept its tallies in the folder.
    return is_tokenizer or (path / OUTPUT_MARK).exists() or (path / ".cache" / "tallies").is_dir()


def is_source_code(path: Path) -> bool:
    """`main.cs` is C#, but `train.cs` is Czech."""
    is_split = stem_of(path).lower() in _SPLITS and language_code(kind_of(path)[1:])
    return kind_of(path) in SOURCE_CODE and not is_split


def _path_label(path: Path, root: Path) -> str:
    if is_source_code(path):
        return CODE
    folders, parts = path.relative_to(root).parts[:-1], stem_of(path).split(".")
    if kind_of(path) not in TABLES | _NOT_LANGUAGES:
        parts.append(kind_of(path)[1:])
    # In `corpus.en-hi.hi`, the last part that is a language names this file's side.
    in_full = [part for part in parts if "_" in part and language_code(part) == part]
    names = [*in_full, *reversed(folders), *reversed(parts), root.absolute().name]
    fallback = stem_of(root / folders[0]) if folders else stem_of(path)
    return next(filter(None, map(language_code, names)), fallback)


def narrowed(groups: list[dict[Path, str]], languages: list[str] | None) -> list[dict[Path, str]]:
    """Each group of files, less those that cannot hold any of `languages` and need no reading."""
    if languages is None:
        return groups
    named = {path: code for group in groups for path, code in group.items()}
    unsure = {path for path, code in named.items() if _may_name_languages(path, code)}
    if not unsure:
        choose_languages(languages, sorted(set(named.values())))
    wanted = set(map(label, languages))
    return [{p: c for p, c in group.items() if c in wanted or p in unsure} for group in groups]


def _may_name_languages(path: Path, code: str) -> bool:
    if code == CODE or kind_of(path) not in TABLES:
        return False
    if kind_of(path) == ".parquet" or not language_code(code):
        return True
    head = read_bytes(path, head_only=True)[0].replace(b"\0", b"").lower()
    is_json = "json" in kind_of(path)
    return (
        bool(re.search(rb'[^\\]" *lang(uage)? *"\s*:', head)) if is_json else b"lang" in head[:4096]
    )
