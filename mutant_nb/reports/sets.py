"""The sets of results that a dashboard draws on, and the commands that make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from mutant_nb.errors import ResultsError
from mutant_nb.metrics.formulas import TEXT_METRICS
from mutant_nb.results import load_results, save_summary
from mutant_nb.tokenizer.tokenizer import Tokenizer

_PAPERMILL = "papermill {notebook}.ipynb run.ipynb -p data DATA -p out OUT/{kind}"
#: Each kind's title and command. Its results lie in a folder whose name starts with the kind.
KINDS = {
    "report": ("Report", "mutant-nb report --data DATA --out OUT"),
    **{
        kind: (title, _PAPERMILL.format(notebook=kind.replace("-", "_"), kind=kind))
        for kind, title in {
            "benchmark": "Algorithm benchmark",
            "proxy-lm": "Proxy LM",
            "swap": "GPT-2 swap",
            "replacement": "Tokenizer replacement",
        }.items()
    },
    "inference": ("Inference", _PAPERMILL.format(notebook="replacement", kind="replacement")),
}
_MIXES = "mixes.csv"
_MIX_SCHEMA = pl.Schema(
    {"tokenizer": pl.String(), "language": pl.String(), "trained_here": pl.Boolean()}
)


@dataclass(frozen=True)
class ResultSet:
    kind: str
    name: str
    results: pl.DataFrame
    #: Columns `tokenizer`, `language` and `trained_here`, for those whose training text is known.
    mixes: pl.DataFrame

    @cached_property
    def in_the_mix(self) -> pl.DataFrame:
        """The results without test languages that this run did not train on. In those, tokens
        are mostly bytes, and their huge fertilities would decide any macro average."""
        trained = self.mixes.filter("trained_here")["language"].to_list()
        outside = pl.col("metric").is_in(list(TEXT_METRICS)) & ~pl.col("language").is_in(trained)
        rows = self.results.filter(~outside)
        return rows if "fertility" in rows["metric"] else self.results


def set_files(folder: Path) -> dict[Path, tuple[str, str]]:
    """Each results file under a report's folder, with its kind and name."""
    found = {folder / f"{stem}.parquet": ("report", "report") for stem in ("results", "report")}
    for kind in list(KINDS)[1:]:
        for inner in sorted(folder.glob(f"{kind}*")):
            found[inner / "results.parquet"] = kind, inner.name
            found[inner / "inference.parquet"] = "inference", f"{inner.name}/inference"
    return {path: names for path, names in found.items() if path.is_file()}


def read_sets(folder: Path) -> list[ResultSet]:
    return [
        ResultSet(kind, name, load_results(path), _read_mixes(path.with_name(_MIXES)))
        for path, (kind, name) in set_files(folder).items()
    ]


def _read_mixes(path: Path) -> pl.DataFrame:
    if not path.is_file():
        return _MIX_SCHEMA.to_frame()
    try:
        mixes = pl.read_csv(path.read_bytes(), schema_overrides=_MIX_SCHEMA).select(*_MIX_SCHEMA)
    except pl.exceptions.PolarsError:
        raise ResultsError(f"{path}: damaged. Remove it, or run that set again.") from None
    return mixes.with_columns(pl.col(pl.String).str.strip_prefix("'"))


def save_mixes(tokenizers: Sequence[Tokenizer], trained_here: int, folder: Path) -> None:
    """Each tokenizer's training languages. The first `trained_here` were made in this run."""
    rows = [
        (tokenizer.name, code, number < trained_here)
        for number, tokenizer in enumerate(tokenizers)
        for code in tokenizer.recipe.get("settings", {}).get("languages", ())
    ]
    save_summary(pl.DataFrame(rows, _MIX_SCHEMA, orient="row"), folder / _MIXES, digits=0)
