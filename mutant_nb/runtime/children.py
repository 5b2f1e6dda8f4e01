"""Child processes and temporary folders that do not outlive this process, however it ends.

A killed process cleans up nothing, and a native trainer that holds the GIL cannot look out for its
parent. So a guard does: this file, run as a script, which waits for its input to close.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Scratch:
    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="mutant-nb-")
        self.folder = Path(self._temporary.name)
        self._guard = subprocess.Popen(
            [sys.executable, "-P", "-S", __file__, self.folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a signal to our whole group must spare it
        )

    def watch(self, *pids: int) -> None:
        """Name all the children that are running now. An ended one's id may go to a stranger."""
        assert self._guard.stdin
        with suppress(OSError):
            self._guard.stdin.write(f"\n{' '.join(map(str, pids))}".encode())

    def follow_exec(self) -> None:
        """If another program takes this process over, the guard waits for that one to end."""
        assert self._guard.stdin
        os.set_inheritable(self._guard.stdin.fileno(), True)

    def close(self) -> None:
        with self._guard:
            self.watch()
            try:
                self._temporary.cleanup()
            finally:
                self._guard.kill()


@contextmanager
def running(
    command: list[str], log: Any = subprocess.DEVNULL, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """A child that ends with the block, or with this process, whatever program that then runs."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
    with closing(Scratch()) as scratch, subprocess.Popen(command, **streams, **options) as child:
        try:
            scratch.watch(child.pid)
            scratch.follow_exec()
            yield child
        finally:
            child.kill()  # its own guards then end its children, and remove their files


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: int  # resident memory of all its processes, sampled ten times a second
    log: str


def run_measured(command: list[str], variables: dict[str, str] | None = None) -> Measured:
    """The time and peak memory of a command, with its own children."""
    import psutil  # the guard runs without site-packages

    environment = os.environ | {"TQDM_DISABLE": "1", "PYTHONUTF8": "1"} | (variables or {})
    start, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log,
        running(command, log, env=environment) as child,
    ):
        while child.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(child.pid)
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.1)
        log.seek(0)
        run = Measured(time.perf_counter() - start, round(peak / 1e6), log.read())
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command, stderr=run.log)
    return run


def _guard(folder: Path) -> None:
    # A batch system signals every process of a job, and Windows every process of a console.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for pid in sys.stdin.read().rpartition("\n")[2].split():
        with suppress(OSError):
            os.kill(int(pid), getattr(signal, "SIGKILL", signal.SIGTERM))
    for _ in range(50):  # a child may hold or write a file for a moment yet
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)


if __name__ == "__main__":
    _guard(Path(sys.argv[1]))
