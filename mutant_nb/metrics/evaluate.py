"""`evaluate`: from counts to the rows of the results table, each with its sums by block."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, Mask
from mutant_nb.errors import InputError, check_name, notify
from mutant_nb.metrics.definitions import (
    MODEL_METRICS,
    RENYI_ORDER,
    Chosen,
    Metric,
    built_in,
    choose,
    described,
    measure,
    own_settings,
    version_of,
)
from mutant_nb.metrics.documents import TALLIES, Counters
from mutant_nb.metrics.intervals import (
    PASSAGES,
    USUAL,
    Bootstrap,
    Floats,
    sums_of_terms,
    terms_of,
    written,
)
from mutant_nb.metrics.tally import (
    BOUNDARY_COLUMNS,
    ENTRIES,
    KEYS,
    TOKEN_COLUMNS,
    Counts,
    Languages,
    Test,
    Tests,
    against,
    as_tests,
    columns_of,
    contestants,
    count_each,
    joined,
    warn_of_baseline,
)
from mutant_nb.results import KEY, MOSTLY_SEEN, SCHEMA, signed_with
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import running_on
from mutant_nb.runtime.tables import GuardedTable
from mutant_nb.tokenizer.tokenizer import Tokenizer

#: A row of `Counts.sources`: one tokenizer on one language of one test set.
Source = Mapping[str, Any]

#: The columns that `documents`, `tokens` and `boundaries` can have.
_TABLES = [
    {"document", "seen", *TALLIES, "baseline_tokens", "english_tokens", "english_seen"},
    TOKEN_COLUMNS,
    {*BOUNDARY_COLUMNS, *ENTRIES.values()},
]
_OF_BASELINE = {"baseline_tokens", "baseline_bits"}


@public
def evaluate(
    tokenizers: object,
    corpus: Tests,
    *,
    languages: Languages = None,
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
            those. "udhr" is built in, and "flores200" is fetched once.
        languages: Test only these. "flores200" also keeps its English where `premium` needs it.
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
    tests = as_tests(corpus, languages, not asked or needs_english(asked))
    with running_on(executor):
        scores = score_tests(loaded, tests, reference, asked, bootstrap, renyi_order)
    return GuardedTable(scores.select(SCHEMA.names()))


def needs_english(metrics: Mapping[str, Metric]) -> bool:
    return any("english_tokens" in metric.columns for metric in metrics.values())


def score_tests(
    tokenizers: Sequence[Tokenizer],
    tests: Sequence[Test],
    baseline: Tokenizer | None,
    asked: dict[str, Metric],
    bootstrap: Bootstrap,
    order: float = RENYI_ORDER,
    cached: bool = False,
) -> pl.DataFrame:
    contest = tokenizers, baseline
    return score_contests([contest], tests, asked, bootstrap, order, cached, warn=True)[0]


def score_contests(
    contests: Sequence[tuple[Sequence[Tokenizer], Tokenizer | None]],
    tests: Sequence[Test],
    asked: dict[str, Metric],
    bootstrap: Bootstrap,
    order: float = RENYI_ORDER,
    cached: bool = False,
    warn: bool = False,
) -> list[pl.DataFrame]:
    """The scores of each group of tokenizers against its baseline.

    Each tokenizer encodes the text once, and only one language's counts are in memory.
    """
    scored = [tokenizer for tokenizers, _ in contests for tokenizer in tokenizers]
    baselines = [baseline for _, baseline in contests if baseline]
    names = pl.col("tokenizer").cast(pl.Enum(list(dict.fromkeys(t.name for t in scored))))
    usable = metrics_for(tests, baselines, asked, order)
    _warn_of_vocabulary(scored, {name: m for found in usable for name, m in found.items()})
    tables: list[list[pl.DataFrame]] = [[] for _ in contests]
    for test, metrics in zip(tests, usable, strict=True):
        if not metrics:
            continue
        columns = set().union(*(metric.columns for metric in metrics.values()))
        everyone = scored + baselines * isinstance(test, Corpus)
        languages, sources = [], []
        for counted in count_each(everyone, test, columns, _counters(metrics), cached):
            counts = [joined(against(counted, *contest)) for contest in contests]
            languages.append([score(each, metrics, order, bootstrap) for each in counts])
            sources.append(counts[0].sources)
        if warn and "baseline_tokens" in columns:
            warn_of_baseline(pl.concat(sources))
        for found, scores in zip(tables, zip(*languages, strict=True), strict=True):
            found.append(pl.concat(scores).sort(names, "language", maintain_order=True))
    return [pl.concat(found).unique(KEY, keep="first", maintain_order=True) for found in tables]


def _counters(metrics: Mapping[str, Metric]) -> Counters:
    own = (metric.counters for metric in metrics.values() if isinstance(metric, Metric))
    return {column: counter for counters in own for column, counter in counters.items()}


def _warn_of_vocabulary(tokenizers: Sequence[Tokenizer], metrics: Mapping[str, Metric]) -> None:
    lacking = dict.fromkeys(t.name for t in tokenizers if not t.vocab_size)
    needing = [name for name, metric in metrics.items() if metric.columns <= TOKEN_COLUMNS]
    if lacking and needing:
        notify(
            f"These metrics need a vocabulary, so they are null for {', '.join(lacking)}: "
            f"{', '.join(needing)}."
        )


def metrics_for(
    tests: Sequence[Test], baseline: object, asked: dict[str, Metric], order: float = RENYI_ORDER
) -> list[dict[str, Metric]]:
    """For each test, those asked for that it can give; or else all that it can."""
    _check_metrics({name: m for name, m in asked.items() if m is not MODEL_METRICS.get(name)})
    chosen = []
    for test in tests:
        columns = columns_of(test, baseline).union(
            _counters(asked) if isinstance(test, Corpus) else ()
        )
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
            "and those of models come from mn.predictability and mn.lm."
        )
    return chosen


def _check_metrics(metrics: Mapping[str, Metric], counts: Counts | None = None) -> None:
    """Refuse a metric that no table of counts could ever give."""
    present = vars(counts or joined([])).values()
    tables = [{*usual, *table.columns} for usual, table in zip(_TABLES, present, strict=False)]
    tables[0] |= set() if counts else set(_counters(metrics))
    for name, metric in metrics.items():
        if not isinstance(metric, Metric) or not metric.columns or not metric.parts:
            raise InputError(f"{name} must be a Metric that reads a column of the counts.")
        if name in (*KEYS, "metric", "value"):
            raise InputError(f"{name} is a column of the results. Give the metric another name.")
        if not metric.counters.keys() <= tables[0]:
            raise InputError(
                f"{name} is a function of the text, which these counts do not hold. Pass it to "
                "evaluate or compare, or write it with the columns of the counts."
            )
        for column in metric.columns:
            check_name(f"column for {name}", column, sorted(set().union(*tables)))
        if not any(metric.columns <= table for table in tables):
            read = " and ".join(sorted(metric.columns))
            raise InputError(f"{name} reads {read}, which are in two tables. Keep it to one.")


def score(
    counts: Counts,
    metrics: dict[str, Metric] | None = None,
    renyi_order: float = RENYI_ORDER,
    bootstrap: Bootstrap = USUAL,
) -> pl.DataFrame:
    """What `language.ipynb` does with these counts, in one call."""
    metrics = metrics or built_in(renyi_order)
    counted = (counts.documents, counts.tokens, counts.boundaries)
    try:
        values = pl.concat(measure(table, metrics) for table in counted)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"A metric does not give one number for a table: {error}") from None
    return with_intervals(values, counts, metrics, renyi_order, bootstrap)


def with_intervals(
    values: pl.DataFrame,
    counts: Counts,
    metrics: Mapping[str, Metric],
    renyi_order: float = RENYI_ORDER,
    bootstrap: Bootstrap = USUAL,
) -> pl.DataFrame:
    """The `values` from `measure` as `described` results, with intervals, flags and signatures.

    A value that was changed since, or that these counts do not add up to, is kept and signed as
    edited, but has no interval and is not tested.
    """
    _check_metrics(metrics, counts)
    measured = "measured" if "measured" in values.columns else "value"
    figures = values.select(*KEY, "value", measured=measured).fill_nan(None)
    given = figures.rows_by_key(KEY)
    usual = built_in(renyi_order) | MODEL_METRICS
    own = {name: own_settings(metric, usual.get(name)) for name, metric in metrics.items()}
    options = {"order": float(renyi_order), **vars(bootstrap)}
    rows, sums = [], []
    for evidence in _evidence_in(counts):
        source = evidence.source
        for name, metric in metrics.items():
            if not evidence.gives(metric):
                continue
            value, first_value = given.get((*(source[k] for k in KEYS), name), [(None, None)])[0]
            settings = _settings(source, name, metric)
            terms = evidence.terms(metric)
            is_edited = value != first_value or not _adds_up_to(terms, value)
            key, by_block = None, None
            if terms is not None and not is_edited:
                figure = [settings[k] for k in ("version", "text", "english", "baseline")]
                figure += filter(None, [settings["training"]])
                key, by_block = evidence.sums(metric, terms, [*figure, own[name]])
            row = {
                "metric": name,
                "value": value,
                "baseline": settings["baseline"] and source["baseline"],
                "seen": evidence.seen(metric).sum(),
                "blocks": key,
            }
            edited = "yes" if is_edited else None
            facts = signed_with(**settings, **options, **own[name], edited=edited)
            rows.append(evidence.facts | row | facts)
            sums.append(by_block)
    scores = pl.DataFrame(rows, SCHEMA)
    # Lost bytes on a list of identifiers may share their key with those on the code itself.
    first = pl.struct(KEY).is_first_distinct()
    scores = scores.with_columns(written(scores["blocks"], sums)).filter(first)
    return described(bootstrap.with_bounds(scores), metrics)


def _settings(source: Source, name: str, metric: Metric) -> dict[str, object]:
    """What this metric's figure on this source depends on."""
    return {
        "version": version_of(name, metric, source["language"]),
        "text": source["text"],
        "kept": source.get("kept"),
        "english": source["english"] if "english_tokens" in metric.columns else None,
        "model": source["model"],
        "vocabulary": "none" if source.get("has_vocabulary") is False else None,
        "baseline": source["baseline_model"] if metric.columns & _OF_BASELINE else None,
        "training": source.get("training") if "bits" in metric.columns else None,
    }


def _adds_up_to(terms: Floats | None, value: float | None) -> bool:
    """Whether an interval from these terms would be that of this value."""
    if terms is None:
        return True
    above, below = [*terms.sum(1).tolist(), 1][:2]
    total = above / below if below > 0 else math.nan
    if value is None:
        return math.isnan(total)
    return math.isclose(value, total, rel_tol=1e-4, abs_tol=1e-6)  # Polars may sum in 32 bits


class _Evidence:
    """One source's rows of the counts, and which of them may decide a verdict."""

    def __init__(
        self,
        source: Source,
        rows: pl.DataFrame,
        passages: pl.DataFrame | None,
        token_columns: list[str],
        rivals: list["_Evidence"],
    ) -> None:
        """`rivals` holds every tokenizer's evidence on this text, with this one."""
        self.source, self._rows, self._passages, self._rivals = source, rows, passages, rivals
        self._token_columns = set(token_columns)
        self._columns = {column.name for column in rows if column.count() or column.is_empty()}
        if not source["english"]:
            self._columns.discard("english_tokens")
        self._seen, english_seen = (
            rows[name].to_numpy() > 0 if name in rows else np.zeros(len(rows), bool)
            for name in ("seen", "english_seen")
        )
        self._either_seen = self._seen | english_seen
        self.facts = {key: source.get(key) for key in (*KEYS, "flagged", "vocab_size")}
        self.facts["n"] = rows.height
        self.facts["changed"] = rows["changed"].sum() if "changed" in self._columns else None

    def gives(self, metric: Metric) -> bool:
        return metric.columns <= self._columns or metric.columns <= self._token_columns

    def seen(self, metric: Metric) -> Mask:
        """The rows in which this metric reads text that the tokenizer was trained on."""
        return self._either_seen if "english_tokens" in metric.columns else self._seen

    def terms(self, metric: Metric) -> Floats | None:
        """None unless the metric is a sum over these rows."""
        is_summed = metric.columns <= self._columns and metric.statistic is None
        return terms_of(self._rows, metric) if is_summed and self._rows.height else None

    def sums(
        self, metric: Metric, terms: Floats, figure: object
    ) -> tuple[str | None, Floats | None]:
        """The key of this `figure` on these rows, and its sums by block, if they can decide."""
        if _is_trained_on(self.seen(metric)):
            return None, None
        # What one tokenizer saw is left out for all, so that every two can be paired.
        masks = (rival.seen(metric) for rival in self._rivals)
        tested = [m for m in masks if len(m) == self._rows.height and not _is_trained_on(m)]
        kept, kind, passages = ~np.any(tested, 0), "", self._passages
        if passages is not None and metric.columns <= set(passages.columns):
            is_cut = passages["document"].max() == self._rows.height - 1
            by_passage = terms_of(passages, metric)
            # A count of tokens is the same over passages, and a mean over documents is not.
            if is_cut and np.allclose(by_passage.sum(1), terms.sum(1), 1e-3):
                terms, kept, kind = by_passage, kept[passages["document"]], PASSAGES
        return kind + digest(figure, kept.tobytes())[:8], sums_of_terms(terms, kept)


def _evidence_in(counts: Counts) -> list[_Evidence]:
    documents, boundaries, passages = (
        table.partition_by(KEYS, as_dict=True)
        for table in (counts.documents, counts.boundaries, counts.passages)
    )
    found: list[_Evidence] = []
    of_text: dict[tuple[str, ...], list[_Evidence]] = {}
    for source in counts.sources.rows(named=True):
        key = tuple(source[name] for name in KEYS)
        rivals = of_text.setdefault((source["dataset"], source["language"], source["kind"]), [])
        if source["kind"] == "text":
            rows = documents.get(key, counts.documents.clear())
            evidence = _Evidence(source, rows, passages.get(key), counts.tokens.columns, rivals)
        else:
            rows = boundaries.get(key, counts.boundaries.clear())
            evidence = _Evidence(source, rows, None, [], rivals)
        rivals.append(evidence)
        found.append(evidence)
    return found


def _is_trained_on(seen: Mask) -> bool:
    return bool(seen.sum() > MOSTLY_SEEN * len(seen))
