"""The GPT-2 swap: the same model, tokens and steps, under other tokenizers than GPT-2's."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import check_positive
from mutant_nb.lm.presets import SWAPS, PresetLike, choose_preset
from mutant_nb.lm.pretrain import Run, held_out, runs_folder
from mutant_nb.lm.proxy import seed_list
from mutant_nb.metrics.counts import contestants
from mutant_nb.results import OVERALL
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.load import distinct_names, load
from mutant_nb.tokenizer.tokenizer import Tokenizer

EXPERIMENT = "swap"
SMOOTHING = 21  # steps, in a centred mean


@public
def gpt2_swap(
    tokenizers: object,
    train: Source,
    validation: Source,
    preset: PresetLike = "scaled",
    *,
    reference: object = None,
    rate_multiple: float = 1.0,
    seed: int = 0,
    folder: PathLike | None = None,
) -> pl.DataFrame:
    """Train GPT-2's architecture under other tokenizers, for the same number of tokens.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        train: The training text, as `read_corpus` takes it.
        validation: The text to score the models on.
        preset: "scaled" is small enough for a CPU, and "published" is GPT-2 124M.
        reference: The tokenizer to compare with. The default is GPT-2's, cut to the preset's size.
        rate_multiple: Multiply the learning rate of all but the reference by this.
        seed: The seed of training.
        folder: Where checkpoints go; by default, the cache. The same call resumes from them.

    Returns:
        A results table with `train_bpb` at each step, the final `bpb`, and `equivalent_steps`,
        which is how long the reference took to do as well.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> swap = mn.lm.gpt2_swap(ours, "sample/train", "sample/test", "scaled")
        >>> mn.charts.curves(swap)
    """
    chosen, store = choose_preset(preset, SWAPS), runs_folder(folder)
    check_positive("rate_multiple", rate_multiple, whole=False)
    [seed] = seed_list([seed])
    loaded, _ = contestants(tokenizers, None)
    first = gpt2_of_size(chosen.vocab_size) if reference is None else load(reference)
    first, *loaded = distinct_names([first, *loaded])
    text = as_corpus(train)
    test = held_out(as_corpus(validation), text)
    suffix = "" if rate_multiple == 1 else f", rate × {rate_multiple:g}"
    runs = {first.name: (first, 1.0)} | {t.name + suffix: (t, rate_multiple) for t in loaded}
    tables = []
    with progress(f"Swap {chosen.name}", len(runs), "run") as bar:
        for name, (tokenizer, rate) in runs.items():
            run = Run(EXPERIMENT, tokenizer, text, chosen, seed, store, rate_multiple=float(rate))
            tables.append(run.results(name, test, curve=True))
            bar.update()
    results = pl.concat(tables)
    curve = tables[0].filter(metric="train_bpb")["value"].to_list()
    final = results.filter(metric="bpb", language=OVERALL)
    steps = pl.Series([equivalent_steps(curve, bpb) for bpb in final["value"]], dtype=pl.Float64)
    reached = final.with_columns(
        metric=pl.lit("equivalent_steps"),
        value=steps,
        low=None,
        high=None,
        baseline=pl.lit(first.name),
    )
    return pl.concat([results, reached.cast(results.schema)])


def equivalent_steps(curve: Sequence[float], target: float) -> int | None:
    """The first step at which the smoothed curve is down to the target; None if it never is."""
    smooth = pl.Series(curve).rolling_mean(SMOOTHING, center=True, min_samples=1).to_numpy()
    reached = np.flatnonzero(smooth <= target)
    return int(reached[0]) + 1 if len(reached) else None


def gpt2_of_size(size: int) -> Tokenizer:
    """A BPE's first merges are the BPE of that size, so a scaled model can have a scaled GPT-2."""
    whole = load("baseline:gpt2")
    if size >= whole.vocab_size:
        return whole
    stored = json.loads(whole.segmenter.files()["tokenizer.json"])
    model, stored["added_tokens"] = stored["model"], []
    model["vocab"] = {token: index for token, index in model["vocab"].items() if index < size}
    model["merges"] = model["merges"][: max(0, size - 256)]
    return load(tokenizers.Tokenizer.from_str(json.dumps(stored)), name=f"gpt2-{size}")
