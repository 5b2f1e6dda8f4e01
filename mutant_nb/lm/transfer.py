"""Move a pretrained model to another tokenizer, and go on training it."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import tokenizers
import torch
from tokenizers import AddedToken
from torch.nn.utils.parametrize import register_parametrization

from mutant_nb.corpus.corpus import Corpus, sample_evenly
from mutant_nb.corpus.datasets import remember
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import InputError, check_name, check_positive, notify
from mutant_nb.lm.fit import TRAINING_VERSION, Checkpoint, fit, runs_folder, seed_list
from mutant_nb.lm.model import LanguageModel, ModelSource, copy_library, load_model
from mutant_nb.lm.presets import has_bfloat16
from mutant_nb.lm.windows import MOST_BYTES_A_TOKEN, Schedule, id_stream, shuffled
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.tokenizer.assemble import gap_name
from mutant_nb.tokenizer.control import ROLES, ROWS, renumbered
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.segmenter import BYTE_PIECE, Integers, flatten
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training import whole_tokens

INITS = ("bytes", "mean", "leading", "random")
_ROLE_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")
_GENERATION_RULES = (
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"),
    *("forced_bos_token_id", "forced_eos_token_id"),
)
_LEADING_DECAY = 0.5  # each old token counts this much of the one before it
_NEW_ROWS_RATE = 5e-3


@public
def replace_tokenizer(
    model: ModelSource,
    tokenizer: object,
    *,
    init: str = "bytes",
    seed: int = 0,
    name: str | None = None,
) -> LanguageModel:
    """Make a model read and write another tokenizer's ids.

    A token that both tokenizers have keeps its rows exactly. The model's control tokens and chat
    template are carried over. Train the new rows afterwards, with `continue_pretraining`.

    Args:
        model: A `LanguageModel`, a folder or a hub id.
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        init: How a new token's rows start. "mean" is the mean of the old tokens that spell it.
            "leading" is the same, except that the first of them count more in the head. "bytes" is
            "leading" for an extension and "mean" otherwise. "random" is noise with the mean and
            spread of the old rows.
        seed: The seed of that noise.
        name: The name of the result.

    Returns:
        A copy of the model.

    Example:
        >>> model = mn.lm.load_model("distilbert/distilgpt2")
        >>> wider = mn.extend(model.tokenizer, "sample/train/hi.txt", 500)
        >>> len(mn.lm.replace_tokenizer(model, wider).new_rows)
        500
    """
    check_name("init", init, INITS)
    generator = torch.Generator().manual_seed(seed_list([seed])[0])
    given, old = load(tokenizer), _own_copy(model)
    init = "leading" if init == "bytes" and "first_new_id" in given.recipe else init
    new, moved = _with_old_control_tokens(given, old)
    network = old.network
    before = [weight.detach().cpu().clone() for weight in _vocabulary_weights(network)]
    parts, shared = _old_spellings(old.tokenizer, new, len(before[0]))
    noisy = torch.as_tensor(~shared & (init == "random"))
    # Whatever was padding is now some token of text, which must be trained like any other.
    network.get_input_embeddings().padding_idx = None
    network.resize_token_embeddings(len(parts), mean_resizing=False)
    head = set(network.get_output_embeddings().parameters())
    with torch.no_grad():
        for weight, earlier in zip(_vocabulary_weights(network), before, strict=True):
            # Where a new token is due, the model has learned to predict its first part.
            decay = _LEADING_DECAY if init == "leading" and weight in head else 1.0
            rows = _weighted_means(earlier.reshape(len(earlier), -1), parts, decay).view(
                weight.shape
            )
            noise = torch.randn(rows[noisy].shape, generator=generator)
            rows[noisy] = earlier.mean(0) + earlier.std(0) * noise
            weight.copy_(rows)
    for config in (network.config, network.generation_config):
        for key in _ROLE_IDS:
            ids = getattr(config, key, None)
            ids = list(map(moved.get, ids)) if isinstance(ids, list) else moved.get(ids)
            setattr(config, key, ids)
    kept = {parts[index][0]: index for index in np.flatnonzero(shared).tolist()}
    _renumber_generation_rules(network.generation_config, kept)
    if earlier_rows := len(kept.keys() & set(old.new_rows)):
        notify(
            f"{earlier_rows:,} rows that were new in {old.name} now count as old, so new_rows_only "
            "will leave them as they are. If they are not trained yet, start from the original."
        )
    name = name or f"{old.name} with {given.name}"
    return LanguageModel(network, new, name, tuple(np.flatnonzero(~shared).tolist()))


def _own_copy(source: ModelSource) -> LanguageModel:
    """A model that may be changed: the caller's own never is."""
    if isinstance(source, LanguageModel):
        return replace(source, network=copy.deepcopy(source.network))
    return load_model(source)


def _vocabulary_weights(network: Any) -> list[Any]:
    """The parameters that have a row for each token. Tied ones are listed once."""
    modules = network.get_input_embeddings(), network.get_output_embeddings()
    return list(dict.fromkeys(weight for module in modules for weight in module.parameters()))


def _renumber_generation_rules(config: Any, kept: dict[int, int]) -> None:
    """Renumber the ids that generation bans, favours or forces. A rule on a lost id is dropped."""

    def moved(rule: Any) -> Any:
        if not isinstance(rule, list | tuple):  # a float is a bias
            return rule if isinstance(rule, float) else kept.get(rule)
        return None if None in (parts := list(map(moved, rule))) else parts

    for key in _GENERATION_RULES:
        if (given := getattr(config, key, None)) is None:
            continue
        if key == "sequence_bias":
            pairs = given.items() if isinstance(given, dict) else given
            given = [[ids, float(bias)] for ids, bias in pairs]
        rules = list(map(moved, given if isinstance(given, list | tuple) else [given]))
        if None in rules:
            notify(f"Some of the model's {key} name tokens that are gone, and were dropped.")
        rules = [rule for rule in rules if rule is not None]
        setattr(config, key, rules[0] if rules and isinstance(given, int) else rules or None)


def _with_old_control_tokens(
    new: Tokenizer, old: LanguageModel
) -> tuple[Tokenizer, dict[Any, int]]:
    """The new tokenizer with the old one's added tokens, roles, post-processor and chat template,
    which are what the model was trained with. Also the new id of each of those tokens."""
    before, library = copy_library(old.tokenizer), copy_library(new)
    configs = old.network.config, old.network.generation_config
    given = (getattr(config, key, None) for config in configs for key in _ROLE_IDS)
    named = [n for ids in given for n in (ids if isinstance(ids, list) else [ids]) if n is not None]
    added = before.get_added_tokens_decoder()
    whole = whole_tokens.among(token.content for token in added.values())
    tokens = {index: t for index, t in added.items() if t.special or t.content not in whole}
    for index in (n for n in named if n not in tokens and n >= 0):
        text = before.id_to_token(index)
        # A config's default ids may be those of bytes, whose names the new tokenizer needs.
        is_free = text and not BYTE_PIECE.fullmatch(text)
        tokens[index] = AddedToken(text if is_free else gap_name(index), special=True)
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
    config = {key: value for key, value in (new.config | kept).items() if key != ROWS}
    return Tokenizer(backend, new.name, new.recipe, config), moved


def _old_spellings(old: Tokenizer, new: Tokenizer, rows: int) -> tuple[list[list[int]], np.ndarray]:
    """For each new id, the old rows that spell its bytes; and whether it is one shared token."""
    before, after = (tokenizer.vocabulary["bytes"].to_list() for tokenizer in (old, new))
    # Later ids win, so a piece of text is preferred to the fallback byte that spells the same.
    by_bytes = {token: index for index, token in enumerate(before) if token}
    by_name, names = copy_library(old).get_vocab(), copy_library(new)
    encoded = old.encode_batch(token.decode(errors="ignore") for token in after).to_list()
    parts, shared = [], []
    for index, (token, ids) in enumerate(zip(after, encoded, strict=True)):
        namesake = by_name.get(name := names.id_to_token(index))
        if spare := name == gap_name(index):
            ids = [index]
        elif namesake is not None and before[namesake] == token:
            ids = [namesake]
        elif token in by_bytes or b"".join(map(before.__getitem__, ids)) != token:
            # Part of a character is no text, and an encoder may add a space or normalise.
            ids = _longest_matches(token, by_bytes)
        parts.append(ids := [n for n in ids if n < rows])  # Gemma 3 has a token with no row
        shared.append(len(ids) == 1 and (spare or before[ids[0]] == token))
    return parts, np.array(shared)


def _longest_matches(token: bytes, known: dict[bytes, int]) -> list[int]:
    ids = []
    while token:
        end = next((end for end in range(len(token), 0, -1) if token[:end] in known), 0)
        ids += [known[token[:end]]] if end else []
        token = token[end or 1 :]
    return ids


def _weighted_means(table: Any, parts: list[list[int]], decay: float) -> Any:
    """The mean of each list of rows, weighted 1, decay, decay²…; the table's for an empty list."""
    lengths = torch.tensor(list(map(len, parts)))
    starts, ids = lengths.cumsum(0) - lengths, torch.as_tensor(flatten(parts))
    weights = (decay ** (torch.arange(len(ids)) - starts.repeat_interleave(lengths))).to(table)
    sums, totals = (
        torch.nn.functional.embedding_bag(ids, of, starts, mode="sum", per_sample_weights=weights)
        for of in (table, table.new_ones(len(table), 1))
    )
    return torch.where(totals > 0, sums / totals, table.mean(0))


@public
def continue_pretraining(
    model: ModelSource,
    corpus: Source,
    steps: int = 1000,
    *,
    unfreeze: bool = False,
    new_rows_only: bool = False,
    replay: Source | None = None,
    replay_share: float = 0.1,
    learning_rate: float | None = None,
    context: int = 128,
    batch: int = 16,
    seed: int = 0,
    name: str | None = None,
    folder: PathLike | None = None,
) -> LanguageModel:
    """Train a model further. By default only its embeddings and its head change.

    Args:
        model: A `LanguageModel`, a folder or a hub id.
        corpus: The text, as `read_corpus` takes it. It is drawn evenly from the languages.
        steps: The number of training steps.
        unfreeze: Train every weight.
        new_rows_only: Train only the rows that `replace_tokenizer` made.
        replay: Text of the kind that the model knows already, mixed in so that it does not forget.
        replay_share: The share of the tokens that come from `replay`.
        learning_rate: The default is 3e-4; or 1e-4 with `unfreeze`; or 5e-3 with `new_rows_only`.
        context: The tokens in a window.
        batch: The windows in a step.
        seed: The seed for the order of the windows.
        name: The name of the result.
        folder: Where checkpoints go; by default, the cache. The same call resumes from them.

    Returns:
        A trained copy of the model.

    Example:
        >>> tuned = mn.lm.continue_pretraining("distilbert/distilgpt2", "sample/train", steps=20)
    """
    if unfreeze and new_rows_only:
        raise InputError("unfreeze trains every weight and new_rows_only a few. Choose one.")
    usual = _NEW_ROWS_RATE if new_rows_only else 1e-4 if unfreeze else 3e-4
    rate = usual if learning_rate is None else learning_rate
    check_positive("learning_rate", rate, whole=False)
    for setting, value in {"steps": steps, "context": context, "batch": batch}.items():
        check_positive(setting, value)
    if not isinstance(replay_share, int | float) or not 0 <= replay_share < 1:
        raise InputError(f"replay_share must be at least 0 and below 1; got {replay_share!r}.")
    store, corpus, trained = runs_folder(folder), as_corpus(corpus), _own_copy(model)
    if new_rows_only and not trained.new_rows:
        raise InputError(
            f"{trained.name} has no new rows. Give what replace_tokenizer returned for a "
            "tokenizer with new tokens, or leave out new_rows_only."
        )
    trained = replace(trained, name=name or f"{trained.name}, trained")
    schedule = Schedule(min(context, trained.context), batch, rate, seed_list([seed])[0], steps)
    size = steps * batch * schedule.context * MOST_BYTES_A_TOKEN
    texts = [sample_evenly(corpus, size)]
    ids = _training_ids(trained, texts[0])
    key = [TRAINING_VERSION, trained.fingerprint, texts[0].fingerprint, asdict(schedule), unfreeze]
    if replay is not None and replay_share:
        texts.append(sample_evenly(as_corpus(replay), size))
        key += [texts[1].fingerprint, replay_share]
        again = _training_ids(trained, texts[1])
        if len(again) < replay_share * steps * batch * schedule.context:
            notify(f"The text to replay has only {len(again):,} tokens, so it repeats. Add some.")
        wanted = round(len(ids) * replay_share / (1 - replay_share))
        ids = np.concatenate([ids, np.resize(again, wanted)])  # `fit` shuffles the windows
    whole, rows = trained.network, list(trained.new_rows) if new_rows_only else []
    whole.requires_grad_(unfreeze)
    for weight in _vocabulary_weights(whole):
        weight.requires_grad_(True)
    with training_only_rows(whole, rows) if rows else nullcontext(whole) as network:
        checkpoint = Checkpoint(store / f"{digest(*key, *rows)}.pt", network)
        fit(replace(trained, network=network), ids, schedule, checkpoint)
    whole.requires_grad_(True)
    # The recipe is where `bits_per_byte` looks for text that was trained on.
    own = trained.tokenizer
    seen = [*own.recipe.get("other_texts", ()), *map(remember, texts)]
    recipe = {**own.recipe, "other_texts": seen}
    return replace(trained, tokenizer=Tokenizer(own.segmenter, own.name, recipe, own.config))


def _training_ids(model: LanguageModel, text: Corpus) -> Integers:
    if not text.size:
        raise InputError(f"{text.name}: no text to train on. Add some.")
    return id_stream(model.tokenizer, shuffled(text), model.boundary)


class _RowUpdate(torch.nn.Module):  # type: ignore[misc]
    """What training adds to the new rows: a step for each, one for all, and a linear map.

    Most new tokens are rare, and what they share is learned from all of them at once. Steps are in
    units of the old rows' spread, so that one learning rate suits any model.
    """

    def __init__(self, rows: Any, spread: float) -> None:
        super().__init__()
        width, self.spread = rows[0].numel(), spread or 1.0
        self.own = torch.nn.Parameter(rows.new_zeros(len(rows), width))
        self.shared = torch.nn.Parameter(rows.new_zeros(width))
        self.map = torch.nn.Parameter(rows.new_zeros(width, width))

    def forward(self, rows: Any) -> Any:
        centred = (rows - rows.mean(0)).view_as(self.own)
        mapped = centred @ self.map / (2 * len(self.map) ** 0.5)
        return rows + (self.spread * (self.own + self.shared) + mapped).view_as(rows)


@contextmanager
def training_only_rows(network: Any, ids: list[int]) -> Iterator[Any]:
    """A frozen stand-in in which only these rows learn. They are copied back at the end."""
    chosen = torch.tensor(ids, device=network.device)
    rows = {w: torch.nn.Parameter(w.detach()[chosen], False) for w in _vocabulary_weights(network)}
    changes = {part: _RowUpdate(part, float(w.detach().std())) for w, part in rows.items()}
    small = [
        copy.deepcopy(module, {id(weight): part for weight, part in rows.items()})
        for module in (network.get_input_embeddings(), network.get_output_embeddings())
    ]
    for module in small:
        for name, part in list(module.named_parameters()):
            register_parametrization(module, name, changes[part])
    small[0].padding_idx = None
    kind = torch.bfloat16 if has_bfloat16(network.device) else torch.float32
    frozen = {id(w): torch.nn.Parameter(w.detach().to(kind), False) for w in network.parameters()}
    stand_in = copy.deepcopy(network, frozen)
    places = torch.full((small[0].num_embeddings,), -1, device=network.device)
    places[chosen] = torch.arange(len(ids), device=network.device)

    def embed(_: Any, given: tuple[Any], found: Any) -> Any:
        place = places[given[0]]
        return torch.where(place[..., None] < 0, found, small[0](place.clamp(min=0)).to(kind))

    def score(_: Any, given: tuple[Any], found: Any) -> Any:
        return found.float().index_copy_(-1, chosen, small[1](given[0].float()).float())

    stand_in.get_input_embeddings().register_forward_hook(embed)
    stand_in.get_output_embeddings().register_forward_hook(score)
    stand_in.new_rows = torch.nn.ModuleList(small)
    yield stand_in
    with torch.no_grad():
        for weight, part in rows.items():
            weight[chosen] = changes[part](part)
