"""One file as a tokenizer's model, whichever library wrote it."""

import codecs
import contextlib
import re
from pathlib import Path

import tokenizers

from mutant_nb.errors import CorpusError, TokenizerError
from mutant_nb.runtime.limits import MAX_TOKENIZER_BYTES
from mutant_nb.runtime.text import open_bytes
from mutant_nb.tokenizer import baselines, patches
from mutant_nb.tokenizer.backend import Segmenter
from mutant_nb.tokenizer.formats import ranks
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.sentencepiece import SentencePieceBackend


def read_file(path: Path) -> bytes:
    """A file's bytes, as UTF-8 with no mark if an editor saved it with one."""
    data = bytearray()
    try:
        with open_bytes(path) as stream:
            while len(data) <= MAX_TOKENIZER_BYTES and (block := stream.read(1 << 20)):
                data += block
    except CorpusError as error:
        raise TokenizerError(str(error)) from None
    if len(data) > MAX_TOKENIZER_BYTES:
        raise TokenizerError(
            f"{path}: over the limit of {MAX_TOKENIZER_BYTES / 1e6:g} MB for a tokenizer's file. "
            "Check that it is the tokenizer, and not the model's weights."
        )
    if not data:
        raise TokenizerError(f"{path}: empty or truncated. Download or save it again.")
    if data.startswith(b"version https://git-lfs"):
        raise TokenizerError(f"{path}: a Git LFS pointer, not the file. Run `git lfs pull`.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):  # then it is refused as no known format
            return data.decode("utf-16").encode()
    return bytes(data).removeprefix(codecs.BOM_UTF8)


def parse_model(path: Path, data: bytes, pattern: str | None = None) -> Segmenter:
    """Tell the formats apart by content: `tokenizer.model` names two of them."""
    if ranks.is_rank_file(data):
        pattern = PRETOKENIZERS[pattern].pattern if pattern in PRETOKENIZERS else pattern
        if not (pattern := pattern or baselines.known_pattern(data)):
            raise TokenizerError(
                f"{path}: a rank file with no known regex. Pass pattern= to mn.load, and save the "
                "result. For Llama's, install the extra 'baselines'."
            )
        return ranks.from_rank_file(path, data, pattern)
    is_json = re.match(rb'\s*\{\s*"', data)
    # Any key of the other formats can also be a token, but a token never maps to an object.
    is_library = is_json and re.search(rb'"model"\s*:\s*\{', data)
    if is_json and not is_library and b'"default_num_special_tokens"' in data:
        return ranks.from_tekken(path, data)
    try:
        if not is_json:
            backend = SentencePieceBackend(data)
            ranks.check_vocabulary(path, backend.vocab_size)
            return backend
        if not is_library and b'"entropy_patches"' in data:
            return patches.PatchBackend.from_json(path, data)
        library = tokenizers.Tokenizer.from_buffer(data)
        # Tables are indexed by id, so one huge id costs as much as a huge vocabulary.
        ranks.check_vocabulary(path, max(library.get_vocab().values(), default=-1) + 1)
        return HuggingFaceBackend(library)
    except (TokenizerError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        cause = f" ({error})" if is_json else ""
        raise TokenizerError(
            f"{path}: not a tokenizer.json, a SentencePiece model or a rank file{cause}. "
            "Check the path, or download it again."
        ) from None
