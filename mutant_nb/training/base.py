"""What `extend` and `prune` share: a model's own BPE as their base, and the job of changing it."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.processors import TemplateProcessing

from mutant_nb.corpus.read import Source, as_training_text
from mutant_nb.errors import InputError, UnavailableError, check_name, notify
from mutant_nb.runtime.parallel import running_on
from mutant_nb.tokenizer import baselines, control
from mutant_nb.tokenizer.assemble import BYTE_PIECES, gap_name
from mutant_nb.tokenizer.backends import HuggingFaceBackend, SentencePieceBackend
from mutant_nb.tokenizer.formats.sentencepiece import converted_bpe
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.parsed import BPE, as_bpe
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer, check_tokenizer_name
from mutant_nb.training.mix import ENGINE_COSTS
from mutant_nb.training.recipe import MAX_VOCAB_SIZE, make_recipe
from mutant_nb.training.train import Trainer, fit, training_text, tuning_text

#: The settings of `train` that also apply here.
_TEXT_SETTINGS = ("languages", "curate", "mix", "temperature", "dev", "memory_gb")

Points = NDArray[np.uint32]


@dataclass(frozen=True)
class Base(BPE):
    """Its vocabulary has a token for every id of its model, added ones and spare rows included."""

    source: Tokenizer
    config: control.Config

    def backend(self) -> HuggingFaceBackend:
        return HuggingFaceBackend(self.to_library())

    def merged(self, points: Points, ends: Integers, least: int = 1) -> tuple[Any, Integers]:
        """Rows of symbols under the merges, down to `least` tokens: ids, and each row's number.

        A symbol with no token gets the id after the last.
        """
        from mutant_nb.tokenizer.lookup import apply_merges, merge_table  # loads Numba

        alphabet = np.full(0x110000, len(self.tokens), np.int64)
        single = [token for token in self.tokens if len(token) == 1]
        alphabet[list(map(ord, single))] = [self.vocabulary[token] for token in single]
        ids, lengths = apply_merges(alphabet[points], ends, merge_table(self.merge_ids()), least)
        return ids.astype(np.int32), lengths


def adapt(
    base: Tokenizer,
    config: control.Config,
    corpus: Source,
    trainer: Trainer,
    name: str,
    own: dict[str, Any],
    settings: dict[str, Any],
    executor: Executor | None,
) -> Tokenizer:
    """`own` are the job's settings, and `settings` those of its text, as `train` has them."""
    check_tokenizer_name(name)
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given:
        check_name(f"setting for {own['algorithm']}", key, [*own, *_TEXT_SETTINGS][1:])
    recipe = make_recipe(given | {"engine": "numba"})
    recipe = replace(recipe, algorithm=replace(recipe.algorithm, memory=ENGINE_COSTS["numba"]))
    with running_on(executor):
        text = training_text(as_training_text(corpus), recipe)
        recipe, trained, texts = fit(text, recipe, trainer, [base.recipe, *tuning_text(recipe)])
    if trained.sampled:
        notify(f"To stay within memory_gb, {name} learned from a sample of the rarer words.")
    shared = {key: value for key, value in recipe.settings().items() if key in _TEXT_SETTINGS}
    record = {
        "settings": own | shared | {"languages": text.languages},
        **texts,
        "base": {"name": base.name, "hash": base.fingerprint},
    }
    return Tokenizer(trained.model, name, record | trained.facts, config)


def checked_size(name: str, value: object) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or not 0 < int(value) <= MAX_VOCAB_SIZE:  # type: ignore[call-overload]
        raise InputError(
            f"{name} must be a whole number from 1 to {MAX_VOCAB_SIZE:,}; got {value!r}."
        )
    return int(value)  # type: ignore[call-overload, no-any-return]


def open_base(source: object) -> Base:
    """Anything that `load` takes, with all the ids that its model has."""
    tokenizer = load(source)
    backend = tokenizer.segmenter
    if isinstance(backend, SentencePieceBackend) and (converted := converted_bpe(backend)):
        converted.library.post_processor = _ends(converted.library, tokenizer.config)
        backend = HuggingFaceBackend(converted.library)
    if not (bpe := as_bpe(backend)) or bpe.marks_words or not _spells_any_text(bpe):
        model = backend.library.model if isinstance(backend, HuggingFaceBackend) else None
        kind = "another kind of BPE" if bpe else type(model).__name__ if model else "neither"
        raise InputError(
            "Only byte-level BPE and BPE with byte fallback can be extended or pruned, although a "
            f"Unigram model that was trained here can be pruned. {tokenizer.name} is {kind}. Train "
            "a new tokenizer on all the text, and move the model to it with "
            "mn.lm.replace_tokenizer."
        )
    config = dict(tokenizer.config)
    rows = config.pop(control.ROWS, 0)
    spare = range(len(bpe.tokens), 0 if rows == control.UNKNOWN_ROWS else rows)
    whole = bpe.with_tokens(list(map(gap_name, spare)))
    base = Base(whole.settings, whole.vocabulary, whole.merges, tokenizer, config)
    return base if base.added else _with_control(base)


def _spells_any_text(bpe: BPE) -> bool:
    return bpe.byte_level or (bpe.byte_fallback and None not in byte_ids(bpe.vocabulary))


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
    tokens = [*before, *base.tokens[: base.source.vocab_size], *after]
    ids = {token: index for index, token in enumerate([*tokens, *base.tokens[len(tokens) :]])}
    added = [{"id": ids[text], "content": text, "special": True, **flags} for text in special]
    return replace(
        base,
        vocabulary=ids,
        settings=base.settings | {"added_tokens": added},
        config=control.implied_roles([*before, *after]) | base.config,
    )
