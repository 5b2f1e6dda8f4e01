"""From counts to scores: rows of the results table, each with its resampled values."""

from collections.abc import Mapping

import polars as pl

from mutant_nb import results
from mutant_nb.errors import SettingError, check_name
from mutant_nb.metrics.averages import bounds
from mutant_nb.metrics.bootstrap import Bootstrap
from mutant_nb.metrics.catalogue import (
    DEFINITIONS_VERSION,
    RENYI_ORDER,
    built_in,
    described,
    own_signature,
)
from mutant_nb.metrics.counts import BOUNDARY_COLUMNS, ENTRIES, KEYS, TOKEN_COLUMNS, Counts, joined
from mutant_nb.metrics.definitions import measure
from mutant_nb.metrics.documents import TALLIES
from mutant_nb.metrics.metric import Metric

RESAMPLED = pl.List(pl.Float64)
_TABLES = [
    {"document", *TALLIES, "baseline_tokens", "english_tokens"},
    TOKEN_COLUMNS,
    {*BOUNDARY_COLUMNS, *ENTRIES.values()},
]


def check_metrics(metrics: Mapping[str, Metric], counts: Counts | None = None) -> None:
    """Refuse a metric that no table of counts could ever give."""
    present = vars(counts or joined([])).values()
    tables = [{*usual, *table.columns} for usual, table in zip(_TABLES, present, strict=False)]
    for name, metric in metrics.items():
        if not isinstance(metric, Metric) or not metric.columns or not metric.parts:
            raise SettingError(f"{name} must be a Metric that reads a column of the counts.")
        if name in (*KEYS, "metric", "value"):
            raise SettingError(f"{name} is a column of the results. Give the metric another name.")
        for column in metric.columns:
            check_name(f"column for {name}", column, sorted(set().union(*tables)))
        if not any(metric.columns <= table for table in tables):
            read = " and ".join(sorted(metric.columns))
            raise SettingError(f"{name} reads {read}, which are in two tables. Keep it to one.")


def with_intervals(
    values: pl.DataFrame,
    counts: Counts,
    metrics: Mapping[str, Metric],
    renyi_order: float = RENYI_ORDER,
) -> pl.DataFrame:
    """The `values` of these metrics as results: with intervals, flags and signatures.

    `resampled` holds each metric on each resample of the documents. Every tokenizer gets the same
    resamples, which is what pairs them. The rows are `described` too. A value that is not what its
    metric gives on these counts is kept and signed as edited, but has no interval.
    """
    scores, keys = score(counts, dict(metrics), renyi_order), [*KEYS, "metric"]
    given = values.unique(keys, keep="first").select(*keys, given=pl.col("value").fill_nan(None))
    new, old = pl.col("given"), pl.col("value")
    edited = ~new.is_close(old).fill_null(new.eq_missing(old))
    scores = scores.join(given, keys, "left", maintain_order="left").with_columns(
        pl.when(~edited).then(pl.col("low", "high", "resampled")),
        signature=pl.when(edited).then(pl.col("signature") + "|edited:yes").otherwise("signature"),
        value="given",
    )
    return scores.drop("given")


def score(
    counts: Counts,
    metrics: dict[str, Metric] | None = None,
    renyi_order: float = RENYI_ORDER,
    resamples: int = 1000,
    seed: int = 0,
) -> pl.DataFrame:
    """What `language.ipynb` does with these counts, in one call."""
    check_metrics(metrics := metrics or built_in(renyi_order), counts)
    counted = (counts.documents, counts.tokens, counts.boundaries)
    try:
        values = pl.concat(measure(table, metrics) for table in counted)
    except pl.exceptions.PolarsError as error:
        raise SettingError(f"A metric does not give one number for a table: {error}") from None
    usual, bootstrap = built_in(renyi_order), Bootstrap(resamples, seed)
    own = {name: own_signature(metric, usual.get(name)) for name, metric in metrics.items()}
    settings = {"order": float(renyi_order), "resamples": resamples, "seed": seed}
    tables = [counts.documents, counts.boundaries]
    parts = [table.partition_by(KEYS, as_dict=True) for table in tables]
    rows, drawn = [], []
    for source in counts.sources.rows(named=True):
        is_gold, keys = source["kind"] != "text", {key: source[key] for key in KEYS}
        table = parts[is_gold].get(tuple(keys.values()), tables[is_gold].clear())
        columns = {column.name for column in table if column.count() or column.is_empty()}
        columns -= set() if source["english"] else {"english_tokens"}
        found = {name: metric for name, metric in metrics.items() if metric.columns <= columns}
        replicates = bootstrap.replicates(table, found, source["stream"])
        for name, metric in metrics.items():
            if name in found or (not is_gold and metric.columns <= set(counts.tokens.columns)):
                against = "baseline_tokens" in metric.columns
                signature = results.signature(
                    version=DEFINITIONS_VERSION,
                    text=source["text"],
                    english=source["english"] if "english_tokens" in metric.columns else None,
                    model=source["model"],
                    baseline=source["baseline_model"] if against else None,
                    **settings | own[name],
                )
                facts = {"metric": name, "n": table.height, "flagged": source["flagged"]}
                baseline = source["baseline"] if against else None
                rows.append(keys | facts | {"baseline": baseline, "signature": signature})
                drawn.append(pl.Series(replicates[name]) if name in replicates else None)
    # Lost bytes on a list of identifiers may share their key with those on the code itself.
    first = pl.struct(*KEYS, "metric").is_first_distinct()
    scores = (
        pl.DataFrame(rows, results.SCHEMA)
        .with_columns(resampled=pl.Series(drawn, dtype=RESAMPLED))
        .filter(first)
        .update(values.filter(first).fill_nan(None), on=[*KEYS, "metric"])
    )
    return described(with_bounds(scores), metrics)


def with_bounds(scores: pl.DataFrame) -> pl.DataFrame:
    """One document is the same in every resample, so it gives no interval."""
    return scores.with_columns(**bounds(pl.when(pl.col("n") > 1).then("resampled")))
