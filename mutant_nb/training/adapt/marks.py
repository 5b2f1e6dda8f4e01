"""A base's regex may cut words at their vowel signs, and no token can span a cut."""

import json
from dataclasses import replace
from typing import Any

import tokenizers

from mutant_nb.errors import TokenizerError
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import JOINERS, PUBLISHED
from mutant_nb.training.adapt.base import Base

#: All but those that Latin letters and emoji take, so that English is cut as before.
MARK = "[^\\P{M}\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe2f]"
_LETTERS = r"\p{L}+"
_WITH_MARKS = rf"\p{{L}}+(?:{MARK}+[{JOINERS}]?\p{{L}}*)*"


def splitter(base: Base) -> HuggingFaceBackend:
    """Its normaliser and pre-tokenizer, with no vocabulary."""
    stored = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    stored |= {key: base.settings[key] for key in ("normalizer", "pre_tokenizer")}
    return HuggingFaceBackend(tokenizers.Tokenizer.from_str(json.dumps(stored)))


def cuts_at_marks(base: Base) -> bool:
    return len(splitter(base).pretokens("किताबें")) > 1


def with_marks_joined(base: Base) -> Base:
    if not cuts_at_marks(base):
        return base
    rule = {"type": "Sequence", "pretokenizers": _widened(base.settings["pre_tokenizer"])}
    wider = replace(base, settings=base.settings | {"pre_tokenizer": rule})
    if cuts_at_marks(wider):
        raise TokenizerError(
            f"The pre-tokenizer of {base.source.name} cuts at marks in a way that cannot be "
            "widened without changing English. Leave out join_marks."
        )
    return wider


def _widened(step: dict[str, Any]) -> list[dict[str, Any]]:
    if step["type"] == "Sequence":
        return [wider for inner in step["pretokenizers"] for wider in _widened(inner)]
    # After a split of ours, ByteLevel would put its space before every pre-token.
    if step["type"] == "ByteLevel" and step["use_regex"] and not step["add_prefix_space"]:
        split = {"type": "Split", "behavior": "Isolated", "invert": False}
        split["pattern"] = {"Regex": PUBLISHED["gpt2"]}
        return [*_widened(split), step | {"use_regex": False}]
    if step["type"] == "Split" and (pattern := step["pattern"].get("Regex")):
        return [step | {"pattern": {"Regex": pattern.replace(_LETTERS, _WITH_MARKS)}}]
    return [step]
