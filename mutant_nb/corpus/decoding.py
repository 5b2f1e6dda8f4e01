"""From a file's bytes to its text: decompress, decode, and refuse what is not text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mutant_nb.errors import CorpusError, SettingError, notify

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
SURROGATE = re.compile("[\ud800-\udfff]")

_HEAD_BYTES = 1 << 20

_ARCHIVES: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"\xfd7zXZ": lzma.LZMAFile,
    rb"BZh[1-9](1AY|\x17rE)": bz2.BZ2File,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.ZstdFile,
}
_NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "an RTF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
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


@dataclass
class BadLines:
    """What to do about the unreadable lines of one file: stop, or skip and count them."""

    path: Path
    skip: bool
    skipped: int = 0

    def report(self, number: int, cause: str, fix: str, unit: str = "line") -> None:
        if not self.skip:
            raise CorpusError(
                f"{self.path}, {unit} {number}: {cause}. {fix} "
                "To skip such lines, pass skip_bad_lines=True (--skip-bad-lines)."
            )
        self.skipped += 1

    def tell(self) -> None:
        if self.skipped:
            notify(f"{self.path}: skipped {self.skipped:,} bad line{'s' * (self.skipped > 1)}.")


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise SettingError(
            f"Unknown encoding {encoding!r}. Use a name such as 'utf-8', 'utf-16-le' or 'cp1252'."
        ) from None


def read_bytes(path: Path, head_only: bool = False) -> tuple[bytes, bool]:
    """A file's content, decompressed if need be, and whether all of it could be."""
    try:
        with path.open("rb") as source:
            data = source.read(_HEAD_BYTES if head_only else -1)
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}. Check the path and its rights.") from None
    for magic, archive in _ARCHIVES.items():
        if re.match(magic, data):
            chunks = []
            try:
                with archive(io.BytesIO(data)) as file:
                    while chunk := file.read1(1 << 20):
                        chunks.append(chunk)
                        if head_only and sum(map(len, chunks)) >= _HEAD_BYTES:
                            break
            except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError):
                return b"".join(chunks), False
            return b"".join(chunks), True
    return data, True


def read_text(path: Path, encoding: str, bad: BadLines) -> str:
    """A file's text with `\\n` line ends. A skipped line is left blank, so numbers still hold."""
    data, whole = read_bytes(path)
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding)
    if not codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        _refuse_binary(path, data[:4096])
    text = data.decode(encoding, errors="mutant_nb.mark").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\n\ufeff", "\n")  # files joined with `cat` keep their marks
    if not whole:
        cause = "the archive is truncated or damaged"
        bad.report(text.count("\n") + 1, cause, "Download or compress it again.")
        text = text.rpartition("\n")[0]
    if not SURROGATE.search(text):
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


def _refuse_binary(path: Path, head: bytes) -> None:
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise CorpusError(f"{path}: this is {kind}, not text. Extract its text as UTF-8.")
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
