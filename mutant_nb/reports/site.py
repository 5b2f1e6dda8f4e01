"""Write a report's pages, and take away those of an earlier run."""

import polars as pl
import vl_convert

from mutant_nb.reports.notebook import REFERENCE_FOLDER
from mutant_nb.reports.pages import DASHBOARD, GROUPS, REFERENCE, SCRIPT, render
from mutant_nb.reports.runs import load_runs
from mutant_nb.reports.steps import Steps, read_notebook
from mutant_nb.results import write_table
from mutant_nb.runtime.files import update_file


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
    # Pages of an earlier run would show results that the table no longer holds.
    for path in set(out.glob("executed/*-*.ipynb")) - {out / page.executed for page in pages}:
        kind, name = path.stem.split("-", 1)
        if GROUPS.get(kind):
            made = out / GROUPS[kind] / f"{name}.html", out / f"details/{kind}s/{name}.parquet"
            for stale in (*made, path):
                stale.unlink(missing_ok=True)
