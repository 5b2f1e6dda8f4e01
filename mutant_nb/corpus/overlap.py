"""Whether test documents were also trained on.

A tokenizer's folder names its training corpus by hash only. The hashes of that corpus's documents
stay in the user's cache, so the check works on the machine that did the training.
"""

import contextlib

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, batches, document_hashes
from mutant_nb.storage import cached, digest, write_file


def remember(corpus: Corpus) -> None:
    """Store the hash of each training document, and of each line within one."""
    path = cached("trained-on", digest(corpus.fingerprint))
    if path.exists():
        return
    hashes = []
    for batch in batches(corpus.to_polars()["text"]):
        lines = batch.filter(batch.str.contains("\n")).str.split("\n").explode()
        hashes.append(document_hashes(pl.concat([batch, lines]).str.strip_chars().drop_nulls()))
    with contextlib.suppress(OSError):  # a read-only cache costs the check, not the training
        write_file(path, np.unique(np.concatenate(hashes)).tobytes())


def count_seen(test: Corpus, training_fingerprint: str) -> int:
    """How many test documents occur in that training corpus; 0 if it is not remembered."""
    path = cached("trained-on", digest(training_fingerprint))
    if not path.exists():
        return 0
    hashes = document_hashes(test.to_polars()["text"].str.strip_chars())
    return int(np.isin(hashes, np.fromfile(path, dtype="<u8")).sum())
