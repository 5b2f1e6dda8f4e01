"""Experiments that train one model for each tokenizer: the proxy, the GPT-2 swap and glitches."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import Corpus, document_hashes, filtered, sample_evenly
from mutant_nb.corpus.datasets import left_to_test
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import InputError, check_name, check_positive, notify
from mutant_nb.lm.fit import TRAINING_VERSION, Checkpoint, fit, runs_folder, seed_list
from mutant_nb.lm.ladder import MuonLearner
from mutant_nb.lm.model import DUMMY_TOKENS, LanguageModel, new_model
from mutant_nb.lm.presets import (
    LADDER,
    PROXIES,
    SWAPS,
    LadderPreset,
    Preset,
    PresetLike,
    choose_preset,
    hardware,
)
from mutant_nb.lm.score import as_results, bpb_rows
from mutant_nb.lm.windows import MOST_BYTES_A_TOKEN, Schedule, id_stream, passages, shuffled
from mutant_nb.metrics.costs import body_parameters, training_flops
from mutant_nb.metrics.intervals import Floats
from mutant_nb.metrics.tally import contestants
from mutant_nb.results import OVERALL, load_results, save_results
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.load import distinct_names, load
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer

PROXY_EXPERIMENT, SWAP_EXPERIMENT = "proxy LM", "swap"
SMOOTHING = 21  # steps of the swap's curve, in a centred mean
NEAREST = (10, 50, 100, 200, 400)  # tokens next to the dummies, among which glitches are counted


@dataclass(frozen=True)
class Run:
    """One model, trained from scratch and stored in `folder` under a hash of its `settings`."""

    experiment: str
    tokenizer: Tokenizer
    text: Corpus
    preset: Preset
    seed: int
    folder: Path
    #: Arguments of `Tokenizer.sample`, for the training text only.
    sampling: dict[str, Any] = field(default_factory=dict)
    rate_multiple: float = 1.0
    #: On the ladder, the steps to take if not those of `text`, and other text to fill them with.
    steps: int | None = None
    extra: Corpus | None = None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Runs that share `training` may be ranked together. A change here loses stored runs."""
        return {
            "model": self.tokenizer.fingerprint,
            "experiment": self.experiment,
            "preset": self.preset.name,
            "training": digest(TRAINING_VERSION, self.text.fingerprint, asdict(self.preset)),
            **self.sampling,
            "rate": self.rate_multiple,
            **({"steps": self.steps} if self.steps else {}),
            **({"extra": self.extra.fingerprint} if self.extra else {}),
            "seed": self.seed,
        }

    @property
    def step_flops(self) -> float:
        preset, size = self.preset, self.tokenizer.vocab_size
        body = body_parameters(preset.width, preset.layers)
        return float(preset.batch * preset.context * training_flops(body, size, preset.width))

    def train(self) -> tuple[LanguageModel, list[float]]:
        """The model and its train BPB at each step. A finished run is only loaded."""
        preset, model = self.preset, new_model(self.tokenizer, self.preset, self.seed)
        checkpoint = Checkpoint(self.folder / f"{digest(self.settings)}.pt", model.network)
        if checkpoint.is_finished:
            return model, checkpoint.history
        rate = preset.learning_rate * self.rate_multiple
        if isinstance(preset, LadderPreset):
            ids = self._paired_ids(model.boundary)
            schedule = Schedule(preset.context, preset.batch, rate, None)
            fit(model, ids, schedule, checkpoint, MuonLearner(model.network, rate, len(ids)))
        else:
            enough = preset.steps * preset.batch * preset.context or np.inf
            ids = self._ids(shuffled(self.text), model.boundary, enough)
            schedule = Schedule(preset.context, preset.batch, rate, self.seed, preset.steps)
            fit(model, ids, schedule, checkpoint)
        return model, checkpoint.history

    def _ids(self, texts: pl.Series, boundary: int, enough: float = np.inf) -> Integers:
        sampling = self.sampling and self.sampling | {"seed": self.seed}
        return id_stream(self.tokenizer, texts, boundary, sampling, enough)

    def _paired_ids(self, boundary: int) -> Integers:
        """Whole steps. Text is cut or added at the start, so that paired runs end on the same."""
        ids = self._ids(passages(self.text, self.seed), boundary)
        per_step = self.preset.batch * self.preset.context
        wanted = (self.steps or max(1, (len(ids) - 1) // per_step)) * per_step + 1
        if self.extra and wanted > len(ids):
            extra = self._ids(passages(self.extra, self.seed), boundary, wanted - len(ids))
            ids = np.concatenate([extra, ids])
        if wanted > len(ids):
            notify(
                f"The text gives {self.tokenizer.name} {len(ids):,} tokens and the run takes "
                f"{wanted:,}, so some of it repeats. Add text, or lower the preset's megabytes."
            )
        return np.resize(ids[::-1], wanted)[::-1].copy()

    def results(self, name: str, validation: Corpus, curve: bool = False) -> pl.DataFrame:
        """Validation `bpb` at the last step and, with `curve`, `train_bpb` at every one."""
        path = self.folder / f"{digest(self.settings, validation.fingerprint, curve)}.parquet"
        if (rows := _stored_results(path)) is None:
            rows = self._train_and_score(name, validation, curve)
            checked = rows.with_columns(checksum=pl.lit(digest(rows.write_csv())))
            save_results(checked, path, overwrite=True)  # a file of this name is ours, if damaged
        return rows.with_columns(
            tokenizer=pl.lit(name),
            dataset=pl.lit(f"{validation.name}, {self.experiment} {self.preset.name}"),
            seed=pl.lit(self.seed, pl.Int64),
            signature=pl.col("signature") + "|paired:yes" * isinstance(self.preset, LadderPreset),
            paired=isinstance(self.preset, LadderPreset),
        )

    def _train_and_score(self, name: str, validation: Corpus, curve: bool) -> pl.DataFrame:
        model, history = self.train()
        settings, steps = self.settings | {"hardware": hardware()}, len(history)
        scores = bpb_rows(replace(model, name=name), validation, self.preset.context, settings)
        rows: list[dict[str, object]] = [
            {"metric": "train_bpb", "value": value, "step": step, "n": self.preset.batch}
            for step, value in enumerate(history if curve else [], 1)
        ]
        if isinstance(self.preset, LadderPreset):
            flops = steps * self.step_flops
            rows.append({"metric": "train_flops", "value": flops, "step": steps, "n": 1})
        names = {"tokenizer": name, "dataset": validation.name}
        training = as_results([row | names for row in rows], **settings)
        return pl.concat([scores.with_columns(step=pl.lit(steps, pl.Int64)), training])


def _stored_results(path: Path) -> pl.DataFrame | None:
    """A finished run's results, unless they are damaged. The first release stored no checksum."""
    with suppress(InputError):
        stored = load_results(path)
        rows = stored.drop("checksum", strict=False)
        if "checksum" not in stored or set(stored["checksum"]) == {digest(rows.write_csv())}:
            return rows
    return None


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
    if equal == "flops" and not isinstance(chosen, LadderPreset):
        raise InputError(f"equal='flops' needs one of the presets {', '.join(LADDER)}.")
    loaded, _ = contestants(tokenizers, None)
    given: dict[str, Any] = {"dropout": dropout, "alpha": alpha, "k_best": k_best}
    sampling = {name: value for name, value in given.items() if value is not None}
    for tokenizer in loaded:  # refuse before the first run, not hours into them
        tokenizer.sample("a", **sampling) if sampling else tokenizer.encode("a")
    suffix = "+dropout" if "dropout" in sampling else "+sampling" if sampling else ""
    text = budgeted(corpus := as_corpus(train), chosen)
    # At equal FLOPs, any of the corpus may be read.
    test, tables = (
        left_to_test(as_corpus(validation), text if equal == "text" else corpus),
        [],
    )

    @cache  # every seed asks for the same
    def extra_text(steps: int) -> Corpus | None:
        size = steps * chosen.batch * chosen.context * MOST_BYTES_A_TOKEN
        return _without(sample_evenly(corpus, size), text) or None

    with progress(f"Proxy LM {chosen.name}", len(loaded) * len(seeds), "run") as bar:
        for seed in seeds:
            flops = None
            for tokenizer in loaded:
                run = Run(PROXY_EXPERIMENT, tokenizer, text, chosen, seed, store, sampling)
                if flops:
                    steps = max(1, round(flops / run.step_flops))
                    run = replace(run, steps=steps, extra=extra_text(steps))
                rows = run.results(tokenizer.name + suffix, test)
                if equal == "flops":
                    flops = flops or rows.filter(metric="train_flops")["value"].item()
                    rows = rows.with_columns(
                        pl.col("dataset") + ", equal FLOPs",
                        pl.col("signature") + f"|flops of:{loaded[0].fingerprint}",
                        flops_of=pl.lit(loaded[0].fingerprint),
                    )
                tables.append(rows)
                bar.update()
    return pl.concat(tables)


def _without(corpus: Corpus, other: Corpus) -> Corpus:
    hashes = document_hashes(other.to_polars()["text"])
    return filtered(corpus, lambda chunk: ~np.isin(chunk.hashes, hashes))


def budgeted(corpus: Corpus, preset: Preset) -> Corpus:
    """The preset's bytes, as evenly over the languages as their text allows."""
    size = round(preset.megabytes * 1e6)
    if corpus.size < size:
        notify(
            f"{corpus.name} has {corpus.size / 1e6:.2f} MB and the preset {preset.name} asks for "
            f"{preset.megabytes:g}. Text is not repeated, so the models are trained on less."
        )
    return sample_evenly(corpus, size)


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
    test = left_to_test(as_corpus(validation), text)
    suffix = "" if rate_multiple == 1 else f", rate × {rate_multiple:g}"
    runs = {first.name: (first, 1.0)} | {t.name + suffix: (t, rate_multiple) for t in loaded}
    tables = []
    with progress(f"Swap {chosen.name}", len(runs), "run") as bar:
        for name, (tokenizer, rate) in runs.items():
            run = Run(
                SWAP_EXPERIMENT, tokenizer, text, chosen, seed, store, rate_multiple=float(rate)
            )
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
        raise InputError("Give a mutant or super_bpe tokenizer, then a plain BPE of its size.")
    if pair[0].vocab_size != pair[1].vocab_size:
        sizes = " and ".join(f"{tokenizer.vocab_size:,}" for tokenizer in pair)
        raise InputError(f"The tails must be equally long, but the sizes are {sizes}.")
    text, tables = budgeted(as_corpus(train), chosen), []
    for seed in seeds:
        for tokenizer in pair:
            run = Run(PROXY_EXPERIMENT, tokenizer, text, chosen, seed, store)
            # The head: untied, the input rows of tokens that never occur stay as they were drawn.
            embeddings = run.train()[0].network.lm_head.weight.detach().cpu().numpy()
            learned = tokenizer.vocab_size - len(tokenizer.special_tokens)
            order = nearest_to_dummies(embeddings[:learned], embeddings[-DUMMY_TOKENS:])
            rows = [
                {"tokenizer": tokenizer.name, "metric": "glitch_tokens", "n": k, "seed": seed}
                | {"dataset": f"{k} nearest, {PROXY_EXPERIMENT} {chosen.name}"}
                | {"value": int((order[:k] >= transition).sum())}
                for k in NEAREST
            ]
            settings = run.settings | {"experiment": "glitch", "transition": transition}
            tables.append(as_results(rows, **settings, hardware=hardware()))
    return pl.concat(tables)


def nearest_to_dummies(embeddings: Floats, dummies: Floats) -> Integers:
    """Ids by falling cosine with the dummies' mean."""
    cosines = embeddings @ dummies.mean(axis=0) / np.linalg.norm(embeddings, axis=1)
    return np.argsort(-cosines, kind="stable")
