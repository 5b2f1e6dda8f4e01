"""`read_morphology`: SIGMORPHON files, UniMorph tables, and a user's own list.

A line holds a word and its morphs, and one layout holds for a whole file. An entry is kept only if
its morphs spell its word. Every other line, but for a header and its title, is counted as dropped.
"""

import csv
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import polars as pl

from mutant_nb.corpus.gold import SCHEMA, Gold
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.corpus.read.assemble import Doubts, origins_of
from mutant_nb.corpus.read.files import Found, as_paths, find_files, stem_of
from mutant_nb.errors import CorpusError, check_name, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, bundled
from mutant_nb.runtime.text import BadLines, check_encoding, read_text

STARTER = "starter (model-labelled)"
INFERRED = " (inferred)"

_SIGMORPHON = " @@"
# The last is Morpho Challenge's label after each morph, where `~` is an empty one.
_SEPARATORS = (r"\+", r"\|", "/", "·", "-", r"\.", " ", "@@", r"~?:\S+")
_COLUMN = re.compile(
    r"([a-z]+[ _])?(word|(word)?form|token|lemma|morph(eme)?|segment(ation)?|analysis)s?", re.I
)
_SAMPLE = 100  # lines, from all over a file, that tell its layout
_FEATURES = re.compile(r"(N|V|ADJ|ADV|PRO|DET|NUM)[A-Z.]*;")
# UniMorph cites a verb by its infinitive or verbal noun, whose ending is no part of the stem.
_CITATION_ENDINGS = {"hin_Deva": "ना$", "guj_Gujr": "વું$", "ben_Beng": "(নো|া)$"}

T = TypeVar("T")
Rows = list[tuple[int, list[str]]]  # line number, cells
Layout = Callable[[list[str]], list[str]]  # from cells to morphs, if they spell the word


@public
def read_morphology(
    source: PathLike | Iterable[PathLike] | None = None,
    languages: Iterable[str] | None = None,
    *,
    split: str = "test",
    encoding: str = "utf-8",
    skip_bad_lines: bool = False,
    as_language: str | None = None,
) -> Gold:
    """Read words and their morphs, for morph F1 or as a lexicon for `morpheme_bpe`.

    A file may be in the format of SIGMORPHON 2022 or UniMorph, or have lines such as
    `unkind,un+kind` or `unkind,un,kind`. Entries whose morphs do not spell their word are dropped,
    and the share that is kept is shown beside morph F1.

    Args:
        source: A file, a folder or a list of those. With none, it reads a few hundred
            model-labelled words of English, Hindi and Tamil, which are for demonstration.
        languages: Keep only these.
        split: "test" or "train". In a folder, files named for the other split, such as
            `eng.train.tsv`, are passed over.
        encoding: The encoding of files that are not UTF-8 and have no byte order mark.
        skip_bad_lines: Skip and count unreadable lines, instead of stopping at the first.
        as_language: Put everything in this language, whatever its files and columns say.

    Returns:
        A `Gold` list.

    Example:
        >>> words = mn.read_morphology(languages="hi")
        >>> mn.evaluate("llama4", words, metrics="morph_f1")
    """
    check_name("split", split, ["test", "train"])
    check_encoding(encoding)
    roots = as_paths(bundled("data", "model-labelled-morphs") if source is None else source)
    if not (found := _of_split(find_files(roots), split)):
        raise CorpusError(f"{roots[0]}: no file of the {split} split. Pass the other split.")
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    rows, doubts, losses = [], Doubts(), []
    read: dict[tuple[str, str], tuple[int, int]] = {}
    for origin in origins_of([found], ReadOptions(as_language=as_language), languages)[0]:
        path = Path(origin.place)
        cells = _cells(path, encoding, bad := BadLines(path, skip_bad_lines))
        if path != found[path] and 2 * sum(len(row) > 1 for _, row in cells) <= len(cells) > 0:
            if not any(other.name.startswith(f"{stem_of(path)}.gold") for other in found):
                notify(f"{path}: passed over, since its words have no morphs.")
            continue
        language, doubt = origin.language(
            {}, pl.Series(["".join(row[:2]) for _, row in cells], dtype=pl.String)
        )
        doubts.add(path, doubt)
        entries, listed, inferred = _entries(cells, language.code, bad)
        if len(entries) < listed:
            losses.append(f"{listed - len(entries):,} of {listed:,} in {path.name}")
        dataset = STARTER if source is None else path.absolute().parent.name + INFERRED * inferred
        rows += [(dataset, language.code, "".join(morphs), morphs) for morphs in entries]
        kept, total = read.get((dataset, language.code), (0, 0))
        read[dataset, language.code] = kept + len(entries), total + listed + bad.skipped
        bad.tell()
    doubts.tell(reader="read_morphology")
    if losses:
        notify(
            "Left out the entries whose morphs do not spell their word, or whose stem cannot be "
            f"inferred: {', '.join(losses)}."
        )
    table = pl.DataFrame(rows, schema=SCHEMA, orient="row")
    if table.is_empty():
        raise CorpusError(f"{roots[0]}: no word with morphs. Write each as: word, tab, mor+phs.")
    if languages is not None:
        chosen = choose_languages(languages, table["language"].unique().sort())
        table = table.filter(pl.col("language").is_in(chosen))
    return Gold(table, "morph", read)


def _of_split(found: Found, split: str) -> Found:
    """A dev file is for training where its language has a test file, and else it is the test."""
    words = {
        path: set(re.split(r"[\W_]+", str(path.relative_to(root)).lower()))
        for path, root in found.items()
    }
    tested = {path.name.split(".")[0] for path in found if "test" in words[path]}
    kept = {}
    for path, root in found.items():
        if words[path] & {"dev", "valid", "validation"} and "test" not in words[path]:
            beside = path.name.split(".")[0] in tested or (tested and path.name.count(".") < 2)
            words[path].add("train" if beside else "test")
        if not words[path] & {"derivations", "sentence", "train" if split == "test" else "test"}:
            kept[path] = root
    return kept


def _cells(path: Path, encoding: str, bad: BadLines) -> Rows:
    """The filled cells of each line, under the delimiter that makes the most lines into entries."""
    lines = read_text(path, encoding, bad).split("\n")
    sample = _sample(list(filter(str.strip, lines)))

    def merit(delimiter: str) -> tuple[int, int]:
        table = _unnumbered([_split(line, delimiter) for line in sample])
        entries = sum(map(_has_features, table)) + sum(map(bool, map(_layout(table), table)))
        return entries, sum(len(cells) > 1 for cells in table) * (delimiter != " ")

    delimiter = max("\t,; ", key=merit)
    rows = [(n, cells) for n, line in enumerate(lines, 1) if (cells := _split(line, delimiter))]
    return list(zip((n for n, _ in rows), _unnumbered([c for _, c in rows]), strict=True))


def _sample(items: list[T]) -> list[T]:
    return items[:: len(items) // _SAMPLE + 1]


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.strip().split(maxsplit=1)
    cells = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):  # then the quotation mark is a letter of the word
            [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
    return list(filter(None, map(str.strip, cells)))


def _unnumbered(table: list[list[str]]) -> list[list[str]]:
    """pandas and R number their rows."""
    numbered = sum(len(c) > 2 and c[0].isdecimal() and c[0] not in c[1] for c in table)
    if 2 * numbered < len(table):
        return table
    return [c[1:] if len(c) > 1 and c[0].isdecimal() else c for c in table]


def _has_features(cells: list[str]) -> bool:
    return len(cells) > 2 and bool(_FEATURES.match(cells[2]))


def _entries(rows: Rows, language: str, bad: BadLines) -> tuple[list[list[str]], int, bool]:
    """The morphs of each entry that is kept, the number listed, and whether they are inferred."""
    start = next((i for i, (_, cells) in enumerate(rows) if len(cells) > 1), len(rows))
    for number, cells in rows[start:]:
        if len(cells) < 2:
            bad.report(number, "a word without its morphs", "Write it as: word, tab, mor+phs.")
    table = [cells for _, cells in rows if len(cells) > 1]
    layout = _layout(_sample([cells for cells in table if cells[0] != cells[1]] or table))
    if table and _is_header(table[0]) and not layout(table[0]):
        table, start = table[1:], 0  # and what stands above it is a title
    if inferred := 2 * sum(map(_has_features, table)) > len(table):
        entries, listed = _stems(table, language), len({cells[1] for cells in table})
    else:
        entries, listed = list(filter(None, map(layout, table))), len(table)
    if not any(len(morphs) > 1 for morphs in entries):
        raise CorpusError(
            f"{bad.path}: no word with morphs that spell it. Give two columns, as in "
            "'unkind,un+kind', a column for each morph, a SIGMORPHON file or a UniMorph table."
        )
    return entries, start + listed, inferred


def _is_header(cells: list[str]) -> bool:
    is_marked = re.search(r"[+|·@;]", "".join(cells))
    return any(map(_COLUMN.fullmatch, cells[:2])) and not is_marked


def _layout(table: list[list[str]]) -> Layout:
    """The one that spells the most words, and of those the one that finds the most morphs."""
    if any(_SIGMORPHON in cell for cells in table for cell in cells[:2]):
        layouts: list[Layout] = [_sigmorphon]
    else:
        layouts = [*(partial(_separated, re.compile(mark)) for mark in _SEPARATORS), _in_columns]
    layouts += [partial(_word_second, layout) for layout in layouts]

    def merit(layout: Layout) -> tuple[int, int]:
        entries = list(filter(None, map(layout, table)))
        return len(entries), sum(map(len, entries))

    return max(layouts, key=merit)


def _word_second(layout: Layout, cells: list[str]) -> list[str]:
    return layout(cells[:2][::-1])


def _sigmorphon(cells: list[str]) -> list[str]:
    """These morphs are canonical forms (`happy @@ness`), so many do not spell their word."""
    morphs = cells[1].split(_SIGMORPHON) if len(cells) > 1 else []
    return morphs if ["".join(morphs)] == cells[:1] else []


def _separated(separator: re.Pattern[str], cells: list[str]) -> list[str]:
    """Of Morfessor's alternatives, `un lock ed, unlock ed`, the first that spells the word."""
    for analysis in (cells[1], *cells[1].split(",")) if len(cells) > 1 else ():
        morphs = list(filter(None, map(str.strip, separator.split(analysis))))
        if "".join(morphs) == cells[0]:
            return morphs
    return []


def _in_columns(cells: list[str]) -> list[str]:
    """Other columns, such as a count, may follow those of the morphs."""
    ends = (end for end, spelled in enumerate(accumulate(cells[1:]), 2) if spelled == cells[0])
    return cells[1 : next(ends, 1)]


def _stems(table: list[list[str]], language: str) -> list[list[str]]:
    """Stem and ending, for each single word that extends exactly one stem."""
    stems: dict[str, set[str]] = {}
    for lemma, form, features in (cells[:3] for cells in table if len(cells) > 2):
        is_verb = features.startswith("V") and language in _CITATION_ENDINGS
        stem = re.sub(_CITATION_ENDINGS[language], "", lemma) if is_verb else lemma
        if stem and form.startswith(stem) and form != stem and len(form.split()) == 1:
            stems.setdefault(form, set()).add(stem)
    return [
        [stem, form.removeprefix(stem)]
        for form, found in stems.items()
        for stem in found
        if len(found) == 1
    ]
