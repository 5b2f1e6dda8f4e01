"""Short texts that show how a tokenizer treats digits, joiners, spellings and letters."""

import unicodedata
from contextlib import suppress
from functools import cache
from typing import cast

import polars as pl

from mutant_nb.corpus.alphabets import ZEROS, alphabet
from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer

_NUMBER = "1234567890"
#: The same word, written in the two ways that its kind names.
_SPELLINGS = [
    ("With ZWJ, and without", "Marathi", "दर्\u200dया", "दर्या"),
    ("With ZWJ, and without", "Bengali", "র\u200d্যাব", "র্যাব"),
    ("With ZWNJ, and without", "Kannada", "ಫೇಸ್\u200cಬುಕ್", "ಫೇಸ್ಬುಕ್"),
    ("With ZWNJ, and without", "Telugu", "ఆన్\u200cలైన్", "ఆన్లైన్"),
    ("Chillu as one character, and with ZWJ", "Malayalam", "അവ\u0d7b", "അവന്\u200d"),
    ("Chillu as one character, and with ZWJ", "Malayalam", "കുട്ടിക\u0d7e", "കുട്ടികള്\u200d"),
    ("Nukta letter as one character, and as two", "Hindi", "ल\u095cका", "ल\u0921\u093cका"),
    ("Nukta letter as one character, and as two", "Bengali", "সম\u09df", "সম\u09af\u09bc"),
    ("Nukta letter as one character, and as two", "Punjabi", "\u0a36ਹਿਰ", "\u0a38\u0a3cਹਿਰ"),
    ("Nukta letter as one character, and as two", "Odia", "ବ\u0b5c", "ବ\u0b21\u0b3c"),
]


def _digits(zero: str) -> str:
    return "".join(chr(ord(zero) + int(digit)) for digit in _NUMBER)


def _ids(tokenizer: Tokenizer, text: str) -> list[int] | None:
    """None if the tokenizer refuses the text, drops it, or has only its unknown token for it."""
    with suppress(TokenizerError):
        ids, unknown = tokenizer.encode(text), cast(Backend, tokenizer.segmenter).unknown_id
        return ids if unknown not in ids and b"".join(tokenizer.tokens(text)).strip() else None
    return None


def digits(tokenizer: Tokenizer) -> pl.DataFrame:
    """`groups` has the digits in each token of the number, and ½ for a part of one."""
    rows = []
    for script, zero in ZEROS.items():
        number = _digits(zero)
        found = tokenizer.tokens(number) if _ids(tokenizer, number) else []
        tokens = list(filter(None, map(bytes.strip, found)))
        groups = [str(len(token.decode())) if _is_whole(token) else "½" for token in tokens]
        rows.append((script, number, len(tokens) or None, " ".join(groups) or "unknown"))
    return pl.DataFrame(rows, ["script", "number", "tokens", "groups"], orient="row")


def spellings(tokenizer: Tokenizer) -> pl.DataFrame:
    """`same_ids` is right for a nukta letter. For a joiner, it means that the joiner is lost."""
    rows = []
    for kind, language, *words in _SPELLINGS:
        first, second = (_ids(tokenizer, f" {word}") for word in words)
        sizes = first and len(first), second and len(second)
        rows.append((kind, language, words[0], *sizes, first and second and first == second))
    texts = dict.fromkeys(["kind", "language", "word"], pl.String)
    figures = {"first_tokens": pl.Int64, "second_tokens": pl.Int64, "same_ids": pl.Boolean}
    return pl.DataFrame(rows, {**texts, **figures}, orient="row")


def letters(tokenizer: Tokenizer, languages: list[str]) -> pl.DataFrame:
    """The characters of each language's `alphabet` that, alone, become bytes or are lost."""

    @cache
    def falls(char: str) -> bool:
        return not _ids(tokenizer, char) or not all(map(_is_whole, tokenizer.tokens(char)))

    rows = [
        (code, char, unicodedata.name(char, "").capitalize())
        for code in languages
        for char in filter(falls, alphabet(code))
    ]
    columns = dict.fromkeys(["language", "character", "name"], pl.String)
    return pl.DataFrame(rows, columns, orient="row")


def _is_whole(token: bytes) -> bool:
    return token.decode(errors="ignore").encode() == token
