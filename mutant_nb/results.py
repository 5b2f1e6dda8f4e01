"""The long results table: its schema, and saving and loading it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, cast

import polars as pl

from mutant_nb.errors import InputError, check_format
from mutant_nb.runtime.calls import F, public
from mutant_nb.runtime.delimited import GuardedTable, guarded, read_cells, typed, unguarded
from mutant_nb.runtime.files import PathLike, to_parquet, update_file
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.text import parse_parquet, refuse_pointer

FORMAT_VERSION = 2

SCHEMA = pl.Schema(
    {
        "tokenizer": pl.String(),
        "dataset": pl.String(),
        "language": pl.String(),
        "metric": pl.String(),
        "value": pl.Float64(),
        "low": pl.Float64(),
        "high": pl.Float64(),
        "n": pl.Int64(),
        "flagged": pl.Boolean(),
        "baseline": pl.String(),
        "seed": pl.Int64(),
        "step": pl.Int64(),
        "signature": pl.String(),
        "changed": pl.Int64(),
        "seen": pl.Int64(),
        "blocks": pl.String(),
    }
)
#: What verdicts rest on. Tables of format 1 lack these columns, and open with them empty.
EVIDENCE = ("changed", "seen", "blocks")
#: A tokenizer that was trained on more of a text gets no verdict and no rank there.
MOSTLY_SEEN = 0.9
TRAINED_ON_IT = (pl.col("seen") > MOSTLY_SEEN * pl.col("n")).fill_null(False)

KEY = ["tokenizer", "dataset", "language", "metric"]
#: The language of a row that pools all languages. It never enters a macro average.
OVERALL = "overall"
_NEVER_EMPTY = (*KEY, "signature")


def signature(**settings: object) -> str:
    """Everything that a figure depends on, as `key:value|key:value`."""
    return "|".join(f"{key}:{value}" for key, value in settings.items() if value is not None)


def read_signature(text: str) -> dict[str, str]:
    return dict(part.split(":", 1) for part in text.split("|") if ":" in part)


def signed(key: str) -> pl.Expr:
    """One entry of each row's signature."""
    return pl.col("signature").str.extract(rf"(?:^|\|){key}:([^|]*)")


#: The percentage of a gold list's entries that could be scored. It is null where all could.
KEPT = signed("kept").str.strip_suffix("%").cast(pl.Float64, strict=False)


def reads_table(
    columns: Iterable[str] = SCHEMA, source: str = "evaluate, sweep or load_results"
) -> Callable[[F], F]:
    """For a public function whose first argument is a table. Part of one will do if it works."""

    def decorate(function: F) -> F:
        first = next(iter(inspect.signature(function).parameters))

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            table = arguments[0] if arguments else keywords.get(first, pl.DataFrame())
            wanted = f"{function.__name__}() needs a Polars table as {source} gives it"
            if not isinstance(table, pl.DataFrame):
                kind = f"{type(table).__module__.partition('.')[0]}.{type(table).__name__}"
                raise InputError(f"{wanted}; got {kind.removeprefix('builtins.')}.")
            try:
                return function(*arguments, **keywords)
            except pl.exceptions.PolarsError:
                if not (missing := [name for name in columns if name not in table.columns]):
                    raise
            hint = " For a leaderboard, pass the results that it was made from."
            raise InputError(
                f"{wanted}, but this one has no column {', '.join(missing[:4])}."
                + hint * ("rank" in table.columns)
            )

        return public(cast(F, call))

    return decorate


def refuse_comparison(table: pl.DataFrame) -> None:
    """Its intervals are those of differences, and its macro average is no language."""
    if {"baseline_value", "winner"} <= set(table.columns):
        raise InputError(
            "This is a table from compare. Draw it with charts.differences, or pass the results "
            "of evaluate here."
        )


def with_evidence(table: pl.DataFrame) -> pl.DataFrame:
    absent = [name for name in EVIDENCE if name not in table.columns]
    return table.with_columns(pl.lit(None, SCHEMA[name]).alias(name) for name in absent)


def select_metric(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    rows = results.filter(pl.col("metric") == metric)
    if rows.is_empty():
        present = ", ".join(results["metric"].unique(maintain_order=True))
        raise InputError(f"These results hold no {metric!r}. They hold: {present}.")
    return rows


def final_values(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each language: a run's last step, and the mean over seeds."""
    if "seed" not in results.columns:  # a table from `compare`
        return results
    step = pl.col("step").fill_null(0)
    rows = results.filter(
        (pl.col("language") != OVERALL)
        | (pl.col("language") == OVERALL).all().over("dataset", "metric"),
        step == step.max().over(*KEY, "seed"),
    )
    if rows["seed"].is_null().all():
        return rows
    run = pl.col("signature").str.replace_all(r"\|(seed|hardware):[^|]*", "")
    single = pl.len() == 1
    return (
        with_evidence(rows.unique(maintain_order=True))
        .with_columns(run=pl.when(pl.col("seed").is_null()).then("signature").otherwise(run))
        .group_by(*KEY, "run", maintain_order=True)
        .agg(
            pl.col("value").mean(),
            pl.when(single).then(pl.col("low", "high", "seed", "blocks").first()),
            pl.col("flagged").any(),
            pl.col("n", "baseline", "step", "signature", "changed", "seen").first(),
        )
        .select(SCHEMA.names())
    )


def results_path(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: a results file must end in .csv or .parquet.")
    return Path(path).expanduser()


def to_csv(table: pl.DataFrame, digits: int | None = None, header: bool = True) -> str:
    return guarded(table).write_csv(float_precision=digits, include_header=header)


@reads_table()
def save_results(results: pl.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a results table, with its format version.

    It takes any other table too, but `load_results` opens only one with all the usual columns.

    Args:
        results: A results table, as `evaluate` gives it.
        path: A name that ends in `.csv` or `.parquet`. Earlier results there are replaced.
        overwrite: Also replace files that mutant-nb did not write, or that have changed.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.save_results(results, "results.csv")
    """
    save_summary(results, results_path(path), overwrite=overwrite)


def save_summary(
    table: pl.DataFrame, path: Path, digits: int | None = None, *, overwrite: bool = False
) -> None:
    """Write any table that accompanies results, under the same format version."""
    save_tables(path.parent, {path.name: table}, digits, overwrite=overwrite)


def save_tables(
    folder: Path,
    tables: Mapping[str, pl.DataFrame],
    digits: int | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write tables that belong together, all or none."""
    with writing(folder, "table", overwrite) as draft:
        for name, table in tables.items():
            write_table(draft / name, table, digits)


def write_table(path: Path, table: pl.DataFrame, digits: int | None = None) -> None:
    """Write into a draft."""
    table = table.with_columns(format_version=FORMAT_VERSION)
    is_parquet = path.suffix.lower() == ".parquet"
    update_file(path, to_parquet(table) if is_parquet else to_csv(table, digits))


def _check_filled(column: pl.Series) -> None:
    if empty := column.is_null().arg_true().to_list():
        raise ValueError(f"row {empty[0] + 1} has no {column.name}, so it is no whole result")


@public
def load_results(path: PathLike) -> pl.DataFrame:
    """Open a table that `save_results` wrote, even after a spreadsheet has saved it again.

    Args:
        path: A `.csv` or `.parquet` file.

    Returns:
        The results table.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.save_results(results, "results.parquet")
        >>> mn.load_results("results.parquet").equals(results)
        True
    """
    path = results_path(path)
    is_csv = path.suffix.lower() == ".csv"
    refuse_pointer(path)
    try:
        known = [*SCHEMA, "format_version"]
        table = read_cells(path, known) if is_csv else parse_parquet(path.read_bytes())
        # The version comes first: a newer table may have other columns.
        newest = 1
        if "format_version" in table.columns:
            versions = typed(table.select("format_version"), {"format_version": pl.Int64()})
            for version in versions.to_series().drop_nulls().unique().sort(descending=True):
                check_format(path, version, FORMAT_VERSION)
            _check_filled(versions["format_version"])
            newest = max(versions["format_version"], default=FORMAT_VERSION)
            table = table.drop("format_version")
        table = unguarded(table) if is_csv else table
        if newest == 1 and not set(EVIDENCE) <= set(table.columns):  # so any of them is the user's
            table = table.rename({name: f"{name} (yours)" for name in EVIDENCE}, strict=False)
        table = with_evidence(table)
        if missing := [name for name in SCHEMA if name not in table.columns]:
            raise ValueError(f"it lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}")
        table = typed(table, SCHEMA, infer_others=is_csv)
        for name in _NEVER_EMPTY:
            _check_filled(table[name])
        return GuardedTable(table.select(*SCHEMA, pl.exclude(*SCHEMA)))
    except InputError as error:
        raise InputError(str(error)) from None
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(
            f"{path}: cannot be opened as a results table: {cause}. "
            "Mend that, or give the file as mutant-nb wrote it. To open a leaderboard, a "
            "comparison or a choice of columns, use Polars."
        ) from None
