"""Rank files (tiktoken's and Tekken's), converted exactly to a `tokenizers` BPE."""

import base64
import binascii
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.runtime.cache import once
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.limits import MAX_LOADED_VOCABULARY, MAX_RANKED_TOKEN_BYTES, parse_json
from mutant_nb.tokenizer.assemble import byte_bpe, gap_name, to_symbols
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend

_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*+[A-Za-z0-9+/]++=*[ \t]+\d+\s")
# The first control tokens of a Tekken file that lists none, as those before version 11 need not.
_TEKKEN_CONTROL = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
[SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]""".split()


def check_vocabulary(path: Path, size: int) -> None:
    if size > MAX_LOADED_VOCABULARY:
        raise TokenizerError(
            f"{path}: has {size:,} ids, over the limit of {MAX_LOADED_VOCABULARY:,}. "
            "Use a smaller vocabulary, numbered from 0."
        )


def is_rank_file(data: bytes) -> bool:
    return _RANK_LINE.match(data) is not None


def from_rank_file(
    path: Path, data: bytes, pattern: str, named: dict[int, str], control: Sequence[str]
) -> HuggingFaceBackend:
    """`named` are added tokens by id, which may lie in gaps. `control` come after the ranks."""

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
        return _convert(path, ranks, pattern, named, control)

    return HuggingFaceBackend(*_through_cache(digest(data, pattern, named, control), convert))


def from_tekken(path: Path, data: bytes, named: dict[int, str]) -> HuggingFaceBackend:
    """The control tokens come before the ranks. `named` is what a config beside it calls them."""

    def convert() -> tokenizers.Tokenizer:
        try:
            tekken = parse_json(data)
            config = tekken["config"]
            size = operator.index(config["default_vocab_size"])
            first = operator.index(config["default_num_special_tokens"])
            # The file lists more ranks than Mistral's models use.
            ranks = [
                (base64.b64decode(t["token_bytes"]), first + operator.index(t["rank"]))
                for t in tekken["vocab"][: size - first]
            ]
            pattern = config["pattern"]
            if not ranks or not pattern or not isinstance(pattern, str):
                raise ValueError("no tokens or no pattern")
            if not 0 <= first <= min(index for _, index in ranks):
                raise ValueError("a negative id")
            names = {t["rank"]: t["token_str"] for t in tekken.get("special_tokens") or ()}
            if not all(isinstance(text, str) and text for text in names.values()):
                raise ValueError("a control token that is not text")
        except (KeyError, TypeError, ValueError) as error:
            raise TokenizerError(
                f"{path}: not a whole Tekken file ({error!r}). Download it again."
            ) from None
        check_vocabulary(path, first)
        usual = {n: text for n, text in enumerate(_TEKKEN_CONTROL) if text not in named.values()}
        names = names or usual | named
        control = [names.get(index, f"<SPECIAL_{index}>") for index in range(first)]
        return _convert(path, ranks, pattern, dict(enumerate(control)), control)

    return HuggingFaceBackend(*_through_cache(digest(data, named), convert))


def _convert(
    path: Path,
    ranks: list[tuple[bytes, int]],
    pattern: str,
    named: dict[int, str],
    control: Sequence[str],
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
    vocabulary = [tokens[n] if n in tokens else named.get(n, gap_name(n)) for n in range(size)]
    if len(tokens) < len(ranks) or min(tokens) < 0 or len(set(vocabulary)) < size:
        raise TokenizerError(f"{path}: a token or a rank occurs twice. Download it again.")
    # tiktoken joins any two neighbours that spell a token, so every split is a merge.
    merges = [
        (token[:cut], token[cut:])
        for _, token in sorted(tokens.items())
        for cut in range(1, len(token))
        if token[:cut] in rank and token[cut:] in rank
    ]
    try:
        library = byte_bpe(vocabulary, merges, pattern, ignore_merges=True)
    except Exception as error:  # the library raises nothing narrower
        raise TokenizerError(f"{path}: the pattern does not compile ({error}). Mend it.") from None
    library.add_special_tokens(list(control))
    return library


def _through_cache(
    key: str, convert: Callable[[], tokenizers.Tokenizer]
) -> tuple[tokenizers.Tokenizer, bytes]:
    """The tokenizer, and its JSON."""
    stored = once(digest("ranks", key), lambda: {"json": convert().to_str().encode()})["json"]
    return tokenizers.Tokenizer.from_buffer(stored), stored
