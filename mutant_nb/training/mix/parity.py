"""The `parity` mix: give more weight to the languages that the same content costs most in."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, median

import polars as pl

from mutant_nb.corpus.corpus import Corpus, origin
from mutant_nb.corpus.datasets import split_off
from mutant_nb.corpus.languages import CODE
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.training.mix.weights import Mix

ROUNDS = 5
MAX_RISE = 0.01  # of the total over all languages
STEP = 3.0  # a language that costs r times the median has its weight multiplied by r ** STEP
MAX_WEIGHT = 64.0


def check_dev(dev: Corpus) -> None:
    files = [path for paths in dev._files.values() for path in paths]
    for path in files:
        parts = path.lower().replace("\\", "/").split("/")[-3:]
        if parts[0] == "parallel" or "test" in parts[-2:-1] or "devtest" in "".join(parts[-2:]):
            raise CorpusError(
                f"{path}: test text, which a mix must not be tuned on. Give a dev set."
            )
    sizes = {len(dev.texts(code)): code for code in dev.languages}
    if len(sizes) > 1:
        first, second, *_ = (f"{origin(dev, code)} has {n:,}" for n, code in sizes.items())
        raise CorpusError(f"dev must be parallel, but {first} documents and {second}. Mend them.")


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
        raise CorpusError("parity needs two languages with dev text, or with some to hold out.")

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
                code: min(max(weights[code] * (cost / middle) ** STEP, 1.0), MAX_WEIGHT)
                for code, cost in costs.items()
            }
            bar.update()
    allowed = [attempt for attempt in tried if attempt[1] <= tried[0][1] * (1 + MAX_RISE)]
    weights = min(allowed, key=lambda attempt: attempt[0])[2]
    mass = {code: weights[code] * size for code, size in mix.sizes.items()}
    return {code: float(f"{value / sum(mass.values()):.4g}") for code, value in mass.items()}


def _characters(texts: pl.Series) -> int:
    return int(texts.str.len_chars().cast(pl.Int64).sum())
