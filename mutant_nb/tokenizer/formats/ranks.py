"""Rank files (tiktoken's and Tekken's), converted exactly to a `tokenizers` BPE."""

import base64
import binascii
import operator
import re
from collections.abc import Callable
from pathlib import Path

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.runtime.cache import once
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.limits import MAX_LOADED_VOCABULARY, MAX_RANKED_TOKEN_BYTES, parse_json
from mutant_nb.tokenizer.assemble import byte_bpe, gap_name, to_symbols
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend

_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*+[A-Za-z0-9+/]++=*[ \t]+\d+\s")


def check_vocabulary(path: Path, size: int) -> None:
    if size > MAX_LOADED_VOCABULARY:
        raise TokenizerError(
            f"{path}: has {size:,} ids, over the limit of {MAX_LOADED_VOCABULARY:,}. "
            "Use a smaller vocabulary, numbered from 0."
        )


def is_rank_file(data: bytes) -> bool:
    return _RANK_LINE.match(data) is not None


def from_rank_file(
    path: Path, data: bytes, pattern: str, named: dict[int, str]
) -> HuggingFaceBackend:
    """`named` are added tokens by id, which may lie in the gaps between ranks."""

    def convert() -> tokenizers.Tokenizer:
        check_vocabulary(path, sum(1 for _ in re.finditer(rb"\S[^\r\n]*", data)))
        ranks = []
        for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
            if not line.strip():
                continue
            try:
                token, rank = line.split()
                # Whisper's file ends with an empty token.
                spelled = b"" if token == b"=" else base64.b64decode(token, validate=True)
                ranks.append((spelled, int(rank)))
            except (ValueError, binascii.Error):
                raise TokenizerError(
                    f"{path}, line {number}: not a base64 token and its rank. Download it again."
                ) from None
        return _convert(path, ranks, pattern, named)

    return HuggingFaceBackend(
        *_through_cache(digest(data, pattern, *([named] if named else [])), convert)
    )


def from_tekken(path: Path, data: bytes) -> HuggingFaceBackend:
    def convert() -> tokenizers.Tokenizer:
        try:
            tekken = parse_json(data)
            config = tekken["config"]
            # The file lists more ranks than Mistral's models use.
            used = config["default_vocab_size"] - config["default_num_special_tokens"]
            ranks = [
                (base64.b64decode(t["token_bytes"]), operator.index(t["rank"]))
                for t in tekken["vocab"][:used]
            ]
            pattern = config["pattern"]
            if not ranks or not pattern or not isinstance(pattern, str):
                raise ValueError("no tokens or no pattern")
        except (KeyError, TypeError, ValueError) as error:
            raise TokenizerError(
                f"{path}: not a whole Tekken file ({error!r}). Download it again."
            ) from None
        return _convert(path, ranks, pattern, {})

    return HuggingFaceBackend(*_through_cache(digest(data), convert))


def _convert(
    path: Path, ranks: list[tuple[bytes, int]], pattern: str, named: dict[int, str]
) -> tokenizers.Tokenizer:
    if re.search(r"\{\d*,?\d+\}\+|(?<!\\)\$(?:\||$)", pattern):
        raise TokenizerError(
            f"{path}: the pattern uses {{m,n}}+ or $, which mean something else to tokenizers. "
            r"Write (?>x{m,n}) and \z instead."
        )
    check_vocabulary(path, size := max(index for _, index in ranks) + 1)
    # Every split of a token is tried below, which is quadratic in its length.
    if (longest := max(len(token) for token, _ in ranks)) > MAX_RANKED_TOKEN_BYTES:
        raise TokenizerError(
            f"{path}: a token has {longest:,} bytes, over the limit of "
            f"{MAX_RANKED_TOKEN_BYTES:,}. Check that this is a rank file."
        )
    rank = {to_symbols(token): index for token, index in ranks}
    tokens = {index: token for token, index in rank.items()}
    if len(tokens) < len(ranks) or min(tokens) < 0:
        raise TokenizerError(f"{path}: a token or a rank occurs twice. Download it again.")
    vocabulary = [tokens[n] if n in tokens else named.get(n, gap_name(n)) for n in range(size)]
    # tiktoken joins any two neighbours that spell a token, so every split is a merge.
    merges = [
        (token[:cut], token[cut:])
        for _, token in sorted(tokens.items())
        for cut in range(1, len(token))
        if token[:cut] in rank and token[cut:] in rank
    ]
    try:
        return byte_bpe(vocabulary, merges, pattern, ignore_merges=True)
    except Exception as error:  # the library raises nothing narrower
        raise TokenizerError(f"{path}: the pattern does not compile ({error}). Mend it.") from None


def _through_cache(
    key: str, convert: Callable[[], tokenizers.Tokenizer]
) -> tuple[tokenizers.Tokenizer, bytes]:
    """The tokenizer, and its JSON."""
    stored = once(digest("ranks", key), lambda: {"json": convert().to_str().encode()})["json"]
    return tokenizers.Tokenizer.from_buffer(stored), stored
