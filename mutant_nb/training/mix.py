"""A mix: the training text with a weight on each language and script, within a memory limit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Self, TypeVar

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, compacted, origin, sample_share, streamed, total_bytes
from mutant_nb.corpus.datasets import split_off
from mutant_nb.corpus.languages import CODE, choose_languages
from mutant_nb.corpus.scripts import main_scripts, scripts_of_language
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.parallel import memory_bytes
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.segmenter import Backend
from mutant_nb.training.counts import SCHEMA, counted, totals

# The memory that training will take, and how its text is thinned to stay within a limit.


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


# A mix: the training text with a weight on each language, and on each script.


# Weighted counts are whole numbers of this fraction of an occurrence, so their sums are exact.
_PARTS = 1024
_FOLD_ROWS = 4_000_000


@dataclass(frozen=True)
class Mix:
    corpus: Corpus
    normalizer: str
    #: Whether counts may stay in fractions. Only frequency is blind to their unit.
    any_unit: bool
    by_language: Mapping[str, float] = field(default_factory=dict)
    by_script: Mapping[str, float] = field(default_factory=dict)
    sample: SampleSizes = field(default_factory=SampleSizes)
    #: What `sample` has come to so far, for the recipe. Copies of a mix share it.
    thinning: dict[str, float] = field(default_factory=dict)
    #: Called after each counting, when merging is about to leave all cores but one idle.
    meanwhile: Callable[[], object] = tuple
    #: Whether stage 1 goes through the cache, for a sweep.
    shares_stage_1: bool = False
    #: Whether to count and encode by compiled code, which a fresh install must first compile.
    compiled: bool = True
    #: Whether a rare pre-token that sampling keeps also counts for those that it drops.
    unbiased: bool = True
    _scripts: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return {code: size for code, size in self.corpus.sizes.items() if size}

    def for_stage_2(self) -> Self:
        """Nearly every sentence is distinct, so stage 2's memory grows with its text."""
        size, allowed = self.corpus.size, self.sample.stage_2_bytes
        text = self.corpus
        if allowed and size > allowed:
            text = sample_share(text, allowed / size, self.sample.seed)
            self.thinning["stage_2_share"] = round(text.size / size, 6)
        return replace(self, corpus=text, sample=SampleSizes())

    def with_shares(self, shares: Mapping[str, float]) -> Self:
        """Each language weighted so that it is this share of the bytes."""
        sizes = self.sizes
        scale = sum(sizes.values()) / sum(shares.values())
        weights = {code: scale * shares[code] / size for code, size in sizes.items()}
        return replace(self, by_language=weights, _scripts={})

    def weighted(self, shares: str | Mapping[str, float], temperature: float) -> Self:
        """By a recipe's `mix`. `parity` must have been tuned to its shares."""
        if shares == "temperature":
            return self.with_shares(temperature_shares(self.sizes, temperature))
        if isinstance(shares, str):
            return self
        return self.with_shares(explicit_shares(self.sizes, shares))

    def as_seen(self) -> Self | None:
        """The mix that counts no pre-token more often than the text has it. None if this one does.

        A weight or sampling can make one occurrence into many. Ask once this mix has been counted.
        """
        is_thinned = self.sample.pretoken_bytes and "pretokens_dropped" in self.thinning
        if not (self.by_language or self.by_script or is_thinned):
            return None
        return replace(self, by_language={}, by_script={}, thinning={}, unbiased=False)

    def with_script_weights(self, weights: Mapping[str, float]) -> Self:
        return replace(self, by_script=dict(weights))

    def counts(self, pattern: str) -> pl.DataFrame:
        """Columns `pretoken` and `count`, under the weights, in no particular order."""
        table, count = self._gathered(pattern), pl.col("count")
        self.meanwhile()
        if not self.by_language and not self.by_script:
            return table
        if self.by_script:
            table = table.sort("pretoken")
            if pattern not in self._scripts:
                self._scripts[pattern] = main_scripts(table["pretoken"])
            count *= self._scripts[pattern].replace_strict(self.by_script, default=1.0)
        count = count if self.any_unit else count / _PARTS
        return table.with_columns(count.round().cast(pl.Int64)).filter(pl.col("count") > 0)

    def _gathered(self, pattern: str) -> pl.DataFrame:
        """Add up the shards' counts, and thin them whenever they outgrow their room."""
        room, random = self.sample.pretoken_bytes, np.random.default_rng(self.sample.seed)
        parts, waiting, dropped = [SCHEMA.to_frame()], 0, 0

        def folded(size: int | None) -> pl.DataFrame:
            nonlocal dropped
            table = totals(pl.concat(parts))
            parts.clear()
            kept = thinned(table, size, random, self.unbiased) if size else table
            if dropped := dropped + table.height - kept.height:
                self.thinning["pretokens_dropped"] = dropped
            return kept

        for language, part in counted(self.corpus, pattern, self.normalizer, self.compiled):
            if self.by_language or self.by_script:
                weight = max(1, round(_PARTS * self.by_language.get(language, 1)))
                part = part.with_columns(pl.col("count") * weight)
            parts.append(part)
            if (waiting := waiting + part.height) > max(_FOLD_ROWS, parts[0].height):
                # Twice the room, so that a pre-token's count has time to build up.
                table, waiting = folded(room and 2 * room), 0
                parts.append(table.with_columns(compacted(table["pretoken"])))
        return folded(room)


def temperature_shares(sizes: Mapping[str, int], temperature: float) -> dict[str, float]:
    """Shares in proportion to size^(1/T): T = 1 is proportional, and a large T is even."""
    largest = max(sizes.values())
    return {code: (size / largest) ** (1 / temperature) for code, size in sizes.items()}


def explicit_shares(sizes: Mapping[str, int], asked: Mapping[str, float]) -> dict[str, float]:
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


# The `parity` mix: give more weight to the languages that the same content costs most in.


ROUNDS = 5
MAX_RISE = 0.01  # of the total over all languages
STEP = 3.0  # a language that costs r times the median has its weight multiplied by r ** STEP
MAX_PARITY_WEIGHT = 64.0


def check_dev(dev: Corpus) -> None:
    files = [path for paths in dev._files.values() for path in paths]
    for path in files:
        parts = path.lower().replace("\\", "/").split("/")[-3:]
        if parts[0] == "parallel" or "test" in parts[-2:-1] or "devtest" in "".join(parts[-2:]):
            raise InputError(
                f"{path}: test text, which a mix must not be tuned on. Give a dev set."
            )
    sizes = {len(dev.texts(code)): code for code in dev.languages}
    if len(sizes) > 1:
        first, second, *_ = (f"{origin(dev, code)} has {n:,}" for n, code in sizes.items())
        raise InputError(f"dev must be parallel, but {first} documents and {second}. Mend them.")


def parity_shares(
    mix: Mix, dev: Corpus | None, in_passages: bool, train: Callable[[Mix], Backend]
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
    with progress("Tuning the mix", ROUNDS, "round") as bar:
        for _ in range(ROUNDS):
            model = train(replace(mix, corpus=kept, by_language=weights, _scripts={}))
            costs = {
                c: scale[c] * sum(map(len, model.encode(t.to_list()))) for c, t in texts.items()
            }
            tried.append((max(costs.values()), sum(costs.values()), weights))
            middle = median(costs.values())
            weights = weights | {
                code: min(max(weights[code] * (cost / middle) ** STEP, 1.0), MAX_PARITY_WEIGHT)
                for code, cost in costs.items()
            }
            bar.update()
    allowed = [attempt for attempt in tried if attempt[1] <= tried[0][1] * (1 + MAX_RISE)]
    weights = min(allowed, key=lambda attempt: attempt[0])[2]
    mass = {code: weights[code] * size for code, size in mix.sizes.items()}
    return {code: float(f"{value / sum(mass.values()):.4g}") for code, value in mass.items()}


def _characters(texts: pl.Series) -> int:
    return int(texts.str.len_chars().cast(pl.Int64).sum())


# Corpus-driven alignment: weight each script until the vocabulary meets its budget.


PROMISED = 0.01  # a share is met within one percentage point
AIMED = 0.005
MAX_ROUNDS = 10
MAX_SCRIPT_WEIGHT = 1e5

T = TypeVar("T")


def script_counts(tokens: Sequence[bytes], scripts: Sequence[str]) -> np.ndarray:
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
    mix: Mix, budgets: Mapping[str, float], train: Callable[[Mix], tuple[T, Sequence[bytes]]]
) -> tuple[T, Mix, dict[str, float]]:
    """Retrain on reweighted counts. Returns the closest model, its mix, and the shares it has."""
    scripts = list(budgets)
    target = np.array(list(budgets.values())) / sum(budgets.values())
    weights = np.log([mix.by_script.get(script, 1.0) for script in scripts])
    # By Zipf's law, a script's tokens grow about as this power of its weight. Each round that
    # moved a weight measures the power anew.
    power = np.full(len(scripts), 0.7)
    tried: list[tuple[np.ndarray, np.ndarray]] = []
    best: tuple[float, T, Mix, np.ndarray] | None = None
    with progress("Aligning the vocabulary", MAX_ROUNDS, "round") as bar:
        for _ in range(MAX_ROUNDS):
            mix = mix.with_script_weights(
                dict(zip(scripts, np.exp(weights).round(5).tolist(), strict=True))
            )
            model, tokens = train(mix)
            counts = script_counts(tokens, scripts)
            shares = counts / max(counts.sum(), 1)
            miss = float(np.abs(shares - target).max())
            if best is None or miss < best[0]:
                best = miss, model, mix, shares
            if miss <= AIMED:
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
            weights = np.clip(weights - weights @ shares, -np.log(1e3), np.log(MAX_SCRIPT_WEIGHT))
            bar.update()
    assert best is not None
    miss, model, mix, shares = best
    if miss > PROMISED:
        _explain_miss(scripts, target, shares, counts, tried)
    return model, mix, dict(zip(scripts, shares.round(4).tolist(), strict=True))


def _explain_miss(
    scripts: list[str],
    target: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    tried: list[tuple[np.ndarray, np.ndarray]],
) -> None:
    most = np.exp(np.max([level for _, level in tried], axis=0))
    for script, asked, reached, count in zip(scripts, target, most, counts, strict=True):
        if reached < asked - PROMISED:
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
