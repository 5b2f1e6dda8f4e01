"""What a model reads: text as ids, ids as windows to train on or to score, and their loss."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import torch

from mutant_nb.corpus.corpus import Corpus, batches, document_hashes
from mutant_nb.lm.presets import has_bfloat16
from mutant_nb.tokenizer.segmenter import Integers, flatten
from mutant_nb.tokenizer.tokenizer import Tokenizer

UNSCORED = -100  # the target that torch's cross entropy passes over
MOST_BYTES_A_TOKEN = 16  # on average; it only bounds how much text is drawn
# Logits held at once. On a CPU it is fastest if they stay in its cache.
_LOGITS = {"cpu": 2**21}
_ACCELERATOR_LOGITS = 2**28
_LEAST_TOKENS = 256
# Up to 600 characters, ending with a line if it can, and else before a space.
_PASSAGE = re.compile(r"(?s).{1,600}(?:(?<=\n)|\Z)|.{1,600}(?=\s)|.{1,600}")


def shuffled(corpus: Corpus) -> pl.Series:
    """All documents, with the languages mixed, in an order that only their text decides."""
    texts = corpus.to_polars()["text"]
    return texts.gather(np.argsort(document_hashes(texts), kind="stable"))


def passages(corpus: Corpus, seed: int) -> pl.Series:
    """All the text in short passages, in an order that only it and the seed decide. Read in turn,
    they give every tokenizer's model the same text at the same point of its training."""
    cut = pl.Series([_PASSAGE.findall(text) for text in shuffled(corpus)], dtype=pl.List(pl.String))
    texts = cut.explode().drop_nulls()
    return texts.gather(np.random.default_rng(seed).permutation(len(texts)))


def id_stream(
    tokenizer: Tokenizer,
    texts: pl.Series,
    boundary: int,
    sampling: dict[str, Any] | None = None,
    enough: float = np.inf,
) -> Integers:
    """The documents' ids end to end, each after a boundary. Stops once there are `enough`."""
    parts, total = [], 0
    for index, batch in enumerate(batches(texts)):
        if sampling:
            rows = tokenizer.sample(batch, **sampling | {"seed": sampling["seed"] << 32 | index})
            ids, lengths = flatten(rows), np.fromiter(map(len, rows), np.int64)
        else:
            encoded = tokenizer.encode_batch(batch)
            ids = encoded.explode().drop_nulls().to_numpy()
            lengths = encoded.list.len().to_numpy().astype(np.int64)
        parts.append(np.insert(ids, np.cumsum(lengths) - lengths, boundary))
        if (total := total + len(parts[-1])) > enough:
            break
    return np.concatenate(parts)


@dataclass(frozen=True)
class Schedule:
    """How training goes through its ids. These fields are part of a checkpoint's name."""

    context: int
    batch: int
    learning_rate: float
    #: With none, the windows are read in order.
    seed: int | None
    #: With none, the text is read exactly once.
    steps: int = 0


@lru_cache(maxsize=2)
def _window_order(windows: int, seed: int | None, epoch: int) -> Integers:
    if seed is None:
        return np.arange(windows)
    return np.random.default_rng([seed, epoch]).permutation(windows)


def batch_at(ids: Integers, schedule: Schedule, step: int) -> tuple[Integers, Integers]:
    """Inputs and targets. They depend on the step alone, so a resumed run sees the same."""
    windows = math.ceil((len(ids) - 1) / schedule.context)
    stop = (step + 1) * schedule.batch
    numbers = range(step * schedule.batch, stop if schedule.steps else min(stop, windows))
    chosen = [_window_order(windows, schedule.seed, n // windows)[n % windows] for n in numbers]
    places = np.array(chosen)[:, None] * schedule.context + np.arange(schedule.context)
    inside = np.minimum(places, len(ids) - 2)
    return ids[inside], np.where(places == inside, ids[inside + 1], UNSCORED)


def sliding_windows(
    lengths: Integers, context: int
) -> tuple[Integers, Integers, Integers, Integers]:
    """Each window's document, first token and size, and its tokens that are scored already."""
    stride = max(1, context // 2)
    counts = 1 + np.maximum(0, -((context - lengths) // stride))
    document = np.repeat(np.arange(len(lengths)), counts)
    first = (np.arange(counts.sum()) - (np.cumsum(counts) - counts)[document]) * stride
    size = np.minimum(context, lengths[document] - first)
    return document, first, size, np.where(first > 0, context - stride, 0)


def losses(network: Any, inputs: Integers, targets: Integers) -> Iterator[Any]:
    """Nats at each position, for as many rows at a time as fit."""
    device, size = network.device, network.get_input_embeddings().num_embeddings
    tokens = max(_LEAST_TOKENS, _LOGITS.get(device.type, _ACCELERATOR_LOGITS) // size)
    rows = max(1, tokens // inputs.shape[1])
    halved = device.type == "cuda" and has_bfloat16(device) and torch.is_grad_enabled()
    for start in range(0, len(inputs), rows):
        x, y = (torch.as_tensor(a[start : start + rows], device=device) for a in (inputs, targets))
        with torch.autocast(device.type, torch.bfloat16, enabled=halved):
            logits = network(input_ids=x, use_cache=False).logits
        flat = logits.float().flatten(0, 1)
        yield torch.nn.functional.cross_entropy(flat, y.flatten(), reduction="none").view(y.shape)
