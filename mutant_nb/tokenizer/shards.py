"""`tokenize`: a corpus as shards of ids for pretraining, which NumPy alone can read."""

import hashlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, batches, chunks, compacted, count_documents, gather
from mutant_nb.corpus.datasets import split_by, units_of
from mutant_nb.corpus.languages import label
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import InputError, check_format, check_name, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, to_json, write_file
from mutant_nb.runtime.outputs import carry_over, claim, writing
from mutant_nb.runtime.parallel import in_order, running_on
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.control import roles_in
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.save import json_table
from mutant_nb.tokenizer.segmenter import BULK_BYTES, Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer

FORMAT_VERSION = 2
INDEX = "index.json"
SHARD_BYTES = 64_000_000  # of text in one file of ids

_FILES = ("tokens", "offsets", "languages")


@public
def tokenize(
    tokenizer: object,
    corpus: Source,
    out: PathLike,
    *,
    validation: float = 0.0,
    seed: int = 0,
    hold_out: Sequence[str] | None = None,
    eos: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write a corpus as `.npy` shards of ids for pretraining, with an `index.json`.

    The documents of all languages are shuffled together. A run that was stopped goes on from its
    last whole shard. The shards appear in `out` together, once all are whole.

    Args:
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        out: The folder to write.
        validation: The share of each language's documents that go to validation shards.
        seed: The seed for the order of the documents. It does not change which are for validation.
        hold_out: Leave out the tenth of these languages that is held out for testing. The default
            is those that were held out when the tokenizer was trained, and `[]` keeps everything.
        eos: The control token to put after each document. The default is the one with that role.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        overwrite: Replace shards of other text or another tokenizer, and files that mutant-nb did
            not write.

    Returns:
        A table with a row for each shard.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, special_tokens={"eos": "</s>"})
        >>> mn.tokenize(ours, "sample/train", "shards/", validation=0.001)
    """
    if isinstance(validation, bool) or not isinstance(validation, Real) or not 0 <= validation < 1:
        raise InputError(f"validation must be a share from 0 to below 1; got {validation!r}.")
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1:,}; got {seed!r}.")
    loaded, folder = load(tokenizer), Path(out).expanduser()
    if not loaded.vocab_size:
        raise InputError(f"{loaded.name} has no vocabulary, so no ids to write.")
    if not (eos := eos or roles_in(loaded.config).get("eos")) or not loaded.special_tokens:
        raise InputError(
            f"{loaded.name} has no token to end a document with. Name a special token with eos=, "
            "or train it with special_tokens={'eos': '</s>'}."
        )
    check_name("special token", eos, loaded.special_tokens)
    text = _without_held_out(as_corpus(corpus), loaded, hold_out)
    dtype, end = np.min_scalar_type(loaded.vocabulary.height - 1), loaded.special_tokens[eos]
    plan = _plan(text, float(validation), int(seed))
    index: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "tokenizer": loaded.name,
        "vocab_size": loaded.vocabulary.height,
        "eos_id": end,
        "dtype": dtype.name,
        "languages": text.languages,
        "seed": int(seed),
        "source_hash": digest(
            loaded.fingerprint, end, text.fingerprint, int(seed), plan.shard.tobytes()
        ),
        "complete": False,
    }
    inputs: list[object] = [corpus, list(map(list, text.files.values()))]
    encode = partial(_encode, end, dtype.str, text.size >= BULK_BYTES)
    with (
        writing(folder, "shards", overwrite, inputs, partial(_names, folder), resume=True) as draft,
        running_on(executor),
        progress("Tokenizing", text.size, "B") as bar,
    ):
        done = _finished(draft, index["source_hash"], overwrite, inputs)
        dealt = gather(_dealt(text, plan.shard))
        for number in range(plan.shards):
            paths, group = _paths(draft, number), dealt.pop(str(number))
            if number in done and done[number].get("hash") == _hash(paths):
                bar.update(sum(chunk.size for chunk in group))
                continue
            own = np.flatnonzero(plan.shard == number)
            order = np.argsort(plan.place[own])
            texts, parts = pl.concat([chunk.texts() for chunk in group]).gather(order), []
            pieces = map(compacted, batches(texts))
            for ids, lengths, size in in_order(encode, pieces, shared=[loaded.segmenter]):
                parts.append((ids, lengths))
                bar.update(size)
            ids, lengths = map(np.concatenate, zip(*parts, strict=True))
            arrays = ids, np.cumsum(np.append(0, lengths)), plan.language[own[order]]
            for path, array in zip(paths, arrays, strict=True):
                np.save(buffer := io.BytesIO(), array)
                write_file(path, buffer.getvalue())
            done[number] = {
                **{kind: path.name for kind, path in zip(_FILES, paths, strict=True)},
                "split": "train" if number < plan.for_training else "validation",
                **{"documents": len(lengths), "length": len(ids), "hash": _hash(paths)},
            }
            write_file(draft / INDEX, to_json(index | {"shards": list(done.values())}))
        entries = [done[number] for number in range(plan.shards)]
        lists = {"shards": entries[: plan.for_training], "validation": entries[plan.for_training :]}
        write_file(draft / INDEX, to_json(index | {"complete": True} | lists))
    return pl.DataFrame(entries).drop("hash")


def _without_held_out(text: Corpus, tokenizer: Tokenizer, asked: Sequence[str] | None) -> Corpus:
    units = dict(tokenizer.recipe.get("held_out", {}))
    # Earlier releases kept only the setting, and held out whole documents.
    named = tokenizer.recipe.get("settings", {}).get("hold_out", ())
    units = units or dict.fromkeys(map(label, named), "documents")
    if asked is None:
        codes = sorted(units.keys() & set(text.languages) - text.split.keys())
        if codes:
            notify(
                f"A tenth of {', '.join(codes)} was held out to test {tokenizer.name} on, so the "
                "shards leave it out too. To keep it, pass hold_out=[] (--keep-held-out)."
            )
    elif isinstance(asked, Sequence) and all(isinstance(name, str) for name in asked):
        codes = text.select(asked).languages if asked else []
    else:
        raise InputError(f"hold_out must be a list of languages; got {asked!r}.")
    units = units_of(text, in_passages=True) | units
    if not (kept := split_by(text, {code: units[code] for code in codes})[0] if codes else text):
        raise InputError(
            f"{text.name}: no text is left to write. Add some, or pass hold_out=[] "
            "(--keep-held-out)."
        )
    return kept


class _Plan(NamedTuple):
    """Its arrays have an entry for each document, in the corpus's order."""

    language: NDArray[Any]
    shard: NDArray[Any]
    #: A shard has its documents in the order of these.
    place: NDArray[np.int64]
    shards: int
    #: The number of shards for training, which come first.
    for_training: int


def _plan(text: Corpus, validation: float, seed: int) -> _Plan:
    counts = [count_documents(text, code) for code in text.languages]
    language = np.repeat(np.arange(len(counts), dtype=np.min_scalar_type(len(counts))), counts)
    # A hash of the text decides, so that no copy of a document stays in training.
    hashes = np.concatenate([chunk.hashes for _, chunk in chunks(text)])
    distinct = map(np.unique, np.split(hashes, np.cumsum(counts)[:-1])) if validation else ()
    chosen = [own[: min(math.ceil(validation * len(own)), len(own) - 1)] for own in distinct]
    is_held = np.isin(hashes, np.concatenate([hashes[:0], *chosen]))
    if validation and not is_held.any():
        raise InputError(f"{text.name}: too few documents to set any aside. Leave out validation.")
    place = np.random.RandomState(seed).permutation(len(hashes))  # the same in every NumPy
    shard, ends = np.zeros(len(hashes), np.int32), [0]
    for side in (np.flatnonzero(~is_held), np.flatnonzero(is_held)):
        number = min(len(side), math.ceil(text.size * len(side) / len(hashes) / SHARD_BYTES))
        ranks = np.arange(len(side), dtype=np.int64)
        shard[side[np.argsort(place[side])]] = ends[-1] + ranks * number // max(len(side), 1)
        ends.append(ends[-1] + number)
    return _Plan(language, shard, place, ends[2], ends[1])


def _dealt(text: Corpus, shard: NDArray[Any]) -> Iterator[tuple[str, pl.Series]]:
    """Runs of documents, each under the number of its shard."""
    start = 0
    for _, chunk in chunks(text):
        rows = chunk.texts().to_frame().with_columns(shard=shard[start : start + chunk.documents])
        start += chunk.documents
        for (number,), part in rows.partition_by("shard", as_dict=True).items():
            yield str(number), compacted(part["text"])


def _paths(folder: Path, number: int) -> list[Path]:
    return [folder / f"{kind}-{number:05}.npy" for kind in _FILES]


def _names(folder: Path) -> list[str]:
    found = sorted(path.name for path in folder.glob("*.npy"))
    return [INDEX, *filter(re.compile(rf"({'|'.join(_FILES)})-\d{{5,}}\.npy").fullmatch, found)]


def _finished(draft: Path, job: str, overwrite: bool, inputs: list[object]) -> dict[int, Any]:
    """The index's entries for what earlier runs of this job made, which the draft then holds."""
    folder = draft.parent
    placed, begun = json_table(folder / INDEX), json_table(draft / INDEX)
    for stored in (placed, begun):
        if "source_hash" in stored:
            check_format(folder / INDEX, stored.get("format_version"), FORMAT_VERSION)
        if stored.get("source_hash", job) != job and overwrite is not True:
            raise InputError(
                f"{folder}: holds {'unfinished ' * (stored is begun)}shards of other text or "
                "another tokenizer, or in another order. Choose another folder, or pass "
                "overwrite=True (--overwrite) to replace them."
            )
    is_placed = placed.get("source_hash") == job
    if not (is_placed and placed.get("complete")):  # else it may be that nothing will change
        claim(folder, "shards", _names(folder), overwrite, inputs)
    if begun.get("source_hash") != job:
        for name in _names(draft):
            (draft / name).unlink(missing_ok=True)
        begun = placed if is_placed else {}
        carry_over(draft, _names(folder)[1:] if is_placed else ())
    lists = (begun.get(key) for key in ("shards", "validation"))
    entries = (entry for found in lists if isinstance(found, list) for entry in found)
    return {number: entry for number, entry in enumerate(entries) if isinstance(entry, dict)}


def _hash(paths: list[Path]) -> str | None:
    if not all(path.is_file() for path in paths):
        return None
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])


def _encode(
    end: int, dtype: str, bulk: bool, texts: pl.Series, backend: Backend
) -> tuple[NDArray[Any], NDArray[np.int64], int]:
    ids, lengths = backend.encode_in_bulk(texts) if bulk else backend.encode_flat(texts)
    size = int(texts.str.len_bytes().sum())
    return np.insert(ids, np.cumsum(lengths), end).astype(dtype), lengths + 1, size
