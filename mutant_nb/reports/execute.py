"""Run notebooks through papermill, several at once, and leave no path of this machine in them."""

import contextlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from mutant_nb.corpus.datasets import fetched_folder
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.parallel import cores, given_executor, in_order
from mutant_nb.runtime.progress import POLL_SECONDS, RELAY, progress
from mutant_nb.runtime.scratch import Scratch

# Take this machine's paths out of what a report stores, since reports are shared.


#: Below these, the names of folders are private too, so only a path's last part stays.
_PRIVATE = ("‹home›", "‹temporary›", "‹folder›")


class Mask:
    """Puts a label such as `‹data›` in place of each of these folders, and of the machine's own."""

    def __init__(self, folders: Mapping[Path, str]) -> None:
        home = os.path.expanduser("~")  # noqa: PTH111 - never raises
        installed = [sys.prefix, sys.base_prefix, *filter(os.path.isabs, sys.path)]
        usual = {
            **dict.fromkeys(map(Path, installed), "‹python›"),
            **dict(zip(map(Path, (home, tempfile.gettempdir(), ".")), _PRIVATE, strict=True)),
            Path(__file__).parents[1]: "mutant_nb",
            cached(): "‹cache›",
            fetched_folder(): "‹data›",
        }
        self._labels: dict[str, str] = {}
        for folder, label in {**usual, **folders}.items():
            for path in {str(folder.absolute()), str(folder.resolve())} - {folder.resolve().anchor}:
                # IPython writes the home folder as ~, and `repr` doubles Windows' separators.
                short = "~" + path.removeprefix(home) if path.startswith(home + os.sep) else path
                self._labels |= dict.fromkeys((path, short, path.replace("\\", "\\\\")), label)
        # A short one, such as /tmp, may well be a token, so it counts only as part of a path.
        spelled = (
            re.escape(path) + (r"(?![\w-])" if path.count(os.sep) > 1 else r"(?=[/\\][\w.])")
            for path in sorted(self._labels, key=len, reverse=True)
        )
        # In a traceback, a path follows the code of a colour.
        start, within = r"(?:(?<![\w.›])|(?<=\dm))", r"(?:[/\\]+[^/\\\s'\"<>:]+(?=[/\\]))*"
        self._pattern = re.compile(f"{start}({'|'.join(spelled)})({within})")

    def __call__(self, value: Any) -> Any:
        """The same text, or JSON value, with its paths masked."""
        if isinstance(value, str):
            return self._pattern.sub(self._label, value) if os.sep in value else value
        if isinstance(value, dict):
            return {self(key): self(inner) for key, inner in value.items()}
        return list(map(self, value)) if isinstance(value, list) else value

    def _label(self, found: re.Match[str]) -> str:
        label = self._labels[found[1]]
        return label + found[2] * (label not in _PRIVATE)


# Run notebooks through papermill, several at once, and stop them at once on Ctrl-C.


MAX_KERNELS = 8  # each takes about 300 MB
RENEW = (
    "If the notebook is a copy from another version, move it away and run `mutant-nb lab` to get "
    "a new one."
)
_KERNEL_OPTIONS = [
    "--HistoryManager.enabled=False",
    # Any notebook's charts must draw offline. They are checked once, when they are shown.
    "--IPKernelApp.exec_lines=__import__('mutant_nb.charts')",
    "--IPKernelApp.exec_lines=__import__('altair').utils.schemapi.disable_debug_mode()",
]


@dataclass(frozen=True)
class Job:
    source: Path
    parameters: Mapping[str, object]
    #: A name. The cells after the last one that uses it are not run.
    until: str | None = None


@dataclass(frozen=True)
class Outcome:
    notebook: bytes  # as far as it ran
    failure: str | None


def _run_alone(folder: Path, job: tuple[bytes, Mapping[str, object], str | None]) -> Outcome:
    with contextlib.closing(Kernels(folder, 1)) as kernels:
        outcome = kernels._run(*job)
    masked = Mask({})  # a worker's paths are known only there
    notebook = outcome.notebook and json.dumps(masked(json.loads(outcome.notebook))).encode()
    return Outcome(notebook, masked(outcome.failure))


class Kernels:
    """Importing takes a kernel far longer than a notebook does, so each thread keeps its kernel.

    Its variables are cleared between notebooks, and it is replaced after a failure.
    """

    def __init__(self, folder: Path, at_once: int = 0) -> None:
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        self._folder = folder
        self._pool = ThreadPoolExecutor(at_once or min(cores(), MAX_KERNELS))
        self._scratch = Scratch()
        self._relay = self._scratch.folder / "progress"
        self._kernels: dict[int, KernelManager] = {}
        self._starting = threading.Lock()  # two kernels starting at once could pick the same port
        self._stopped = False

    def run(
        self, jobs: Sequence[Job], doing: str = "Running notebooks", local: bool = False
    ) -> Iterator[tuple[int, Outcome]]:
        """Each job's index and outcome, as it ends."""
        self._relay.touch()
        # A worker has the package in a place of its own, so it gets a notebook and not its path.
        read = [(job.source.read_bytes(), job.parameters, job.until) for job in jobs]
        with progress(doing, len(jobs), "notebook") as bar, self._relay.open("rb") as relayed:
            if given_executor() and not local:  # its workers must see the report's folder
                run = partial(_run_alone, self._folder.absolute())
                for ended in enumerate(in_order(run, read)):
                    yield ended
                    bar.update()
                return
            futures = {self._pool.submit(self._run, *job): n for n, job in enumerate(read)}
            while futures:
                done = wait(futures, POLL_SECONDS, FIRST_COMPLETED).done
                yield from ((futures.pop(future), future.result()) for future in done)
                if drawn := relayed.read().decode(errors="ignore"):
                    bar.set_postfix_str(drawn.rpartition("\r")[2].strip(), refresh=False)
                bar.update(len(done))

    def _run(self, notebook: bytes, parameters: Mapping[str, object], until: str | None) -> Outcome:
        thread = threading.get_ident()
        # papermill takes braces in a path for a template, so it never sees the user's paths.
        output, failure = self._scratch.folder / f"{thread}.ipynb", None
        output.unlink(missing_ok=True)
        try:
            read = nbformat.reads(notebook.decode(), as_version=4)  # type: ignore[no-untyped-call]
            while until and read.cells and until not in read.cells[-1].source:
                read.cells.pop()
            papermill.execute_notebook(
                read,
                output,
                dict(parameters),
                kernel_name="python3",
                progress_bar=False,
                request_save_on_cell_execute=False,
                km=self._kernel(thread),
            )
        except papermill.PapermillExecutionError as error:
            failure = f"{error.ename}: {error.evalue}"
            if error.ename in ("ImportError", "ModuleNotFoundError") and "'mutant_nb" in failure:
                failure += f". {RENEW}"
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
                    connection_file=str(self._scratch.folder / f"{thread}.json"),
                    client_class="jupyter_client.asynchronous.AsyncKernelClient",
                )
                kernel.start_kernel(
                    cwd=str(self._folder),
                    extra_arguments=_KERNEL_OPTIONS,
                    env=os.environ | {"PYTHONSAFEPATH": "1", RELAY: str(self._relay)},
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                self._kernels[thread] = kernel
                self._scratch.watch(*self._pids())
                return kernel
        client = self._kernels[thread].blocking_client()
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            client.execute("get_ipython().reset()", silent=True, reply=True, timeout=30)
        finally:
            client.stop_channels()
        return self._kernels[thread]

    def _pids(self) -> list[int]:
        found = (getattr(kernel.provisioner, "pid", None) for kernel in self._kernels.values())
        return list(filter(None, found))

    def _end(self, thread: int) -> None:
        with self._starting:
            kernel = self._kernels.pop(thread, None)
            self._scratch.watch(*self._pids())
        if kernel:
            kernel.shutdown_kernel(now=True)

    def close(self) -> None:
        """End the kernels' processes, which makes their notebooks return."""
        with self._starting:
            self._stopped = True
            for pid in self._pids():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGTERM)
        self._pool.shutdown(cancel_futures=True)
        for thread in list(self._kernels):
            self._end(thread)
        self._scratch.close()
