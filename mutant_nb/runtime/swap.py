"""Put a draft's files in their folder, so that a kill leaves all the old ones or all the new.

Several files cannot be renamed at once, but two folders can trade places. So a stand-in, made of
hard links, takes the folder's place while its files are renamed, and then the folder comes back.
Nothing else in it is moved, and a shell that works in it stays in it. Where there can be no
stand-in, the plan that was written first lets the next process finish the renaming.
"""

import ctypes
import filecmp
import json
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice
from pathlib import Path

from mutant_nb.errors import notify
from mutant_nb.runtime.files import digest, to_json, write_file

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

PREFIX = ".mutant-nb."  # of all that we keep in an output folder
MANIFEST, LOCK, PLAN = (PREFIX + name for name in ("json", "lock", "plan"))
MAX_OTHERS = 2_000  # files; a folder with more is someone's workplace, and stays where it is
PATIENCE_SECONDS, QUIET_SECONDS = 5, 60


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
                _dissolve(folder.resolve())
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
            stack.callback(_dissolve, folder)
            if len(plan) > 1 and _stand_in(folder, draft, list(left)):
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


def _stand_in(folder: Path, draft: Path, names: list[str]) -> bool:
    """Trade the folder for a likeness that has the new files, if the system allows it."""
    facts, likeness = folder.stat(), _aside(folder) / "folder"
    if sys.platform == "win32":
        return False
    if facts.st_uid != os.geteuid() or facts.st_mode & stat.S_ISVTX:
        return False
    home = os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 - never raises
    if str(folder) == home or os.path.ismount(folder) or not _is_quiet(folder, names):
        return False
    with suppress(OSError):
        likeness.parent.mkdir(0o700)
        shutil.copytree(
            folder,
            likeness,
            symlinks=True,
            ignore=lambda at, _: [draft.name] if Path(at) == folder else [],
            copy_function=os.link,
        )
        os.chown(likeness, -1, facts.st_gid)
        for name in [*names, *[MANIFEST] * (draft / MANIFEST).exists()]:
            (likeness / name).unlink(missing_ok=True)
            if (draft / name).exists():
                (likeness / name).parent.mkdir(parents=True, exist_ok=True)
                (likeness / name).hardlink_to(draft / name)
        known = [f"{n} {_stamp(likeness / n)}" for n in files_in(likeness)]
        known += [f"{n} {_stamp(folder / n)}" for n in (*names, MANIFEST)]
        write_file(likeness.with_name("known"), json.dumps(known))
        return _exchange(folder, likeness)
    return False


def _is_quiet(folder: Path, names: list[str]) -> bool:
    """Whether no other program seems to work in it, which would lose its files for a moment."""
    ours, since = set(names), time.time() - QUIET_SECONDS
    with suppress(OSError, ValueError, LookupError, TypeError):
        ours.update(json.loads((folder / MANIFEST).read_bytes())["files"])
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


def _dissolve(folder: Path) -> None:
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
