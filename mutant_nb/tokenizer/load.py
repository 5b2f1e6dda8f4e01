"""`load`: one door for everyone's tokenizers."""

import codecs
import contextlib
import difflib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from mutant_nb.corpus.decoding import SURROGATE, open_bytes
from mutant_nb.errors import CorpusError, TokenizerError, UnavailableError, check_format, notify
from mutant_nb.limits import MAX_TOKENIZER_BYTES, parse_json
from mutant_nb.storage import to_json
from mutant_nb.tokenizer import baselines, patches, ranks
from mutant_nb.tokenizer.backend import Backend, Segmenter
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.sentencepiece import SentencePieceBackend
from mutant_nb.tokenizer.tokenizer import FORMAT_VERSION, Tokenizer

_FOLDER_FILES = (
    *baselines.MODEL_FILES[:1],
    "tokenizer.json.xz",
    *baselines.MODEL_FILES[1:],
    patches.FILE_NAME,
)


def load(source: object, *, name: str | None = None, pattern: str | None = None) -> Tokenizer:
    """Load a baseline by name, else a file or folder, else a hub id; or wrap a live object.

    A rank file does not say how to pre-tokenize, so unless it is Llama's it needs `pattern`: a
    regex, or the name of one of our pre-tokenizers.
    """
    if isinstance(source, Tokenizer):
        return source if name is None else Tokenizer(source._backend, name, source.recipe)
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


def load_all(sources: Iterable[object], also_valid: Iterable[str] = ()) -> list[Tokenizer]:
    """Load each source, passing over baselines that are not available here, with a notice.

    `also_valid` holds other names that a misspelt source may have been meant for.
    """
    loaded = []
    for source in sources:
        try:
            loaded.append(load(source))
        except UnavailableError as error:
            notify(f"Skipped {source}. {error}")
        except TokenizerError as error:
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
    if path.is_dir():
        found = [path / file for file in _FOLDER_FILES if (path / file).is_file()]
        if not found:
            raise TokenizerError(
                f"{path}: holds none of {', '.join(baselines.MODEL_FILES)}. Give the file itself."
            )
        path = found[0]
    recipe: dict[str, Any] = {}
    usual = path.stem
    if path.name in _FOLDER_FILES:
        recipe = _read_recipe(path.with_name("recipe.json"))
        stored = recipe.pop("name", None)
        # A tokenizer that was never named is better known by its folder than by its algorithm.
        unnamed = stored in (None, recipe.get("settings", {}).get("algorithm"))
        usual = (
            (Path(os.path.normpath(path.absolute())).parent.name or usual) if unnamed else stored
        )
    return Tokenizer(_from_file(path, pattern), name or usual, recipe)


def _read_recipe(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    data = _read(path)
    try:
        recipe = parse_json(data)
        if not isinstance(recipe, dict):
            raise ValueError("not a table of settings")
        # The version comes first: a newer recipe may have another shape.
        check_format(path, recipe.pop("format_version", None), FORMAT_VERSION, TokenizerError)
        _check_shape(recipe)
    except TokenizerError:
        raise
    except ValueError as error:
        raise TokenizerError(f"{path}: damaged ({error}). Restore it, or remove it.") from None
    return recipe


def _check_shape(recipe: dict[str, Any]) -> None:
    """Check the entries that are read later on; the others are only shown."""

    def entry(table: dict[str, Any], key: str, kind: type) -> Any:
        if not isinstance(value := table.get(key, kind()), kind):
            raise ValueError(f"{key} is {value!r:.40}")
        return value

    settings, lexicon = entry(recipe, "settings", dict), entry(recipe, "lexicon", dict)
    for table, key in (
        (recipe, "corpus_hash"),
        (settings, "algorithm"),
        (lexicon, "name"),
        (lexicon, "words_hash"),
    ):
        entry(table, key, str)
    if recipe.get("name") is not None and not entry(recipe, "name", str).strip():
        raise ValueError("name is blank")
    if not all(isinstance(token, str) for token in entry(settings, "special_tokens", list)):
        raise ValueError("a special token is not text")
    if SURROGATE.search(to_json(recipe)):
        raise ValueError("it holds a lone surrogate")


def _read(path: Path) -> bytes:
    """A file's bytes, as UTF-8 with no mark if an editor saved it with one."""
    data = bytearray()
    try:
        with open_bytes(path) as stream:
            while len(data) <= MAX_TOKENIZER_BYTES and (block := stream.read(1 << 20)):
                data += block
    except CorpusError as error:
        raise TokenizerError(str(error)) from None
    if len(data) > MAX_TOKENIZER_BYTES:
        raise TokenizerError(
            f"{path}: over the limit of {MAX_TOKENIZER_BYTES / 1e6:g} MB for a tokenizer's file. "
            "Check that it is the tokenizer, and not the model's weights."
        )
    if not data:
        raise TokenizerError(f"{path}: empty or truncated. Download or save it again.")
    if data.startswith(b"version https://git-lfs"):
        raise TokenizerError(f"{path}: a Git LFS pointer, not the file. Run `git lfs pull`.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with contextlib.suppress(UnicodeError):  # then it is refused as no known format
            return data.decode("utf-16").encode()
    return bytes(data).removeprefix(codecs.BOM_UTF8)


def _from_file(path: Path, pattern: str | None) -> Segmenter:
    """Tell the formats apart by content: `tokenizer.model` names two of them."""
    data = _read(path)
    if ranks.is_rank_file(data):
        pattern = PRETOKENIZERS[pattern].pattern if pattern in PRETOKENIZERS else pattern
        if not (pattern := pattern or baselines.known_pattern(data)):
            raise TokenizerError(
                f"{path}: a rank file with no known regex. Pass pattern= to mn.load, and save the "
                "result. For Llama's, install the extra 'baselines'."
            )
        return ranks.from_rank_file(path, data, pattern)
    is_json = re.match(rb'\s*\{\s*"', data)
    # Any key of the other formats can also be a token, but a token never maps to an object.
    is_stock = is_json and re.search(rb'"model"\s*:\s*\{', data)
    if is_json and not is_stock and b'"default_num_special_tokens"' in data:
        return ranks.from_tekken(path, data)
    try:
        if not is_json:
            backend = SentencePieceBackend(data)
            ranks.check_vocabulary(path, backend.vocab_size)
            return backend
        if not is_stock and b'"entropy_patches"' in data:
            return patches.PatchBackend.from_json(path, data)
        library = tokenizers.Tokenizer.from_buffer(data)
        # Tables are indexed by id, so one huge id costs as much as a huge vocabulary.
        ranks.check_vocabulary(path, max(library.get_vocab().values(), default=-1) + 1)
        return HuggingFaceBackend(library)
    except (TokenizerError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic is not an Exception
        cause = f" ({error})" if is_json else ""
        raise TokenizerError(
            f"{path}: not a tokenizer.json, a SentencePiece model or a rank file{cause}. "
            "Check the path, or download it again."
        ) from None
