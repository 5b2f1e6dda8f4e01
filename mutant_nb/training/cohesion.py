"""Which multi-word tokens are more than the sum of their words."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.shards import batches, cut_at
from mutant_nb.runtime.jit import compiled
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.splitting import pretokenize
from mutant_nb.tokenizer.encode.trie import NONE, ROOT, build_trie, code_points, follow

Floats = NDArray[np.float64]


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
