"""The gold lists that a report or a benchmark is scored on."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from mutant_nb.corpus.datasets import Data
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.identifiers import mine_identifiers
from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.morphology import read_morphology
from mutant_nb.corpus.read import read_corpus
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import CorpusError, notify


def morph_test(folder: Path | None, languages: Collection[str] = (), narrow: bool = False) -> Gold:
    """The data folder's lists, or else the model-labelled ones that are in these `languages`.

    `narrow` keeps the folder's own to those languages too. If no list has any, all are kept.
    """
    lists = [read_morphology()]
    if folder and (folder / "morph").is_dir():
        try:
            lists.insert(0, read_morphology(folder / "morph"))
        except CorpusError as error:
            notify(f"{error} Until then, morph F1 is measured on the model-labelled lists.")
    if narrow or len(lists) == 1:
        for gold in lists:
            if (kept := gold.to_polars().filter(pl.col("language").is_in(languages))).height:
                return replace(gold, _entries=kept)
    return lists[0]


def lexicon_for(folder: Path | None, test: Gold) -> Gold:
    """The folder's training lists, or else the model-labelled ones, without any test word."""
    own = folder / "morph" if folder and any((folder / "morph").rglob("*.train.*")) else None
    return read_morphology(own, split="train").without(test)


def identifier_test(data: Data) -> Gold:
    """From the first test set whose code has identifiers, or else from the starter's."""
    for test in (test for test in data.tests if CODE in test.languages):
        with contextlib.suppress(CorpusError):
            return mine_identifiers(read_corpus(test, name=f"{test.name} code"))
    return mine_identifiers(read_corpus(starter_test_text(), [CODE], name="starter code"))
