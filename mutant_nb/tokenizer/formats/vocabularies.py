"""A model from its file: `tokenizer.json`, ranks, `vocab.json` with merges, or `vocab.txt`."""

import base64
import binascii
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from mutant_nb.errors import InputError
from mutant_nb.runtime.cache import keep, recall
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.text import MAX_LOADED_VOCABULARY, MAX_RANKED_TOKEN_BYTES, parse_json
from mutant_nb.tokenizer import baselines, patches
from mutant_nb.tokenizer.assemble import byte_bpe, gap_name, to_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.formats.config import (
    CONFIG,
    MERGES,
    NETWORK,
    VOCABULARY,
    kind_of,
    read_file,
)
from mutant_nb.tokenizer.patterns import PUBLISHED
from mutant_nb.tokenizer.segmenter import Added, Segmenter

_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*+[A-Za-z0-9+/]++=*[ \t]+\d+\s")
# The first control tokens of a Tekken file that lists none, as those before version 11 need not.
_TEKKEN_CONTROL = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
[TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
[SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]""".split()


_CONTROL = ("<|endoftext|>", "<s>", "<pad>", "</s>", "<unk>", "<mask>")
_LIKE_GPT2 = ("", "GPT2", "Roberta", "Bart", "Longformer", "CodeGen", "Whisper", "Deberta")
_LIKE_BERT = re.compile(
    "(|conv|distil|megatron.?|mobile|squeeze|visual_)bert|dpr.*|electra|ernie|layoutlm|lxmert",
    re.IGNORECASE,
)
_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}


class NoTokenizerError(InputError):
    """A file or folder that is in none of the formats of a tokenizer."""


def parse_model(
    path: Path,
    data: bytes,
    pattern: str | None = None,
    added: Sequence[Added] = (),
    exported: bool = False,
) -> Segmenter:
    """Tell the formats apart by content: `tokenizer.model` names two of them.

    If `export` wrote it, then `added` are all the tokens that it has beside its ranks.
    """
    named = {token.id: token.text for token in added if token.id is not None}
    if is_rank_file(data):
        if not (pattern := pattern or baselines.known_pattern(data)):
            raise InputError(
                f"{path}: a rank file with no known regex. Pass pattern= to mn.load, such as "
                "'cl100k_base', and save the result. For Llama's, install the extra 'baselines'."
            )
        control = [] if named or exported else baselines.known_control_tokens(data)
        return from_rank_file(path, data, pattern, named, control)
    is_json = re.match(rb'\s*\{\s*"', data)
    # Any key of the other formats can also be a token, but a token never maps to an object.
    is_library = is_json and re.search(rb'"model"\s*:\s*\{', data)
    if is_json and not is_library and b'"default_num_special_tokens"' in data:
        return from_tekken(path, data, named)
    try:
        if not is_json:
            backend = SentencePieceBackend(data)
            check_vocabulary(path, backend.vocab_size)
            return backend
        if not is_library and b'"entropy_patches"' in data:
            return patches.PatchBackend.from_json(path, data)
        library = tokenizers.Tokenizer.from_buffer(data)
        # Tables are indexed by id, so one huge id costs as much as a huge vocabulary.
        check_vocabulary(path, max(library.get_vocab().values(), default=-1) + 1)
        return HuggingFaceBackend(library)
    except (InputError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        cause = f" ({error})" if is_json else ""
        raise NoTokenizerError(
            f"{path}: not a tokenizer.json, a SentencePiece model or a rank file{cause}. "
            "Check the path, or download it again."
        ) from None


def check_vocabulary(path: Path, size: int) -> None:
    if size > MAX_LOADED_VOCABULARY:
        raise InputError(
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
                raise InputError(
                    f"{path}, line {number}: not a base64 token and its rank. Download it again."
                ) from None
        return _convert(path, ranks, pattern, named, control)

    return HuggingFaceBackend(*_through_cache(digest(data, pattern, named, control), convert))


def from_encoding(encoding: Any, texts: list[str]) -> HuggingFaceBackend:
    """A `tiktoken.Encoding`, whose ids for these texts must stay the same."""
    # The two constructs that `tokenizers` reads otherwise.
    pattern = re.sub(r"(\\p\{\w+\}|\\\w|\[[^]]*\])(\{[\d,]+\})\+", r"(?>\1\2)", encoding._pat_str)
    pattern = re.sub(r"(?<!\\)\$(?=\||$)", r"\\z", pattern)
    ranks = encoding._mergeable_ranks.items()
    data = b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", n) for token, n in ranks)
    named = {index: text for text, index in encoding._special_tokens.items()}
    backend = from_rank_file(Path(encoding.name), data, pattern, named, [])
    added = [Added(text, index, {"special": True}) for index, text in sorted(named.items())]
    has_every_byte = all(bytes([byte]) in encoding._mergeable_ranks for byte in range(256))
    if not has_every_byte or backend.encode(texts) != encoding.encode_ordinary_batch(texts):
        raise InputError(
            f"{encoding.name}: it lacks a byte, or its regex cuts otherwise outside tiktoken. Give "
            "a function: lambda text: encoding.decode_tokens_bytes(encoding.encode_ordinary(text))"
        )
    return backend.with_added(added)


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
            raise InputError(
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
    """Ranks as a BPE of `tokenizers` that gives exactly their ids."""
    if re.search(r"\{\d*,?\d+\}\+|(?<!\\)\$(?:\||$)", pattern):
        raise InputError(
            f"{path}: the pattern uses {{m,n}}+ or $, which mean something else to tokenizers. "
            r"Write (?>x{m,n}) and \z instead."
        )
    check_vocabulary(path, size := max(index for _, index in ranks) + 1)
    # Every split of a token is tried below, which is quadratic in its length.
    if (longest := max(len(token) for token, _ in ranks)) > MAX_RANKED_TOKEN_BYTES:
        raise InputError(
            f"{path}: a token has {longest:,} bytes, over the limit of "
            f"{MAX_RANKED_TOKEN_BYTES:,}. Check that this is a rank file."
        )
    rank = {to_symbols(token): index for token, index in ranks}
    tokens = {index: token for token, index in rank.items()}
    vocabulary = [tokens[n] if n in tokens else named.get(n, gap_name(n)) for n in range(size)]
    if len(tokens) < len(ranks) or min(tokens) < 0 or len(set(vocabulary)) < size:
        raise InputError(f"{path}: a token or a rank occurs twice. Download it again.")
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
        raise InputError(f"{path}: the pattern does not compile ({error}). Fix it.") from None
    library.add_special_tokens(list(control))
    return library


def _through_cache(
    key: str, convert: Callable[[], tokenizers.Tokenizer]
) -> tuple[tokenizers.Tokenizer, bytes]:
    """The tokenizer, and its JSON."""
    if found := recall(key := digest("ranks", key)):
        return tokenizers.Tokenizer.from_buffer(found["json"]), found["json"]
    library = convert()
    keep(key, {"json": (stored := library.to_str().encode())})
    return library, stored


def from_pair(path: Path, pattern: str | None, config: dict[str, object]) -> HuggingFaceBackend:
    """`vocab.json` with `merges.txt`, as GPT-2 and its descendants store a byte-level BPE.

    Neither file says how to pre-tokenize, so `pattern` or the config's class does.
    """
    kind = str(config.get("tokenizer_class", "")).partition("Tokenizer")[0]
    if not pattern and kind not in (*_LIKE_GPT2, "Qwen2"):
        raise InputError(
            f"{path}: how {config['tokenizer_class']} pre-tokenizes is not known here. "
            "Give its tokenizer.json, or pass pattern= to mn.load."
        )
    pattern = pattern or PUBLISHED["qwen2" if kind == "Qwen2" else "gpt2"]
    content, lines = (read_file(path.with_name(name)) for name in (VOCABULARY, MERGES))
    try:
        ids = parse_json(content)
        rows = [line.split(" ") for line in lines.decode().replace("\r", "").split("\n") if line]
        merges = [(left, right) for left, right, *_ in rows if left != "#version:"]
        made = set(map("".join, merges))
        if not ids.keys() >= set(to_symbols(b" a")) or "a</w>" in ids:
            raise ValueError("it is no byte-level vocabulary")
        check_vocabulary(path, max(ids.values()) + 1)
        normalizer = "nfc" if kind == "Qwen2" else "none"
        library = byte_bpe(ids, merges, pattern, normalizer)
    except InputError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{path.parent}: {VOCABULARY} and {MERGES} are no byte-level BPE ({error}). "
            "Give the model's tokenizer.json."
        ) from None
    if config.get("add_prefix_space") is True and pattern == PUBLISHED["gpt2"]:
        library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    if kind in ("Roberta", "Bart", "Longformer") or ids.get("<s>") == 0 == ids.get("</s>", 0) - 2:
        ends = ("</s>", ids.get("</s>", 2)), ("<s>", ids.get("<s>", 0))
        library.post_processor = processors.RobertaProcessing(*ends, True, False)
    # Neither file marks them, and the class in transformers knows them by name.
    return HuggingFaceBackend(library).with_added(
        [Added(text, None, {"special": True}) for text in _CONTROL if text in ids.keys() - made]
    )


def from_wordpieces(
    path: Path, data: bytes, config: Config, added: Sequence[Added], network: Mapping[str, Any]
) -> tuple[HuggingFaceBackend, Config]:
    """`vocab.txt`, as BERT stores it. What the config leaves out is as `BertTokenizer` has it."""
    if not config and not network:
        raise InputError(
            f"{path}: does not say whether text is lower-cased. Put the model's {CONFIG} or "
            f"{NETWORK} beside it."
        )
    if not _LIKE_BERT.fullmatch(kind := kind_of(config, network) or "bert"):
        raise InputError(
            f"{path}: how {kind} pre-tokenizes is not known here. Give its tokenizer.json."
        )
    config = _ROLES | config
    check_vocabulary(path, data.count(b"\n"))
    try:
        lines = [line.rstrip() for line in data.decode().removesuffix("\n").split("\n")]
        ids = {line: index for index, line in enumerate(lines)}
        # A repeated token has the id of its last line, and no text has that of the others.
        ids |= {gap_name(index): index for index, line in enumerate(lines) if ids[line] != index}
        if config["unk_token"] not in ids:
            raise ValueError(f"no line is {config['unk_token']}")
        library = tokenizers.Tokenizer(models.WordPiece(ids, unk_token=config["unk_token"]))
        library.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            strip_accents=config.get("strip_accents"),
            lowercase=config.get("do_lower_case", True),
        )
        library.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        library.decoder = decoders.WordPiece()
        roles = [Added(config[role], None, {"special": True}) for role in _ROLES]
        backend = HuggingFaceBackend(library).with_added(added).with_added(roles)
        ends = [(config[r], library.token_to_id(config[r])) for r in ("sep_token", "cls_token")]
        library.post_processor = processors.BertProcessing(*ends)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path}: with its config, this is no WordPiece model ({error}). "
            "Give the model's tokenizer.json."
        ) from None
    return backend, config
