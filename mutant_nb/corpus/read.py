"""`read_corpus`: one door for files, folders, tables and strings."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, chunks, gather, no_text
from mutant_nb.corpus.corpus import origin as file_of
from mutant_nb.corpus.formats import (
    FORMATS,
    LABEL_COLUMNS,
    OTHER_COLUMNS,
    SOURCE_CODE,
    TEXT_COLUMNS,
    Documents,
    Reading,
    ReadOptions,
    find_column,
    from_arrow,
    from_columns,
    from_frames,
    from_records,
    is_source_code,
    kind_of,
    may_name_languages,
    read_file,
    stem_of,
    without_ids,
)
from mutant_nb.corpus.languages import (
    CODE,
    SPLITS,
    choose_languages,
    label,
    language_code,
    nearest_language,
)
from mutant_nb.corpus.paths import (
    Found,
    Name,
    as_paths,
    cell_names,
    find_files,
    given_language,
    is_path,
    language_of,
    path_names,
    plain_labels,
)
from mutant_nb.corpus.public_sets import FLORES, public_set, public_text
from mutant_nb.corpus.starter import starter_training_text
from mutant_nb.errors import InputError, collected_notices, notify, plural
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.parallel import ahead, in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import MAX_READ_DOCUMENT_BYTES, BadLines, check_encoding

_READ_AHEAD_BYTES = range(20_000, 4_000_000)  # worth a thread, and small enough to wait in memory
_MOST_NOTICES = 10
_MOST_SOURCES = 1_000  # more are the addresses of single documents
_ROWS_AT_ONCE = 1_000

Source = PathLike | Iterable[Any] | pl.DataFrame | Mapping[str, Any] | Corpus


@public
def read_corpus(
    source: Source | None = None,
    languages: Iterable[str] | None = None,
    *,
    name: str | None = None,
    parallel: bool | None = None,
    text_column: str | None = None,
    encoding: str = "utf-8",
    skip_bad_lines: bool = False,
    as_language: str | None = None,
) -> Corpus:
    """Read documents by language.

    Files may be plain text with a document on each line, JSON, JSON Lines, CSV, TSV, Parquet,
    Arrow, CoNLL-U or source code, and may be compressed. A document's language comes from a column
    such as `language`, from its file's name or from its folder, and is checked against its script.

    Args:
        source: A file, a folder, a glob or a list of those; a DataFrame or a Hugging Face
            `Dataset`; `{language: source}`; or the name of a test set, "udhr" or "flores200". With
            none, it reads the starter's training text.
        languages: Keep only these. Each is a name or a code, such as "Hindi", "hi" or "hin_Deva".
        name: The `dataset` in results. The default is the name of the file or folder.
        parallel: Whether document i is the same sentence in every language. By default it is
            only for a table of translations, and for files in `parallel/` or `parallel/<set>/`.
        text_column: The column of a table that holds the text, if it has no usual name.
        encoding: The encoding of every file that has no byte order mark.
        skip_bad_lines: Skip and count unreadable lines, instead of stopping at the first.
        as_language: Put everything in this language, whatever its files and columns say. A plain
            list of strings needs it.

    Returns:
        A `Corpus`. In a notebook it shows what was read, and how each language was recognised.

    Example:
        >>> mn.read_corpus("sample/train", ["hi", "ta"]).languages
        ['hin_Deva', 'tam_Taml']
        >>> mn.read_corpus({"hi": ["एक दो", "तीन"]})
        <Corpus 'corpus': 2 documents in hin_Deva>
    """
    options = ReadOptions(text_column, encoding, skip_bad_lines, as_language)
    given = None if as_language is None else given_language(as_language)
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    if isinstance(source, tuple | list) and any(isinstance(part, Corpus) for part in source):
        raise InputError(
            "Give one Corpus, not several things. Unpack a pair, as in kept, dropped = curate(...)."
        )
    if source is None:
        source, name = starter_training_text(), name or "starter"
    elif public := public_set(
        source[0] if isinstance(source, list) and len(source) == 1 else source
    ):
        source, languages = _public_corpus(public, languages), None
    if isinstance(source, Corpus):
        if given:
            own = {given.code: [chunk for _, chunk in chunks(source)]}
            source = Corpus(own, source.name, told_by={given.code: [given.where]})
        parallel = source.parallel if parallel is None else parallel
        corpus = replace(source, name=name or source.name, parallel=parallel)
    elif isinstance(taken := _paths_or_parts(source, options), list):
        found = find_files(taken)
        name = name or "+".join(dict.fromkeys(stem_of(root.absolute()) for root in found.values()))
        # The folder says so: `parallel/` or `parallel/<set>/`.
        sets = all("parallel" in path.absolute().parts[-3:-1] for path in found)
        parallel = True if parallel is None and sets else parallel
        if parallel and len(found) > 1:  # a line that one file skips would shift all that follow
            options = replace(options, skip_bad_lines=None)
        parts = read_files(origins_of([found], options, languages)[0], options)
        corpus = build_corpus(parts, name or "corpus", parallel)
    else:
        corpus = build_corpus(taken, name or "corpus", parallel)
    return corpus if languages is None else corpus.select(languages)


def _public_corpus(name: str, languages: list[str] | None) -> Corpus:
    parts: list[Part] = []
    for code, text in public_text(name, languages).items():
        origin = Origin(text if isinstance(text, Path) else name, [], code, Name(code, name))
        if isinstance(text, Path):
            parts.append((origin, read_file(text, ReadOptions())))
        else:
            parts.append((origin, [pl.DataFrame({"text": text})]))
    return build_corpus(parts, name, parallel=name == FLORES)


def as_training_text(source: Source) -> Corpus:
    if name := public_set(source):
        raise InputError(
            f"{name} is a test set, and would judge no tokenizer that was trained on it. To train "
            f"on it all the same, pass read_corpus({name!r}, languages)."
        )
    return as_corpus(source)


def as_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else read_corpus(source)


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
            if not natural or not names[0].of_folder:
                return names[0], None
        if side := cells.get("side"):
            return language_of(cell_names(side, None, "the translation's key"), texts, side)
        if not language and names and cells.get("script"):
            language = names[0].code[:3]
        own = cell_names(language, cells.get("script"), "the language column")
        return language_of(own + names, texts, self.fallback)


Part = tuple[Origin, Iterable[Documents]]


def _column_names(options: ReadOptions) -> list[Name]:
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
                    _column_names(options) + path_names(path, root),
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
            may_name_languages(path) or (is_unnamed and kind_of(path) in FORMATS)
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


class LanguageNotices:
    """Gathers doubts about languages, so that a thousand files give one notice."""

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
    doubts, translated = LanguageNotices(), set[bool]()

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

    corpus = Corpus(gather(runs()), name, files=files, told_by=reasons)
    if not corpus:
        where = ", ".join(sorted({path for paths in files.values() for path in paths})[:3]) or name
        raise InputError(f"{where}: no text found. Give at least one line that is not blank.")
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
        raise InputError(
            f"{where}: a document has {longest:,} bytes, over the limit of "
            f"{MAX_READ_DOCUMENT_BYTES / 1e6:g} MB. Split it into lines."
        )


def _check_blanks(corpus: Corpus, masks: dict[str, pl.Series]) -> None:
    """Files whose blank lines differ would pair up the wrong sentences. Those at the end may."""
    (first, ours), *others = masks.items()
    for code, theirs in others:
        length = min(len(mask) - (mask.reverse().arg_max() or 0) for mask in (ours, theirs))
        if len(differ := (ours[:length] != theirs[:length]).arg_true()):
            raise InputError(
                f"{file_of(corpus, first)} and {file_of(corpus, code)}: line {differ[0] + 1} is "
                "blank in only one, so they do not pair up. Fill it or drop it in all, or pass "
                "parallel=False."
            )


def _paths_or_parts(
    source: Any, options: ReadOptions, key: str | None = None
) -> list[Path] | Iterator[Part]:
    """The paths that a source names, or else its documents. `key` is its name in a dictionary."""
    place = f"The {type(source).__name__}" if key is None else f"The text of {key!r}"
    reading = Reading(BadLines(place, options.skip_bad_lines), options.text_column)
    names = _column_names(options)
    if _is_table(source):
        config = getattr(getattr(source, "_info", None), "config_name", None) or ""
        for part in filter(language_code, config.split(".")):
            names += cell_names(part, None, "the configuration")
        tables = _from_table(source, reading)
    elif isinstance(source, Mapping):
        if not _is_columns(source, reading):
            return _by_key(source, options)
        tables = from_columns(source, reading)
    elif isinstance(source, os.PathLike | str) and (key is None or is_path(source)):
        return as_paths(source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        rest = iter([source] if isinstance(source, str) else source)
        top = list(islice(rest, 20))
        # Among documents, a lone word may happen to be the name of a folder.
        paths = [item for item in top if is_path(item) and (key is None or not str(item).isalpha())]
        texts = options.as_language or key is not None or any(isinstance(i, dict) for i in top)
        if 2 * len(paths) > len(top) or (paths and not texts):
            return as_paths([*top, *rest])
        if top and not texts:
            raise InputError(
                f"{top[0]!s:.200}: no such file or folder. Check the path. "
                "If these are texts, give their language with as_language=."
            )
        tables = from_records(enumerate(chain(top, rest), 1), reading, "item")
    else:
        raise InputError(
            f"Cannot read a corpus from {type(source).__name__}. Give paths, a Polars or pandas "
            "DataFrame, a Hugging Face Dataset or {language: [text, ...]}."
        )

    def told() -> Iterator[Documents]:
        yield from tables
        reading.bad.tell()

    given = None if options.as_language is None else given_language(options.as_language)
    return iter([(_keyed(Origin(place, names, "text", given), key), told())])


def _keyed(origin: Origin, key: str | None) -> Origin:
    if key is None or origin.given:
        return origin
    if language_code(key) == CODE or not (language_code(key) or nearest_language(key)):
        # a label that the user chose
        return replace(origin, given=Name(label(key), f"the key {key!r}"))
    return replace(origin, names=cell_names(key, None, "the key") + origin.names)


def _is_columns(source: Mapping[Any, Any], reading: Reading) -> bool:
    """Whether a dictionary is one table. Otherwise each key is a language or a label."""
    if len(source) < 2 or any(_is_table(v) or isinstance(v, os.PathLike) for v in source.values()):
        return False
    if reading.asked or find_column(source, LABEL_COLUMNS["language"]):
        return True
    text = find_column(source, TEXT_COLUMNS)
    return text is not None and all(
        key == text or find_column([key], OTHER_COLUMNS) for key in source
    )


def _by_key(source: Mapping[Any, Any], options: ReadOptions) -> Iterator[Part]:
    if _is(source, "datasets", "DatasetDict", "IterableDatasetDict") and set(source) <= SPLITS:
        if len(source) > 1:
            raise InputError(f"The splits must stay apart. Read one, as in [{min(source)!r}].")
        source = dict.fromkeys([None], *source.values())
    for name, value in without_ids(source).items():
        key = None if name is None else str(name)
        if isinstance(parts := _paths_or_parts(value, options, key), list):
            origins = origins_of([find_files(parts)], options)[0]
            parts = read_files([_keyed(origin, key) for origin in origins], options)
        yield from parts


def _is(source: object, module: str, *kinds: str) -> bool:
    """These libraries are not ours to import: whoever holds such an object already has."""
    return any(isinstance(source, getattr(sys.modules.get(module), kind, ())) for kind in kinds)


def _is_table(source: object) -> bool:
    return (
        isinstance(source, pl.DataFrame)
        or _is(source, "pandas", "DataFrame")
        or _is(source, "pyarrow", "Table")
        or _is(source, "datasets", "Dataset", "IterableDataset")
    )


def _from_table(source: Any, reading: Reading) -> Iterator[Documents]:
    if isinstance(source, pl.DataFrame):
        return from_frames([source], reading.columns(source.columns), reading)
    if _is(source, "pandas", "DataFrame"):
        return from_records(enumerate(_pandas_rows(source), 1), reading, "row")
    if _is(source, "pyarrow", "Table"):
        return from_arrow([source], reading)
    if not source.features:  # a stream whose columns are known only from its rows
        return from_records(enumerate(source.with_format(None), 1), reading, "row")
    source = source.select_columns(list(reading.columns(list(source.features)).values()))
    return from_arrow(source.with_format("arrow").iter(_ROWS_AT_ONCE), reading)


def _pandas_rows(frame: Any) -> Iterable[object]:
    """Through Python's own values, since a column of objects need not convert to Arrow."""
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _ROWS_AT_ONCE].astype(object)
        for row in rows.where(rows.notna(), None).to_dict("records"):
            # pandas reads a list from Parquet as an array.
            yield {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()}


def as_sources(given: PathLike | Iterable[PathLike] | Mapping[str, Source]) -> dict[str, Corpus]:
    if isinstance(given, Mapping):
        return {name: as_corpus(text) for name, text in given.items()}
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return read_sources([Path(path).expanduser() for path in paths], ReadOptions())


def read_sources(
    paths: list[Path], options: ReadOptions, languages: list[str] | None = None, one_in: int = 1
) -> dict[str, Corpus]:
    """Documents by where they came from: their column `source`, or else their file.

    Files that cannot hold any of `languages` are passed over. With `one_in`, only every so many
    documents are kept.
    """
    found = find_files(paths)
    above = Path(os.path.commonpath([root.absolute().parent for root in found.values()]))
    parts: dict[str, list[Part]] = defaultdict(list)
    for origin, tables in read_files(origins_of([found], options, languages)[0], options, True):
        name, start = Path(origin.place).absolute().relative_to(above).as_posix(), 0
        kept = []
        for table in tables:
            own = (
                pl.col("source").replace("", None) if "source" in table else pl.lit(None, pl.String)
            )
            kept.append(
                table.with_columns(source=own.fill_null(name)).gather_every(one_in, -start % one_in)
            )
            start += table.height
        is_few = (
            len({source for table in kept for source in table["source"].unique()}) <= _MOST_SOURCES
        )
        for table in kept:
            groups = table.partition_by("source", as_dict=True) if is_few else {(name,): table}
            for (source,), rows in groups.items():
                parts[source].append((origin, [rows]))
    corpora = {}
    with collected_notices():  # whoever read this text whole was told already
        for name, listed in parts.items():
            with suppress(InputError):  # only blanks
                corpora[name] = build_corpus(listed, name, False)
    return corpora
