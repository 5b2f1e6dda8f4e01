"""Write a report's pages, and take away those of an earlier run."""

import shutil
from pathlib import Path

import polars as pl
import vl_convert

from mutant_nb.reports.notebook import REFERENCE_FOLDER
from mutant_nb.reports.ownership import KIND
from mutant_nb.reports.pages import DASHBOARD, GROUPS, REFERENCE, SCRIPT, Page, render
from mutant_nb.reports.runs import load_runs
from mutant_nb.reports.steps import Steps, read_notebook
from mutant_nb.results import write_table
from mutant_nb.runtime.files import file_name, update_file
from mutant_nb.runtime.ownership import carry_over, intact


def write_site(steps: Steps) -> None:
    out = steps.out
    failures = {page: steps.masked(cause) for page, cause in steps.failures.items()}
    if DASHBOARD not in steps.pages:
        failures[DASHBOARD] = "No language was scored, so it has nothing to show."
    pages = list(dict.fromkeys([DASHBOARD, *steps.pages]))
    pages.sort(key=lambda page: page.title.lower() if page.kind == "language" else "")
    update_file(out / SCRIPT, vl_convert.javascript_bundle())  # type: ignore[call-arg]
    runs = load_runs(REFERENCE_FOLDER)
    tables = [run.results.with_columns(run=pl.lit(run.name)) for run in runs]
    write_table(out / f"{REFERENCE}.csv", pl.concat(tables, how="diagonal"))
    for page in pages:
        cells = read_notebook(out / page.executed)["cells"] if page in steps.pages else []
        update_file(out / page.html, render(page, cells, pages, failures))
    _remove_stale(out, pages)


def _remove_stale(draft: Path, pages: list[Page]) -> None:
    """What an earlier run made would show other results, or text, than this report's."""
    for path in set(draft.glob("executed/*-*.ipynb")) - {draft / page.executed for page in pages}:
        kind, name = path.stem.split("-", 1)
        if GROUPS.get(kind):
            path.unlink()
            (draft / GROUPS[kind] / f"{name}.html").unlink(missing_ok=True)
    used = {f"{page.kind}s/{file_name(page.subject)}" for page in pages}
    for path in list(draft.glob("details/*/*.parquet")):
        if f"{path.parent.name}/{path.stem}" not in used:
            path.unlink()
    trained = {page.subject for page in pages if page.kind == "train"}
    for folder in list(draft.glob("trained/*")):
        if folder.name not in trained:  # what was published stays, and an abandoned run's goes
            shutil.rmtree(folder)
            within = f"trained/{folder.name}/"
            carry_over(draft, (n for n in intact(draft.parent, KIND) if n.startswith(within)))
