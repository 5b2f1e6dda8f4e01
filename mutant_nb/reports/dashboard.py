"""The dashboard: every stored set of results, each kept apart from the others."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
from IPython.display import HTML, display

from mutant_nb.charts import models, overview, style
from mutant_nb.errors import check_name
from mutant_nb.metrics.formulas import METRICS
from mutant_nb.metrics.scorecard import Lead, lead, main_rows, scorecard, without_vocabulary
from mutant_nb.reports import concepts, findings
from mutant_nb.reports.export import FORMATS, export
from mutant_nb.reports.markup import cell_text, fragment, table
from mutant_nb.reports.notebook import draw_offline, open_report
from mutant_nb.reports.sets import KINDS, ResultSet, read_sets
from mutant_nb.results import OVERALL, signed
from mutant_nb.storage import PathLike, bundled

TEXT_KINDS = ("report", "benchmark")
#: Each category's metric, and the kinds of set in which it ranks tokenizers.
CATEGORIES = {
    "Compression": ("bytes_per_token", TEXT_KINDS),
    "Fairness to languages": ("premium", TEXT_KINDS),
    "Even use of tokens": ("renyi_efficiency", TEXT_KINDS),
    "Morphology": ("morph_f1", TEXT_KINDS),
    "Code": ("identifier_f1", TEXT_KINDS),
    "Language modelling": ("bpb", ("proxy-lm",)),
    "Serving speed": ("bytes_per_second", ("inference",)),
}
_COLUMNS = [
    "fertility",
    "bytes_per_token",
    "premium",
    "renyi_efficiency",
    "morph_f1",
    "identifier_f1",
]
_MARGINS = {True: "real", False: "may be noise", None: "cannot tell"}


class Dashboard:
    """Each view of several sets displays itself. Open one with `open_dashboard`."""

    def __init__(self, folder: Path, heading: HTML, label: str) -> None:
        self.sets = {found.name: found for found in read_sets(folder)}
        self._heading, self._label = heading, label
        self._slots = style.shared_slots(s.results["tokenizer"] for s in self.sets.values())

    def heading(self) -> HTML:
        return self._heading

    def leaders(self) -> HTML:
        cards: list[tuple[str, str, str, Lead | None, str]] = []
        for category, (metric, kinds) in CATEGORIES.items():
            sources = [s for s in self._firsts(kinds) if metric in s.results["metric"]]
            leads = [(s.name, found) for s in sources if (found := lead(s.in_the_mix, metric))]
            title = style.axis_title(metric)
            cards += [
                (category, title, f"{self._label} {name}", found, _MARGINS[found.resolved])
                for name, found in leads
            ]
            cards += [] if leads else [(category, title, "", None, "")]
        return fragment("leaders", cards)

    def result_sets(self) -> HTML:
        rows = []
        for kind, (title, command) in KINDS.items():
            found = [s for s in self.sets.values() if s.kind == kind]
            rows += [(title, f"{self._label} {s.name}: {_described(s)}", command) for s in found]
            rows += [] if found else [(title, "not yet run", command)]
        return table(pl.DataFrame(rows, ["set", "holds", "command"], orient="row"))

    def findings(self) -> HTML:
        found = {
            f"{KINDS[s.kind][0]} ({self._label} {s.name})": list(
                findings.BY_KIND[s.kind](s.in_the_mix)
            )
            for s in self._firsts(KINDS)
        }
        return fragment("findings", found)

    def leaderboard(self, name: str = "report") -> pl.DataFrame:
        """A set's macro averages with their bounds, ranked by the first of them."""
        check_name(
            "report or benchmark", name, [n for n, s in self.sets.items() if s.kind in TEXT_KINDS]
        )
        card = scorecard(self.sets[name].in_the_mix, _COLUMNS)
        notes = card.group_by("tokenizer", maintain_order=True).agg(
            pl.col("rank").first(), note=pl.col("note").drop_nulls().first()
        )
        board = notes.select("rank", "tokenizer")
        for (metric,), rows in card.group_by("metric", maintain_order=True):
            named = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
            board = board.join(
                rows.select("tokenizer", **named), "tokenizer", "left", maintain_order="left"
            )
        return board.with_columns(notes["note"])

    def export(self, extension: str, name: str = "report") -> str:
        """A set's leaderboard as `csv`, `md` or `tex`."""
        board = self.leaderboard(name)
        return export(board.select(c for c in board if c.count()), extension)

    def leaderboards(self) -> None:
        for found in (s for s in self.sets.values() if s.kind in TEXT_KINDS):
            board, rows = self.leaderboard(found.name), []
            metrics = [metric for metric in _COLUMNS if metric in board.columns]
            for row in board.rows(named=True):
                cells = [(row[c], cell_text(row[c]), "") for c in ("rank", "tokenizer")]
                for metric in metrics:
                    low, high = row[f"{metric}_low"], row[f"{metric}_high"]
                    bounds = "" if low is None else f"{low:.3f} to {high:.3f}"
                    cells.append((row[metric], cell_text(row[metric]), bounds))
                rows.append((cells, row["note"]))
            heads = [("Rank", ""), ("Tokenizer", "")]
            for metric in metrics:
                source = main_rows(found.in_the_mix, metric)
                where = f"{source['dataset'][0]}, mean of {source['language'].n_unique()}"
                heads.append(
                    (METRICS[metric].title, f"{METRICS[metric].better} is better · {where}")
                )
            files = [
                (title, f"{found.name}.{end}", quote(self.export(end, found.name)))
                for end, title in FORMATS.items()
            ]
            self._show(found, fragment("leaderboard", heads, rows, files))

    def each(self, view: Callable[..., Any], *metrics: str, every_language: bool = False) -> None:
        """`view(results, metric)` for each metric, in the report and in the benchmark."""
        for found in self._having(TEXT_KINDS, metrics):
            rows = found.results if every_language else found.in_the_mix
            rows = rows.remove(pl.col("tokenizer").is_in(without_vocabulary(rows)))
            with style.using_slots(self._slots):
                present = [metric for metric in metrics if metric in rows["metric"]]
                self._show(found, *(view(main_rows(rows, m), m) for m in present))

    def across(self, view: Callable[[pl.DataFrame], Any]) -> None:
        """A view of several metrics. An algorithm's BPB joins it from the proxy LM, marked."""
        for found in self._having(TEXT_KINDS, ["bytes_per_token"]):
            results = found.in_the_mix
            for proxy in self._firsts(["proxy-lm"]):
                rows = main_rows(proxy.results, "bpb").filter(
                    pl.col("tokenizer").is_in(results["tokenizer"].to_list())
                )
                mark = "proxy LM " + signed("preset") + " · tokenizers retrained"
                results = pl.concat([results, rows.with_columns(dataset=mark)])
            with style.using_slots(self._slots):
                self._show(found, view(results))

    def premiums(self) -> None:
        for found in self._having(TEXT_KINDS, ["premium"]):
            if found.mixes.height:
                with style.using_slots(self._slots):
                    self._show(found, overview.premium_by_mix(found.results, found.mixes))

    def proxies(self) -> None:
        for found in self._having(["proxy-lm"], ["bpb"]):
            sizes, results = findings.presets(found.results), found.results
            with style.using_slots(self._slots):
                views: list[Any] = [
                    models.seed_differences(results, findings.baseline_of(results))
                ] * (results["tokenizer"].n_unique() > 1)
                views += [models.two_sizes(results, *sizes[-2:])] if len(sizes) > 1 else []
            if missing := [size for size in ("small", "big") if size not in sizes]:
                command = f"{KINDS['proxy-lm'][1]} -p presets small,big"
                views.append(fragment("not_yet_run", " and ".join(missing), command))
            self._show(found, *views)

    def swap(self) -> None:
        for found in self._having(["swap"], ["train_bpb"]):
            final = found.results.filter(pl.col("metric") != "train_bpb", language=OVERALL)
            wide = final.pivot("metric", index=["dataset", "tokenizer"], values="value").sort("bpb")
            with style.using_slots(self._slots):
                curves = models.curves(found.results)
            self._show(found, curves, table(wide.cast({"equivalent_steps": pl.Int64})))

    def concepts(self) -> None:
        display(table(concepts.algorithms()), table(concepts.metrics()))  # type: ignore[no-untyped-call]

    def _firsts(self, kinds: Iterable[str]) -> list[ResultSet]:
        found = ([s for s in self.sets.values() if s.kind == kind] for kind in kinds)
        return [sets[0] for sets in found if sets]

    def _having(self, kinds: Iterable[str], metrics: Iterable[str]) -> list[ResultSet]:
        """The sets that have any of these metrics. If there is none, says how to get one."""
        wanted = pl.col("metric").is_in(metrics := list(metrics)) & pl.col("value").is_not_null()
        found = [s for s in self._firsts(kinds) if s.results.filter(wanted).height]
        if not found:
            kind, what = list(kinds)[-1], METRICS[metrics[0]].title
            if metrics == ["premium"]:
                kind, what = "report", "Premium, which needs parallel text"
            what = what if kind in TEXT_KINDS else KINDS[kind][0]
            display(fragment("not_yet_run", what, KINDS[kind][1]))  # type: ignore[no-untyped-call]
        return found

    def _show(self, found: ResultSet, *views: Any) -> None:
        source = fragment("source", f"{KINDS[found.kind][0]} ({self._label} {found.name})")
        display(source, *views)  # type: ignore[no-untyped-call]


def _described(found: ResultSet) -> str:
    rows = found.results
    languages = rows.filter(pl.col("language") != OVERALL)["language"].n_unique()
    hardware = rows.select(signed("hardware")).to_series().drop_nulls().unique().sort()
    facts = [f"{rows['tokenizer'].n_unique()} tokenizers, {languages} languages"]
    return "; ".join([*facts, *findings.presets(rows), *hardware])


def open_dashboard(folder: PathLike = "", reference: bool = False) -> Dashboard:
    """A report's folder, as `open_report` takes it; or the results that the package has."""
    if reference in (False, "false", "False", ""):  # papermill passes `false` as text
        report = open_report(folder)
        return Dashboard(report.folder, report.heading(), "your")
    draw_offline()
    line = "These come with mutant-nb. They are not from your text, and are never mixed with yours."
    heading = fragment("heading", "Reference results", [line], False)
    return Dashboard(bundled("reports", "reference"), heading, "reference")
