"""Whether test documents were also trained on.

A tokenizer's folder names its training corpus by hash only. The hashes of that corpus's documents
stay in the user's cache, so the check works on the machine that did the training.
"""

import contextlib
import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, Mask, filtered, shards
from mutant_nb.corpus.shards import Shard, document_hashes
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import digest, staged, write_file
from mutant_nb.runtime.parallel import in_order

Hashes = NDArray[np.uint64]


def _stripped_hashes(shard: Shard) -> Hashes:
    """Of each document without the whitespace around it."""
    texts, hashes = shard.texts(), shard.hashes.copy()
    padded = texts.str.strip_chars().str.len_bytes() != texts.str.len_bytes()
    hashes[padded.to_numpy()] = document_hashes(texts.filter(padded).str.strip_chars())
    return hashes


def _line_hashes(shard: Shard) -> Hashes:
    texts = shard.texts()
    lines = texts.filter(texts.str.contains("\n", literal=True)).str.split("\n").explode()
    within = document_hashes(lines.str.strip_chars().drop_nulls())
    return np.concatenate([_stripped_hashes(shard), within])


def _known(corpus: Corpus) -> Hashes:
    """The sorted hashes of each document, and of each line within one."""
    parts = in_order(_line_hashes, (shard for _, shard in shards(corpus)), local=True)
    hashes = np.concatenate([np.zeros(0, np.uint64), *parts])
    hashes.sort()
    return hashes


def _among(shard: Shard, known: Hashes) -> Mask:
    hashes = _stripped_hashes(shard)
    return np.searchsorted(known, hashes) < np.searchsorted(known, hashes, "right")


def unseen(test: Corpus, training: Corpus) -> Corpus:
    """`test` without the documents that also occur in `training`."""
    known = _known(training)
    return filtered(test, lambda shard: ~_among(shard, known))


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_whole(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.with_suffix(".sha256").read_bytes() == _checksum(path)
    return False


def remember(corpus: Corpus) -> None:
    path = cached("trained-on", digest(corpus.fingerprint))
    if not _is_whole(path):
        # A read-only cache costs the check, not the training.
        with contextlib.suppress(OSError), staged(path) as temporary:
            _known(corpus).tofile(temporary)
            write_file(path.with_suffix(".sha256"), _checksum(temporary))


def count_seen(test: Corpus, training_fingerprint: str) -> int:
    """How many test documents occur in that training corpus; 0 if it is not remembered."""
    path = cached("trained-on", digest(training_fingerprint))
    size = path.stat().st_size if path.is_file() else 0
    # The first release stored no checksum.
    if not size or size % 8 or (path.with_suffix(".sha256").exists() and not _is_whole(path)):
        return 0
    known = np.memmap(path, np.uint64, "r")
    return sum(int(_among(shard, known).sum()) for _, shard in shards(test))
