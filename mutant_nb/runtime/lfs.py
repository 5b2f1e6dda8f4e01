"""What a clone without Git LFS has in place of a large file."""

from contextlib import suppress
from pathlib import Path

from mutant_nb.errors import InputError

_POINTER = b"version https://git-lfs"


def refuse_pointer(path: Path, error: type[InputError]) -> None:
    """A file that is absent or cannot be read is left to its reader."""
    head = b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(len(_POINTER))
    if head == _POINTER:
        raise error(f"{path}: a Git LFS pointer, not the file. Run `git lfs pull`.")
