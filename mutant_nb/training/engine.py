"""The merge engine: exact greedy merging of weighted rows, under any score."""

from collections.abc import Iterator, Sequence

import numpy as np

from mutant_nb.errors import CorpusError, SettingError
from mutant_nb.progress import progress
from mutant_nb.tokenizer.trie import NONE
from mutant_nb.training import kernels as k
from mutant_nb.training.compiled import compile_score
from mutant_nb.training.merges import Merge, Sequences
from mutant_nb.training.scores import Score, bpe_frequency, fields_read

MAX_NODES = 2**31 - 1  # positions are 32-bit; counts are 64-bit
_NODES_A_CALL = 250_000  # so that Python sees Ctrl-C between calls


def learn_merges(
    rows: Sequences,
    tokens: Sequence[bytes],
    score: Score,
    parameters: Sequence[float],
    expected: int,
    stage: str,
) -> Iterator[Merge]:
    """The best merge at each step, for as long as the caller asks and a pair can be merged."""
    is_frequency = score.function is bpe_frequency
    native = None if is_frequency else compile_score(score.function, parameters)
    state = _start(rows, tokens, _rule(score, native.address if native else 0))
    spelled, ids = list(tokens), {token: index for index, token in enumerate(tokens)}
    pair = k.best_pair(state, NONE, NONE, NONE)
    with progress(stage, expected, "token") as bar:
        while True:
            if (undefined := state.totals[k.UNDEFINED]) != NONE:
                left, right = (spelled[index] for index in state.pairs[undefined, :2])
                raise SettingError(
                    f"The score {score.function.__name__} is NaN for {left!r} + {right!r} (count "
                    f"{state.counts[undefined, k.COUNT]}). Return -math.inf to pass over a pair."
                )
            if pair == NONE:
                return
            left, right = spelled[state.pairs[pair, k.LEFT]], spelled[state.pairs[pair, k.RIGHT]]
            yield left, right
            token = ids.setdefault(left + right, len(spelled))
            if token == len(spelled):
                spelled.append(left + right)
            # Every new pair holds the new token, on one side or the other.
            state = _with_room(state, len(spelled), 2 * len(spelled))
            pair = k.advance(state, pair, token)
            bar.update(bar.n < expected)


def _rule(score: Score, address: int) -> k.Large:
    read = fields_read(score.function)
    rule = np.zeros(5, np.int64)
    rule[k.ADDRESS], rule[k.MIN_COUNT] = address, score.min_count
    rule[k.READS_TOKENS] = bool(read & {"left", "right", "ratio"})
    rule[k.READS_DISJOINT] = "disjoint" in read
    if read & {"total", "ratio"}:
        rule[k.READS_TOTAL] = k.FALLING if score.falls_with_total else k.FREELY
    return rule


def _start(rows: Sequences, tokens: Sequence[bytes], rule: k.Large) -> k.State:
    if len(rows.ids) > MAX_NODES:
        raise CorpusError("Over 2 GB of distinct pre-tokens do not fit. Train on a sample.")
    state = k.State(
        nodes=np.zeros((len(rows.ids), 8), np.int32),
        weights=np.array(rows.counts, np.int64),
        tokens=np.array([[0, len(token), NONE, NONE] for token in tokens], np.int64),
        pairs=np.zeros((0, 8), np.int32),
        counts=np.zeros((0, 4), np.int64),
        scores=np.zeros(0),
        heap=np.zeros(0, np.int32),
        pending=np.zeros(0, np.int32),
        slots=np.zeros((0, 2), np.int64),
        totals=np.array([0, 0, 0, 0, 0, NONE], np.int64),
        rule=rule,
        waiting=np.array(rows.waiting, np.int32),
        offsets=np.array(rows.offsets, np.int64),
    )
    k.lay_out(state, np.array(rows.ids, np.int32), np.array(rows.lengths, np.int64))
    if len(rows.gold_cuts):
        marks = k.IN_LEXICON | np.where(rows.gold_cuts, k.CUT_BEFORE, 0)
        state.nodes[-len(marks) :, k.MARKS] = marks
    for start in range(0, len(rows.ids), _NODES_A_CALL):
        stop = min(start + _NODES_A_CALL, len(rows.ids))
        state = _with_room(state, len(tokens), stop - start)
        k.count_pairs(state, start, stop)
    return state


def _with_room(state: k.State, tokens: int, new_pairs: int) -> k.State:
    """The same state, grown if need be: the kernels never allocate."""
    if tokens > len(state.tokens):
        blank = np.tile([0, 0, NONE, NONE], (tokens, 1))
        state = state._replace(tokens=np.concatenate([state.tokens, blank]))
    used = int(state.totals[k.PAIRS])
    if used + new_pairs > len(state.pairs):
        size = 1 << (used + new_pairs).bit_length()
        grown = {"slots": np.full((2 * size, 2), NONE, np.int64)}
        for name in ("pairs", "counts", "scores", "heap", "pending"):
            old = getattr(state, name)
            grown[name] = np.zeros((size, *old.shape[1:]), old.dtype)
            grown[name][:used] = old[:used]
        state = state._replace(**grown)  # type: ignore[arg-type]
        k.index_pairs(state)
    return state
