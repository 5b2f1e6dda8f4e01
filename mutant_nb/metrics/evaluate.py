"""`evaluate`: tokenizers and text in, the long results table out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import polars as pl

from mutant_nb import results
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import SettingError, TokenizerError, check_name, notify
from mutant_nb.metrics import formulas
from mutant_nb.metrics.bootstrap import Bootstrap, interval
from mutant_nb.metrics.boundaries import gold_samples
from mutant_nb.metrics.formulas import BOUNDARY_METRICS, METRICS, RENYI_ORDER, TEXT_METRICS
from mutant_nb.metrics.sample import Sample, Tally, take_samples, warn_of_overlap
from mutant_nb.metrics.tally import tally
from mutant_nb.parallel import running_on
from mutant_nb.tokenizer.load import distinct_names, load, load_all, one_or_many
from mutant_nb.tokenizer.tokenizer import Tokenizer

# Raise it when a metric's meaning changes, so that old and new figures are told apart.
DEFINITIONS_VERSION = 1


@dataclass(frozen=True)
class Scoring:
    metrics: Sequence[str] | None = None
    bootstrap: Bootstrap = field(default_factory=Bootstrap)
    renyi_order: float = RENYI_ORDER

    def __post_init__(self) -> None:
        for name in self.metrics or ():
            check_name("metric", name, METRICS)
        if not isinstance(self.renyi_order, int | float) or not 0 <= self.renyi_order < math.inf:
            raise SettingError(f"renyi_order must be 0 or more; got {self.renyi_order!r}.")

    def chosen(self, corpus: Corpus | Gold, has_baseline: bool) -> list[str]:
        """The metrics asked for, or else all that this text and baseline allow."""
        known = BOUNDARY_METRICS[corpus.kind] if isinstance(corpus, Gold) else TEXT_METRICS
        if foreign := [name for name in self.metrics or () if name not in known]:
            raise SettingError(
                f"{foreign[0]} is not measured on {corpus.name}, which has: {', '.join(known)}. "
                "Boundary metrics need read_morphology or mine_identifiers, and those of models "
                "come from mn.lm."
            )
        lacking = [] if has_baseline else ["baseline_tokens"]
        if self.metrics:
            if impossible := [name for name in self.metrics if METRICS[name].needs in lacking]:
                raise SettingError(
                    f"{impossible[0]} needs a baseline. Pass baseline= (--baseline)."
                )
            return list(dict.fromkeys(self.metrics))
        if isinstance(corpus, Corpus) and not (corpus.parallel and ENGLISH in corpus.languages):
            lacking.append("english_tokens")
        return [name for name, metric in known.items() if metric.needs not in lacking]

    def signature(self, metric: str, sample: Sample, baseline: Sample | None) -> str:
        return results.signature(
            version=DEFINITIONS_VERSION,
            text=sample.text_hash,
            english=sample.english_hash if metric == "premium" else None,
            model=sample.tokenizer.fingerprint,
            baseline=baseline and baseline.tokenizer.fingerprint,
            order=float(self.renyi_order),
            resamples=self.bootstrap.resamples,
            seed=self.bootstrap.seed,
        )


def metric_names(metrics: Iterable[str] | None) -> list[str] | None:
    return None if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)


def evaluate(
    tokenizers: object,
    corpus: Source | Gold,
    *,
    baseline: object = None,
    metrics: Iterable[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    renyi_order: float = RENYI_ORDER,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Score tokenizers, or anything that `load` takes, on each language of a corpus or gold list.

    `low` and `high` bound a 95% bootstrap interval over documents. `flagged` marks a result that
    loses over 1% of the text. `baseline` adds `nsl` and `nsl_per_line`. `executor` encodes
    the text; the default is this machine's threads.
    """
    scoring = Scoring(metric_names(metrics), Bootstrap(resamples, seed), renyi_order)
    loaded, reference = contestants(tokenizers, baseline)
    with running_on(executor):
        return score(loaded, as_test(corpus), reference, scoring)


def contestants(tokenizers: object, baseline: object) -> tuple[list[Tokenizer], Tokenizer | None]:
    """Load one tokenizer or several, and the baseline, which may be one of them by name."""
    loaded = load_all(one_or_many(tokenizers))
    if not loaded:
        raise TokenizerError("No tokenizer to evaluate. Give at least one that is available.")
    if baseline is None:
        return distinct_names(loaded), None
    named = [tokenizer for tokenizer in loaded if tokenizer.name == baseline]
    *loaded, reference = distinct_names([*loaded, named[0] if len(named) == 1 else load(baseline)])
    return loaded, reference


def score(
    tokenizers: Sequence[Tokenizer],
    corpus: Corpus | Gold,
    baseline: Tokenizer | None,
    scoring: Scoring,
    count: Tally = tally,
) -> pl.DataFrame:
    """`evaluate`, for tokenizers that are loaded and have distinct names."""
    metrics = scoring.chosen(corpus, baseline is not None)
    shown = {tokenizer.name: tokenizer for tokenizer in tokenizers}
    counted = shown | ({baseline.name: baseline} if baseline else {})
    if isinstance(corpus, Corpus):
        warn_of_overlap(list(counted.values()), corpus)
    rows: list[dict[str, object]] = []
    lossy = []
    for samples in samples_of(list(counted.values()), corpus, metrics, count):
        by_name = dict(zip(counted, samples, strict=True))
        reference = by_name[baseline.name] if baseline else None
        if reference and reference.flagged and {"nsl", "nsl_per_line"} & set(metrics):
            lossy.append(reference.language)
        for name in shown:
            rows += _rows(by_name[name], reference, metrics, scoring)
    if baseline and lossy:
        notify(
            f"The baseline {baseline.name} loses text in {', '.join(lossy)}, so nsl and reduction "
            "mean little there. Choose another baseline."
        )
    order = pl.col("tokenizer").cast(pl.Enum(list(shown)))
    return pl.DataFrame(rows, schema=results.SCHEMA).sort(order, "language", maintain_order=True)


def as_test(source: Source | Gold) -> Corpus | Gold:
    return source if isinstance(source, Gold) else as_corpus(source)


def samples_of(
    tokenizers: Sequence[Tokenizer], test: Corpus | Gold, metrics: Sequence[str], count: Tally
) -> Iterator[list[Sample]]:
    if isinstance(test, Gold):
        return gold_samples(tokenizers, test)
    return take_samples(tokenizers, test, metrics, count)


def beside(sample: Sample, baseline: Sample) -> Sample:
    if "tokens" not in baseline.tallies.columns:
        return sample
    tallies = sample.tallies.with_columns(baseline_tokens=baseline.tallies["tokens"])
    return replace(sample, tallies=tallies)


def measure(sample: Sample, metrics: Sequence[str], scoring: Scoring) -> dict[str, float | None]:
    """Each metric's value on the whole sample."""
    size = sample.tokenizer.vocab_size
    over_counts = {
        "renyi_efficiency": formulas.renyi_efficiency(size, scoring.renyi_order),
        "gini": formulas.gini(size),
        "active_fraction": formulas.active_fraction(size),
    }
    values = {name: sample.value(name) for name in metrics if name not in over_counts}
    wanted = {name: over_counts[name] for name in metrics if name in over_counts}
    if wanted and (counts := sample.counts) is not None and counts.height:
        values |= counts.select(**wanted).fill_nan(None).row(0, named=True)
    return {name: values.get(name) for name in metrics}


def _rows(
    sample: Sample, baseline: Sample | None, metrics: Sequence[str], scoring: Scoring
) -> Iterator[dict[str, object]]:
    sample = beside(sample, baseline) if baseline else sample
    chosen = {name: METRICS[name] for name in metrics}
    replicates = scoring.bootstrap.replicates(sample.tallies, chosen, sample.stream)
    flagged = sample.flagged
    for name, value in measure(sample, metrics, scoring).items():
        against = baseline if METRICS[name].needs == "baseline_tokens" else None
        low, high = interval(replicates.get(name))
        yield {
            "tokenizer": sample.tokenizer.name,
            "dataset": sample.corpus.name,
            "language": sample.language,
            "metric": name,
            "value": value,
            "low": low,
            "high": high,
            "n": sample.tallies.height,
            "flagged": flagged,
            "baseline": against and against.tokenizer.name,
            "signature": scoring.signature(name, sample, against),
        }
