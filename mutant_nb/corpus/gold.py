"""What is known to be right: the morphs of words, the parts of names in code, and answers."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, Self, TypeVar

import polars as pl

from mutant_nb.corpus.formats import ReadOptions, stem_of
from mutant_nb.corpus.languages import CODE, choose_languages, label
from mutant_nb.corpus.paths import Found, as_paths, find_files
from mutant_nb.corpus.read import LanguageNotices, Source, as_corpus, origins_of
from mutant_nb.errors import InputError, check_name, notify, plural
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, bundled, digest
from mutant_nb.runtime.text import SURROGATE, BadLines, check_encoding, parse_json, read_text

SCHEMA = pl.Schema(
    {
        "dataset": pl.String(),
        "language": pl.String(),
        "word": pl.String(),
        "morphs": pl.List(pl.String),
    }
)


@public
@dataclass(frozen=True, eq=False, repr=False)
class Gold:
    """Words with their true parts, to score a tokenizer's cuts against.

    Make one with `read_morphology` or `mine_identifiers`, and pass it to `evaluate`.

    Attributes:
        kind: "morph" or "identifier".

    Example:
        >>> mn.evaluate("llama4", mn.read_morphology())
    """

    _entries: pl.DataFrame
    kind: Literal["morph", "identifier"]
    # For each dataset and language: how many entries were kept, and how many its files have.
    _read: Mapping[tuple[str, str], tuple[int, int]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The `dataset` in results."""
        return ", ".join(self._entries["dataset"].unique(maintain_order=True))

    @property
    def languages(self) -> list[str]:
        """The codes of its languages."""
        return self._entries["language"].unique().sort().to_list()

    @property
    def fingerprint(self) -> str:
        """A hash of its words and their parts."""
        return digest(self._entries["morphs"].to_list())

    def to_polars(self) -> pl.DataFrame:
        """A table with the columns `dataset`, `language`, `word`, and the `morphs` that spell it.

        Example:
            >>> mn.read_morphology().to_polars().head()
        """
        return self._entries

    def without(self, other: "Gold") -> Self:
        """The same list without the words of another. Use it to keep test words out of a lexicon.

        Args:
            other: The list whose words are to go.

        Example:
            >>> mn.read_morphology().without(mn.read_morphology(languages="en")).languages
            ['hin_Deva', 'tam_Taml']
        """
        return replace(
            self, _entries=self._entries.join(other._entries, "word", "anti", maintain_order="left")
        )

    def __len__(self) -> int:
        return self._entries.height

    def __repr__(self) -> str:
        share = share_kept(self, self._entries)
        kept = f"; {share} of the entries were kept" if share else ""
        words = f"{plural(len(self), 'word')} in {', '.join(self.languages)}"
        return f"<Gold {self.name!r}: {words}{kept}>"


def in_languages(gold: Gold, languages: Collection[str]) -> Gold:
    return replace(gold, _entries=gold._entries.filter(pl.col("language").is_in(languages)))


def share_kept(gold: Gold, entries: pl.DataFrame) -> str | None:
    """Of the lists that these entries are from, if any lost some. It is never rounded up."""
    counts = [gold._read.get(key, (0, 0)) for key in entries["dataset", "language"].unique().rows()]
    kept, listed = sum(kept for kept, _ in counts), sum(listed for _, listed in counts)
    return f"{1000 * kept // listed / 10}%" if kept < listed else None


# The names in code carry their own boundaries.

DELIMITERS = "_-"
_LONGEST_IDENTIFIER = 64

# Whole Unicode words first, so that `0xFF` and `größeWert` yield no ASCII fragment.
_CANDIDATE = r"\w+(?:-+[^\W\d]\w*)*"
_CUT = re.compile(
    r"(?<=[^_-])(?=[_-]+[^_-])"  # before an inner run of delimiters
    r"|(?<=[a-z0-9])(?=[A-Z])"  # get|User, utf8|Text
    r"|(?<=[A-Z])(?=[A-Z][a-z])"  # HTTP|Server
)


@public
def mine_identifiers(code: Source, count: int = 2000) -> Gold:
    """Collect the commonest identifiers that have parts, such as `get_user`, for identifier F1.

    Args:
        code: Source code that no tokenizer was trained on, as `read_corpus` takes it.
        count: The most identifiers to take.

    Returns:
        A `Gold` list.

    Example:
        >>> names = mn.mine_identifiers({"code": ["user = getUser(row)"]})
        >>> names.to_polars()["morphs"].to_list()
        [['get', 'User']]
    """
    if not isinstance(count, int) or count < 1:
        raise InputError(f"count must be a whole number, 1 or more; got {count!r}.")
    corpus = as_corpus(code)
    texts = corpus.texts(CODE) if CODE in corpus.languages else corpus.to_polars()["text"]
    names = texts.str.extract_all(_CANDIDATE).explode().alias("word")
    names = names.filter(
        names.str.contains(rf"^[A-Za-z_][A-Za-z0-9_-]{{0,{_LONGEST_IDENTIFIER - 1}}}$")
    )
    ranked = names.value_counts().sort("count", "word", descending=[True, False])["word"]
    rows = [
        (corpus.name, CODE, word, parts) for word in ranked if len(parts := _CUT.split(word)) > 1
    ]
    if not rows:
        raise InputError(f"{corpus.name}: no identifier like get_user or getUser. Give it code.")
    return Gold(pl.DataFrame(rows[:count], schema=SCHEMA, orient="row"), "identifier")


# In a list of morphs, a line holds a word and its morphs, and one layout holds for the whole file.
# An entry is kept only if its morphs spell its word. Every other line, but for a header and its
# title, is counted as dropped.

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
        raise InputError(f"{roots[0]}: no file of the {split} split. Pass the other split.")
    if languages is not None:
        languages = [languages] if isinstance(languages, str) else list(languages)
    rows, doubts, losses = [], LanguageNotices(), []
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
        raise InputError(f"{roots[0]}: no word with morphs. Write each as: word, tab, mor+phs.")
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
        raise InputError(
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


# Multiple-choice questions, from JSON Lines.

_FIELDS = {
    "question": ("question", "context", "prompt", "query"),
    "choices": ("choices", "options", "endings"),
    "answer": ("answer", "label", "gold"),
    "language": ("language", "lang"),
}
_QUESTION_SCHEMA = pl.Schema(
    {
        "question": pl.String(),
        "choices": pl.List(pl.String),
        "answer": pl.Int64(),
        "language": pl.String(),
    }
)
_EXAMPLE = '{"question": "...", "choices": ["...", "..."], "answer": 0, "language": "hi"}'


def read_questions(source: PathLike | None) -> tuple[str, pl.DataFrame]:
    """The set's name, and a row for each question. `answer` counts from 0."""
    path = (
        Path(source).expanduser() if source else bundled("data", "model-labelled-questions.jsonl")
    )
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            rows += [_question(parse_json(line), stem_of(path))] if line.strip() else []
        except ValueError as error:
            cause = (
                f"not valid JSON ({error.msg})"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise InputError(f"{path}, line {number}: {cause}. Write each as {_EXAMPLE}") from None
    if not rows:
        raise InputError(f"{path}: no questions. Write one on each line, as {_EXAMPLE}")
    return stem_of(path), pl.DataFrame(rows, _QUESTION_SCHEMA, orient="row")


def _question(record: Any, language: str) -> tuple[str, list[str], int, str]:
    if not isinstance(record, dict):
        raise ValueError("not a record")
    given = {key.strip().lower(): value for key, value in record.items()}
    question, choices, answer, named = (
        next((given[name] for name in names if name in given), None) for names in _FIELDS.values()
    )
    if not isinstance(question, str):
        raise ValueError("no text in 'question'")
    if not isinstance(choices, list) or len(choices) < 2:
        raise ValueError("'choices' is not a list of two or more")
    if not all(isinstance(choice, str | int | float) and str(choice) for choice in choices):
        raise ValueError("a choice is empty, or not text")
    choices = list(map(str, choices))
    if SURROGATE.search("".join([question, *choices, str(named)])):
        raise ValueError("a lone surrogate, which is no character")
    return question, choices, _answer(answer, choices), label(str(named or language))


def _answer(answer: object, choices: list[str]) -> int:
    """A number is an index. Text is a choice itself, or else its letter or index."""
    if isinstance(answer, str):
        for names in (choices, ascii_uppercase, ascii_uppercase.lower(), map(str, range(26))):
            if answer in (listed := list(names)[: len(choices)]):
                return listed.index(answer)
    elif isinstance(answer, int | float) and answer in range(len(choices)):
        return int(answer)
    raise ValueError(
        f"the answer {answer!r} is no choice, letter, or index from 0 to {len(choices) - 1}"
    )
