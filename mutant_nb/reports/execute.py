"""Run notebooks through papermill, several at once, and stop them at once on Ctrl-C."""

import contextlib
import logging
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from mutant_nb.parallel import given_executor, in_order
from mutant_nb.progress import POLL_SECONDS

MAX_KERNELS = 8  # each takes about 300 MB


@dataclass(frozen=True)
class Job:
    source: Path
    parameters: Mapping[str, object]


@dataclass(frozen=True)
class Outcome:
    notebook: bytes  # as far as it ran
    failure: str | None


def run_notebooks(jobs: Sequence[Job], folder: Path) -> Iterator[tuple[int, Outcome]]:
    """Each job's index and outcome, as it ends. The kernels work in `folder`."""
    if given_executor():  # its workers must see the notebooks and the folder at the same paths
        placed = [Job(job.source.absolute(), job.parameters) for job in jobs]
        yield from enumerate(in_order(partial(_run_alone, folder.absolute()), placed))
        return
    runner = _Runner(folder)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_KERNELS))
    try:
        futures = {pool.submit(runner.run, job): index for index, job in enumerate(jobs)}
        while futures:
            for future in wait(futures, POLL_SECONDS, FIRST_COMPLETED).done:
                yield futures.pop(future), future.result()
    finally:
        runner.stop()
        pool.shutdown(cancel_futures=True)
        runner.close()


def _run_alone(folder: Path, job: Job) -> Outcome:
    with contextlib.closing(_Runner(folder)) as runner:
        return runner.run(job)


class _Runner:
    """Importing takes a kernel far longer than a notebook does, so each thread keeps its kernel.

    Its variables are cleared between notebooks, and it is replaced after a failure.
    """

    def __init__(self, folder: Path) -> None:
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        self._folder = folder
        self._scratch = tempfile.TemporaryDirectory(prefix="mutant-nb-")
        self._kernels: dict[int, KernelManager] = {}
        self._starting = threading.Lock()  # two kernels starting at once could pick the same port
        self._stopped = False

    def run(self, job: Job) -> Outcome:
        thread = threading.get_ident()
        # papermill takes braces in a path for a template, so it never sees the user's paths.
        output, failure = Path(self._scratch.name, f"{thread}.ipynb"), None
        output.unlink(missing_ok=True)
        try:
            papermill.execute_notebook(
                nbformat.read(job.source, as_version=4),  # type: ignore[no-untyped-call]
                output,
                dict(job.parameters),
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                km=self._kernel(thread),
            )
        except papermill.PapermillExecutionError as error:
            failure = f"{error.ename}: {error.evalue}"
        except Exception as error:  # a dead kernel, or a file that is no notebook
            failure = f"{type(error).__name__}: {error}"
        if failure:
            self._end(thread)
        return Outcome(output.read_bytes() if output.exists() else b"", failure)

    def _kernel(self, thread: int) -> KernelManager:
        with self._starting:
            if self._stopped:
                raise InterruptedError
            if thread not in self._kernels:
                # With no kernel folders, "python3" is this interpreter, not one of the user's.
                kernel = KernelManager(
                    kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
                    connection_file=str(Path(self._scratch.name, f"{thread}.json")),
                    client_class="jupyter_client.asynchronous.AsyncKernelClient",
                )
                kernel.start_kernel(
                    cwd=str(self._folder),
                    extra_arguments=["--HistoryManager.enabled=False"],
                    env=os.environ | {"PYTHONSAFEPATH": "1"},
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                self._kernels[thread] = kernel
                return kernel
        client = self._kernels[thread].blocking_client()
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            client.execute("get_ipython().reset()", silent=True, reply=True, timeout=30)
        finally:
            client.stop_channels()
        return self._kernels[thread]

    def _end(self, thread: int) -> None:
        with self._starting:
            kernel = self._kernels.pop(thread, None)
        if kernel:
            kernel.shutdown_kernel(now=True)

    def stop(self) -> None:
        """End the kernels' processes, which makes their notebooks return."""
        with self._starting:
            self._stopped = True
            for kernel in self._kernels.values():
                if pid := getattr(kernel.provisioner, "pid", None):
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGTERM)

    def close(self) -> None:
        for thread in list(self._kernels):
            self._end(thread)
        self._scratch.cleanup()
