"""Whether test documents were also trained on.

A tokenizer's folder names its training corpus by hash only. The hashes of that corpus's documents
stay in the user's cache, so the check works on the machine that did the training.
"""

import contextlib
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import Corpus, batches, document_hashes
from mutant_nb.storage import cached, digest, write_file


def _line_hashes(corpus: Corpus) -> NDArray[np.uint64]:
    """The sorted hashes of each document, and of each line within one."""
    hashes = []
    for batch in batches(corpus.to_polars()["text"]):
        lines = batch.filter(batch.str.contains("\n")).str.split("\n").explode()
        hashes.append(document_hashes(pl.concat([batch, lines]).str.strip_chars().drop_nulls()))
    return pl.Series(np.concatenate(hashes)).unique().sort().to_numpy()


def _among(texts: pl.Series, known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    hashes = document_hashes(texts.str.strip_chars())
    return np.searchsorted(known, hashes) < np.searchsorted(known, hashes, "right")


def unseen(test: Corpus, training: Corpus) -> Corpus:
    """`test` without the documents that also occur in `training`."""
    known = _line_hashes(training)
    kept = {code: texts.filter(~_among(texts, known)) for code, texts in test._documents.items()}
    return replace(test, _documents=kept)


def remember(corpus: Corpus) -> None:
    path = cached("trained-on", digest(corpus.fingerprint))
    if not path.exists():
        with contextlib.suppress(OSError):  # a read-only cache costs the check, not the training
            write_file(path, _line_hashes(corpus).tobytes())


def count_seen(test: Corpus, training_fingerprint: str) -> int:
    """How many test documents occur in that training corpus; 0 if it is not remembered."""
    path = cached("trained-on", digest(training_fingerprint))
    if not path.exists():
        return 0
    return int(_among(test.to_polars()["text"], np.fromfile(path, dtype=np.uint64)).sum())
