"""From a file's bytes to its text: decompress, decode, and refuse what is not text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mutant_nb.errors import CorpusError, SettingError, notify
from mutant_nb.runtime.limits import MAX_READ_DOCUMENT_BYTES, LimitError, check_expansion

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
SURROGATE = re.compile("[\ud800-\udfff]")

_BLOCK_BYTES = 1 << 20
PART_BYTES = 16_000_000
# Large dumps are packed with `zstd --long=31`, which the library refuses unless it is told.
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}

_ARCHIVES: dict[bytes, Callable[[Any], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"\xfd7zXZ": lzma.LZMAFile,
    rb"BZh[1-9](1AY|\x17rE)": bz2.BZ2File,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: zstd.ZstdFile(
        file, options=_LONG_WINDOW
    ),
}
_NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "an RTF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"PAR1\x15": "a Parquet table, whose name must end in .parquet",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!\x1a": "a RAR archive",
    b"version https://git-lfs": "a Git LFS pointer",
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def _mark_bad_byte(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, but for any byte, so that it serves UTF-16 too."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("mutant_nb.mark", _mark_bad_byte)


class DamagedArchiveError(CorpusError):
    """A compressed file that breaks off. What was read from it before is good."""


@dataclass
class BadLines:
    """What to do about the unreadable lines of one file: stop, or skip and count them."""

    path: Path
    skip: bool
    skipped: int = 0
    before: int = 0  # the lines of earlier blocks

    def report(self, number: int, cause: str, fix: str, unit: str = "line") -> None:
        if not self.skip:
            raise CorpusError(
                f"{self.path}, {unit} {self.before + number}: {cause}. {fix} "
                "To skip such lines, pass skip_bad_lines=True (--skip-bad-lines)."
            )
        self.skipped += 1

    def tell(self) -> None:
        if self.skipped:
            notify(f"{self.path}: skipped {self.skipped:,} bad line{'s' * (self.skipped > 1)}.")


def check_encoding(encoding: str) -> None:
    try:
        b"text".decode(encoding, errors="mutant_nb.mark")
    except (LookupError, ValueError, TypeError):
        raise SettingError(
            f"Unknown encoding {encoding!r}. Use a name such as 'utf-8', 'utf-16-le' or 'cp1252'."
        ) from None


class _Counted(io.RawIOBase):
    """A file that knows how much of it was read. A pipe cannot `tell`."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._source.readinto1(buffer)
        self.count += size
        return size


class _Expanded(_Counted):
    """An archive's content, which may not outgrow the part of the archive read so far."""

    def __init__(self, path: Path, archive: io.BufferedIOBase, packed: _Counted) -> None:
        super().__init__(archive)
        self._path, self._packed = path, packed

    def readinto(self, buffer: Any) -> int:
        try:
            size = super().readinto(memoryview(buffer)[:_BLOCK_BYTES])
            check_expansion(self.count, self._packed.count)
        except LimitError as error:
            raise CorpusError(
                f"{self._path}: {error}, as real text does not. If you trust it, decompress it."
            ) from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError):
            raise DamagedArchiveError(
                f"{self._path}: the archive is truncated or damaged. Download or compress it again."
            ) from None
        return size


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A file's content as a stream, decompressed if need be, within the limit on expansion.

    Where an archive breaks off, reading raises `DamagedArchiveError`. Only `read1` is sure to have
    handed over every byte before that point.
    """
    try:
        source = path.open("rb")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise CorpusError(f"{path}: {cause}. Check the path and its rights.") from None
    with source:
        head = source.peek(16)
        opener = next((o for magic, o in _ARCHIVES.items() if re.match(magic, head)), None)
        if opener is None:
            yield source
            return
        packed = _Counted(source)
        with opener(io.BufferedReader(packed)) as archive:
            yield io.BufferedReader(_Expanded(path, archive, packed), _BLOCK_BYTES)


def read_bytes(path: Path, head_only: bool = False) -> tuple[bytes, bool]:
    """A file's content, decompressed if need be, and whether all of it could be."""
    content = io.BytesIO()
    with open_bytes(path) as stream:
        try:
            while block := stream.read1(_BLOCK_BYTES):
                content.write(block)
                if head_only and content.tell() >= _BLOCK_BYTES:
                    break
        except DamagedArchiveError:
            return content.getvalue(), False
    return content.getvalue(), True


def read_text(path: Path, encoding: str, bad: BadLines) -> str:
    """A file's text with `\\n` line ends. A skipped line is left blank, so numbers still hold."""
    return _decoded(*read_bytes(path), encoding, bad)


def read_in_parts(path: Path, encoding: str, bad: BadLines) -> Iterator[str]:
    """`read_text` in runs of whole lines, so that a UTF-8 file may be larger than memory."""
    waiting, whole = bytearray(), True
    with open_bytes(path) as stream:
        try:
            while block := stream.read1(_BLOCK_BYTES):
                waiting += block
                if len(waiting) < 2 * PART_BYTES:
                    continue
                # About a part's worth is left over, so that the last part is no stray line.
                end = waiting.find(b"\n", max(0, len(waiting) - PART_BYTES - len(block))) + 1
                if end and _codec(waiting, encoding) == "utf-8":
                    encoding = "utf-8"  # later parts lack the mark that may have said so
                    yield (text := _decoded(waiting[:end], True, encoding, bad))
                    bad.before += text.count("\n")
                    del waiting[:end]
                elif len(waiting) - len(block) <= MAX_READ_DOCUMENT_BYTES < len(waiting):
                    _check_bytes(waiting, encoding, bad)
        except DamagedArchiveError:
            whole = False
    yield _decoded(waiting, whole, encoding, bad)


def _codec(data: bytes | bytearray, encoding: str) -> str:
    marked = (name for mark, name in _MARKS.items() if data.startswith(mark))
    return codecs.lookup(next(marked, encoding)).name


def _check_bytes(data: bytes | bytearray, encoding: str, bad: BadLines) -> None:
    if not _codec(data, encoding).startswith(("utf-16", "utf-32")):
        if not bad.before:
            _refuse_binary(bad.path, bytes(data[:4096]))
        if "json" not in "".join(bad.path.suffixes).lower():  # whose lines are not documents
            _refuse_long_line(data, bad)


def _decoded(data: bytes | bytearray, whole: bool, encoding: str, bad: BadLines) -> str:
    _check_bytes(data, encoding, bad)
    encoding = _codec(data, encoding)
    try:
        # Strict UTF-8 yields no surrogate, which saves searching the text for one.
        text, clean = data.decode(encoding), encoding == "utf-8"
    except UnicodeError:
        text, clean = data.decode(encoding, errors="mutant_nb.mark"), False
    del data
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\ufeff" in text:  # files joined with `cat` keep their marks
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    if not whole:
        cause = "the archive is truncated or damaged"
        bad.report(text.count("\n") + 1, cause, "Download or compress it again.")
        text = text.rpartition("\n")[0]
    if clean or not SURROGATE.search(text):
        return text
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if mark := SURROGATE.search(line):
            bad.report(
                index + 1,
                f"not {encoding.upper()} (byte 0x{ord(mark[0]) & 0xFF:02X})",
                'Save it as UTF-8, or name its encoding, as in encoding="cp1252" (--encoding).',
            )
            lines[index] = ""
    return "\n".join(lines)


def _refuse_long_line(data: bytes | bytearray, bad: BadLines) -> None:
    """Refuse here what would be too large a document, before it is copied several times."""
    start = 0
    while (end := start + MAX_READ_DOCUMENT_BYTES + 1) <= len(data):
        last = max(data.rfind(b"\n", start, end), data.rfind(b"\r", start, end))
        if last < 0:
            number = bad.before + data.count(b"\n", 0, start) + 1
            raise CorpusError(
                f"{bad.path}, line {number}: over the limit of "
                f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB for a document. Split it into lines."
            )
        start = last + 1


def _refuse_binary(path: Path, head: bytes) -> None:
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise CorpusError(f"{path}: this is {kind}, not text. Extract its text as UTF-8.")
    if head[257:263] in (b"ustar\0", b"ustar "):
        raise CorpusError(f"{path}: this is a tar archive. Unpack it, and give the folder.")
    controls = len(_CONTROL.findall(head))
    # In UTF-16, every other byte of Latin or Indic text is under 0x20. For Devanagari that byte
    # is a tab, so the file can be valid UTF-8; a list of single letters must not be mistaken.
    if len(head) >= 4 and len(head) % 2 == 0 and (controls or not re.search(b"[\r\n]", head)):
        for order, high in (("le", head[1::2]), ("be", head[::2])):
            if len(re.findall(rb"[\x00-\x1f]", high)) > 0.7 * len(high):
                raise CorpusError(
                    f"{path}: looks like UTF-16 without a byte order mark. Save it as UTF-8, "
                    f'or pass encoding="utf-16-{order}" (--encoding).'
                )
    if controls > max(8, 0.05 * len(head)):
        raise CorpusError(
            f"{path}: holds binary data, or UTF-16 without a byte order mark. "
            "Save it as UTF-8 text, or move it out of the folder."
        )
