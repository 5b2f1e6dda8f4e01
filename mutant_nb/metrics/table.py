"""`table`: one metric as a paper's table, with languages against tokenizers."""

import math
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from markupsafe import Markup

from mutant_nb.errors import InputError
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.compare import MACRO, verdicts
from mutant_nb.metrics.definitions import described, metric_of
from mutant_nb.metrics.rank import check_names, comparable, usual_metric, without_vocabulary
from mutant_nb.results import (
    KEY,
    OVERALL,
    TRAINED_ON_IT,
    final_values,
    reads_table,
    refuse_comparison,
    select_metric,
)
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, write_file
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.tables import Summary, html_table
from mutant_nb.runtime.typeset import Cell, as_csv, as_latex, as_markdown, whole

_PLACE = ["dataset", "language", "unit"]
_CELL = ["tokenizer", *_PLACE]
_TESTED = (
    ", and any value that cannot be told from it (paired permutation test at 5%, with Holm's "
    "correction)."
)
_MARKS = {
    "†": "Not ranked: it loses over 1% of this text, was trained on it, or is entropy patches.",
    "‡": "It changes some of this text, which can flatter it.",
    "§": "It was trained on some of this text, which the test leaves out.",
}


@public
@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `table` gives. Jupyter shows it, and `print` gives it as Markdown.

    Attributes:
        cells: A row for each cell, with its `value`, `low` and `high`, whether it is `bold`,
            and the `marks` that the caption explains.
        caption: What the table shows, and its signature.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> print(mn.table(results, "fertility").caption)
    """

    cells: pl.DataFrame
    caption: str
    _intervals: bool
    _digits: int
    _has_mean: bool

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        r"""Write it as LaTeX, Markdown, HTML or CSV.

        The LaTeX is for `\input`, and takes its rules from booktabs if that is loaded. Its label is
        `tab:` and the file's name, as in `\ref{tab:fertility}`.

        Args:
            path: Its ending gives the format: `tex`, `md`, `html` or `csv`.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Example:
            >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
            >>> mn.table(results, "fertility").save("fertility.tex")
        """
        target = Path(path).expanduser()
        heads, rows = self._layout()
        writers = {
            ".tex": lambda: whole(
                as_latex(heads, rows, 1, self.caption, target.stem, self._has_mean)
            ),
            ".md": lambda: str(self),
            ".html": lambda: f'<!doctype html><meta charset="utf-8">\n{self._repr_html_()}\n',
            ".csv": lambda: whole(as_csv(self._numbers())),
        }
        if target.suffix.lower() not in writers:
            raise InputError(f"{path}: the name must end in {', '.join(writers)}.")
        with writing(target.parent, "typeset table", overwrite) as draft:
            write_file(draft / target.name, writers[target.suffix.lower()]())

    def _rows(self) -> tuple[list[str], dict[str, dict[str, tuple[object, ...]]]]:
        """The tokenizers, and by label their `value`, `low`, `high`, `bold` and `marks`."""
        names = self.cells["tokenizer"].unique(maintain_order=True).to_list()
        rows: dict[str, dict[str, tuple[object, ...]]] = {}
        for label, name, *figures in self.cells.drop(_PLACE).sort("row").drop("row").rows():
            blank = dict.fromkeys(names, (None, None, None, False, ""))
            rows.setdefault(label, dict(blank))[name] = tuple(figures)
        return names, rows

    def _layout(self) -> tuple[list[Cell], list[list[Cell]]]:
        def text(number: object) -> str:
            return "–" if number is None else f"{number:,.{self._digits}f}"

        def cell(value: object, low: object, high: object, bold: object, marks: object) -> Cell:
            bounds = f"{text(low)}–{text(high)}" if low is not None else ""
            return Cell(f"{text(value)}{marks}", bounds * self._intervals, bool(bold))

        names, rows = self._rows()
        body = [[Cell(label), *(cell(*c) for c in row.values())] for label, row in rows.items()]
        return [Cell("Language"), *map(Cell, names)], body

    def _numbers(self) -> pl.DataFrame:
        """CSV has no bold, marks or caption, so those are columns."""
        names, rows = self._rows()
        ends = {1: ", low", 2: ", high"} if self._intervals else {}
        records = [
            [
                label,
                *(row[name][n] for n in (0, *ends) for name in names),
                "; ".join(name for name in names if row[name][3]),
                "; ".join(f"{name}{row[name][4]}" for name in names if row[name][4]),
                self.caption,
            ]
            for label, row in rows.items()
        ]
        heads = [name + end for end in ("", *ends.values()) for name in names]
        heads = ["Language", *heads, "In bold", "Marked", "Caption"]
        return pl.DataFrame(records, heads, orient="row", infer_schema_length=None)

    def __repr__(self) -> str:
        return whole(as_markdown(*self._layout(), 1, self.caption))

    def _repr_html_(self) -> str:
        def html(cell: Cell) -> str:
            text = Markup("<b>{}</b>" if cell.bold else "{}").format(cell.text)
            return text + Markup("<br><small>{}</small>").format(cell.under) * bool(cell.under)

        heads, rows = self._layout()
        body, numeric = ([*map(html, row)] for row in rows), [n > 0 for n in range(len(heads))]
        return html_table([head.text for head in heads], body, numeric, self.caption)


@reads_table()
def table(
    results: pl.DataFrame,
    metric: str | None = None,
    *,
    intervals: bool = False,
    digits: int | None = None,
) -> Table:
    """Lay one metric out for a paper, with a row for each language and a column for each tokenizer.

    The best value of a row is bold, and so is any that the paired test of `compare` cannot tell
    from it. Holm's method corrects that test for every pair in the table.

    Args:
        results: A results table, as `evaluate` gives it.
        metric: The metric to show. The default is `fertility`, or else the first in the table.
        intervals: Put each value's 95% interval under it.
        digits: How many follow the decimal point. The default is 3, with more for small values
            and none for values in thousands.

    Returns:
        A `Table`. Its last row is the mean, if the tokenizers share several languages.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.table(results, "fertility", intervals=True)
    """
    refuse_comparison(results)
    if digits is not None and (not isinstance(digits, int) or not 0 <= digits <= 15):
        raise InputError(f"digits must be a whole number from 0 to 15; got {digits!r}.")
    metric = metric or usual_metric(results)
    rows = described(final_values(select_metric(results, metric)))
    check_names(rows := rows.unique([*KEY, "signature"], maintain_order=True))
    bases = rows.group_by(_PLACE).agg(pl.struct("text_hash", "conditions").n_unique().alias("n"))
    if rows[_CELL].is_duplicated().any() or (bases["n"] > 1).any():
        raise InputError(
            f"These results have {metric} on other text or settings under one name, which a table "
            "cannot compare. Evaluate the tokenizers in one call, or filter the rows."
        )
    unranked = pl.col("tokenizer").is_in(without_vocabulary(results))
    rows = rows.with_columns(ranked=~(pl.col("flagged") | TRAINED_ON_IT | unranked))
    # A mean is only over the languages that every tokenizer has, if it has any.
    is_whole = pl.col("value").count().over(_PLACE) == len(
        set(rows.drop_nulls("value")["tokenizer"])
    )
    counted = averaged(rows.filter(is_whole).remove(language=OVERALL), [])
    counted = counted.filter(pl.col("language").n_unique().over("unit") > 1)
    counted = counted.with_columns(dataset=pl.lit(""))
    ranked = counted.group_by("tokenizer", "unit").agg(
        pl.col("ranked").all(), pl.col("changed", "seen").sum()
    )
    means = macro_average(counted).join(ranked, ["tokenizer", "unit"], maintain_order="left")
    means = means.with_columns(
        pl.when(pl.lit(rows["low"].count() > 0)).then(pl.col("low", "high")),
        dataset=pl.lit(""),
        language_name=pl.format("Mean of {}", "languages"),
    )
    cells = pl.concat([rows, means.sort("unit", maintain_order=True)], how="diagonal_relaxed")

    definition = metric_of(results, metric)
    found = verdicts(rows, counted).filter("ranked", pl.col("p_value").is_not_null())
    cells = _with_bold(cells.with_columns(group=comparable(rows, metric)), found, definition.better)
    groups = cells["group"].n_unique()

    name, dataset = pl.col("language_name"), pl.col("dataset")
    repeats = dataset.str.ends_with(")") | (pl.struct(_PLACE[:2]).n_unique().over(name) > 1)
    label = pl.when(repeats).then(pl.format("{}, {}", name, dataset)).otherwise(name)
    label += pl.col("unit").str.replace(".+", ", per $0")
    order = pl.struct(pl.col("language").is_in([MACRO, OVERALL]), "unit", "label")
    changed, seen = (
        pl.when(pl.col(fact) > 0).then(pl.lit(mark)).otherwise(pl.lit(""))
        for fact, mark in (("changed", "‡"), ("seen", "§"))
    )
    cells = cells.with_columns(label=label).select(
        *("label", *_CELL, "value", "low", "high"),
        "bold",
        marks=pl.when("ranked").then(changed + seen).otherwise(pl.lit("†")),
        row=order.rank("dense"),
    )
    legend = [
        f"{definition.title} on {', '.join(rows['dataset'].unique(maintain_order=True))}; "
        f"{definition.better} is better.",
        "Bold is the best of its row"
        + " among tokenizers of its size" * (groups > 1)
        + (_TESTED if found.height else "; no lead was tested."),
        "Under a value is its 95% interval, if there is text enough for one." * intervals,
        "The mean takes each language that all have, on its first test set."
        * (0 < counted.height < rows["value"].count()),
        *(f"{mark} {why}" for mark, why in _MARKS.items() if mark in "".join(cells["marks"])),
        f"Signature: {_signature(rows)}",
    ]
    if digits is None:
        largest = max(cells["value"].drop_nulls().abs(), default=0) or 1
        digits = 0 if largest >= 1000 else max(3, 2 - math.floor(math.log10(largest)))
    return Table(
        Summary(cells), " ".join(filter(None, legend)), intervals, digits, means.height > 0
    )


def _with_bold(cells: pl.DataFrame, found: pl.DataFrame, better: str) -> pl.DataFrame:
    """A leader has the best value of those that lose no test. What it does not beat is bold too."""

    def is_among(pairs: pl.DataFrame) -> pl.Series:
        marked = pairs.select(*_CELL, among=True).unique()
        return cells.join(marked, _CELL, "left", maintain_order="left")["among"].is_not_null()

    lost, peers = pl.col("winner").eq_missing(pl.col("baseline")), [*_PLACE, "group"]
    cells = cells.with_columns(behind=is_among(found.filter(lost)))
    cost = pl.when("ranked", ~pl.col("behind")).then(pl.col("value"))
    best = (cost.min() if better == "lower" else cost.max()).over(peers)
    is_alone = (pl.len().over(peers) == 1) & (pl.col("group").n_unique() > 1)
    cells = cells.with_columns(bold=((cost == best) & ~is_alone).fill_null(False))
    leaders = cells.filter("bold").select(*_PLACE, baseline="tokenizer")
    close = found.join(leaders, leaders.columns, "semi").filter(~lost)
    return cells.with_columns(pl.col("bold") | is_among(close))


def _signature(rows: pl.DataFrame) -> str:
    """What all the rows share, and one hash for each entry in which they differ."""
    entries: dict[str, set[str]] = {}
    for text in rows.sort(KEY)["signature"]:
        for key, _, value in (entry.partition(":") for entry in text.split("|")):
            entries.setdefault(key, set()).add(value)
    one = {
        key: min(all_) if len(all_) == 1 else digest(sorted(all_)) for key, all_ in entries.items()
    }
    return "|".join(f"{key}:{unquote(value)}" for key, value in one.items())
