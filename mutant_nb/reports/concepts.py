"""Every algorithm and metric in a line. A merge score's line is its own docstring."""

import polars as pl

from mutant_nb.metrics.formulas import METRICS
from mutant_nb.training.recipe import ALGORITHMS
from mutant_nb.training.scores import SCORES

_ALGORITHMS = {
    "mutant": "c, within pre-tokens up to 0.9 V; then c across words, never across a sentence end.",
    "mutant_plus": "Both stages oversize; keep the V tokens that save most; encode in the fewest.",
    "super_bpe": "c, within pre-tokens up to 256 + 0.9 (V − 256); then c across a whole line.",
    "boundless_bpe": "c, with merges of whole pre-tokens competing from the start. Approximate.",
    "unigram_lm": "Maximise Σ ln Σ_paths Π p(piece) by EM from 3V seeds, keeping 75% a round.",
    "entropy_patches": "Cut where H(next byte | last 3 bytes) > 4.2 bits; 2 to 16 bytes a patch.",
}
_BOUNDARIES = {
    "f1": "2 hits / (cuts + gold cuts)",
    "precision": "hits / cuts",
    "recall": "hits / gold cuts",
}
_METRICS = {
    "tokens": "Σ tokens",
    "fertility": "Σ tokens / Σ words",
    "bytes_per_token": "Σ bytes / Σ tokens",
    "nsl": "Σ tokens / Σ the baseline's tokens. Reduction is the mean over languages of 1 − NSL.",
    "nsl_per_line": "The mean over documents of tokens / the baseline's tokens",
    "premium": "Σ tokens / Σ English tokens, on parallel text",
    "word_split_rate": "Words with a cut inside / words",
    "continued_word_rate": "Σ (n − 1) / Σ n, where a word overlaps n tokens",
    "renyi_efficiency": "log2(Σ p^α) / (1 − α) / log2 V, with α = 2.5",
    "gini": "Σ (2i − V − 1) nᵢ / (V Σ n), over all V token counts in rising order",
    "active_fraction": "Tokens that occur / V",
    "unknown_rate": "Bytes in unknown tokens or dropped / bytes. Over 1%, a result is not ranked.",
    "round_trip_rate": "Documents that decode to themselves / documents",
    **{
        f"{kind}_{name}": f"The mean over {unit} of {formula}"
        for kind, unit in {"morph": "words", "identifier": "identifiers"}.items()
        for name, formula in _BOUNDARIES.items()
    },
    "bpb": "Σ −ln p(token) / (ln 2 × bytes), on held-out text",
    "train_bpb": "The same on one step's batch",
    "equivalent_steps": "The first step at which GPT-2's smoothed train BPB is down to this BPB",
    "accuracy": "Share of questions where argmax ln p(choice) is right",
    "accuracy_norm": "Share of questions where argmax ln p(choice) / its bytes is right",
    "first_token_ms": "The mean time to read a prompt and choose one token",
    "tokens_per_second": "Σ output tokens / Σ seconds",
    "bytes_per_second": "Σ output bytes / Σ seconds",
    "glitch_tokens": "Of the K tokens nearest the unused ones' mean, those after the transition",
}


def algorithms() -> pl.DataFrame:
    lines = _ALGORITHMS | {name: str(score.function.__doc__) for name, score in SCORES.items()}
    return pl.DataFrame({"algorithm": name, "score or rule": lines[name]} for name in ALGORITHMS)


def metrics() -> pl.DataFrame:
    return pl.DataFrame(
        {"metric": name, "meaning": m.title, "formula": _METRICS[name], "better": m.better}
        for name, m in METRICS.items()
    )
