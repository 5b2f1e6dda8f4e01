"""The merge engine: exact greedy merging of weighted rows, under any score."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np
import polars as pl
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import utf8
from mutant_nb.errors import InputError, suggestion
from mutant_nb.runtime.jit import compiled
from mutant_nb.runtime.parallel import release_freed
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.lookup import NONE, ROOT, build_trie, follow
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training import first_merges
from mutant_nb.training import merge_loop as loop
from mutant_nb.training.counts import Merge, Sequences
from mutant_nb.training.scores import PairStats, Score, bpe_frequency, fields_read

_SIGNATURE = numba.float64(*[numba.float64] * 8)  # of a compiled score
MAX_NODES = 2**31 - 1  # positions are 32-bit; counts are 64-bit
_LEAST_HEAP = 20_000  # pairs let into the heap when it runs empty or is crowded
_BANNED = -(2**62)  # a count that never comes back above zero
_MERGES_A_CALL = 256


def learn_merges(
    rows: Sequences,
    tokens: Sequence[bytes],
    score: Score,
    parameters: Sequence[float],
    expected: int,
    stage: str,
    allows: Callable[[bytes], bool] | None = None,
) -> Iterator[Merge]:
    """The best merge at each step, for as long as the caller asks and a pair can be merged.

    Given `allows`, a pair is passed over unless it spells a new token that this accepts.
    """
    is_frequency = score.function is bpe_frequency
    native = None if is_frequency else _compiled_score(score.function, parameters)
    spelled = list(tokens)
    is_plain = is_frequency and not (allows or len(rows.gold_cuts) or len(rows.waiting))
    with progress(stage, expected, "token") as bar:
        if is_plain and rows.ids.dtype == np.uint8 and len(rows.ids) >= first_merges.LEAST_BYTES:
            sweeps = first_merges.Sweeps(rows)
            yield from sweeps.merges(spelled, score.min_count)
            rows = sweeps.rows()
            del sweeps
            release_freed()
            bar.update(min(len(spelled) - len(tokens), expected))
        state = _start(rows, spelled, _rule(score, native.address if native else 0))
        del rows
        ids = {token: index for index, token in enumerate(spelled)}
        pair, crowded = loop.best_pair(state, NONE, NONE, NONE), 0
        more = np.zeros((0 if allows else _MERGES_A_CALL, 2), np.int64)
        while True:
            while (pair == NONE and state.floor[0] > -math.inf) or state.totals[
                loop.HEAP
            ] > crowded:
                pair = _move_floor(state)
                crowded = 4 * max(_LEAST_HEAP, state.totals[loop.HEAP])
            if (undefined := state.totals[loop.UNDEFINED]) != NONE:
                left, right = (spelled[state.pairs[side][undefined]] for side in ("left", "right"))
                raise InputError(
                    f"The score {score.function.__name__} is NaN for {left!r} + {right!r} (count "
                    f"{state.pairs['count'][undefined]}). Return -math.inf to pass over a pair."
                )
            if pair == NONE:
                return
            best = state.pairs[pair]
            left, right = spelled[best["left"]], spelled[best["right"]]
            if allows and (left + right in ids or not allows(left + right)):
                best["count"], state.pending[0], state.totals[loop.PENDING] = _BANNED, pair, 1
                pair = loop.best_pair(state, NONE, NONE, NONE)
                continue
            yield left, right
            token = ids.setdefault(left + right, len(spelled))
            if token == len(spelled):
                spelled.append(left + right)
            # Every new pair holds the new token, on one side or the other.
            state = _grown(state, len(spelled) + len(more), 2 * len(spelled))
            pair, made = loop.advance(state, pair, token, len(spelled), crowded, more)
            for first, second in more[:made].tolist():
                yield spelled[first], spelled[second]
                spelled.append(spelled[first] + spelled[second])
                ids[spelled[-1]] = len(spelled) - 1
            bar.update(min(1 + made, expected - bar.n))


def _rule(score: Score, address: int) -> Integers:
    read = fields_read(score.function)
    rule = np.zeros(5, np.int64)
    rule[loop.ADDRESS], rule[loop.MIN_COUNT] = address, score.min_count
    rule[loop.READS_TOKENS] = bool(read & {"left", "right", "ratio"})
    rule[loop.READS_DISJOINT] = "disjoint" in read
    if read & {"total", "ratio"}:
        rule[loop.READS_TOTAL] = loop.FALLING if score.falls_with_total else loop.FREELY
    return rule


def _move_floor(state: loop.State) -> int:
    """Leave just the leading pairs in the heap. Most pairs are too rare ever to lead."""
    scores = state.pairs["score"][: state.totals[loop.PAIRS]]
    place = len(scores) - max(_LEAST_HEAP, len(scores) // 50)
    state.floor[0] = np.partition(scores, place)[place] if place > 0 else -math.inf
    loop.rescore_all(state)
    return loop.best_pair(state, NONE, NONE, NONE)


def _start(rows: Sequences, tokens: Sequence[bytes], rule: Integers) -> loop.State:
    if (size := len(rows.ids) + len(rows.lengths) + 2) > MAX_NODES:
        raise InputError("Over 2 GB of distinct pre-tokens do not fit. Set a lower memory_gb.")
    ends = np.cumsum(rows.lengths)

    def nodes_of(places: Integers) -> Integers:
        return places + np.searchsorted(ends, places, "right") + 1

    # Few weights are distinct, so they stay in the cache. Rows that others wait for need their own.
    weights, weight_of_row = (
        (rows.counts, np.arange(len(ends)))
        if len(rows.waiting)
        else np.unique(rows.counts, return_inverse=True)
    )
    lexicon = nodes_of(np.arange(len(rows.ids) - len(rows.gold_cuts), len(rows.ids)))
    marks = np.zeros(size - lexicon.min(initial=size), np.uint8)
    marks[lexicon[rows.gold_cuts] - size] = loop.CUT_BEFORE
    state = loop.State(
        nodes=np.zeros((size, 3), np.int32),
        weights=np.array(weights, np.int64),
        marks=marks,
        tokens=np.array(list(map(_row, tokens)), np.int64),
        taken=np.zeros(loop.HASHES, bool),
        pairs=np.zeros(0, loop.PAIR_TYPE),
        extras=np.zeros((0, 3), np.int64),
        pool=np.zeros(size + size // 16, np.int32),
        fresh=np.zeros((2 * size, 2), np.int32),
        heap=np.zeros(0, np.int32),
        pending=np.zeros(0, np.int32),
        pair_with=np.full((len(tokens), 2), NONE, np.int32),
        totals=np.array([0, 0, 0, 0, 0, 0, 0, NONE], np.int64),
        floor=np.array([-math.inf if rule[loop.READS_TOTAL] == loop.FREELY else math.inf]),
        rule=rule,
        waiting=nodes_of(rows.waiting).astype(np.int32),
        offsets=np.array(rows.offsets, np.int64),
    )
    state.taken[state.tokens[:, loop.HASH]] = True
    loop.lay_out(state, rows.ids, np.array(rows.lengths, np.int64), weight_of_row)
    slots = np.zeros((0, 2), np.int64)
    for start in range(0, size - 1, loop.NODES_A_CALL):
        stop = min(start + loop.NODES_A_CALL, size - 1)
        state = _grown(state, len(tokens), stop - start)
        most = min(int(state.totals[loop.PAIRS]) + stop - start, len(tokens) ** 2)
        if len(slots) < 1.3 * most:
            slots = np.full((2 << most.bit_length(), 2), NONE, np.int64)
            loop.index_pairs(state, slots)
        loop.count_pairs(state, slots, start, stop)
    loop.list_nodes(state)
    return state


def _row(token: bytes) -> list[int]:
    size = len(token)
    return [0, size, NONE, NONE, int.from_bytes(token) % loop.HASHES, pow(256, size, loop.HASHES)]


def _grown(state: loop.State, tokens: int, new_pairs: int) -> loop.State:
    """The same state, grown if need be: the loops never allocate."""
    if tokens > len(state.tokens):
        state = state._replace(
            tokens=np.concatenate([state.tokens, np.tile(_row(b""), (tokens, 1))]),
            pair_with=np.full((len(state.tokens) + tokens, 2), NONE, np.int32),
        )
    used = int(state.totals[loop.PAIRS])
    if used + new_pairs > len(state.pairs):
        # Zeros take no memory until they are written to, so room is cheap and copying is not.
        size, grown = max(2 * (used + new_pairs), len(state.nodes) // 4), {}
        for name in ("pairs", "extras", "heap", "pending"):
            old = getattr(state, name)
            grown[name] = np.zeros((size, *old.shape[1:]), old.dtype)
            if name != "extras" or len(state.marks) or state.rule[loop.READS_DISJOINT]:
                grown[name][:used] = old[:used]
        state = state._replace(**grown)
    return state


def _compiled_score(function: Callable[..., float], parameters: Sequence[float]) -> Any:
    """A C function of a pair's statistics, so that the loops compile only once for all scores.

    Its `address` is valid while the result is kept.
    """
    # A user's function may read variables that have changed since, so only ours are kept.
    ours = function.__module__ == PairStats.__module__
    return (_compile if ours else _compile.__wrapped__)(function, tuple(parameters))


@lru_cache(maxsize=32)
def _compile(function: Callable[..., float], values: tuple[float, ...]) -> Any:
    score = _jitted(function, {})

    def entry(
        c: float, u: float, v: float, n: float, length: float, same: float, apart: float, m: float
    ) -> float:
        pair = PairStats(c, u, v, n, length, c * n / (u * v), same > 0, apart, m)
        return score(pair, *values)  # type: ignore[no-any-return]

    try:
        return numba.cfunc(_SIGNATURE, error_model="numpy")(entry)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise InputError(
            f"The score {function.__name__} cannot be compiled: {_cause(error)} Use arithmetic, "
            f"if, math and NumPy on the pair's fields ({', '.join(PairStats._fields)}), "
            "and return a number."
        ) from None


def _jitted(function: Any, done: dict[object, Any]) -> Any:
    """The function under Numba, along with the plain functions that it calls."""
    if function not in done:
        scope = dict(function.__globals__)
        cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        done[function] = numba.njit(copy, error_model="numpy")
        for name in function.__code__.co_names:
            if isinstance(scope.get(name), FunctionType):
                scope[name] = _jitted(scope[name], done)
        for cell in cells:
            if isinstance(cell.cell_contents, FunctionType):
                cell.cell_contents = _jitted(cell.cell_contents, done)
    return done[function]


def _cause(error: Exception) -> str:
    """What Numba objects to, and the line of source, out of its page of diagnostics."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if field := re.search(r"Unknown attribute '(\w+)' of type PairStats", text):
        return f"a pair has no {field[1]!r}. {suggestion(field[1], PairStats._fields)}"
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("Failed in")]
    cause = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    if re.match(r"No conversion from .* to float64", cause):
        return f"it returns {cause.split()[3]}."
    not_ours = r'File "(?!.*training.engine\.py).*", line \d+:\n(?:.*\n){1,4}?(.+)\n\s*\^'
    source = re.search(not_ours, text)
    return f"{cause.rstrip('.')[:300]}{f', in `{source[1].strip()}`' if source else ''}."


def occurrences(tokens: Sequence[bytes], counts: pl.DataFrame) -> Integers:
    """How often each token occurs in the pre-tokens of a table of counts, overlaps included."""
    place = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    data, ends = utf8(counts["pretoken"])
    trie, found = build_trie([t.decode("latin-1") for t in place]), np.zeros(len(place), np.int64)
    _count(np.frombuffer(data, np.uint8), ends, counts["count"].to_numpy().copy(), trie, found)
    return found[[place[token] for token in tokens]]


def frequent(
    merges: Iterator[Merge], counts: pl.DataFrame, least: int, at_once: int
) -> Iterator[Merge]:
    """Those whose token occurs `least` times. None of them can be built on one that does not."""
    while batch := list(islice(merges, at_once)):
        seen = occurrences([left + right for left, right in batch], counts)
        yield from (merge for merge, times in zip(batch, seen, strict=True) if times >= least)


@compiled
def _count(
    data: NDArray[Any], ends: Integers, weights: Integers, trie: Integers, found: Integers
) -> None:
    row = 0
    for start in range(len(data)):
        while start == ends[row]:
            row += 1
        edge = ROOT
        for at in range(start, ends[row]):
            edge = follow(trie, edge, data[at])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                found[trie[edge, 1]] += weights[row]
