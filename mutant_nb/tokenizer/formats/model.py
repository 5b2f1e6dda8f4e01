"""One file as a tokenizer's model, whichever library wrote it."""

import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer import baselines, patches
from mutant_nb.tokenizer.backend import Added, Segmenter
from mutant_nb.tokenizer.formats import ranks
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.sentencepiece import SentencePieceBackend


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
    if ranks.is_rank_file(data):
        if not (pattern := pattern or baselines.known_pattern(data)):
            raise TokenizerError(
                f"{path}: a rank file with no known regex. Pass pattern= to mn.load, such as "
                "'cl100k_base', and save the result. For Llama's, install the extra 'baselines'."
            )
        control = [] if named or exported else baselines.known_control_tokens(data)
        return ranks.from_rank_file(path, data, pattern, named, control)
    is_json = re.match(rb'\s*\{\s*"', data)
    # Any key of the other formats can also be a token, but a token never maps to an object.
    is_library = is_json and re.search(rb'"model"\s*:\s*\{', data)
    if is_json and not is_library and b'"default_num_special_tokens"' in data:
        return ranks.from_tekken(path, data, named)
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
