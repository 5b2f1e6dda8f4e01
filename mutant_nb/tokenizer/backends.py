"""The libraries that run a tokenizer: `tokenizers` and SentencePiece."""

import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
import sentencepiece
import tokenizers
from tokenizers import AddedToken

from mutant_nb.errors import InputError
from mutant_nb.runtime.files import to_json
from mutant_nb.runtime.parallel import is_forked
from mutant_nb.tokenizer.assemble import (
    BYTE_PIECES,
    MAX_GAP,
    from_symbols,
    gap_name,
    steps_of,
    to_symbols,
    utf8_lengths,
)
from mutant_nb.tokenizer.parsed import as_bpe, as_unigram, reading_only
from mutant_nb.tokenizer.segmenter import (
    BLANK_BYTES,
    BYTE_PIECE,
    SPACE_MARKER,
    Added,
    Backend,
    Encoded,
    Integers,
    flatten,
    nonblank_bytes,
)

_SETTING_UP = threading.Lock()


def _keeps_every_byte(tokenizer: tokenizers.Tokenizer, steps: list[dict[str, Any]]) -> bool:
    model = tokenizer.model
    return (
        isinstance(model, tokenizers.models.BPE)
        and not (model.continuing_subword_prefix or model.end_of_word_suffix)
        and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        and all(step["type"] in ("Split", "ByteLevel") for step in steps)
        and all(step.get("behavior") != "Removed" for step in steps)
        and None not in map(model.token_to_id, to_symbols(bytes(range(256))))
    )


@lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> "HuggingFaceBackend":
    """A worker that gets the tokenizer with every task builds it only once."""
    return HuggingFaceBackend(tokenizers.Tokenizer.from_buffer(zlib.decompress(packed)))


class HuggingFaceBackend(Backend):
    def __init__(self, tokenizer: tokenizers.Tokenizer, stored: bytes = b"") -> None:
        """Takes `tokenizer` over, and turns off whatever would change a count.

        Its JSON, if that is at hand, saves half a second.
        """
        self._stored, self._readers = stored, dict[frozenset[str], tokenizers.Tokenizer]()
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        if getattr(tokenizer.model, "dropout", None) is not None:
            tokenizer.model.dropout = None
        self.library = tokenizer
        steps = steps_of(tokenizer.normalizer) + steps_of(tokenizer.pre_tokenizer)
        self.byte_level = any(step["type"] == "ByteLevel" for step in steps)
        self.implies_spaces = not self.byte_level
        markers = [step["replacement"] for step in steps if step["type"] == "Metaspace"]
        markers += [SPACE_MARKER for step in steps if step.get("content") == SPACE_MARKER]
        self._marker: str | None = markers[0] if markers else None
        self.lossless = self.byte_level and _keeps_every_byte(tokenizer, steps)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _unpacked, (self._packed,)

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(self._json, 1)

    def encode_in_bulk(self, texts: pl.Series) -> Encoded:
        with _SETTING_UP:
            fast = self._fast
        return fast.encode(texts, self.encode_flat) if fast else self.encode_flat(texts)

    @cached_property
    def _fast(self) -> Any:
        from mutant_nb.tokenizer.fast import fast_encoder  # loads Numba

        return fast_encoder(self, self.library)

    @cached_property
    def _json(self) -> bytes:
        return self._stored or str(self.library.to_str()).encode()

    @cached_property
    def _model(self) -> dict[str, Any]:
        """The model's settings. Unigram shows its own only in its JSON."""
        model = self.library.model
        keys = "unk_id unk_token byte_fallback continuing_subword_prefix end_of_word_suffix"
        if isinstance(model, tokenizers.models.Unigram) and (parsed := as_unigram(self)):
            return {key: parsed.settings["model"].get(key) for key in keys.split()}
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

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        added = sorted(self.library.get_added_tokens_decoder().items())
        return {token.content: index for index, token in added if token.special}

    def with_added(self, tokens: Sequence[Added]) -> "HuggingFaceBackend":
        known = {token.content for token in self.library.get_added_tokens_decoder().values()}
        if not (new := [token for token in tokens if token.text not in known]):
            return self
        size, entries = self.library.get_vocab_size(), []
        for token in new:
            if self.library.token_to_id(token.text) is None:
                # The library numbers them in a row, so a gap must be filled.
                gap = range(size, min(token.id or 0, size + MAX_GAP))
                entries += [AddedToken(gap_name(index), special=True) for index in gap]
                size += len(gap) + 1
            flags = {"normalized": not token.flags.get("special"), **token.flags}
            entries.append(AddedToken(token.text, **flags))
        self.library.add_tokens(entries)
        return HuggingFaceBackend(self.library)

    def _reader(self, allowed: frozenset[str]) -> tokenizers.Tokenizer:
        """A copy that matches the `allowed` special tokens, and cannot find the others."""
        if allowed not in self._readers:
            reader = reading_only(self, allowed, self._findable)
            reader.encode_special_tokens = True
            self._readers[allowed] = reader
        return self._readers[allowed]

    @cached_property
    def _findable(self) -> dict[str, int]:
        """The special tokens that the model looks up, as Unigram does all of its pieces."""
        model = self.library.model
        found = {t: n for t, n in self.special_tokens.items() if model.token_to_id(t) is not None}
        if found and isinstance(model, tokenizers.models.BPE):
            bpe = as_bpe(self) if model.ignore_merges else None
            made = set(map("".join, bpe.merges)) if bpe else found
            return {token: index for token, index in found.items() if token not in made}
        return found

    @cached_property
    def _signs(self) -> tuple[set[int], str | None]:
        """What shows that the model found a special token: an id, or the unknown token's text."""
        unknown = next((t for t, n in self._findable.items() if n == self.unknown_id), None)
        return {n for n in self._findable.values() if n != self.unknown_id}, unknown

    def encode(self, texts: list[str], allowed: frozenset[str] = frozenset()) -> list[list[int]]:
        rows = self._encode(self._reader(allowed) if allowed else self.library, texts)
        if self._findable and not allowed:
            ids, unknown = self._signs
            for index, (row, text) in enumerate(zip(rows, texts, strict=True)):
                if not ids.isdisjoint(row) or (unknown and unknown in text):
                    rows[index] = self._encode(self._reader(allowed), [text])[0]
        return rows

    def _encode(self, library: tokenizers.Tokenizer, texts: list[str]) -> list[list[int]]:
        try:
            if is_forked():  # under TOKENIZERS_PARALLELISM=true, a batch waits for lost threads
                return [library.encode(text, add_special_tokens=False).ids for text in texts]
            encodings = library.encode_batch_fast(texts, add_special_tokens=False)
        except BaseException as error:  # a Rust panic is not an Exception
            if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
                raise
            raise InputError(
                f"The tokenizer cannot encode this text ({error}). Check that the text is valid "
                "Unicode with no enormous run, and that the tokenizer has an unknown token."
            ) from None
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: list[list[int]]) -> list[str]:
        if garbled := self._garbled:
            ids = [list(chain.from_iterable(garbled.get(n, [n]) for n in row)) for row in ids]
        if is_forked():
            texts = [self.library.decode(row, skip_special_tokens=False) for row in ids]
        else:
            texts = list(self.library.decode_batch(ids, skip_special_tokens=False))
        for index, text in enumerate(texts) if self._model.get("byte_fallback") else ():
            if "\ufffd" in text:
                texts[index] = self.library.decode(self._with_valid_bytes(ids[index]), False)
        return texts

    @cached_property
    def _garbled(self) -> dict[int, list[int]]:
        """The bytes of each added token that the library would take for symbols, such as `đi`."""
        added = self.library.get_added_tokens_decoder() if self.byte_level else {}
        spelled = {
            index: list(map(self.library.model.token_to_id, to_symbols(token.content.encode())))
            for index, token in added.items()
            if from_symbols(token.content) != token.content.encode()
        }
        return {index: ids for index, ids in spelled.items() if None not in ids}

    def _with_valid_bytes(self, ids: list[int]) -> list[int]:
        """One bad byte makes the library replace every byte of its run, so replace it first."""
        pieces, valid = list(map(self.library.token_to_id, BYTE_PIECES)), list[Any]()
        values = {index: byte for byte, index in enumerate(pieces)}
        for is_bytes, run in groupby(ids, values.__contains__):
            if is_bytes:
                run = map(
                    pieces.__getitem__,
                    bytes(map(values.__getitem__, run)).decode(errors="replace").encode(),
                )
            valid += run
        return ids if None in valid else valid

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

    def unknown_widths(self, texts: pl.Series) -> Integers:
        # Offsets count characters of the input, so encode text that is normalised already.
        bare = tokenizers.Tokenizer(self._readers.get(frozenset(), self.library).model)
        added = [
            t.content for t in self.library.get_added_tokens_decoder().values() if not t.special
        ]
        bare.add_tokens(self._normalized(pl.Series(added, dtype=pl.String)).to_list())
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


class SentencePieceBackend(Backend):
    """A SentencePiece model, run by its own library so that counts are exact."""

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

    def unknown_widths(self, texts: pl.Series) -> Integers:
        # Asked for pieces, the library gives an unknown token's own text.
        parts = [part for parts in self._cut(texts.to_list(), frozenset()) for part in parts[::2]]
        pieces = pl.Series(self.library.encode_as_pieces(parts)).explode().drop_nulls()
        unknown = pieces.filter(flatten(self.library.encode(parts)) == self.unknown_id)
        return nonblank_bytes(unknown.str.replace_all(SPACE_MARKER, " ")).to_numpy()

    def files(self) -> dict[str, bytes]:
        matched = self._added.keys() - self.special_tokens.keys()
        added = {t: n for t, n in self._ids.items() if n >= self._own or t in matched}
        return {"tokenizer.model": self._model} | (
            {"added_tokens.json": to_json(added).encode()} if added else {}
        )
