"""`read_morphology`: SIGMORPHON files, UniMorph tables, and a user's own list."""

import re
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path

import polars as pl

from mutant_nb.corpus.gold import SCHEMA, Gold
from mutant_nb.corpus.languages import choose_languages
from mutant_nb.corpus.read import ReadOptions
from mutant_nb.corpus.read.assemble import Doubts, origins_of
from mutant_nb.corpus.read.files import Found, as_paths, find_files, stem_of
from mutant_nb.errors import CorpusError, check_name, notify, plural
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.delimited import Table
from mutant_nb.runtime.files import PathLike, bundled
from mutant_nb.runtime.text import BadLines, check_encoding, open_bytes, read_parts

STARTER = "starter (model-labelled)"
INFERRED = " (inferred)"

_SIGMORPHON = " @@"
_USUAL_SHARE = 0.75  # of entries that spell their word; below it, the loss gets a notice
_SEPARATORS = ("+", "|", "/", "·", "-", ".", " ", "@@")
_FEATURES = re.compile(r"(N|V|ADJ|ADV|PRO|DET|NUM)[A-Z.]*;")
# UniMorph cites a verb by its infinitive or verbal noun, whose ending is no part of the stem.
_CITATION_ENDINGS = {"hin_Deva": "ना$", "guj_Gujr": "વું$", "ben_Beng": "(নো|া)$"}

Rows = list[tuple[int, list[str]]]  # line number, cells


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
    `unkind,un+kind`.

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
        entries, inferred = _entries(cells, language.code, bad)
        if any(_SIGMORPHON in "".join(row) for _, row in cells) and len(
            entries
        ) < _USUAL_SHARE * len(cells):
            losses.append(f"{1 - len(entries) / len(cells):.0%} of {path.name}")
        dataset = STARTER if source is None else path.absolute().parent.name + INFERRED * inferred
        rows += [(dataset, language.code, "".join(morphs), morphs) for morphs in entries]
        bad.tell()
    doubts.tell(reader="read_morphology")
    if losses:
        notify(
            f"Left out {', '.join(losses)}: those morphs are canonical forms that do not spell "
            "their word, so morph F1 covers only the rest."
        )
    table = pl.DataFrame(rows, schema=SCHEMA, orient="row")
    if table.is_empty():
        raise CorpusError(f"{roots[0]}: no word with morphs. Write each as: word, tab, mor+phs.")
    if languages is not None:
        chosen = choose_languages(languages, table["language"].unique().sort())
        table = table.filter(pl.col("language").is_in(chosen))
    return Gold(table, "morph")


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
    with open_bytes(path) as stream:
        rows = [
            (number, [cell.strip() for cell in dropwhile(lambda cell: not cell, row)])
            for number, row in Table(read_parts(stream, encoding, bad), bad).rows()
        ]
    rows = [(n, cells if cells[-1] else list(filter(None, cells))) for n, cells in rows]
    if all(len(cells) == 1 for _, cells in rows):
        return [(number, cells[0].split(maxsplit=1)) for number, cells in rows]
    return rows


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


def _segmented(table: list[list[str]], path: object) -> list[list[str]]:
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
