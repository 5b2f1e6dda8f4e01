"""Which test documents a tokenizer was trained on.

Its recipe has one hash for each language's whole text, which any machine can check. The hashes of
single documents would tell what was trained on, so they stay in the cache of whoever trained.
"""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, Mask, count_documents, filtered, shards
from mutant_nb.corpus.shards import Shard, byte_lengths, document_hashes
from mutant_nb.corpus.words import passages
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import digest, staged, write_file
from mutant_nb.runtime.parallel import in_order

Hashes = NDArray[np.uint64]
#: A tenth of fewer documents is too few to test on, so long ones are held out in passages.
FEW_TO_SPLIT = 200


def _stripped_hashes(shard: Shard) -> Hashes:
    """Of each document without the whitespace around it."""
    texts, hashes = shard.texts(), shard.hashes.copy()
    padded = texts.str.strip_chars().str.len_bytes() != texts.str.len_bytes()
    hashes[padded.to_numpy()] = document_hashes(texts.filter(padded).str.strip_chars())
    return hashes


def _lines(shard: Shard) -> pl.DataFrame:
    """Those of the documents that have several."""
    rows = shard.texts().to_frame().with_row_index("document")
    rows = rows.filter(pl.col("text").str.contains("\n", literal=True))
    lines = rows.with_columns(pl.col("text").str.split("\n")).explode("text")
    return lines.with_columns(pl.col("text").str.strip_chars()).filter(pl.col("text") != "")


def _part_hashes(job: tuple[Shard, bool]) -> Hashes:
    shard, is_few = job
    parts = [_lines(shard)["text"]]
    parts += [passages(shard.texts()).explode().drop_nulls().str.strip_chars()] if is_few else []
    return np.concatenate([_stripped_hashes(shard), *map(document_hashes, parts)])


def _known(corpus: Corpus) -> Hashes:
    """The sorted hashes of each document, of its lines, and of any passages that are held out."""
    jobs = ((s, count_documents(corpus, code) < FEW_TO_SPLIT) for code, s in shards(corpus))
    hashes = np.concatenate([np.zeros(0, np.uint64), *in_order(_part_hashes, jobs, local=True)])
    hashes.sort()
    return hashes


def _among(hashes: Hashes, known: Hashes) -> Mask:
    return np.searchsorted(known, hashes) < np.searchsorted(known, hashes, "right")


def _seen(shard: Shard, known: Hashes) -> Mask:
    """The documents that are known, or of which three quarters are in lines that are."""
    lines = _lines(shard)
    votes = np.where(_among(document_hashes(lines["text"]), known), 1, -3)
    most = np.bincount(lines["document"], votes * byte_lengths(lines["text"]), shard.documents) > 0
    return np.asarray(_among(_stripped_hashes(shard), known) | most)


def unseen(test: Corpus, training: Corpus) -> Corpus:
    """`test` without the documents that also occur in `training`, whole or nearly so."""
    known = _known(training)
    return filtered(test, lambda shard: ~_seen(shard, known))


def text_hashes(corpus: Corpus) -> dict[str, str]:
    """Each language's, in any order of its documents. One document alone gets none."""
    found = {}
    for code in corpus.languages:
        parts = [shard.hashes for language, shard in shards(corpus) if language == code]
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
            _known(corpus).tofile(temporary)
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
                mask |= np.concatenate([_seen(s, known) for c, s in shards(test) if c == code])
    return seen
