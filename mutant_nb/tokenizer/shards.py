"""`tokenize`: a corpus as shards of ids for pretraining, which NumPy alone can read."""

import hashlib
import io
import re
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Chunk, Corpus, batches, chunks
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import InputError, check_format, check_name
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, to_json, write_file
from mutant_nb.runtime.outputs import carry_over, claim, writing
from mutant_nb.runtime.parallel import in_order, running_on
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.control import roles_in
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.save import json_table
from mutant_nb.tokenizer.segmenter import BULK_BYTES, Backend

FORMAT_VERSION = 1
INDEX = "index.json"
SHARD_BYTES = 64_000_000  # of text in one file of ids

_FILES = ("tokens", "offsets")


@public
def tokenize(
    tokenizer: object,
    corpus: Source,
    out: PathLike,
    *,
    eos: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write a corpus as `.npy` shards of ids for pretraining, with an `index.json`.

    A run that was stopped goes on from its last whole shard. The shards appear in `out` together,
    once all are whole.

    Args:
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        corpus: A `Corpus`, or anything that `read_corpus` takes.
        out: The folder to write.
        eos: The control token to put after each document. The default is the one with that role.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        overwrite: Replace shards of other text or another tokenizer, and files that mutant-nb did
            not write.

    Returns:
        A table with a row for each shard.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, special_tokens={"eos": "</s>"})
        >>> mn.tokenize(ours, "sample/train", "shards/")
    """
    loaded, folder = load(tokenizer), Path(out).expanduser()
    if not loaded.vocab_size:
        raise InputError(f"{loaded.name} has no vocabulary, so no ids to write.")
    if not (eos := eos or roles_in(loaded.config).get("eos")) or not loaded.special_tokens:
        raise InputError(
            f"{loaded.name} has no token to end a document with. Name a special token with eos=, "
            "or train it with special_tokens={'eos': '</s>'}."
        )
    check_name("special token", eos, loaded.special_tokens)
    text, dtype = as_corpus(corpus), np.min_scalar_type(loaded.vocabulary.height - 1)
    groups, end = list(_groups(text)), loaded.special_tokens[eos]
    index: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "tokenizer": loaded.name,
        "vocab_size": loaded.vocabulary.height,
        "eos_id": end,
        "dtype": dtype.name,
        "source_hash": digest(
            loaded.fingerprint, end, text.fingerprint, [len(g) for _, g in groups]
        ),
        "complete": False,
        "shards": [],
    }
    inputs: list[object] = [corpus, list(map(list, text.files.values()))]
    encode = partial(_encode, end, dtype.str, text.size >= BULK_BYTES)
    with (
        writing(folder, "shards", overwrite, inputs, partial(_names, folder), resume=True) as draft,
        running_on(executor),
        progress("Tokenizing", text.size, "B") as bar,
    ):
        done = _finished(draft, index["source_hash"], overwrite, inputs)
        for number, (language, group) in enumerate(groups):
            paths = _paths(draft, number)
            if isinstance(entry := done.get(number), dict) and entry.get("hash") == _hash(paths):
                index["shards"].append(entry)
                bar.update(sum(chunk.size for chunk in group))
                continue
            pieces = (batch for chunk in group for batch in batches(chunk.texts()))
            parts = []
            for ids, lengths, size in in_order(encode, pieces, shared=[loaded.segmenter]):
                parts.append((ids, lengths))
                bar.update(size)
            ids, lengths = map(np.concatenate, zip(*parts, strict=True))
            for path, array in zip(paths, (ids, np.cumsum(np.append(0, lengths))), strict=True):
                np.save(buffer := io.BytesIO(), array)
                write_file(path, buffer.getvalue())
            names = {kind: path.name for kind, path in zip(_FILES, paths, strict=True)}
            sizes = {"documents": len(lengths), "length": len(ids), "hash": _hash(paths)}
            index["shards"].append({**names, "language": language, **sizes})
            later = [entry for n, entry in done.items() if n > number]
            write_file(draft / INDEX, to_json(index | {"shards": index["shards"] + later}))
        write_file(draft / INDEX, to_json(index | {"complete": True}))
    return pl.DataFrame(index["shards"]).drop("hash")


def _groups(corpus: Corpus) -> Iterator[tuple[str, list[Chunk]]]:
    """The text of each file of ids, which has one language."""
    language, group = "", list[Chunk]()
    for code, chunk in chunks(corpus):
        if group and (code != language or sum(s.size for s in group) >= SHARD_BYTES):
            yield language, group
            group = []
        language = code
        group.append(chunk)
    yield language, group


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
                "another tokenizer. Choose another folder, or pass overwrite=True (--overwrite) "
                "to replace them."
            )
    is_placed = placed.get("source_hash") == job
    if not (is_placed and placed.get("complete")):  # else it may be that nothing will change
        claim(folder, "shards", _names(folder), overwrite, inputs)
    if begun.get("source_hash") != job:
        for name in _names(draft):
            (draft / name).unlink(missing_ok=True)
        begun = placed if is_placed else {}
        carry_over(draft, _names(folder)[1:] if is_placed else ())
    return dict(enumerate(begun["shards"] if isinstance(begun.get("shards"), list) else []))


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
