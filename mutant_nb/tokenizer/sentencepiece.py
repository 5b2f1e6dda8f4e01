"""SentencePiece models, run by their own library so that counts are exact."""

from functools import cached_property
from itertools import chain

import polars as pl
import sentencepiece

from mutant_nb.tokenizer.backend import SPACE_MARKER, Backend, Integers, flatten, ink


class SentencePieceBackend(Backend):
    def __init__(self, model: bytes) -> None:
        self._model = model
        self.library = sentencepiece.SentencePieceProcessor(model_proto=model)

    @property
    def vocab_size(self) -> int:
        return int(self.library.get_piece_size())

    @property
    def unknown_id(self) -> int:
        return int(self.library.unk_id())

    @property
    def control_ids(self) -> list[int]:
        return [*filter(self.library.is_control, range(self.vocab_size)), self.unknown_id]

    @cached_property
    def token_bytes(self) -> list[bytes]:
        pieces: list[str] = self.library.id_to_piece(list(range(self.vocab_size)))
        table = [
            bytes.fromhex(piece[3:5])
            if self.library.is_byte(index)
            else piece.replace(SPACE_MARKER, " ").encode()
            for index, piece in enumerate(pieces)
        ]
        table[self.unknown_id] = b""
        return table

    def encode(self, texts: list[str]) -> list[list[int]]:
        return list(self.library.encode(texts))

    def decode(self, ids: list[list[int]]) -> list[str]:
        return list(map(self.library.decode_ids, ids))

    def normalize(self, texts: pl.Series) -> pl.Series:
        normalized = pl.Series("text", list(map(self.library.normalize, texts)), pl.String)
        return normalized.str.replace_all(SPACE_MARKER, " ")

    def unknown_ink(self, texts: pl.Series) -> Integers:
        # Asked for pieces, the library gives an unknown token's own text.
        documents = texts.to_list()
        pieces = pl.Series(list(chain.from_iterable(self.library.encode_as_pieces(documents))))
        unknown = pieces.filter(flatten(self.encode(documents)) == self.unknown_id)
        return ink(unknown.str.replace_all(SPACE_MARKER, " ")).to_numpy()

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.model": self._model}
