"""Where files live, and how they are written so that an interruption loses nothing."""

import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from mutant_nb.errors import InputError

PathLike = str | os.PathLike[str]


def bundled(*parts: str) -> Path:
    """A path under `data/`, `notebooks/` or `reports/`, in a wheel or in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent
    return root.joinpath(*parts)


def check_folder(folder: Path) -> None:
    """Refuse an output folder that a file is in the way of."""
    for path in (folder, *folder.parents):
        if path.is_file():
            raise InputError(f"{path}: a file, where a folder is needed. Choose another path.")


def file_name(name: str) -> str:
    """Any name as one that stays in its folder, on every file system."""
    if re.fullmatch(r"[a-z0-9_-]{1,60}|[a-z]{3}_[A-Z][a-z]{3}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-')}-{digest(name)[:8]}".lstrip("-")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with staged(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def update_file(path: Path, content: str | bytes) -> None:
    """Write a file unless it already holds this content."""
    content = content.encode() if isinstance(content, str) else content
    if not path.is_file() or path.read_bytes() != content:
        write_file(path, content)


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def to_parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.rechunk().write_parquet(buffer)
    return buffer.getvalue()


def digest(*parts: object) -> str:
    """A short hash of bytes, strings and JSON values, the same on every machine."""
    total = hashlib.sha256()
    for part in parts:
        if not isinstance(part, str | bytes):
            part = json.dumps(part, sort_keys=True)
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:16]
