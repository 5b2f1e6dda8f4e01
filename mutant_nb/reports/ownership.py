"""Which files in a report's folder a report wrote, in this release or the first."""

import os
from collections.abc import Iterable
from pathlib import Path

from mutant_nb.reports.details import DETAILS, averages_path, scores_path
from mutant_nb.reports.pages import DASHBOARD, REFERENCE, REFERENCE_PAGE, SCRIPT, Page
from mutant_nb.reports.request import Request
from mutant_nb.reports.runs import AVERAGES, MIXES
from mutant_nb.reports.steps import is_executed, read_notebook
from mutant_nb.results import is_our_table, table_columns
from mutant_nb.runtime.ownership import claim, remove
from mutant_nb.tokenizer.formats.folder import (
    json_table,
    saved_files,
    source_paths,
    tokenizer_paths,
)

_TABLES = ("results.csv", "results.parquet", f"{REFERENCE}.csv", AVERAGES, MIXES)


def _page_files(out: Path, page: Page) -> list[Path]:
    """The page, its executed notebook, and what that notebook makes."""
    made = {
        "train": tokenizer_paths(out / "trained" / page.subject),
        "language": [scores_path(out, page.subject)],
        "tokenizer": [averages_path(out, page.subject)],
    }
    return [out / page.html, out / page.executed, *made.get(page.kind, [])]


def claim_report(request: Request, pages: Iterable[Page] = ()) -> list[Path]:
    """`claim` the files that every report has, and those of these pages."""
    out = request.out
    paths = [out / name for name in (*_TABLES, SCRIPT, *DETAILS)]
    paths += [
        path for page in (DASHBOARD, REFERENCE_PAGE, *pages) for path in _page_files(out, page)
    ]
    rivals = map(source_paths, [*request.tokenizers, request.baseline])
    notebooks = request.notebooks.glob("*.ipynb") if request.notebooks else ()
    inputs = [request.data or os.environ.get("MUTANT_NB_DATA"), *rivals, *notebooks]
    return claim(paths, lambda path: is_reports(out, path), request.overwrite, inputs)


def make_room(request: Request, pages: list[Page]) -> None:
    """Remove what these pages may replace, so that a user's notebook needs no `overwrite`."""
    given_up = claim_report(request, pages)
    for folder in (request.out / "trained" / p.subject for p in pages if p.kind == "train"):
        ours = saved_files(folder)
        if any(path.exists() and path.name not in ours for path in tokenizer_paths(folder)):
            given_up += tokenizer_paths(folder)
    remove(given_up)


def is_reports(out: Path, path: Path) -> bool:
    """Beside a report, a working file that is damaged counts as well, since it is made again."""
    place = path.relative_to(out).parts[0]
    if path.suffix == ".html":
        return _holds(path, "· mutant-nb</title>")
    if place in _TABLES:
        return is_our_table(path)
    if place == "executed":
        notebook = read_notebook(path)
        return is_executed(notebook) if notebook["cells"] else _has_report(out)
    if place == "trained":
        stored = (file for file in tokenizer_paths(path.parent) if file.suffix == ".json")
        is_damaged = any(file.exists() and not json_table(file) for file in stored)
        return (is_damaged and _has_report(out)) or path.name in saved_files(path.parent)
    return _has_report(out) and (place == "details" or _holds(path, "vegaEmbed"))


def _has_report(out: Path) -> bool:
    return (
        {"tokenizer", "language", "tokens"} <= {*table_columns(out / DETAILS[0])}
        or {"format_version", "starter", "tokenizers"} <= {*json_table(out / DETAILS[-1])}
        or is_reports(out, out / DASHBOARD.html)
    )


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()
