"""`vocab.txt` with its config, as BERT and its descendants store a WordPiece model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.assemble import gap_name
from mutant_nb.tokenizer.backend import Added
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.formats.config import CONFIG, NETWORK, kind_of
from mutant_nb.tokenizer.formats.ranks import check_vocabulary
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend

_LIKE_BERT = re.compile(
    "(|conv|distil|megatron.?|mobile|squeeze|visual_)bert|dpr.*|electra|ernie|layoutlm|lxmert",
    re.IGNORECASE,
)
_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}


def from_wordpieces(
    path: Path, data: bytes, config: Config, added: Sequence[Added], network: Mapping[str, Any]
) -> tuple[HuggingFaceBackend, Config]:
    """What the config leaves out is as `BertTokenizer` has it."""
    if not config and not network:
        raise TokenizerError(
            f"{path}: does not say whether text is lower-cased. Put the model's {CONFIG} or "
            f"{NETWORK} beside it."
        )
    if not _LIKE_BERT.fullmatch(kind := kind_of(config, network) or "bert"):
        raise TokenizerError(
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
        raise TokenizerError(
            f"{path}: with its config, this is no WordPiece model ({error}). "
            "Give the model's tokenizer.json."
        ) from None
    return backend, config
