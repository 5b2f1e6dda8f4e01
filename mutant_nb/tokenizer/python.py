"""Tokenizers that are Python code: a user's function, and the slow classes of `transformers`."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError
from mutant_nb.runtime.callbacks import ONE_AT_A_TIME, function_hash, function_name, takes
from mutant_nb.runtime.files import digest
from mutant_nb.tokenizer.assemble import from_symbols
from mutant_nb.tokenizer.segmenter import (
    BLANK_BYTES,
    Added,
    Backend,
    Cuts,
    Integers,
    Segmenter,
    same_text,
)


def _behaviour(model: Segmenter) -> str:
    """A hash of its tokens for a sentence in each of some languages. Code may read any file."""
    found = []
    for lines in starter_test_text().values():
        with suppress(Exception):  # it may know only its own language
            found.append(repr(model.spell(lines[0])))
    return digest(found)


class FunctionSegmenter(Segmenter):
    """A function from a text to its pieces. Its vocabulary is not known."""

    implies_spaces, in_python = False, True

    def __init__(self, function: Callable[[str], Iterable[str | bytes]]) -> None:
        if not takes(function, 1):
            raise InputError(
                f"{function_name(function)} must take only a text. Give its other arguments "
                "defaults, or set them with functools.partial."
            )
        self.function = function
        self._hash = digest(_behaviour(self), function_hash(function))

    def files(self) -> dict[str, bytes]:
        return {"hash": self._hash.encode()}

    def normalize(self, texts: pl.Series) -> pl.Series:
        return texts

    def spell(self, text: str) -> list[bytes]:
        with ONE_AT_A_TIME:
            given = self.function(text)
            is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes | dict)
            pieces = list(given) if is_several else []
        kinds = set(map(type, pieces))
        if not is_several or not all(issubclass(kind, str | bytes) for kind in kinds):
            got = (
                f"pieces of type {min(k.__name__ for k in kinds)}"
                if kinds
                else type(given).__name__
            )
            raise InputError(
                f"{function_name(self.function)} must give a list of str or bytes pieces, as in "
                f"['un', 'kind']; it gave {got}."
            )
        if kinds == {str}:
            return list(map(str.encode, pieces))  # type: ignore[arg-type]
        return [p.encode() if isinstance(p, str) else p for p in pieces]

    def cut(self, texts: pl.Series) -> Cuts:
        """No one can say where the pieces of another text lie, so they cover none of this one."""
        rows = list(map(self.spell, texts))
        pieces, joined = list(chain.from_iterable(rows)), list(map(b"".join, rows))
        document = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows), np.int64))
        ends = np.cumsum(np.fromiter(chain([0], map(len, pieces)), np.int64))
        is_blank = np.isin(np.frombuffer(b"".join(joined), np.uint8), list(BLANK_BYTES))
        blanks = np.diff(np.append(0, np.cumsum(is_blank))[ends])
        spelled = pl.Series([data.decode(errors="replace") for data in joined], dtype=pl.String)
        is_same = same_text(spelled, texts)
        counts = is_same.to_numpy()[document]
        widths = (np.diff(ends) - blanks) * counts
        seen = spelled.zip_with(is_same, texts)
        return Cuts(document, widths, widths, blanks * counts, None, seen, pieces)


class TransformersBackend(Backend):
    """A tokenizer of `transformers` that has no model in `tokenizers`, such as ByT5's."""

    in_python = True

    def __init__(self, tokenizer: Any) -> None:
        self._own = copy.deepcopy(tokenizer)
        if not isinstance(self._own.convert_tokens_to_string(self._own.tokenize("a")), str):
            raise InputError(
                f"{type(tokenizer).__name__} does not join its tokens into text. Give a function "
                "from a text to its pieces."
            )
        self._is_bytewise = "Ã©" in "".join(self._own.tokenize("é"))
        self.implies_spaces = not self._is_bytewise

    def files(self) -> dict[str, bytes]:
        spelled = repr(self.token_bytes)
        return {"hash": digest(type(self._own).__name__, spelled, _behaviour(self)).encode()}

    def normalize(self, texts: pl.Series) -> pl.Series:
        return texts

    @cached_property
    def token_bytes(self) -> list[bytes]:
        own, join = self._own, self._own.convert_tokens_to_string
        anchor = own.tokenize("a")[-1]
        letter, has_symbols = join([anchor]).strip(), "Ġ" in "".join(own.tokenize("a a"))

        def between_letters(*tokens: str) -> str:
            """There, a token's markers become the spaces that they stand for."""
            text = join([anchor, *tokens, anchor]).strip()
            return str(text.removeprefix(letter).removesuffix(letter))

        gap, spelled, placed = between_letters(), [b""] * self.vocab_size, {}
        added, unknown = own.get_added_vocab(), self.unknown_id
        for token, index in own.get_vocab().items():
            if index == unknown:
                continue
            if token in added:
                spelled[index] = token.encode()
            elif self._is_bytewise:
                spelled[index] = from_symbols(token) if has_symbols else token.encode("latin-1")
            else:
                placed[index] = between_letters(token)
        # `##ing` joins what is before it, and `th@@` what is after. The other side has the space.
        lead = sum(text.startswith(gap) - text.endswith(gap) for text in placed.values()) > 0
        for index, text in placed.items():
            bare = text.removeprefix(gap) if lead else text.removesuffix(gap)
            spelled[index] = bare.encode(errors="ignore")
        return spelled

    @property
    def unknown_id(self) -> int | None:
        return self._own.unk_token_id  # type: ignore[no-any-return]

    @property
    def control_ids(self) -> list[int]:
        return list(self.special_tokens.values())

    @cached_property
    def vocab_size(self) -> int:
        return int(max(self._own.get_vocab().values())) + 1

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return dict(zip(self._own.all_special_tokens, self._own.all_special_ids, strict=True))

    def with_added(self, tokens: Sequence[Added]) -> Backend:
        return self  # it has its own already

    def encode(self, texts: list[str], allowed: frozenset[str] = frozenset()) -> list[list[int]]:
        if allowed and allowed != set(self.special_tokens):
            raise InputError(
                "A Python tokenizer reads all its control tokens or none. Allow 'all'."
            )
        own = self._own
        with ONE_AT_A_TIME:
            pieces = (own.tokenize(text, split_special_tokens=not allowed) for text in texts)
            return list(map(own.convert_tokens_to_ids, pieces))

    def decode(self, ids: list[list[int]]) -> list[str]:
        with ONE_AT_A_TIME:
            return [self._own.decode(row, clean_up_tokenization_spaces=False) for row in ids]

    def unknown_widths(self, texts: pl.Series) -> Integers:
        return np.zeros(0, np.int64)  # it gives no offsets
