"""The merge engine's inner loops, compiled by Numba once and cached.

Each token of each row starts as a *node* in one array, and knows the pair that starts at it. Each
pair lists its nodes in a pool; an entry goes stale when a neighbour merges, and is then passed
over. Pairs that score at least a floor sit in a heap that knows their places: a merge lowers f(u)
and f(v), and can thereby raise the score of any other pair that holds u or v.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import float64
from numba.extending import intrinsic
from numpy.typing import NDArray

from mutant_nb.runtime.jit import in_place, inlined, prefetch
from mutant_nb.tokenizer.lookup import NONE, find_slot
from mutant_nb.tokenizer.segmenter import Integers

# Columns of `nodes`. SYMBOL is NONE between rows, and in a pre-token that is not yet whole
# (boundless_bpe). In a token of several nodes, the second and the last hold minus their number.
SYMBOL, PAIR, WEIGHT = range(3)
# Bits of `marks`: a gold boundary is before the node; one is inside it.
CUT_BEFORE, CUT_INSIDE = 1, 2
# Columns of `extras`, which has a row for each pair. Only two scores ever write to it.
DISJOINT, WITHIN, ACROSS = range(3)
# Columns of `tokens`. AS_LEFT and AS_RIGHT start chains of all pairs that hold the token.
# HASH is its bytes as one number, and SHIFT is 256 to the power of its length, both modulo HASHES.
FREQUENCY, LENGTH, AS_LEFT, AS_RIGHT, HASH, SHIFT = range(6)
HASHES = 8_388_593  # a prime
# Entries of `totals`.
TOKENS, PAIRS, HEAP, PENDING, POOL, STEP, FIRST_NEW, UNDEFINED = range(8)
# Entries of `rule`, and the ways in which a score may depend on N.
ADDRESS, MIN_COUNT, READS_TOKENS, READS_DISJOINT, READS_TOTAL = range(5)
NOT_AT_ALL, FALLING, FREELY = range(3)

_SMALL_FIELDS = "left right size place touched scored next_with_left next_with_right"
#: A pair's nodes are pool[start:start + size].
PAIR_TYPE = np.dtype(
    [("count", "i8"), ("score", "f8"), ("start", "u4")]
    + [(name, "i4") for name in _SMALL_FIELDS.split()],
    align=True,
)

_AHEAD = 8  # entries of a list
NODES_A_CALL = 250_000  # so that Python sees Ctrl-C between calls

Int32s = NDArray[np.int32]


class State(NamedTuple):
    nodes: Int32s
    weights: Integers
    marks: NDArray[np.uint8]  # of the last nodes, which spell a lexicon
    tokens: Integers
    taken: NDArray[np.bool_]  # whether a token has this hash
    pairs: Any
    extras: Integers
    pool: Int32s
    fresh: Int32s  # (node, pair) for the nodes that got a new pair in this step
    heap: Int32s
    pending: Int32s  # the pairs whose counts changed in this step
    #: For each token, the last pair that it made with a new token: on its left, and on its right.
    pair_with: Int32s
    totals: Integers
    floor: NDArray[np.float64]
    rule: Integers
    #: Row r, once it is one token, appears at the nodes waiting[offsets[r]:offsets[r + 1]].
    waiting: Int32s
    offsets: Integers


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address. Passing the function itself would defeat the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * len(arguments))
        unpacked = [builder.extract_value(values[1], n) for n in range(len(arguments))]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return float64(address, arguments), generate


@inlined
def _next(s: State, node: int) -> int:
    return int(node - min(s.nodes[node + 1, SYMBOL], -1))


@inlined
def _previous(s: State, node: int) -> int:
    return int(node + min(s.nodes[node - 1, SYMBOL], -1))


@inlined
def _new_pair(s: State, left: int, right: int) -> int:
    pair = s.totals[PAIRS]
    s.totals[PAIRS] += 1
    p = s.pairs[pair]
    p.left, p.right, p.place, p.touched = left, right, NONE, NONE
    p.next_with_left, s.tokens[left, AS_LEFT] = s.tokens[left, AS_LEFT], pair
    p.next_with_right, s.tokens[right, AS_RIGHT] = s.tokens[right, AS_RIGHT], pair
    return int(pair)


@inlined
def _tally(s: State, node: int, pair: int, sign: int) -> None:
    p = s.pairs[pair]
    p.count += sign * s.weights[s.nodes[node, WEIGHT]]
    marked = node - len(s.nodes)  # from the end
    if marked >= -len(s.marks):
        following = s.marks[_next(s, node) - len(s.nodes)]
        crosses = s.marks[marked] & CUT_INSIDE or following & (CUT_BEFORE | CUT_INSIDE)
        s.extras[pair, ACROSS if crosses else WITHIN] += sign
    if p.touched != s.totals[STEP]:
        p.touched = s.totals[STEP]
        s.pending[s.totals[PENDING]] = pair
        s.totals[PENDING] += 1


@inlined
def _unlink(s: State, node: int) -> None:
    if s.nodes[node, PAIR] != NONE:
        _tally(s, node, s.nodes[node, PAIR], -1)
        s.nodes[node, PAIR] = NONE


@inlined
def _better(s: State, a: int, b: int) -> bool:
    p, q = s.pairs[a], s.pairs[b]
    if p.score != q.score:
        return bool(p.score > q.score)
    return bool(p.left < q.left if p.left != q.left else p.right < q.right)


@in_place
def _sift(s: State, pair: int, place: int) -> None:
    """Put a pair where it belongs in the heap, starting from a free place."""
    while place > 0 and _better(s, pair, s.heap[(place - 1) // 2]):
        s.heap[place] = s.heap[(place - 1) // 2]
        s.pairs[s.heap[place]].place, place = place, (place - 1) // 2
    while 2 * place + 1 < s.totals[HEAP]:
        child = 2 * place + 1
        if child + 1 < s.totals[HEAP] and _better(s, s.heap[child + 1], s.heap[child]):
            child += 1
        if not _better(s, s.heap[child], pair):
            break
        s.heap[place] = s.heap[child]
        s.pairs[s.heap[place]].place, place = place, child
    s.heap[place], s.pairs[pair].place = pair, place


@inlined
def _score(s: State, pair: int) -> float:
    count, left, right = s.pairs[pair].count, s.pairs[pair].left, s.pairs[pair].right
    if count < s.rule[MIN_COUNT]:
        return -math.inf
    if not s.rule[ADDRESS]:
        return float(count)
    within, across = (s.extras[pair, WITHIN], s.extras[pair, ACROSS]) if len(s.marks) else (0, 0)
    statistics = (
        float(count),
        float(s.tokens[left, FREQUENCY]),
        float(s.tokens[right, FREQUENCY]),
        float(s.totals[TOKENS]),
        float(s.tokens[left, LENGTH] + s.tokens[right, LENGTH]),
        1.0 if left == right else 0.0,
        float(s.extras[pair, DISJOINT] if s.rule[READS_DISJOINT] and left == right else count),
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
    p = s.pairs[pair]
    score, place = _score(s, pair), p.place
    changed = place == NONE or score != p.score
    p.score, p.scored = score, s.totals[STEP]
    if score < s.floor[0] or score == -math.inf:
        if place != NONE:
            s.totals[HEAP] -= 1
            p.place = NONE
            if place < s.totals[HEAP]:
                _sift(s, s.heap[s.totals[HEAP]], place)
    elif changed:
        if place == NONE:
            place = s.totals[HEAP]
            s.totals[HEAP] += 1
        _sift(s, pair, place)


@in_place
def _count_disjoint(s: State, pair: int) -> int:
    """How many merges a pair (u, u) would make: a run of k tokens holds k // 2."""
    total, p = 0, s.pairs[pair]
    for index in range(p.start, p.start + p.size):
        node = s.pool[index]
        if s.nodes[node, PAIR] == pair and s.nodes[_previous(s, node), PAIR] != pair:
            run, end = 1, node
            while s.nodes[end, PAIR] == pair:
                run, end = run + 1, _next(s, end)
            total += run // 2 * s.weights[s.nodes[node, WEIGHT]]
    return total


@in_place
def rescore_all(s: State) -> None:
    for pair in range(s.totals[PAIRS]):
        _rescore(s, pair)


@in_place
def best_pair(s: State, left: int, right: int, merged: int) -> int:
    """The best pair, given the tokens whose frequencies have just changed. NONE if no pair
    reaches the floor."""
    for index in range(s.totals[PENDING]):
        pair = s.pending[index]
        if s.rule[READS_DISJOINT] and s.pairs[pair].left == s.pairs[pair].right:
            s.extras[pair, DISJOINT] = _count_disjoint(s, pair)
        if s.rule[READS_TOTAL] != FREELY:
            _rescore(s, pair)
    s.totals[PENDING] = 0

    if s.rule[READS_TOTAL] == FREELY:  # any score may have risen, so look at them all
        best = NONE
        for pair in range(s.totals[PAIRS]):
            s.pairs[pair].score = _score(s, pair)
            if s.pairs[pair].score > -math.inf and (best == NONE or _better(s, pair, best)):
                best = pair
        return best

    for token in (left, right, merged):
        if s.rule[READS_TOKENS] and token != NONE:
            for side in (AS_LEFT, AS_RIGHT):
                pair = s.tokens[token, side]
                while pair != NONE:
                    p = s.pairs[pair]
                    if p.count and p.scored != s.totals[STEP]:
                        _rescore(s, pair)
                    pair = p.next_with_left if side == AS_LEFT else p.next_with_right
    # An old score is an upper bound, so the top of the heap is the best once it is up to date.
    while s.rule[READS_TOTAL] and s.totals[HEAP] and s.pairs[s.heap[0]].scored != s.totals[STEP]:
        _rescore(s, s.heap[0])
    return int(s.heap[0]) if s.totals[HEAP] else NONE


@in_place
def lay_out(s: State, ids: Any, lengths: Integers, weight_of_row: Integers) -> None:
    """Each row after a node of no token, and two more of those at the end."""
    node = source = 0
    for row in range(len(lengths)):
        weight = s.weights[weight_of_row[row]]
        s.nodes[node, SYMBOL] = s.nodes[node, PAIR] = NONE
        for _ in range(lengths[row]):
            node, symbol, source = node + 1, np.int32(ids[source]), source + 1
            s.nodes[node, SYMBOL], s.nodes[node, PAIR] = symbol, NONE
            s.nodes[node, WEIGHT] = weight_of_row[row]
            if symbol != NONE:
                s.tokens[symbol, FREQUENCY] += weight
                s.totals[TOKENS] += weight
        node += 1
    for last in range(node, len(s.nodes)):
        s.nodes[last, SYMBOL] = s.nodes[last, PAIR] = NONE


@in_place
def index_pairs(s: State, slots: Integers) -> None:
    """Fill an empty open-addressed table of (left << 32 | right, pair)."""
    for pair in range(s.totals[PAIRS]):
        key = np.int64(s.pairs[pair].left) << 32 | s.pairs[pair].right
        slot = find_slot(slots, key)
        slots[slot, 0], slots[slot, 1] = key, pair


@in_place
def count_pairs(s: State, slots: Integers, start: int, stop: int) -> None:
    for node in range(start, stop):
        left, right = s.nodes[node, SYMBOL], s.nodes[node + 1, SYMBOL]
        if left != NONE and right != NONE:
            key = np.int64(left) << 32 | right
            slot = find_slot(slots, key)
            if slots[slot, 0] == NONE:
                slots[slot, 0], slots[slot, 1] = key, _new_pair(s, left, right)
            s.nodes[node, PAIR] = slots[slot, 1]
            s.pairs[slots[slot, 1]].size += 1
            _tally(s, node, slots[slot, 1], 1)


@inlined
def _allot_pool(s: State, first_pair: int) -> None:
    """Give each pair from this one on as much of the pool as its size, and empty its list."""
    for pair in range(first_pair, s.totals[PAIRS]):
        p = s.pairs[pair]
        p.start, s.totals[POOL], p.size = s.totals[POOL], s.totals[POOL] + p.size, 0


@inlined
def _append(s: State, pair: int, node: int) -> None:
    p = s.pairs[pair]
    s.pool[p.start + p.size], p.size = node, p.size + 1


@in_place
def _list_anew(s: State) -> None:
    """Write every pair's list anew, with no stale entries."""
    for pair in range(s.totals[PAIRS]):
        s.pairs[pair].size = 0
    for node in range(len(s.nodes)):
        if s.nodes[node, PAIR] != NONE:
            s.pairs[s.nodes[node, PAIR]].size += 1
    list_nodes(s)


@in_place
def list_nodes(s: State) -> None:
    """Write every pair's list, given its size."""
    s.totals[POOL] = 0
    _allot_pool(s, 0)
    for node in range(len(s.nodes)):
        if s.nodes[node, PAIR] != NONE:
            _append(s, s.nodes[node, PAIR], node)


@inlined
def _relink(s: State, node: int, token: int, used: int) -> int:
    """Count the pair that now starts at a node, if any, and note it in `fresh`."""
    left = s.nodes[node, SYMBOL]
    right = s.nodes[_next(s, node), SYMBOL] if left != NONE else NONE
    if right == NONE:
        return used
    other, side = (right, 1) if left == token else (left, 0)
    pair = s.pair_with[other, side]
    if pair < s.totals[FIRST_NEW] or s.pairs[pair].left != left or s.pairs[pair].right != right:
        pair = s.pair_with[other, side] = _new_pair(s, left, right)
    s.nodes[node, PAIR], s.fresh[used, 0], s.fresh[used, 1] = pair, node, pair
    s.pairs[pair].size += 1
    _tally(s, node, pair, 1)
    return used + 1


@inlined
def _look_ahead(s: State, index: int, stop: int) -> None:
    if index + 2 * _AHEAD < stop:
        prefetch(s.nodes, s.pool[index + 2 * _AHEAD] - 2)
        prefetch(s.nodes, s.pool[index + 2 * _AHEAD] + 3)
    if index + _AHEAD < stop and s.nodes[s.pool[index + _AHEAD], PAIR] != NONE:
        node = s.pool[index + _AHEAD]
        prefetch(s.pairs, s.nodes[_previous(s, node), PAIR])
        prefetch(s.pairs, s.nodes[_next(s, node), PAIR])


@inlined
def _merge_at(s: State, pair: int, token: int) -> tuple[int, int]:
    """Merge each occurrence. Returns their weight, and how many nodes in `fresh` have new pairs."""
    merged, used, stop = 0, 0, s.pairs[pair].start + s.pairs[pair].size
    for index in range(s.pairs[pair].start, stop):
        _look_ahead(s, index, stop)
        node = s.pool[index]
        if s.nodes[node, PAIR] != pair:
            continue
        # Occurrences overlap only in a run of one token, which is merged from its left end.
        while s.nodes[_previous(s, node), PAIR] == pair:
            node = _previous(s, node)
        while s.nodes[node, PAIR] == pair:
            before, second = _previous(s, node), _next(s, node)
            after, row = _next(s, second), s.nodes[node, WEIGHT]
            _unlink(s, before)
            _unlink(s, node)
            _unlink(s, second)
            s.nodes[node, SYMBOL] = token
            s.nodes[node + 1, SYMBOL] = s.nodes[after - 1, SYMBOL] = node - after
            end = len(s.nodes)
            if node - end >= -len(s.marks) and s.marks[second - end] & (CUT_BEFORE | CUT_INSIDE):
                s.marks[node - end] |= CUT_INSIDE
            used = _relink(s, node, token, _relink(s, before, token, used))
            merged += s.weights[row]
            whole = s.nodes[before, SYMBOL] == NONE and s.nodes[after, SYMBOL] == NONE
            if whole and row + 1 < len(s.offsets):  # it may now pair with its neighbours in lines
                for gap in s.waiting[s.offsets[row] : s.offsets[row + 1]]:
                    s.nodes[gap, SYMBOL] = token
                    used = _relink(s, gap, token, _relink(s, _previous(s, gap), token, used))
            node = after
    return merged, used


@inlined
def _hash(s: State, pair: int) -> int:
    left, right = s.pairs[pair].left, s.pairs[pair].right
    return int((s.tokens[left, HASH] * s.tokens[right, SHIFT] + s.tokens[right, HASH]) % HASHES)


@in_place
def _merge(s: State, pair: int, token: int) -> int:
    """Merge every occurrence of a pair into a token, and return the next best pair."""
    s.totals[STEP] += 1
    left: Any = np.int64(s.pairs[pair].left)
    right: Any = np.int64(s.pairs[pair].right)
    s.tokens[token, LENGTH] = s.tokens[left, LENGTH] + s.tokens[right, LENGTH]
    s.tokens[token, SHIFT] = s.tokens[left, SHIFT] * s.tokens[right, SHIFT] % HASHES
    s.tokens[token, HASH], s.taken[_hash(s, pair)] = _hash(s, pair), True
    # If an earlier merge spelled the same token, the pairs that it made are used again.
    known = s.tokens[token, AS_LEFT] != NONE or s.tokens[token, AS_RIGHT] != NONE
    if known:
        for other in range(s.totals[PAIRS]):
            p = s.pairs[other]
            if p.left == token:
                s.pair_with[p.right, 1] = other
            elif p.right == token:
                s.pair_with[p.left, 0] = other

    s.totals[FIRST_NEW] = 0 if known else s.totals[PAIRS]
    merged, used = _merge_at(s, pair, token)
    if known or s.totals[POOL] + used > len(s.pool):
        _list_anew(s)
    else:
        _allot_pool(s, s.totals[FIRST_NEW])
        for index in range(used):
            _append(s, s.fresh[index, 1], s.fresh[index, 0])
    s.tokens[left, FREQUENCY] -= merged
    s.tokens[right, FREQUENCY] -= merged
    s.tokens[token, FREQUENCY] += merged
    s.totals[TOKENS] -= merged
    return best_pair(s, left, right, token)


@in_place
def advance(s: State, pair: int, token: int, unused: int, crowded: int, more: Integers) -> Any:
    """Merge a pair into a token. Then go on, into tokens from `unused`, until Python is needed.

    Returns the next best pair, and how many rows of `more` now hold the further merges.
    """
    made = work = 0
    while True:
        work += s.totals[PAIRS] if s.rule[READS_TOTAL] == FREELY else s.pairs[pair].size
        pair, token = _merge(s, pair, token), unused + made
        if pair == NONE or made == len(more) or work > NODES_A_CALL or s.taken[_hash(s, pair)]:
            return pair, made
        has_room = s.totals[PAIRS] + 2 * (token + 1) <= len(s.pairs)
        if not has_room or s.totals[HEAP] > crowded or s.totals[UNDEFINED] != NONE:
            return pair, made
        more[made, 0], more[made, 1], made = s.pairs[pair].left, s.pairs[pair].right, made + 1
