"""The memory that training will take, and how its text is thinned to stay within a limit."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mutant_nb.corpus.shards import total_bytes
from mutant_nb.runtime.machine import memory_bytes

BASE_BYTES = 0.8e9  # Python, the libraries, and the text that is in memory at any moment
MIN_GB = 1.0
_USUAL_SHARE = 0.75  # of the machine's or the container's memory
#: Peak bytes for each byte of distinct pre-tokens, and for each byte of text in stage 2.
#: Measured on Indic text, English and code, and rounded up.
ENGINE_COSTS = {"numba": (36, 26), "tokenizers": (80, 40), "sentencepiece": (60, 0)}


@dataclass(frozen=True)
class SampleSizes:
    """How much of the text training looks at. A recipe records it, to repeat on any machine."""

    #: The most bytes of distinct pre-tokens. Beyond them, rare ones are dropped.
    pretoken_bytes: int | None = None
    #: The most bytes of text for stage 2. Beyond them, it takes a sample of the documents.
    stage_2_bytes: int | None = None
    seed: int = 0


def default_limit() -> float:
    return max(MIN_GB, _USUAL_SHARE * memory_bytes() / 1e9)


def estimate(size: int, costs: tuple[int, int]) -> float:
    """Gigabytes for `size` bytes of text. The stages follow each other, so the larger counts."""
    # Heaps' law, through 35 MB of distinct pre-tokens in 180 MB of 25 languages.
    distinct = min(size, 35e6 * (size / 180e6) ** 0.75)
    return float(BASE_BYTES + max(costs[0] * distinct, costs[1] * size)) / 1e9


def fitted(sample: SampleSizes, gigabytes: float, costs: tuple[int, int]) -> SampleSizes:
    """The sample with its sizes, where it has none, set to the most that the limit allows."""
    room = gigabytes * 1e9 - BASE_BYTES
    return SampleSizes(
        sample.pretoken_bytes or int(room / costs[0]),
        sample.stage_2_bytes or int(room / max(costs[1], 1)),
        sample.seed,
    )


def thinned(
    table: pl.DataFrame, size: int, random: np.random.Generator, unbiased: bool = True
) -> pl.DataFrame:
    """At most `size` bytes of pre-tokens, by priority sampling (Duffield, Lund and Thorup 2007).

    Those at or over a threshold count all stay. A rarer one stays with the chance count/threshold
    and, if `unbiased`, then counts as the threshold, so every pair's expected count is what it was.
    """
    if total_bytes(table["pretoken"]) <= size:
        return table
    table = table.sort("pretoken")
    priority = table["count"].to_numpy() / (1 - random.random(table.height))
    order = np.argsort(-priority, kind="stable")
    lengths = table["pretoken"].str.len_bytes().to_numpy().astype(np.int64)
    threshold = priority[order[np.searchsorted(np.cumsum(lengths[order]), size, "right")]]
    kept = table.filter(priority > threshold)
    raised = np.floor(threshold + random.random(kept.height)).astype(np.int64)
    return kept.with_columns(pl.max_horizontal("count", pl.Series(raised))) if unbiased else kept
