"""Glitch tokens: those whose embeddings end up like those of tokens that never occur."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import SettingError
from mutant_nb.lm.hardware import hardware
from mutant_nb.lm.model import DUMMY_TOKENS
from mutant_nb.lm.presets import PROXIES, PresetLike, choose_preset
from mutant_nb.lm.pretrain import Run, runs_folder
from mutant_nb.lm.proxy import EXPERIMENT, budgeted, seed_list
from mutant_nb.lm.rows import as_results
from mutant_nb.metrics.blocks import Floats
from mutant_nb.metrics.counts import contestants
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike
from mutant_nb.tokenizer.backend import Integers

NEAREST = (10, 50, 100, 200, 400)


@public
def glitch_tokens(
    two_stage: object,
    plain: object,
    train: Source,
    preset: PresetLike = "tiny",
    *,
    seeds: int | Iterable[int] = 3,
    folder: PathLike | None = None,
) -> pl.DataFrame:
    """Count the undertrained tokens among the multi-word ones, and in the same ids of plain BPE.

    Each model has dummy tokens that never occur. A token whose row ends near theirs was hardly
    trained. The models are those of `proxy_lm`, and are reused.

    Args:
        two_stage: A `mutant` or `super_bpe` tokenizer.
        plain: A plain BPE of the same size.
        train: The training text, as `read_corpus` takes it.
        preset: The size of the model, as in `proxy_lm`.
        seeds: How many seeds to run, or a list of them.
        folder: Where checkpoints go; by default, the cache. The same call resumes from them.

    Returns:
        A results table. `glitch_tokens` is how many of the `n` tokens nearest the dummies have an
        id after the transition.

    Example:
        >>> ours = mn.train("sample/train", "mutant", 8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> mn.lm.glitch_tokens(ours, plain, "sample/train", "tiny", seeds=1)
    """
    chosen, seeds, store = choose_preset(preset, PROXIES), seed_list(seeds), runs_folder(folder)
    pair, _ = contestants([two_stage, plain], None)
    if len(pair) < 2 or not (transition := pair[0].recipe.get("stage_1_size")):
        raise SettingError("Give a mutant or super_bpe tokenizer, then a plain BPE of its size.")
    if pair[0].vocab_size != pair[1].vocab_size:
        sizes = " and ".join(f"{tokenizer.vocab_size:,}" for tokenizer in pair)
        raise SettingError(f"The tails must be equally long, but the sizes are {sizes}.")
    text, tables = budgeted(as_corpus(train), chosen), []
    for seed in seeds:
        for tokenizer in pair:
            run = Run(EXPERIMENT, tokenizer, text, chosen, seed, store)
            # The head: untied, the input rows of tokens that never occur stay as they were drawn.
            embeddings = run.train()[0].network.lm_head.weight.detach().cpu().numpy()
            learned = tokenizer.vocab_size - len(tokenizer.special_tokens)
            order = nearest_to_dummies(embeddings[:learned], embeddings[-DUMMY_TOKENS:])
            rows = [
                {"tokenizer": tokenizer.name, "dataset": f"{k} nearest, {EXPERIMENT} {chosen.name}"}
                | {"metric": "glitch_tokens", "value": int((order[:k] >= transition).sum())}
                | {"n": k, "seed": seed}
                for k in NEAREST
            ]
            settings = run.settings | {"experiment": "glitch", "transition": transition}
            tables.append(as_results(rows, **settings, hardware=hardware()))
    return pl.concat(tables)


def nearest_to_dummies(embeddings: Floats, dummies: Floats) -> Integers:
    """Ids by falling cosine with the dummies' mean."""
    cosines = embeddings @ dummies.mean(axis=0) / np.linalg.norm(embeddings, axis=1)
    return np.argsort(-cosines, kind="stable")
