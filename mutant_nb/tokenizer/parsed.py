"""The one place that takes a `tokenizer.json` apart, and puts it together again after a change."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import tokenizers

from mutant_nb.errors import InputError
from mutant_nb.tokenizer.assemble import (
    BYTE_PIECES,
    from_symbols,
    gap_name,
    shortest_path_cuts,
    steps_of,
    to_symbols,
)
from mutant_nb.tokenizer.control import renumbered
from mutant_nb.tokenizer.patterns import PUBLISHED
from mutant_nb.tokenizer.segmenter import Integers, Segmenter

PORTABLE_FIX = "If you train it yourself, pass portable=True."

Pair = Sequence[str]  # the left and the right token of a merge


@dataclass(frozen=True)
class _Parsed:
    #: Its `tokenizer.json`, less the vocabulary and the merges.
    settings: dict[str, Any]

    @cached_property
    def added(self) -> dict[int, bool]:
        """Whether each added token is special, by id."""
        return {token["id"]: token["special"] for token in self.settings["added_tokens"]}

    @cached_property
    def added_ids(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self.settings["added_tokens"]}

    @property
    def byte_fallback(self) -> bool:
        return bool(self.settings["model"]["byte_fallback"])

    @property
    def normalizers(self) -> list[str]:
        return [step["type"] for step in steps_of(self.settings["normalizer"])]

    @property
    def cuts(self) -> list[dict[str, Any]]:
        """The steps of its pre-tokenizer."""
        return steps_of(self.settings["pre_tokenizer"])

    def _renumbered(self, kept: Sequence[int]) -> dict[str, Any]:
        """The settings, once only these ids are left."""
        moved = {old: new for new, old in enumerate(kept)}
        added = self.settings["added_tokens"]
        return self.settings | {
            "added_tokens": [t | {"id": moved[t["id"]]} for t in added if t["id"] in moved],
            "post_processor": renumbered(self.settings["post_processor"], moved),
        }


@dataclass(frozen=True)
class BPE(_Parsed):
    #: The model's own tokens, as it writes them. An added token need not be among them.
    vocabulary: dict[str, int]
    merges: Sequence[Pair]

    @cached_property
    def tokens(self) -> list[str]:
        """By id, with the added tokens, and with a name for each gap."""
        names = {index: token for token, index in (self.vocabulary | self.added_ids).items()}
        return [names[n] if n in names else gap_name(n) for n in range(max(names, default=-1) + 1)]

    @cached_property
    def byte_level(self) -> bool:
        """Otherwise its symbols are characters."""
        return "ByteLevel" in (*self.normalizers, *(step["type"] for step in self.cuts))

    @property
    def has_every_byte(self) -> bool:
        return self.byte_level and self.vocabulary.keys() >= set(to_symbols(bytes(range(256))))

    @property
    def ignore_merges(self) -> bool:
        """Whether a pre-token in the vocabulary is one token, as in a rank file."""
        return bool(self.settings["model"]["ignore_merges"])

    @property
    def marks_words(self) -> bool:
        """Whether tokens say where in a word they are, as `##ing` and `ing</w>` do."""
        model = self.settings["model"]
        return bool(model["continuing_subword_prefix"] or model["end_of_word_suffix"])

    @property
    def regexes(self) -> tuple[str, ...]:
        """Those that cut the text, one after another."""
        return tuple(regex for step in self.cuts for regex in _regexes_of(step) or ())

    @property
    def other_steps(self) -> list[str]:
        """What it does to text that neither llama.cpp nor tiktoken can, in words."""
        kinds = [step["type"] for step in self.cuts if _regexes_of(step) is None]
        found = [f"has a {kind} step that the engine lacks" for kind in kinds]
        if self.normalizers:
            found.append(f"has a normaliser ({', '.join(self.normalizers)}) that the engine lacks")
        return found

    def spelled(self, token: str) -> bytes:
        return from_symbols(token) if self.byte_level else token.encode()

    def merge_ids(self) -> Integers:
        """A row for each merge: the left id, the right id, and the id of the result."""
        ids = self.vocabulary
        rows = [(ids[left], ids[right], ids[left + right]) for left, right in self.merges]
        return np.array(rows, np.int64).reshape(-1, 3)

    def with_tokens(self, tokens: Sequence[str], merges: Sequence[Pair] = ()) -> Self:
        """These come after its own."""
        # The library keeps an added token's id only if the model's vocabulary has it too.
        ids = {token: index for index, token in enumerate([*self.tokens, *tokens])}
        return replace(self, vocabulary=ids, merges=[*self.merges, *merges])

    def with_only(self, kept: Sequence[int]) -> Self:
        """Only these ids, in order, and the merges among them."""
        ids = {self.tokens[old]: new for new, old in enumerate(kept)}
        merges = [(u, v) for u, v in self.merges if u in ids and v in ids and u + v in ids]
        return replace(self, settings=self._renumbered(kept), vocabulary=ids, merges=merges)

    def to_library(self) -> tokenizers.Tokenizer:
        return _library(self.settings, vocab=self.vocabulary, merges=self.merges)


@dataclass(frozen=True)
class Unigram(_Parsed):
    #: The model's own pieces with their scores, by id. An added token need not be among them.
    vocabulary: list[tuple[str, float]]

    @cached_property
    def tokens(self) -> list[str]:
        """By id, with the added tokens."""
        later = sorted((n, text) for text, n in self.added_ids.items() if n >= len(self.vocabulary))
        return [*(piece for piece, _ in self.vocabulary), *(text for _, text in later)]

    @cached_property
    def scores(self) -> list[float]:
        own = [score for _, score in self.vocabulary]
        return own + [0.0] * (len(self.tokens) - len(own))

    @property
    def unknown(self) -> Any:
        """The id of the unknown token, or None."""
        return self.settings["model"]["unk_id"]

    @cached_property
    def byte_ids(self) -> set[int]:
        names = set(BYTE_PIECES)
        return {index for index, token in enumerate(self.tokens) if token in names}

    @cached_property
    def pieces(self) -> dict[int, str]:
        """The tokens that the search for a path chooses among, by id."""
        others = {self.unknown, *self.byte_ids, *self.added}
        return {index: token for index, token in enumerate(self.tokens) if index not in others}

    @cached_property
    def is_shortest_path(self) -> bool:
        """Whether it is as `shortest_path_unigram` makes one."""
        cuts = steps_of(shortest_path_cuts(list(self.pieces.values())))
        return self.unknown == 0 and min(self.scores) > -1 and self.cuts == cuts

    def with_only(self, kept: Sequence[int]) -> Self:
        """Only these ids, in order. They must hold all but some pieces."""
        settings = self._renumbered(kept)
        settings["model"] = settings["model"] | {"unk_id": kept.index(self.unknown)}
        if self.is_shortest_path:
            cuts = shortest_path_cuts([self.pieces[n] for n in kept if n in self.pieces])
            settings["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps_of(cuts)}
        rows = [self.vocabulary[n] for n in kept if n < len(self.vocabulary)]
        return replace(self, settings=settings, vocabulary=rows)

    def to_library(self) -> tokenizers.Tokenizer:
        return _library(self.settings, vocab=self.vocabulary)


P = TypeVar("P", BPE, Unigram)
#: While anything holds one, the same JSON is not parsed again.
_IN_USE: WeakValueDictionary[bytes, BPE | Unigram] = WeakValueDictionary()


def as_bpe(model: Segmenter) -> BPE | None:
    """None for any other kind."""
    return _parsed(model, BPE, "vocab", "merges")


def as_unigram(model: Segmenter) -> Unigram | None:
    """None for any other kind."""
    return _parsed(model, Unigram, "vocab")


def as_character_unigram(model: Segmenter) -> Unigram | None:
    """A Unigram model like those trained here: it marks no spaces, and has all the bytes."""
    if not (found := as_unigram(model)) or not found.byte_fallback or found.unknown is None:
        return None
    only_splits = all(step["type"] == "Split" for step in found.cuts)
    only_unicode_forms = all(name.startswith("NF") for name in found.normalizers)
    return found if only_splits and only_unicode_forms and len(found.byte_ids) == 256 else None


def exportable_bpe(model: Segmenter) -> BPE:
    """The only kind of BPE that llama.cpp and tiktoken run."""
    if not (bpe := as_bpe(model)) or not bpe.byte_level or bpe.marks_words:
        raise InputError(
            "It is not a byte-level BPE. Train one, such as 'bpe_frequency', with portable=True."
        )
    return bpe


def reading_only(
    model: Segmenter, allowed: Collection[str], findable: Collection[str]
) -> tokenizers.Tokenizer:
    """A copy that matches the `allowed` special tokens. The other `findable` ones get new names."""
    settings = json.loads(model.files()["tokenizer.json"])
    hidden = {token: f"\U0010ffff{token}" for token in findable if token not in allowed}
    for token in settings["added_tokens"]:
        token["special"] &= token["content"] not in allowed
        token["content"] = hidden.get(token["content"], token["content"])
    vocabulary, unknown = settings["model"]["vocab"], settings["model"].get("unk_token")
    if isinstance(vocabulary, list):
        return _library(settings, vocab=[(hidden.get(t, t), score) for t, score in vocabulary])
    ids = {hidden.get(token, token): index for token, index in vocabulary.items()}
    return _library(settings, vocab=ids, unk_token=hidden.get(unknown, unknown))


def _parsed(model: Segmenter, kind: type[P], *parts: str) -> P | None:
    """Parsing can take half a second, so look first. The library always lays out its JSON alike."""
    stored = model.files().get("tokenizer.json", b"")
    if b'"model":{"type":"%s"' % kind.__name__.encode() not in stored:
        return None
    if not isinstance(found := _IN_USE.get(stored), kind):
        settings = json.loads(stored)
        found = _IN_USE[stored] = kind(settings, *map(settings["model"].pop, parts))
    return found


def _library(settings: dict[str, Any], **model: object) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(
        json.dumps(settings | {"model": settings["model"] | model})
    )


def _regexes_of(step: dict[str, Any]) -> list[str] | None:
    """None if this step of a pre-tokenizer does more than cut by a regex."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [PUBLISHED["gpt2"]] * step["use_regex"]
        case {"type": "Digits"}:
            return [r"\p{N}" if step["individual_digits"] else r"\p{N}+"]
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": regex}}:
            return [regex]
    return None
