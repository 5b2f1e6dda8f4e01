"""`entropy_patches`: fit the byte model whose surprise decides where a patch starts."""

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import streamed
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.patches import PatchBackend, byte_contexts
from mutant_nb.training.merges import Trained
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import Recipe


def train_patches(mix: Mix, recipe: Recipe) -> Trained:
    corpus, count = mix.corpus, pl.col("count")
    parts: list[pl.DataFrame] = []
    with progress("Counting bytes", corpus.size, "B") as bar:
        for batch in streamed(corpus):
            data, contexts = byte_contexts(batch, recipe.order)
            keys = np.concatenate([(c << 8 | data)[c > 0] for c in contexts])
            parts.append(pl.Series("key", keys).value_counts().cast(pl.Int64))
            if len(parts) > 32:
                parts = [pl.concat(parts).group_by("key").agg(count.sum())]
            bar.update(len(data))
    seen = pl.concat(parts).group_by("key").agg(count.sum()).sort("key")

    smoothing = recipe.smoothing
    total = count.sum() + 256 * smoothing
    p, unseen = (count + smoothing) / total, smoothing / total
    entropy = -(p * p.log(2)).sum() - (256 - pl.len()) * unseen * unseen.log(2)
    model = seen.group_by(context=pl.col("key") // 256).agg(count.sum(), bits=entropy)
    # The stored contexts chain into text, so the rare ones would give away a password.
    is_empty = pl.col("context") == 1
    model = model.filter((count >= recipe.min_count) | is_empty).sort("context")
    return PatchBackend(
        model["context"].to_numpy(),
        (model["bits"] > recipe.threshold).to_numpy(),
        recipe.order,
        recipe.min_length,
        recipe.max_length,
    ), {}
