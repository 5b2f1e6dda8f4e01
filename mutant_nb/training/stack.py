"""`merge`: explicit merging of tokenizers, the paper's rival to alignment."""

import json
from collections.abc import Iterable
from typing import Any

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.assemble import from_symbols
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.merges import Merges
from mutant_nb.training.settings import MAX_VOCAB_SIZE


def merge(tokenizers: Iterable[object], *, name: str = "merged") -> Tokenizer:
    """Stack byte-level BPEs, such as one for each script. Earlier ones' merges apply first.

    They can therefore join bytes that a later one needed apart: `audit` shows what that cost.
    """
    parts = [load(source) for source in tokenizers]
    if len(parts) < 2:
        raise TokenizerError("merge needs a list of at least two tokenizers.")
    stored = list(map(_stored, parts))
    for part, settings in zip(parts, stored, strict=True):
        for key in ("normalizer", "pre_tokenizer"):
            if settings[key] != stored[0][key]:
                raise TokenizerError(
                    f"{part.name} and {parts[0].name} differ in their {key}. "
                    "Train them with one algorithm, pretokenizer and normalizer."
                )
    special = [t for p in parts for t in p.recipe.get("settings", {}).get("special_tokens", [])]
    special = list(dict.fromkeys(special))
    pairs = [(from_symbols(u), from_symbols(v)) for s in stored for u, v in s["model"]["merges"]]
    merges = Merges().extended(
        pairs, MAX_VOCAB_SIZE, lambda token: token.decode(errors="replace") not in special
    )
    record = {
        "settings": {"special_tokens": special},
        "merged_from": [{"name": p.name, "hash": p.fingerprint, **p.recipe} for p in parts],
    }
    return Tokenizer(_like(stored[0], merges, special), name, record)


def _stored(tokenizer: Tokenizer) -> dict[str, Any]:
    backend = tokenizer.segmenter
    if isinstance(backend, HuggingFaceBackend) and backend.byte_level:
        stored: dict[str, Any] = json.loads(backend.files()["tokenizer.json"])
        if stored["model"]["type"] == "BPE" and not stored["model"]["ignore_merges"]:
            return stored
    raise TokenizerError(
        f"{tokenizer.name} has no list of byte merges to stack. Give tokenizers from a BPE trainer."
    )


def _like(first: dict[str, Any], merges: Merges, special: list[str]) -> HuggingFaceBackend:
    stacked = json.loads(merges.to_library(None, special_tokens=special).to_str())
    stacked |= {key: first[key] for key in ("normalizer", "pre_tokenizer")}
    return HuggingFaceBackend(tokenizers.Tokenizer.from_str(json.dumps(stacked)))
