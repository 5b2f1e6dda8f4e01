"""Frequency BPE by the Rust trainer of `tokenizers`, from any starting vocabulary."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from mutant_nb.errors import CorpusError
from mutant_nb.training.engines.native import run_trainer
from mutant_nb.training.merges import Merge, Sequences

MAX_SYMBOLS = 2**31 - 1  # the trainer's pair counts are 32-bit
_PROGRESS = re.compile(r'"Compute merges","current":(\d+)')


def learn_merges(
    rows: Sequences, tokens: Sequence[bytes], wanted: int, min_count: int, stage: str
) -> list[Merge]:
    """The trainer knows only characters, so each token is written as one, in order of id."""
    if int(rows.lengths @ rows.counts) > MAX_SYMBOLS:
        raise CorpusError(
            "Over 2 GB of text could overflow the Rust trainer's counts. Pass engine='numba'."
        )
    first = 0x100 if len(tokens) == 256 else 0x10000  # the lower range takes half the bytes
    points = np.insert(
        rows.ids.astype(np.int32) + first, np.cumsum(rows.lengths), ord("\n")
    ).astype("<u4")
    words = points.tobytes().decode("utf-32-le").split("\n")[:-1]
    table = pl.DataFrame({"word": words, "count": rows.counts}).filter(rows.lengths > 1)
    alphabet = "".join(map(chr, range(first, first + len(tokens))))
    job = {"kind": "bpe", "alphabet": alphabet, "merges": wanted, "min_count": min_count}
    learned = run_trainer(job, table, stage, wanted, _merges_done)
    spelled = dict(zip(alphabet, tokens, strict=True))
    for left, right in learned:
        spelled[left + right] = spelled[left] + spelled[right]
    return [(spelled[left], spelled[right]) for left, right in learned]


def _merges_done(line: str) -> int | None:
    return int(found[1]) if (found := _PROGRESS.search(line)) else None
