"""An executed notebook as a page that opens with no network."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from mutant_nb.reports.markup import TEMPLATES
from mutant_nb.reports.notebook import CHART_MIME
from mutant_nb.storage import digest

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_CODE_STYLE = HtmlFormatter(nobackground=True).get_style_defs(".highlight")  # type: ignore[no-untyped-call]

REFERENCE = "reference"


@dataclass(frozen=True)
class Page:
    notebook: str  # "overview", "language" or "tokenizer"
    subject: str  # for an overview: nothing, or REFERENCE
    title: str

    @property
    def group(self) -> str:
        return "" if self.notebook == "overview" else f"{self.notebook}s"

    @property
    def html(self) -> str:
        if self.group:
            return f"{self.group}/{_file_name(self.subject)}.html"
        return f"{self.subject or 'index'}.html"

    @property
    def executed(self) -> str:
        name = f"{self.notebook}-{_file_name(self.subject)}" if self.subject else self.notebook
        return f"executed/{name}.ipynb"


def _file_name(name: str) -> str:
    """Any name as one that stays in its folder, on every file system."""
    if re.fullmatch(r"[a-z0-9_-]{1,60}|[a-z]{3}_[A-Z][a-z]{3}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-')}-{digest(name)[:8]}".lstrip("-")


def render(page: Page, notebook: bytes, pages: Sequence[Page], failures: Mapping[Page, str]) -> str:
    return TEMPLATES.get_template("page.html").render(
        page=page,
        pages=pages,
        failures=failures,
        blocks=list(_blocks(json.loads(notebook)["cells"] if notebook else [])),
        root="../" if page.group else "",
        code_style=Markup(_CODE_STYLE),
    )


def _blocks(cells: list[dict[str, Any]]) -> Iterator[tuple[str, object]]:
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
                yield "code" if "show" in tags else "folded", code
            yield from filter(None, map(_output, cell["outputs"]))


def _output(output: dict[str, Any]) -> tuple[str, object] | None:
    data = output.get("data", {})
    if "application/vnd.jupyter.widget-view+json" in data:  # a progress bar; it needs a kernel
        return None
    if CHART_MIME in data:
        return "chart", data[CHART_MIME]
    if "text/html" in data:
        return "html", "".join(data["text/html"])
    if text := data.get("text/plain") or (output.get("name") == "stdout" and output["text"]):
        return "text", "".join(text)
    return None
