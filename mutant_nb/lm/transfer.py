"""Move a pretrained model to another tokenizer, and go on training it."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import tokenizers
import torch
from tokenizers import AddedToken

from mutant_nb.corpus.corpus import sample_evenly
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import check_name, notify
from mutant_nb.lm.fit import Schedule, fit
from mutant_nb.lm.model import LanguageModel, ModelSource, copy_library, own_copy
from mutant_nb.lm.presets import check_positive
from mutant_nb.lm.pretrain import TRAINING_VERSION, runs_folder
from mutant_nb.lm.proxy import seed_list
from mutant_nb.lm.windows import shuffled, stream
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.tokenizer.assemble import gap_name
from mutant_nb.tokenizer.backend import flatten
from mutant_nb.tokenizer.control import ROLES, renumbered
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.tokenizer import Tokenizer

_MOST_BYTES_A_TOKEN = 16  # on average; it only bounds how much text is drawn


def replace_tokenizer(
    model: ModelSource,
    tokenizer: object,
    *,
    init: str = "bytes",
    seed: int = 0,
    name: str | None = None,
) -> LanguageModel:
    """A copy of the model that reads and writes another tokenizer's ids.

    A token that both have keeps its embedding. A new one gets the mean of the old tokens that
    spell its bytes or, with `init="random"`, noise of the old embeddings' mean and spread.
    """
    check_name("init", init, ("bytes", "random"))
    generator = torch.Generator().manual_seed(seed_list([seed])[0])
    given, old = load(tokenizer), own_copy(model)
    new, moved = _with_control(given, old)
    parts, shared = old_spellings(old.tokenizer, new)
    noisy = torch.as_tensor(~shared & (init == "random"))
    network = old.network
    before = [weight.detach().cpu().clone() for weight in _vocabulary_weights(network)]
    # Whatever was padding is now some token of text, which must be trained like any other.
    network.get_input_embeddings().padding_idx = None
    network.resize_token_embeddings(len(parts), mean_resizing=False)
    with torch.no_grad():
        for weight, earlier in zip(_vocabulary_weights(network), before, strict=True):
            rows = _means(earlier.reshape(len(earlier), -1), parts).view(weight.shape)
            noise = torch.randn(rows[noisy].shape, generator=generator)
            rows[noisy] = earlier.mean(0) + earlier.std(0) * noise
            weight.copy_(rows)
    for config in (network.config, network.generation_config):
        for key in ("bos_token_id", "eos_token_id", "pad_token_id"):
            ids = getattr(config, key, None)
            setattr(
                config, key, list(map(moved.get, ids)) if isinstance(ids, list) else moved.get(ids)
            )
    return LanguageModel(network, new, name or f"{old.name} with {given.name}")


def _with_control(new: Tokenizer, old: LanguageModel) -> tuple[Tokenizer, dict[Any, int]]:
    """The new tokenizer with the old one's added tokens, roles, post-processor and chat template,
    which are what the model was trained with. Also the new id of each of those tokens."""
    before, library = copy_library(old.tokenizer), copy_library(new)
    configs = old.network.config, old.network.generation_config
    given = (
        getattr(c, f"{role}_token_id", None) for c in configs for role in ("bos", "eos", "pad")
    )
    named = [n for ids in given for n in (ids if isinstance(ids, list) else [ids]) if n is not None]
    tokens = before.get_added_tokens_decoder()
    for index in (n for n in named if n not in tokens and n >= 0):
        tokens[index] = AddedToken(before.id_to_token(index) or gap_name(index), special=True)
    library.add_tokens([tokens[index] for index in sorted(tokens)])
    moved = {index: library.token_to_id(token.content) for index, token in tokens.items()}
    stored = json.loads(library.to_str())
    processor = json.loads(before.to_str())["post_processor"]
    stored["post_processor"] = renumbered(processor, moved)
    backend = load(tokenizers.Tokenizer.from_str(json.dumps(stored))).segmenter
    kept = old.tokenizer.config
    keys = ["chat_template", *(f"{role}_token" for role in ROLES)]
    lost = [key for key in keys if key in kept and new.config.get(key, kept[key]) != kept[key]]
    if lost and "chat_template" in new.config:
        notify(
            f"{old.name} keeps the {', '.join(lost)} that it was trained with, and not "
            f"{new.name}'s. To train it on others, change model.tokenizer.config."
        )
    return Tokenizer(backend, new.name, new.recipe, new.config | kept), moved


def old_spellings(old: Tokenizer, new: Tokenizer) -> tuple[list[list[int]], np.ndarray]:
    """For each new id, the old ids that spell its bytes; and whether it is one shared token."""
    before, after = (tokenizer.vocabulary["bytes"].to_list() for tokenizer in (old, new))
    # Later ids win, so a piece of text is preferred to the fallback byte that spells the same.
    by_bytes = {token: index for index, token in enumerate(before) if token}
    by_name, names = copy_library(old).get_vocab(), copy_library(new)
    encoded = old.encode_batch(token.decode(errors="ignore") for token in after).to_list()
    parts = []
    for index, (token, ids) in enumerate(zip(after, encoded, strict=True)):
        namesake = by_name.get(names.id_to_token(index))
        if namesake is not None and before[namesake] == token:
            ids = [namesake]
        elif token in by_bytes or b"".join(map(before.__getitem__, ids)) != token:
            # Part of a character is no text, and an encoder may add a space or normalise.
            ids = _longest_matches(token, by_bytes)
        parts.append(ids)
    spelled = [len(ids) == 1 and before[ids[0]] == t for ids, t in zip(parts, after, strict=True)]
    return parts, np.array(spelled)


def _longest_matches(token: bytes, known: dict[bytes, int]) -> list[int]:
    ids = []
    while token:
        end = next((end for end in range(len(token), 0, -1) if token[:end] in known), 0)
        ids += [known[token[:end]]] if end else []
        token = token[end or 1 :]
    return ids


def _means(table: Any, parts: list[list[int]]) -> Any:
    """The mean of each list of rows; that of the whole table for an empty list."""
    lengths = torch.tensor(list(map(len, parts)))
    rows = torch.nn.functional.embedding_bag(
        torch.as_tensor(flatten(parts)), table, lengths.cumsum(0) - lengths, mode="mean"
    )
    rows[lengths == 0] = table.mean(0)
    return rows


def _vocabulary_weights(network: Any) -> list[Any]:
    """The parameters that have a row for each token. Tied ones are listed once."""
    modules = network.get_input_embeddings(), network.get_output_embeddings()
    return list(dict.fromkeys(weight for module in modules for weight in module.parameters()))


def continue_pretraining(
    model: ModelSource,
    corpus: Source,
    steps: int = 1000,
    *,
    unfreeze: bool = False,
    learning_rate: float | None = None,
    context: int = 128,
    batch: int = 16,
    seed: int = 0,
    name: str | None = None,
    folder: PathLike | None = None,
) -> LanguageModel:
    """A copy of the model with its embeddings and head trained or, with `unfreeze`, all of it.

    The text is drawn evenly from the languages. The learning rate is 3e-4, or 1e-4 unfrozen.
    """
    rate = (1e-4 if unfreeze else 3e-4) if learning_rate is None else learning_rate
    check_positive("learning_rate", rate, whole=False)
    for setting, value in {"steps": steps, "context": context, "batch": batch}.items():
        check_positive(setting, value)
    store, corpus, trained = runs_folder(folder), as_corpus(corpus), own_copy(model)
    trained = replace(trained, name=name or f"{trained.name}, trained")
    schedule = Schedule(min(context, trained.context), batch, rate, seed_list([seed])[0], steps)
    text = sample_evenly(corpus, steps * batch * schedule.context * _MOST_BYTES_A_TOKEN)
    trained.network.requires_grad_(unfreeze)
    for weight in _vocabulary_weights(trained.network):
        weight.requires_grad_(True)
    key = digest(
        TRAINING_VERSION, trained.fingerprint, text.fingerprint, asdict(schedule), unfreeze
    )
    fit(
        trained,
        stream(trained.tokenizer, shuffled(text), trained.boundary),
        schedule,
        store / f"{key}.pt",
    )
    trained.network.requires_grad_(True)
    return trained
