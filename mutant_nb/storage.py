"""Where files live, and how they are written so that an interruption loses nothing."""

import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
import polars as pl

PathLike = str | os.PathLike[str]


def bundled(*parts: str) -> Path:
    """A path under `data/`, `notebooks/` or `reports/`, in a wheel or in a checkout."""
    package = Path(__file__).parent
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent
    return root.joinpath(*parts)


def cached(*parts: str) -> Path:
    """A path in the user's cache, which is always safe to delete."""
    root = os.environ.get("MUTANT_NB_CACHE") or platformdirs.user_cache_dir("mutant-nb")
    return Path(root).joinpath(*parts)


def trim_cache(part: str, size: int) -> None:
    """Remove the files of a part of the cache that were used longest ago, down to `size` bytes."""
    with suppress(OSError):
        files = [(path.stat(), path) for path in cached(part).iterdir()]
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if (size := size - facts.st_size) < 0:
                path.unlink()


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


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write every file under a temporary name, and rename them only once all are whole."""
    with ExitStack() as stack:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            stack.enter_context(staged(path)).write_bytes(data)


def write_file(path: Path, content: str | bytes) -> None:
    write_files({path: content})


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
