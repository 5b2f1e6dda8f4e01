"""Corpus-driven alignment: weight each script until the vocabulary meets its budget."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import streamed
from mutant_nb.corpus.scripts import main_scripts, scripts_of_language
from mutant_nb.errors import SettingError, notify
from mutant_nb.runtime.progress import progress
from mutant_nb.training.mix.weights import Mix

PROMISED = 0.01  # a share is met within one percentage point
AIMED = 0.005
MAX_ROUNDS = 10
MAX_WEIGHT = 1e5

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
        raise SettingError(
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
            weights = np.clip(weights - weights @ shares, -np.log(1e3), np.log(MAX_WEIGHT))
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
            raise SettingError(
                f"The text cannot fill a budget of {asked:.1%} for {script}: however it is "
                f"weighted, it gives about {count:,} tokens, or {reached:.1%}. Add text in that "
                "script, lower its budget, or lower vocab_size."
            )
    worst = int(np.abs(shares - target).argmax())
    notify(
        f"{scripts[worst]} has {shares[worst]:.1%} of the vocabulary, not {target[worst]:.1%}: in "
        "this little text, many pairs tie and enter together. Add text, or lower vocab_size."
    )
