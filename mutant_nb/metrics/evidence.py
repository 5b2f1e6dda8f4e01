"""Which rows of the counts may decide a verdict: passages or documents, and none trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Mask
from mutant_nb.metrics.blocks import PASSAGES, Floats, block_sums
from mutant_nb.metrics.counts import KEYS, Counts
from mutant_nb.metrics.metric import Metric
from mutant_nb.results import MOSTLY_SEEN
from mutant_nb.runtime.files import digest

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
