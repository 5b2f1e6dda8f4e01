"""The time and peak memory of a command, child processes included."""

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil

from mutant_nb.runtime.progress import POLL_SECONDS
from mutant_nb.runtime.scratch import Scratch


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: int  # resident memory of all its processes, sampled ten times a second
    log: str


def run_measured(command: list[str], variables: dict[str, str] | None = None) -> Run:
    environment = os.environ | {"TQDM_DISABLE": "1", "PYTHONUTF8": "1"} | (variables or {})
    start, peak = time.perf_counter(), 0
    with (
        contextlib.closing(Scratch()) as scratch,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as child,
    ):
        try:
            scratch.watch(child.pid)
            while child.poll() is None:
                with contextlib.suppress(psutil.Error):
                    root = psutil.Process(child.pid)
                    family = [root, *root.children(recursive=True)]
                    peak = max(peak, sum(member.memory_info().rss for member in family))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
        finally:
            child.kill()  # its own guards then end its children, and remove their files
        log.seek(0)
        run = Run(time.perf_counter() - start, round(peak / 1e6), log.read())
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command, stderr=run.log)
    return run
