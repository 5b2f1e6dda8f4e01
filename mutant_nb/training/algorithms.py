"""Every algorithm, as one record each."""

from dataclasses import replace
from typing import Any

from mutant_nb.tokenizer.patches import MAX_ORDER
from mutant_nb.training.bpe import train_boundless, train_bpe
from mutant_nb.training.markov import train_patches
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import OPTIONAL, OPTIONAL_IN_PRUNING, Algorithm, Recipe, Trained
from mutant_nb.training.scores import SCORES, Score
from mutant_nb.training.unigram import train_unigram

_TEXT: dict[str, Any] = {"languages": (), "hold_out": ()}
_COMMON: dict[str, Any] = {
    "vocab_size": 32_768,
    "pretokenizer": "llama4",
    "normalizer": "none",
    "special_tokens": (),
    **_TEXT,
    "engine": "auto",
    **OPTIONAL,
}
_EITHER_ENGINE = ("tokenizers", "numba")


def by_score(score: Score) -> Algorithm:
    """One stage of merges, under a score whose docstring is its formula."""
    settings = _COMMON | {"min_count": score.min_count} | score.parameters
    return Algorithm(str(score.function.__doc__), train_bpe, settings, score=score)


def _train_pruned(mix: Mix, recipe: Recipe) -> Trained:
    from mutant_nb.training.prune import train_pruned  # loads Numba

    return train_pruned(mix, recipe)


ALGORITHMS = {
    "mutant": Algorithm(
        "c, within pre-tokens up to 0.9 V; then c across words, never across a sentence end.",
        train_bpe,
        _COMMON | {"normalizer": "nfkc", "transition": 0.9, "max_words": 4},
        engines=_EITHER_ENGINE,
    ),
    "mutant_plus": Algorithm(
        "Both stages oversize; keep the V tokens that save most; encode in the fewest.",
        _train_pruned,
        _COMMON
        | {"pretokenizer": "indic", "normalizer": "nfkc", "max_words": 4}
        | {"subwords": 2.0, "superwords": 1.5, "rounds": 10, "burst": 0.35}
        | OPTIONAL_IN_PRUNING,
        {"subwords": (0.1, 10), "superwords": (0, 10), "rounds": (1, 100)}
        | {"burst": (0, 1), "cohesion": (0, 1)},
        memory=(36, 30),
        unigram=True,
    ),
    "super_bpe": Algorithm(
        "c, within pre-tokens up to 256 + 0.9 (V − 256); then c across a whole line.",
        train_bpe,
        _COMMON | {"transition": 0.9, "max_words": 4},
        engines=_EITHER_ENGINE,
        within="lines",
        transition_after=256,
    ),
    "boundless_bpe": Algorithm(
        "c, with merges of whole pre-tokens competing from the start. Approximate.",
        train_boundless,
        _COMMON | {"max_words": 4},
        memory=(36, 40),
    ),
    "unigram_lm": Algorithm(
        "Maximise Σ ln Σ_paths Π p(piece) by EM from 3V seeds, keeping 75% a round.",
        train_unigram,
        _COMMON,
        engines=("sentencepiece",),
        unigram=True,
    ),
    **{name: by_score(score) for name, score in SCORES.items()},
    "bpe_frequency": replace(
        by_score(SCORES["bpe_frequency"]), settings=_COMMON, engines=_EITHER_ENGINE
    ),
    "morpheme_bpe": replace(by_score(SCORES["morpheme_bpe"]), lexicon="needed"),
    "entropy_patches": Algorithm(
        "Cut where H(next byte | last 3 bytes) > 4.2 bits; 2 to 16 bytes a patch.",
        train_patches,
        _TEXT
        | {"order": 3, "smoothing": 0.05, "threshold": 4.2, "min_length": 2, "max_length": 16},
        {"order": (0, MAX_ORDER), "smoothing": (1e-9, 1e9), "min_length": (1, 1024)},
    ),
}
