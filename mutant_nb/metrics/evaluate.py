"""`evaluate`: tokenizers and text in, the long results table out."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import groupby

import polars as pl

from mutant_nb import results
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.errors import SettingError
from mutant_nb.metrics.bootstrap import Bootstrap
from mutant_nb.metrics.catalogue import MODEL_METRICS, RENYI_ORDER, Chosen, built_in, choose
from mutant_nb.metrics.costs import VOCAB_SIZES
from mutant_nb.metrics.counts import (
    Test,
    Tests,
    as_tests,
    columns_of,
    contestants,
    count_each,
    joined,
    warn_of_baseline,
)
from mutant_nb.metrics.metric import Metric
from mutant_nb.metrics.scoring import check_metrics, score
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.formulas import GuardedTable
from mutant_nb.runtime.parallel import running_on
from mutant_nb.tokenizer.tokenizer import Tokenizer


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
            raise SettingError(f"{name} needs a baseline. Pass baseline= (--baseline).")
        known = dict.fromkeys(key for found in metrics_for(tests, baseline, {}) for key in found)
        raise SettingError(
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
