"""A mix: the training text with a weight on each language and script, within a memory limit."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any, Self, cast

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import (
    Corpus,
    chunks_of,
    gather,
    origin,
    sample_bytes,
    sample_share,
    streamed,
    with_chunks,
)
from mutant_nb.corpus.datasets import split_off
from mutant_nb.corpus.languages import CODE, choose_languages
from mutant_nb.corpus.scripts import main_scripts, passages, scripts_of_language
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.parallel import memory_bytes
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.segmenter import Backend, Segmenter

BASE_BYTES = 0.8e9  # Python, the libraries, and the text that is in memory at any moment
MIN_GB = 1.0
_USUAL_SHARE = 0.75  # of the machine's or the container's memory
#: Peak bytes for each byte of distinct pre-tokens, and for each byte of text in stage 2.
#: Measured on Indic text, English and code, and rounded up.
ENGINE_COSTS = {"numba": (36, 26), "tokenizers": (80, 40), "sentencepiece": (60, 0)}

_PARITY_ROUNDS = 5
_MAX_RISE = 0.01  # of the tokens of all languages together
_PARITY_POWER = 3.0  # a language that costs r times the median gets r ** 3 times its weight
_MAX_LANGUAGE_WEIGHT = 64.0

_BUDGET_ROUNDS = 10
_PROMISED = 0.01  # a script's budget is met within one percentage point
_AIMED = 0.005
_MAX_SCRIPT_WEIGHT = 1e5

#: What was left out to stay within the memory limit, as `recipe.json` has it.
Sampled = dict[str, float]


@dataclass(frozen=True)
class SampleSizes:
    """How much of the text training looks at. A recipe records it, to repeat on any machine."""

    #: The most bytes of distinct pre-tokens. Beyond them, rare ones are dropped.
    pretoken_bytes: int | None = None
    #: The most bytes of text for stage 2. Beyond them, it takes a sample of the documents.
    stage_2_bytes: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Mix:
    corpus: Corpus
    sample: SampleSizes = field(default_factory=SampleSizes)
    by_language: Mapping[str, float] = field(default_factory=dict)
    by_script: Mapping[str, float] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return {code: size for code, size in self.corpus.sizes.items() if size}

    @property
    def is_weighted(self) -> bool:
        return bool(self.by_language or self.by_script)

    def weighted(self, shares: str | Mapping[str, float], temperature: float) -> Self:
        """By a recipe's `mix`, as shares of the bytes. `parity` must have been tuned to shares."""
        sizes = self.sizes
        if not isinstance(shares, str):
            shares = _explicit_shares(sizes, shares)
        elif shares == "temperature":  # 1 is proportional, and a high one is even
            largest = max(sizes.values())
            shares = {code: (size / largest) ** (1 / temperature) for code, size in sizes.items()}
        else:
            return self
        scale = sum(sizes.values()) / sum(shares.values())
        weights = {code: scale * shares[code] / size for code, size in sizes.items()}
        return replace(self, by_language=weights)

    def for_stage_2(self, trainer_version: int) -> tuple[Self, Sampled]:
        """Nearly every sentence is distinct, so stage 2 samples documents and not pre-tokens."""
        size, allowed = self.corpus.size, self.sample.stage_2_bytes
        if not allowed or size <= allowed:
            return replace(self, sample=SampleSizes()), {}
        text = sample_share(self.corpus, allowed / size, self.sample.seed)
        if trainer_version > 1:
            text = _with_every_language(text, self.corpus, allowed / size)
        share = round(text.size / size, 6)
        return replace(self, corpus=text, sample=SampleSizes()), {"stage_2_share": share}


@dataclass(frozen=True)
class Trained:
    """What a trainer makes of a mix."""

    model: Segmenter
    #: For `recipe.json`.
    facts: dict[str, Any] = field(default_factory=dict)
    sampled: Sampled = field(default_factory=dict)

    @property
    def backend(self) -> Backend:
        """The model, where it is known to have a vocabulary."""
        return cast(Backend, self.model)


def _with_every_language(sample: Corpus, whole: Corpus, share: float) -> Corpus:
    """Of a few long documents, chance takes none or far too much. There, passages are taken."""
    kept, taken = {}, sample.sizes
    for code, size in whole.sizes.items():
        kept[code] = chunks_of(sample, code)
        if abs(taken[code] - share * size) > share * size / 2:
            cut = ((code, passages(part).explode().drop_nulls()) for part in streamed(whole, code))
            found = sample_bytes(Corpus(gather(cut), whole.name), code, math.ceil(share * size))
            kept |= gather([(code, found)])
    return with_chunks(sample, kept)


def _explicit_shares(sizes: Mapping[str, int], asked: Mapping[str, float]) -> dict[str, float]:
    """If some languages are not named, they divide what is left of 1 by their sizes."""
    shares = {choose_languages(name, sizes)[0]: share for name, share in asked.items()}
    others = {code: size for code, size in sizes.items() if code not in shares}
    left = 1 - sum(shares.values())
    if others and left <= 0:
        raise InputError(
            f"The mix leaves no share for {', '.join(others)}. Name them, give shares that add up "
            "to less than 1, or leave them out with languages=."
        )
    return shares | {code: left * size / sum(others.values()) for code, size in others.items()}


def default_limit() -> float:
    return max(MIN_GB, _USUAL_SHARE * memory_bytes() / 1e9)


def estimated_gb(size: int, costs: tuple[int, int]) -> float:
    """Peak memory for `size` bytes of text. The stages follow each other, so the larger counts."""
    # Heaps' law, through 35 MB of distinct pre-tokens in 180 MB of 25 languages.
    distinct = min(size, 35e6 * (size / 180e6) ** 0.75)
    return float(BASE_BYTES + max(costs[0] * distinct, costs[1] * size)) / 1e9


def fitted_sample(sample: SampleSizes, gigabytes: float, costs: tuple[int, int]) -> SampleSizes:
    """The sample with its sizes, where it has none, set to the most that the limit allows."""
    room = gigabytes * 1e9 - BASE_BYTES
    return SampleSizes(
        sample.pretoken_bytes or int(room / costs[0]),
        sample.stage_2_bytes or int(room / max(costs[1], 1)),
        sample.seed,
    )


def check_dev(dev: Corpus) -> None:
    files = [path for paths in dev.files.values() for path in paths]
    for path in files:
        parts = path.lower().replace("\\", "/").split("/")[-3:]
        if parts[0] == "parallel" or "test" in parts[-2:-1] or "devtest" in "".join(parts[-2:]):
            raise InputError(
                f"{path}: test text, which a mix must not be tuned on. Give a dev set."
            )
    sizes = {len(dev.texts(code)): code for code in dev.languages}
    if len(sizes) > 1:
        first, second, *_ = (f"{origin(dev, code)} has {n:,}" for n, code in sizes.items())
        raise InputError(f"dev must be parallel, but {first} documents and {second}. Fix them.")


def parity_shares(
    mix: Mix, dev: Corpus | None, in_passages: bool, train: Callable[[Mix], Trained]
) -> dict[str, float]:
    """The shares, of those tried, under which the costliest language is cheapest."""
    languages = [code for code in mix.sizes if code != CODE]
    texts = {code: dev.texts(code) for code in languages if dev and code in dev.languages}
    scale = dict.fromkeys(texts, 1.0)
    untested = [code for code in languages if code not in texts]
    kept, held = split_off(mix.corpus, untested, in_passages)
    lengths = {code: _characters(text) for code, text in texts.items()}
    for code in held.languages:
        if len(held.texts(code)) and len(kept.texts(code)):
            # With no translation, suppose the content takes as many characters as in its script.
            alike = [n for other, n in lengths.items() if other[-4:] == code[-4:]]
            texts[code] = held.texts(code)
            scale[code] = fmean(alike or lengths.values() or [1]) / _characters(texts[code])
    if len(texts) < 2:
        raise InputError("parity needs two languages with dev text, or with some to hold out.")

    weights = dict.fromkeys(mix.sizes, 1.0)
    tried = []
    with progress("Tuning the mix", _PARITY_ROUNDS, "round") as bar:
        for _ in range(_PARITY_ROUNDS):
            model = train(replace(mix, corpus=kept, by_language=weights)).backend
            costs = {
                c: scale[c] * sum(map(len, model.encode(t.to_list()))) for c, t in texts.items()
            }
            tried.append((max(costs.values()), sum(costs.values()), weights))
            middle = median(costs.values())
            raised = {c: weights[c] * (cost / middle) ** _PARITY_POWER for c, cost in costs.items()}
            weights = weights | {c: min(max(raised[c], 1.0), _MAX_LANGUAGE_WEIGHT) for c in raised}
            bar.update()
    allowed = [attempt for attempt in tried if attempt[1] <= tried[0][1] * (1 + _MAX_RISE)]
    weights = min(allowed, key=lambda attempt: attempt[0])[2]
    mass = {code: weights[code] * size for code, size in mix.sizes.items()}
    return {code: float(f"{value / sum(mass.values()):.4g}") for code, value in mass.items()}


def _characters(texts: pl.Series) -> int:
    return int(texts.str.len_chars().cast(pl.Int64).sum())


def _script_counts(tokens: Sequence[bytes], scripts: Sequence[str]) -> np.ndarray:
    found = main_scripts(pl.Series([token.decode(errors="ignore") for token in tokens]))
    return np.array([(found == script).sum() for script in scripts])


def check_budgets(mix: Mix, budgets: Mapping[str, float]) -> None:
    """Refuse, before any training, a script that the text has no letter of."""
    missing = set(budgets) - {s for code in mix.sizes for s in scripts_of_language(code)}
    for batch in streamed(mix.corpus) if missing else ():
        missing = {
            s for s in missing if not batch.str.contains(rf"\p{{{s.replace(' ', '_')}}}").any()
        }
    if missing:
        raise InputError(
            f"The text has no {', '.join(sorted(missing))} to fill a budget with. "
            "Add text in that script, or drop its budget."
        )


def align(
    mix: Mix, budgets: Mapping[str, float], train: Callable[[Mix], Trained]
) -> tuple[Trained, dict[str, Any]]:
    """Weight each script and train again, until the vocabulary meets its budgets.

    Returns the closest model, with its shares and weights as facts for `recipe.json`.
    """
    scripts = list(budgets)
    target = np.array(list(budgets.values())) / sum(budgets.values())
    weights = np.zeros(len(scripts))  # their logarithms
    # By Zipf's law, a script's tokens grow about as this power of its weight. Each round that
    # moved a weight measures the power anew.
    power = np.full(len(scripts), 0.7)
    tried: list[tuple[np.ndarray, np.ndarray]] = []
    best: tuple[float, Trained, dict[str, float], np.ndarray] | None = None
    with progress("Aligning the vocabulary", _BUDGET_ROUNDS, "round") as bar:
        for _ in range(_BUDGET_ROUNDS):
            by_script = dict(zip(scripts, np.exp(weights).round(5).tolist(), strict=True))
            trained = train(replace(mix, by_script=by_script))
            counts = _script_counts(trained.backend.token_bytes, scripts)
            shares = counts / max(counts.sum(), 1)
            miss = float(np.abs(shares - target).max())
            if best is None or miss < best[0]:
                best = miss, trained, by_script, shares
            if miss <= _AIMED:
                break
            level = np.log((counts + 1) / (counts + 1).sum())
            if tried:
                moved, gained = weights - tried[-1][0], level - tried[-1][1]
                moved -= moved @ shares
                clear = np.abs(moved) > 0.15
                power[clear] = np.clip(gained[clear] / moved[clear], 0.3, 1.2)
            tried.append((weights, level))
            weights = weights + np.clip((np.log(target) - level) / power, -3, 3)
            # Only ratios matter among these scripts; their level decides what the others get.
            weights = np.clip(weights - weights @ shares, -np.log(1e3), np.log(_MAX_SCRIPT_WEIGHT))
            bar.update()
    assert best is not None
    miss, trained, by_script, shares = best
    if miss > _PROMISED:
        _explain_miss(scripts, target, shares, counts, tried)
    reached = dict(zip(scripts, shares.round(4).tolist(), strict=True))
    return trained, {"script_shares": reached, "script_weights": by_script}


def _explain_miss(
    scripts: list[str],
    target: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    tried: list[tuple[np.ndarray, np.ndarray]],
) -> None:
    most = np.exp(np.max([level for _, level in tried], axis=0))
    for script, asked, reached, count in zip(scripts, target, most, counts, strict=True):
        if reached < asked - _PROMISED:
            raise InputError(
                f"The text cannot fill a budget of {asked:.1%} for {script}: however it is "
                f"weighted, it gives about {count:,} tokens, or {reached:.1%}. Add text in that "
                "script, lower its budget, or lower vocab_size."
            )
    worst = int(np.abs(shares - target).argmax())
    notify(
        f"{scripts[worst]} has {shares[worst]:.1%} of the vocabulary, not {target[worst]:.1%}: in "
        "this little text, many pairs tie and enter together. Add text, or lower vocab_size."
    )
