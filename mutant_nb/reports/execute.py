"""Run notebooks through papermill, several at once, and stop them at once on Ctrl-C."""

import contextlib
import logging
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

MAX_KERNELS = 8  # each takes about 300 MB


@dataclass(frozen=True)
class Job:
    source: Path
    parameters: Mapping[str, str]


@dataclass(frozen=True)
class Outcome:
    notebook: bytes  # as far as it ran
    failure: str | None


def run_notebooks(jobs: Sequence[Job], folder: Path) -> Iterator[tuple[int, Outcome]]:
    """Each job's index and outcome, as it ends. The kernels work in `folder`."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    runner = _Runner(folder)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_KERNELS))
    try:
        futures = {pool.submit(runner.run, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        runner.stop()
        pool.shutdown(wait=False, cancel_futures=True)


class _Runner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kernels: set[AsyncKernelManager] = set()
        self._starting = threading.Lock()
        self._stopped = False

    def run(self, job: Job) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="mutant-nb-") as scratch:
            # papermill takes braces in a path for a template, so it never sees the user's paths.
            output, failure = Path(scratch, "out.ipynb"), None
            try:
                with self._kernel(Path(scratch)) as kernel:
                    papermill.execute_notebook(
                        nbformat.read(job.source, as_version=4),  # type: ignore[no-untyped-call]
                        output,
                        dict(job.parameters),
                        kernel_name="python3",
                        progress_bar=False,
                        request_save_on_cell_execute=False,
                        km=kernel,
                    )
            except papermill.PapermillExecutionError as error:
                failure = f"{error.ename}: {error.evalue}"
            except Exception as error:  # a dead kernel, or a file that is no notebook
                failure = f"{type(error).__name__}: {error}"
            return Outcome(output.read_bytes() if output.exists() else b"", failure)

    @contextlib.contextmanager
    def _kernel(self, scratch: Path) -> Iterator[AsyncKernelManager]:
        # With no kernel folders, "python3" is this interpreter and not one the user registered.
        kernel = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=str(scratch / "kernel.json"),
        )
        with self._starting:
            if self._stopped:
                raise InterruptedError
            run_sync(kernel.start_kernel)(
                cwd=str(self._folder),
                extra_arguments=["--HistoryManager.enabled=False"],
                env=os.environ | {"PYTHONSAFEPATH": "1"},
                stderr=subprocess.DEVNULL,
            )
            self._kernels.add(kernel)
        try:
            yield kernel
        finally:
            with self._starting:
                self._kernels.discard(kernel)
            run_sync(kernel.shutdown_kernel)(now=True)

    def stop(self) -> None:
        with self._starting:
            self._stopped = True
            for kernel in self._kernels:
                if pid := getattr(kernel.provisioner, "pid", None):
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGTERM)
