"""A vocabulary whose shortest path through a text is the same in every engine.

Of two paths with one score, `tokenizers` takes that with the longest token last, and llama.cpp that
with the longest first. So no two paths may score alike:

- Each token's score is a little different from every other's.
- Tokens that repeat one string could swap places, as in `==`, `====`. So a long run of a character
  is cut into *blocks* before the search, a shorter run is one token, and no token repeats a longer
  string.
- The engines price a character with no token differently, so each character of a token has one too.
"""

import re
import zlib
from collections.abc import Collection, Sequence

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import Regex, pre_tokenizers

from mutant_nb.tokenizer import assemble

#: A score is a whole number of these parts of 1, as many as llama.cpp can tell apart.
UNITS = 10_000_000
#: llama.cpp drops this at the start of a text, unless it is a token that is cut out first.
BYTE_ORDER_MARK = "\ufeff"
#: `<unk>` and the bytes come before the pieces, since llama.cpp takes no byte at id 0.
FIRST_PIECE = 257

_A_TOKEN = 7_500_000
_A_NAT = _A_TOKEN // 64  # so little that likelihood only settles ties
_MOST_NATS = 20
_LOWEST = (1 - UNITS) / UNITS
_BLOCKS = {" ": 32, "\t": 8}  # indentation is shorter than this, and joins its line break
_OTHER_BLOCKS = 4
_WORDS = r"\s*\S+|\s+"
_WORD_END = re.compile(r"[\S\x1c-\x1f][^\S\x1c-\x1f]")  # only Python takes these four for spaces
_REPEATED = re.compile(r"(.+?)\1+", re.DOTALL)
_LONG_RUN = re.compile(
    "|".join(f"{char}{{{length}}}" for char, length in _BLOCKS.items())
    + rf"|([^{''.join(_BLOCKS)}])\1{{{_OTHER_BLOCKS - 1}}}"
)


def is_run(piece: str) -> bool:
    return len(piece) > 1 and not piece.strip(piece[0])


def is_block(piece: str) -> bool:
    return is_run(piece) and len(piece) >= _BLOCKS.get(piece[0], _OTHER_BLOCKS)


def longer_runs(piece: str) -> list[str]:
    """The runs that must be tokens if this one is: each length up to that of a block."""
    lengths = range(len(piece) + 1, _BLOCKS.get(piece[0], _OTHER_BLOCKS) + 1)
    return [piece[0] * length for length in lengths] if is_run(piece) else []


def may_be_token(piece: str, special_tokens: Collection[str] = ()) -> bool:
    if is_run(piece):
        # llama.cpp cuts out the longest first, so a block could take a control token's end.
        block = [piece, *longer_runs(piece)][-1].encode()
        clashes = (
            piece[0] in (text[0], text[-1]) and len(text) <= len(block) for text in special_tokens
        )
        return piece[0] != BYTE_ORDER_MARK and not any(clashes)
    hides_mark = len(piece) > 1 and BYTE_ORDER_MARK in piece
    return not (hides_mark or _REPEATED.fullmatch(piece) or _LONG_RUN.search(piece))


def scores(pieces: Sequence[str], shares: NDArray[np.float64] | None) -> list[float]:
    """Each token costs about the same: a little more if its share of the text is small."""
    hashes = np.array([zlib.crc32(piece.encode()) for piece in pieces], np.int64)
    if shares is None:
        extra = hashes % (_MOST_NATS * _A_NAT)
    else:
        extra = (_A_NAT * -np.log(shares).clip(-_MOST_NATS)).astype(np.int64) + hashes % 2**15
    return list((-(_A_TOKEN + extra) / UNITS).tolist())


def pre_tokenizer(pieces: Sequence[str]) -> pre_tokenizers.Sequence:
    """Only the cut around blocks changes any id."""
    steps = [assemble.reserved_split(())]
    if blocks := sorted(filter(is_block, pieces), key=lambda block: (-len(block), block)):
        runs = (rf"\x{{{ord(block[0]):x}}}{{{len(block)}}}" for block in blocks)
        steps.append(pre_tokenizers.Split(Regex("|".join(runs)), "isolated"))
    if not spans_words(pieces):  # then the library numbers the words, and remembers each
        steps.append(pre_tokenizers.Split(Regex(_WORDS), "isolated"))
    return pre_tokenizers.Sequence(steps)


def spans_words(pieces: Sequence[str]) -> bool:
    return any(map(_WORD_END.search, pieces))


def to_library(
    pieces: Sequence[tuple[str, float]], normalizer: str, special_tokens: Sequence[str]
) -> tokenizers.Tokenizer:
    unknown, *control = ((text, _LOWEST) for text in assemble.unigram_reserved(special_tokens))
    vocabulary = [unknown, *((byte, _LOWEST) for byte in assemble.BYTE_PIECES), *pieces, *control]
    cuts = pre_tokenizer([piece for piece, _ in pieces])
    return assemble.with_byte_fallback(vocabulary, 0, normalizer, cuts)
