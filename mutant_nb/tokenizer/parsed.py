"""A BPE or Unigram model taken apart, for other engines and for changing its vocabulary."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from mutant_nb.errors import InputError
from mutant_nb.tokenizer import assemble as shortest
from mutant_nb.tokenizer import control
from mutant_nb.tokenizer.assemble import BYTE_PIECES, gap_name, steps_of
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PUBLISHED
from mutant_nb.tokenizer.segmenter import Backend, Segmenter

# A byte-level BPE taken apart, as the engines that are not `tokenizers` need it.


PORTABLE_FIX = "Train it with portable=True, or extend its base without join_marks."


@dataclass(frozen=True)
class ByteBPE:
    #: By id, in the symbols of `ByteLevel`. An added token is its own text.
    tokens: list[str]
    merges: list[tuple[str, str]]
    #: Whether each added token is special, by id.
    added: dict[int, bool]
    #: The regexes that cut the text, one after another.
    splits: tuple[str, ...]
    ignore_merges: bool
    #: What it does to text that neither llama.cpp nor tiktoken can.
    extras: list[str]


def take_apart(backend: Backend) -> ByteBPE:
    stored = json.loads(backend.files().get("tokenizer.json", "{}")).get("model", {})
    is_bpe = stored.get("type") == "BPE" and not stored.get("end_of_word_suffix")
    if not (isinstance(backend, HuggingFaceBackend) and backend.byte_level and is_bpe):
        raise InputError(
            "It is not a byte-level BPE. Train one, such as 'bpe_frequency', with portable=True."
        )
    library, splits, extras = backend.library, [], []
    for step in steps_of(library.pre_tokenizer):
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            splits += [PUBLISHED["gpt2"]] * step["use_regex"]
        elif step["type"] == "Digits":
            splits.append(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
        elif (
            step["type"] == "Split"
            and step["behavior"] == "Isolated"
            and "Regex" in step["pattern"]
        ):
            splits.append(step["pattern"]["Regex"])
        elif step["type"] != "Sequence":
            extras.append(f"has a {step['type']} step that the engine lacks")
    if forms := [s["type"] for s in steps_of(library.normalizer) if s["type"] != "Sequence"]:
        extras.append(f"has a normaliser ({', '.join(forms)}) that the engine lacks")
    names = {index: token for token, index in library.get_vocab().items()}
    return ByteBPE(
        [names.get(index, gap_name(index)) for index in range(max(names) + 1)],
        list(map(tuple, stored["merges"])),
        {index: token.special for index, token in library.get_added_tokens_decoder().items()},
        tuple(splits),
        stored["ignore_merges"],
        extras,
    )


# A Unigram model over characters taken apart, for other engines and for pruning.


@dataclass(frozen=True)
class CharacterUnigram:
    #: Its `tokenizer.json`.
    stored: dict[str, Any]
    #: By id, with the added tokens.
    tokens: list[str]
    scores: list[float]
    #: Whether each added token is special, by id.
    added: dict[int, bool]
    unknown: int
    normalizers: list[str]
    #: The steps of its pre-tokenizer.
    cuts: list[dict[str, Any]]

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
    def is_shortest(self) -> bool:
        """Whether it is as `shortest.to_library` makes one."""
        cuts = steps_of(shortest.pre_tokenizer(list(self.pieces.values())))[1:]
        return self.unknown == 0 and min(self.scores) > -1 and self.cuts == cuts

    def with_only(self, kept: list[int]) -> HuggingFaceBackend:
        """The same model with only these ids, in order. They must hold all but some pieces."""
        moved, stored = {old: new for new, old in enumerate(kept)}, self.stored
        rows = stored["model"]["vocab"]
        model = {"vocab": [rows[n] for n in kept if n < len(rows)], "unk_id": moved[self.unknown]}
        changed = {
            "model": stored["model"] | model,
            "added_tokens": [
                token | {"id": moved[token["id"]]} for token in stored["added_tokens"]
            ],
            "post_processor": control.renumbered(stored["post_processor"], moved),
        }
        library = Tokenizer.from_str(json.dumps(stored | changed))
        if self.is_shortest:
            pieces = [self.pieces[index] for index in kept if index in self.pieces]
            library.pre_tokenizer = shortest.pre_tokenizer(pieces)
        return HuggingFaceBackend(library)


def as_unigram(backend: Segmenter) -> CharacterUnigram | None:
    """None for any other kind, and for one that marks spaces or lacks some bytes."""
    if not isinstance(backend, HuggingFaceBackend) or type(backend.library.model) is not Unigram:
        return None
    stored, library = json.loads(backend.files()["tokenizer.json"]), backend.library
    model = stored["model"]
    forms, cuts = (
        [step for step in steps_of(part) if step["type"] != "Sequence"]
        for part in (library.normalizer, library.pre_tokenizer)
    )
    names = [step["type"] for step in forms]
    plain = all(name.startswith("NF") for name in names) and all(s["type"] == "Split" for s in cuts)
    if not model["byte_fallback"] or not plain:
        return None
    rows = dict(enumerate(model["vocab"]))
    rows = {t["id"]: (t["content"], 0.0) for t in stored["added_tokens"]} | rows
    tokens, scores = map(list, zip(*map(rows.get, sorted(rows)), strict=True))
    added = {token["id"]: token["special"] for token in stored["added_tokens"]}
    found = CharacterUnigram(stored, tokens, scores, added, model["unk_id"], names, cuts)
    return found if len(found.byte_ids) == 256 and found.unknown is not None else None
