"""Which files a report writes, and which it reads."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from mutant_nb.reports.details import DETAILS, averages_path, scores_path
from mutant_nb.reports.pages import DASHBOARD, REFERENCE, REFERENCE_PAGE, SCRIPT, Page
from mutant_nb.reports.request import Request
from mutant_nb.reports.runs import AVERAGES, MIXES
from mutant_nb.runtime.ownership import claim, intact, writing
from mutant_nb.tokenizer.formats.folder import source_paths, tokenizer_paths

KIND = "report"
_TABLES = ("results.csv", "results.parquet", f"{REFERENCE}.csv", AVERAGES, MIXES)


def _names(out: Path, pages: Iterable[Page]) -> list[str]:
    """The files that every report has, and those of these pages."""
    paths = [out / "details" / "comparisons.parquet"]  # of the first release
    for page in (DASHBOARD, REFERENCE_PAGE, *pages):
        made = {
            "train": tokenizer_paths(out / "trained" / page.subject),
            "language": [scores_path(out, page.subject)],
            "tokenizer": [averages_path(out, page.subject)],
        }
        paths += [out / page.html, out / page.executed, *made.get(page.kind, [])]
    return [*(path.relative_to(out).as_posix() for path in paths), *_TABLES, SCRIPT, *DETAILS]


def _inputs(request: Request) -> list[object]:
    rivals = map(source_paths, [*request.tokenizers, request.baseline])
    notebooks = request.notebooks.glob("*.ipynb") if request.notebooks else ()
    return [request.data or os.environ.get("MUTANT_NB_DATA"), *rivals, *notebooks]


def claim_report(request: Request, pages: Iterable[Page] = ()) -> None:
    claim(request.out, KIND, _names(request.out, pages), request.overwrite, _inputs(request))


def drafting(request: Request, pages: list[Page]) -> AbstractContextManager[Path]:
    """The draft that replaces the earlier report, and whatever is in the way of these pages."""
    out, inputs = request.out, _inputs(request)

    def replaced() -> list[str]:
        return [*_names(out, pages), *intact(out, KIND)]

    return writing(out, KIND, request.overwrite, inputs, replaced, resume=True)
