"""How likely a model finds each document, and so its bits per byte."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl
import torch

from mutant_nb.corpus.corpus import Corpus, text_fingerprint
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.shards import batches, byte_lengths
from mutant_nb.errors import check_positive
from mutant_nb.lm.model import LanguageModel, ModelSource, load_model
from mutant_nb.lm.rows import measured
from mutant_nb.lm.windows import UNSCORED, losses, stream
from mutant_nb.metrics.blocks import Floats
from mutant_nb.metrics.checks import seen_documents
from mutant_nb.metrics.documents import check_sizes, lost_bytes
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer

MAX_CONTEXT = 2048  # unless more is asked for: some models claim a million positions
_WINDOWS_AT_ONCE = 16


@public
def bits_per_byte(
    model: ModelSource, corpus: Source, *, context: int | None = None
) -> pl.DataFrame:
    """Measure how well a model predicts text, in a unit that does not depend on its tokenizer.

    Args:
        model: A `LanguageModel`, a folder or a hub id.
        corpus: The test text, as `read_corpus` takes it.
        context: The tokens in a window. The default is the model's own limit, up to 2,048.

    Returns:
        A results table with `bpb` and its 95% interval, for each language and `overall`.

    Example:
        >>> mn.lm.bits_per_byte("distilbert/distilgpt2", "sample/test")
    """
    model, corpus = load_model(model), as_corpus(corpus)
    if context is not None:
        check_positive("context", context)
    context = min(context or MAX_CONTEXT, model.context)
    masks = seen_documents([model.tokenizer], corpus)[model.tokenizer.name]
    seen = {language: int(mask.sum()) for language, mask in masks.items()}
    rows = bpb_rows(model, corpus, context, {"model": model.fingerprint})
    total = sum(seen.values())
    return rows.with_columns(
        seen=pl.col("language").replace_strict(seen, default=total).cast(pl.Int64)
    )


def bpb_rows(
    model: LanguageModel, corpus: Corpus, context: int, settings: Mapping[str, object]
) -> pl.DataFrame:
    check_sizes(corpus)
    tallies, hashes = {}, {}
    for language in corpus.languages:
        texts = corpus.texts(language)
        bits = document_nats(model, texts, context) / math.log(2)
        tallies[language] = loss_of_text(model.tokenizer, texts).with_columns(bits=bits)
        hashes[language] = text_fingerprint(corpus, language)
    return measured(
        model.name, corpus.name, ["bpb"], tallies, hashes, {**settings, "context": context}
    )


def loss_of_text(tokenizer: Tokenizer, texts: pl.Series) -> pl.DataFrame:
    """Each document's bytes, and those that the tokenizer loses: a model pays nothing for them."""
    backend = tokenizer.segmenter
    lost = [lost_bytes(backend, b, backend.normalize(b), backend.cut(b)) for b in batches(texts)]
    return pl.DataFrame({"bytes": byte_lengths(texts), "lost_bytes": np.concatenate([[], *lost])})


def document_nats(model: LanguageModel, texts: pl.Series, context: int) -> Floats:
    """−ln p of each document alone, by windows that advance half a context at a time."""
    if texts.is_empty():
        return np.zeros(0)
    ids = stream(model.tokenizer, texts, UNSCORED)
    starts = np.flatnonzero(ids == UNSCORED)
    ids[starts] = model.boundary
    document, first, size, skipped = sliding_windows(np.diff(starts, append=len(ids)) - 1, context)
    nats, order = np.zeros(len(texts)), np.argsort(-size, kind="stable")
    with torch.inference_mode(), progress(f"Scoring {model.name}", len(order), "window") as bar:
        for chosen in np.split(order, range(_WINDOWS_AT_ONCE, len(order), _WINDOWS_AT_ONCE)):
            if not (width := size[chosen].max(initial=0)):
                continue
            offset = np.arange(width)
            # Padding follows the text, where a causal model cannot see it.
            places = np.minimum((starts[document] + first)[chosen, None] + offset, len(ids) - 2)
            scored = (offset >= skipped[chosen, None]) & (offset < size[chosen, None])
            targets = np.where(scored, ids[places + 1], UNSCORED)
            sums = torch.cat([part.sum(1) for part in losses(model.network, ids[places], targets)])
            np.add.at(nats, document[chosen], sums.cpu().numpy())
            bar.update(len(chosen))
    return nats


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
