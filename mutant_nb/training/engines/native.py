"""Run a native trainer in a child process, where it can abort or be stopped at once."""

import contextlib
import json
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from mutant_nb.errors import TrainingError
from mutant_nb.runtime.progress import POLL_SECONDS, progress
from mutant_nb.runtime.scratch import Scratch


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
