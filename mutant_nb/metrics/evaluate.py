"""`evaluate`: tokenizers and text in, the long results table out."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from mutant_nb import results
from mutant_nb.corpus.corpus import Corpus, Mask
from mutant_nb.errors import InputError, check_name
from mutant_nb.metrics.catalogue import (
    MODEL_METRICS,
    RENYI_ORDER,
    Chosen,
    built_in,
    choose,
    described,
    own_signature,
    version_of,
)
from mutant_nb.metrics.costs import VOCAB_SIZES
from mutant_nb.metrics.definitions import measure
from mutant_nb.metrics.documents import TALLIES
from mutant_nb.metrics.intervals import PASSAGES, USUAL, Bootstrap, Floats, block_sums, written
from mutant_nb.metrics.metric import Metric
from mutant_nb.metrics.tally import (
    BOUNDARY_COLUMNS,
    ENTRIES,
    KEYS,
    TOKEN_COLUMNS,
    Counts,
    Test,
    Tests,
    as_tests,
    columns_of,
    contestants,
    count_each,
    joined,
    warn_of_baseline,
)
from mutant_nb.results import MOSTLY_SEEN
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.delimited import GuardedTable
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import running_on
from mutant_nb.tokenizer.tokenizer import Tokenizer

# Which rows of the counts may decide a verdict: passages or documents, and none trained on.


Source = Mapping[str, Any]  # a row of `Counts.sources`


class Evidence:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._parts = {
            name: getattr(counts, name).partition_by(KEYS, as_dict=True)
            for name in ("documents", "boundaries", "passages")
        }
        self._seen: dict[object, dict[str, Mask]] = {}

    def table(self, source: Source) -> pl.DataFrame:
        key = tuple(source[key] for key in KEYS)
        name = "documents" if source["kind"] == "text" else "boundaries"
        found: pl.DataFrame | None = self._parts[name].get(key)
        return getattr(self._counts, name).clear() if found is None else found

    def seen(self, source: Source, metric: Metric) -> Mask:
        """The rows in which this metric reads text that the tokenizer was trained on."""
        return self._masks(source, "english_tokens" in metric.columns)[source["tokenizer"]]

    def sums(
        self, source: Source, metric: Metric, figure: object
    ) -> tuple[str | None, Floats | None]:
        """The key of this `figure` on these rows, and `block_sums`, unless they decide nothing."""
        rows, masks = self.table(source), self._masks(source, "english_tokens" in metric.columns)
        if rows.is_empty() or _is_trained_on(masks[source["tokenizer"]]):
            return None, None
        # What one tokenizer saw is left out for all, so that every two can be paired.
        tested = [m for m in masks.values() if len(m) == rows.height and not _is_trained_on(m)]
        kept = ~np.any(tested, 0)
        passages, kind = self._parts["passages"].get(tuple(source[key] for key in KEYS)), ""
        if source["kind"] == "text" and passages is not None and _adds_up(metric, rows, passages):
            rows, kept, kind = passages, kept[passages["document"]], PASSAGES
        return kind + digest(figure, kept.tobytes())[:8], block_sums(rows, metric, kept)

    def _masks(self, source: Source, with_english: bool) -> dict[str, Mask]:
        """What each tokenizer saw of this source's text."""
        text = {key: source[key] for key in ("dataset", "language", "kind")}
        if (key := (*text.values(), with_english)) not in self._seen:
            self._seen[key] = {}
            for other in self._counts.sources.filter(**text).rows(named=True):
                table = self.table(other)
                names = {"seen", "english_seen" if with_english else "seen"} & set(table.columns)
                marks = [np.zeros(table.height), *(table[name].to_numpy() for name in names)]
                self._seen[key][other["tokenizer"]] = np.nansum(marks, 0) > 0
        return self._seen[key]


def _is_trained_on(seen: Mask) -> bool:
    return bool(seen.sum() > MOSTLY_SEEN * len(seen))


def _adds_up(metric: Metric, documents: pl.DataFrame, passages: pl.DataFrame) -> bool:
    """A count of tokens is the same over passages, and a mean over documents is not."""
    is_cut = passages["document"].max() == documents.height - 1
    if not is_cut or not metric.columns <= set(passages.columns):
        return False
    sums = [term.sum().alias(str(n)) for n, term in enumerate(metric.terms)]
    return np.allclose(passages.select(sums).to_numpy(), documents.select(sums).to_numpy(), 1e-3)


# From counts to scores: rows of the results table, each with its sums by block.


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
            raise InputError(f"{name} must be a Metric that reads a column of the counts.")
        if name in (*KEYS, "metric", "value"):
            raise InputError(f"{name} is a column of the results. Give the metric another name.")
        for column in metric.columns:
            check_name(f"column for {name}", column, sorted(set().union(*tables)))
        if not any(metric.columns <= table for table in tables):
            read = " and ".join(sorted(metric.columns))
            raise InputError(f"{name} reads {read}, which are in two tables. Keep it to one.")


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
        raise InputError(f"A metric does not give one number for a table: {error}") from None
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


@public
def evaluate(
    tokenizers: object,
    corpus: Tests,
    *,
    baseline: object = None,
    metrics: Chosen | None = None,
    resamples: int = 1000,
    seed: int = 0,
    renyi_order: float = RENYI_ORDER,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Score tokenizers on each language of a test set.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        corpus: The test text, as `read_corpus` takes it; or a `Gold` list of words; or a list of
            those.
        baseline: A tokenizer to measure `nsl` and `nsl_per_line` against.
        metrics: The names of the metrics, such as "fertility"; `{name: Metric}` for your own; or a
            list of both. The default is all that apply.
        resamples: How often the documents are resampled for the intervals. With 0 there are none.
        seed: The seed of that resampling.
        renyi_order: The order of the entropy in `renyi_efficiency`.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.

    Returns:
        The results table, with a row for each `tokenizer`, `dataset`, `language` and `metric`.
        `low` and `high` bound a 95% interval for its `value`, where there is text enough for one.
        `flagged` marks a tokenizer that loses over 1% of that text.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> results.filter(metric="fertility").select("tokenizer", "language", "value")
    """
    asked, bootstrap = choose(metrics, renyi_order), Bootstrap(resamples, seed)
    loaded, reference = contestants(tokenizers, baseline)
    with running_on(executor):
        scores = score_tests(loaded, as_tests(corpus), reference, asked, bootstrap, renyi_order)
    return GuardedTable(scores.select(results.SCHEMA.names()))


def metrics_for(
    tests: Sequence[Test], baseline: object, asked: dict[str, Metric], order: float = RENYI_ORDER
) -> list[dict[str, Metric]]:
    """For each test, those asked for that it can give; or else all that it can."""
    check_metrics({name: m for name, m in asked.items() if m is not MODEL_METRICS.get(name)})
    chosen = []
    for test in tests:
        columns = columns_of(test, baseline)
        # Alone, a corpus is taken as aligned if premium is asked for, and checked for that.
        columns |= (
            {"english_tokens"} if asked and tests == [test] and isinstance(test, Corpus) else set()
        )
        usable = (asked or built_in(order)).items()
        chosen.append({name: m for name, m in usable if m.parts and m.columns <= columns})
    for name in (name for name in asked if not any(name in found for found in chosen)):
        if "baseline_tokens" in asked[name].columns and not baseline:
            raise InputError(f"{name} needs a baseline. Pass baseline= (--baseline).")
        known = dict.fromkeys(key for found in metrics_for(tests, baseline, {}) for key in found)
        raise InputError(
            f"{name} is not measured on {', '.join(test.name for test in tests)}, which has: "
            f"{', '.join(known)}. Boundary metrics need read_morphology or mine_identifiers, "
            "and those of models come from mn.lm."
        )
    return chosen


def score_tests(
    tokenizers: Sequence[Tokenizer],
    tests: Sequence[Test],
    baseline: Tokenizer | None,
    asked: dict[str, Metric],
    bootstrap: Bootstrap,
    order: float = RENYI_ORDER,
    cached: bool = False,
    warn: bool = True,
) -> pl.DataFrame:
    """Scores, a language at a time, so that only one language's counts are in memory."""
    names = pl.col("tokenizer").cast(pl.Enum(list(dict.fromkeys(t.name for t in tokenizers))))
    tables = []
    VOCAB_SIZES.update((t.fingerprint, t.vocab_size) for t in tokenizers)
    for test, metrics in zip(tests, metrics_for(tests, baseline, asked, order), strict=True):
        if not metrics:
            continue
        columns = set().union(*(metric.columns for metric in metrics.values()))
        parts = count_each(tokenizers, test, baseline, columns, cached)
        scores, sources = [], []
        for _, group in groupby(parts, lambda part: part["sources"]["language"][0]):
            counts = joined(group)
            scores.append(score(counts, metrics, order, bootstrap))
            sources.append(counts.sources)
        if warn and "baseline_tokens" in columns:
            warn_of_baseline(pl.concat(sources))
        tables.append(pl.concat(scores).sort(names, "language", maintain_order=True))
    return pl.concat(tables).unique(results.KEY, keep="first", maintain_order=True)
