"""One file's documents. Its content tells the format where its name does not."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice
from pathlib import Path

import orjson
import polars as pl

from mutant_nb.corpus.languages import CODE, language_code
from mutant_nb.corpus.read import arrow, records
from mutant_nb.corpus.read.clues import SPLITS, path_clues
from mutant_nb.corpus.read.files import MARKUP, kind_of, stem_of
from mutant_nb.corpus.read.records import Documents
from mutant_nb.errors import CorpusError, notify
from mutant_nb.runtime.delimited import Table, plain
from mutant_nb.runtime.limits import check_nesting, parse_json
from mutant_nb.runtime.text import BadLines, open_bytes, read_parts

# Not .ml or .pl: `train.ml` is Malayalam far more often than OCaml.
SOURCE_CODE = {
    *(".py", ".pyi", ".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".java", ".kt", ".scala", ".go"),
    *(".rs", ".js", ".mjs", ".jsx", ".ts", ".tsx", ".rb", ".php", ".swift", ".lua", ".r", ".jl"),
    *(".hs", ".sh", ".sql", ".css"),
}
_JSON = (".json", ".jsonl", ".ndjson")
_PARSED_AT_ONCE = 100_000  # bytes
_RECORD = re.compile(rb'\s*(\[\s*)?\{\s*"([^"\\\n]|\\.)*"\s*:')
_STATEMENT = re.compile(rb"(?m)[;{}]\s*$|^\s*(//|/\*|#|import |export |using |const |let |type )")
_CONLLU = re.compile(rb"(\s*#.*\n)*\s*1(-\d+)?(\t[^\t\n]+){9}\n")
_UNREAD = {
    rb"(?s)\s*(<\?xml.{,300}?)?<tmx": "a TMX translation memory",
    rb"\s*<(\?xml|xliff|srcset|refset|mediawiki)": "XML",
    rb"(?i)\s*<!doctype html": "a web page",
    rb"WARC/\d": "a WARC archive",
    rb"\s*(WEBVTT|1\n\d\d:\d\d:\d\d,\d+ -->)": "a file of subtitles",
    rb'(#.*\n|\n)*msgid "': "a gettext catalogue",
    rb"-DOCSTART-": "CoNLL annotation",
}


@dataclass(frozen=True)
class ReadOptions:
    text_column: str | None = None
    encoding: str = "utf-8"
    skip_bad_lines: bool = False
    as_language: str | None = None


def _head(path: Path) -> bytes:
    if path.is_file():  # a pipe can be read only once
        with suppress(CorpusError), open_bytes(path) as stream:
            return stream.peek().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    return b""


def is_source_code(path: Path) -> bool:
    """`main.cs` is C# and `main.jl` Julia, but `train.cs` is Czech and `news.jl` JSON Lines."""
    if (kind := kind_of(path)) == ".jl":
        return not _RECORD.match(_head(path))
    if kind not in SOURCE_CODE or not (code := language_code(kind[1:])):
        return kind in SOURCE_CODE
    named = sum(code in clue.codes for clue in path_clues(path, path)) > 1
    if named or stem_of(path).lower() in SPLITS - {"test"}:
        return False
    lines = (head := _head(path)).count(b"\n") + 1
    return not head.strip() or len(_STATEMENT.findall(head)) > lines / 10


def may_name_languages(path: Path) -> bool:
    """Whether the file could have a language column, or hold several languages in another way."""
    head = _head(path)
    if kind_of(path) in (".csv", ".tsv"):
        return bool(re.search(rb"(?i)lang|locale|iso_639", head[:4096]))
    if (
        kind_of(path) == ".json"
        or head.startswith((b"PAR1", b"ARROW1"))
        or kind_of(path) == ".arrow"
    ):
        return True
    if b"}" not in head.partition(b"\n")[0][-2:] and (
        _RECORD.match(head) or kind_of(path) in _JSON
    ):
        return True  # the first record is longer than the head, or no record at all
    return bool(re.search(rb'(?i)[^\\]" *(lang\w*|locale|iso_639_3|translation) *"\s*:', head))


def read_file(path: Path, options: ReadOptions) -> Iterator[Documents]:
    kind, asked, bad = kind_of(path), options.text_column, BadLines(path, options.skip_bad_lines)
    is_code = is_source_code(path)
    with open_bytes(path) as stream:
        magic = (arrow.PARQUET, arrow.ARROW_FILE, arrow.ARROW_STREAM)
        if kind in (".parquet", ".arrow") or stream.peek().startswith(magic):
            yield from arrow.from_file(stream, path.stat().st_size, asked, bad)
            return
        parts = read_parts(stream, options.encoding, bad, any_length=kind == ".json")
        head = (first := next(parts))[:4096]
        parts = chain([first], parts)
        if is_code:
            yield _lines([b"".join(parts).rstrip(b"\n") + b"\n"])
        elif kind in (".csv", ".tsv"):
            yield from _from_table(parts, kind == ".tsv", asked, bad)
        elif kind in _JSON or (options.as_language != CODE and _is_json(path, head)):
            yield from _from_json(parts, kind != ".json", asked, bad)
        else:
            yield from _from_lines(parts, b"" if options.as_language == CODE else head, path)
    bad.tell()


def _is_json(path: Path, head: bytes) -> bool:
    named = set(_JSON) & set(map(str.lower, path.suffixes))
    return bool(_RECORD.match(head) or (named and head.lstrip().startswith((b"[", b"{", b'"'))))


def _lines(lines: list[bytes]) -> Documents:
    return pl.Series("text", lines, pl.Binary).cast(pl.String).to_frame()


def _from_lines(parts: Iterable[bytes], head: bytes, path: Path) -> Iterator[Documents]:
    unread = next((name for start, name in _UNREAD.items() if re.match(start, head)), None)
    annotated, extracted = _CONLLU.match(head), re.match(rb"\s*<doc id=", head)
    if annotated and b"# text =" not in head:
        unread = "CoNLL-U with no '# text =' lines"
    elif kind_of(path) in MARKUP and head.lstrip().startswith(b"<") and not extracted:
        unread = unread or f"{kind_of(path)[1:].upper()} markup"
    if unread:
        raise CorpusError(
            f"{path}: this is {unread}, not plain text. Extract its text, or pass "
            'as_language="code" (--as-language) to read it as it is.'
        )
    rows = [line for line in head.split(b"\n")[:-1] if line.strip()]
    if len(rows) > 2 and not annotated and all(re.match(rb"[^\t]+\t\S", row) for row in rows):
        notify(
            f"{path}: every line has tabs, and all its columns are read as text. If it is a table, "
            "name it .tsv and give it a header with a column 'text'."
        )
    for part in parts:
        if annotated:
            part = b"\n".join(re.findall(rb"(?m)^# text = ?(.*)", part))
        elif extracted:
            part = re.sub(rb"(?m)^(<doc id=.*>|</doc>)$", b"", part)
        # Only `\n` ends a line: `splitlines` would also break at U+2028, U+0085 and form feeds.
        lines = part.split(b"\n")
        yield _lines(lines if lines[-1] else lines[:-1])


def _from_table(
    parts: Iterable[bytes], tabs: bool, asked: str | None, bad: BadLines
) -> Iterator[Documents]:
    known = [plain(asked)] if asked else records.TEXT_COLUMNS
    table = Table(parts, bad, known, () if asked else records.NEVER_TEXT, tabs)
    if table.names:
        if not table.header:
            raise records.no_text_column(bad.path, table.names, asked)
        chosen = records.choose_columns(bad.path, table.names, asked)
        for frame in table.frames(list(chosen.values()), table.names.index(chosen["text"]) + 1):
            yield from records.from_frame(frame, chosen, bad)


def _from_json(
    parts: Iterator[bytes], by_line: bool, asked: str | None, bad: BadLines
) -> Iterator[Documents]:
    """JSON Lines or one JSON value, under either name."""
    top = list(islice(parts, 2))
    start = list(islice(filter(bytes.strip, chain.from_iterable(map(BytesIO, top))), 2))
    parts = chain(top, parts)
    # Lines that each open a record are JSON Lines even if the first is broken.
    opened = by_line and all(line.startswith(b'{"') for line in start)
    if len(start) == 1 or (start and not opened and not isinstance(_parsed(start[0]), dict | str)):
        parts = iter([whole := b"".join(parts)])
        if not isinstance(value := _parsed(whole), Exception):
            yield from records.from_document(value, asked, bad)
            return
        if not by_line:
            raise CorpusError(
                f"{bad.path}, line {getattr(value, 'lineno', 1)}: {_cause(value)}. Mend it, or "
                "save it as .jsonl with one record a line, where bad lines can be skipped."
            )

    def runs() -> Iterator[Iterable[tuple[int, object]]]:
        number = 1
        for part in map(BytesIO, parts):
            while lines := part.readlines(_PARSED_AT_ONCE):
                yield _values(lines, number, bad)
                number += len(lines)

    yield from records.from_records(chain.from_iterable(runs()), asked, bad, "line")


def _values(lines: list[bytes], first: int, bad: BadLines) -> Iterator[tuple[int, object]]:
    """orjson is the faster, but refuses blank lines and the NaN that Python itself writes."""
    try:
        check_nesting(values := list(map(orjson.loads, lines)))
    except ValueError:
        for number, line in enumerate(lines, first):
            if not isinstance(value := _parsed(line), Exception):
                yield number, value
            elif line.decode().strip():
                bad.report(number, _cause(value), "Mend the line.")
    else:
        yield from enumerate(values, first)


def _parsed(data: bytes) -> object:
    try:
        return parse_json(data.decode())
    except ValueError as error:
        return error


def _cause(error: Exception) -> str:
    return f"not valid JSON ({getattr(error, 'msg', error)})"
