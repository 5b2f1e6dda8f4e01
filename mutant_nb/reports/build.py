"""`mutant-nb report`: measure, run the notebooks whose inputs changed, and write the pages."""

import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import vl_convert

from mutant_nb.charts.style import slots
from mutant_nb.corpus.languages import language_name
from mutant_nb.errors import SettingError, suggestion
from mutant_nb.progress import progress
from mutant_nb.reports.execute import Job, run_notebooks
from mutant_nb.reports.pages import REFERENCE, Page, render
from mutant_nb.reports.report import Report
from mutant_nb.reports.sets import set_files
from mutant_nb.reports.study import Request, code_hash, run_study
from mutant_nb.storage import bundled, digest, to_json, update_file, write_file


@dataclass(frozen=True)
class Built:
    ran: int
    unchanged: int
    failures: dict[Page, str]


def build_report(request: Request, notebooks: Path | None = None) -> Built:
    """`notebooks` is a folder whose notebooks replace the bundled ones of the same name."""
    if notebooks:
        _check_notebooks(notebooks)
    run_study(request)
    out, report = request.out, Report(request.out)
    pages = _pages(report)
    jobs = {page: _job(page, notebooks) for page in pages}
    keys = {page: _key(page, jobs[page], report) for page in pages}

    stamps_path = out / ".cache" / "notebooks.json"
    stamps = _read_stamps(stamps_path)
    stale = [page for page in pages if stamps.get(page.html) != _stamp(page, keys[page], out)]
    failures = {}
    (out / "executed").mkdir(exist_ok=True)
    with progress("Running notebooks", len(stale), "notebook") as bar:
        for index, outcome in run_notebooks([jobs[page] for page in stale], out / "executed"):
            page = stale[index]
            write_file(out / page.executed, outcome.notebook)
            if outcome.failure:
                failures[page] = outcome.failure
            stamps[page.html] = _stamp(page, "failed" if outcome.failure else keys[page], out)
            write_file(stamps_path, to_json(stamps))
            bar.update()

    update_file(out / "assets" / "vega.js", vl_convert.javascript_bundle())  # type: ignore[call-arg]
    for page in pages:
        notebook = (out / page.executed).read_bytes()
        update_file(out / page.html, render(page, notebook, pages, failures))
    # Pages of an earlier run would show results that the table no longer holds.
    for name in set(stamps) - {page.html for page in pages}:
        kind, subject, *_ = stamps.pop(name)
        gone = Page(kind, subject, title="")
        for path in (out / gone.html, out / gone.executed):
            if gone.notebook in ("language", "tokenizer"):
                path.unlink(missing_ok=True)
    update_file(stamps_path, to_json(stamps))
    return Built(len(stale), len(pages) - len(stale), failures)


def _check_notebooks(folder: Path) -> None:
    found = sorted(path.name for path in folder.glob("*.ipynb"))
    usual = [f"{name}.ipynb" for name in ("overview", "language", "tokenizer")]
    if not set(found) & set(usual):
        raise SettingError(
            f"{folder}: holds no report notebook. {suggestion(found[0] if found else '', usual)}"
        )


def _pages(report: Report) -> list[Page]:
    codes = sorted(report.results["language"].unique(), key=lambda c: language_name(c).lower())
    return [
        Page("overview", "", "Dashboard"),
        Page("overview", REFERENCE, "Reference results"),
        *(Page("tokenizer", name, name) for name in report.tokenizers["tokenizer"]),
        *(Page("language", code, language_name(code)) for code in codes),
    ]


def _job(page: Page, notebooks: Path | None) -> Job:
    name = f"{page.notebook}.ipynb"
    if not page.group and page.subject == REFERENCE:
        return Job(bundled("notebooks", name), {"reference": "true"})
    source = notebooks / name if notebooks and (notebooks / name).exists() else None
    # The folder is relative to the executed notebook, so a report can be moved and shared.
    parameters = {"folder": ".."} | ({page.notebook: page.subject} if page.group else {})
    return Job(source or bundled("notebooks", name), parameters)


def _key(page: Page, job: Job, report: Report) -> str:
    """A hash of all that a page shows. A row's signature covers its text and tokenizer."""
    rows, facts = report.results, [report._summary["starter"], report.baseline]
    if page.notebook == "language":
        rows = rows.filter(language=page.subject)
    elif page.notebook == "tokenizer":
        names = [page.subject, report.baseline]
        rows = rows.filter(pl.col("tokenizer").is_in(names))
        colours = slots(report.results["tokenizer"])
        facts += [report._described[page.subject], [colours[name] for name in names]]
    elif page.subject == REFERENCE:
        rows, facts = rows.clear(), _hashes(bundled("reports", "reference"))
    else:
        facts += [report._summary["notices"], report._described, _hashes(report.folder)]
    shown = rows.select("tokenizer", "dataset", "language", "metric", "signature").write_csv()
    code = code_hash("metrics", "charts", "reports", "reports/templates")
    return digest(job.source.read_bytes(), shown, facts, code)


def _hashes(folder: Path) -> list[object]:
    return [(name, digest(path.read_bytes())) for path, (_, name) in set_files(folder).items()]


def _stamp(page: Page, key: str, out: Path) -> list[str]:
    path = out / page.executed
    return [page.notebook, page.subject, key, digest(path.read_bytes()) if path.exists() else ""]


def _read_stamps(path: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
