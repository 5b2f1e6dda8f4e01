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
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress

EXPERIMENT = "proxy LM"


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
    """Pretrain a model for each tokenizer and seed, and give its validation `bpb`.

    >>> mn.over_seeds(mn.lm.proxy_lm([plain, ours], corpus, test, "cpu-1", equal="flops"))

    Each model reads the `preset`'s share of `train` once, and is scored on `validation`. With
    `equal="flops"` only the first tokenizer's does, and the others read as much as the same FLOPs
    pay for. That needs a preset of the ladder, such as `cpu-1`. `seeds` is a count or a list.

    `dropout`, or `alpha` and `k_best`, sample the training text as `Tokenizer.sample` does.
    Checkpoints go to `folder`, or to the cache; a rerun resumes from them.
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
