"""Which rows of the counts may decide a verdict: passages or documents, and none trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.metrics.blocks import BLOCKS, Floats, Mask, block_sums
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
        self._kept: dict[object, Mask] = {}

    def table(self, source: Source) -> pl.DataFrame:
        key, name = tuple(source[key] for key in KEYS), self._name(source)
        return self._parts[name].get(key, getattr(self._counts, name).clear())  # type: ignore[no-any-return]

    @staticmethod
    def _name(source: Source) -> str:
        return "documents" if source["kind"] == "text" else "boundaries"

    @staticmethod
    def seen(table: pl.DataFrame, metric: Metric) -> Mask:
        """The rows in which this metric reads text that the tokenizer was trained on."""
        seen = np.zeros(table.height, np.bool_)
        for name in ["seen", "english_seen"][: 1 + ("english_tokens" in metric.columns)]:
            seen |= table[name].fill_null(0).to_numpy() > 0 if name in table.columns else False
        return seen

    def sums(self, source: Source, metric: Metric) -> tuple[str, Floats | None]:
        """A hash of what was summed, and `block_sums`; or None, if this text can decide nothing."""
        rows = self.table(source)
        if rows.is_empty() or self.seen(rows, metric).mean() > MOSTLY_SEEN:
            return "", None
        kept = self._new_to_all(source, metric, rows.height)
        passages = self._parts["passages"].get(tuple(source[key] for key in KEYS))
        if source["kind"] == "text" and passages is not None and _adds_up(metric, rows, passages):
            rows, kept = passages, kept[passages["document"]]
        key = digest(source["stream"] * (rows.height < BLOCKS), kept.tobytes())
        return key, block_sums(rows, metric, source["stream"], kept)

    def _new_to_all(self, source: Source, metric: Metric, size: int) -> Mask:
        """What one tokenizer saw is left out for all, so that every two can be paired."""
        text, name = (source["dataset"], source["language"]), self._name(source)
        if (key := (text, name, size, "english_tokens" in metric.columns)) not in self._kept:
            tables = [t for (_, *own), t in self._parts[name].items() if tuple(own) == text]
            masks = [self.seen(table, metric) for table in tables if table.height == size]
            tested = [mask for mask in masks if mask.mean() <= MOSTLY_SEEN]
            self._kept[key] = ~np.any(tested, 0)
        return self._kept[key]


def _adds_up(metric: Metric, documents: pl.DataFrame, passages: pl.DataFrame) -> bool:
    """A count of tokens is the same over passages, and a mean over documents is not."""
    is_cut = passages["document"].max() == documents.height - 1
    if not is_cut or not metric.columns <= set(passages.columns):
        return False
    sums = [term.sum().alias(str(n)) for n, term in enumerate(metric.terms)]
    return np.allclose(passages.select(sums).to_numpy(), documents.select(sums).to_numpy(), 1e-3)
