"""From a file's bytes to its lines: decompress, decode, and refuse what is not text."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xopen import xopen

from mutant_nb.errors import CorpusError, SettingError, notify, plural
from mutant_nb.runtime.limits import MAX_READ_DOCUMENT_BYTES, ROW_BYTES, LimitError, check_expansion

SURROGATE = re.compile("[\ud800-\udfff]")
PART_BYTES = 4_000_000

_BLOCK = 1 << 16
_NOT_TEXT = {
    rb"%PDF-": "a PDF",
    rb"PK\x03\x04": "a ZIP archive, a workbook or another Office document",
    rb"\xd0\xcf\x11\xe0": "an Office document",
    rb"\{\\rtf": "an RTF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"PAR1\x15": "a Parquet table",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
    rb"version https://git-lfs": "a Git LFS pointer",
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# In UTF-16, every other byte of Latin or Indic text is under 0x20, so it can be valid UTF-8.
_UTF16 = re.compile(rb"(?:[^\0][\0-\x1f]){4}")
_MARKED = re.compile(rb"\xed[\xa0-\xbf]")  # a surrogate, in UTF-8


def _mark_bad_byte(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, but for any byte, so that it serves UTF-16 too."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("mutant_nb.mark", _mark_bad_byte)


@dataclass
class BadLines:
    """What to do about the unreadable lines of one file: stop, or skip and count them."""

    path: object
    #: None for a kind of file whose reader takes neither `skip_bad_lines` nor `encoding`.
    skip: bool | None = None
    skipped: int = 0

    def report(self, number: int, cause: str, fix: str, unit: str = "line") -> None:
        if not self.skip:
            option = " To skip such lines, pass skip_bad_lines=True (--skip-bad-lines)."
            raise CorpusError(f"{self.path}, {unit} {number}: {cause}. {fix}{self.offer(option)}")
        self.skipped += 1

    def offer(self, option: str) -> str:
        return "" if self.skip is None else option

    def tell(self) -> None:
        if self.skipped:
            notify(f"{self.path}: skipped {plural(self.skipped, 'bad line')}.")


def check_encoding(encoding: str) -> None:
    try:
        b"text".decode(encoding, errors="mutant_nb.mark")
    except (LookupError, ValueError, TypeError):
        raise SettingError(
            f"Unknown encoding {encoding!r}. Use a name such as 'utf-8', 'utf-16-le' or 'cp1252'."
        ) from None


class _Counted(io.FileIO):
    """A file that knows how much of it was read. A pipe cannot `tell`."""

    count = 0

    def readinto(self, buffer: Any) -> int:
        self.count += (size := super().readinto(buffer) or 0)
        return size


class _Expanded(io.RawIOBase):
    """An archive's content, which may not outgrow the part of the archive read so far."""

    def __init__(self, path: Path, archive: Any, packed: _Counted) -> None:
        self._path, self._archive, self._packed = path, archive, packed
        self._size = self._lines = 0
        self._rest: io.BytesIO | None = None
        self.damaged = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = (self._rest or self._archive).read1(min(len(buffer), _BLOCK))
        except Exception:  # each format's library has errors of its own
            self._rest, self.damaged = io.BytesIO(self._salvaged()), True
            block = self._rest.read(len(buffer))
        self._size, self._lines = self._size + len(block), self._lines + block.count(b"\n")
        try:
            check_expansion(self._size + ROW_BYTES * self._lines, self._packed.count)
        except LimitError as error:
            raise CorpusError(
                f"{self._path}: {error}, as real text does not. If you trust it, decompress it."
            ) from None
        buffer[: len(block)] = block
        return len(block)

    def _salvaged(self) -> bytearray:
        """A read that fails also drops the good bytes before the damage."""
        good = bytearray()
        with suppress(Exception):
            self._archive.seek(0)
            self._archive.seek(self._size)
            while len(good) < _BLOCK and (byte := self._archive.read1(1)):
                good += byte
        return good


@contextmanager
def open_bytes(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    """A file's content as a stream. An archive that breaks off is an error when the block ends."""
    try:
        packed = _Counted(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise CorpusError(f"{path}: {cause}. Check the path and its rights.") from None
    packed.name = ""  # xopen would go by the name, and browsers unpack files without renaming them
    with io.BufferedReader(packed, _BLOCK) as source:
        pzstd = source.peek()[1:4] == b"*M\x18"  # starts with a frame that xopen does not know
        with xopen(source, "rb", threads=0, format="zst" if pzstd else None) as archive:
            raw = _Expanded(path, archive, packed)
            yield source if archive is source else io.BufferedReader(raw, _BLOCK)
    if raw.damaged:
        raise CorpusError(
            f"{path}: the archive is truncated or damaged. Download or compress it again."
        )


def read_text(path: Path, encoding: str = "utf-8", bad: BadLines | None = None) -> str:
    with open_bytes(path) as stream:
        return b"".join(read_parts(stream, encoding, bad or BadLines(path))).decode()


def read_parts(
    stream: io.BufferedReader, encoding: str, bad: BadLines, any_length: bool = False
) -> Iterator[bytes]:
    """Runs of whole lines, as UTF-8 with `\\n` ends. A skipped line is left blank."""
    head = stream.peek()[:4096]
    marked = next((name for marks, name in _MARKS.items() if head.startswith(marks)), None)
    codec = codecs.lookup(marked or encoding).name.removesuffix("-sig")
    if codec in ("utf-16", "utf-32") and not marked:
        codec += "-le"  # as `bytes.decode` takes it; a stream would insist on a mark
    if not codec.startswith(("utf-16", "utf-32")):
        _refuse_binary(head, bad)
    waiting, start, number = bytearray(), 0, 1  # `start` is that of the line not yet ended
    suspect = not marked and codec != "utf-8"
    for block in _blocks(stream, codec):
        if suspect and _is_garbled(block, codec):
            suspect = False
            notify(
                f"{bad.path}: this is UTF-8, which encoding={encoding!r} garbles. "
                "Read it without that, or save all the files as UTF-8."
            )
        data = block.encode(errors="surrogatepass")
        length = len(waiting) - start + len(data.partition(b"\n")[0])
        if length > MAX_READ_DOCUMENT_BYTES and not any_length:
            line = number + waiting.count(b"\n")
            raise CorpusError(
                f"{bad.path}, line {line}: over the limit of "
                f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB for a document. Split it into lines."
            )
        start = len(waiting) + data.rfind(b"\n") + 1 if b"\n" in data else start
        waiting += data
        if start >= PART_BYTES:
            part, waiting, start = bytes(memoryview(waiting)[:start]), waiting[start:], 0
            yield _checked(part, number, codec, bad)
            number += part.count(b"\n")
    if isinstance(stream.raw, _Expanded) and stream.raw.damaged:
        cause = "the archive is truncated or damaged"
        bad.report(number + waiting.count(b"\n"), cause, "Download or compress it again.")
        stream.raw.damaged = False
        del waiting[start:]
    if codec == "utf-16" and (tail := waiting[start:].decode(errors="replace").rstrip("\ufffd")):
        order = "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
        if b"\n" in tail.encode(order) and _is_garbled(tail, order):
            cause, fix = "looks like UTF-8 that was added to UTF-16", "Save each part as UTF-8."
            bad.report(number + waiting.count(b"\n"), cause, fix)
            del waiting[start:]
    part, waiting = bytes(waiting), bytearray()
    yield _checked(part, number, codec, bad)


def _blocks(stream: io.BufferedReader, codec: str) -> Iterator[str]:
    with io.TextIOWrapper(stream, codec, "mutant_nb.mark") as text:
        while block := text.read(_BLOCK):
            yield block


def _is_garbled(text: str, codec: str) -> bool:
    """Whether bytes that were read in another encoding make sense as UTF-8."""
    with suppress(UnicodeError):
        data = text.encode(codec, "surrogateescape")
        data.lstrip(bytes(range(0x80, 0xC0))).rstrip(bytes(range(0x80, 0x100))).decode()
        if codec.startswith(("utf-16", "utf-32")):
            return len(data) > 8 and b"\0" not in data and not _UTF16.search(data)
        return not data.decode(errors="ignore").isascii()
    return False


def _checked(part: bytes, first: int, codec: str, bad: BadLines) -> bytes:
    # Files joined with `cat` keep their marks.
    part = part.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    mixed = b"\0" in part and any(b"\0" in found[0] for found in _UTF16.finditer(part))
    if not mixed and not _MARKED.search(part):
        return part
    lines = part.split(b"\n")
    for index, line in enumerate(lines):
        if mark := _MARKED.search(line):
            byte = ord(line[mark.start() : mark.end() + 1].decode(errors="surrogatepass")) & 0xFF
            option = (
                ' Or read it alone, with its encoding, as in encoding="cp1252" (--encoding): '
                "that applies to every file of a call."
            )
            cause = f"not {codec.upper()} (byte 0x{byte:02X})"
            bad.report(first + index, cause, f"Save it as UTF-8.{bad.offer(option)}")
        elif mixed and b"\0" in line:
            cause = "looks like UTF-16 that was added to other text"
            bad.report(first + index, cause, "Save each part as UTF-8, and join them again.")
        else:
            continue
        lines[index] = b""
    return b"\n".join(lines)


def _refuse_binary(head: bytes, bad: BadLines) -> None:
    for magic, kind in _NOT_TEXT.items():
        if re.match(magic, head):
            raise CorpusError(f"{bad.path}: this is {kind}, not text. Extract its text as UTF-8.")
    controls = len(_CONTROL.findall(head))
    # For Devanagari the other byte is a tab. A list of single letters must not be mistaken.
    if len(head) >= 4 and len(head) % 2 == 0 and (controls or not re.search(b"[\r\n]", head)):
        for order, high in (("le", head[1::2]), ("be", head[::2])):
            if len(re.findall(rb"[\x00-\x1f]", high)) > 0.7 * len(high):
                option = f' Or read it alone, with encoding="utf-16-{order}" (--encoding).'
                raise CorpusError(
                    f"{bad.path}: looks like UTF-16 without a byte order mark. "
                    f"Save it as UTF-8.{bad.offer(option)}"
                )
    if controls > max(8, 0.05 * len(head)):
        raise CorpusError(
            f"{bad.path}: holds binary data, or UTF-16 without a byte order mark. "
            "Save it as UTF-8 text, or move it out of the folder."
        )
