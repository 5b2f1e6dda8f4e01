"""The proxy LM: every tokenizer's model reads the same bytes, or spends the same FLOPs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, filtered, sample_evenly
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.shards import document_hashes
from mutant_nb.errors import SettingError, check_name, check_positive, notify
from mutant_nb.lm.presets import LADDER, PROXIES, Preset, PresetLike, Rung, choose_preset
from mutant_nb.lm.pretrain import Run, held_out, runs_folder
from mutant_nb.lm.windows import MOST_BYTES_A_TOKEN
from mutant_nb.metrics.counts import contestants
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress

EXPERIMENT = "proxy LM"


@public
def proxy_lm(
    tokenizers: object,
    train: Source,
    validation: Source,
    preset: PresetLike = "tiny",
    *,
    seeds: int | Iterable[int] = 3,
    equal: str = "text",
    dropout: float | None = None,
    alpha: float | None = None,
    k_best: int | None = None,
    folder: PathLike | None = None,
) -> pl.DataFrame:
    """Pretrain a small model for each tokenizer and seed, to see which makes the best.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        train: The training text, as `read_corpus` takes it.
        validation: The text to score the models on.
        preset: The size of the model. The ladder has "cpu-1" to "cpu-3", "gpu-1" and "gpu-2", and
            is the better guide. The others are "tiny", "small" and "big". A dictionary such as
            `{"preset": "cpu-2", "megabytes": 5}` changes one.
        seeds: How many seeds to run, or a list of them.
        equal: With "text", every model reads the same bytes. With "flops", every model spends the
            FLOPs that the first does, which needs a preset of the ladder.
        dropout: Sample the training text of a BPE, as `Tokenizer.sample` does.
        alpha: The same for a Unigram tokenizer.
        k_best: The same, among so many of its best paths.
        folder: Where checkpoints go; by default, the cache. The same call resumes from them.

    Returns:
        A results table with `bpb` for each seed. Pass it to `over_seeds`.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.over_seeds(runs, baseline=plain)
    """
    chosen, seeds, store = choose_preset(preset, PROXIES), seed_list(seeds), runs_folder(folder)
    check_name("value of equal", equal, ("text", "flops"))
    if equal == "flops" and not isinstance(chosen, Rung):
        raise SettingError(f"equal='flops' needs one of the presets {', '.join(LADDER)}.")
    loaded, _ = contestants(tokenizers, None)
    given: dict[str, Any] = {"dropout": dropout, "alpha": alpha, "k_best": k_best}
    sampling = {name: value for name, value in given.items() if value is not None}
    for tokenizer in loaded:  # refuse before the first run, not hours into them
        tokenizer.sample("a", **sampling) if sampling else tokenizer.encode("a")
    suffix = "+dropout" if "dropout" in sampling else "+sampling" if sampling else ""
    text = budgeted(corpus := as_corpus(train), chosen)
    # At equal FLOPs, any of the corpus may be read.
    test, tables = held_out(as_corpus(validation), text if equal == "text" else corpus), []
    with progress(f"Proxy LM {chosen.name}", len(loaded) * len(seeds), "run") as bar:
        for seed in seeds:
            flops = None
            for tokenizer in loaded:
                run = Run(EXPERIMENT, tokenizer, text, chosen, seed, store, sampling)
                run = _spending(flops, run, corpus) if flops else run
                rows = run.results(tokenizer.name + suffix, test)
                if equal == "flops":
                    flops = flops or rows.filter(metric="train_flops")["value"].item()
                    rows = rows.with_columns(
                        pl.col("dataset") + ", equal FLOPs",
                        pl.col("signature") + f"|flops of:{loaded[0].fingerprint}",
                    )
                tables.append(rows)
                bar.update()
    return pl.concat(tables)


def _spending(flops: float, run: Run, corpus: Corpus) -> Run:
    """The run with the steps that `flops` pay for, and with enough other text for them."""
    steps = max(1, round(flops / run.step_flops))
    size = steps * run.preset.batch * run.preset.context * MOST_BYTES_A_TOKEN
    used = document_hashes(run.text.to_polars()["text"])
    extra = filtered(sample_evenly(corpus, size), lambda shard: ~np.isin(shard.hashes, used))
    return replace(run, steps=steps, extra=extra or None)


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_positive("seeds", seeds)
        return list(range(seeds))
    listed = list(dict.fromkeys(seeds))
    if not listed or not all(isinstance(seed, int) and 0 <= seed < 2**31 for seed in listed):
        raise SettingError(f"seeds must be a count, or whole numbers from 0; got {listed!r}.")
    return listed


def budgeted(corpus: Corpus, preset: Preset) -> Corpus:
    """The preset's bytes, as evenly over the languages as their text allows."""
    size = round(preset.megabytes * 1e6)
    if corpus.size < size:
        notify(
            f"{corpus.name} has {corpus.size / 1e6:.2f} MB and the preset {preset.name} asks for "
            f"{preset.megabytes:g}. Text is not repeated, so the models are trained on less."
        )
    return sample_evenly(corpus, size)
