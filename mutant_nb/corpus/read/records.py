"""Documents from rows and records, whatever holds them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import language_code
from mutant_nb.errors import CorpusError, notify
from mutant_nb.runtime.delimited import plain
from mutant_nb.runtime.limits import MAX_READ_DOCUMENT_BYTES
from mutant_nb.runtime.text import BadLines

TEXT_COLUMNS = ("text", "sentence", "content", "document", "body", "paragraph", "article")
LANGUAGE_COLUMNS = ("language", "lang", "language_code", "lang_code", "iso_639_3", "locale")
_SCRIPT_COLUMNS = ("language_script", "iso_15924", "script")
NEVER_TEXT = (
    *LANGUAGE_COLUMNS,
    *_SCRIPT_COLUMNS[:2],
    *("id", "uid", "key", "url", "source", "label", "date", "path"),
)
_NESTED = ("messages", "conversations", "conversation", "translation")
_SPOKEN = ("content", "value", "text")
_LISTS = ("texts", "sentences", "documents", "lines", "paragraphs")
_WRAPPERS = ("data", "train", "dev", "validation", "test", *_LISTS)
_RECORDS_AT_ONCE = 2_000

#: A table with `text` and, where the source has them, `language`, `script` and `side`.
#: `side` is the language of one side of a translation.
Documents = pl.DataFrame


def find(columns: Iterable[Any], names: Iterable[str]) -> str | None:
    spelled = {plain(str(column)): column for column in reversed(list(columns))}
    return next((spelled[name] for name in map(plain, names) if name in spelled), None)


def no_text_column(where: object, columns: Sequence[str], asked: str | None) -> CorpusError:
    listed = ", ".join(repr(column[:40]) for column in columns[:30]) or "none"
    return CorpusError(
        f"{where}: no text column{f' {asked!r}' if asked else ''}. Its columns are: {listed}. "
        "Name one 'text', or pass text_column= (--text-column)."
    )


def choose_columns(
    where: object,
    columns: Sequence[str],
    asked: str | None,
    textual: Collection[str] = (),
    nested: Collection[str] = (),
) -> dict[str, str]:
    """The columns to read. The text's is asked for, has a usual name, or is the only one."""
    text = find(columns, [asked]) if asked else find(columns, TEXT_COLUMNS) or find(nested, _NESTED)
    others = [c for c in columns if c in (*textual, *nested) and plain(c) not in NEVER_TEXT]
    if text is None and (asked or len(others) != 1):
        raise no_text_column(where, columns, asked)
    if text is None and (source := find(textual, ["source"])):
        notify(
            f"{where}: the text is taken from {others[0]!r}, and not from {source!r}. "
            "To choose, pass text_column= (--text-column)."
        )
    text = others[0] if text is None else text
    rest = [column for column in columns if column != text]
    named = {"language": find(rest, LANGUAGE_COLUMNS), "script": find(rest, _SCRIPT_COLUMNS)}
    return {"text": text} | {role: name for role, name in named.items() if name}


def check_sizes(texts: pl.Series, where: object) -> None:
    longest: Any = texts.estimated_size()
    # Polars copies a lone text four times over in order to measure it.
    if longest > MAX_READ_DOCUMENT_BYTES and len(texts) > 1:
        longest = texts.str.len_bytes().max() or 0
    if longest > MAX_READ_DOCUMENT_BYTES:
        raise CorpusError(
            f"{where}: a document has {longest:,} bytes, over the limit of "
            f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB. Split it into lines."
        )


def from_frame(frame: pl.DataFrame, chosen: dict[str, str], bad: BadLines) -> Iterator[Documents]:
    frame = pl.DataFrame({role: frame.get_column(name) for role, name in chosen.items()})
    kind = frame["text"].dtype
    if kind.is_nested():
        yield from from_records(enumerate(frame.iter_rows(named=True), 1), "text", bad, "row")
        return
    if "language" in chosen and isinstance(frame["language"].dtype, pl.List):
        frame = frame.with_columns(pl.col("language").list.first())  # the likeliest comes first
    if kind not in (pl.String, pl.Categorical, pl.Enum, pl.Binary, pl.Null):
        raise CorpusError(
            f"{bad.path}: column {chosen['text']!r} holds {kind}, not text. "
            "Pass text_column= (--text-column)."
        )
    try:
        yield pl.DataFrame([c if c.dtype == pl.String else c.cast(pl.String) for c in frame])
    except pl.exceptions.PolarsError:
        raise CorpusError(
            f"{bad.path}: the text or language column is not UTF-8 text. Store both as strings."
        ) from None


def from_records(
    values: Iterable[tuple[int, object]], asked: str | None, bad: BadLines, unit: str
) -> Iterator[Documents]:
    """Numbered strings or dictionaries. The first dictionaries say which keys to read."""
    values, chosen = iter(values), dict[str, str]()
    while batch := list(islice(values, _RECORDS_AT_ONCE)):
        if records := [value for _, value in batch if isinstance(value, dict)]:
            keys = list(map(str, dict.fromkeys(chain.from_iterable(records))))
            textual = [key for key in keys if isinstance(records[0].get(key), str)]
            nested = [key for key in keys if isinstance(records[0].get(key), list | dict)]
            asked = chosen.get("text", asked)
            if not chosen or asked in keys:
                chosen = choose_columns(bad.path, keys, asked, textual, nested)
        yield _documents(batch, chosen, bad, unit)


def _documents(
    batch: list[tuple[int, object]], chosen: dict[str, str], bad: BadLines, unit: str
) -> Documents:
    with suppress(TypeError, LookupError, UnicodeError):  # most often, every cell is a string
        cells = {role: [row[key] for _, row in batch] for role, key in chosen.items()}  # type: ignore[index]
        if chosen and all(set(map(type, column)) == {str} for column in cells.values()):
            return pl.DataFrame([pl.Series(role, cells[role], pl.String) for role in cells])
    column, language, script = map(chosen.get, ("text", "language", "script"))
    rows: list[tuple[str | None, ...]] = []
    for number, value in batch:
        text, names = value, ["", ""]
        if isinstance(value, dict):
            text = value.get(column, False)
            names = [_name(value.get(key)) for key in (language, script)]
        if isinstance(text, str):
            found = [("", text)]
        elif not isinstance(text, list | dict) and str(text) in ("None", "nan", "<NA>"):
            continue
        elif (found := _nested(text)) is None:  # type: ignore[assignment]
            bad.report(number, f"no text in {column or 'text'!r}", "Give it as a string.", unit)
            continue
        try:
            "".join([*names, *(text for _, text in found)]).encode("utf-16-le")
        except UnicodeEncodeError:
            bad.report(number, "a lone surrogate, which is no character", "Remove it.", unit)
        else:
            rows += [(text, *names, side) for side, text in found]
    columns = dict(
        zip(("text", "language", "script", "side"), zip(*rows, strict=True), strict=False)
    )
    kept = {role: cells for role, cells in columns.items() if any(cells)}
    kept["text"] = columns.get("text", ())
    return pl.DataFrame([pl.Series(role, cells, pl.String) for role, cells in kept.items()])


def _name(cell: object) -> str:
    """Where a row lists its likely languages, the first is the likeliest."""
    cell = next(iter(cell), None) if isinstance(cell, list) else cell
    return "" if cell is None else str(cell)


def _nested(value: object) -> list[tuple[str, str]] | None:
    """The sides of a translation, each with its language, or the turns of a conversation."""
    if isinstance(value, dict) and any(language_code(str(key)) for key in value):
        sides = [(key, text or "") for key, text in value.items()]
        return (
            sides if all(isinstance(text, str) and key.isascii() for key, text in sides) else None
        )
    if isinstance(value, list) and all(isinstance(turn, str) for turn in value):
        # Single words are tags or tokens, and no documents.
        return [("", turn) for turn in value] if not value or " " in "".join(value) else None
    if not isinstance(value, list) or not all(isinstance(turn, dict) for turn in value):
        return None
    # A turn may hold a list of parts, or only a call to a tool.
    said = [turn.get(find(turn, _SPOKEN)) for turn in value]
    if value and not any(find(turn, _SPOKEN) for turn in value):
        return None
    parts = [_nested(part) if isinstance(part, list) else [("", part)] for part in said]
    return [row for rows in parts for row in rows or () if isinstance(row[1], str)]


def as_columns(table: dict[Any, Any], asked: str | None) -> str | None:
    """The text column, if these lists are a table's columns and not each a language's text."""
    lists = [key for key, value in table.items() if not isinstance(value, str | int | float | None)]
    others = [key for key in lists if plain(str(key)) not in NEVER_TEXT]
    if asked:
        return find(lists, [asked])
    if any(language_code(str(key)) for key in others) and not find(table, LANGUAGE_COLUMNS):
        return None
    only = others[0] if len(others) == 1 < len(lists) else None
    return find(lists, (*TEXT_COLUMNS, *_LISTS)) or only


def from_columns(table: dict[Any, Any], column: str, bad: BadLines) -> Iterator[Documents]:
    cells = {"text": list(table[column])}
    for role, name in choose_columns(bad.path, list(map(str, table)), str(column)).items():
        value = table[name] if role != "text" else cells["text"]
        single = isinstance(value, str | int | float | None)
        cells[role] = [value] * len(cells["text"]) if single else list(value)
        if len(cells[role]) != len(cells["text"]):
            raise CorpusError(f"{bad.path}: {name!r} and {column!r} differ in length. Mend them.")
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    return from_records(enumerate(rows, 1), "text", bad, "record")


def is_row_numbers(key: object, values: object) -> bool:
    """`id` is also the code of Indonesian."""
    if plain(str(key)) != "id" or not isinstance(values, list | tuple | range):
        return False
    return all(" " not in str(item) and not str(item).isalpha() for item in values[:100])


def _tell_of_other_lists(lists: dict[str, list[Any]], read: list[list[Any]], bad: BadLines) -> None:
    unread = (key for key, items in lists.items() if not any(items is other for other in read))
    if prose := [k for k in unread if any(" " in i for i in lists[k][:20] if isinstance(i, str))]:
        notify(
            f"{bad.path}: the text under {', '.join(map(repr, prose))} is not read. "
            "To choose a list, pass text_column= (--text-column)."
        )


def from_document(value: object, asked: str | None, bad: BadLines) -> Iterator[Documents]:
    """A whole JSON file: a list, a table stored by column, or an object that holds lists."""
    if isinstance(value, list):
        yield from from_records(enumerate(value, 1), asked, bad, "record")
        return
    record = value if isinstance(value, dict) else {}
    if record and all(isinstance(cells, dict) and "0" in cells for cells in record.values()):
        record = {key: list(cells.values()) for key, cells in record.items()}  # pandas' own layout
    if record.keys() - {"index"} == {"columns", "data"}:  # and another of its layouts
        with suppress(TypeError, ValueError):
            cells = map(list, zip(*record["data"], strict=True))
            record = dict(zip(map(str, record["columns"]), cells, strict=True))
    lists = {key: item for key, item in record.items() if isinstance(item, list)}
    flat = {key: item for key, item in record.items() if not isinstance(item, dict)}
    column, single = as_columns(flat, asked), find(record, [asked] if asked else TEXT_COLUMNS)
    if column and not any(isinstance(item, dict) for item in lists[column][:1]):
        if not asked:
            _tell_of_other_lists(lists, [lists[column]], bad)
        yield from from_columns(flat, column, bad)
        return
    lists = {key: items for key, items in lists.items() if not is_row_numbers(key, items)}
    parts: list[tuple[Any, list[Any]]] = list(lists.items())  # {"hi": [...], "ta": [...]}
    if not any(map(language_code, lists)):  # {"language": "hi", "data": [...]}
        parts = [
            (record.get(find(record, LANGUAGE_COLUMNS)), items)
            for key, items in lists.items()
            if key.lower() in _WRAPPERS or (items and isinstance(items[0], dict))
        ]
    if single or not parts or find(lists, _NESTED):
        yield from from_records([(1, value)], asked, bad, "line")
        return
    _tell_of_other_lists(lists, [items for _, items in parts], bad)
    for name, items in parts:
        if isinstance(name, str) and not name.isprintable():
            raise CorpusError(f"{bad.path}: a language's name holds a lone surrogate. Mend it.")
        for table in from_document(items, asked, bad):
            own = pl.col("language").replace("", None) if "language" in table else pl.lit(None)
            named = own.fill_null(pl.lit(name if isinstance(name, str) else None, pl.String))
            yield table.with_columns(language=named)
