"""Unigram's best path as `tokenizers` finds it, through an Aho-Corasick automaton of the pieces."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mutant_nb.runtime.jit import in_place, inlined
from mutant_nb.tokenizer.fast.lookup import (
    LOW,
    NONE,
    ROOT,
    Bytes,
    build_trie,
    character_at,
    code_points,
    follow,
)
from mutant_nb.tokenizer.segmenter import Integers

UNKNOWN_PENALTY = 10  # as in both libraries
# `shorter` is the longest other piece that this one ends with.
_PIECE = np.dtype([("score", "f8"), ("length", "i4"), ("shorter", "i4")])


class Tables(NamedTuple):
    byte_ids: Integers
    #: The trie. Each node has the longest piece that ends there, and its suffix link, packed.
    automaton: Integers
    #: The last one stands for a character that has no piece.
    pieces: Any


def build(texts: Sequence[str], scores: Sequence[float], byte_ids: Sequence[int]) -> Tables:
    trie, pieces = build_trie(texts), np.zeros(len(texts) + 1, _PIECE)
    points, ends = code_points(texts)
    pieces["score"] = [*scores, min(scores) - UNKNOWN_PENALTY]
    pieces["length"] = [*np.diff(ends, prepend=0), 1]
    automaton, edges = trie.copy(), np.full(len(texts), ROOT)
    for depth in range(pieces["length"].max()):
        _link(trie, automaton, pieces, points, ends, edges, depth)
    return Tables(np.array(byte_ids, np.int64), automaton, pieces)


class Encoder:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def encode(self, data: bytes, ends: Integers) -> tuple[Integers, Integers]:
        """The ids of these pre-tokens, and where each one's ids end."""
        ids, placed = np.empty(len(data), np.int64), np.empty_like(ends)
        room = int(np.diff(ends, prepend=0).max(initial=0)) + 1
        work = np.empty(room), np.empty((room, 2), np.int64)
        used = _encode(self._tables, np.frombuffer(data, np.uint8), ends, *work, ids, placed)
        return ids[:used].copy(), placed


@inlined
def _advance(automaton: Integers, node: int, point: int) -> int:
    while True:
        following = follow(automaton, node, point)
        if following != NONE or node == ROOT:
            return following
        node = (automaton[node, 1] & LOW) - 1


@in_place
def _link(
    trie: Integers,
    automaton: Integers,
    pieces: Any,
    points: NDArray[np.uint32],
    ends: Integers,
    edges: Integers,
    depth: int,
) -> None:
    """Link the nodes of one depth. `edges` has each piece's node of the depth before."""
    for piece, parent in enumerate(edges):
        if depth < pieces[piece].length:
            point = int(np.int64(points[ends[piece] - pieces[piece].length + depth]))
            node = edges[piece] = follow(trie, parent, point)
            suffix = _advance(automaton, (automaton[parent, 1] & LOW) - 1, point) if depth else ROOT
            longest = automaton[suffix, 1] >> 32 if suffix != ROOT else NONE
            if trie[node, 1] != NONE:
                pieces[trie[node, 1]].shorter, longest = longest, trie[node, 1]
            automaton[node, 1] = longest << 32 | suffix + 1


@in_place
def _encode(
    t: Tables, data: Bytes, ends: Integers, best: Any, path: Any, ids: Integers, placed: Integers
) -> int:
    """For each character, `path` has the last piece of the best path to it, and its own end."""
    place = used = 0
    for pretoken, stop in enumerate(ends):
        node, size, best[0], path[0, 1] = ROOT, 0, 0.0, place
        while place < stop:
            point, place = character_at(data, place)
            node, size = _advance(t.automaton, node, point), size + 1
            piece = t.automaton[node, 1] >> 32 if node != ROOT else NONE
            top, chosen, length = -np.inf, NONE, 0
            while piece != NONE:  # the longest first, which wins a tie
                length = t.pieces[piece].length
                score = best[size - length] + t.pieces[piece].score
                chosen, top = piece if score > top else chosen, max(score, top)
                piece = t.pieces[piece].shorter
            if length != 1 and best[size - 1] + t.pieces[-1].score > top:
                top, chosen = best[size - 1] + t.pieces[-1].score, NONE
            best[size], path[size, 0], path[size, 1] = top, chosen, place
        first = used
        while size:
            if path[size, 0] != NONE:
                ids[used], used = path[size, 0], used + 1
            else:
                for at in range(path[size, 1] - 1, path[size - 1, 1] - 1, -1):
                    ids[used], used = t.byte_ids[data[at]], used + 1
            size -= t.pieces[path[size, 0]].length
        for at in range((used - first) // 2):
            ids[first + at], ids[used - 1 - at] = ids[used - 1 - at], ids[first + at]
        placed[pretoken] = used
    return used
