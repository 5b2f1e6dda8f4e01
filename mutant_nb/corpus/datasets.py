"""A data folder, or the starter, as training text, test sets and gold lists that do not overlap."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import (
    Chunk,
    Corpus,
    Mask,
    byte_lengths,
    chunks,
    chunks_of,
    compacted,
    count_documents,
    document_hashes,
    filtered,
    gather,
    with_chunks,
)
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.gold import Gold, in_languages, mine_identifiers, read_morphology
from mutant_nb.corpus.languages import CODE, ENGLISH, choose_languages, is_romanised, label
from mutant_nb.corpus.paths import find_files
from mutant_nb.corpus.public_sets import UDHR, offered, public_set
from mutant_nb.corpus.read import (
    Source,
    as_corpus,
    build_corpus,
    origins_of,
    read_corpus,
    read_files,
)
from mutant_nb.corpus.scripts import passages
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, notify, plural
from mutant_nb.runtime.cache import cached, fetched_folder
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, staged, write_file
from mutant_nb.runtime.parallel import MAX_THREADS, in_order

# Stored recipes name the languages held out and rely on this, and on how passages are cut.
HOLD_OUT_ONE_IN = 10
#: A tenth of fewer documents is too few to test on, so long ones are held out in passages.
FEW_TO_SPLIT = 200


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
    return split_by(corpus, units_of(corpus.select(languages), in_passages))


def units_of(corpus: Corpus, in_passages: bool) -> dict[str, str]:
    few = {code for code in corpus.languages if count_documents(corpus, code) < FEW_TO_SPLIT}
    return {c: "passages" if in_passages and c in few else "documents" for c in corpus.languages}


def split_by(corpus: Corpus, units: Mapping[str, str]) -> tuple[Corpus, Corpus]:
    """`hold_out` of these languages, each by "documents" or by "passages"."""
    chosen = corpus.select(units)

    def side(held: bool) -> Iterator[tuple[str, pl.Series]]:
        for code, chunk in chunks(chosen):
            if units[code] == "passages":
                yield code, _passages_on_side(chunk, held)
            else:
                on_side = (chunk.hashes % HOLD_OUT_ONE_IN == 0) == held
                yield code, compacted(chunk.texts().filter(on_side))

    rest = {c: chunks_of(corpus, c) for c in corpus.languages if c not in chosen.languages}
    split = {**corpus.split, **units}
    test = with_chunks(chosen, gather(side(True)), name="held-out", parallel=False, split=split)
    train = with_chunks(corpus, rest | gather(side(False)), split=split)
    return train, replace(test, cut_from=record(corpus))


def _passages_on_side(chunk: Chunk, held: bool) -> pl.Series:
    """Each held-out passage is a document. What is left of a document stays one."""
    rows = passages(chunk.texts()).to_frame().with_row_index().explode("text").fill_null("")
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
    own = [folder for folder in folders if not public_set(folder)]
    public = sorted({name for name in map(public_set, folders) if name})
    # A language that the folders lack may be in a named set.
    narrowed = None if public else languages
    parts = _read_folders(own, narrowed, options) if own else [None] if public else _starter()
    parts = [parts[0], *(_public_part(name, languages, parts[0]) for name in public), *parts[1:]]
    if languages is not None:
        present = sorted({code for part in parts if part for code in part.languages})
        chosen = set(choose_languages(languages, present))
        parts = [
            part.select(shared) if part and (shared := chosen & set(part.languages)) else None
            for part in parts
        ]
    # The few sentences of "udhr" come last, and take the place of no other test text.
    brief = [part for name, part in zip(public, parts[1:], strict=False) if part and name == UDHR]
    train, tests = parts[0], [part for part in parts[1:] if part and part not in brief]
    if train:
        tested = {code for test in tests for code in test.languages}
        train, held = hold_out(train, [code for code in train.languages if code not in tested])
        # Neighbouring languages share names and interface messages word for word.
        held = unseen(held, train) if held and train else held
        if thin := [code for code, size in held.sizes.items() if not size]:
            notify(f"Too few documents to hold any out, so not tested: {', '.join(thin)}.")
        if held:
            tests.append(held.select(set(held.languages) - set(thin)))
    if not (tests := tests + brief):
        raise InputError(
            f"{' and '.join(map(str, folders))}: nothing to test on. "
            "Add documents, or files under test/ or parallel/<set>/."
        )
    return Data(train or None, [part for test in tests for part in _romanised_apart(test)], folders)


def _public_part(name: str, languages: list[str] | None, train: Corpus | None) -> Corpus | None:
    """The `languages`, or else those of the training text, with English for FLORES's premium."""
    if not train:
        if name == UDHR and languages is None:
            raise InputError("udhr has some 750 languages. Choose yours with --language.")
        return read_corpus(name, languages)
    wanted = languages or [*train.languages, *[ENGLISH] * (name != UDHR)]
    shared = set(offered(name)).intersection(map(label, wanted))
    return read_corpus(name, sorted(shared)) if shared else None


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


class _Part(NamedTuple):
    """The training text or one test set of a data folder."""

    name: str
    roots: list[Path]
    #: None if only the text itself can tell.
    parallel: bool | None


def _read_folders(
    folders: list[Path], languages: list[str] | None, options: ReadOptions
) -> list[Corpus | None]:
    """All the training text as one corpus, then each test set."""
    trains = training_folders(folders)
    parts = [_Part(trains[0].absolute().name, trains, False)] if trains else []
    for folder in folders:
        for root, parallel in _layout(folder, len(folders) > 1)[1].items():
            name = root.absolute().name
            while len(folders) > 1 and name in (part.name for part in parts):  # two have a test/
                name = f"{folder.absolute().name}/{name}"
            parts.append(_Part(name, [root], parallel))
    origins = origins_of([find_files(part.roots) for part in parts], options, languages)
    corpora = [
        build_corpus(read_files(found, options), part.name, part.parallel) if found else None
        for part, found in zip(parts, origins, strict=True)
    ]
    return corpora if trains else [None, *corpora]


def training_folders(folders: list[Path]) -> list[Path]:
    own = [folder for folder in folders if not public_set(folder)]
    return [train for folder in own if (train := _layout(folder, len(own) > 1)[0])]


def _layout(folder: Path, beside_others: bool) -> tuple[Path | None, dict[Path, bool | None]]:
    """Where the training text is, and whether each test set is parallel, if that is known.

    A plain folder of text is all training text. Beside others, one that holds only `test/` is not.
    """
    names, parallel = {path.name for path in folder.glob("[!.]*")}, folder / "parallel"
    if beside_others and names == {"test"}:
        return None, {folder / "test": None}
    if names == {"morph"}:
        raise InputError(f"{folder}: holds gold lists only. Put text under train/.")
    sets = sorted(path for path in parallel.glob("[!.]*") if path.is_dir())
    if not sets and parallel.is_dir():
        sets = [parallel]
    train = folder / "train" if is_data_folder(folder) else None if sets else folder
    tests: dict[Path, bool | None] = dict.fromkeys(sets, True)
    if train != folder and (folder / "test").is_dir():
        tests[folder / "test"] = None
    return train, tests


def morph_test(folder: Path | None, languages: Collection[str] = (), narrow: bool = False) -> Gold:
    """The data folder's lists, or else the model-labelled ones that are in these `languages`.

    `narrow` keeps the folder's own to those languages too, so the list may be empty.
    """
    lists = [read_morphology()]
    if folder and (folder / "morph").is_dir():
        try:
            lists.insert(0, read_morphology(folder / "morph"))
        except InputError as error:
            notify(f"{error} Until then, morph F1 is measured on the model-labelled lists.")
    if not languages or (len(lists) > 1 and not narrow):
        return lists[0]
    kept = [in_languages(gold, languages) for gold in lists]
    return kept[0] or kept[-1]


def lexicon_for(folder: Path | None, test: Gold) -> Gold:
    """The folder's training lists, or else the model-labelled ones, without any test word."""
    own = folder / "morph" if folder and any((folder / "morph").rglob("*.train.*")) else None
    return read_morphology(own, split="train").without(test)


def identifier_test(data: Data) -> Gold:
    """From the first test set whose code has identifiers, or else from the starter's."""
    for test in (test for test in data.tests if CODE in test.languages):
        with contextlib.suppress(InputError):
            return mine_identifiers(read_corpus(test, name=f"{test.name} code"))
    return mine_identifiers(read_corpus(starter_test_text(), [CODE], name="starter code"))


# The rest tells which test documents a tokenizer was trained on. Its recipe has one hash for each
# language's whole text, which any machine can check. The hashes of single documents would tell what
# was trained on, so they stay in the cache of whoever trained.

Hashes = NDArray[np.uint64]


def _stripped_hashes(chunk: Chunk) -> Hashes:
    """Of each document without the whitespace around it."""
    texts, hashes = chunk.texts(), chunk.hashes.copy()
    padded = texts.str.strip_chars().str.len_bytes() != texts.str.len_bytes()
    hashes[padded.to_numpy()] = document_hashes(texts.filter(padded).str.strip_chars())
    return hashes


def _lines(chunk: Chunk) -> pl.DataFrame:
    """Those of the documents that have several."""
    rows = chunk.texts().to_frame().with_row_index("document")
    rows = rows.filter(pl.col("text").str.contains("\n", literal=True))
    lines = rows.with_columns(pl.col("text").str.split("\n")).explode("text")
    return lines.with_columns(pl.col("text").str.strip_chars()).filter(pl.col("text") != "")


def _part_hashes(job: tuple[Chunk, bool]) -> Hashes:
    chunk, is_few = job
    parts = [_lines(chunk)["text"]]
    parts += [passages(chunk.texts()).explode().drop_nulls().str.strip_chars()] if is_few else []
    return np.concatenate([_stripped_hashes(chunk), *map(document_hashes, parts)])


def _known(corpus: Corpus, threads: int = MAX_THREADS) -> Hashes:
    """The sorted hashes of each document, of its lines, and of any passages that are held out."""
    jobs = ((s, count_documents(corpus, code) < FEW_TO_SPLIT) for code, s in chunks(corpus))
    parts = in_order(_part_hashes, jobs, local=True, threads=threads)
    hashes = np.concatenate([np.zeros(0, np.uint64), *parts])
    hashes.sort()
    return hashes


def _among(hashes: Hashes, known: Hashes) -> Mask:
    return np.searchsorted(known, hashes) < np.searchsorted(known, hashes, "right")


def _seen(chunk: Chunk, known: Hashes) -> Mask:
    """The documents that are known, or of which three quarters are in lines that are."""
    lines = _lines(chunk)
    votes = np.where(_among(document_hashes(lines["text"]), known), 1, -3)
    most = np.bincount(lines["document"], votes * byte_lengths(lines["text"]), chunk.documents) > 0
    return np.asarray(_among(_stripped_hashes(chunk), known) | most)


def unseen(test: Corpus, training: Corpus) -> Corpus:
    """`test` without the documents that also occur in `training`, whole or nearly so."""
    known = _known(training)
    return filtered(test, lambda chunk: ~_seen(chunk, known))


def left_to_test(test: Corpus, training: Corpus) -> Corpus:
    """`unseen`, with a notice of what was left out, and an error if that is everything."""
    kept = unseen(test, training)
    if not kept:
        raise InputError(f"{test.name}: all of it is in the training text. Give other text.")
    if seen := len(test) - len(kept):
        notify(f"Left out {plural(seen, 'document')} of {test.name} found in training.")
    return kept


def text_hashes(corpus: Corpus) -> dict[str, str]:
    """Each language's, in any order of its documents. One document alone gets none."""
    found = {}
    for code in corpus.languages:
        parts = [chunk.hashes for chunk in chunks_of(corpus, code)]
        hashes = np.sort(np.concatenate([np.zeros(0, np.uint64), *parts]))
        if len(hashes) and hashes[0] != hashes[-1]:
            found[code] = digest(hashes.tobytes())
    return found


def record(corpus: Corpus, *earlier: Mapping[str, Any]) -> dict[str, Any]:
    """What a recipe keeps of its text, and the `earlier` records of other text that shaped it."""
    others = [found for recipe in earlier for found in records(recipe)]
    own = {"corpus_hash": corpus.fingerprint, "text_hashes": text_hashes(corpus)}
    return own | ({"other_texts": others} if others else {})


def records(recipe: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each text that shaped a tokenizer, or any that it was made from."""
    earlier = [*recipe.get("other_texts", ()), *recipe.get("merged_from", ())]
    own = {key: recipe[key] for key in ("corpus_hash", "text_hashes", "split") if key in recipe}
    return [own] * ("corpus_hash" in own) + [found for r in earlier for found in records(r)]


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_whole(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.with_suffix(".sha256").read_bytes() == _checksum(path)
    return False


def remember(corpus: Corpus) -> dict[str, Any]:
    """Keep the hashes of its documents in the cache, and give its `record`."""
    path = cached("trained-on", digest(corpus.fingerprint))
    if not _is_whole(path):
        # A read-only cache costs the check, not the training.
        with contextlib.suppress(OSError), staged(path) as temporary:
            _known(corpus, threads=1).tofile(temporary)  # training goes on beside it
            write_file(path.with_suffix(".sha256"), _checksum(temporary))
    return record(corpus)


def seen_in(test: Corpus, trained_on: Iterable[Mapping[str, Any]]) -> dict[str, Mask]:
    """For each language, the documents that are known to be in the text of these records."""
    seen = {code: np.zeros(count_documents(test, code), np.bool_) for code in test.languages}
    own: dict[str, Any] = {}
    for found in trained_on:
        own = own or record(test)
        theirs = set(found.get("text_hashes", {}).values())
        path, known = cached("trained-on", digest(found["corpus_hash"])), np.zeros(0, np.uint64)
        wholes = [own]
        if not found.get("split"):  # of text that was split, the held-out part is still new
            wholes += records(test.cut_from)
            if _is_whole(path) and path.stat().st_size:
                known = np.memmap(path, np.uint64, "r")
        for code, mask in seen.items():
            if any(
                whole["corpus_hash"] == found["corpus_hash"]
                or whole["text_hashes"].get(code) in theirs
                for whole in wholes
            ):
                mask[:] = True
            elif len(known) and len(mask):
                mask |= np.concatenate([_seen(chunk, known) for chunk in chunks_of(test, code)])
    return seen
