"""The runs that a dashboard draws on: a report, and the experiments in its folder."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from mutant_nb.charts import style
from mutant_nb.errors import ResultsError, check_format
from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import described
from mutant_nb.reports.details import StoredReport, verdicts_among
from mutant_nb.results import FORMAT_VERSION, SCHEMA, load_results, save_tables
from mutant_nb.runtime.formulas import unguarded
from mutant_nb.runtime.lfs import refuse_pointer
from mutant_nb.runtime.ownership import destination

_PAPERMILL = "papermill {notebook}.ipynb run.ipynb -p data DATA -p out OUT/{kind}"
#: Each kind's title and command. Its results lie in a folder whose name starts with the kind.
KINDS = {
    "report": ("Report", "mutant-nb report --data DATA --out OUT"),
    **{
        kind: (title, _PAPERMILL.format(notebook=kind.replace("-", "_"), kind=kind))
        for kind, title in {
            "benchmark": "Algorithm benchmark",
            "proxy-lm": "Proxy LM",
            "ladder": "Ladder of proxy models",
            "swap": "GPT-2 swap",
            "replacement": "Tokenizer replacement",
        }.items()
    },
    "inference": ("Serving speed", _PAPERMILL.format(notebook="replacement", kind="replacement")),
}
AVERAGES, MIXES = "averages.parquet", "mixes.csv"
_MIX_SCHEMA = pl.Schema(
    {"tokenizer": pl.String(), "language": pl.String(), "trained_here": pl.Boolean()}
)


@dataclass(frozen=True, eq=False)
class Run:
    kind: str
    name: str
    results: pl.DataFrame
    #: Columns `tokenizer`, `language` and `trained_here`, for those whose training text is known.
    mixes: pl.DataFrame
    _folder: Path
    _slots: Mapping[str, int]

    @property
    def title(self) -> str:
        usual = KINDS[self.kind][0]
        return usual if self.name.partition("/")[0] in KINDS else f"{usual} ({self.name})"

    @property
    def trained_on(self) -> list[str]:
        return self.mixes.filter("trained_here")["language"].unique().sort().to_list()

    @cached_property
    def averages(self) -> pl.DataFrame:
        """What the run's notebooks stored. The first release stored counts at most."""
        if not (path := self._folder / AVERAGES).is_file():
            if self.kind == "report":
                rows = StoredReport(self._folder).scores
            else:
                rows = described(self.results)
            return macro_average(averaged(rows, self.trained_on))
        refuse_pointer(path, ResultsError)
        table = pl.read_parquet(path.read_bytes())
        check_format(path, table["format_version"].max(), FORMAT_VERSION, ResultsError)
        return table.drop("format_version")

    def verdicts(self, metrics: Iterable[str]) -> pl.DataFrame:
        return verdicts_among(self.results, self.trained_on, metrics)

    @property
    def marks(self) -> style.Marks:
        """Colours and shapes, which a tokenizer keeps from run to run."""
        with self.using_marks():
            return style.marks(self.results)

    def using_marks(self) -> AbstractContextManager[None]:
        """Within this block, `mn.charts` draws with those colours and shapes."""
        return style.using_slots(self._slots)


def run_files(folder: Path) -> dict[Path, tuple[str, str]]:
    """Each results file under a report's folder, with its kind and name."""
    found = {folder / f"{stem}.parquet": ("report", "report") for stem in ("results", "report")}
    for kind in list(KINDS)[1:]:
        for inner in sorted(destination(folder).glob(f"{kind}*")):
            found[inner / "results.parquet"] = kind, inner.name
            found[inner / "inference.parquet"] = "inference", f"{inner.name}/inference"
    return {path: names for path, names in found.items() if path.is_file()}


def load_runs(folder: Path) -> list[Run]:
    files = run_files(folder)
    tables = {path: load_results(path) for path in files}
    slots = style.shared_slots(table["tokenizer"] for table in tables.values())
    return [
        Run(*files[path], table, _read_mixes(path.with_name(MIXES)), path.parent, slots)
        for path, table in tables.items()
    ]


def _read_mixes(path: Path) -> pl.DataFrame:
    if not path.is_file():
        return _MIX_SCHEMA.to_frame()
    refuse_pointer(path, ResultsError)
    try:
        mixes = pl.read_csv(path.read_bytes(), schema_overrides=_MIX_SCHEMA).select(*_MIX_SCHEMA)
    except pl.exceptions.PolarsError:
        raise ResultsError(f"{path}: damaged. Remove it, or run that set again.") from None
    return unguarded(mixes)


def mix_table(rows: Iterable[tuple[str, str, bool]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), _MIX_SCHEMA, orient="row")


def save_run(
    folder: Path, scores: pl.DataFrame, averages: pl.DataFrame, trained_on: Iterable[str]
) -> None:
    """Write what a dashboard needs of tokenizers that were all trained on these languages."""
    names = scores["tokenizer"].unique(maintain_order=True)
    mixes = mix_table((name, code, True) for code in trained_on for name in names)
    results = scores.select(*SCHEMA, pl.col("^vocab_size$"))
    save_tables(folder, {"results.parquet": results, AVERAGES: averages, MIXES: mixes})
