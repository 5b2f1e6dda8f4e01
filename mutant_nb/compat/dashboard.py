"""The first release's dashboard object, whose views are now the cells of `overview.ipynb`."""

from collections.abc import Callable
from typing import Any

import polars as pl
from IPython.display import HTML, display

from mutant_nb.charts import style
from mutant_nb.compat.cells import Cells
from mutant_nb.errors import check_name
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.leaderboard import without_vocabulary
from mutant_nb.reports import export
from mutant_nb.reports.markup import cell_text, say
from mutant_nb.reports.runs import Run
from mutant_nb.results import OVERALL, to_csv
from mutant_nb.runtime.files import PathLike

_COLUMNS = "fertility bytes_per_token premium renyi_efficiency morph_f1 identifier_f1".split()


def _displays(tag: str) -> Callable[["Dashboard"], None]:
    def view(self: "Dashboard") -> None:
        display(*self._cells.shown(tag))  # type: ignore[no-untyped-call]

    return view


def _gives(*tags: str) -> Callable[["Dashboard"], HTML]:
    return lambda self: self._cells.html(*tags)


class Dashboard:
    heading, leaders, findings = _gives("title", "headline"), _gives("leaders"), _gives("findings")
    result_sets = _gives("runs")
    leaderboards, premiums, concepts = map(_displays, ("leaderboard", "premiums", "concepts"))
    proxies, swap = _displays("proxies"), _displays("swap")

    def __init__(self, cells: Cells) -> None:
        cells.shown("headline")
        self._cells = cells
        self.sets: dict[str, Run] = {run.name: run for run in cells.names["runs"]}
        self._slots = style.shared_slots(run.results["tokenizer"] for run in self.sets.values())

    def leaderboard(self, name: str = "report") -> pl.DataFrame:
        check_name("report or benchmark", name, [run.name for run in self._cells.names["ranked"]])
        rows: pl.DataFrame = self._cells.names["ranked"][self.sets[name]]
        rows = rows.unique(["tokenizer", "metric"], keep="first", maintain_order=True)
        board = rows.filter(metric="fertility").select("rank", "tokenizer", "note")
        for metric in (metric for metric in _COLUMNS if metric in rows["metric"]):
            named = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
            part = rows.filter(metric=metric).select("tokenizer", **named)
            board = board.join(part, "tokenizer", "left", maintain_order="left")
        return board.select(pl.exclude("note"), "note")

    def export(self, extension: str, name: str = "report") -> str:
        check_name("format", extension, ["csv", "md", "tex"])
        board = self.leaderboard(name)
        board = board.select(column for column in board if column.count())
        writer = export.as_markdown if extension == "md" else export.as_latex
        blocks = writer(board.columns, [list(map(cell_text, row)) for row in board.rows()])
        return to_csv(board) if extension == "csv" else export.whole(blocks)

    def each(self, view: Callable[..., Any], *metrics: str, every_language: bool = False) -> None:
        for run in self._cells.names["featured"]:
            rows = run.results if every_language else averaged(run.results, run.trained_on)
            rows = rows.remove(pl.col("tokenizer").is_in(without_vocabulary(run.results)))
            with style.using_slots(self._slots):
                views = [view(rows.filter(metric=m), m) for m in metrics if m in rows["metric"]]
            display(say(label=run.title if views else ""), *views)  # type: ignore[no-untyped-call]

    def across(self, view: Callable[[pl.DataFrame], Any]) -> None:
        proxies = [run.results for run in self.sets.values() if run.kind == "proxy-lm"][:1]
        for run in self._cells.names["featured"]:
            same = pl.col("tokenizer").is_in(run.results["tokenizer"].to_list())
            parts = [averaged(run.results, run.trained_on)]
            parts.append(run.results.filter(pl.col("value").is_null(), metric="active_fraction"))
            for rows in (table.filter(same, metric="bpb", language=OVERALL) for table in proxies):
                parts.append(rows.filter(dataset=pl.last("dataset")))
            with style.using_slots(self._slots):
                display(say(label=run.title), view(pl.concat(parts, how="diagonal")))  # type: ignore[no-untyped-call]


def open_dashboard(folder: PathLike = "", reference: bool = False) -> Dashboard:
    """Superseded by `overview.ipynb` and `load_runs`."""
    return Dashboard(Cells("overview", folder=folder, reference=reference))
