"""`read_morphology`: SIGMORPHON files, UniMorph tables, and a user's own list."""

import contextlib
import csv
import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from mutant_nb.corpus.decoding import BadLines, check_encoding, read_text
from mutant_nb.corpus.files import as_paths, find_files
from mutant_nb.corpus.gold import SCHEMA, Gold
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.errors import CorpusError, check_name, notify, plural
from mutant_nb.runtime.files import PathLike, bundled

STARTER = "starter (model-labelled)"
INFERRED = " (inferred)"

_SIGMORPHON = " @@"
_SEPARATORS = ("+", "|", "/", "·", "-", ".", " ", "@@")
_FEATURES = re.compile(r"(N|V|ADJ|ADV|PRO|DET|NUM)[A-Z.]*;")
# UniMorph cites a verb by its infinitive or verbal noun, whose ending is no part of the stem.
_CITATION_ENDINGS = {"hin_Deva": "ना$", "guj_Gujr": "વું$", "ben_Beng": "(নো|া)$"}

Rows = list[tuple[int, list[str]]]  # line number, cells


def read_morphology(
    source: PathLike | Iterable[PathLike] | None = None,
    languages: Iterable[str] | None = None,
    *,
    split: str = "test",
    encoding: str = "utf-8",
    skip_bad_lines: bool = False,
) -> Gold:
    """Read words and their morphs from files or folders; by default, the model-labelled starter.

    In a folder, files named for the other split, as `eng.train.tsv` is, are passed over.
    """
    check_name("split", split, ["test", "train"])
    check_encoding(encoding)
    roots = as_paths(bundled("data", "model-labelled-morphs") if source is None else source)
    unwanted = {"derivations", "train" if split == "test" else "test"}
    found = {
        path: language
        for path, language in find_files(roots).items()
        if path in roots or not unwanted & set(path.name.lower().split("."))
    }
    if not found:
        raise CorpusError(f"{roots[0]}: no file of the {split} split. Pass the other split.")
    if languages is not None:
        chosen = choose_languages(languages, sorted(set(found.values())))
        found = {path: language for path, language in found.items() if language in chosen}
    rows = []
    for path, language in found.items():
        bad = BadLines(path, skip_bad_lines)
        entries, inferred = _entries(_cells(read_text(path, encoding, bad)), language, bad)
        dataset = STARTER if source is None else path.absolute().parent.name + INFERRED * inferred
        rows += [(dataset, language, "".join(morphs), morphs) for morphs in entries]
        bad.tell()
    return Gold(pl.DataFrame(rows, schema=SCHEMA, orient="row"), "morph")


def _cells(text: str) -> Rows:
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")]
    # A tab wins a tie, since UniMorph's features hold semicolons.
    delimiter = max("\t,;", key=lambda d: sum(d in line for _, line in lines) + (d == "\t"))
    if not any(delimiter in line for _, line in lines):
        return [(number, line.split(maxsplit=1)) for number, line in lines]

    def split(line: str) -> list[str]:
        if '"' in line:
            with contextlib.suppress(csv.Error):  # a stray quotation mark is part of the word
                reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
                return next(reader)
        return line.split(delimiter)

    return [(n, [cell.strip() for cell in split(line.strip(delimiter))]) for n, line in lines]


def _entries(rows: Rows, language: str, bad: BadLines) -> tuple[list[list[str]], bool]:
    """Each entry's morphs, and whether their boundaries were inferred."""
    # A title above the table has one cell.
    rows = rows[next((i for i, (_, cells) in enumerate(rows) if len(cells) > 1), len(rows)) :]
    for number, cells in rows:
        if len(cells) < 2:
            bad.report(number, "a word without its morphs", "Write it as: word, tab, mor+phs.")
    table = [cells for _, cells in rows if len(cells) > 1]
    if sum(len(c) > 2 and c[0].isdecimal() and c[0] not in c[1] for c in table) > len(table) / 2:
        table = [c[1:] if len(c) > 2 else c for c in table]  # pandas and R number their rows
    inferred = sum(len(c) > 2 and bool(_FEATURES.match(c[2])) for c in table) > len(table) / 2
    entries = _stems(table, language) if inferred else _segmented(table, bad.path)
    if not any(len(morphs) > 1 for morphs in entries):
        raise CorpusError(
            f"{bad.path}: no word with morphs that spell it. Give two columns, as in "
            "'unkind,un+kind', a SIGMORPHON file or a UniMorph table."
        )
    return entries, inferred


def _segmented(table: list[list[str]], path: Path) -> list[list[str]]:
    """The entries whose morphs spell their word, under the separator that most of them use."""
    if sum(len(cells[0]) > len(cells[1]) for cells in table) > len(table) / 2:
        table = [[word, morphs] for morphs, word, *_ in table]  # separators make morphs longer
    if any(_SIGMORPHON in cells[1] for cells in table):
        # These morphs are canonical forms (`happy @@ness`), so many are expected not to spell it.
        found = ((word, morphs.split(_SIGMORPHON)) for word, morphs, *_ in table)
        return [morphs for word, morphs in found if "".join(morphs) == word and word]

    def spelled(separator: str) -> list[list[str]]:
        found = (
            (word, list(filter(None, map(str.strip, morphs.split(separator)))))
            for word, morphs, *_ in table
        )
        return [morphs for word, morphs in found if "".join(morphs) == word and word]

    entries = max(map(spelled, _SEPARATORS), key=len)
    has_header = bool(entries) and "".join(entries[0]) != table[0][0]
    if entries and (dropped := len(table) - len(entries) - has_header):
        count = plural(dropped, "entry", "entries")
        notify(f"{path}: left out {count} whose morphs do not spell the word.")
    return entries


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
