"""An executed notebook as a page that opens with no network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from mutant_nb.charts.style import CHART_MIME
from mutant_nb.reports.markup import TEMPLATES
from mutant_nb.runtime.files import file_name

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
    subject: str  # for an overview: nothing, or REFERENCE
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
REFERENCE_PAGE = Page("overview", REFERENCE, "Reference results")


def render(
    page: Page, cells: list[dict[str, Any]], pages: Sequence[Page], failures: Mapping[Page, str]
) -> str:
    """Neighbouring cells that are tagged `method` fold into one block."""
    sections = groupby(cells, lambda cell: "method" in cell["metadata"].get("tags", ()))
    return TEMPLATES.get_template("page.html").render(
        page=page,
        groups={name: [p for p in pages if p.group == name] for name in GROUPS.values()},
        failures=failures,
        sections=[(is_method, list(_blocks(part))) for is_method, part in sections],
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
            yield "html", _MARKDOWN.render(source)
        elif cell["cell_type"] == "code":
            if "setup" not in tags:
                code = highlight(source, PythonLexer(), HtmlFormatter())
                yield "html" if tags & {"show", "method"} else "folded", code
            yield from filter(None, map(_output, cell["outputs"]))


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
