"""From tables of documents to a Corpus: give each its language, and see whether they pair up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents, streamed
from mutant_nb.corpus.languages import CODE, ENGLISH
from mutant_nb.corpus.read.evidence import Doubts, Verdict
from mutant_nb.corpus.read.origins import Origin, Part
from mutant_nb.corpus.read.records import Documents, check_sizes
from mutant_nb.corpus.shards import byte_lengths, gather, no_text
from mutant_nb.errors import CorpusError, notify

_CELLS = ("language", "script", "side")


Cells = tuple[tuple[str, str | None], ...]


def _runs(
    origin: Origin, tables: Iterable[Documents], verdicts: dict[Cells, Verdict]
) -> Iterator[tuple[list[Cells], pl.Series]]:
    """Each language's documents in each table. A label is judged once, on its first documents."""
    for table in (table for table in tables if table.height):
        check_sizes(table["text"], origin.place)
        keys = [name for name in _CELLS if name in table.columns]
        if not keys or table.height == 1:
            groups = {tuple(table[key][0] for key in keys): table}
        else:
            groups = table.with_row_index().partition_by(keys, as_dict=True)
        languages: dict[str, dict[Cells, Documents]] = defaultdict(dict)
        for values, rows in groups.items():
            if (cells := tuple(zip(keys, values, strict=True))) not in verdicts:
                verdicts[cells] = origin.judge(dict(cells), rows["text"])
            languages[verdicts[cells].language][cells] = rows
        for spellings in languages.values():  # `hi` and `Hindi` are one, and keep their order
            rows = pl.concat(spellings.values())
            yield list(spellings), (rows.sort("index") if len(spellings) > 1 else rows)["text"]
    if not verdicts:  # a language with no text stays
        verdicts[()] = replace(origin.judge({}, no_text()), doubt=None)
        yield [()], no_text()


def _joined(runs: Iterable[tuple[str, pl.Series]]) -> Iterator[tuple[str, pl.Series]]:
    """Short runs as longer ones, since each call into Polars costs more than a small file does."""
    waiting: dict[str, list[pl.Series]] = defaultdict(list)
    for language, texts in runs:
        waiting[language].append(texts)
        if len(waiting[language]) > 200 or texts.estimated_size() > 20_000:
            yield language, pl.concat(waiting.pop(language), rechunk=True)
    yield from ((language, pl.concat(rest, rechunk=True)) for language, rest in waiting.items())


def build_corpus(parts: Iterable[Part], name: str, parallel: bool | None) -> Corpus:
    files: dict[str, dict[str, None]] = defaultdict(dict)
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    filled: dict[str, list[pl.Series]] = defaultdict(list)
    counts, doubts, translated = Counter[tuple[object, str]](), Doubts(), set[bool]()

    def runs() -> Iterator[tuple[str, pl.Series]]:
        for origin, tables in parts:
            verdicts: dict[Cells, Verdict] = {}
            for spellings, texts in _runs(origin, tables, verdicts):
                yield verdicts[spellings[0]].language, texts
                for cells in spellings:
                    counts[origin.place, verdicts[cells].why] += len(texts) // len(spellings)
            for cells, verdict in verdicts.items():
                doubts.add(origin.place, verdict)
                reasons[verdict.language][verdict.why] = None
                translated.add(bool(dict(cells).get("side")) and not origin.given)
                if isinstance(origin.place, Path):
                    files[verdict.language][str(origin.place)] = None

    def without_blanks() -> Iterator[tuple[str, pl.Series]]:
        for language, texts in _joined(runs()):
            filled[language].append(mask := texts.str.contains(r"\S").fill_null(False))
            yield language, texts.filter(mask)

    corpus = Corpus(gather(without_blanks()), name, _files=files, _reasons=reasons)
    if not corpus:
        where = ", ".join(sorted({path for paths in files.values() for path in paths})[:3]) or name
        raise CorpusError(f"{where}: no text found. Give at least one line that is not blank.")
    doubts.tell()
    even = len({count_documents(corpus, code) for code in corpus.languages}) == 1
    if not even and parallel is not False:
        _explain_uneven(corpus, translated == {True}, set(counts.values()))
    if parallel or (parallel is None and even and (translated == {True} or _aligned(corpus))):
        _check_blanks([pl.concat(masks).arg_true() for masks in filled.values()], name)
        return replace(corpus, parallel=True)
    return corpus


def _explain_uneven(corpus: Corpus, translated: bool, lengths: set[int]) -> None:
    """Say why text that looks parallel is not. `lengths` are those of its files."""
    parts = {
        code: max(corpus._files.get(code, ()), reasons, key=len)
        for code, reasons in corpus._reasons.items()
    }
    joined = [code for code in parts if len(parts[code]) > 1]
    if 0 < len(joined) < len(parts) and len(lengths) == 1 and min(lengths) > 1:
        notify(
            f"{corpus.name}: {' and '.join(islice(parts[joined[0]], 4))} all mean {joined[0]}, so "
            "their lines were joined and the text is not parallel. Read only one of them, or "
            "name each: {'en': path, 'other English': path}."
        )
    elif translated:
        notify(f"{corpus.name}: some translations lack a side, so the text is not parallel.")


def _check_blanks(filled: list[pl.Series], name: str) -> None:
    """Files of equal length with blanks in different places lose their alignment with them."""
    same_length = len({(len(places), places.max()) for places in filled}) == 1
    if same_length and not all(places.equals(filled[0]) for places in filled):
        notify(
            f"{name}: blank lines stand in different places in different languages. If they are "
            "missing translations, the lines no longer pair up: fill them, or drop them in all."
        )


def _aligned(corpus: Corpus) -> bool:
    """With English, unless the lengths show that these are no translations."""
    codes = corpus.languages
    if ENGLISH not in codes or len(codes) < 2 or CODE in codes:
        return False
    if count_documents(corpus, ENGLISH) < 30:
        return True
    lengths = {code: pl.concat(map(byte_lengths, streamed(corpus, code))) for code in codes}
    english = lengths.pop(ENGLISH)
    with np.errstate(invalid="ignore", divide="ignore"):
        return not any(np.corrcoef(english, other)[0, 1] < 0.4 for other in lengths.values())
