"""The metrics by name: ours, the models', and a user's own, which its signature describes."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf
from urllib.parse import quote, unquote

import polars as pl

from mutant_nb.corpus.languages import language_name
from mutant_nb.corpus.scripts import unit_of
from mutant_nb.errors import InputError, check_name
from mutant_nb.metrics import definitions
from mutant_nb.metrics.metric import Metric
from mutant_nb.results import read_signature, with_evidence
from mutant_nb.runtime.files import digest

RENYI_ORDER = definitions.renyi_order
MAX_UNKNOWN_RATE = 0.01  # above it, a result is flagged and not ranked

Chosen = Iterable[str | Mapping[str, Metric]] | Mapping[str, Metric]

# Programs rely on the order of the rows of a results table.
_ORDER = """tokens fertility bytes_per_token nsl nsl_per_line premium word_split_rate
continued_word_rate renyi_efficiency gini active_fraction morph_f1 morph_precision morph_recall
identifier_f1 identifier_precision identifier_recall unknown_rate round_trip_rate
exact_round_trip_rate""".split()
_bytes, _seconds, _each = pl.col("bytes"), pl.col("seconds"), pl.lit(1)

#: Those that `mn.lm` measures.
MODEL_METRICS = {
    "bpb": Metric("Bits per byte", "lower", pl.col("bits"), _bytes),
    "train_bpb": Metric("Bits per byte in training", "lower"),
    "train_flops": Metric("FLOPs in training", "lower"),
    "equivalent_steps": Metric("GPT-2-equivalent steps", "higher"),
    "accuracy": Metric("Accuracy", "higher", pl.col("correct"), _each),
    "accuracy_norm": Metric(
        "Accuracy, by likelihood per byte", "higher", pl.col("correct_norm"), _each
    ),
    "first_token_ms": Metric(
        "Milliseconds to the first token", "lower", pl.col("first_token_ms"), _each
    ),
    "tokens_per_second": Metric("Output tokens a second", "higher", pl.col("tokens"), _seconds),
    "bytes_per_second": Metric("Output bytes a second", "higher", _bytes, _seconds),
    "glitch_tokens": Metric("Glitch tokens in the tail", "lower"),
}


def built_in(renyi_order: float = RENYI_ORDER) -> dict[str, Metric]:
    """The metrics of text and of gold lists."""
    if not isinstance(renyi_order, int | float) or not 0 <= renyi_order < inf:
        raise InputError(f"renyi_order must be 0 or more; got {renyi_order!r}.")
    metrics = dict.fromkeys(_ORDER) | definitions.metrics
    statistic = definitions.renyi_efficiency(renyi_order)
    renyi = replace(definitions.metrics["renyi_efficiency"], statistic=statistic)
    return {name: m for name, m in metrics.items() if m} | {"renyi_efficiency": renyi}


METRICS = built_in() | MODEL_METRICS


def choose(metrics: Chosen | None, renyi_order: float = RENYI_ORDER) -> dict[str, Metric]:
    """From names, `{name: Metric}`, or a list of both. Empty if nothing was asked for."""
    known, chosen = built_in(renyi_order) | MODEL_METRICS, {}
    for item in [metrics] if isinstance(metrics, str | Mapping | Metric) else metrics or ():
        for name, own in item.items() if isinstance(item, Mapping) else [(item, None)]:
            if not isinstance(name, str) or (own is not None and not isinstance(own, Metric)):
                raise InputError(
                    "Give a metric of your own with its name, as in {name: mn.Metric(...)}."
                )
            if own is None:
                check_name("metric", name, known)
            chosen[name] = own or known[name]
    return chosen


def version_of(name: str, metric: Metric, language: str) -> int:
    """Raise it where a figure's meaning changes, so that old and new ones are told apart."""
    has_own_words = unit_of(language) or language.endswith("_Ethi")
    return 2 if name == "round_trip_rate" or (metric.counts_words and has_own_words) else 1


def own_signature(metric: Metric, usual: Metric | None) -> dict[str, str | None]:
    """What a signature must add if this is not the usual metric of its name."""
    if metric is usual or (usual and _identity(metric) == _identity(usual)):
        return {}
    return {
        "metric": digest(_identity(metric)),
        "title": metric.title.replace("%", "%25").replace("|", quote("|")),
        "better": metric.better,
        "counts": "words" if metric.counts_words else None,
    }


def _identity(metric: Metric) -> list[str]:
    parts = [metric.title, metric.better, metric.formula]
    with contextlib.suppress(Exception):  # a Python function in an expression has no JSON
        parts += [part.meta.serialize(format="json") for part in metric.parts]
    return parts


def metric_of(results: pl.DataFrame, name: str) -> Metric:
    """The metric that this name stands for in these results."""
    found = results.filter(metric=name).get_column("signature", default=pl.Series([]))
    if "title" in (entries := read_signature(next(iter(found), None) or "")):
        better = entries.get("better")
        return Metric(unquote(entries["title"]), better, needs=entries.get("counts"))  # type: ignore[arg-type]
    check_name("metric", name, dict.fromkeys([*METRICS, *results["metric"].unique()]))
    return METRICS.get(name) or Metric(name, "lower")


def described(results: pl.DataFrame, metrics: Mapping[str, Metric] | None = None) -> pl.DataFrame:
    """Add each row's `title`, `better`, `formula`, `unit` and `language_name`.

    In a script without spaces, a metric of words counts characters or syllables, and says so.
    """
    known = {n: (metrics or {}).get(n) or metric_of(results, n) for n in results["metric"].unique()}
    codes, metric = results["language"].unique().to_list(), pl.col("metric")

    def looked_up(field: str) -> pl.Expr:
        found = {name: getattr(entry, field) for name, entry in known.items()}
        return metric.replace_strict(found, return_dtype=pl.String)

    of_words = metric.is_in([name for name in known if known[name].counts_words])
    units = pl.col("language").replace_strict(
        {c: unit_of(c) for c in codes}, return_dtype=pl.String
    )
    unit = pl.when(of_words).then(units).otherwise(pl.lit(""))
    title = looked_up("title")  # Charts tell metrics apart by it.
    title = pl.when(metric.n_unique().over(title) > 1).then(title + ", " + metric).otherwise(title)
    titles = pl.when(unit == "").then(title)
    for name in ("character", "syllable"):
        reworded = title.str.replace_many(["word", "Word"], [name, name.title()])
        reworded = pl.when(reworded == title).then(title + f", by {name}").otherwise(reworded)
        titles = titles.when(unit == name).then(reworded)  # type: ignore[assignment]
    return with_evidence(results).with_columns(
        title=titles,
        better=looked_up("better"),
        formula=looked_up("formula"),
        unit=unit,
        language_name=pl.col("language").replace({code: language_name(code) for code in codes}),
    )
