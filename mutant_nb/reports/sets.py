"""The sets of results that a dashboard draws on, and the commands that make them."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mutant_nb.results import load_results, save_summary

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


@dataclass(frozen=True)
class ResultSet:
    kind: str
    name: str
    results: pl.DataFrame
    #: Columns `tokenizer` and `language`: what each was trained on, as far as that is known.
    mixes: pl.DataFrame


def set_files(folder: Path) -> dict[Path, tuple[str, str]]:
    """Each results file under a report's folder, with its kind and name."""
    found = {folder / f"{stem}.parquet": ("report", "report") for stem in ("results", "report")}
    for kind in list(KINDS)[1:]:
        for inner in sorted(folder.glob(f"{kind}*")):
            found[inner / "results.parquet"] = kind, inner.name
            found[inner / "inference.parquet"] = "inference", f"{inner.name}/inference"
    return {path: names for path, names in found.items() if path.is_file()}


def read_sets(folder: Path) -> list[ResultSet]:
    sets = []
    for path, (kind, name) in set_files(folder).items():
        mixes = pl.Schema({"tokenizer": pl.String(), "language": pl.String()}).to_frame()
        if (stored := path.with_name(_MIXES)).is_file():
            mixes = pl.read_csv(stored.read_bytes(), infer_schema=False)
            mixes = mixes.select(pl.col("tokenizer", "language").str.strip_prefix("'"))
        sets.append(ResultSet(kind, name, load_results(path), mixes))
    return sets


def save_mixes(languages: dict[str, list[str]], folder: Path) -> None:
    rows = [(name, code) for name, codes in languages.items() for code in codes]
    table = pl.DataFrame(rows, {"tokenizer": str, "language": str}, orient="row")
    save_summary(table, folder / _MIXES, digits=0)
