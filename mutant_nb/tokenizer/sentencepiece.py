"""SentencePiece models, run by their own library so that counts are exact."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import polars as pl
import sentencepiece

from mutant_nb.runtime.files import to_json
from mutant_nb.tokenizer.assemble import MAX_GAP, gap_name
from mutant_nb.tokenizer.backend import SPACE_MARKER, Added, Backend, Integers, flatten, ink


class SentencePieceBackend(Backend):
    def __init__(self, model: bytes, added: Sequence[Added] = ()) -> None:
        self._model = model
        self.library = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._pieces: list[str] = self.library.id_to_piece(
            list(range(self.library.get_piece_size()))
        )
        self._own = len(self._pieces)
        self._added = {token.text: token for token in added}
        self._ids = {piece: index for index, piece in enumerate(self._pieces)}
        for token in (token for token in added if token.text not in self._ids):
            size = len(self._pieces)
            self._pieces += [
                *map(gap_name, range(size, min(token.id or 0, size + MAX_GAP))),
                token.text,
            ]
            self._ids[token.text] = len(self._pieces) - 1

    def __reduce__(self) -> tuple[object, tuple[bytes, list[Added]]]:
        return SentencePieceBackend, (self._model, list(self._added.values()))

    @property
    def vocab_size(self) -> int:
        return len(self._pieces)

    @property
    def unknown_id(self) -> int:
        return int(self.library.unk_id())

    @property
    def control_ids(self) -> list[int]:
        return list(self.special_tokens.values())

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        ids = [*filter(self.library.is_control, range(self._own)), self.unknown_id]
        ids += [
            self._ids[text] for text, token in self._added.items() if token.flags.get("special")
        ]
        return {self._pieces[index]: index for index in sorted(ids)}

    def with_added(self, tokens: Sequence[Added]) -> "SentencePieceBackend":
        return SentencePieceBackend(self._model, [*self._added.values(), *tokens])

    @cached_property
    def token_bytes(self) -> list[bytes]:
        table = [
            bytes.fromhex(piece[3:5])
            if index < self._own and self.library.is_byte(index)
            else piece.replace(SPACE_MARKER, " ").encode()
            for index, piece in enumerate(self._pieces)
        ]
        table[self.unknown_id] = b""
        return table

    def _cut(self, texts: list[str], allowed: frozenset[str]) -> list[list[str]]:
        """Each text, with its added tokens at the odd places."""
        found = sorted(self._added.keys() - self.special_tokens.keys() | allowed, key=len)[::-1]
        split = re.compile(f"({'|'.join(map(re.escape, found))})").split
        return [split(text) if found else [text] for text in texts]

    def encode(self, texts: list[str], allowed: frozenset[str] = frozenset()) -> list[list[int]]:
        cut = self._cut(texts, allowed)
        encoded = iter(self.library.encode([part for parts in cut for part in parts[::2]]))
        rows = []
        for parts in cut:
            rows.append(next(encoded))
            for token in parts[1::2]:
                rows[-1] += [self._ids[token], *next(encoded)]
        return rows

    def decode(self, ids: list[list[int]]) -> list[str]:
        def parts(row: list[int]) -> Iterator[Any]:
            for is_added, group in groupby(row, self._own.__le__):
                run = list(group)
                yield from (
                    [self._pieces[n] for n in run] if is_added else [self.library.decode_ids(run)]
                )

        if self.vocab_size == self._own:
            return list(map(self.library.decode_ids, ids))
        # The library drops the space before each run, which a space here restores.
        return [" ".join(parts(row)) for row in ids]

    def normalize(self, texts: pl.Series) -> pl.Series:
        normalized = pl.Series("text", list(map(self.library.normalize, texts)), pl.String)
        return normalized.str.replace_all(SPACE_MARKER, " ")

    def unknown_ink(self, texts: pl.Series) -> Integers:
        # Asked for pieces, the library gives an unknown token's own text.
        parts = [part for parts in self._cut(texts.to_list(), frozenset()) for part in parts[::2]]
        pieces = pl.Series(self.library.encode_as_pieces(parts)).explode().drop_nulls()
        unknown = pieces.filter(flatten(self.library.encode(parts)) == self.unknown_id)
        return ink(unknown.str.replace_all(SPACE_MARKER, " ")).to_numpy()

    def files(self) -> dict[str, bytes]:
        matched = self._added.keys() - self.special_tokens.keys()
        added = {t: n for t, n in self._ids.items() if n >= self._own or t in matched}
        return {"tokenizer.model": self._model} | (
            {"added_tokens.json": to_json(added).encode()} if added else {}
        )
