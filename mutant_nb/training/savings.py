"""What each piece saves under shortest-path encoding, and which phrases cohere. Compiled."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import batches, cut_at
from mutant_nb.runtime.jit import compiled
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer.fast.lookup import NONE, ROOT, build_trie, code_points, follow
from mutant_nb.tokenizer.patterns import pretokenize
from mutant_nb.tokenizer.segmenter import Integers

# Shortest-path encoding, and what each piece saves under it. Compiled by Numba.


Floats = NDArray[np.float64]
Small = NDArray[np.int32]
_FAR = 1 << 30


class Lattice(NamedTuple):
    """Pre-tokens end to end, and every piece that starts at each of their characters."""

    ends: Integers
    fallbacks: NDArray[np.uint8]  # the bytes of each character
    degrees: NDArray[np.uint16]  # how many pieces start at each character
    pieces: NDArray[np.int32]
    lengths: NDArray[np.uint16]  # of those pieces


@compiled
def lattice(points: NDArray[np.uint32], ends: Integers, trie: Integers) -> Lattice:
    fallbacks, degrees = np.empty(len(points), np.uint8), np.zeros(len(points), np.uint16)
    pieces, lengths = np.empty(6 * len(points), np.int32), np.empty(6 * len(points), np.uint16)
    found = row = 0
    for start in range(len(points)):
        row += start == ends[row]
        if found + ends[row] - start > len(pieces):
            pieces, lengths = np.concatenate((pieces, pieces)), np.concatenate((lengths, lengths))
        point, edge = points[start], ROOT
        fallbacks[start] = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        for at in range(start, ends[row]):
            edge = follow(trie, edge, points[at])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                pieces[found], lengths[found] = trie[edge, 1], at + 1 - start
                found, degrees[start] = found + 1, degrees[start] + 1
    return Lattice(ends, fallbacks, degrees, pieces[:found].copy(), lengths[:found].copy())


@compiled
def savings(text: Lattice, alive: NDArray[np.bool_]) -> tuple[Small, Small, Small]:
    """For each pre-token, how many uses of pieces save tokens; then those pieces, and how many.

    Pieces that are not alive leave the lattice for good, so each round is quicker than the last.
    """
    ends, fallbacks, degrees, pieces, lengths = text
    read = kept = 0
    longest = 1
    for row in range(len(ends)):
        longest = max(longest, ends[row] - (ends[row - 1] if row else 0))
    # The lattice of one pre-token. Its edges are listed by their start; first[i] is the first at i.
    first = np.zeros(longest + 1, np.int64)
    edges = np.empty((longest * (int(degrees.max()) + 1), 3), np.int32)  # end, piece, cost
    before, after = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    chosen, detour = np.empty(longest, np.int64), np.empty(longest, np.int64)
    on_path = np.empty(longest, np.int64)
    counts, count = np.zeros(len(ends), np.int32), 0
    used, amounts = np.empty(len(degrees), np.int32), np.empty(len(degrees), np.int32)

    for row in range(len(ends)):
        origin = ends[row - 1] if row else 0
        size, found = ends[row] - origin, 0
        before[: size + 1] = _FAR
        before[0] = 0
        for start in range(size):
            first[start] = found
            edges[found, 0], edges[found, 1] = start + 1, NONE
            edges[found, 2], found = fallbacks[origin + start], found + 1
            for _ in range(degrees[origin + start]):
                piece, reach, read = pieces[read], lengths[read], read + 1
                pieces[kept], lengths[kept] = piece, reach
                edges[found, 0], edges[found, 1], edges[found, 2] = start + reach, piece, 1
                kept, found = kept + alive[piece], found + alive[piece]
            degrees[origin + start] = found - first[start] - 1
            for e in range(first[start], found):
                before[edges[e, 0]] = min(before[edges[e, 0]], before[start] + edges[e, 2])
        first[size], after[size] = found, 0
        for start in range(size - 1, -1, -1):
            after[start] = _FAR
            for e in range(first[start], first[start + 1]):
                if edges[e, 2] + after[edges[e, 0]] <= after[start]:
                    after[start], chosen[start] = edges[e, 2] + after[edges[e, 0]], e

        # Every path covers a token's first character with one edge. The best path by any other
        # edge there is therefore the best path without that token.
        steps = start = 0
        while start < size:
            on_path[steps], detour[steps] = start, _FAR
            steps, start = steps + 1, edges[chosen[start], 0]
        step = 0
        for start in range(size):
            if step < steps and on_path[step] < start:
                step += 1
            for e in range(first[start], first[start + 1]):
                length, covered = before[start] + edges[e, 2] + after[edges[e, 0]], step
                while covered < steps and on_path[covered] < edges[e, 0]:
                    if e != chosen[on_path[covered]]:
                        detour[covered] = min(detour[covered], length)
                    covered += 1
        for step in range(steps):
            piece, saved = edges[chosen[on_path[step]], 1], detour[step] - after[0]
            if piece != NONE and saved > 0:
                used[count], amounts[count] = piece, saved
                count, counts[row] = count + 1, counts[row] + 1
    return counts, used[:count].copy(), amounts[:count].copy()


@compiled
def by_document(
    rows: Small,
    offsets: Integers,
    pieces: Small,
    saved: Small,
    weights: Floats,
    size: int,
    burst: float,
) -> tuple[Floats, Floats]:
    """What each piece saves in all, and if what it saves in a document counts to the power `burst`.

    A row is a document, a pre-token and its count there.
    """
    whole, kept = np.zeros(size), np.zeros(size)
    local, weighted, used, count = np.zeros(size), np.zeros(size), np.empty(size, np.int64), 0
    for row in range(len(rows)):
        word = rows[row, 1]
        for use in range(offsets[word], offsets[word + 1]):
            piece, amount = pieces[use], float(saved[use]) * rows[row, 2]
            if local[piece] == 0:
                used[count], count = piece, count + 1
            local[piece] += amount
            weighted[piece] += amount * weights[word]
        if row + 1 == len(rows) or rows[row + 1, 0] != rows[row, 0]:
            for piece in used[:count]:
                whole[piece] += weighted[piece]
                kept[piece] += weighted[piece] * local[piece] ** (burst - 1)
                local[piece] = weighted[piece] = 0
            count = 0
    return whole, kept


# Which multi-word tokens are more than the sum of their words.


def cohesion(pieces: pl.Series, sentences: pl.DataFrame, pattern: str) -> Floats:
    """At each cut between a piece's words: its uses as whole words, as a share of all occurrences
    of the rarer side. A piece has the least of those shares, and one word has 1.

    A token that takes a small share of both sides splits what a model learns about each of them.
    """
    words, owners = _words(pieces, pattern)
    piece, length = pl.col("piece"), pl.col("word").str.len_chars().cum_sum().over("owner")
    cuts = (
        pl.DataFrame({"word": words, "owner": owners, "piece": pieces.gather(owners)})
        .with_columns(left=piece.str.head(length), right=piece.str.slice(length))
        .filter(pl.col("right") != "")
    )
    shares = np.ones(len(pieces))
    if cuts.height:
        phrases = pl.concat([cuts["piece"], cuts["left"], cuts["right"]]).unique().sort()
        counts = _count(phrases, sentences, pattern)
        whole, left, right = (
            counts[phrases.search_sorted(cuts[side]).to_numpy(), int(side == "piece")]
            for side in ("piece", "left", "right")
        )
        share = whole / np.minimum(left, right).clip(min=1)
        np.minimum.at(shares, cuts["owner"].to_numpy(), share)
    return shares


def _words(texts: pl.Series, pattern: str) -> tuple[pl.Series, Integers]:
    """The words of all the texts, and the text that each is from."""
    data, ends, documents = pretokenize(texts, pattern)
    return cut_at(data, ends), np.searchsorted(documents, ends)


def _count(phrases: pl.Series, sentences: pl.DataFrame, pattern: str) -> Floats:
    trie, weights = build_trie(phrases.to_list()), sentences["count"].to_numpy().astype(float)
    parts = list(batches(sentences["pretoken"]))

    def count(job: tuple[int, pl.Series]) -> Floats:
        words, owners = _words(job[1], pattern)
        return _occurrences(*code_points(words), owners + job[0], weights, trie, len(phrases))

    jobs = zip(np.cumsum([0, *map(len, parts)]).tolist(), parts, strict=False)
    return sum(in_order(count, jobs, local=True), np.zeros((len(phrases), 2)))


@compiled
def _occurrences(
    points: NDArray[np.uint32],
    ends: Integers,
    owners: Integers,
    weights: Floats,
    trie: Integers,
    size: int,
) -> Floats:
    """How often each phrase of the trie occurs within a sentence: at all, and as whole words."""
    counts, first = np.zeros((size, 2)), 0
    for start in range(len(points)):
        first += start == ends[first]
        edge, word, opens = ROOT, first, start == (ends[first - 1] if first else 0)
        for at in range(start, len(points)):
            edge = follow(trie, edge, points[at])
            if edge == NONE or owners[word] != owners[first]:
                break
            closes = at + 1 == ends[word]
            if trie[edge, 1] != NONE:
                counts[trie[edge, 1], 0] += weights[owners[first]]
                counts[trie[edge, 1], 1] += weights[owners[first]] * (opens and closes)
            word += closes
    return counts
