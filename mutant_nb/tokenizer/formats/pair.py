"""`vocab.json` with `merges.txt`, as GPT-2 and its descendants store a byte-level BPE."""

from pathlib import Path

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.runtime.limits import parse_json
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backend import Added
from mutant_nb.tokenizer.formats.ranks import check_vocabulary
from mutant_nb.tokenizer.formats.text import read_file
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PUBLISHED

VOCABULARY, MERGES = "vocab.json", "merges.txt"

_CONTROL = ("<|endoftext|>", "<s>", "<pad>", "</s>", "<unk>", "<mask>")
_LIKE_GPT2 = ("", "GPT2", "Roberta", "Bart", "Longformer", "CodeGen", "Whisper", "Deberta")


def from_pair(path: Path, pattern: str | None, config: dict[str, object]) -> HuggingFaceBackend:
    """Neither file says how to pre-tokenize, so `pattern` or the config's class does."""
    kind = str(config.get("tokenizer_class", "")).partition("Tokenizer")[0]
    if not pattern and kind not in (*_LIKE_GPT2, "Qwen2"):
        raise TokenizerError(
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
        if not ids.keys() >= set(assemble.to_symbols(b" a")) or "a</w>" in ids:
            raise ValueError("it is no byte-level vocabulary")
        check_vocabulary(path, max(ids.values()) + 1)
        normalizer = "nfc" if kind == "Qwen2" else "none"
        library = assemble.byte_bpe(ids, merges, pattern, normalizer)
    except TokenizerError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise TokenizerError(
            f"{path.parent}: {VOCABULARY} and {MERGES} are no byte-level BPE ({error}). "
            "Give the model's tokenizer.json."
        ) from None
    if config.get("add_prefix_space") is True and pattern == PUBLISHED["gpt2"]:
        library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    if kind in ("Roberta", "Bart", "Longformer") or ids.get("<s>") == 0 == ids.get("</s>", 0) - 2:
        ends = ("</s>", ids.get("</s>", 2)), ("<s>", ids.get("<s>", 0))
        library.post_processor = tokenizers.processors.RobertaProcessing(*ends, True, False)
    # Neither file marks them, and the class in transformers knows them by name.
    return HuggingFaceBackend(library).with_added(
        [Added(text, None, {"special": True}) for text in _CONTROL if text in ids.keys() - made]
    )
