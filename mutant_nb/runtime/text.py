"""From a file's bytes to its lines, JSON or TOML, within the limits on input."""

import codecs
import io
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from xopen import xopen

from mutant_nb.errors import InputError, notify, plural

# Limits on what is read, so that a small hostile or damaged file cannot use up the machine.
# Each is far above what real data needs. docs/reference/limits.md states them.
MAX_NESTING = 100
MAX_READ_DOCUMENT_BYTES = 100_000_000  # reading one takes up to twenty times its size
MAX_ROW_BYTES = 64_000_000  # of CSV, whose parser needs four bytes a character
MAX_LOADED_VOCABULARY = 2_000_000
MAX_TOKENIZER_BYTES = 500_000_000
MAX_RANKED_TOKEN_BYTES = 1_024
MAX_RECIPE_BYTES = 1_000_000
# Text compresses 3 to 20 times, whatever its size, so the limit is a ratio and not a size.
MAX_EXPANSION = 250
FREE_EXPANSION_BYTES = 64_000_000

#: What a line or row counts for beyond its text, since even an empty one takes memory.
ROW_BYTES = 32
_CELL_BYTES = 8

SURROGATE = re.compile("[\ud800-\udfff]")
PART_BYTES = 4_000_000

_BLOCK = 1 << 16
_POINTER = b"version https://git-lfs"
_NOT_TEXT = {
    rb"%PDF-": "a PDF",
    rb"PK\x03\x04": "a ZIP archive, a workbook or another Office document",
    rb"\xd0\xcf\x11\xe0": "an Office document",
    rb"\{\\rtf": "an RTF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"PAR1\x15": "a Parquet table",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive",
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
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

# What does not decode becomes a lone surrogate, which is no UTF-8, so its line is found later.
codecs.register_error("mutant_nb.mark", lambda error: ("\udc00", error.end))

# TOML's parser needs memory quadratic in the parts of a dotted key, so they are counted first.
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_PART})[ \t]*+){{{MAX_NESTING}}}")


class LimitError(ValueError):
    """The cause alone. Each reader adds its file and the fix, and raises its own error."""

    @classmethod
    def nesting(cls) -> "LimitError":
        return cls(f"nested too deeply: the limit is {MAX_NESTING} levels")


def check_expansion(expanded: int, compressed: int) -> None:
    if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * compressed:
        raise LimitError(
            f"expands beyond the limit of {MAX_EXPANSION} times its size "
            f"plus {FREE_EXPANSION_BYTES / 1e6:g} MB"
        )


def check_nesting(value: object) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        if not level:
            return
        level = [child for children in level for child in children]
    raise LimitError.nesting()


def parse_json(text: str | bytes) -> Any:
    """`json.loads`, with one limit on nesting for every version of Python."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise LimitError.nesting() from None
    if isinstance(text, bytes) or text.count("[") + text.count("{") > MAX_NESTING:
        check_nesting(value)
    return value


def parse_parquet(data: bytes) -> pl.DataFrame:
    """A Parquet table. A few bytes can stand for any number of equal rows, so count those first."""
    try:
        table = pl.scan_parquet(io.BytesIO(data))
        cells = table.select(pl.len()).collect().item() * len(table.collect_schema())
        check_expansion(cells * _CELL_BYTES, len(data))
        frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"not a whole Parquet file ({cause})") from None
    texts = [column for column in frame if column.dtype == pl.String]
    check_expansion(sum(int(t.str.len_bytes().cast(pl.Int64).sum()) for t in texts), len(data))
    return frame


class Lines(NamedTuple):
    """Whole lines as valid UTF-8, each ended by `\\n`. A line that was skipped is left blank."""

    first: int  # its number
    data: bytes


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
            raise InputError(f"{self.path}, {unit} {number}: {cause}. {fix}{self.offer(option)}")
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
        raise InputError(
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
            raise InputError(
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


def refuse_pointer(path: Path) -> None:
    """What a clone without Git LFS has in place of a large file. Its reader finds other faults."""
    head = b""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(len(_POINTER))
    if head == _POINTER:
        raise InputError(f"{path}: a Git LFS pointer, not the file. Run `git lfs pull`.")


@contextmanager
def open_bytes(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    """A file's content as a stream. An archive that breaks off is an error when the block ends."""
    refuse_pointer(path)
    try:
        packed = _Counted(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{path}: {cause}. Check the path and its rights.") from None
    packed.name = ""  # xopen would go by the name, and browsers unpack files without renaming them
    with io.BufferedReader(packed, _BLOCK) as source:
        pzstd = source.peek()[1:4] == b"*M\x18"  # starts with a frame that xopen does not know
        with xopen(source, "rb", threads=0, format="zst" if pzstd else None) as archive:
            raw = _Expanded(path, archive, packed)
            yield source if archive is source else io.BufferedReader(raw, _BLOCK)
    if raw.damaged:
        raise InputError(
            f"{path}: the archive is truncated or damaged. Download or compress it again."
        )


def read_text(path: Path, encoding: str = "utf-8", bad: BadLines | None = None) -> str:
    with open_bytes(path) as stream:
        parts = read_parts(stream, encoding, bad or BadLines(path), ended=False)
        return b"".join(part.data for part in parts).decode()


def read_parts(
    stream: io.BufferedReader,
    encoding: str,
    bad: BadLines,
    any_length: bool = False,
    ended: bool = True,
) -> Iterator[Lines]:
    """A few megabytes at a time, and at least once. With `ended`, the last line gets its end."""
    head = stream.peek()[:4096]
    marked = next((name for marks, name in _MARKS.items() if head.startswith(marks)), None)
    codec = codecs.lookup(marked or encoding).name.removesuffix("-sig")
    if not codec.startswith(("utf-16", "utf-32")):
        _refuse_binary(head, bad)
    waiting, size, number = list[bytes | memoryview](), 0, 1  # `size` is that of the open line
    for block in _blocks(stream, codec, bool(marked), bad):
        start, end = block.find(b"\n") % (len(block) + 1), block.rfind(b"\n") + 1
        if size + start > MAX_READ_DOCUMENT_BYTES and not any_length:
            raise InputError(
                f"{bad.path}, line {number}: over the limit of "
                f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB for a document. Split it into lines."
            )
        size = len(block) - end if end else size + len(block)
        if end and stream.peek():
            data, waiting = b"".join([*waiting, memoryview(block)[:end]]), [block[end:]]
            yield _checked(Lines(number, data), codec, bad)
            number += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        else:
            waiting.append(block)
    data, waiting, cause = b"".join(waiting), [], None
    if isinstance(stream.raw, _Expanded) and stream.raw.damaged:
        cause = "the archive is truncated or damaged", "Download or compress it again."
        stream.raw.damaged = False
    elif codec == "utf-16":  # UTF-8 that follows it seems one last line, of Chinese
        tail = data[len(data) - size :].decode(errors="ignore")
        added = tail.encode("utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be")
        if b"\n" in added and _is_utf8(added, codec):
            cause = "looks like UTF-8 that was added to UTF-16", "Save each part as UTF-8."
    if cause:
        bad.report(number + data.count(b"\n"), *cause)
        data, size = data[: len(data) - size], 0
    yield _checked(Lines(number, data + b"\n" if size and ended else data), codec, bad)


def _blocks(stream: io.BufferedReader, codec: str, marked: bool, bad: BadLines) -> Iterator[bytes]:
    """As UTF-8 that is not yet checked, with `\\n` for CRLF and CR."""
    # As `bytes.decode` does, take the usual byte order where there is no mark.
    name = f"{codec}-le" if codec in ("utf-16", "utf-32") and not marked else codec
    decoder, had_return = codecs.getincrementaldecoder(name)("mutant_nb.mark"), False
    while (block := stream.read(PART_BYTES)) or decoder.getstate()[0]:
        if codec != "utf-8":
            if not marked and _is_utf8(block, codec):
                raise InputError(
                    f"{bad.path}: this is UTF-8, which encoding={codec!r} would garble. Read it "
                    "without that option, or save the other files as UTF-8 too."
                )
            block = decoder.decode(block, not block).encode(errors="surrogatepass")
        block, had_return = block.removeprefix(b"\n" * had_return), block.endswith(b"\r")
        if b"\r" in block:  # a search for the two bytes of CRLF would take several times as long
            first, *rest = block.split(b"\r")
            block = b"\n".join([first, *(line.removeprefix(b"\n") for line in rest)])
        yield block


def _is_utf8(block: bytes, codec: str) -> bool:
    """Whether it makes sense as UTF-8, and as other text than this codec would give."""
    with suppress(UnicodeError):
        text = codecs.utf_8_decode(block.lstrip(bytes(range(0x80, 0xC0))))[0]
        if codec.startswith(("utf-16", "utf-32")):
            return len(block) > 8 and b"\0" not in block and not _UTF16.search(block)
        return not text.isascii() and block[0] not in range(0x80, 0xC0)
    return False


def _checked(part: Lines, codec: str, bad: BadLines) -> Lines:
    data, mark = part.data, codecs.BOM_UTF8
    # Files that were joined with `cat` keep their marks.
    if (whole := pl.Series([data])).bin.contains(b"\n" + mark).item() or data.startswith(mark):
        whole = pl.Series([data := data.removeprefix(mark).replace(b"\n" + mark, b"\n")])
    nuls = (run.start() for run in re.finditer(b"\0\0*", data)) if b"\0" in data else ()
    near = (found[0] for at in nuls for found in _UTF16.finditer(data, max(at - 7, 0), at + 7))
    mixed = any(b"\0" in found for found in near)
    with suppress(pl.exceptions.ComputeError):
        if not mixed and len(whole.cast(pl.String)):  # far quicker than `decode`
            return Lines(part.first, data)
    lines = data.split(b"\n")
    for number, line in enumerate(lines, part.first):
        try:
            line.decode()
            if not mixed or b"\0" not in line:
                continue
            cause = "looks like UTF-16 that was added to other text"
            bad.report(number, cause, "Save each part as UTF-8, and join them again.")
        except UnicodeDecodeError as error:
            byte = f" (byte 0x{line[error.start]:02X})" * (codec == "utf-8")
            option = bad.offer(' Or read it alone, as with encoding="cp1252" (--encoding).')
            bad.report(number, f"not {codec.upper()}{byte}", f"Save it as UTF-8.{option}")
        lines[number - part.first] = b""
    return Lines(part.first, b"\n".join(lines))


def _refuse_binary(head: bytes, bad: BadLines) -> None:
    for magic, kind in _NOT_TEXT.items():
        if re.match(magic, head):
            raise InputError(f"{bad.path}: this is {kind}, not text. Extract its text as UTF-8.")
    controls = len(_CONTROL.findall(head))
    # For Devanagari the other byte is a tab. A list of single letters must not be mistaken.
    if len(head) >= 4 and len(head) % 2 == 0 and (controls or not re.search(b"[\r\n]", head)):
        for order, high in (("le", head[1::2]), ("be", head[::2])):
            if len(re.findall(rb"[\x00-\x1f]", high)) > 0.7 * len(high):
                option = f' Or read it alone, with encoding="utf-16-{order}" (--encoding).'
                raise InputError(
                    f"{bad.path}: looks like UTF-16 without a byte order mark. "
                    f"Save it as UTF-8.{bad.offer(option)}"
                )
    if controls > max(8, 0.05 * len(head)):
        raise InputError(
            f"{bad.path}: holds binary data, or UTF-16 without a byte order mark. "
            "Save it as UTF-8 text, or move it out of the folder."
        )


def read_toml(path: Path) -> dict[str, Any]:
    text = toml_text(path)
    try:
        if _DEEP_KEY.search(text):
            raise LimitError.nesting()
        table = tomllib.loads(text)
        check_nesting(table)
    except (LimitError, RecursionError):
        raise InputError(f"{path}: {LimitError.nesting()}. Give a flat recipe.") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML ({error}). {_toml_fix(text, error)}") from None
    return table


def toml_text(path: Path) -> str:
    if path.is_file():  # a pipe can be read only once
        with open_bytes(path) as stream:
            if len(stream.read(MAX_RECIPE_BYTES + 1)) > MAX_RECIPE_BYTES:
                raise InputError(
                    f"{path}: over the limit of {MAX_RECIPE_BYTES / 1e6:g} MB for a recipe. "
                    "Check the path."
                )
    return read_text(path)


def _toml_fix(text: str, error: ValueError) -> str:
    if text.lstrip().startswith("{"):
        return "This is JSON: mn.save_recipe writes a tokenizer's recipe as TOML."
    place, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    if re.search("[“”‘’]", line):
        return "Use straight quotes."
    if "\\" in line:
        return "Put a path with backslashes in single quotes."
    return (
        'Write each line as in: algorithm = "fewest_tokens", vocab_size = 32768 or curate = true.'
    )
