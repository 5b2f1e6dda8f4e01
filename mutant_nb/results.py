"""The long results table: its columns, reading it as an argument, and saving and loading it."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import polars as pl

from mutant_nb.errors import InputError, check_format
from mutant_nb.runtime.calls import F, public
from mutant_nb.runtime.delimited import read_cells, typed
from mutant_nb.runtime.files import PathLike, digest, to_parquet, update_file
from mutant_nb.runtime.outputs import writing
from mutant_nb.runtime.tables import GuardedTable, guarded, unguarded
from mutant_nb.runtime.text import parse_parquet, refuse_pointer

FORMAT_VERSION = 2

#: What was measured, and how. The `signature` names a figure, and programs read these columns.
FACTS: dict[str, pl.DataType] = {
    "text_hash": pl.String(),
    "fingerprint": pl.String(),  # of the tokenizer, or of the language model
    "conditions": pl.String(),  # a hash of the settings that rows must share to be ranked together
    "vocab_size": pl.Int64(),
    "has_vocabulary": pl.Boolean(),
    "kept": pl.Float64(),  # the percentage of a gold list's entries, if some could not be scored
    # Only a user's own metric has these.
    "own_title": pl.String(),
    "own_better": pl.String(),
    "own_counts_words": pl.Boolean(),
    # Only a figure from a language model has these.
    "preset": pl.String(),
    "hardware": pl.String(),
    "flops_of": pl.String(),  # the fingerprint of the tokenizer whose FLOPs every run spent
    "paired": pl.Boolean(),  # whether runs with one seed read the text in one order
}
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
        **FACTS,
    }
)
#: What verdicts and ranks rest on. Tables of format 1 lack these columns.
EVIDENCE = ("changed", "seen", "blocks", *FACTS)
KEY = ["tokenizer", "dataset", "language", "metric"]
#: The language of a row that pools all languages. It never enters a macro average.
OVERALL = "overall"
#: A tokenizer that was trained on more of a text gets no verdict and no rank there.
MOSTLY_SEEN = 0.9
TRAINED_ON_IT = (pl.col("seen") > MOSTLY_SEEN * pl.col("n")).fill_null(False)

_CONDITIONS = ("version", "english", "baseline", "order", "metric", "edited", "training", "context")
#: Format 1 may hold Llama 4, Llama 3 and Tekken without control tokens, as none can be loaded now.
_SIZES_OF_BARE_RANKS = {
    "0bafa3b033f01146": 200_000,
    "9158190b84d1e951": 128_000,
    "1dd9843b3984ae54": 130_072,
}


def signature(**settings: object) -> str:
    """Everything that a figure depends on, as `key:value|key:value`."""
    if title := settings.get("title"):
        settings["title"] = str(title).replace("%", "%25").replace("|", "%7C")
    return "|".join(f"{key}:{value}" for key, value in settings.items() if value is not None)


def signed_with(**settings: Any) -> dict[str, object]:
    """The `signature` and the `FACTS` of a figure that was measured with these settings."""
    given = {key: str(value) for key, value in settings.items() if value is not None}
    return {
        "signature": signature(**settings),
        "text_hash": given.get("text"),
        "fingerprint": given.get("model"),
        "conditions": digest([given.get(key) for key in _CONDITIONS]),
        "has_vocabulary": given.get("vocabulary") != "none",
        "kept": float(given["kept"].removesuffix("%")) if "kept" in given else None,
        "own_title": given.get("title"),
        "own_better": given.get("better"),
        "own_counts_words": "counts" in given,
        "preset": given.get("preset"),
        "hardware": given.get("hardware"),
        "flops_of": given.get("flops of"),
        "paired": "paired" in given,
    }


def signed(key: str) -> pl.Expr:
    """One entry of each row's signature, for what an older format stored nowhere else."""
    return pl.col("signature").str.extract(rf"(?:^|\|){key}:([^|]*)")


def migrated(table: pl.DataFrame) -> pl.DataFrame:
    """With all the columns of this format. Rows of format 1 get their facts from the signature."""
    is_signed = "signature" in table.columns
    absent = [n for n in EVIDENCE if n not in table.columns and (is_signed or n not in FACTS)]
    table = table.with_columns(pl.lit(None, SCHEMA[name]).alias(name) for name in absent)
    if not is_signed or not table["conditions"].has_nulls():
        return table
    older = table.filter(pl.col("conditions").is_null())["signature"].drop_nulls().unique()
    facts = pl.DataFrame(list(map(_facts_in, older)), {"signature": pl.String(), **FACTS})
    found = table.select("signature").join(facts, "signature", "left", maintain_order="left")
    return table.with_columns(pl.coalesce(name, found[name]) for name in FACTS)


def _facts_in(text: str) -> dict[str, object]:
    settings = dict(part.split(":", 1) for part in text.split("|") if ":" in part)
    if "title" in settings:
        settings["title"] = unquote(settings["title"])
    if not re.fullmatch(r"\d+(\.\d+)?%", settings.get("kept", "")):
        settings.pop("kept", None)
    size = _SIZES_OF_BARE_RANKS.get(settings.get("model", ""))
    return signed_with(**settings) | {"signature": text, "vocab_size": size}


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


def select_metric(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    rows = results.filter(pl.col("metric") == metric)
    if results.is_empty():
        raise InputError(
            "This table has no rows. If you filtered it, check the values that you asked for: "
            "a language is a code there, such as 'hin_Deva'."
        )
    if rows.is_empty():
        present = ", ".join(results["metric"].unique(maintain_order=True))
        raise InputError(f"These results hold no {metric!r}. They hold: {present}.")
    return rows


def final_values(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each language: a run's last step, and the mean over seeds."""
    if "seed" not in results.columns:  # a table from `compare`
        return results
    step = pl.col("step").fill_null(0)
    rows = migrated(results).filter(
        (pl.col("language") != OVERALL)
        | (pl.col("language") == OVERALL).all().over("dataset", "metric"),
        step == step.max().over(*KEY, "seed"),
    )
    if rows["seed"].is_null().all():
        return rows
    # Rows are of one experiment if their signatures differ only in the seed and the machine.
    run = pl.col("signature").str.replace_all(r"\|(seed|hardware):[^|]*", "")
    single = pl.len() == 1
    return (
        rows.unique(maintain_order=True)
        .with_columns(run=pl.when(pl.col("seed").is_null()).then("signature").otherwise(run))
        .group_by(*KEY, "run", maintain_order=True)
        .agg(
            pl.col("value").mean(),
            pl.when(single).then(pl.col("low", "high", "seed", "blocks").first()),
            pl.col("flagged").any(),
            pl.col("n", "baseline", "step", "signature", "changed", "seen", *FACTS).first(),
        )
        .select(SCHEMA.names())
    )


def results_path(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: a results file must end in .csv or .parquet.")
    return Path(path).expanduser()


def to_csv(table: pl.DataFrame, digits: int | None = None) -> str:
    return guarded(table).write_csv(float_precision=digits)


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
    refuse_pointer(path)
    try:
        return GuardedTable(_read_results(path))
    except InputError:  # a ValueError too, but one that already gives its fix
        raise
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(
            f"{path}: cannot be opened as a results table: {cause}. "
            "Fix that, or give the file as mutant-nb wrote it. To open a leaderboard, a "
            "comparison or a choice of columns, use Polars."
        ) from None


def _read_results(path: Path) -> pl.DataFrame:
    is_csv = path.suffix.lower() == ".csv"
    known = [*SCHEMA, "format_version"]
    table = read_cells(path, known) if is_csv else parse_parquet(path.read_bytes())
    version = _checked_version(path, table)  # first, since a newer table may have other columns
    table = table.drop("format_version", strict=False)
    if is_csv:  # R writes NA for missing text too
        table = unguarded(table)
        table = table.with_columns(pl.col(FACTS.keys() & table.columns).replace("NA", None))
    if version == 1 and not {"changed", "seen", "blocks"} <= set(table.columns):
        table = table.rename({name: f"{name} (yours)" for name in _users_columns(table)})
    absent = [name for name in SCHEMA if name not in table.columns]
    if missing := [name for name in absent if name not in EVIDENCE]:
        raise ValueError(f"it lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}")
    table = table.with_columns(pl.lit(None, SCHEMA[name]).alias(name) for name in absent)
    table = typed(table, SCHEMA, infer_others=is_csv)
    for name in (*KEY, "signature"):
        _check_filled(table[name])
    return (migrated(table) if absent else table).select(*SCHEMA, pl.exclude(*SCHEMA))


def _checked_version(path: Path, table: pl.DataFrame) -> int:
    """The newest format of any row. A table with no version is of the first."""
    if "format_version" not in table.columns:
        return 1
    [versions] = typed(table.select("format_version"), {"format_version": pl.Int64()})
    for version in versions.drop_nulls().unique().sort(descending=True):
        check_format(path, version, FORMAT_VERSION)
    _check_filled(versions)
    return max(versions, default=FORMAT_VERSION)


def _users_columns(table: pl.DataFrame) -> list[str]:
    """Those of a table of format 1 that have a later column's name. A sweep wrote `vocab_size`."""
    names = [name for name in EVIDENCE if name in table.columns]
    if "vocab_size" in names:
        with suppress(ValueError, pl.exceptions.PolarsError):
            typed(table.select("vocab_size"), {"vocab_size": pl.Int64()})
            names.remove("vocab_size")
    return names


def _check_filled(column: pl.Series) -> None:
    if empty := column.is_null().arg_true().to_list():
        raise ValueError(f"row {empty[0] + 1} has no {column.name}, so it is no whole result")
