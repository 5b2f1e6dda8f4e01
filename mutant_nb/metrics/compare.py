"""`compare`: two tokenizers on the same documents, resampled together."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from mutant_nb import results
from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.read import Source
from mutant_nb.metrics.bootstrap import Bootstrap, Floats, interval
from mutant_nb.metrics.evaluate import Scoring, as_test, beside, measure, metric_names, samples_of
from mutant_nb.metrics.formulas import METRICS
from mutant_nb.metrics.sample import Sample, Tally, warn_of_overlap
from mutant_nb.metrics.tally import tally
from mutant_nb.parallel import running_on
from mutant_nb.storage import digest
from mutant_nb.tokenizer.load import distinct_names, load
from mutant_nb.tokenizer.tokenizer import Tokenizer

MACRO = "macro average"
DEFAULT_METRICS = ("fertility", "bytes_per_token", "nsl")

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["tokenizer", "baseline", "dataset", "language", "metric"], pl.String()),
        **dict.fromkeys(["value", "baseline_value", "difference", "low", "high"], pl.Float64()),
        "n": pl.Int64(),
        "flagged": pl.Boolean(),
        "winner": pl.String(),
        "signature": pl.String(),
    }
)


@dataclass(frozen=True)
class _Difference:
    values: tuple[float | None, float | None]
    replicates: Floats | None
    flagged: tuple[bool, bool]
    documents: int
    signature: str


def compare(
    tokenizer: object,
    baseline: object,
    corpus: Source | Gold,
    *,
    metrics: Iterable[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """`tokenizer` less `baseline`, for each language and for their macro average.

    `low` and `high` bound the difference. `winner` is null where that interval holds zero, and is
    never a tokenizer that loses text. The macro difference in `nsl` is minus the reduction.
    """
    usual = [f"{corpus.kind}_f1"] if isinstance(corpus, Gold) else DEFAULT_METRICS
    scoring = Scoring(metric_names(metrics) or usual, Bootstrap(resamples, seed))
    first, second = distinct_names([load(tokenizer), load(baseline)])
    if isinstance(test := as_test(corpus), Corpus):
        warn_of_overlap([first, second], test)
    with running_on(executor):
        return paired(first, second, test, scoring)


def paired(
    first: Tokenizer,
    second: Tokenizer,
    corpus: Corpus | Gold,
    scoring: Scoring,
    count: Tally = tally,
) -> pl.DataFrame:
    metrics = scoring.chosen(corpus, has_baseline=True)
    found: dict[tuple[str, str], dict[str, _Difference]] = {}
    for ours, theirs in samples_of([first, second], corpus, metrics, count):
        for name, difference in _differences(ours, theirs, metrics, scoring):
            found.setdefault((ours.corpus.name, name), {})[ours.language] = difference
    rows = []
    for (dataset, name), by_language in found.items():
        cells = dict(sorted(by_language.items()))
        defined = [cell for cell in cells.values() if None not in cell.values]
        if len(defined) > 1:
            cells[MACRO] = _macro(defined)
        rows += [
            {"dataset": dataset, "language": language, **_row(first, second, name, cell)}
            for language, cell in cells.items()
        ]
    return pl.DataFrame(rows, schema=SCHEMA)


def _differences(
    ours: Sample, theirs: Sample, metrics: Sequence[str], scoring: Scoring
) -> Iterator[tuple[str, _Difference]]:
    sides = [beside(ours, theirs), beside(theirs, theirs)]
    chosen = {name: METRICS[name] for name in metrics}
    a, b = (measure(side, metrics, scoring) for side in sides)
    drawn_a, drawn_b = (scoring.bootstrap.replicates(s.tallies, chosen, s.stream) for s in sides)
    shared = (ours.flagged, theirs.flagged), ours.tallies.height
    for name in metrics:
        replicates = drawn_a[name] - drawn_b[name] if name in drawn_a else None
        signature = scoring.signature(name, ours, theirs)
        yield name, _Difference((a[name], b[name]), replicates, *shared, signature)


def _macro(cells: list[_Difference]) -> _Difference:
    drawn = [cell.replicates for cell in cells if cell.replicates is not None]
    first, second = (fmean(cell.values[side] or 0 for cell in cells) for side in (0, 1))
    settings = results.read_signature(cells[0].signature)
    texts = [results.read_signature(cell.signature)["text"] for cell in cells]
    return _Difference(
        (first, second),
        np.mean(drawn, axis=0) if len(drawn) == len(cells) else None,
        (any(cell.flagged[0] for cell in cells), any(cell.flagged[1] for cell in cells)),
        sum(cell.documents for cell in cells),
        results.signature(**settings | {"text": digest(texts)}),
    )


def _row(first: Tokenizer, second: Tokenizer, metric: str, cell: _Difference) -> dict[str, Any]:
    a, b = cell.values
    low, high = interval(cell.replicates)
    winner = None
    if low is not None and high is not None and not low <= 0 <= high:
        side = 0 if (high < 0) == (METRICS[metric].better == "lower") else 1
        winner = None if cell.flagged[side] else (first, second)[side].name
    return {
        "tokenizer": first.name,
        "baseline": second.name,
        "metric": metric,
        "value": a,
        "baseline_value": b,
        "difference": None if a is None or b is None else a - b,
        "low": low,
        "high": high,
        "n": cell.documents,
        "flagged": any(cell.flagged),
        "winner": winner,
        "signature": cell.signature,
    }
