"""Serving speed: one architecture writes the same parallel text under each tokenizer."""

import copy
import inspect
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl
import torch

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import InputError, check_positive
from mutant_nb.lm.model import LanguageModel, new_model
from mutant_nb.lm.presets import (
    PROXIES,
    SWAPS,
    PresetLike,
    choose_preset,
    device,
    hardware,
    has_bfloat16,
)
from mutant_nb.lm.score import byte_counts, tallies_as_results
from mutant_nb.metrics.tally import contestants
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.progress import progress

METRICS = ("first_token_ms", "tokens_per_second", "bytes_per_second")
PROMPT_DOCUMENTS = 4  # then the model writes the next one


@public
def inference(
    tokenizers: object, corpus: Source, preset: PresetLike = "big", *, passages: int = 5
) -> pl.DataFrame:
    """Time one architecture under each tokenizer, as it reads and writes the same text.

    The weights are random, since they do not affect speed. So the model is fed the tokens of the
    true next document one by one, with a cache, as if it had chosen them.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        corpus: The text, as `read_corpus` takes it. Give parallel text to compare languages.
        preset: The architecture, by a preset of `proxy_lm` or `gpt2_swap`.
        passages: How many to time in each language. A passage is five documents.

    Returns:
        A results table with `first_token_ms`, `tokens_per_second` and `bytes_per_second`.

    Example:
        >>> hindi = "sample/test/hi.txt"
        >>> mn.lm.inference(["mutant-indic", "llama4"], hindi, "tiny", passages=1)
    """
    chosen = choose_preset(preset, {"big": PROXIES["big"]} | PROXIES | SWAPS)
    loaded, _ = contestants(tokenizers, None)
    text = _choose_passages(as_corpus(corpus), passages)
    longest = max(len(t.encode(p)) + len(t.encode(r)) for t in loaded for _, p, r in text.passages)
    models = [new_model(t, replace(chosen, context=longest + 1), seed=0) for t in loaded]
    return _time(models, text, chosen.name)


def time_models(
    models: Sequence[LanguageModel], corpus: Corpus, passages: int, preset: str
) -> pl.DataFrame:
    """As `inference`, for models that exist. `preset` names their architecture in the results."""
    return _time(models, _choose_passages(corpus, passages), preset)


class _TimedText(NamedTuple):
    name: str
    passages: list[tuple[str, str, str]]  # each one's language, prompt and reply
    hashes: dict[str, str]  # of each language's text


def _choose_passages(corpus: Corpus, passages: int) -> _TimedText:
    check_positive("passages", passages)
    span, chosen = PROMPT_DOCUMENTS + 1, _TimedText(corpus.name, [], {})
    for language in corpus.languages:
        texts = corpus.texts(language).head(span * passages)
        if len(texts) < span:
            raise InputError(f"{corpus.name}: {language} has under {span} documents. Add some.")
        chosen.hashes[language] = digest(texts.to_list())
        for start in range(0, len(texts) - span + 1, span):
            *opening, reply = texts.slice(start, span)
            chosen.passages.append((language, " ".join(opening), f" {reply}"))
    return chosen


def _time(models: Sequence[LanguageModel], text: _TimedText, preset: str) -> pl.DataFrame:
    jobs = [(language, *_shortened_to_fit(models, *texts)) for language, *texts in text.passages]
    dtype = serving_dtype()
    models = [_in_precision(model, dtype) for model in models]
    timings: dict[str, dict[str, list[pl.DataFrame]]] = {model.name: {} for model in models}
    with torch.inference_mode(), progress("Timing", len(jobs), "passage") as bar:
        for model in models:
            _time_passage(model, *jobs[0][1:])  # the first call pays for allocations
        for language, prompt, reply in jobs:
            for model in models:  # in turns, so that a busy moment slows them alike
                timing = _time_passage(model, prompt, reply)
                timings[model.name].setdefault(language, []).append(timing)
            bar.update()
    settings = {"experiment": "inference", "preset": preset, "hardware": hardware()}
    settings |= {} if dtype == torch.float32 else {"precision": str(dtype).removeprefix("torch.")}
    return pl.concat(
        tallies_as_results(
            model.name,
            f"{text.name}, inference {preset}",
            METRICS,
            {language: pl.concat(rows) for language, rows in timings[model.name].items()},
            text.hashes,
            {"model": model.tokenizer.fingerprint, **settings},
        )
        for model in models
    )


def serving_dtype() -> Any:
    """A GPU serves in 16 bits."""
    if device().type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device()) else torch.float16


def _in_precision(model: LanguageModel, dtype: Any) -> LanguageModel:
    if model.network.dtype == dtype:
        return model
    return replace(model, network=copy.deepcopy(model.network).to(dtype))


def _shortened_to_fit(models: Sequence[LanguageModel], prompt: str, reply: str) -> tuple[str, str]:
    """The same passage for all, shortened until each has room for it."""
    while len(reply) > 2 and any(
        len(m.tokenizer.encode(prompt)) + len(m.tokenizer.encode(reply)) >= m.context
        for m in models
    ):
        prompt, reply = prompt[len(prompt) // 2 + 1 :], reply[: max(2, len(reply) // 2)]
    return prompt, reply


def _time_passage(model: LanguageModel, prompt: str, reply: str) -> pl.DataFrame:
    # transformers is renaming this argument.
    known = inspect.signature(model.network.forward).parameters
    keyword = "cache" if "cache" in known else "past_key_values"

    def step(ids: list[int], cache: Any) -> Any:
        given = torch.tensor([ids], device=model.network.device)
        output = model.network(given, use_cache=True, logits_to_keep=1, **{keyword: cache})
        output.logits.argmax().item()  # choosing a token also waits for the device
        return next(output[name] for name in (keyword, "past_key_values") if name in output)

    wanted, start = model.tokenizer.encode(reply), time.perf_counter()
    cache = step([model.boundary, *model.tokenizer.encode(prompt)], None)
    first = time.perf_counter()
    for token in wanted:
        cache = step([token], cache)
    seconds = time.perf_counter() - first
    return byte_counts(model.tokenizer, pl.Series([reply])).with_columns(
        first_token_ms=1000 * (first - start), tokens=len(wanted), seconds=seconds
    )
