"""Go on training a pretrained model: its new rows, all its embeddings, or the whole of it."""

from contextlib import nullcontext
from dataclasses import asdict, replace

import numpy as np

from mutant_nb.corpus import overlap
from mutant_nb.corpus.corpus import Corpus, sample_evenly
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import CorpusError, ModelError, SettingError, check_positive, notify
from mutant_nb.lm.fit import Schedule, fit
from mutant_nb.lm.model import LanguageModel, ModelSource, own_copy
from mutant_nb.lm.new_rows import only_rows, vocabulary_weights
from mutant_nb.lm.pretrain import TRAINING_VERSION, runs_folder
from mutant_nb.lm.proxy import seed_list
from mutant_nb.lm.windows import MOST_BYTES_A_TOKEN, shuffled, stream
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer

_NEW_ROWS_RATE = 5e-3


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
        raise SettingError("unfreeze trains every weight and new_rows_only a few. Choose one.")
    usual = _NEW_ROWS_RATE if new_rows_only else 1e-4 if unfreeze else 3e-4
    rate = usual if learning_rate is None else learning_rate
    check_positive("learning_rate", rate, whole=False)
    for setting, value in {"steps": steps, "context": context, "batch": batch}.items():
        check_positive(setting, value)
    if not isinstance(replay_share, int | float) or not 0 <= replay_share < 1:
        raise SettingError(f"replay_share must be at least 0 and below 1; got {replay_share!r}.")
    store, corpus, trained = runs_folder(folder), as_corpus(corpus), own_copy(model)
    if new_rows_only and not trained.new_rows:
        raise ModelError(
            f"{trained.name} has no new rows. Give what replace_tokenizer returned for a "
            "tokenizer with new tokens, or leave out new_rows_only."
        )
    trained = replace(trained, name=name or f"{trained.name}, trained")
    schedule = Schedule(min(context, trained.context), batch, rate, seed_list([seed])[0], steps)
    size = steps * batch * schedule.context * MOST_BYTES_A_TOKEN
    text = sample_evenly(corpus, size)
    ids = _ids(trained, text)
    key = [TRAINING_VERSION, trained.fingerprint, text.fingerprint, asdict(schedule), unfreeze]
    if replay is not None and replay_share:
        old = sample_evenly(as_corpus(replay), size)
        key += [old.fingerprint, replay_share]
        wanted = round(len(ids) * replay_share / (1 - replay_share))
        if len(again := _ids(trained, old)) < replay_share * steps * batch * schedule.context:
            notify(f"The text to replay has only {len(again):,} tokens, so it repeats. Add some.")
        ids = np.concatenate([ids, np.resize(again, wanted)])  # `fit` shuffles the windows
    trained.network.requires_grad_(unfreeze)
    for weight in vocabulary_weights(trained.network):
        weight.requires_grad_(True)
    rows = list(trained.new_rows) if new_rows_only else []
    with only_rows(trained.network, rows) if rows else nullcontext(trained.network) as network:
        fit(replace(trained, network=network), ids, schedule, store / f"{digest(*key, *rows)}.pt")
    trained.network.requires_grad_(True)
    # The recipe is where `bits_per_byte` looks for text that was trained on.
    own, read = trained.tokenizer, [overlap.remember(text)]
    read += [overlap.remember(old)] if replay is not None and replay_share else []
    recipe = {**own.recipe, "other_texts": [*own.recipe.get("other_texts", ()), *read]}
    return replace(trained, tokenizer=Tokenizer(own.segmenter, own.name, recipe, own.config))


def _ids(model: LanguageModel, text: Corpus) -> Integers:
    if not text.size:
        raise CorpusError(f"{text.name}: no text to train on. Add some.")
    return stream(model.tokenizer, shuffled(text), model.boundary)
