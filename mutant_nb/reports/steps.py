"""Run those notebooks of a report whose inputs changed, and keep what they make."""

import contextlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mutant_nb.errors import notify
from mutant_nb.reports.execute import Job, Kernels, Outcome
from mutant_nb.reports.masking import Mask
from mutant_nb.reports.notebook import assigned
from mutant_nb.reports.pages import Page
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest, update_file, write_file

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
    #: Takes this machine's paths out of whatever is stored.
    masked: Mask
    pages: list[Page] = field(default_factory=list)
    failures: dict[Page, str] = field(default_factory=dict)
    ran: int = 0

    def run(self, steps: Sequence[Step], kernels: Kernels, doing: str, local: bool = False) -> None:
        self.pages += [step.page for step in steps]
        stale = [step for step in steps if not self._is_current(step)]
        for index, outcome in kernels.run(list(map(self._job, stale)), doing, local):
            self._keep(stale[index], outcome)
        texts = "".join((self.out / step.page.executed).read_text("utf-8") for step in steps)
        for message in dict.fromkeys(re.findall(r': Notice: (.*?)\\n"', texts)):
            notify(json.loads(f'"{message}"'))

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

    def _keep(self, step: Step, outcome: Outcome) -> None:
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
        notebook["metadata"][STAMP] = "failed" if failure else self._stamp(step, notebook)
        write_file(self.out / step.page.executed, json.dumps(notebook, indent=1))
        self.ran += 1

    def _draft(self, step: Step) -> Path:
        executed = self.out / step.page.executed
        return executed.with_name(f".{executed.stem}.parquet")

    def _is_current(self, step: Step) -> bool:
        notebook = read_notebook(self.out / step.page.executed)
        return bool(notebook["metadata"].get(STAMP) == self._stamp(step, notebook))

    def _stamp(self, step: Step, notebook: dict[str, Any]) -> str:
        made = [step.product, *sorted(step.product.glob("[!.]*.json"))] if step.product else []
        products = [digest(path.read_bytes()) for path in made if path.is_file()]
        return digest(step.source.read_bytes(), step.inputs, notebook["cells"], products)


def read_notebook(path: Path) -> dict[str, Any]:
    """Its cells and metadata, which are empty if it is absent or damaged."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        notebook = json.loads(path.read_bytes())
        cells = [{**cell, "source": cell["source"]} for cell in notebook["cells"]]
        return {"cells": cells, "metadata": {**notebook["metadata"]}}
    return {"cells": [], "metadata": {}}


def declared_parameters(path: Path) -> set[str]:
    cells = read_notebook(path)["cells"]
    sources = ("".join(c["source"]) for c in cells if "parameters" in c["metadata"].get("tags", ()))
    with contextlib.suppress(SyntaxError):  # running the notebook will say where
        return set(assigned("\n".join(sources)))
    return set()
