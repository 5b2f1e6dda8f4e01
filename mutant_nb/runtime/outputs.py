"""The one way to write an output: whole, only over our own files, and never over an input.

A file is ours if its folder's manifest lists it with the hash that it has now. A writer fills the
draft that `writing` gives it, and a kill then leaves all the old files or all the new.
"""

import ctypes
import filecmp
import glob
import hashlib
import json
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from mutant_nb.errors import InputError, check_format, notify
from mutant_nb.runtime.files import check_folder, digest, to_json, write_file

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

PREFIX = ".mutant-nb."  # of all that we keep in an output folder
MANIFEST, LOCK, PLAN = (PREFIX + name for name in ("json", "lock", "plan"))
MAX_OTHERS = 2_000  # files; a folder with more is someone's workplace, and stays where it is
PATIENCE_SECONDS, QUIET_SECONDS = 5, 60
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
        check_format(path, version, FORMAT_VERSION)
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
            raise InputError(f"{path}: not a file, and in the way of one. Choose another path.")
        if not is_inside(folder, name):
            raise InputError(f"{path.parent}: a link, where a folder is needed. Move it away.")
        taken += [name] if path.exists() and path.stat().st_size else []
    is_draft = any(part.startswith(PREFIX) for part in folder.resolve().parts)
    ours = set(taken if is_draft else intact(folder, kind, taken))
    foreign = [folder / name for name in taken if name not in ours]
    for root in _paths_among(inputs) if taken else ():
        targets = foreign if root.is_dir() else [folder / name for name in taken]
        for read in _files_under(root, set()) if targets else ():
            for path in filter(read.samefile, targets):
                raise InputError(
                    f"{path}: part of the input {root}, which is never written over. "
                    "Choose another path for the output."
                )
    if foreign and overwrite is not True:  # papermill passes `-p overwrite false` as text
        more = f" and {len(foreign) - 8} more" * (len(foreign) > 8)
        raise InputError(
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
        _sync_with_old_rights(draft / name, folder / name)
    return changed


def _sync_with_old_rights(new: Path, old: Path) -> None:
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


def files_in(folder: Path) -> Iterator[str]:
    """At any depth. A link to a folder counts as a file."""
    for root, folders, files in os.walk(folder):
        links = [name for name in folders if Path(root, name).is_symlink()]
        yield from (Path(root, name).relative_to(folder).as_posix() for name in files + links)


def is_inside(folder: Path, name: str) -> bool:
    """Whether the name leads straight into the folder, with no `..` and through no link."""
    if (path := Path(name)).anchor or path.name in ("", ".."):
        return False
    parent = folder if len(path.parts) == 1 else folder.resolve() / path.parent
    return parent is folder or Path(os.path.realpath(parent)) == parent


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Have a folder to ourselves, with any swap that was cut short finished."""
    path = folder / LOCK
    for tries in count():
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as opened:
            if not _lock(opened.fileno()):
                if tries == PATIENCE_SECONDS * 20:
                    notify(f"{folder}: another run is writing here. Waiting for it to finish.")
                time.sleep(1 / 20)
                continue
            # Each holder removes the file, and a lock on a removed file keeps nobody out.
            try:
                if not os.path.samestat(os.fstat(opened.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                continue
            try:
                _remove_stand_in(folder.resolve())
                for plan in folder.glob(f"{PREFIX}*/{PLAN}"):
                    _carry_out(folder.resolve(), plan.parent.name)
                yield
                return
            finally:
                with suppress(OSError):  # Windows keeps an open file
                    path.unlink()


def _lock(descriptor: int) -> bool:
    """The system frees it if this process is killed. With no locks there, the work goes on."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def settle(folder: Path) -> None:
    """For a reader: finish a swap that was cut short, if there is one."""
    with suppress(OSError), ExitStack() as stack:
        if any(folder.glob(f"{PREFIX}*/{PLAN}")):
            stack.enter_context(holding(folder))


# Several files cannot be renamed at once, but two folders can trade places. So a stand-in, made of
# hard links, takes the folder's place while its files are renamed, and then the folder comes back.
# Nothing else in it is moved, and a shell that works in it stays in it. Where there can be no
# stand-in, the plan that was written first lets the next process finish the renaming.


def swap(draft: Path, names: Sequence[str]) -> None:
    """Replace these files by the draft's, or remove those that it lacks. Hold the folder first.

    The old files go in the order given, and the new ones come in the reverse order.
    """
    folder = draft.parent.resolve()
    plan = [(name, _stamp(folder / name), (draft / name).exists()) for name in names]
    with _uninterrupted():
        write_file(draft / PLAN, to_json(plan))
        try:
            _carry_out(folder, draft.name)
        except OSError:
            if all(_stamp(folder / name) == stamp for name, stamp, _ in plan):
                (draft / PLAN).unlink(missing_ok=True)
            raise


def _stamp(path: Path) -> str:
    with suppress(FileNotFoundError):
        return f"{path.lstat().st_size} {path.lstat().st_mtime_ns}"
    return ""


def _carry_out(folder: Path, name: str) -> None:
    if (draft := folder / name).is_symlink():
        draft.unlink()
        return
    try:
        plan = json.loads((draft / PLAN).read_bytes())
        left = {n: stamp for n, stamp, is_new in plan if not is_new or (draft / n).exists()}
        # A file that someone has put there since must not give way to an old plan.
        holds = all(
            is_inside(folder, n) and is_inside(draft, n) and _stamp(folder / n) in ("", stamp)
            for n, stamp in left.items()
        )
    except (ValueError, TypeError):
        holds = False
    if holds:
        with ExitStack() as stack:
            stack.callback(_remove_stand_in, folder)
            if len(plan) > 1 and _place_stand_in(folder, draft, list(left)):
                stack.callback(_exchange, folder, real := _aside(folder) / "folder")
                _rename(real / name, list(left))
            else:
                _rename(draft, list(left))
    with suppress(FileNotFoundError):
        (draft / PLAN).unlink()
    shutil.rmtree(draft, ignore_errors=True)


def _rename(draft: Path, names: list[str]) -> None:
    """No old file is ever beside a new one, and an error puts the old ones back."""
    folder, new = draft.parent, [name for name in names if (draft / name).exists()]
    old = [] if len(names) == len(new) == 1 else [n for n in names if _stamp(folder / n)]
    moves = [(folder / name, draft / f"{PREFIX}old" / name) for name in old]
    with ExitStack() as undo:
        for source, target in [*moves, *((draft / name, folder / name) for name in new[::-1])]:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
    # It has moved already, or the folder is shared and its manifest is another user's.
    with suppress(FileNotFoundError, PermissionError):
        (draft / MANIFEST).replace(folder / MANIFEST)
    for name in old:
        with suppress(OSError):
            for emptied in Path(name).parents[:-1]:
                (folder / emptied).rmdir()


def _aside(folder: Path) -> Path:
    return folder.parent / f"{PREFIX}{digest(os.fsencode(folder.name))}"


def _place_stand_in(folder: Path, draft: Path, names: list[str]) -> bool:
    """Trade the folder for a stand-in that has the new files, if the system allows it."""
    facts, stand_in = folder.stat(), _aside(folder) / "folder"
    if sys.platform == "win32":
        return False
    if facts.st_uid != os.geteuid() or facts.st_mode & stat.S_ISVTX:
        return False
    home = os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 - never raises
    if str(folder) == home or os.path.ismount(folder) or not _is_quiet(folder, names):
        return False
    with suppress(OSError):
        stand_in.parent.mkdir(0o700)
        shutil.copytree(
            folder,
            stand_in,
            symlinks=True,
            ignore=lambda at, _: [draft.name] if Path(at) == folder else [],
            copy_function=os.link,
        )
        os.chown(stand_in, -1, facts.st_gid)
        for name in [*names, *[MANIFEST] * (draft / MANIFEST).exists()]:
            (stand_in / name).unlink(missing_ok=True)
            if (draft / name).exists():
                (stand_in / name).parent.mkdir(parents=True, exist_ok=True)
                (stand_in / name).hardlink_to(draft / name)
        known = [f"{n} {_stamp(stand_in / n)}" for n in files_in(stand_in)]
        known += [f"{n} {_stamp(folder / n)}" for n in (*names, MANIFEST)]
        write_file(stand_in.with_name("known"), json.dumps(known))
        return _exchange(folder, stand_in)
    return False


def _is_quiet(folder: Path, names: list[str]) -> bool:
    """Whether no other program seems to work in it, which would lose its files for a moment."""
    ours, since = {*names, *manifest(folder)}, time.time() - QUIET_SECONDS
    others = (n for n in files_in(folder) if n not in ours and not n.startswith(PREFIX))
    with suppress(OSError):
        changed = [(folder / name).lstat().st_mtime for name in islice(others, MAX_OTHERS + 1)]
        return len(changed) <= MAX_OTHERS and max(changed, default=0) < since
    return False


def _exchange(first: Path, second: Path) -> bool:
    system, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(system, "renameat2"):  # Linux: AT_FDCWD and RENAME_EXCHANGE
        return bool(system.renameat2(-100, a, -100, b, 2) == 0)
    return hasattr(system, "renamex_np") and system.renamex_np(a, b, 2) == 0  # macOS: RENAME_SWAP


def _remove_stand_in(folder: Path) -> None:
    """Remove whichever of the two is aside, but keep what another program wrote into it."""
    aside = _aside(folder)
    if not os.path.lexists(aside) or aside.lstat().st_uid != folder.stat().st_uid:
        return
    if (record := aside / "known").exists():
        known = set(json.loads(record.read_bytes()))
        for name in list(files_in(aside / "folder")):
            late, there = aside / "folder" / name, folder / name
            if f"{name} {_stamp(late)}" in known or name.startswith(PREFIX):
                continue
            if os.path.lexists(there) and f"{name} {_stamp(there)}" not in known:
                if late.is_file() and there.is_file() and filecmp.cmp(late, there):
                    continue
                there = there.with_name(f"{there.name}.{digest(_stamp(late))}")
            there.parent.mkdir(parents=True, exist_ok=True)
            late.replace(there)
        record.unlink()
    shutil.rmtree(aside, ignore_errors=True)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after the block."""
    caught: list[int] = []
    with ExitStack() as stack:
        stack.callback(lambda: signal.raise_signal(caught[0]) if caught else None)
        with suppress(ValueError):  # only the main thread may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:
                    before = signal.signal(number, lambda sent, _: caught.append(sent))
                    stack.callback(signal.signal, number, before)
        yield
