"""The one cache of finished work. An entry is found by a hash of all that it was made from."""

import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from mutant_nb.runtime.files import digest, staged

MAX_BYTES = 20_000_000_000

Files = Mapping[str, bytes]


def cached(*parts: str) -> Path:
    """A path in the user's cache, which is always safe to delete.

    It holds words of their text, so only they may open its folders.
    """
    # Only Windows uses the author. With none, the cache would lie in the folder of fetched data.
    usual = platformdirs.user_cache_dir("mutant-nb", "mutant-nb-cache")
    root = Path(os.environ.get("MUTANT_NB_CACHE") or usual)
    with suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)
        for part in parts[:1]:  # a root that was there already may be shared on purpose
            (root / part).mkdir(0o700, exist_ok=True)
            if (root / part).stat().st_mode & 0o077:
                (root / part).chmod(0o700)
    return root.joinpath(*parts)


def fetched_folder() -> Path:
    """Where `fetch` stores data unless it is given a folder."""
    folder = os.environ.get("MUTANT_NB_FETCHED") or platformdirs.user_data_dir("mutant-nb", False)
    return Path(folder).expanduser()


@cache
def code_hash(*parts: str) -> str:
    """A hash of these parts of the package, so that an upgrade redoes what they made."""
    package = Path(__file__).parents[1]
    paths = sorted(path for part in parts for path in (package / part).rglob("*"))
    return digest(*(path.read_bytes() for path in paths if path.suffix in (".py", ".html")))


def holds(key: str) -> bool:
    return os.path.isfile(cached("work", key))  # noqa: PTH113 - never raises


def recall(key: str) -> Files | None:
    """An entry's files. An entry is a zip archive, whose checksums make a damaged one a miss."""
    with suppress(Exception), zipfile.ZipFile(path := cached("work", key)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
        with suppress(OSError):
            path.touch()
        return files if archive.comment == digest(*files).encode() else None
    return None


def keep(key: str, files: Files) -> None:
    """A full or read-only cache costs the next run its head start, and no more."""
    with (
        suppress(OSError),
        staged(cached("work", key)) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        archive.comment = digest(*files).encode()  # no checksum covers the list of names
        for name, content in files.items():
            archive.writestr(name, content)


def once(key: str, make: Callable[[], Files]) -> Files:
    if (files := recall(key)) is None:
        keep(key, files := make())
    return files


def trim(paths: Iterable[Path] | None = None, room: int | None = None) -> None:
    """Remove the entries, or `paths`, that were used longest ago, down to `room` bytes."""
    with suppress(OSError):
        entries = [(p.stat(), p) for p in (cached("work").iterdir() if paths is None else paths)]
        room = MAX_BYTES if room is None else room
        for facts, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (room := room - facts.st_size) < 0:
                path.unlink()
