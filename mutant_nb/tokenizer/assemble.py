"""Assemble plain `tokenizers` objects, which need no code of ours to run.

There are three kinds: a byte-level BPE, a Unigram model over characters, and a *shortest-path*
vocabulary. The last is a Unigram model whose scores are nearly equal, and which has the same best
path in every engine. Of two paths with one score, `tokenizers` takes that with the longest token
last, and llama.cpp that with the longest first. So no two paths may score alike:

- Each token's score is a little different from every other's.
- Tokens that repeat one string could swap places, as in `==`, `====`. So a long run of a character
  is cut into *blocks* before the search, a shorter run is one token, and no token repeats a longer
  string.
- The engines price a character with no token differently, so each character of a token has one too.
"""

import json
import re
import zlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
import tokenizers
from numpy.typing import NDArray
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

NORMALIZERS = ("none", "nfc", "nfd", "nfkc")
UNKNOWN = "<unk>"
UNKNOWN_PENALTY = 10  # how far a character with no piece scores below any piece, in both libraries
MAX_GAP = 100_000  # ids in a row that have no token
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]

# ByteLevel writes a printable byte as itself and the others as U+0100 onwards, and its trainer
# numbers them in that order. Position in this list is a byte's id in every BPE that we train.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = sorted(set(range(256)) - set(_PRINTABLE))
BYTE_ORDER = _PRINTABLE + _OTHERS
# `translate` is several times slower for a character that its table lacks.
_TO_SYMBOL = {byte: 0x100 + _OTHERS.index(byte) if byte in _OTHERS else byte for byte in range(256)}
_FROM_SYMBOL = {symbol: byte for byte, symbol in _TO_SYMBOL.items()}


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


def to_symbols(token: bytes) -> str:
    """A token as a byte-level vocabulary spells it: `b" a"` is `Ġa`."""
    return token.decode("latin-1").translate(_TO_SYMBOL)


def from_symbols(token: str) -> bytes:
    try:
        return token.translate(_FROM_SYMBOL).encode("latin-1")
    except UnicodeEncodeError:  # a special token, which is stored as it reads
        return token.encode()


def gap_name(index: int) -> str:
    """What stands at an id that has no token. With its space, no byte-level text can spell it."""
    return f"<|unused {index}|>"


def pack_ids(ids: Sequence[int]) -> str:
    """A set of ids for a recipe, as hexadecimal with a bit for each."""
    return np.packbits(np.bincount(np.array(ids, np.int64))).tobytes().hex()


def unpack_ids(packed: str) -> list[int]:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(packed), np.uint8))
    return np.flatnonzero(bits).tolist()


def code_points(texts: pl.Series | Sequence[str]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """All characters in a row, and the position at which each text ends."""
    if isinstance(texts, pl.Series):
        joined, lengths = texts.str.join("").item(), texts.str.len_chars().to_numpy()
    else:
        joined, lengths = "".join(texts), np.fromiter(map(len, texts), np.int64)
    return np.frombuffer(joined.encode("utf-32-le"), "<u4"), np.cumsum(lengths, dtype=np.int64)


def utf8_lengths(points: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.searchsorted([0x80, 0x800, 0x10000], points, side="right") + 1


def steps_of(component: Any) -> list[dict[str, Any]]:
    """The settings of each step of a normaliser or pre-tokenizer, given itself or its JSON."""
    if component is None:
        return []
    step = component if isinstance(component, dict) else json.loads(component.__getstate__())
    if step["type"] != "Sequence":
        return [step]
    inner = step.get("normalizers") or step.get("pretokenizers") or ()
    return [found for part in inner for found in steps_of(part)]


def make_normalizer(name: str) -> normalizers.Normalizer | None:
    return None if name == "none" else getattr(normalizers, name.upper())()


def byte_bpe(
    vocabulary: Sequence[str] | dict[str, int],
    merges: Sequence[tuple[str, str]],
    pattern: str | None,
    normalizer: str = "none",
    ignore_merges: bool = False,
) -> tokenizers.Tokenizer:
    """A byte-level BPE. With no pattern, the whole text is one pre-token."""
    ids = vocabulary if isinstance(vocabulary, dict) else {t: n for n, t in enumerate(vocabulary)}
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, list(merges), ignore_merges=ignore_merges))
    tokenizer.normalizer = make_normalizer(normalizer)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    # Left on, ByteLevel's own regex would cut Indic words at every vowel sign.
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def reserved_split(special_tokens: Sequence[str]) -> pre_tokenizers.Split:
    """Cuts after the first character of any text that spells a reserved Unigram piece.

    Unigram matches every piece against the text, so a literal `<0x41>` would decode to `A`.
    """

    def escaped(text: str) -> str:
        return "".join(f"\\{char}" if char in r"\^$.|?*+()[]{}" else char for char in text)

    starts = [f"{escaped(t[0])}(?={escaped(t[1:])})" for t in unigram_reserved(special_tokens)]
    return pre_tokenizers.Split(Regex("|".join(["<(?=0x..>)", *starts])), "merged_with_previous")


def unigram_reserved(special_tokens: Sequence[str]) -> list[str]:
    """The pieces of a Unigram model that no text encodes to, besides the 256 bytes."""
    return list(dict.fromkeys([UNKNOWN, *special_tokens]))


def character_unigram(
    pieces: Sequence[tuple[str, float]],
    pattern: str | None,
    normalizer: str,
    special_tokens: Sequence[str],
) -> tokenizers.Tokenizer:
    """Unigram over characters, with byte fallback: `tokenizers` 1.0 has no byte-level one."""
    floor = min((score for _, score in pieces), default=-1.0)
    reserved = [(piece, floor) for piece in unigram_reserved(special_tokens)]
    vocabulary = [*((piece, floor) for piece in BYTE_PIECES), *pieces, *reserved]
    unknown = len(vocabulary) - len(reserved)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    # With no pattern it is to equal SentencePiece, which cuts nowhere.
    steps.append(reserved_split(special_tokens if pattern else ()))
    return _with_byte_fallback(vocabulary, unknown, normalizer, pre_tokenizers.Sequence(steps))


def _with_byte_fallback(
    vocabulary: Sequence[tuple[str, float]],
    unknown: int,
    normalizer: str,
    cuts: pre_tokenizers.Sequence,
) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer(models.Unigram(vocabulary, unknown, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = make_normalizer(normalizer), cuts
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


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


def shortest_path_scores(pieces: Sequence[str], shares: NDArray[np.float64] | None) -> list[float]:
    """Each token costs about the same: a little more if its share of the text is small."""
    hashes = np.array([zlib.crc32(piece.encode()) for piece in pieces], np.int64)
    if shares is None:
        extra = hashes % (_MOST_NATS * _A_NAT)
    else:
        extra = (_A_NAT * -np.log(shares).clip(-_MOST_NATS)).astype(np.int64) + hashes % 2**15
    return list((-(_A_TOKEN + extra) / UNITS).tolist())


def shortest_path_cuts(pieces: Sequence[str]) -> pre_tokenizers.Sequence:
    """Only the cut around blocks changes any id."""
    steps = [reserved_split(())]
    if blocks := sorted(filter(is_block, pieces), key=lambda block: (-len(block), block)):
        runs = (rf"\x{{{ord(block[0]):x}}}{{{len(block)}}}" for block in blocks)
        steps.append(pre_tokenizers.Split(Regex("|".join(runs)), "isolated"))
    if not spans_words(pieces):  # then the library numbers the words, and remembers each
        steps.append(pre_tokenizers.Split(Regex(_WORDS), "isolated"))
    return pre_tokenizers.Sequence(steps)


def spans_words(pieces: Sequence[str]) -> bool:
    return any(map(_WORD_END.search, pieces))


def shortest_path_unigram(
    pieces: Sequence[tuple[str, float]], normalizer: str, special_tokens: Sequence[str]
) -> tokenizers.Tokenizer:
    unknown, *control = ((text, _LOWEST) for text in unigram_reserved(special_tokens))
    vocabulary = [unknown, *((byte, _LOWEST) for byte in BYTE_PIECES), *pieces, *control]
    cuts = shortest_path_cuts([piece for piece, _ in pieces])
    return _with_byte_fallback(vocabulary, 0, normalizer, cuts)
