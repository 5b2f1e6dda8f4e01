"""From counts to scores: rows of the results table, each with its sums by block."""

from collections.abc import Mapping

import polars as pl

from mutant_nb import results
from mutant_nb.errors import SettingError, check_name
from mutant_nb.metrics.blocks import written
from mutant_nb.metrics.bootstrap import USUAL, Bootstrap
from mutant_nb.metrics.catalogue import (
    RENYI_ORDER,
    built_in,
    described,
    own_signature,
    version_of,
)
from mutant_nb.metrics.counts import BOUNDARY_COLUMNS, ENTRIES, KEYS, TOKEN_COLUMNS, Counts, joined
from mutant_nb.metrics.definitions import measure
from mutant_nb.metrics.documents import TALLIES
from mutant_nb.metrics.evidence import Evidence
from mutant_nb.metrics.metric import Metric

_TABLES = [
    {"document", "seen", *TALLIES, "baseline_tokens", "english_tokens", "english_seen"},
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

    The rows are `described` too. A value that is not what its metric gives on these counts is kept
    and signed as edited, but has no interval and is not tested.
    """
    scores, keys = score(counts, dict(metrics), renyi_order), [*KEYS, "metric"]
    given = values.unique(keys, keep="first").select(*keys, given=pl.col("value").fill_nan(None))
    new, old = pl.col("given"), pl.col("value")
    edited = ~new.is_close(old).fill_null(new.eq_missing(old))
    scores = scores.join(given, keys, "left", maintain_order="left").with_columns(
        pl.when(~edited).then(pl.col("low", "high", "blocks")),
        signature=pl.when(edited).then(pl.col("signature") + "|edited:yes").otherwise("signature"),
        value="given",
    )
    return scores.drop("given")


def score(
    counts: Counts,
    metrics: dict[str, Metric] | None = None,
    renyi_order: float = RENYI_ORDER,
    bootstrap: Bootstrap = USUAL,
) -> pl.DataFrame:
    """What `language.ipynb` does with these counts, in one call."""
    check_metrics(metrics := metrics or built_in(renyi_order), counts)
    counted = (counts.documents, counts.tokens, counts.boundaries)
    try:
        values = pl.concat(measure(table, metrics) for table in counted)
    except pl.exceptions.PolarsError as error:
        raise SettingError(f"A metric does not give one number for a table: {error}") from None
    usual = built_in(renyi_order)
    own = {name: own_signature(metric, usual.get(name)) for name, metric in metrics.items()}
    settings = {"order": float(renyi_order), **vars(bootstrap)}
    evidence, rows, sums = Evidence(counts), [], []
    for source in counts.sources.rows(named=True):
        table = evidence.table(source)
        columns = {column.name for column in table if column.count() or column.is_empty()}
        columns -= set() if source["english"] else {"english_tokens"}
        of_tokens = set(counts.tokens.columns if source["kind"] == "text" else ())
        facts = {key: source[key] for key in (*KEYS, "flagged")} | {"n": table.height}
        facts["changed"] = table["changed"].sum() if "changed" in columns else None
        for name, metric in metrics.items():
            if not metric.columns <= columns and not metric.columns <= of_tokens:
                continue
            against = "baseline_tokens" in metric.columns
            figure = {
                "version": version_of(name, metric, source["language"]),
                "text": source["text"],
                "kept": source.get("kept"),
                "english": source["english"] if "english_tokens" in metric.columns else None,
                "model": source["model"],
                "vocabulary": "none" if source.get("has_vocabulary") is False else None,
                "baseline": source["baseline_model"] if against else None,
            }
            shared = [
                *(figure[key] for key in ("version", "text", "english", "baseline")),
                own[name],
            ]
            is_summed = metric.columns <= columns and metric.statistic is None
            key, found = evidence.sums(source, metric, shared) if is_summed else (None, None)
            row = {
                "metric": name,
                "baseline": source["baseline"] if against else None,
                "signature": results.signature(**figure, **settings | own[name]),
                "seen": evidence.seen(source, metric).sum(),
                "blocks": key,
            }
            rows.append(facts | row)
            sums.append(found)
    # Lost bytes on a list of identifiers may share their key with those on the code itself.
    first = pl.struct(*KEYS, "metric").is_first_distinct()
    scores = pl.DataFrame(rows, results.SCHEMA)
    scores = (
        scores.with_columns(written(scores["blocks"], sums))
        .filter(first)
        .update(values.filter(first).fill_nan(None), on=[*KEYS, "metric"])
    )
    return described(bootstrap.with_bounds(scores), metrics)
