"""`merge`: explicit merging of tokenizers, the paper's rival to alignment."""

import json
from collections.abc import Iterable
from typing import Any

import tokenizers

from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.tokenizer.assemble import BYTE_ORDER, to_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.load import load, one_or_many
from mutant_nb.tokenizer.segmenter import Added
from mutant_nb.tokenizer.tokenizer import Tokenizer


@public
def merge(tokenizers: Iterable[object], *, name: str = "merged") -> Tokenizer:
    """Stack byte-level BPEs, such as one for each script, into one tokenizer.

    The merges of earlier ones apply first. They can therefore join bytes that a later one needed
    apart, and `audit` shows which tokens that made unreachable. The first keeps its ids, roles,
    post-processor and chat template, and the new tokens of the others follow. If it was trained
    here, its control tokens move to the end, where `train` puts them.

    Args:
        tokenizers: Two or more that share a normaliser and a pre-tokenizer, as `load` takes them.
        name: The name of the result.

    Returns:
        A `Tokenizer`.

    Example:
        >>> hindi = mn.train("sample/train/hi.txt", "bpe_frequency", 1000)
        >>> tamil = mn.train("sample/train/ta.txt", "bpe_frequency", 1000)
        >>> mn.merge([hindi, tamil], name="both")
    """
    parts = [load(source) for source in one_or_many(tokenizers)]
    if len(parts) < 2:
        raise InputError("merge needs a list of at least two tokenizers.")
    stored = list(map(_stored, parts))
    for part, settings in zip(parts, stored, strict=True):
        for key in ("normalizer", "pre_tokenizer"):
            if settings[key] != stored[0][key]:
                raise InputError(
                    f"{part.name} and {parts[0].name} differ in their {key}. "
                    "Train them with one algorithm, pretokenizer and normalizer."
                )
    first, model = parts[0], stored[0]["model"]
    added = {t["content"]: t for settings in stored[::-1] for t in settings["added_tokens"]}
    tokens = [t for settings in stored for t in settings["added_tokens"]]
    control = {token["content"]: token["id"] for token in stored[0]["added_tokens"]}
    ids = model["vocab"] | control
    is_last = min(control.values(), default=0) == len(ids) - len(control)
    if first.recipe and is_last and not stored[0]["post_processor"]:
        ids = {token: index for token, index in ids.items() if token not in control}
        stored[0]["added_tokens"] = []
    merges, size = dict.fromkeys(map(tuple, model["merges"])), max(ids.values()) + 1
    for settings in stored[1:]:
        new = [
            token for token in to_symbols(bytes(BYTE_ORDER)) if token in settings["model"]["vocab"]
        ]
        ids |= {token: size + n for n, token in enumerate(t for t in new if t not in ids)}
        size = max(ids.values()) + 1
        for left, right in settings["model"]["merges"]:
            # No merge may spell an added token, or text would encode to it.
            if left in ids and right in ids and left + right not in added:
                merges[left, right] = None
                size += ids.setdefault(left + right, size) == size
    if not stored[0]["added_tokens"]:
        last = dict.fromkeys(t["content"] for t in tokens if t["content"] not in ids)
        ids |= {token: size + n for n, token in enumerate(last)}
    stacked = stored[0] | {"model": model | {"vocab": ids, "merges": list(merges)}}
    backend = HuggingFaceBackend(_library(stacked))
    flags = ("special", "normalized", "lstrip", "rstrip", "single_word")
    backend = backend.with_added(
        [Added(t["content"], None, {f: t[f] for f in flags}) for t in tokens]
    )
    ids = backend.library.get_vocab()
    if moved := sum(ids[token] != index for token, index in control.items()):
        notify(f"merge renumbers {moved:,} control tokens of {first.name}, to keep them last.")
    # Ours were trained to be merged. Another's may have a model that relies on its ids.
    for part, settings in zip(parts[1:], stored[1:], strict=True):
        own = settings["model"]["vocab"] | {t["content"]: t["id"] for t in settings["added_tokens"]}
        moved = sum(ids.get(token) != index for token, index in own.items())
        if moved and not part.recipe and (part.config or part.special_tokens):
            notify(
                f"merge keeps the ids of {first.name}, and renumbers {moved:,} of {part.name}'s."
            )
    record = {
        "settings": {"special_tokens": list(backend.special_tokens)},
        "merged_from": [{"name": p.name, "hash": p.fingerprint, **p.recipe} for p in parts],
    }
    config = {key: value for part in parts[::-1] for key, value in part.config.items()}
    return Tokenizer(backend, name, record, config)


def _library(stored: dict[str, Any]) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def _stored(tokenizer: Tokenizer) -> dict[str, Any]:
    backend = tokenizer.segmenter
    if isinstance(backend, HuggingFaceBackend) and backend.byte_level:
        stored: dict[str, Any] = json.loads(backend.files()["tokenizer.json"])
        if stored["model"]["type"] == "BPE" and not stored["model"]["ignore_merges"]:
            return stored
    raise InputError(
        f"{tokenizer.name} has no list of byte merges to stack. Give tokenizers from a BPE trainer."
    )
