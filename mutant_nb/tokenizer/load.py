"""`load`: one door for everyone's tokenizers."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from mutant_nb.errors import TokenizerError, UnavailableError, notify
from mutant_nb.tokenizer import baselines
from mutant_nb.tokenizer.backend import Backend
from mutant_nb.tokenizer.formats.folder import open_folder
from mutant_nb.tokenizer.formats.model import parse_model, read_file
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.sentencepiece import SentencePieceBackend
from mutant_nb.tokenizer.tokenizer import Tokenizer


def load(source: object, *, name: str | None = None, pattern: str | None = None) -> Tokenizer:
    """Load a baseline by name, else a file or folder, else a hub id; or wrap a live object.

    A rank file does not say how to pre-tokenize, so unless it is Llama's it needs `pattern`: a
    regex, or the name of one of our pre-tokenizers.
    """
    if isinstance(source, Tokenizer):
        return source if name is None else Tokenizer(source.segmenter, name, source.recipe)
    if isinstance(source, str) and source in baselines.BASELINES:
        return _from_path(baselines.baseline_path(source), name or source, pattern)
    if not isinstance(source, str | os.PathLike):
        usual = getattr(source, "name_or_path", "") or "tokenizer"
        return Tokenizer(_from_object(source), name or usual)
    text, path = os.fspath(source), Path(os.path.expanduser(source))  # noqa: PTH111 - never raises
    if text and os.path.exists(path):  # noqa: PTH110 - Path.exists raises on an overlong name
        return _from_path(path, name, pattern)
    problem = "Check the path."
    if isinstance(source, str) and _could_be_hub_id(path, text):
        try:
            found = baselines.hub_file(text)
        except TokenizerError as error:
            # Without the hub, only an `owner/model` that is no local path is surely meant for it.
            if isinstance(error, UnavailableError) and not path.parent.is_dir():
                raise
            problem = str(error)
        else:
            return _from_path(found, name or text, pattern)
    if nearest := difflib.get_close_matches(text.lower(), baselines.BASELINES, n=1):
        problem = f"Did you mean {nearest[0]!r}?"
    raise TokenizerError(f"Cannot load {text!r}: no such baseline, file or folder. {problem}")


def one_or_many(sources: object) -> list[object]:
    if isinstance(sources, Iterable) and not isinstance(sources, str):
        return list(sources)
    return [sources]


def load_all(
    sources: Iterable[object], also_valid: Iterable[str] = (), skip: bool = True
) -> list[Tokenizer]:
    """Load each source, passing over baselines that are not available here, with a notice.

    `also_valid` holds other names that a misspelt source may have been meant for.
    """
    loaded = []
    for source in sources:
        try:
            loaded.append(load(source))
        except TokenizerError as error:
            if skip and isinstance(error, UnavailableError):
                notify(f"Skipped {source}. {error}")
                continue
            if nearest := difflib.get_close_matches(str(source), list(also_valid), 1, 0.8):
                raise TokenizerError(
                    f"Unknown tokenizer {source!r}. Did you mean {nearest[0]!r}?"
                ) from error
            raise
    return loaded


def distinct_names(loaded: Iterable[Tokenizer]) -> list[Tokenizer]:
    """The same tokenizers, with a hash after any name that different ones share."""
    loaded = list(loaded)
    models = defaultdict(set)
    for tokenizer in loaded:
        models[tokenizer.name].add(tokenizer.fingerprint)
    return [
        load(t, name=f"{t.name}@{t.fingerprint[:6]}") if len(models[t.name]) > 1 else t
        for t in loaded
    ]


def _could_be_hub_id(path: Path, text: str) -> bool:
    shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", text, re.ASCII)
    return bool(shaped) and path.suffix not in (".json", ".model", ".tiktoken")


def _from_object(source: Any) -> Backend:
    for inner in (getattr(source, key, None) for key in ("backend_tokenizer", "_tokenizer")):
        source = inner if isinstance(inner, tokenizers.Tokenizer) else source
    if isinstance(source, tokenizers.Tokenizer):
        try:  # a copy, so that the user's own keeps its truncation and padding
            return HuggingFaceBackend(tokenizers.Tokenizer.from_str(source.to_str()))
        except Exception as error:
            raise TokenizerError(
                f"Cannot copy this tokenizer ({error}). Replace its custom Python parts."
            ) from None
    source = getattr(source, "sp_model", source)
    if hasattr(source, "serialized_model_proto"):
        return SentencePieceBackend(source.serialized_model_proto())
    raise TokenizerError(
        f"Cannot load a tokenizer from {type(source).__name__}. Give a name, a path, or a "
        "tokenizers, transformers or sentencepiece object."
    )


def _from_path(path: Path, name: str | None, pattern: str | None) -> Tokenizer:
    path, usual, recipe = open_folder(path)
    return Tokenizer(parse_model(path, read_file(path), pattern), name or usual, recipe)
