"""A model's own BPE, taken apart so that tokens can be added or removed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.processors import TemplateProcessing

from mutant_nb.errors import InputError, UnavailableError, notify
from mutant_nb.tokenizer import baselines, control
from mutant_nb.tokenizer.assemble import BYTE_PIECES, from_symbols, gap_name
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.formats import sentencepiece as spm
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.patterns import JOINERS, PUBLISHED
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer

Pair = tuple[str, str]
Points = NDArray[np.uint32]


@dataclass(frozen=True)
class Base:
    source: Tokenizer
    #: By id, as its vocabulary writes them. Added tokens and gaps are among them.
    tokens: list[str]
    merges: list[Pair]
    #: Its `tokenizer.json`, less the vocabulary and the merges.
    settings: dict[str, Any]
    config: control.Config
    #: Otherwise its symbols are characters, and those that it lacks fall back to bytes.
    byte_level: bool

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @cached_property
    def added(self) -> set[str]:
        return {token["content"] for token in self.settings["added_tokens"]}

    def spelled(self, token: str) -> bytes:
        return from_symbols(token) if self.byte_level else token.encode()

    def merged(self, points: Points, ends: Integers, least: int = 1) -> tuple[Any, Integers]:
        """Rows of symbols under the merges, down to `least` tokens: ids, and each row's number.

        A symbol with no token gets the id after the last.
        """
        from mutant_nb.tokenizer.fast import merging as bpe

        ids, alphabet = self.ids, np.full(0x110000, len(self.tokens), np.int64)
        single = [token for token in self.tokens if len(token) == 1]
        alphabet[list(map(ord, single))] = [ids[token] for token in single]
        triples = np.array([(ids[u], ids[v], ids[u + v]) for u, v in self.merges], np.int64)
        table = bpe.merge_table(triples.reshape(-1, 3))
        merged, lengths = bpe.apply_merges(alphabet[points], ends, table, least)
        return merged.astype(np.int32), lengths

    def with_tokens(self, tokens: Sequence[str], merges: Sequence[Pair] = ()) -> Self:
        return replace(self, tokens=[*self.tokens, *tokens], merges=[*self.merges, *merges])

    def backend(self, moved: dict[int, int] | None = None) -> HuggingFaceBackend:
        """`moved` gives the new id of each old one, if they differ."""
        stored = self.settings | {
            # The library keeps an added token's id only if the model's vocabulary has it too.
            "model": self.settings["model"] | {"vocab": self.ids, "merges": self.merges},
            "added_tokens": [
                token | {"id": self.ids[token["content"]]}
                for token in self.settings["added_tokens"]
            ],
        }
        if moved is not None:
            stored["post_processor"] = control.renumbered(stored["post_processor"], moved)
        return HuggingFaceBackend(tokenizers.Tokenizer.from_str(json.dumps(stored)))


def byte_ids(ids: Mapping[str, int]) -> list[int | None]:
    """The token that each byte falls back to. Older Gemma has a tab in place of its byte."""
    return [
        ids.get(piece, ids.get(chr(byte)) if byte < 0x80 else None)
        for byte, piece in enumerate(BYTE_PIECES)
    ]


def _ends(library: tokenizers.Tokenizer, config: control.Config) -> TemplateProcessing | None:
    """What `transformers` puts around a SentencePiece model's ids. A tokenizer.json must say it."""
    usual = str(config.get("tokenizer_class")).startswith(("Llama", "CodeLlama", "Gemma"))
    bos = [config.get("bos_token", "<s>")] * bool(config.get("add_bos_token", usual))
    eos = [config.get("eos_token", "</s>")] * bool(config.get("add_eos_token"))
    ids = {token: library.token_to_id(token) for token in (*bos, *eos)}
    if not ids or None in ids.values():
        return None
    single, second = [*bos, "$A", *eos], [f"{part}:1" for part in (*bos, "$B", *eos)]
    return TemplateProcessing(single, single + second, list(ids.items()))


def open_base(source: object) -> Base:
    """Anything that `load` takes, with all the ids that its model has."""
    tokenizer = load(source)
    backend = tokenizer.segmenter
    if isinstance(backend, SentencePieceBackend) and (converted := spm.as_bpe(backend)):
        converted.library.post_processor = _ends(converted.library, tokenizer.config)
        backend = HuggingFaceBackend(converted.library)
    stored = json.loads(backend.files().get("tokenizer.json", "{}"))
    model = stored.get("model", {})
    vocabulary, merges = model.pop("vocab", ()), model.pop("merges", ())
    if not (
        isinstance(backend, HuggingFaceBackend)
        and model["type"] == "BPE"
        and not (model["continuing_subword_prefix"] or model["end_of_word_suffix"])
        and (backend.byte_level or (model["byte_fallback"] and None not in byte_ids(vocabulary)))
    ):
        kind = model.get("type", "").replace("BPE", "another kind of BPE") or "neither"
        raise InputError(
            "Only byte-level BPE and BPE with byte fallback can be extended or pruned, although a "
            f"Unigram model that was trained here can be pruned. {tokenizer.name} is {kind}. Train "
            "a new tokenizer on all the text, and move the model to it with "
            "mn.lm.replace_tokenizer."
        )
    names = {index: token for token, index in backend.library.get_vocab().items()}
    config = dict(tokenizer.config)
    rows = config.pop(control.ROWS, 0)
    size = max(max(names) + 1, 0 if rows == control.UNKNOWN_ROWS else rows)
    tokens = [names[index] if index in names else gap_name(index) for index in range(size)]
    base = Base(tokenizer, tokens, list(map(tuple, merges)), stored, config, backend.byte_level)
    return base if stored["added_tokens"] else _with_control(base)


def _with_control(base: Base) -> Base:
    """Earlier releases saved Llama and Tekken as bare ranks. Their control ids are taken too."""
    name = baselines.RANKED.get(base.source.vocab_size)
    if not name or base.source.recipe:
        return base
    try:
        whole = load(baselines.PREFIX + name)
    except UnavailableError as error:
        notify(f"If {base.source.name} is {name}, its control tokens are missing. {error}")
        return base
    if not base.source.vocabulary["bytes"].equals(whole.vocabulary.filter(special=False)["bytes"]):
        return base
    special = whole.special_tokens
    before, after = (list(special), []) if 0 in special.values() else ([], list(special))
    if before:
        notify(
            f"The result has Mistral's own ids: {len(before):,} control tokens come first, so each "
            f"id is {len(before):,} more than in {base.source.name}."
        )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"content": text, "special": True, **flags} for text in (*before, *after)]
    tokens = [*before, *base.tokens[: base.source.vocab_size], *after]
    return replace(
        base,
        tokens=[*tokens, *base.tokens[len(tokens) :]],
        settings=base.settings | {"added_tokens": added},
        config=control.implied_roles([*before, *after]) | base.config,
    )


# A base's regex may cut words at their vowel signs, and no token can span a cut.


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
        raise InputError(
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
