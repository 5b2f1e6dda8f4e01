"""The files or objects that text comes from, with what is known of each before it is read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mutant_nb.corpus.languages import CODE, choose_languages, label, language_code
from mutant_nb.corpus.read.clues import Clue, clue_in, path_clues, plain_labels
from mutant_nb.corpus.read.evidence import Verdict, column_clues, given_language, sample_of, weigh
from mutant_nb.corpus.read.files import TABLES, Found, kind_of
from mutant_nb.corpus.read.formats import (
    SOURCE_CODE,
    ReadOptions,
    is_source_code,
    may_name_languages,
    read_file,
)
from mutant_nb.corpus.read.records import Documents
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.text import check_encoding

_READ_AHEAD_BYTES = range(20_000, 4_000_000)  # worth a thread, and small enough to wait in memory


@dataclass(frozen=True, eq=False)
class Origin:
    place: Path | str
    clues: list[Clue]
    fallback: str
    given: Verdict | None = None

    @property
    def candidates(self) -> list[str]:
        codes = [code for clue in self.clues for code in clue.codes]
        sure = any(not clue.weak for clue in self.clues)
        return [self.given.language] if self.given else codes + [self.fallback] * (not sure)

    @property
    def may_name_languages(self) -> bool:
        path, named = Path(self.place), any(not clue.weak for clue in self.clues)
        return not self.given and (
            may_name_languages(path) or (kind_of(path) in TABLES and not named)
        )

    def judge(self, cells: dict[str, str | None], texts: pl.Series) -> Verdict:
        if self.given:
            return self.given
        language, clues = cells.get("language") or "", self.clues
        if code := next((clue for clue in clues[:1] if clue.codes == (CODE,)), None):
            # Beside code, `lang` is Python or Go, and `cs` is C#.
            natural = language_code(language) and f".{language}" not in SOURCE_CODE
            if not natural or "folder" not in code.where:
                return Verdict(CODE, code.where)
        if side := cells.get("side"):
            clues = column_clues(side, None, "the translation's key")
        elif language.strip() or not clues:
            clues = column_clues(language, cells.get("script"), "the language column") + clues
        elif script := cells.get("script"):
            clues = column_clues(clues[0].codes[0][:3], script, "the script column") + clues
        return weigh(clues, sample_of(texts), self.fallback)


Part = tuple[Origin, Iterable[Documents]]


def column_name(asked: str | None) -> list[Clue]:
    """In a table of translations, the column that is asked for may be named for its language."""
    return [clue] if asked and (clue := clue_in(asked, "the column")) else []


def origins_of(found: Found, options: ReadOptions) -> list[Origin]:
    given = None if options.as_language is None else given_language(options.as_language)
    labels, code = plain_labels(found), Verdict(CODE, "the file's ending")
    return [
        Origin(
            path,
            [*column_name(options.text_column), *path_clues(path, root)],
            labels[path],
            given or (code if is_source_code(path) else None),
        )
        for path, root in found.items()
    ]


def narrowed(
    groups: list[Found], languages: list[str] | None, options: ReadOptions
) -> list[list[Origin]]:
    """Each group of files, less those that cannot hold any of `languages` and need no reading."""
    origins = [origins_of(found, options) for found in groups]
    if languages is None:
        return origins
    wanted = {label(name).partition("_")[0] for name in languages}
    kept = [
        [
            origin
            for origin in group
            if wanted & {code.partition("_")[0] for code in origin.candidates}
            or origin.may_name_languages
        ]
        for group in origins
    ]
    if not languages or not any(o.may_name_languages for group in kept for o in group):
        choose_languages(languages, sorted({c for g in origins for o in g for c in o.candidates}))
    return kept


def read_files(origins: list[Origin], options: ReadOptions) -> Iterator[Part]:
    check_encoding(options.encoding)

    def read(origin: Origin) -> Part:
        path = Path(origin.place)
        small = path.is_file() and path.stat().st_size in _READ_AHEAD_BYTES
        return origin, list(read_file(path, options)) if small else read_file(path, options)

    with progress("Reading", len(origins), "file") as bar:
        for part in in_order(read, origins, local=True, threads=4):
            yield part
            bar.update()
