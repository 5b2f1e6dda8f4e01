"""Tokens as a reader should see them: no grapheme is ever drawn in pieces."""

from dataclasses import dataclass
from itertools import accumulate

import regex

UNKNOWN_MARK = "⁇"


@dataclass(frozen=True)
class Cluster:
    """Whole graphemes, and the byte length of each token that spells them."""

    text: str
    sizes: list[int]


def clusters(tokens: list[bytes]) -> list[Cluster]:
    """Join neighbouring tokens until they end where a grapheme does."""
    tokens = [token or UNKNOWN_MARK.encode() for token in tokens]
    data = b"".join(tokens)
    graphemes = regex.findall(r"\X", data.decode(errors="surrogateescape"))
    ends = set(accumulate(len(g.encode(errors="surrogateescape")) for g in graphemes))
    found, start, sizes = [], 0, []
    for token, end in zip(tokens, accumulate(map(len, tokens)), strict=True):
        sizes.append(len(token))
        if end in ends:
            found.append(Cluster(data[start:end].decode(errors="replace"), sizes))
            start, sizes = end, []
    return found
