"""A Unigram model over characters taken apart, for other engines and for pruning."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from mutant_nb.tokenizer import control, shortest
from mutant_nb.tokenizer.assemble import BYTE_PIECES, steps_of
from mutant_nb.tokenizer.backend import Segmenter
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend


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
