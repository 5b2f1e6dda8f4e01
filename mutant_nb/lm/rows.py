"""What models measure, as rows of the long results table."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from mutant_nb.metrics.blocks import block_sums, written
from mutant_nb.metrics.bootstrap import Bootstrap
from mutant_nb.metrics.catalogue import METRICS
from mutant_nb.metrics.counts import loses_text
from mutant_nb.results import OVERALL, SCHEMA, signature
from mutant_nb.runtime.files import digest


def as_results(rows: Iterable[Mapping[str, object]], **settings: object) -> pl.DataFrame:
    signed = signature(version=1, **settings)
    shared = {"language": OVERALL, "flagged": False, "signature": signed}
    return pl.DataFrame([{**shared, **row} for row in rows], schema=SCHEMA)


def measured(
    name: str,
    dataset: str,
    metrics: Sequence[str],
    tallies: Mapping[str, pl.DataFrame],
    text_hashes: Mapping[str, str],
    settings: Mapping[str, object],
) -> pl.DataFrame:
    """Additive metrics for each language's tallies, and for all of them pooled."""
    flags = {language: loses_text(table) for language, table in tallies.items()}
    flags[OVERALL] = any(flags.values())
    hashes = {**text_hashes, OVERALL: digest(dict(text_hashes))}
    chosen, parts = {metric: METRICS[metric] for metric in metrics}, []
    for language, table in {**tallies, OVERALL: pl.concat(tallies.values())}.items():
        shared = {"tokenizer": name, "dataset": dataset, "language": language, "n": table.height}
        rows = [
            shared
            | {"metric": key, "value": table.select(metric.expression).item()}
            | {"flagged": flags[language]}
            for key, metric in chosen.items()
        ]
        scores = as_results(rows, text=hashes[language], **settings)
        sums = [block_sums(table, m, np.ones(table.height, bool)) for m in chosen.values()]
        blocks = written(pl.Series([hashes[language]] * len(rows)), sums)
        # Two models differ by their seeds too, so the documents alone give them no verdict.
        scores = Bootstrap().with_bounds(scores.with_columns(blocks))
        parts.append(scores.with_columns(blocks=pl.lit(None, pl.String)))
    return pl.concat(parts)
