"""What the metrics need from the library that runs a tokenizer.

Tokenizers disagree on how to write a space (`Ġ`, `▁`, no `##`) and on whether to keep it. So
positions are counted in *non-blank bytes*: those of the normalised text that are not ASCII
whitespace.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

BLANK = r"[ \t\n\r\x0b\x0c]"
BLANK_BYTES = b" \t\n\r\x0b\x0c"
SPACE_MARKER = "▁"
BULK_BYTES = 3_000_000  # of text, from which a faster encoder repays setting it up
BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")

Integers = NDArray[np.int64]
Encoded = tuple[Integers, Integers]  # ids end to end, and how many each document has


def nonblank_bytes(texts: pl.Series) -> pl.Series:
    return texts.str.len_bytes().cast(pl.Int64) - texts.str.count_matches(BLANK)


def same_text(first: pl.Series, second: pl.Series) -> pl.Series:
    """Whether two texts are spellings that Unicode holds to be the same."""
    if first.equals(second):
        return first == second
    return first.str.normalize("NFC") == second.str.normalize("NFC")


def flatten(ids: Iterable[Iterable[int]]) -> Integers:
    return np.fromiter(chain.from_iterable(ids), np.int64)


@dataclass(frozen=True)
class Added:
    """A token that is matched before the model runs. A special one is matched only on request."""

    text: str
    #: None for its id in the vocabulary, or else the next free one.
    id: int | None
    #: Those of `tokenizers.AddedToken`, such as `special`.
    flags: Mapping[str, bool]


@dataclass(frozen=True)
class Cuts:
    """The tokens of some documents, end to end."""

    document: Integers
    widths: Integers  # the non-blank bytes under each token
    spelled: Integers  # the non-blank bytes that each token spells: none, if it is unknown
    blanks: Integers  # the whitespace that each token spells
    ids: Integers | None  # if there is a vocabulary
    # These come only from a function, which must not be asked twice.
    normalized: pl.Series | None = None
    pieces: list[bytes] | None = None


class Segmenter(ABC):
    """Anything that cuts text."""

    #: Whether a gap between words survives even when no token spells it.
    implies_spaces = True
    #: Whether it is someone's Python code, which is never saved, cached or sent to a worker.
    in_python = False

    @abstractmethod
    def normalize(self, texts: pl.Series) -> pl.Series:
        """The text as the model sees it, with spaces written as spaces."""

    @abstractmethod
    def cut(self, texts: pl.Series) -> Cuts: ...

    @abstractmethod
    def spell(self, text: str) -> list[bytes]: ...

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The model as its library stores it, by file name. Python code has only a hash."""


class Backend(Segmenter):
    """A segmenter with a fixed vocabulary."""

    #: Whether its parts are such that every byte of every text is in some token.
    lossless = False

    @property
    @abstractmethod
    def token_bytes(self) -> list[bytes]:
        """What each id spells, markers resolved. The unknown token spells nothing."""

    @property
    @abstractmethod
    def unknown_id(self) -> int | None: ...

    @property
    @abstractmethod
    def control_ids(self) -> list[int]:
        """The ids that the model itself marks as no text, the unknown one among them."""

    @property
    @abstractmethod
    def vocab_size(self) -> int: ...

    @property
    @abstractmethod
    def special_tokens(self) -> dict[str, int]: ...

    @abstractmethod
    def with_added(self, tokens: Sequence[Added]) -> "Backend":
        """With these tokens, too. It may take this backend's library over."""

    @abstractmethod
    def encode(self, texts: list[str], allowed: frozenset[str] = frozenset()) -> list[list[int]]:
        """The text of a special token is ordinary text, unless it is `allowed`."""

    @abstractmethod
    def decode(self, ids: list[list[int]]) -> list[str]: ...

    @abstractmethod
    def unknown_widths(self, texts: pl.Series) -> Integers:
        """The non-blank bytes under each unknown token of these documents, in order."""

    @cached_property
    def token_sizes(self) -> tuple[Integers, Integers]:
        """Each id's non-blank bytes, and its bytes of whitespace."""
        size = np.array([len(token) for token in self.token_bytes])
        spelled = np.array([len(token.translate(None, BLANK_BYTES)) for token in self.token_bytes])
        return spelled, size - spelled

    def spell(self, text: str) -> list[bytes]:
        return [self.token_bytes[index] for index in self.encode([text])[0]]

    def encode_flat(self, texts: pl.Series) -> Encoded:
        rows = self.encode(texts.to_list())
        return flatten(rows), np.fromiter(map(len, rows), np.int64)

    def encode_in_bulk(self, texts: pl.Series) -> Encoded:
        """`encode_flat`, for callers with text enough to repay a second or two of setting up."""
        return self.encode_flat(texts)

    def cut(self, texts: pl.Series) -> Cuts:
        return self.cuts_of(texts, *self.encode_flat(texts))

    def cuts_of(self, texts: pl.Series, ids: Integers, lengths: Integers) -> Cuts:
        document = np.repeat(np.arange(len(lengths)), lengths)
        spelled, blanks = (sizes[ids] for sizes in self.token_sizes)
        widths, unknown = spelled.copy(), ids == self.unknown_id
        if unknown.any():
            found = self.unknown_widths(texts.gather(np.unique(document[unknown])))
            if len(found) == unknown.sum():
                widths[unknown] = found
        return Cuts(document, widths, spelled, blanks, ids)
