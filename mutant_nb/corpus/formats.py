"""One function for each format. Polars or Arrow parses the bulk, and Python finds any fault.

No row is dropped, joined or shortened without an error, or `skip_bad_lines` and a count.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import CODE, NEVER_CODES, SPLITS, WORD_CODES, language_code
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.delimited import Table, among, column_key
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.text import (
    PART_BYTES,
    ROW_BYTES,
    SURROGATE,
    BadLines,
    LimitError,
    Lines,
    check_expansion,
    open_bytes,
    parse_json,
    read_parts,
)

TEXT_COLUMNS = ("text", "sentence", "content", "document", "body", "paragraph", "article")
NESTED_COLUMNS = ("messages", "conversations", "conversation", "translation")
LABEL_COLUMNS = {
    "language": ("language", "lang", "language_code", "lang_code", "iso_639_3", "locale"),
    "script": ("language_script", "iso_15924", "script"),
}
OTHER_COLUMNS = (
    *chain(*LABEL_COLUMNS.values()),
    "id",
    "uid",
    "key",
    "url",
    "source",
    "label",
    "date",
    "path",
)
_TURN_KEYS = ("content", "value", "text")
_MAYBE_LANGUAGES = {"id", "no", "to", "ts", *(word for word in WORD_CODES if len(word) > 2)}
_RECORDS_AT_ONCE = 2_000

_COMPRESSED = (".gz", ".gzip", ".xz", ".bz2", ".zst", ".zstd")
MARKUP = {".xml", ".tmx", ".xlf", ".xliff", ".sgm", ".html", ".htm"}
# Not .ml or .pl: `train.ml` is Malayalam far more often than OCaml.
SOURCE_CODE = {
    *(".py", ".pyi", ".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".java", ".kt", ".scala", ".go"),
    *(".rs", ".js", ".mjs", ".jsx", ".ts", ".tsx", ".rb", ".php", ".swift", ".lua", ".r", ".jl"),
    *(".hs", ".sh", ".sql", ".css"),
}
_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_BULK_BYTES = 20_000  # of JSON Lines; on less, a call of Polars costs more than it saves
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

#: A table with `text` and, where the source has them, `language`, `script`, `source` and `side`.
#: `side` is the language of one side of a translation.
Documents = pl.DataFrame


@dataclass(frozen=True)
class ReadOptions:
    text_column: str | None = None
    encoding: str = "utf-8"
    skip_bad_lines: bool | None = False  # None where no line may be skipped
    as_language: str | None = None


@dataclass(frozen=True)
class Reading:
    """One source that is being read."""

    bad: BadLines
    asked: str | None = None
    with_source: bool = False
    encoding: str = "utf-8"
    #: Whether plain text is taken as it is, whatever it looks like.
    verbatim: bool = False

    @property
    def path(self) -> Path:
        return Path(str(self.bad.path))

    def lines(self, stream: io.BufferedReader) -> Iterator[Lines]:
        """The file's text as UTF-8, a few megabytes of whole lines at a time."""
        return read_parts(stream, self.encoding, self.bad, any_length=kind_of(self.path) == ".json")

    def columns(self, names: Sequence[str]) -> dict[str, str]:
        """The column for each role. In a table of translations, each language is a role."""
        wanted = [self.asked] if self.asked else [*TEXT_COLUMNS, *NESTED_COLUMNS]
        if (text := find_column(names, wanted)) is None:
            if not self.asked and (sides := _language_columns(names)):
                if name := next((n for n in sides if column_key(n) in _MAYBE_LANGUAGES), None):
                    raise InputError(
                        f"{self.bad.path}: the column {name!r} may or may not be a language. "
                        f"If it is, name it {language_code(name)!r}. Otherwise rename or remove it."
                    )
                return {f"side {name}": name for name in sides}
            raise InputError(self.no_text(names))
        rest = [name for name in names if name != text]
        roles = LABEL_COLUMNS | {"source": ["source"] * self.with_source}
        roles |= {f"other {name}": [name] for name in TEXT_COLUMNS if not self.asked}
        found = {role: find_column(rest, usual) for role, usual in roles.items()}
        return {"text": text} | {role: name for role, name in found.items() if name}

    def no_text(self, names: Sequence[str]) -> str:
        listed = ", ".join(repr(name[:40]) for name in names[:30]) or "none"
        return (
            f"{self.bad.path}: no text column{f' {self.asked!r}' if self.asked else ''}. Its "
            f"columns are: {listed}. Name one 'text', or pass text_column= (--text-column)."
        )

    def known(self, cells: list[str]) -> int:
        """How many of these name a column, if any names the text's. One asked for counts twice."""
        text = among([self.asked] if self.asked else TEXT_COLUMNS)(cells) or len(
            _language_columns(cells)
        )
        return text and text + bool(self.asked) + among(OTHER_COLUMNS)(cells)


def find_column(columns: Iterable[Any], names: Iterable[str]) -> Any:
    spelled = {column_key(str(column)): column for column in reversed(list(columns))}
    return next((spelled[name] for name in map(column_key, names) if name in spelled), None)


def _language_columns(names: Sequence[str]) -> list[str]:
    """The columns that are named for languages, if there are several. A first `id` numbers rows."""
    names = names[1:] if find_column(names[:1], ("id", "no")) else names
    sides = [
        name
        for name in names
        if column_key(name) not in (*NEVER_CODES, CODE) and language_code(name)
    ]
    return sides if len(sides) > 1 and set(map(column_key, sides)) - WORD_CODES else []


@lru_cache(maxsize=64)
def _bare(path: Path) -> Path:
    """Without the endings that packing or a second download add."""
    while path.suffix.lower() in _COMPRESSED or (
        re.fullmatch(r"\.(\d+|txt|bak)", path.suffix.lower())
        and Path(path.stem).suffix.lower() in (".csv", ".tsv", ".parquet", *_COMPRESSED)
    ):
        path = path.with_suffix("")
    return path


def kind_of(path: Path) -> str:
    return _bare(path).suffix.lower()


def stem_of(path: Path) -> str:
    stem = path.name if path.is_dir() else _bare(path).stem
    return stem.encode(errors="replace").decode()


def read_file(path: Path, options: ReadOptions, with_source: bool = False) -> Iterator[Documents]:
    bad, verbatim = BadLines(path, options.skip_bad_lines), options.as_language == CODE
    reading = Reading(bad, options.text_column, with_source, options.encoding, verbatim)
    read = _source_code if is_source_code(path) else FORMATS.get(kind_of(path), _plain)
    with open_bytes(path) as stream:
        is_columnar = stream.peek().startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))
        yield from (_columnar if is_columnar else read)(stream, reading)
    bad.tell()


def _head(path: Path) -> bytes:
    if path.is_file():  # a pipe can be read only once
        with suppress(InputError), open_bytes(path) as stream:
            return stream.peek().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff")
    return b""


def is_source_code(path: Path) -> bool:
    """`main.cs` is C# and `main.jl` Julia, but `train.cs` is Czech and `news.jl` JSON Lines."""
    if (kind := kind_of(path)) == ".jl":
        return not _RECORD.match(_head(path))
    if kind not in SOURCE_CODE or not language_code(kind[1:]):
        return kind in SOURCE_CODE
    if stem_of(path).lower() in SPLITS - {"test"}:
        return False
    head = _head(path)
    return not head.strip() or len(_STATEMENT.findall(head)) > (head.count(b"\n") + 1) / 10


def may_name_languages(path: Path) -> bool:
    """Whether the file's start shows a language column, or cannot show that it has none."""
    head, kind = _head(path), kind_of(path)
    if kind in (".csv", ".tsv"):
        return bool(re.search(rb"(?i)lang|locale|iso_639", head[:4096]))
    if kind in (".json", ".arrow") or head.startswith((b"PAR1", b"ARROW1")):
        return True
    is_cut_off = b"}" not in head.partition(b"\n")[0][-2:]
    has_key = re.search(rb'(?i)[^\\]" *(lang\w*|locale|iso_639_3|translation) *"\s*:', head)
    return bool((kind in _JSON or _RECORD.match(head)) and (is_cut_off or has_key))


def _source_code(stream: io.BufferedReader, reading: Reading) -> Iterator[Documents]:
    """The whole file is one document."""
    whole = b"".join(part.data for part in reading.lines(stream)).rstrip(b"\n") + b"\n"
    yield pl.Series("text", [whole]).cast(pl.String).to_frame()


def _plain(stream: io.BufferedReader, reading: Reading) -> Iterator[Documents]:
    """A document on each line. CoNLL-U and wikiextractor's output give only their text."""
    first, path = next(parts := reading.lines(stream)), reading.path
    head, parts = b"" if reading.verbatim else first.data[:65_536], chain([first], parts)
    if _RECORD.match(head) or (".json" in path.name and head[:1] == b"["):
        yield from _json_parts(parts, reading)
        return
    unread = next((name for start, name in _UNREAD.items() if re.match(start, head)), None)
    annotated, extracted = _CONLLU.match(head), re.match(rb"\s*<doc id=", head)
    if annotated and b"# text =" not in head:
        unread = "CoNLL-U with no '# text =' lines"
    elif kind_of(path) in MARKUP and head.lstrip().startswith(b"<") and not extracted:
        unread = unread or f"{kind_of(path)[1:].upper()} markup"
    if unread:
        raise InputError(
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
        # After a blank line, Polars cannot take the first bytes for those of an archive.
        lines = pl.read_lines(b"\n" + part.data, name="text")[1:]
        if annotated:
            lines = lines.select(pl.col("text").str.extract("^# text = ?(.*)")).drop_nulls()
        elif extracted:
            lines = lines.remove(pl.col("text").str.contains("^(<doc id=.*>|</doc>)$"))
        yield lines


def _delimited(stream: io.BufferedReader, reading: Reading) -> Iterator[Documents]:
    """A document in each row under the header."""
    table = Table(
        reading.lines(stream), reading.bad, reading.known, kind_of(reading.path) == ".tsv"
    )
    if table.names:
        if not table.has_header:
            raise InputError(f"{reading.no_text(table.names)} Put a blank row under any title.")
        chosen = reading.columns(table.names)
        yield from from_frames(table.frames(list(chosen.values())), chosen, reading)


def _json(stream: io.BufferedReader, reading: Reading) -> Iterator[Documents]:
    """JSON Lines or one JSON value, under either name."""
    return _json_parts(reading.lines(stream), reading)


def _json_parts(parts: Iterator[Lines], reading: Reading) -> Iterator[Documents]:
    by_line = kind_of(reading.path) != ".json"
    parts = chain(top := [next(parts), *islice(parts, 2)], parts)
    filled = (line for part in top for line in io.BytesIO(part.data) if line.strip())
    start = list(islice(filled, 2))
    # Lines that each open a record are JSON Lines even if the first is broken.
    if not start or (
        len(start) == 2
        and (_is_record(start[0]) or (by_line and all(line.startswith(b'{"') for line in start)))
    ):
        yield from _json_lines(parts, reading)
        return
    whole = b"".join(part.data for part in parts)
    try:
        value = parse_json(whole.decode())
    except ValueError as error:
        if by_line:
            yield from _json_lines([Lines(1, whole)], reading)
            return
        raise InputError(
            f"{reading.bad.path}, line {getattr(error, 'lineno', 1)}: {_not_json(error)}. Fix it, "
            "or save it as .jsonl with one record a line, where bad lines can be skipped."
        ) from None
    yield from _json_value(value, reading)


def _is_record(line: bytes) -> bool:
    with suppress(ValueError):
        return isinstance(parse_json(line), dict | str)
    return False


def _json_lines(parts: Iterable[Lines], reading: Reading) -> Iterator[Documents]:
    """A record or a string on each line."""
    chosen: dict[str, str] = {}

    def values(part: Lines) -> Iterator[tuple[int, object]]:
        for number, line in enumerate(part.data.decode().split("\n"), part.first):
            try:
                yield from [(number, parse_json(line))] if line.strip() else ()
            except ValueError as error:
                reading.bad.report(number, _not_json(error), "Fix the line.")

    parts = iter(parts)
    first = next(parts)
    end = first.data.find(b"\n", _BULK_BYTES) + 1 or len(first.data)
    yield from from_records(values(Lines(first.first, first.data[:end])), reading, "line", chosen)
    rest = Lines(first.first + first.data.count(b"\n", 0, end), first.data[end:])
    in_bulk = partial(_records_in_bulk, dict(chosen))
    for part, found in in_order(in_bulk, chain([rest], parts), local=True, threads=2):
        yield from from_records(values(part), reading, "line", chosen) if found is None else [found]


def _records_in_bulk(chosen: dict[str, str], part: Lines) -> tuple[Lines, Documents | None]:
    """None unless each record has a string as its text, and no key that the first ones lacked."""
    key, roles = chosen.get("text"), {r: k for r, k in chosen.items() if not r.startswith("other")}
    if key is None or len(part.data) < _BULK_BYTES or part.data[:1] != b"{":
        return part, None
    # Polars would write any other value out as text, and a lone surrogate as NUL.
    odd = rf'"(?:{"|".join(map(pl.escape_regex, roles.values()))})"\s*:\s*[^\s"]'
    absent = {name for role in LABEL_COLUMNS.keys() - chosen.keys() for name in LABEL_COLUMNS[role]}
    absent |= {spell(name) for name in absent for spell in (str.title, str.upper)}
    if pl.Series([part.data]).cast(pl.String).str.contains(odd).item():
        return part, None
    with suppress(pl.exceptions.PolarsError):
        table = pl.read_ndjson(
            part.data, schema=dict.fromkeys([*roles.values(), *absent], pl.String)
        )
        found = pl.DataFrame({role: table[name] for role, name in roles.items()})
        is_plain = found["text"].fill_null("").ne("").all() and not any(
            table[n].count() for n in absent
        )
        if is_plain and not any(cells.str.contains("\0", literal=True).any() for cells in found):
            return part, found
    return part, None


def _not_json(error: Exception) -> str:
    return f"not valid JSON ({getattr(error, 'msg', error)})"


def _json_value(value: Any, reading: Reading) -> Iterator[Documents]:
    """A list, a record, a table stored by column, `{"data": [...]}` or `{"hi": [...]}`."""
    if not isinstance(value, dict):
        items = value if isinstance(value, list) else [value]
        yield from from_records(enumerate(items, 1), reading, "record")
        return
    if value and all(isinstance(cells, dict) and "0" in cells for cells in value.values()):
        value = {key: list(cells.values()) for key, cells in value.items()}  # as pandas stores it
    lists = {key: items for key, items in without_ids(value).items() if isinstance(items, list)}
    key = find_column(value, [reading.asked] if reading.asked else [*TEXT_COLUMNS, *NESTED_COLUMNS])
    holds_records = {key for key, items in lists.items() if items and isinstance(items[0], dict)}
    if key in lists.keys() - holds_records and not find_column([key], NESTED_COLUMNS):
        yield from from_columns(value, reading)
        return
    data = find_column(lists, ["data"])
    if key is None and data and "columns" not in value and holds_records <= {data}:
        named = {_cell_text(value.get(find_column(value, LABEL_COLUMNS["language"]))): lists[data]}
    elif key is None and any(map(language_code, lists)):
        named = dict(lists)
    elif reading.asked and key in holds_records and find_column(lists[key][0], ["text"]):
        named, reading = {"": lists[key]}, replace(reading, asked=None)
    else:
        named = {"": [value]}
    for language, items in named.items():
        own = {"language": language} if language else {}
        records = (own | (item if isinstance(item, dict) else {"text": item}) for item in items)
        yield from from_records(enumerate(records, 1), reading, "record")


def from_arrow(tables: Iterable[Any], reading: Reading) -> Iterator[Documents]:
    """Arrow's record batches or tables, which have one schema."""
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    chosen, labels = reading.columns(first.schema.names), None
    with suppress(LookupError, TypeError, ValueError):  # Hugging Face numbers a ClassLabel
        features = json.loads(first.schema.metadata[b"huggingface"])["info"]["features"]
        labels = dict(enumerate(features[chosen["language"]]["names"]))

    def frame(table: Any) -> pl.DataFrame:
        (needed := table.select(list(chosen.values()))).validate()
        found = pl.DataFrame(pl.from_arrow(needed))
        if labels:
            numbers = found[chosen["language"]]
            return found.with_columns(numbers.replace_strict(labels, default=None))
        return found

    yield from from_frames(map(frame, chain([first], tables)), chosen, reading)


def _columnar(stream: io.BufferedReader, reading: Reading) -> Iterator[Documents]:
    """Parquet and Arrow: a document in each row. Only the columns that are needed are decoded."""
    import pyarrow as pa

    head, size, expanded = stream.peek(), (path := reading.path).stat().st_size, 0
    source = stream if stream.seekable() else io.BytesIO(stream.read())
    try:
        if head.startswith(_ARROW_STREAM):
            tables = pa.ipc.open_stream(source)
        elif head.startswith(_ARROW_FILE):
            file = pa.ipc.open_file(source)
            tables = map(file.get_batch, range(file.num_record_batches))
        else:
            tables = _row_groups(source, size, reading)
        for table in from_arrow(tables, reading):
            check_expansion(expanded := expanded + int(table["text"].estimated_size()), size)
            yield table
    except LimitError as error:
        raise InputError(f"{path}: {error}. If you trust it, save it as JSON Lines.") from None
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: not a whole Parquet or Arrow file ({cause}). Download or write it again."
        ) from None


def _row_groups(source: Any, size: int, reading: Reading) -> Iterator[Any]:
    """Batches of a few megabytes, even where many rows share one long value."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
    facts, names = file.metadata, list(reading.columns(file.schema_arrow.names).values())
    check_expansion(facts.num_rows * ROW_BYTES, size)
    leaves = [facts.schema.column(n).path for n in range(facts.num_columns)]
    coded = pq.ParquetFile(
        source, metadata=facts, read_dictionary=leaves, buffer_size=1 << 20, pre_buffer=False
    )
    for group in range(facts.num_row_groups):
        rows, stored = (getattr(facts.row_group(group), n) for n in ("num_rows", "total_byte_size"))
        each = stored // max(rows, 1) + ROW_BYTES
        # One row brings the whole dictionary of repeated values with it.
        for column in next(coded.iter_batches(1, [group], names, False), ()):
            if pa.types.is_dictionary(column.type) and len(values := pl.Series(column.dictionary)):
                each = max(each, int(values.cast(pl.Binary).bin.size().to_numpy().max()) // 16)
            elif pa.types.is_nested(column.type):
                each = max(each, min(stored // 16, PART_BYTES // 32))
        yield from file.iter_batches(PART_BYTES // each + 1, [group], names, False)


#: The function for each ending. Any other file is source code or plain text.
FORMATS: dict[str, Callable[[io.BufferedReader, Reading], Iterator[Documents]]] = {
    **dict.fromkeys((".csv", ".tsv"), _delimited),
    **dict.fromkeys(_JSON, _json),
    **dict.fromkeys((".parquet", ".arrow"), _columnar),
}


# The rest turns rows and records into documents, for these formats and for Python's own objects.


def from_frames(
    frames: Iterable[pl.DataFrame], chosen: Mapping[str, str], reading: Reading
) -> Iterator[Documents]:
    """Tables that have the `chosen` columns."""
    start = 1
    for frame in frames:
        columns = {role: frame.get_column(name) for role, name in chosen.items()}
        texts = [column for role, column in columns.items() if role.startswith(("text", "side"))]
        if any(
            c.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Binary, pl.Null) for c in texts
        ):
            if not texts[0].dtype.is_nested():
                raise InputError(
                    f"{reading.bad.path}: a column of text holds {texts[0].dtype}, not text. "
                    "Pass text_column= (--text-column)."
                )
            rows = enumerate(frame.select(pl.selectors.by_name(*chosen.values())).to_dicts(), start)
            yield _documents(rows, chosen, reading.bad, "row")
        else:
            yield from _flat(columns, chosen, start, reading.bad)
        start += frame.height


def _flat(
    columns: dict[str, pl.Series], chosen: Mapping[str, str], start: int, bad: BadLines
) -> Iterator[Documents]:
    others = [columns.pop(role) for role in chosen if role.startswith("other")]
    if "language" in columns and isinstance(columns["language"].dtype, pl.List):
        columns["language"] = columns["language"].list.first()  # the likeliest comes first
    try:
        frame = pl.DataFrame({role: column.cast(pl.String) for role, column in columns.items()})
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{bad.path}: the text or language column is not UTF-8 text. Store both as strings."
        ) from None
    for other in (column for column in others if column.dtype == pl.String):
        for row in ((frame["text"].fill_null("") == "") & (other != "")).arg_true():
            _report_misplaced(start + row, chosen["text"], other.name, bad, "row")
    if "text" in chosen:
        yield frame
    for role in () if "text" in chosen else chosen:
        yield frame[role].to_frame("text").with_columns(side=pl.lit(chosen[role]))


def _report_misplaced(number: int, text: str, other: str, bad: BadLines, unit: str) -> None:
    fix = "Move it, or choose one with text_column= (--text-column)."
    bad.report(number, f"its text is in {other!r}, and not in {text!r} as the others'", fix, unit)


def from_records(
    values: Iterable[tuple[int, object]],
    reading: Reading,
    unit: str,
    chosen: dict[str, str] | None = None,
) -> Iterator[Documents]:
    """Numbered strings or dictionaries. The first dictionaries fix the key of the text."""
    values, chosen = iter(values), {} if chosen is None else chosen
    while batch := list(islice(values, _RECORDS_AT_ONCE)):
        records = (value for _, value in batch if isinstance(value, dict))
        if keys := list(map(str, dict.fromkeys(chain(chosen.values(), *records)))):
            chosen |= {
                role: key for role, key in reading.columns(keys).items() if role not in chosen
            }
        yield _documents(batch, chosen, reading.bad, unit)


def _documents(
    records: Iterable[tuple[int, object]], chosen: Mapping[str, str], bad: BadLines, unit: str
) -> Documents:
    beside, rows = [r for r in ("language", "script", "source") if r in chosen], list[Any]()
    key, sides = chosen.get("text", "text"), [k for r, k in chosen.items() if r.startswith("side")]
    others = [name for role, name in chosen.items() if role.startswith("other")]
    for number, record in records:
        value, cells = record, [""] * len(beside)
        if isinstance(record, dict):
            value = {side: record.get(side) for side in sides} if sides else record.get(key, False)
            cells = [_cell_text(record.get(chosen[role])) for role in beside]
            if not value and (other := _first_filled(record, others)):
                _report_misplaced(number, key, other, bad, unit)
                continue
        if (found := _texts(value)) is None:
            bad.report(number, f"no text in {key!r}", "Give it as a string.", unit)
        elif SURROGATE.search("".join(chain(cells, *found))):
            bad.report(number, "a lone surrogate, which is no character", "Remove it.", unit)
        else:
            rows += [(*pair, *cells) for pair in found]
    frame = pl.DataFrame(rows, dict.fromkeys(["side", "text", *beside], pl.String), orient="row")
    return frame if (frame["side"] != "").any() else frame.drop("side")


def _first_filled(record: Mapping[str, Any], keys: list[str]) -> str | None:
    return next((k for k in keys if isinstance(record.get(k), str) and record[k].strip()), None)


def _cell_text(value: object) -> str:
    """Where a row lists its likely languages, the first is the likeliest."""
    value = next(iter(value), None) if isinstance(value, list) else value
    return "" if value is None else str(value)


def _texts(value: object) -> list[tuple[str, str]] | None:
    """A text, the sides of a translation with their languages, or the turns of a conversation."""
    if isinstance(value, str):
        return [("", value)]
    if isinstance(value, dict):
        sides = [(str(key), text or "") for key, text in value.items()]
        is_text = all(isinstance(text, str) for _, text in sides)
        return sides if is_text and any(language_code(key) for key, _ in sides) else None
    if not isinstance(value, list):
        return [("", "")] if str(value) in ("None", "nan", "<NA>") else None
    if all(isinstance(turn, str) for turn in value):  # single words are tags, and no documents
        return [("", turn) for turn in value] if not value or " " in "".join(value) else None
    if not all(isinstance(turn, dict) for turn in value) or not find_column(
        chain(*value), _TURN_KEYS
    ):
        return None
    return [("", text) for text in _texts_of_turn(value)]


def _texts_of_turn(part: object) -> list[str]:
    """A turn may hold a list of parts, or only a call to a tool."""
    if isinstance(part, dict):
        return _texts_of_turn(part.get(find_column(part, _TURN_KEYS)))
    if isinstance(part, list):
        return [text for item in part for text in _texts_of_turn(item)]
    return [part] if isinstance(part, str) else []


def without_ids(table: Mapping[Any, Any]) -> dict[Any, Any]:
    """`id` is also the code of Indonesian, whose text has spaces or is a word."""
    ids = table.get("id") if len(table) > 1 and isinstance(table.get("id"), list | tuple) else None
    numbered = ids and all(" " not in str(item) and not str(item).isalpha() for item in ids[:100])
    return {key: value for key, value in table.items() if key != "id" or not numbered}


def from_columns(table: Mapping[Any, Any], reading: Reading) -> Iterator[Documents]:
    """Lists of equal length. A single value stands for a whole column."""
    table = {str(key): value for key, value in table.items()}
    chosen = reading.columns(list(table))
    cells = {key: table[key] for key in chosen.values()}
    lists = {
        k: [*v] for k, v in cells.items() if isinstance(v, Iterable) and not isinstance(v, str)
    }
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"{reading.bad.path}: {' and '.join(lists)} differ in length. Fix them.")
    rows = zip(*lists.values(), strict=True) if lists else [()]
    records = (cells | dict(zip(lists, row, strict=True)) for row in rows)
    return from_records(enumerate(records, 1), reading, "record", chosen)
