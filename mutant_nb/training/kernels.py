"""The merge engine's inner loops, compiled by Numba once and cached.

Each token of each row is a *node* in a linked list. Nodes at which the same pair starts are linked
too, so a merge visits only its own occurrences. Pairs sit in a heap that knows their places: a
merge lowers f(u) and f(v), and can thereby raise the score of any other pair that holds u or v.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import float64
from numba.extending import intrinsic
from numpy.typing import NDArray

from mutant_nb.jit import compiled, inlined
from mutant_nb.tokenizer.trie import NONE, find_slot

# Columns of `nodes`. SYMBOL is NONE in a pre-token that is not yet whole (boundless_bpe).
SYMBOL, PREVIOUS, NEXT, ROW, PAIR, EARLIER, LATER, MARKS = range(8)
# Bits of MARKS: the node is in a lexicon word; a gold boundary is before it; one is inside it.
IN_LEXICON, CUT_BEFORE, CUT_INSIDE = 1, 2, 4
# Columns of `pairs`. The NEXT_WITH columns chain all pairs that share a left, or a right, token.
LEFT, RIGHT, FIRST, PLACE, NEXT_WITH_LEFT, NEXT_WITH_RIGHT, TOUCHED, SCORED = range(8)
# Columns of `counts`, which has a row for each pair.
COUNT, DISJOINT, WITHIN, ACROSS = range(4)
# Columns of `tokens`.
FREQUENCY, LENGTH, AS_LEFT, AS_RIGHT = range(4)
# Entries of `totals`.
TOKENS, PAIRS, HEAP, PENDING, STEP, UNDEFINED = range(6)
# Entries of `rule`, and the ways in which a score may depend on N.
ADDRESS, MIN_COUNT, READS_TOKENS, READS_DISJOINT, READS_TOTAL = range(5)
NOT_AT_ALL, FALLING, FREELY = range(3)

Small = NDArray[np.int32]
Large = NDArray[np.int64]


class State(NamedTuple):
    nodes: Small
    weights: Large  # of each row
    tokens: Large
    pairs: Small
    counts: Large
    scores: NDArray[np.float64]
    heap: Small
    pending: Small  # the pairs whose counts changed in this step
    slots: Large  # an open-addressed table of (left << 32 | right, pair)
    totals: Large
    rule: Large
    #: Row r, once it is one token, appears at the nodes waiting[offsets[r]:offsets[r + 1]].
    waiting: Small
    offsets: Large


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address. Passing the function itself would defeat the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * len(arguments))
        unpacked = [builder.extract_value(values[1], n) for n in range(len(arguments))]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return float64(address, arguments), generate


@compiled
def index_pairs(s: State) -> None:
    """Fill an empty `slots`, after it has grown."""
    for pair in range(s.totals[PAIRS]):
        key = np.int64(s.pairs[pair, LEFT]) << 32 | s.pairs[pair, RIGHT]
        slot = find_slot(s.slots, key)
        s.slots[slot, 0], s.slots[slot, 1] = key, pair


@inlined
def _find_pair(s: State, left: int, right: int) -> int:
    key = int(np.int64(left) << 32 | right)
    slot = find_slot(s.slots, key)
    if s.slots[slot, 0] == NONE:
        pair = s.totals[PAIRS]
        s.totals[PAIRS] += 1
        s.slots[slot, 0], s.slots[slot, 1] = key, pair
        s.pairs[pair, LEFT], s.pairs[pair, RIGHT] = left, right
        s.pairs[pair, FIRST] = s.pairs[pair, PLACE] = s.pairs[pair, TOUCHED] = NONE
        s.pairs[pair, NEXT_WITH_LEFT], s.tokens[left, AS_LEFT] = s.tokens[left, AS_LEFT], pair
        s.pairs[pair, NEXT_WITH_RIGHT], s.tokens[right, AS_RIGHT] = s.tokens[right, AS_RIGHT], pair
    return int(s.slots[slot, 1])


@inlined
def _tally(s: State, node: int, pair: int, sign: int) -> None:
    s.counts[pair, COUNT] += sign * s.weights[s.nodes[node, ROW]]
    if s.nodes[node, MARKS]:
        following = s.nodes[s.nodes[node, NEXT], MARKS]
        crosses = s.nodes[node, MARKS] & CUT_INSIDE or following & (CUT_BEFORE | CUT_INSIDE)
        s.counts[pair, ACROSS if crosses else WITHIN] += sign
    if s.pairs[pair, TOUCHED] != s.totals[STEP]:
        s.pairs[pair, TOUCHED] = s.totals[STEP]
        s.pending[s.totals[PENDING]] = pair
        s.totals[PENDING] += 1


@inlined
def _link(s: State, node: int) -> None:
    """Count the pair that starts at a node, if there is one."""
    following = s.nodes[node, NEXT] if node != NONE else NONE
    if following != NONE and s.nodes[node, SYMBOL] != NONE and s.nodes[following, SYMBOL] != NONE:
        pair = _find_pair(s, s.nodes[node, SYMBOL], s.nodes[following, SYMBOL])
        first = s.pairs[pair, FIRST]
        s.nodes[node, PAIR], s.nodes[node, EARLIER], s.nodes[node, LATER] = pair, NONE, first
        if first != NONE:
            s.nodes[first, EARLIER] = node
        s.pairs[pair, FIRST] = node
        _tally(s, node, pair, 1)


@inlined
def _unlink(s: State, node: int) -> None:
    pair = s.nodes[node, PAIR] if node != NONE else NONE
    if pair != NONE:
        earlier, later = s.nodes[node, EARLIER], s.nodes[node, LATER]
        if earlier == NONE:
            s.pairs[pair, FIRST] = later
        else:
            s.nodes[earlier, LATER] = later
        if later != NONE:
            s.nodes[later, EARLIER] = earlier
        s.nodes[node, PAIR] = NONE
        _tally(s, node, pair, -1)


@inlined
def _better(s: State, a: int, b: int) -> bool:
    if s.scores[a] != s.scores[b]:
        return bool(s.scores[a] > s.scores[b])
    side = LEFT if s.pairs[a, LEFT] != s.pairs[b, LEFT] else RIGHT
    return bool(s.pairs[a, side] < s.pairs[b, side])


@compiled
def _sift(s: State, pair: int, place: int) -> None:
    """Put a pair where it belongs in the heap, starting from a free place."""
    while place > 0 and _better(s, pair, s.heap[(place - 1) // 2]):
        s.heap[place] = s.heap[(place - 1) // 2]
        s.pairs[s.heap[place], PLACE], place = place, (place - 1) // 2
    while 2 * place + 1 < s.totals[HEAP]:
        child = 2 * place + 1
        if child + 1 < s.totals[HEAP] and _better(s, s.heap[child + 1], s.heap[child]):
            child += 1
        if not _better(s, s.heap[child], pair):
            break
        s.heap[place] = s.heap[child]
        s.pairs[s.heap[place], PLACE], place = place, child
    s.heap[place], s.pairs[pair, PLACE] = pair, place


@inlined
def _score(s: State, pair: int) -> float:
    count = s.counts[pair, COUNT]
    if count < s.rule[MIN_COUNT]:
        return -math.inf
    if not s.rule[ADDRESS]:
        return float(count)
    left, right = s.pairs[pair, LEFT], s.pairs[pair, RIGHT]
    within, across = s.counts[pair, WITHIN], s.counts[pair, ACROSS]
    statistics = (
        float(count),
        float(s.tokens[left, FREQUENCY]),
        float(s.tokens[right, FREQUENCY]),
        float(s.totals[TOKENS]),
        float(s.tokens[left, LENGTH] + s.tokens[right, LENGTH]),
        1.0 if left == right else 0.0,
        float(s.counts[pair, DISJOINT] if left == right else count),
        (within - across) / max(within + across, 1),
    )
    score: float = _call(s.rule[ADDRESS], statistics)
    if math.isnan(score):
        s.totals[UNDEFINED] = pair
        return -math.inf
    # Drop the last 9 bits, so that scores equal on paper, such as 1/√2 and 3/√18, are a tie.
    spread = score * 513
    return spread - (spread - score) if math.isfinite(spread) else score


@inlined
def _rescore(s: State, pair: int) -> None:
    score, place = _score(s, pair), s.pairs[pair, PLACE]
    changed = place == NONE or score != s.scores[pair]
    s.scores[pair], s.pairs[pair, SCORED] = score, s.totals[STEP]
    if score == -math.inf:
        if place != NONE:
            s.totals[HEAP] -= 1
            s.pairs[pair, PLACE] = NONE
            if place < s.totals[HEAP]:
                _sift(s, s.heap[s.totals[HEAP]], place)
    elif changed:
        if place == NONE:
            place = s.totals[HEAP]
            s.totals[HEAP] += 1
        _sift(s, pair, place)


@compiled
def _count_disjoint(s: State, pair: int) -> int:
    """How many merges a pair (u, u) would make: a run of k tokens holds k // 2."""
    total, node = 0, s.pairs[pair, FIRST]
    while node != NONE:
        before = s.nodes[node, PREVIOUS]
        if before == NONE or s.nodes[before, PAIR] != pair:
            run, end = 1, node
            while s.nodes[end, PAIR] == pair:
                run, end = run + 1, s.nodes[end, NEXT]
            total += run // 2 * s.weights[s.nodes[node, ROW]]
        node = s.nodes[node, LATER]
    return total


@compiled
def best_pair(s: State, left: int, right: int, merged: int) -> int:
    """The best pair now, or NONE, given the tokens whose frequencies have just changed."""
    for index in range(s.totals[PENDING]):
        pair = s.pending[index]
        if s.rule[READS_DISJOINT] and s.pairs[pair, LEFT] == s.pairs[pair, RIGHT]:
            s.counts[pair, DISJOINT] = _count_disjoint(s, pair)
        if s.rule[READS_TOTAL] != FREELY:
            _rescore(s, pair)
    s.totals[PENDING] = 0

    if s.rule[READS_TOTAL] == FREELY:  # any score may have risen, so look at them all
        best = NONE
        for pair in range(s.totals[PAIRS]):
            s.scores[pair] = _score(s, pair)
            if s.scores[pair] > -math.inf and (best == NONE or _better(s, pair, best)):
                best = pair
        return best

    for token in (left, right, merged):
        if s.rule[READS_TOKENS] and token != NONE:
            for start, onward in ((AS_LEFT, NEXT_WITH_LEFT), (AS_RIGHT, NEXT_WITH_RIGHT)):
                pair = s.tokens[token, start]
                while pair != NONE:
                    if s.counts[pair, COUNT] and s.pairs[pair, SCORED] != s.totals[STEP]:
                        _rescore(s, pair)
                    pair = s.pairs[pair, onward]
    # An old score is an upper bound, so the top of the heap is the best once it is up to date.
    while s.rule[READS_TOTAL] and s.totals[HEAP] and s.pairs[s.heap[0], SCORED] != s.totals[STEP]:
        _rescore(s, s.heap[0])
    return int(s.heap[0]) if s.totals[HEAP] else NONE


@compiled
def lay_out(s: State, ids: Small, lengths: Large) -> None:
    node = 0
    for row in range(len(lengths)):
        for index in range(lengths[row]):
            s.nodes[node, SYMBOL], s.nodes[node, ROW], s.nodes[node, PAIR] = ids[node], row, NONE
            s.nodes[node, PREVIOUS] = node - 1 if index else NONE
            s.nodes[node, NEXT] = node + 1 if index + 1 < lengths[row] else NONE
            if ids[node] != NONE:
                s.tokens[ids[node], FREQUENCY] += s.weights[row]
                s.totals[TOKENS] += s.weights[row]
            node += 1


@compiled
def count_pairs(s: State, start: int, stop: int) -> None:
    for node in range(start, stop):
        _link(s, node)


@compiled
def _now_whole(s: State, row: int, token: int) -> None:
    """Let a pre-token that has become one token pair with its neighbours."""
    for index in range(s.offsets[row], s.offsets[row + 1]):
        node = s.waiting[index]
        s.nodes[node, SYMBOL] = token
        _link(s, s.nodes[node, PREVIOUS])
        _link(s, node)


@compiled
def advance(s: State, pair: int, token: int) -> int:
    """Merge every occurrence of a pair into a token, and return the next best pair."""
    s.totals[STEP] += 1
    left: Any = np.int64(s.pairs[pair, LEFT])
    right: Any = np.int64(s.pairs[pair, RIGHT])
    s.tokens[token, LENGTH] = s.tokens[left, LENGTH] + s.tokens[right, LENGTH]
    merged = 0
    while s.pairs[pair, FIRST] != NONE:
        node = s.pairs[pair, FIRST]
        # Occurrences overlap only in a run of one token, which is merged from its left end.
        while s.nodes[node, PREVIOUS] != NONE and s.nodes[s.nodes[node, PREVIOUS], PAIR] == pair:
            node = s.nodes[node, PREVIOUS]
        while node != NONE and s.nodes[node, PAIR] == pair:
            before, second, row = s.nodes[node, PREVIOUS], s.nodes[node, NEXT], s.nodes[node, ROW]
            after = s.nodes[second, NEXT]
            _unlink(s, before)
            _unlink(s, node)
            _unlink(s, second)
            s.nodes[node, SYMBOL], s.nodes[node, NEXT] = token, after
            if s.nodes[second, MARKS] & (CUT_BEFORE | CUT_INSIDE):
                s.nodes[node, MARKS] |= CUT_INSIDE
            if after != NONE:
                s.nodes[after, PREVIOUS] = node
            _link(s, before)
            _link(s, node)
            merged += s.weights[row]
            if before == NONE and after == NONE and row + 1 < len(s.offsets):
                _now_whole(s, row, token)
            node = after
    s.tokens[left, FREQUENCY] -= merged
    s.tokens[right, FREQUENCY] -= merged
    s.tokens[token, FREQUENCY] += merged
    s.totals[TOKENS] -= merged
    return best_pair(s, left, right, token)
