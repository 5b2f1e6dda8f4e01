"""Tokenizers run by the `tokenizers` library."""

import json
import zlib
from collections.abc import Iterator
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.assemble import from_symbols, to_symbols, utf8_lengths
from mutant_nb.tokenizer.backend import (
    BLANK_BYTES,
    BYTE_PIECE,
    SPACE_MARKER,
    Backend,
    Encoded,
    Integers,
    flatten,
)
from mutant_nb.tokenizer.encode.fast import FastEncoder


def _steps(component: Any) -> list[dict[str, Any]]:
    """The settings of a normaliser or pre-tokenizer, with sequences opened out."""

    def walk(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
        yield step
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from walk(inner)

    return [] if component is None else list(walk(json.loads(component.__getstate__())))


def _keeps_every_byte(tokenizer: tokenizers.Tokenizer, steps: list[dict[str, Any]]) -> bool:
    model = tokenizer.model
    return (
        isinstance(model, tokenizers.models.BPE)
        and not (model.continuing_subword_prefix or model.end_of_word_suffix)
        and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        and all(step["type"] in ("Sequence", "Split", "ByteLevel") for step in steps)
        and all(step.get("behavior") != "Removed" for step in steps)
        and None not in map(model.token_to_id, to_symbols(bytes(range(256))))
    )


@lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> "HuggingFaceBackend":
    """A worker gets the tokenizer with every task, and builds it only once."""
    return HuggingFaceBackend(tokenizers.Tokenizer.from_buffer(zlib.decompress(packed)))


class HuggingFaceBackend(Backend):
    def __init__(
        self, tokenizer: tokenizers.Tokenizer, stored: bytes = b"", o200k_ranks: Path | None = None
    ) -> None:
        """Takes `tokenizer` over, and turns off whatever would change a count.

        Its JSON and the rank file that it came from, if they are at hand, each save half a second.
        """
        self._stored = stored
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        if getattr(tokenizer.model, "dropout", None) is not None:
            tokenizer.model.dropout = None
        self.library = tokenizer
        steps = _steps(tokenizer.normalizer) + _steps(tokenizer.pre_tokenizer)
        self.byte_level = any(step["type"] == "ByteLevel" for step in steps)
        self.implies_spaces = not self.byte_level
        markers = [step["replacement"] for step in steps if step["type"] == "Metaspace"]
        markers += [SPACE_MARKER for step in steps if step.get("content") == SPACE_MARKER]
        self._marker: str | None = markers[0] if markers else None
        self.lossless = self.byte_level and _keeps_every_byte(tokenizer, steps)
        self._fast = FastEncoder(tokenizer, self.encode_flat, o200k_ranks)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _unpacked, (self._packed,)

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(self._json, 1)

    def encode_in_bulk(self, texts: pl.Series) -> Encoded:
        return self._fast.encode(texts) if self.lossless else self.encode_flat(texts)

    @cached_property
    def _json(self) -> bytes:
        return self._stored or str(self.library.to_str()).encode()

    @cached_property
    def _model(self) -> dict[str, Any]:
        """The model's settings. Unigram shows its own only in its JSON."""
        model = self.library.model
        keys = "unk_id unk_token byte_fallback continuing_subword_prefix end_of_word_suffix"
        if isinstance(model, tokenizers.models.Unigram):
            stored = json.loads(model.__getstate__())
            return {key: stored.get(key) for key in keys.split()}
        return {key: getattr(model, key, None) for key in keys.split()}

    @cached_property
    def vocab_size(self) -> int:
        return int(self.library.get_vocab_size())

    @cached_property
    def unknown_id(self) -> int | None:
        if token := self._model.get("unk_token"):
            return self.library.token_to_id(token)  # type: ignore[no-any-return]
        return self._model.get("unk_id")

    @property
    def control_ids(self) -> list[int]:
        added = self.library.get_added_tokens_decoder()
        unknown = [] if self.unknown_id is None else [self.unknown_id]
        return [index for index, token in added.items() if token.special] + unknown

    @cached_property
    def token_bytes(self) -> list[bytes]:
        vocabulary = self.library.get_vocab()
        table = [b""] * (max(vocabulary.values(), default=-1) + 1)
        for token, index in vocabulary.items():
            table[index] = self._spell(token)
        for index, added in self.library.get_added_tokens_decoder().items():
            if not added.special:
                table[index] = self._unmarked(added.content).encode()
        if self.unknown_id is not None:
            table[self.unknown_id] = b""
        return table

    def _spell(self, token: str) -> bytes:
        if self._model.get("byte_fallback") and (byte := BYTE_PIECE.fullmatch(token)):
            return bytes.fromhex(byte[1])
        token = token.removeprefix(self._model.get("continuing_subword_prefix") or "") or token
        token = token.removesuffix(self._model.get("end_of_word_suffix") or "") or token
        return from_symbols(token) if self.byte_level else self._unmarked(token).encode()

    def _unmarked(self, text: str) -> str:
        return text.replace(self._marker, " ") if self._marker else text

    def encode(self, texts: list[str]) -> list[list[int]]:
        try:
            encodings = self.library.encode_batch_fast(texts, add_special_tokens=False)
        except BaseException as error:  # a Rust panic is not an Exception
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            raise TokenizerError(
                f"The tokenizer cannot encode this text ({error}). Check that the text is valid "
                "Unicode with no enormous run, and that the tokenizer has an unknown token."
            ) from None
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: list[list[int]]) -> list[str]:
        return list(self.library.decode_batch(ids, skip_special_tokens=False))

    def _normalized(self, texts: pl.Series) -> pl.Series:
        if self.library.normalizer is None:
            return texts
        normalize = self.library.normalizer.normalize_str
        return pl.Series("text", list(map(normalize, texts)), pl.String)

    def normalize(self, texts: pl.Series) -> pl.Series:
        texts = self._normalized(texts)
        return texts.str.replace_all(self._marker, " ", literal=True) if self._marker else texts

    def pretokens(self, text: str) -> list[str]:
        """The parts of a text, as the model gets them."""
        normalizer, rule = self.library.normalizer, self.library.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        if not text:
            return []
        return list(map(itemgetter(0), rule.pre_tokenize_str(text))) if rule else [text]

    def unknown_ink(self, texts: pl.Series) -> Integers:
        # Offsets count characters of the input, so encode text that is normalised already.
        bare = tokenizers.Tokenizer(self.library.model)
        bare.pre_tokenizer = self.library.pre_tokenizer
        normalized = self._normalized(texts).to_list()
        encodings = bare.encode_batch(normalized, add_special_tokens=False)
        starts = np.cumsum([0, *map(len, normalized)])[:-1]
        offsets = flatten([span for encoding in encodings for span in encoding.offsets])
        spans = offsets.reshape(-1, 2) + np.repeat(starts, list(map(len, encodings)))[:, None]
        spans = spans[flatten([encoding.ids for encoding in encodings]) == self.unknown_id]
        points = np.frombuffer(self._unmarked("".join(normalized)).encode("utf-32-le"), "<u4")
        size = utf8_lengths(points)
        size[np.isin(points, list(BLANK_BYTES))] = 0
        before = np.concatenate([[0], np.cumsum(size)])
        return np.asarray(before[spans[:, 1]] - before[spans[:, 0]], np.int64)

    def files(self) -> dict[str, bytes]:
        return {"tokenizer.json": self._json}
