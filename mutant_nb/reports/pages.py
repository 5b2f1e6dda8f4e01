"""A report's executed notebooks as linked pages that open with no network."""

import contextlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
import vl_convert
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from mutant_nb.charts.style import CHART_MIME
from mutant_nb.reports.markup import TEMPLATES
from mutant_nb.reports.store import KIND, SCREENED, reference_runs
from mutant_nb.results import write_table
from mutant_nb.runtime.cache import once
from mutant_nb.runtime.files import digest, file_name, update_file
from mutant_nb.runtime.outputs import carry_over, intact

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_CODE_STYLE = HtmlFormatter(nobackground=True).get_style_defs(".highlight")  # type: ignore[no-untyped-call]

REFERENCE = "reference"
SCRIPT = "assets/vega.js"
#: The folder of each kind of page, in the order of the menu.
GROUPS = {
    "overview": "",
    "more": "more",
    "tokenizer": "tokenizers",
    "language": "languages",
    "train": "training",
}


@dataclass(frozen=True)
class Page:
    kind: str
    subject: str  # for an overview, the name of its file; the dashboard has none
    title: str

    @property
    def group(self) -> str:
        return GROUPS[self.kind]

    @property
    def html(self) -> str:
        if self.group:
            return f"{self.group}/{file_name(self.subject)}.html"
        return f"{self.subject or 'index'}.html"

    @property
    def executed(self) -> str:
        name = f"{self.kind}-{file_name(self.subject)}" if self.subject else self.kind
        return f"executed/{name}.ipynb"


DASHBOARD = Page("overview", "", "Dashboard")
SCREEN_PAGE = Page("overview", "predictability", "Model quality")
EXPERIMENTS_PAGE = Page("overview", "experiments", "Experiments")
REFERENCE_PAGE = Page("overview", REFERENCE, "Reference results")


def write_pages(draft: Path, shown: Sequence[Page], failures: Mapping[Page, str]) -> None:
    """Write these pages from their executed notebooks, and take away those of an earlier run."""
    if DASHBOARD not in shown:
        failures = {**failures, DASHBOARD: "No language was scored, so it has nothing to show."}
    pages = list(dict.fromkeys([DASHBOARD, *shown]))
    pages.sort(key=lambda page: page.title.lower() if page.kind == "language" else "")
    made = once(digest(SCRIPT, vl_convert.__version__), _bundle)  # type: ignore[attr-defined]
    update_file(draft / SCRIPT, made[SCRIPT])
    tables = [run.results.with_columns(run=pl.lit(run.name)) for run in reference_runs()]
    write_table(draft / f"{REFERENCE}.csv", pl.concat(tables, how="diagonal"))
    for page in pages:
        cells = read_notebook(draft / page.executed)["cells"] if page in shown else []
        update_file(draft / page.html, _render(page, cells, pages, failures))
    _remove_stale(draft, pages)


def _bundle() -> dict[str, bytes]:
    """The script that draws the charts, which takes two seconds to put together."""
    return {SCRIPT: vl_convert.javascript_bundle().encode()}  # type: ignore[call-arg]


def read_notebook(path: Path) -> dict[str, Any]:
    """Its cells and metadata, which are empty if it is absent or damaged."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        notebook = json.loads(path.read_bytes())
        cells = [{**cell, "source": cell["source"]} for cell in notebook["cells"]]
        return {"cells": cells, "metadata": {**notebook["metadata"]}}
    return {"cells": [], "metadata": {}}


def _remove_stale(draft: Path, pages: list[Page]) -> None:
    """What an earlier run made would show other results, or text, than this report's."""
    for path in set(draft.glob("executed/*-*.ipynb")) - {draft / page.executed for page in pages}:
        kind, name = path.stem.split("-", 1)
        if GROUPS.get(kind):
            path.unlink()
            (draft / GROUPS[kind] / f"{name}.html").unlink(missing_ok=True)
    for name in () if SCREEN_PAGE in pages else (SCREEN_PAGE.html, SCREEN_PAGE.executed, SCREENED):
        (draft / name).unlink(missing_ok=True)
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


def _render(
    page: Page, cells: list[dict[str, Any]], pages: Sequence[Page], failures: Mapping[Page, str]
) -> str:
    """The answer comes first. The cells that are tagged `method` fold into one block after it."""
    method = [cell for cell in cells if "method" in cell["metadata"].get("tags", ())]
    shown, headings = list(_blocks(cell for cell in cells if cell not in method)), list[str]()

    def numbered(heading: re.Match[str]) -> str:
        headings.append(heading[1])
        return f'<h2 id="part-{len(headings)}">{heading[1]}</h2>'

    for at, (kind, content) in enumerate(shown):
        if kind == "prose":
            shown[at] = kind, re.sub("<h2>(.*)</h2>", numbered, str(content))
    return TEMPLATES.get_template("page.html").render(
        page=page,
        groups={name: [p for p in pages if p.group == name] for name in GROUPS.values()},
        failures=failures,
        sections=[(False, shown), (True, list(_blocks(method)))],
        headings=headings,
        root="../" if page.group else "",
        table=f"{REFERENCE if page == REFERENCE_PAGE else 'results'}.csv",
        code_style=Markup(_CODE_STYLE),
    )


def _blocks(cells: Iterable[dict[str, Any]]) -> Iterator[tuple[str, object]]:
    """Prose, code and outputs. Code is folded away unless its cell is tagged `show`."""
    for cell in cells:
        tags, source = set(cell["metadata"].get("tags", ())), "".join(cell["source"])
        if tags & {"parameters", "injected-parameters", "papermill-error-cell-tag", "help"}:
            continue
        if cell["cell_type"] == "markdown":
            yield "prose", _MARKDOWN.render(source)
        elif cell["cell_type"] == "code":
            code = _highlighted(source)
            if is_open := tags & {"show", "method"} and "setup" not in tags:
                yield "html", code
            yield from filter(None, map(_output, cell["outputs"]))
            if not is_open and "setup" not in tags:
                yield "folded", code
            if "contents" in tags:
                yield "contents", ""


@cache
def _highlighted(source: str) -> str:
    """Every language's page has the same cells."""
    return str(highlight(source, PythonLexer(), HtmlFormatter()))


def _output(output: dict[str, Any]) -> tuple[str, object] | None:
    data = output.get("data", {})
    if "application/vnd.jupyter.widget-view+json" in data:  # it needs a kernel
        return None
    if CHART_MIME in data:
        return "chart", data[CHART_MIME]
    if "text/html" in data:
        return "html", "".join(data["text/html"])
    if "text/markdown" in data:
        return "html", _MARKDOWN.render("".join(data["text/markdown"]))
    if "image/png" in data:
        return "image", "".join(data["image/png"])
    if text := data.get("text/plain") or (output.get("name") == "stdout" and output["text"]):
        return "text", "".join(text)
    return None
