"""Finding a corpus's files among all else that lies in its folders."""

import glob
import os
import re
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import polars as pl

from mutant_nb.errors import CorpusError, notify, plural
from mutant_nb.results import EVIDENCE, SCHEMA
from mutant_nb.runtime.delimited import among, find_header, plain
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.ownership import TEXT, manifest

#: Each file to read, with the file or folder that was named for it.
Found = dict[Path, Path]

COMPRESSED = (".gz", ".gzip", ".xz", ".bz2", ".zst", ".zstd")
TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow"}
MARKUP = {".xml", ".tmx", ".xlf", ".xliff", ".sgm", ".html", ".htm"}

_NOT_CORPUS = {
    *(".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip"),
    *(".tar", ".pyc", ".ipynb", ".db", ".ini", ".wav", ".mp3", ".safetensors", *MARKUP),
    *(".ids", ".scores", ".idx", ".index", ".identifier", ".crc", ".sig", ".asc", ".lock", ".bib"),
    *(".tmp", ".part", ".incomplete", ".crdownload", ".torrent"),
    *("readme", "license", "licence", "sources", "citation", "_success", "_metadata"),
    *("_common_metadata", "dataset_info", "dataset_infos"),
}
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
_NAMES_A_FILE = re.compile(rf"(?!\w+://)\S+\.(txt|{'|'.join(t[1:] for t in TABLES)})(\.\w+)?", re.I)


def as_paths(source: Iterable[PathLike] | PathLike) -> list[Path]:
    items = [source] if isinstance(source, str) or not isinstance(source, Iterable) else [*source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise CorpusError(f"Cannot read files from {type(source).__name__}. Give paths.")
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


@lru_cache(maxsize=64)
def _bare(path: Path) -> Path:
    """Without the endings that packing or a second download add."""
    while path.suffix.lower() in COMPRESSED or (
        re.fullmatch(r"\.(\d+|txt|bak)", path.suffix.lower())
        and Path(path.stem).suffix.lower() in (".csv", ".tsv", ".parquet", *COMPRESSED)
    ):
        path = path.with_suffix("")
    return path


def kind_of(path: Path) -> str:
    return _bare(path).suffix.lower()


def stem_of(path: Path) -> str:
    stem = path.name if path.is_dir() else _bare(path).stem
    return stem.encode(errors="replace").decode()


def find_files(roots: Iterable[Path]) -> Found:
    found: Found = {}
    for root in roots:
        entries = [root]
        if not os.path.exists(root):  # noqa: PTH110 - Path.exists raises on an overlong name
            # pathlib's own glob takes no absolute pattern.
            matches = [] if "\0" in str(root) else glob.glob(str(root), recursive=True)  # noqa: PTH207
            if not (entries := list(map(Path, matches))):
                raise CorpusError(f"{str(root)[:200]}: no such file or folder. Check the path.")
            root = Path(*takewhile(lambda part: glob.escape(part) == part, root.parts))
        elif not root.is_dir():
            found[root] = root
            continue
        visible = {file for entry in entries for file in _visible_files(entry)}
        visible -= _outputs(root, {path.parent for path in visible})
        tops = {path.relative_to(root).parts[0] for path in visible if path.parent != root}
        if "train" in tops and tops & {"parallel", "test"}:
            raise CorpusError(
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
            raise CorpusError(f"{root}: no text files in this folder{only}. Check the path.")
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
            return header is not None and set(names) <= set(map(plain, header.cells))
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
        raise CorpusError(f"{path}: {error.strerror}. Check the folder's rights.") from None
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
