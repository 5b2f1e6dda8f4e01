"""Which columns hold the text and its language, and the documents in rows and records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import CODE, language_code
from mutant_nb.corpus.read.names import NEVER, WORDS
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.delimited import among, plain
from mutant_nb.runtime.text import SURROGATE, BadLines

TEXT = ("text", "sentence", "content", "document", "body", "paragraph", "article")
NESTED = ("messages", "conversations", "conversation", "translation")
BESIDE = {
    "language": ("language", "lang", "language_code", "lang_code", "iso_639_3", "locale"),
    "script": ("language_script", "iso_15924", "script"),
}
USUAL = (*chain(*BESIDE.values()), "id", "uid", "key", "url", "source", "label", "date", "path")
_SPOKEN = ("content", "value", "text")
_DOUBTFUL = {"id", "no", "to", "ts", *(word for word in WORDS if len(word) > 2)}
_RECORDS_AT_ONCE = 2_000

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

    def columns(self, names: Sequence[str]) -> dict[str, str]:
        """The column for each role. In a table of translations, each language is a role."""
        wanted = [self.asked] if self.asked else [*TEXT, *NESTED]
        if (text := find(names, wanted)) is None:
            if not self.asked and (sides := _sides(names)):
                if name := next((n for n in sides if plain(n) in _DOUBTFUL), None):
                    raise CorpusError(
                        f"{self.bad.path}: the column {name!r} may or may not be a language. "
                        f"If it is, name it {language_code(name)!r}. Otherwise rename or remove it."
                    )
                return {f"side {name}": name for name in sides}
            raise CorpusError(self.no_text(names))
        rest = [name for name in names if name != text]
        roles = BESIDE | {"source": ["source"] * self.with_source}
        roles |= {f"other {name}": [name] for name in TEXT if not self.asked}
        found = {role: find(rest, usual) for role, usual in roles.items()}
        return {"text": text} | {role: name for role, name in found.items() if name}

    def no_text(self, names: Sequence[str]) -> str:
        listed = ", ".join(repr(name[:40]) for name in names[:30]) or "none"
        return (
            f"{self.bad.path}: no text column{f' {self.asked!r}' if self.asked else ''}. Its "
            f"columns are: {listed}. Name one 'text', or pass text_column= (--text-column)."
        )

    def known(self, cells: list[str]) -> int:
        """How many of these name a column, if any names the text's. One asked for counts twice."""
        text = among([self.asked] if self.asked else TEXT)(cells) or len(_sides(cells))
        return text and text + bool(self.asked) + among(USUAL)(cells)


def find(columns: Iterable[Any], names: Iterable[str]) -> Any:
    spelled = {plain(str(column)): column for column in reversed(list(columns))}
    return next((spelled[name] for name in map(plain, names) if name in spelled), None)


def _sides(names: Sequence[str]) -> list[str]:
    """The columns that are named for languages, if there are several. A first `id` numbers rows."""
    names = names[1:] if find(names[:1], ("id", "no")) else names
    sides = [name for name in names if plain(name) not in (*NEVER, CODE) and language_code(name)]
    return sides if len(sides) > 1 and set(map(plain, sides)) - WORDS else []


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
                raise CorpusError(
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
        raise CorpusError(
            f"{bad.path}: the text or language column is not UTF-8 text. Store both as strings."
        ) from None
    for other in (column for column in others if column.dtype == pl.String):
        for row in ((frame["text"].fill_null("") == "") & (other != "")).arg_true():
            _misplaced(start + row, chosen["text"], other.name, bad, "row")
    if "text" in chosen:
        yield frame
    for role in () if "text" in chosen else chosen:
        yield frame[role].to_frame("text").with_columns(side=pl.lit(chosen[role]))


def _misplaced(number: int, text: str, other: str, bad: BadLines, unit: str) -> None:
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
            cells = [cell(record.get(chosen[role])) for role in beside]
            if not value and (other := _first_filled(record, others)):
                _misplaced(number, key, other, bad, unit)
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


def cell(value: object) -> str:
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
    if not all(isinstance(turn, dict) for turn in value) or not find(chain(*value), _SPOKEN):
        return None
    return [("", text) for text in _said(value)]


def _said(part: object) -> list[str]:
    """A turn may hold a list of parts, or only a call to a tool."""
    if isinstance(part, dict):
        return _said(part.get(find(part, _SPOKEN)))
    if isinstance(part, list):
        return [text for item in part for text in _said(item)]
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
        raise CorpusError(f"{reading.bad.path}: {' and '.join(lists)} differ in length. Fix them.")
    rows = zip(*lists.values(), strict=True) if lists else [()]
    records = (cells | dict(zip(lists, row, strict=True)) for row in rows)
    return from_records(enumerate(records, 1), reading, "record", chosen)
