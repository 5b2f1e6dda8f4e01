"""The extra rows that `morpheme_bpe` and `boundless_bpe` give the merge engine."""

from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl
import regex

from mutant_nb.corpus.gold import Gold
from mutant_nb.corpus.shards import cut_at
from mutant_nb.tokenizer.assemble import make_normalizer
from mutant_nb.tokenizer.encode.splitting import pretokenize
from mutant_nb.training.counts import summed
from mutant_nb.training.merges import Merges, Sequences


def with_lexicon(rows: Sequences, lexicon: Gold, pattern: str, normalizer: str) -> Sequences:
    """Add each lexicon word once, with no weight: it is merged along, but adds to no count."""
    normalize = make_normalizer(normalizer)
    entries = lexicon.to_polars()["morphs"].unique(maintain_order=True).to_list()
    if normalize:
        entries = [list(map(normalize.normalize_str, morphs)) for morphs in entries]
    find = regex.compile(pattern).findall
    pretokens = list(chain.from_iterable(find("".join(morphs)) for morphs in entries))
    words = Merges().encode(pl.DataFrame({"pretoken": pretokens, "count": 0}))
    ends = pl.Series(list(chain.from_iterable(entries))).str.len_bytes().cum_sum().to_numpy()
    cuts = np.zeros(len(words.ids), bool)
    cuts[ends[ends < len(cuts)]] = True
    return replace(rows.followed_by(words), gold_cuts=cuts)


def with_neighbours(lines: pl.DataFrame, pattern: str) -> Sequences:
    """A row of bytes for each pre-token, then a row of pre-tokens for each line.

    In a line, a pre-token is a gap until merges have made it one token.
    """
    data, ends, rows_end = pretokenize(lines["pretoken"], pattern)
    lengths = np.diff(np.searchsorted(ends, rows_end, "right"), prepend=0)
    parts = cut_at(data, ends)
    weights = np.repeat(lines["count"].to_numpy(), lengths)
    table = summed(pl.DataFrame({"pretoken": parts, "count": weights}))
    words = Merges().encode(table)
    word = parts.cast(pl.Enum(table["pretoken"])).to_physical().to_numpy()
    one_byte = np.where(words.lengths == 1, words.ids[np.cumsum(words.lengths) - 1], np.int32(-1))
    rows = Sequences(one_byte.astype(np.int32)[word], lengths, lines["count"].to_numpy())
    return replace(
        words.followed_by(rows),
        waiting=len(words.ids) + np.argsort(word, kind="stable"),
        offsets=np.concatenate([[0], np.cumsum(np.bincount(word))]),
    )
