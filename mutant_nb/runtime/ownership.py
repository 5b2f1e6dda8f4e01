"""Write over only what this package wrote, and never over an input.

A file is known by its content, so a mark or a name in its folder proves nothing about it.
"""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mutant_nb.errors import SettingError, notify
from mutant_nb.runtime.files import check_folder


def claim(
    paths: Iterable[Path],
    is_ours: Callable[[Path], bool],
    overwrite: bool = False,
    inputs: Iterable[object] = (),
) -> list[Path]:
    """Refuse unless all these may be written. Returns the files that only `overwrite` gives up.

    The paths among `inputs` are what the work reads. Our own output in a folder of text is not
    read, so it may be written again.
    """
    taken = []
    for path in dict.fromkeys(paths):
        check_folder(path.parent)
        if path.exists() and not path.is_file():
            raise SettingError(f"{path}: not a file, and in the way of one. Choose another path.")
        taken += [path] if path.exists() and path.stat().st_size else []
    foreign = [path for path in taken if not is_ours(path)]
    for root in _paths_among(inputs) if taken else ():
        targets = foreign if root.is_dir() else taken
        for read in _files_under(root, set()) if targets else ():
            for path in filter(read.samefile, targets):
                raise SettingError(
                    f"{path}: part of the input {root}, which is never written over. "
                    "Choose another path for the output."
                )
    if foreign and overwrite is not True:  # papermill passes `-p overwrite false` as text
        raise SettingError(
            f"{', '.join(map(str, foreign))}: already there, and no earlier mutant-nb output of "
            "this kind. Choose another path, or pass overwrite=True (--overwrite) to replace it."
        )
    return foreign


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


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Have a folder to ourselves. The system frees it if this process is killed."""
    lock = FileLock(folder / ".mutant-nb.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        notify(f"{folder}: another run is writing here. Waiting for it to finish.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
