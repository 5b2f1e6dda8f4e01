"""A data folder, or the starter, as training text and test sets that share no source."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import Corpus, count_documents, shards
from mutant_nb.corpus.languages import choose_languages, is_romanised
from mutant_nb.corpus.overlap import FEW_TO_SPLIT, record, unseen
from mutant_nb.corpus.read import ReadOptions, Source, as_corpus, read_corpus
from mutant_nb.corpus.read.assemble import build_corpus, origins_of, read_files
from mutant_nb.corpus.read.files import find_files
from mutant_nb.corpus.shards import Shard, compacted, document_hashes, gather
from mutant_nb.corpus.sources import fetched_folder
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.corpus.words import passages
from mutant_nb.errors import CorpusError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike

# Stored recipes name the languages held out and rely on this, and on how passages are cut.
HOLD_OUT_ONE_IN = 10


@dataclass(frozen=True)
class Data:
    train: Corpus | None
    tests: list[Corpus]
    #: Empty for the starter.
    folders: list[Path]

    @property
    def folder(self) -> Path | None:
        """The first, or None for the starter."""
        return next(iter(self.folders), None)


Folders = PathLike | Sequence[PathLike] | None


@public
def hold_out(corpus: Source, languages: Sequence[str]) -> tuple[Corpus, Corpus]:
    """Set a tenth of the text aside for testing, as the commands do.

    A hash of each document's text decides, so copies of a document stay together. In a language
    with fewer than 200 documents, each passage of a long one is decided in that way by itself.

    Args:
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        languages: Those to split. The others stay whole in the training text.

    Returns:
        The text to train on, and the text that is held out.

    Example:
        >>> from mutant_nb.corpus.datasets import hold_out
        >>> train, test = hold_out("sample/train", ["hi", "ta"])
    """
    return split_off(as_corpus(corpus), languages, in_passages=True)


def split_off(corpus: Corpus, languages: Sequence[str], in_passages: bool) -> tuple[Corpus, Corpus]:
    """`hold_out`. A recipe with `trainer_version = 1` holds out whole documents only."""
    if not languages:
        return corpus, Corpus({}, "held-out")
    chosen = corpus.select(languages)

    def side(held: bool) -> Iterator[tuple[str, pl.Series]]:
        for code, shard in shards(chosen):
            if in_passages and count_documents(chosen, code) < FEW_TO_SPLIT:
                yield code, _passages_on_side(shard, held)
            else:
                on_side = (shard.hashes % HOLD_OUT_ONE_IN == 0) == held
                yield code, compacted(shard.texts().filter(on_side))

    empty: dict[str, list[Shard]] = {code: [] for code in chosen.languages}
    kept, test = (empty | gather(side(held)) for held in (False, True))
    facts: dict[str, Any] = {"name": "held-out", "parallel": False, "cut_from": record(corpus)}
    return replace(corpus, _shards={**corpus._shards, **kept}), replace(
        chosen, _shards=test, **facts
    )


def _passages_on_side(shard: Shard, held: bool) -> pl.Series:
    """Each held-out passage is a document. What is left of a document stays one."""
    rows = passages(shard.texts()).to_frame().with_row_index().explode("text").fill_null("")
    rows = rows.filter((document_hashes(rows["text"]) % HOLD_OUT_ONE_IN == 0) == held)
    if not held:
        rows = rows.group_by("index", maintain_order=True).agg(pl.col("text").str.join(""))
    return compacted(rows["text"])


def is_data_folder(path: Path) -> bool:
    return (path / "train").is_dir()


def data_folder(given: PathLike | None) -> Path | None:
    """The folder given, else `MUTANT_NB_DATA`, else what was fetched; None means the starter."""
    if folder := given or os.environ.get("MUTANT_NB_DATA"):
        return Path(folder).expanduser()
    fetched = fetched_folder()
    if any(fetched.glob("train/[!.]*")):
        return fetched
    if any(fetched.glob("[!.]*/*/[!.]*")):
        notify(
            f"{fetched} has no training text yet, so the starter is used. "
            "Run `mutant-nb fetch wikipedia`, or name that folder with --data."
        )
    return None


def open_data(given: Folders, languages: list[str] | None, options: ReadOptions) -> Data:
    """Open one data folder, several together, or the starter, keeping only `languages`."""
    named: Any = given if isinstance(given, list | tuple) and given else [given or None]
    found = filter(None, map(data_folder, named))
    folders = list({folder.resolve(): folder for folder in found}.values())
    parts = _read_folders(folders, languages, options) if folders else _starter()
    if languages is not None:
        present = sorted({code for part in parts if part for code in part.languages})
        chosen = set(choose_languages(languages, present))
        parts = [
            part.select(shared) if part and (shared := chosen & set(part.languages)) else None
            for part in parts
        ]
    train, tests = parts[0], [part for part in parts[1:] if part]
    if train:
        tested = {code for test in tests for code in test.languages}
        train, held = hold_out(train, [code for code in train.languages if code not in tested])
        # Neighbouring languages share names and interface messages word for word.
        held = unseen(held, train) if held and train else held
        if thin := [code for code, size in held.sizes.items() if not size]:
            notify(f"Too few documents to hold any out, so not tested: {', '.join(thin)}.")
        if held:
            tests.append(held.select(set(held.languages) - set(thin)))
    if not tests:
        raise CorpusError(
            f"{' and '.join(map(str, folders))}: nothing to test on. "
            "Add documents, or files under test/ or parallel/<set>/."
        )
    return Data(train or None, [part for test in tests for part in _romanised_apart(test)], folders)


def _romanised_apart(test: Corpus) -> list[Corpus]:
    """A parallel set stays whole, since its premiums need its English."""
    romanised = set() if test.parallel else set(filter(is_romanised, test.languages))
    if not romanised:
        return [test]
    rest = set(test.languages) - romanised
    own = replace(test.select(romanised), name=f"{test.name}, romanised")
    return [test.select(rest), own] if rest else [own]


@cache
def _starter() -> list[Corpus | None]:
    # The passages are cut at different places in each language, so they are not parallel.
    return [read_corpus(), read_corpus(starter_test_text(), name="starter", parallel=False)]


def _read_folders(
    folders: list[Path], languages: list[str] | None, options: ReadOptions
) -> list[Corpus | None]:
    """All the training text as one corpus, then each test set."""
    layouts = _layouts(folders)
    trains = [train for train, _ in layouts if train]
    sets = {root: parallel for _, tests in layouts for root, parallel in tests.items()}
    groups = [find_files(roots) for roots in [trains] * bool(trains) + [[root] for root in sets]]
    names = [root.absolute().name for root in [*trains[:1], *sets]]
    if len(folders) > 1:  # several may have a test/
        owners = [
            f.absolute().name for f, (_, tests) in zip(folders, layouts, strict=True) for _ in tests
        ]
        for at, owner in enumerate(owners, len(names) - len(owners)):
            while names[at] in names[:at]:
                names[at] = f"{owner}/{names[at]}"
    corpora: list[Corpus | None] = [] if trains else [None]
    kinds = [False] * bool(trains) + list(sets.values())
    for name, parallel, found in zip(
        names, kinds, origins_of(groups, options, languages), strict=True
    ):
        corpora.append(build_corpus(read_files(found, options), name, parallel) if found else None)
    return corpora


def training_folders(folders: list[Path]) -> list[Path]:
    return [train for train, _ in _layouts(folders) if train]


def _layouts(folders: list[Path]) -> list[tuple[Path | None, dict[Path, bool | None]]]:
    """Beside others, a folder that holds only `test/` is a test set, and no training text."""
    return [
        (None, {folder / "test": None})
        if len(folders) > 1 and [path.name for path in folder.glob("[!.]*")] == ["test"]
        else _layout(folder)
        for folder in folders
    ]


def _layout(folder: Path) -> tuple[Path | None, dict[Path, bool | None]]:
    """Where the training text is, and whether each test set is parallel, if that is known.

    A plain folder of text is all training text.
    """
    parallel = folder / "parallel"
    sets = sorted(path for path in parallel.glob("[!.]*") if path.is_dir())
    if not sets and parallel.is_dir():
        sets = [parallel]
    train = folder / "train" if is_data_folder(folder) else None if sets else folder
    if train == folder and {path.name for path in folder.glob("[!.]*")} == {"morph"}:
        raise CorpusError(f"{folder}: holds gold lists only. Put text under train/.")
    tests: dict[Path, bool | None] = dict.fromkeys(sets, True)
    if train != folder and (folder / "test").is_dir():
        tests[folder / "test"] = None
    return train, tests
