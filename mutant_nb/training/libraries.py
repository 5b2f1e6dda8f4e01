"""The trainers of `tokenizers` and SentencePiece, run in a child process that can be stopped."""

import contextlib
import json
import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.errors import InputError, TrainingError
from mutant_nb.runtime.progress import POLL_SECONDS, progress
from mutant_nb.runtime.scratch import Scratch
from mutant_nb.training.merges import Merge, Sequences

# Run a native trainer in a child process, where it can abort or be stopped at once.


def run_trainer(
    job: Mapping[str, object],
    table: pl.DataFrame,
    description: str,
    total: int,
    done: Callable[[str], int | None],
) -> Any:
    """Train on a table of words and counts. `done` reads progress from a line of the log."""
    with contextlib.closing(Scratch()) as scratch:
        folder = scratch.folder
        (folder / "job.json").write_text(json.dumps(job), encoding="ascii")
        table.write_csv(
            folder / "table.tsv", separator="\t", include_header=False, quote_style="never"
        )
        # Not multiprocessing: its spawn would run the user's script again.
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(folder)]
        log: deque[str] = deque(maxlen=3)
        with (
            (folder / "log").open("wb") as sink,
            (folder / "log").open(encoding="utf-8", errors="replace") as lines,
            subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink
            ) as child,
            progress(description, total, "token") as bar,
        ):
            try:
                scratch.watch(child.pid)
                while child.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(POLL_SECONDS)
                    for line in lines.readlines():
                        if (reached := done(line)) is None:
                            log.append(line.strip())
                        else:
                            bar.update(max(0, min(reached, total) - bar.n))
            finally:
                child.kill()
                scratch.watch()
        if child.returncode:
            raise TrainingError(
                f"{description}: the trainer stopped with status {child.returncode} "
                f"({' '.join(log)[-400:]}). If memory or disk ran out, train on less text."
            )
        return json.loads((folder / "result.json").read_bytes())


# Frequency BPE by the Rust trainer of `tokenizers`, from any starting vocabulary.


MAX_SYMBOLS = 2**31 - 1  # the trainer's pair counts are 32-bit
_PROGRESS = re.compile(r'"Compute merges","current":(\d+)')


def learn_merges(
    rows: Sequences, tokens: Sequence[bytes], wanted: int, min_count: int, stage: str
) -> list[Merge]:
    """The trainer knows only characters, so each token is written as one, in order of id."""
    if int(rows.lengths @ rows.counts) > MAX_SYMBOLS:
        raise InputError(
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
