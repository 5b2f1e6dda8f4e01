"""The merge scores. Each step of training merges the pair that scores highest.

These are plain Python, compiled when training starts, exactly as a user's own score is.
To add one, write it here with its formula as its docstring, and list it in `SCORES`. It is then an
algorithm of that name, whose settings are the function's further arguments.
"""

import dis
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

NEVER = -math.inf  # the score of a pair that must not be merged


class PairStats(NamedTuple):
    """An adjacent pair of tokens (u, v), as the training text stands now. A merge score takes one.

    Attributes:
        count: c, the pair's occurrences, overlaps included.
        left: f(u), the occurrences of its first token.
        right: f(v), the occurrences of its second token.
        total: N, the number of tokens in the text.
        length: L, the bytes of the merged token.
        ratio: r = cN / (f(u) f(v)), which says how much commoner the pair is than chance.
        same: Whether u and v are the same token.
        disjoint: c without overlaps, so it is 1 in `aaa`.
        alignment: M, given a `lexicon`: the share of its occurrences in those words that lie within
            a morph, less the share that cross a boundary.

    Example:
        >>> def dice(pair: mn.PairStats) -> float:
        ...     return 2 * pair.count / (pair.left + pair.right)
        >>> mn.train("sample/train", dice, 8_192)
    """

    count: float  # type: ignore[assignment]
    left: float
    right: float
    total: float
    length: float
    ratio: float
    same: bool
    disjoint: float
    alignment: float


def bpe_frequency(pair: PairStats) -> float:
    """c: the commonest pair."""
    return pair.count


def length_penalized(pair: PairStats, beta: float = 0.5) -> float:
    """c / L^β: frequency, discounted so that long tokens grow more slowly."""
    return pair.count / math.pow(pair.length, beta)


def wordpiece_pmi(pair: PairStats, smoothing: float = 1.0) -> float:
    """c / ((f(u) + 1)(f(v) + 1)): WordPiece's score, smoothed."""
    return pair.count / ((pair.left + smoothing) * (pair.right + smoothing))


def wp_bpe_base(pair: PairStats) -> float:
    """c / (f(u) f(v)): association alone, which favours the rarest tokens."""
    return pair.count / (pair.left * pair.right)


def wp_bpe_ft(pair: PairStats) -> float:
    """c / (f(u) f(v)), for pairs seen at least twice."""
    return wp_bpe_base(pair)


def wp_bpe_pig(pair: PairStats) -> float:
    """c log2 r: the information gained over all occurrences."""
    return pair.count * math.log2(pair.ratio)


def wp_bpe_ppig(pair: PairStats, beta: float = 0.35) -> float:
    """c max(0, log2 r) / L^β: positive information gain, discounted by length."""
    return pair.count * max(0.0, math.log2(pair.ratio)) / math.pow(pair.length, beta)


def wp_bpe_scp(pair: PairStats, discount: float = 0.75) -> float:
    """max(0, c − 0.75) / √(f(u) f(v)): how well each token predicts the other."""
    return max(0.0, pair.count - discount) / math.sqrt(pair.left * pair.right)


def wp_bpe_npmi(pair: PairStats, gamma: float = 0.5) -> float:
    """c^γ ln r / −ln(c / N): normalised PMI, weighted by frequency."""
    # ln r = ln(N / c) + ln(c² / f(u) f(v)). With N in one place, rounding cannot raise the score.
    shortfall = math.log(pair.count**2 / (pair.left * pair.right))
    return math.pow(pair.count, gamma) * (1 + shortfall / math.log(pair.total / pair.count))


def _fall(x: float, by: float) -> float:
    """g(x) − g(x − by) for g(x) = x log2 x, without subtracting two large numbers."""
    rest = (x - by) * math.log1p(-by / x) / math.log(2) if by < x else 0.0
    return by * math.log2(x) - rest


def mdl_bits(pair: PairStats, token_bits: float = 24.0, byte_bits: float = 8.0) -> float:
    """The bits saved on the text under a unigram code, less 24 + 8L to store the token."""
    c = pair.disjoint
    parts = _fall(pair.left, 2 * c) if pair.same else _fall(pair.left, c) + _fall(pair.right, c)
    saved = _fall(pair.total, c) - parts + c * math.log2(c) - token_bits - byte_bits * pair.length
    return saved if saved > 0 else NEVER


def morpheme_bpe(pair: PairStats, strength: float = 2.0) -> float:
    """c e^(λM): frequency, raised within the lexicon's morphs and lowered across them."""
    score = pair.count * math.exp(strength * pair.alignment)
    return score if score >= 1 else NEVER


def fields_read(function: Callable[..., float]) -> set[str]:
    """The fields that a score may depend on: all, if the pair is used other than as `pair.x`."""
    code = function.__code__
    pair, read = code.co_varnames[0], set()
    for step, following in pairwise(dis.get_instructions(code)):
        # From Python 3.13, one instruction may name two variables.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if pair in names and re.search("FAST|DEREF|CELL|CLOSURE", step.opname):
            if following.opname != "LOAD_ATTR" or pair in names[:-1]:
                return set(PairStats._fields)
            read.add(following.argval)
    return read


@dataclass(frozen=True)
class Score:
    function: Callable[..., float]
    #: As published. Training uses the setting `min_count`, but recipes before format 3 had none.
    min_count: int = 1
    #: Merging only lowers N. If that never raises a score, an old score bounds the current one.
    #: Otherwise, a score that reads `total` or `ratio` is computed for all pairs after each merge.
    falls_with_total: bool = False

    @property
    def parameters(self) -> dict[str, float]:
        """The function's arguments after the pair, with their defaults."""
        _, *others = inspect.signature(self.function).parameters.values()
        return {parameter.name: float(parameter.default) for parameter in others}


SCORES = {
    score.function.__name__: score
    for score in (
        Score(bpe_frequency),
        Score(length_penalized),
        Score(wp_bpe_base),
        Score(wp_bpe_pig, falls_with_total=True),
        Score(morpheme_bpe),
        Score(wordpiece_pmi, min_count=2),
        Score(wp_bpe_ft, min_count=2, falls_with_total=True),
        Score(wp_bpe_ppig, min_count=2, falls_with_total=True),
        Score(wp_bpe_scp, min_count=2),
        Score(wp_bpe_npmi, min_count=2, falls_with_total=True),
        Score(mdl_bits, min_count=2, falls_with_total=True),
    )
}
