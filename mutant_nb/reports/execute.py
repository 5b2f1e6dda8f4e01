"""Run the notebooks whose inputs changed, several at once, and keep what they make."""

import ast
import contextlib
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import altair as alt
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from mutant_nb.errors import Notice, notify
from mutant_nb.reports.pages import Page, read_notebook
from mutant_nb.runtime import cache
from mutant_nb.runtime.cache import fetched_folder
from mutant_nb.runtime.children import Scratch
from mutant_nb.runtime.files import digest, update_file, write_file
from mutant_nb.runtime.parallel import cores, given_executor, in_order
from mutant_nb.runtime.progress import POLL_SECONDS, RELAY, progress

MAX_KERNELS = 8  # each takes about 300 MB
RENEW = "If the notebook is a copy from another version, run `mutant-nb lab --refresh`."
_CALL = "--IPKernelApp.exec_lines=__import__('importlib').import_module('{}').{}()"
_KERNEL_OPTIONS = [
    "--HistoryManager.enabled=False",
    _CALL.format("mutant_nb.runtime.parallel", "tune_process"),
    _CALL.format(__name__, "prepare_kernel"),
]
# Unless what stays is frozen, each clearing goes through all that is imported.
_CLEAR = "get_ipython().reset(); __import__('gc').freeze()"
#: The variable that names the file to which a kernel adds each notice, as a line of JSON.
_NOTICES = "MUTANT_NB_NOTICES_FILE"
#: Entries of an executed notebook's metadata: a hash of all that it was made from, and its notices.
_STAMP, _STORED_NOTICES = "mutant_nb", "mutant_nb_notices"
#: Below these, the names of folders are private too, so only a path's last part stays.
_PRIVATE = ("‹home›", "‹temporary›", "‹folder›")


class Mask:
    """Puts a label such as `‹data›` in place of each of these folders, and of the machine's own.

    Reports are shared, so nothing that they store may hold a path of this machine.
    """

    def __init__(self, folders: Mapping[Path, str]) -> None:
        home = os.path.expanduser("~")  # noqa: PTH111 - never raises
        installed = [sys.prefix, sys.base_prefix, *filter(os.path.isabs, sys.path)]
        usual = {
            **dict.fromkeys(map(Path, installed), "‹python›"),
            **dict(zip(map(Path, (home, tempfile.gettempdir(), ".")), _PRIVATE, strict=True)),
            Path(__file__).parents[1]: "mutant_nb",
            cache.cached(): "‹cache›",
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
    notices: list[str]


class Kernels:
    """Importing takes a kernel far longer than a notebook does, so each thread keeps its kernel.

    Its variables are cleared between notebooks, and it is replaced after a failure.
    """

    def __init__(self, folder: Path, at_once: int = 0) -> None:
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        self._folder = folder
        # A kernel spends part of its time waiting for papermill, so one more keeps the cores busy.
        self._pool = ThreadPoolExecutor(at_once or min(cores() + 1, MAX_KERNELS))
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
        import papermill  # which takes a kernel half a second, when it imports `prepare_kernel`

        thread = threading.get_ident()
        # papermill takes braces in a path for a template, so it never sees the user's paths.
        output, failure = self._scratch.folder / f"{thread}.ipynb", None
        output.unlink(missing_ok=True)
        self._notices(thread).write_bytes(b"")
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
        notices = list(map(json.loads, self._notices(thread).read_bytes().splitlines()))
        return Outcome(output.read_bytes() if output.exists() else b"", failure, notices)

    def _notices(self, thread: int) -> Path:
        return self._scratch.folder / f"{thread}.notices"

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
                files = {RELAY: str(self._relay), _NOTICES: str(self._notices(thread))}
                kernel.start_kernel(
                    cwd=str(self._folder),
                    extra_arguments=_KERNEL_OPTIONS,
                    env=os.environ | {"PYTHONSAFEPATH": "1"} | files,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                self._kernels[thread] = kernel
                self._scratch.watch(*self._pids())
                return kernel
        client = self._kernels[thread].blocking_client()
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            client.execute(_CLEAR, silent=True, reply=True, timeout=30)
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


def _run_alone(folder: Path, job: tuple[bytes, Mapping[str, object], str | None]) -> Outcome:
    with contextlib.closing(Kernels(folder, 1)) as kernels:
        outcome = kernels._run(*job)
    masked = Mask({})  # a worker's paths are known only there
    notebook = outcome.notebook and json.dumps(masked(json.loads(outcome.notebook))).encode()
    return Outcome(notebook, masked(outcome.failure), masked(outcome.notices))


def prepare_kernel() -> None:
    """What each kernel runs first. Importing this module has made its charts draw offline."""
    alt.utils.schemapi.disable_debug_mode()  # a chart is still checked, once, when it is shown
    show, path = warnings.showwarning, Path(os.environ[_NOTICES])

    def record(message: Warning | str, *details: Any, **more: Any) -> None:
        if isinstance(message, Notice):
            with path.open("a") as file:
                print(json.dumps(str(message)), file=file)
        show(message, *details, **more)

    warnings.showwarning = record


@dataclass(frozen=True)
class Step:
    """One run of a notebook in a report."""

    page: Page
    source: Path
    parameters: Mapping[str, object]
    #: All else that decides what the notebook shows and makes, as JSON values.
    inputs: object
    #: The file or folder that it makes.
    product: Path | None = None
    #: The parameter that says where to write a file, which becomes the product once it is whole.
    writes_to: str | None = None


@dataclass
class Steps:
    """Runs a report's steps in its draft, and keeps count of their pages and failures."""

    out: Path
    masked: Mask
    pages: list[Page] = field(default_factory=list)
    failures: dict[Page, str] = field(default_factory=dict)
    ran: int = 0

    def run(self, steps: Sequence[Step], kernels: Kernels, doing: str, local: bool = False) -> None:
        """Run those that are out of date, and repeat the notices of them all."""
        self.pages += [step.page for step in steps]
        notices = {step.page: self._notices_if_current(step) for step in steps}
        stale = [step for step in steps if notices[step.page] is None]
        for index, outcome in kernels.run(list(map(self._job, stale)), doing, local):
            notices[stale[index].page] = self._keep(stale[index], outcome)
        for message in dict.fromkeys(m for found in notices.values() for m in found or ()):
            notify(message)

    def compute(self, steps: Sequence[Step], kernels: Kernels, doing: str) -> None:
        """Make these steps' products, and no pages. Each notebook stops once it has written."""
        keys = [digest(s.source.read_bytes(), s.inputs, s.parameters) for s in steps]
        made = dict(zip(keys, map(cache.recall, keys), strict=True))
        stale = [(step, key) for step, key in zip(steps, keys, strict=True) if not made[key]]
        jobs = [replace(self._job(step), until=step.writes_to) for step, _ in stale]
        for index, outcome in kernels.run(jobs, doing):
            step, key = stale[index]
            if self._draft(step).exists():
                made[key] = files = {"product": self._draft(step).read_bytes()}
                cache.keep(key, files)
                self._draft(step).unlink()
            else:
                self.pages.append(step.page)
                self._keep(step, outcome)
        for step, found in zip(steps, made.values(), strict=True):
            if step.product and found:
                update_file(step.product, found["product"])

    def _job(self, step: Step) -> Job:
        self._draft(step).unlink(missing_ok=True)
        if step.product and step.product.is_dir():
            shutil.rmtree(step.product)
        # Paths are relative to the executed notebook, so a report can be moved and shared.
        target = {step.writes_to: self._draft(step).name} if step.writes_to else {}
        return Job(step.source, {**step.parameters, **target})

    def _keep(self, step: Step, outcome: Outcome) -> list[str]:
        """Store the executed notebook and its product. Returns its notices."""
        failure = outcome.failure
        if step.product and step.writes_to:
            step.product.parent.mkdir(parents=True, exist_ok=True)
            step.product.unlink(missing_ok=True)
            if self._draft(step).exists():
                self._draft(step).replace(step.product)
            elif not failure:
                failure = f"It wrote nothing to {step.writes_to}. Restore the cell that does."
        if failure:
            self.failures[step.page] = failure
        notebook = self.masked(json.loads(outcome.notebook or '{"cells": [], "metadata": {}}'))
        notices: list[str] = self.masked(outcome.notices)
        notebook["metadata"][_STORED_NOTICES] = notices
        notebook["metadata"][_STAMP] = "failed" if failure else self._stamp(step, notebook)
        write_file(self.out / step.page.executed, json.dumps(notebook, indent=1))
        self.ran += 1
        return notices

    def _draft(self, step: Step) -> Path:
        executed = self.out / step.page.executed
        return executed.with_name(f".{executed.stem}.parquet")

    def _notices_if_current(self, step: Step) -> list[str] | None:
        notebook = read_notebook(self.out / step.page.executed)
        is_current = notebook["metadata"].get(_STAMP) == self._stamp(step, notebook)
        return list(notebook["metadata"][_STORED_NOTICES]) if is_current else None

    def _stamp(self, step: Step, notebook: dict[str, Any]) -> str:
        made = [step.product, *sorted(step.product.glob("[!.]*"))] if step.product else []
        products = [digest(path.read_bytes()) for path in made if path.is_file()]
        shown = notebook["cells"], notebook["metadata"].get(_STORED_NOTICES)
        return digest(step.source.read_bytes(), step.inputs, shown, products)


def declared_parameters(path: Path) -> set[str]:
    cells = read_notebook(path)["cells"]
    sources = ("".join(c["source"]) for c in cells if "parameters" in c["metadata"].get("tags", ()))
    with contextlib.suppress(SyntaxError):  # running the notebook will say where
        return set(assigned("\n".join(sources)))
    return set()


def assigned(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
