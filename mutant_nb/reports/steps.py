"""Run those notebooks of a report whose inputs changed, and keep what they make."""

import contextlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mutant_nb.errors import notify
from mutant_nb.reports.execute import Job, Kernels
from mutant_nb.reports.notebook import assigned
from mutant_nb.reports.pages import Page
from mutant_nb.runtime.files import digest, write_file

STAMP = "mutant_nb"  # an entry of an executed notebook's metadata


@dataclass(frozen=True)
class Step:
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
    out: Path
    #: Called with the pages that are about to be written.
    make_room: Callable[[list[Page]], None]
    pages: list[Page] = field(default_factory=list)
    failures: dict[Page, str] = field(default_factory=dict)
    ran: int = 0

    def run(self, steps: Sequence[Step], kernels: Kernels, doing: str, local: bool = False) -> None:
        self.make_room([step.page for step in steps])
        self.pages += [step.page for step in steps]
        stale = [step for step in steps if not self._is_current(step)]
        jobs = []
        for step in stale:
            # Paths are relative to the executed notebook, so a report can be moved and shared.
            target = {step.writes_to: self._draft(step).name} if step.writes_to else {}
            jobs.append(Job(step.source, {**step.parameters, **target}))
            self._draft(step).unlink(missing_ok=True)
        for index, outcome in kernels.run(jobs, doing, local):
            step, failure = stale[index], outcome.failure
            if step.product and step.writes_to:
                step.product.parent.mkdir(parents=True, exist_ok=True)
                step.product.unlink(missing_ok=True)
                if self._draft(step).exists():
                    self._draft(step).replace(step.product)
                elif not failure:
                    failure = f"It wrote nothing to {step.writes_to}. Restore the cell that does."
            if failure:
                self.failures[step.page] = failure
            notebook = json.loads(outcome.notebook or '{"cells": [], "metadata": {}}')
            notebook["metadata"][STAMP] = "failed" if failure else self._stamp(step, notebook)
            write_file(self.out / step.page.executed, json.dumps(notebook, indent=1))
        self.ran += len(stale)
        texts = "".join((self.out / step.page.executed).read_text("utf-8") for step in steps)
        for message in dict.fromkeys(re.findall(r': Notice: (.*?)\\n"', texts)):
            notify(json.loads(f'"{message}"'))

    def _draft(self, step: Step) -> Path:
        executed = self.out / step.page.executed
        return executed.with_name(f".{executed.stem}.parquet")

    def _is_current(self, step: Step) -> bool:
        notebook = read_notebook(self.out / step.page.executed)
        return bool(notebook["metadata"].get(STAMP) == self._stamp(step, notebook))

    def _stamp(self, step: Step, notebook: dict[str, Any]) -> str:
        made = [step.product, *sorted(step.product.glob("*.json"))] if step.product else []
        products = [digest(path.read_bytes()) for path in made if path.is_file()]
        return digest(step.source.read_bytes(), step.inputs, notebook["cells"], products)


def read_notebook(path: Path) -> dict[str, Any]:
    """Its cells and metadata, which are empty if it is absent or damaged."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        notebook = json.loads(path.read_bytes())
        cells = [{**cell, "source": cell["source"]} for cell in notebook["cells"]]
        return {"cells": cells, "metadata": {**notebook["metadata"]}}
    return {"cells": [], "metadata": {}}


def is_executed(notebook: dict[str, Any]) -> bool:
    """Whether a report ran it. The first release left no stamp, only its parameters."""
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        if STAMP in notebook["metadata"]:
            return True
        given = notebook["metadata"]["papermill"]["parameters"]
        return bool(given.get("folder") == ".." or given == {"reference": "true"})
    return False


def declared_parameters(path: Path) -> set[str]:
    cells = read_notebook(path)["cells"]
    sources = ("".join(c["source"]) for c in cells if "parameters" in c["metadata"].get("tags", ()))
    with contextlib.suppress(SyntaxError):  # running the notebook will say where
        return set(assigned("\n".join(sources)))
    return set()
