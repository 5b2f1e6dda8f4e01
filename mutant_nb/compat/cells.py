"""What the package once computed is now in notebooks' cells, so a released name runs those."""

import ast
import json
from typing import Any

import polars as pl
from IPython.display import HTML

from mutant_nb.runtime.files import bundled


class Cells:
    """A bundled notebook, run in this process as far as it has been asked for.

    With `only`, it is cut down to its imports and the cells that have that tag.
    """

    def __init__(self, notebook: str, only: str = "", /, **given: object) -> None:
        cells = json.loads(bundled("notebooks", f"{notebook}.ipynb").read_bytes())["cells"]
        tagged = [(c["metadata"].get("tags", ()), c) for c in cells if c["cell_type"] == "code"]
        wanted = [
            pair for pair in tagged if not only or {"parameters", "imports", only} & {*pair[0]}
        ]
        self._waiting, self._given, self._shown = wanted, given, dict[str, list[Any]]()
        self.names: dict[str, Any] = {"__name__": notebook}
        while only and self._waiting:
            self._run_next()

    def shown(self, tag: str) -> list[Any]:
        """What the cell with this tag displays."""
        while tag not in self._shown:
            self._run_next()
        return self._shown[tag]

    def _run_next(self) -> None:
        (tags, cell), shown = self._waiting.pop(0), list[Any]()
        self.names["display"] = lambda *things: shown.extend(t for t in things if t is not None)
        code = ast.parse("".join(cell["source"]).replace("check_parameters()", ""))
        if isinstance(last := code.body[-1], ast.Expr):
            code.body[-1] = ast.parse(f"display({ast.unparse(last)})").body[0]
        exec(compile(code, f"{self.names['__name__']}.ipynb", "exec"), self.names)
        self.names |= self._given if "parameters" in tags else {}
        self._shown |= dict.fromkeys(tags, shown)

    def html(self, *tags: str) -> HTML:
        things = [thing for tag in tags for thing in self.shown(tag)]
        return HTML("".join(t.data for t in things if isinstance(t, HTML)))  # type: ignore[no-untyped-call]

    def table(self, name: str) -> pl.DataFrame:
        return pl.DataFrame(self.names[name])
