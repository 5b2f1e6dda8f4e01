"""What each algorithm is. Its settings are in `recipe`, and its trainer is chosen in `train`."""

from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Literal

from mutant_nb.errors import InputError, check_name
from mutant_nb.training.scores import SCORES, Score

_EITHER_ENGINE = ("tokenizers", "numba")


@dataclass(frozen=True)
class Algorithm:
    #: Its score or rule in a line, for the dashboard.
    summary: str
    kind: Literal["pruning", "merging", "boundless", "unigram", "patches"]
    #: `auto` is the first where it can be. The last is the fastest on much text.
    engines: tuple[str, ...] = ("numba",)
    score: Score = SCORES["bpe_frequency"]
    #: Peak bytes for each byte of distinct pre-tokens and of text, where not its engine's.
    memory: tuple[int, int] | None = None
    #: What a multi-word token must stay within.
    within: Literal["sentences", "lines"] = "sentences"
    #: `transition` is a share of the tokens after this many.
    transition_after: int = 0
    lexicon: Literal["none", "optional", "needed"] = "none"

    @property
    def has_vocabulary(self) -> bool:
        return self.kind != "patches"


def _by_score(score: Score) -> Algorithm:
    """One stage of merges, under a score whose docstring is its formula."""
    return Algorithm(str(score.function.__doc__), "merging", score=score)


ALGORITHMS = {
    "fewest_tokens": Algorithm(
        "Learn too many subwords; keep the V that save most; encode in the fewest.",
        "pruning",
        memory=(60, 12),
    ),
    "mutant": Algorithm(
        "c, within pre-tokens up to 0.9 V; then c across words, never across a sentence end.",
        "merging",
        _EITHER_ENGINE,
    ),
    "mutant_plus": Algorithm(
        "fewest_tokens, with multi-word tokens among its candidates.", "pruning", memory=(36, 40)
    ),
    "super_bpe": Algorithm(
        "c, within pre-tokens up to 256 + 0.9 (V − 256); then c across a whole line.",
        "merging",
        _EITHER_ENGINE,
        within="lines",
        transition_after=256,
    ),
    "boundless_bpe": Algorithm(
        "c, with merges of whole pre-tokens competing from the start. Approximate.",
        "boundless",
        memory=(36, 40),
    ),
    "unigram_lm": Algorithm(
        "Maximise Σ ln Σ_paths Π p(piece) by EM from 3V seeds, keeping 75% a round.",
        "unigram",
        ("sentencepiece",),
    ),
    **{name: _by_score(score) for name, score in SCORES.items()},
    "bpe_frequency": replace(_by_score(SCORES["bpe_frequency"]), engines=_EITHER_ENGINE),
    "morpheme_bpe": replace(_by_score(SCORES["morpheme_bpe"]), lexicon="needed"),
    "entropy_patches": Algorithm(
        "Cut where H(next byte | last 3 bytes) > 4.2 bits; 2 to 16 bytes a patch.", "patches"
    ),
}


def find_algorithm(given: Any) -> tuple[str, Algorithm]:
    """The name and record of a named algorithm, or of a score of the user's own."""
    if not callable(given):
        check_name("algorithm", given, ALGORITHMS)
        return given, ALGORITHMS[given]
    score = Score(getattr(given, "py_func", given))
    try:
        if isinstance(score.function, FunctionType) and not score.function.__kwdefaults__:
            score.parameters  # noqa: B018 - it raises unless each has a number as its default
            name = given.__name__.strip("<>")
            algorithm = replace(_by_score(score), lexicon="optional")
            return f"own_{name}" if name in ALGORITHMS else name, algorithm
    except (TypeError, ValueError):
        pass
    raise not_a_score(given)


def not_a_score(function: object) -> InputError:
    return InputError(
        f"{function!r} cannot be a score. Write a plain function of a pair, whose other arguments "
        "have numbers as defaults and names that no setting has: def score(pair, beta=0.5)."
    )
