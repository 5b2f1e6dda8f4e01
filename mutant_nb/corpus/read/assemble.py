"""From files and tables of documents to a Corpus, with each document in its language."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.corpus import origin as file_of
from mutant_nb.corpus.languages import CODE, choose_languages, label, language_code
from mutant_nb.corpus.read.files import TABLES, Found, kind_of
from mutant_nb.corpus.read.formats import SOURCE_CODE, is_source_code, may_name_languages, read_file
from mutant_nb.corpus.read.names import (
    Name,
    cell_names,
    choose,
    given_language,
    path_names,
    plain_labels,
)
from mutant_nb.corpus.read.records import Documents, ReadOptions
from mutant_nb.corpus.shards import gather, no_text
from mutant_nb.errors import CorpusError, notify, plural
from mutant_nb.runtime.limits import MAX_READ_DOCUMENT_BYTES
from mutant_nb.runtime.parallel import ahead, in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import check_encoding

_READ_AHEAD_BYTES = range(20_000, 4_000_000)  # worth a thread, and small enough to wait in memory
_MOST_NOTICES = 10


@dataclass(frozen=True, eq=False)
class Origin:
    """A file or an object, with what is known of its language before it is read."""

    place: Path | str
    names: list[Name]
    fallback: str
    given: Name | None = None

    def language(self, cells: dict[str, str | None], texts: pl.Series) -> tuple[Name, str | None]:
        """That of some texts with these cells beside them, and any doubt about it."""
        if self.given:
            return self.given, None
        language, names = (cells.get("language") or "").strip(), self.names
        if names and names[0].code == CODE:  # beside code, `lang` is Python or Go, and `cs` is C#
            natural = language_code(language) and f".{language}" not in SOURCE_CODE
            if not natural or "folder" not in names[0].where:
                return names[0], None
        if side := cells.get("side"):
            return choose(cell_names(side, None, "the translation's key"), texts, side)
        if not language and names and cells.get("script"):
            language = names[0].code[:3]
        own = cell_names(language, cells.get("script"), "the language column")
        return choose(own + names, texts, self.fallback)


Part = tuple[Origin, Iterable[Documents]]


def column_names(options: ReadOptions) -> list[Name]:
    """In a table of translations, the column that is asked for may be named for its language."""
    asked = options.text_column
    return cell_names(asked, None, "the column") if asked and language_code(asked) else []


def origins_of(
    groups: list[Found], options: ReadOptions, languages: list[str] | None = None
) -> list[list[Origin]]:
    """Each group of files, less those that cannot hold any of `languages` and need no reading."""
    given = None if options.as_language is None else given_language(options.as_language)
    code, origins = Name(CODE, "the file's ending"), []
    for found in groups:
        labels = plain_labels(found)
        origins.append(
            [
                Origin(
                    path,
                    column_names(options) + path_names(path, root),
                    labels[path],
                    given or (code if is_source_code(path) else None),
                )
                for path, root in found.items()
            ]
        )
    if languages is None:
        return origins

    def candidates(origin: Origin) -> list[str]:
        fallback = [] if any(name.firm for name in origin.names) else [origin.fallback]
        return [origin.given.code] if origin.given else [n.code for n in origin.names] + fallback

    def is_open(origin: Origin) -> bool:
        is_unnamed = not any(name.firm for name in origin.names)
        path = Path(origin.place)
        return not origin.given and (
            may_name_languages(path) or (is_unnamed and kind_of(path) in TABLES)
        )

    wanted = {part.partition("_")[0] for name in languages for part in (name, label(name))}
    kept = [
        [o for o in group if wanted & {c.partition("_")[0] for c in candidates(o)} or is_open(o)]
        for group in origins
    ]
    if not languages or not any(is_open(origin) for group in kept for origin in group):
        choose_languages(languages, sorted({c for g in origins for o in g for c in candidates(o)}))
    return kept


def read_files(
    origins: list[Origin], options: ReadOptions, with_source: bool = False
) -> Iterator[Part]:
    check_encoding(options.encoding)

    def read(origin: Origin) -> Part:
        tables = read_file(path := Path(origin.place), options, with_source)
        size = path.stat().st_size if path.is_file() else 0
        if size >= _READ_AHEAD_BYTES.stop:
            return origin, ahead(tables)
        return origin, list(tables) if size in _READ_AHEAD_BYTES else tables

    with progress("Reading", len(origins), "file") as bar:
        for part in in_order(read, origins, local=True, threads=4):
            yield part
            bar.update()


class Doubts:
    """Gathers doubts about languages, so that a thousand shards give one notice."""

    def __init__(self) -> None:
        self._places: dict[str, dict[object, None]] = defaultdict(dict)

    def add(self, place: object, doubt: str | None) -> None:
        if doubt:
            self._places[doubt][place] = None

    def tell(self, reader: str = "read_corpus") -> None:
        fix = f"If that is wrong, pass as_language= to {reader} (--as-language)."
        for doubt, (first, *others) in list(self._places.items())[:_MOST_NOTICES]:
            more = f" and {plural(len(others), 'more file')}" if others else ""
            notify(f"{first}{more}: {doubt} {fix}")
        if rest := len(list(self._places)[_MOST_NOTICES:]):
            notify(f"{plural(rest, 'more language is', 'more languages are')} in doubt. {fix}")


def build_corpus(parts: Iterable[Part], name: str, parallel: bool | None) -> Corpus:
    """With no word on `parallel`, only a table of translations is."""
    files: dict[str, dict[str, None]] = defaultdict(dict)
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    filled: dict[str, list[pl.Series]] = defaultdict(list)
    doubts, translated = Doubts(), set[bool]()

    def runs() -> Iterator[tuple[str, pl.Series]]:
        for origin, tables in parts:
            chosen: dict[tuple[object, ...], tuple[Name, str | None]] = {}
            for table in filter(len, tables):
                _check_sizes(table["text"], origin.place)
                translated.add("side" in table.columns and not origin.given)
                is_filled = pl.col("text").str.contains(r"\S").fill_null(False)
                table = table.with_columns(filled=is_filled)
                for code, texts, mask in _by_language(origin, table, chosen):
                    filled[code].append(mask)
                    yield code, texts
            if not chosen:  # a language with no text stays
                chosen[()] = origin.language({}, no_text())[0], None
                yield chosen[()][0].code, no_text()
            file = {str(origin.place): None} if isinstance(origin.place, Path) else {}
            for found, doubt in chosen.values():
                doubts.add(origin.place, doubt)
                reasons[found.code][found.where] = None
                files[found.code] |= file

    corpus = Corpus(gather(runs()), name, _files=files, _reasons=reasons)
    if not corpus:
        where = ", ".join(sorted({path for paths in files.values() for path in paths})[:3]) or name
        raise CorpusError(f"{where}: no text found. Give at least one line that is not blank.")
    doubts.tell()
    if not parallel and (parallel is False or translated != {True}):
        return corpus
    masks = {code: pl.concat(found) for code, found in filled.items()}
    if parallel:
        _check_blanks(corpus, masks)
    elif not all(mask.equals(next(iter(masks.values()))) for mask in masks.values()):
        notify(f"{name}: some translations lack a side, so the text is not parallel.")
        return corpus
    return replace(corpus, parallel=True)


def _by_language(
    origin: Origin, table: Documents, chosen: dict[tuple[object, ...], tuple[Name, str | None]]
) -> Iterator[tuple[str, pl.Series, pl.Series]]:
    """Each language's texts, in their order, and which of its rows were not blank.

    A label is judged once, on its first documents.
    """
    keys = [key for key in ("language", "script", "side") if key in table.columns]
    groups = table.with_row_index().partition_by(keys, as_dict=True) if keys else {(): table}
    languages: dict[str, list[Documents]] = defaultdict(list)
    for values, rows in groups.items():
        if (cells := (*keys, *values)) not in chosen:
            chosen[cells] = origin.language(dict(zip(keys, values, strict=True)), rows["text"])
        languages[chosen[cells][0].code].append(rows)
    for code, spellings in languages.items():  # `hi` and `Hindi` are one
        rows = pl.concat(spellings).sort("index") if spellings[1:] else spellings[0]
        texts = rows["text"] if (mask := rows["filled"]).all() else rows["text"].filter(mask)
        # Without bytes of their own, a few rows would keep the whole table in memory.
        yield code, texts + "" if len(languages) > 1 else texts, mask


def _check_sizes(texts: pl.Series, where: object) -> None:
    longest = texts.estimated_size()
    # Polars copies a lone text four times over in order to measure it.
    if longest > MAX_READ_DOCUMENT_BYTES and len(texts) > 1:
        longest = texts.str.len_bytes().fill_null(0).to_numpy().max()
    if longest > MAX_READ_DOCUMENT_BYTES:
        raise CorpusError(
            f"{where}: a document has {longest:,} bytes, over the limit of "
            f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB. Split it into lines."
        )


def _check_blanks(corpus: Corpus, masks: dict[str, pl.Series]) -> None:
    """Files whose blank lines differ would pair up the wrong sentences. Those at the end may."""
    (first, ours), *others = masks.items()
    for code, theirs in others:
        length = min(len(mask) - (mask.reverse().arg_max() or 0) for mask in (ours, theirs))
        if len(differ := (ours[:length] != theirs[:length]).arg_true()):
            raise CorpusError(
                f"{file_of(corpus, first)} and {file_of(corpus, code)}: line {differ[0] + 1} is "
                "blank in only one, so they do not pair up. Fill it or drop it in all, or pass "
                "parallel=False."
            )
