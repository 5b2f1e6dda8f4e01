"""The one way to write an output: whole, only over our own, and never over an input.

A file is ours if its folder's manifest lists it with the hash that it has now.
"""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mutant_nb.errors import SettingError, check_format
from mutant_nb.runtime.files import check_folder, write_file
from mutant_nb.runtime.swap import (
    MANIFEST,
    PLAN,
    PREFIX,
    files_in,
    holding,
    is_inside,
    settle,
    swap,
)

FORMAT_VERSION = 1
TEXT = "text"  # the one kind of output that a corpus reads
#: A kind of output may replace its own kind, and these.
_SUCCEEDS = {"model": "tokenizer", "model export": "export"}


def manifest(folder: Path) -> dict[str, dict[str, Any]]:
    """The `kind`, `bytes` and `sha256` of each file that we wrote. A damaged one lists none."""
    path, version = folder / MANIFEST, None
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        stored = json.loads(path.read_bytes()) if path.is_file() else {}
        if (version := stored["format_version"]) == FORMAT_VERSION:
            return {
                name: {key: entry[key] for key in ("kind", "bytes", "sha256")}
                for name, entry in stored["files"].items()
                if is_inside(folder, name) and (folder / name).is_file()
            }
    if isinstance(version, int) and version > FORMAT_VERSION:
        check_format(path, version, FORMAT_VERSION, SettingError)
    return {}


def _entry(path: Path, kind: str) -> dict[str, Any]:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    return {"kind": kind, "bytes": path.stat().st_size, "sha256": found}


def intact(folder: Path, kind: str, names: Iterable[str] | None = None) -> list[str]:
    """Those of these files, or of all, that are still as we wrote them."""
    listed = manifest(folder)
    return [
        name
        for name in (listed if names is None else names)
        if name in listed
        and (found := listed[name]["kind"]) in (kind, _SUCCEEDS.get(kind, kind))
        and _entry(folder / name, found) == listed[name]
    ]


def claim(
    folder: Path,
    kind: str,
    names: Iterable[str],
    overwrite: bool = False,
    inputs: Iterable[object] = (),
) -> None:
    """Refuse unless all these may be replaced. `writing` does so too, but after the work.

    The paths among `inputs` are what the work reads. Our own output in a folder of text is not
    read, so it may be written again.
    """
    check_folder(folder)
    settle(folder)
    _check(folder, kind, names, overwrite, inputs)


def _check(
    folder: Path, kind: str, names: Iterable[str], overwrite: bool, inputs: Iterable[object]
) -> None:
    taken = []
    for name in dict.fromkeys(names):
        check_folder((path := folder / name).parent)
        if path.exists() and not path.is_file():
            raise SettingError(f"{path}: not a file, and in the way of one. Choose another path.")
        if not is_inside(folder, name):
            raise SettingError(f"{path.parent}: a link, where a folder is needed. Move it away.")
        taken += [name] if path.exists() and path.stat().st_size else []
    is_draft = any(part.startswith(PREFIX) for part in folder.resolve().parts)
    ours = set(taken if is_draft else intact(folder, kind, taken))
    foreign = [folder / name for name in taken if name not in ours]
    for root in _paths_among(inputs) if taken else ():
        targets = foreign if root.is_dir() else [folder / name for name in taken]
        for read in _files_under(root, set()) if targets else ():
            for path in filter(read.samefile, targets):
                raise SettingError(
                    f"{path}: part of the input {root}, which is never written over. "
                    "Choose another path for the output."
                )
    if foreign and overwrite is not True:  # papermill passes `-p overwrite false` as text
        more = f" and {len(foreign) - 8} more" * (len(foreign) > 8)
        raise SettingError(
            f"{', '.join(map(str, foreign[:8]))}{more}: already there, and not on record as "
            "unchanged mutant-nb output of this kind. Choose another path, or pass overwrite=True "
            "(--overwrite) to replace it."
        )


@contextmanager
def writing(
    folder: Path,
    kind: str,
    overwrite: bool = False,
    inputs: Sequence[object] = (),
    replaces: Callable[[], Iterable[str]] = tuple,
    resume: bool = False,
) -> Iterator[Path]:
    """A draft to write into. If the block ends well, its files all move into `folder` at once.

    `replaces` names what must go even if the draft lacks it, starting with the files that make the
    output open. With `resume`, a draft that fails is kept, and the next one starts from it.
    """
    check_folder(folder)
    absent = [path for path in (folder, *folder.parents) if not path.exists()]
    draft = folder / f"{PREFIX}{kind if resume else 'draft'}"
    try:
        with holding(folder):
            shutil.rmtree(folder / f"{PREFIX}draft", ignore_errors=True)
            if draft.is_symlink():
                draft.unlink()
            draft.mkdir(0o700, exist_ok=resume)
            try:
                yield draft
                # In a draft that is resumed, hidden files are what was cut short.
                made = [n for n in files_in(draft) if not resume or "/." not in f"/{n}"]
                swap(draft, _changes(draft, kind, made, list(replaces()), overwrite, inputs))
            except BaseException:
                if not (resume and any(files_in(draft))) and not (draft / PLAN).exists():
                    shutil.rmtree(draft, ignore_errors=True)
                raise
    except OSError as error:
        if not error.errno or PREFIX not in str(error.filename or PREFIX):
            raise
        name = str(error.filename).partition(f"{draft.name}{os.sep}")[2]  # as the user knows it
        raise OSError(error.errno, error.strerror, str(folder / name)) from None
    finally:
        with suppress(OSError):
            for path in absent:
                path.rmdir()


def destination(folder: Path) -> Path:
    """The folder that a draft is for. Any other folder is its own."""
    return folder.resolve().parent if folder.resolve().name.startswith(PREFIX) else folder


def _changes(
    draft: Path,
    kind: str,
    made: list[str],
    replaced: list[str],
    overwrite: bool,
    inputs: Sequence[object],
) -> list[str]:
    """The files that will change, once they are claimed and the draft has the new manifest."""
    folder, new = draft.parent, {name: _entry(draft / name, kind) for name in made}
    changed = []
    for name in dict.fromkeys([*replaced, *new]):
        if name not in new:
            changed += [name] * os.path.lexists(folder / name)
        elif not _holds(folder / name, new[name]):
            changed.append(name)
    _check(folder, kind, changed, overwrite, inputs)
    listed = manifest(folder)
    files = {name: listed[name] for name in listed.keys() - set(changed)} | new
    (draft / MANIFEST).unlink(missing_ok=True)
    if files != listed:
        stored = {"format_version": FORMAT_VERSION, "files": dict(sorted(files.items()))}
        write_file(draft / MANIFEST, json.dumps(stored, indent=1) + "\n")
    for name in filter(lambda name: (draft / name).exists(), [*changed, MANIFEST]):
        _prepare(draft / name, folder / name)
    return changed


def _prepare(new: Path, old: Path) -> None:
    """Have it on the disk, and open to no more people than the file that it replaces."""
    with suppress(PermissionError), new.open("rb+") as file:
        os.fsync(file.fileno())
    if old.is_file():
        with suppress(OSError):  # some file systems have neither
            shutil.copymode(old, new)
            if os.name == "posix":
                os.chown(new, -1, old.stat().st_gid)


def _holds(path: Path, entry: dict[str, Any]) -> bool:
    fits = path.is_file() and path.stat().st_size == entry["bytes"]
    return fits and _entry(path, entry["kind"]) == entry


def carry_over(draft: Path, names: Iterable[str]) -> None:
    """Give a draft these files of its folder, as they are."""
    for name in names:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).unlink(missing_ok=True)
        try:
            (draft / name).hardlink_to((draft.parent / name).resolve())
        except OSError:
            shutil.copy2(draft.parent / name, draft / name)


def _paths_among(sources: Iterable[object]) -> Iterator[Path]:
    for source in sources:
        if isinstance(source, list | tuple):
            yield from _paths_among(source)
        elif isinstance(source, str | os.PathLike):
            name = os.path.expanduser(source)  # noqa: PTH111 - never raises
            found = glob.glob(glob.escape(name)) or glob.glob(name, recursive=True)  # noqa: PTH207
            yield from map(Path, found)


def _files_under(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Through links, as the reader of text goes."""
    with suppress(OSError):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen:
            seen.add(path.resolve())
            for inner in path.iterdir():
                yield from _files_under(inner, seen)
