"""The bytes of one of a tokenizer's files, within the limit on its size."""

import codecs
import contextlib
from pathlib import Path

from mutant_nb.errors import CorpusError, TokenizerError
from mutant_nb.runtime.limits import MAX_TOKENIZER_BYTES
from mutant_nb.runtime.text import open_bytes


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
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):  # then it is refused as no known format
            return data.decode("utf-16").encode()
    return bytes(data).removeprefix(codecs.BOM_UTF8)
