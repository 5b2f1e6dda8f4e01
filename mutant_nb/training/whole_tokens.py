"""Tokens that span the cuts which a base's regex makes at vowel signs, with that regex unchanged.

They are added tokens, which an engine matches whole before it applies the regex. `tokenizers` takes
the leftmost match first and llama.cpp the longest, so they agree if a token can overlap only the
end of a longer one. That holds for two kinds:

- A *syllable* is some letters and then one mark. Two of them cannot overlap.
- An *opening* is a space and the start of a word that has a mark. It overlaps a syllable only if
  it ends in a letter, and it must then be longer than any syllable.
"""

from collections.abc import Iterable, Sequence

import polars as pl

from mutant_nb.tokenizer.patterns import JOINERS
from mutant_nb.training.counts import totals

#: All marks but those that Latin letters and emoji take, so that English is cut as before.
MARK = "[^\\P{M}\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe2f]"
_LETTER = r"[\p{L}--\p{Latin}]"
_WORD_START = f"{_LETTER}+{MARK}[{_LETTER}{MARK}{JOINERS}]*"
_SYLLABLE_BYTES = 9
_OPENING_CHARACTERS = 24
_CANDIDATES = 4  # for each token that is wanted
_LEAST_CANDIDATES = 1000
_KEPT_A_ROUND = 0.9
_CUT = "\uffff"  # a noncharacter

_WORD, _TOKEN = pl.col("pretoken"), pl.col("token")


def among(tokens: Iterable[str]) -> set[str]:
    """Those of some added tokens that are whole tokens, and so are text like any other token."""
    texts = pl.Series(list(tokens), dtype=pl.String)
    return set(texts.filter(texts.str.contains(f"^ ?{_WORD_START}$")))


def candidates(words: pl.DataFrame, wanted: int) -> list[str]:
    """The commonest syllables and openings in a table of counts."""

    def found(pattern: str) -> pl.DataFrame:
        matches = words.with_columns(_WORD.str.extract_all(pattern)).explode("pretoken")
        return totals(matches.drop_nulls())

    def commonest(table: pl.DataFrame) -> pl.DataFrame:
        return table.top_k(max(_CANDIDATES * wanted, _LEAST_CANDIDATES), by=["count", "pretoken"])

    parts, syllables = [], found(f"{_LETTER}{{1,3}}{MARK}")
    for length in (4, 3, 2):
        syllables = totals(syllables.with_columns(_WORD.str.tail(length)))
        fits = _WORD.str.len_chars() == length, _WORD.str.len_bytes() <= _SYLLABLE_BYTES
        parts.append(commonest(syllables.filter(fits)))
    openings = found(f" {_WORD_START}")
    is_safe = _WORD.str.contains(f"{MARK}$") | (_WORD.str.len_bytes() > _SYLLABLE_BYTES)
    for length in range(_OPENING_CHARACTERS, 2, -1):
        openings = totals(openings.with_columns(_WORD.str.head(length)))
        fits = _WORD.str.len_chars() == length, _WORD.str.contains(MARK) & is_safe
        parts.append(commonest(openings.filter(fits)))
    return commonest(pl.concat(parts))["pretoken"].to_list()


def best(
    words: pl.DataFrame, offered: Sequence[str], size: int, earlier: Sequence[str]
) -> pl.DataFrame:
    """At most `size` of them, each `token` with the tokens that it `saves`, the best first.

    The `earlier` added tokens are matched too, and stay.
    """
    kept = pl.DataFrame({"token": offered, "saves": 0}, {"token": pl.String, "saves": pl.Int64})
    while kept.height:
        matches = _WORD.str.extract_many(_longest_first([*earlier, *kept["token"]]), leftmost=True)
        uses = totals(words.with_columns(matches).explode("pretoken")).rename({"pretoken": "token"})
        if (used := kept.join(uses, "token")).is_empty():
            return kept.clear()
        patterns = _longest_first([*earlier, *used["token"]])
        # Without it, a token is its longest opening or else its first character, and the rest.
        within = _TOKEN.str.head(-1).str.extract_many(patterns, leftmost=True).list.first()
        first = pl.when(within.str.starts_with(" ")).then(within).otherwise(_TOKEN.str.head(1))
        rest = _TOKEN.str.strip_prefix(first).str.replace_many(patterns, [_CUT], leftmost=True)
        scored = used.select("token", saves=pl.col("count") * rest.str.len_chars())
        kept = scored.sort("saves", "token", descending=True)
        if kept.height <= size:
            break
        kept = kept.head(max(size, int(_KEPT_A_ROUND * kept.height)))
    return kept


def left_by(words: pl.DataFrame, tokens: Sequence[str]) -> pl.DataFrame:
    """The counts of the text between these tokens, which is all that merges get to see."""
    if not tokens:
        return words
    parts = _WORD.str.replace_many(_longest_first(tokens), [_CUT], leftmost=True).str.split(_CUT)
    return totals(words.with_columns(parts).explode("pretoken").filter(_WORD != ""))


def _longest_first(tokens: Sequence[str]) -> list[str]:
    return sorted(tokens, key=len, reverse=True)
