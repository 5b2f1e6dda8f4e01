"""The folder that a tokenizer is saved as: its model, `recipe.json`, and a config."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mutant_nb.errors import InputError, check_format
from mutant_nb.runtime.callbacks import IN_FILE
from mutant_nb.runtime.files import digest, to_json, write_file
from mutant_nb.runtime.outputs import claim, settle, writing
from mutant_nb.runtime.text import MAX_LOADED_VOCABULARY, SURROGATE, parse_json, refuse_pointer
from mutant_nb.tokenizer import control, patches
from mutant_nb.tokenizer.formats.config import (
    AS_PYTHON,
    CLASS_CODE,
    CLASS_FILE,
    CLASS_MAP,
    CONFIG,
    CONFIGS,
    MERGES,
    MODEL_FILES,
    TEMPLATES,
    VOCABULARY,
    WORDPIECES,
    read_file,
    to_transformers,
)
from mutant_nb.tokenizer.formats.vocabularies import NoTokenizerError, parse_model
from mutant_nb.tokenizer.segmenter import Backend, Segmenter

FORMAT_VERSION = 2

_FOLDER_FILES = (MODEL_FILES[0], "tokenizer.json.xz", *MODEL_FILES[1:], patches.FILE_NAME)
# Any other model comes before a vocab.txt, so saving leaves it alone: it may be a list of words.
_READ_FILES = (*_FOLDER_FILES, WORDPIECES)
_NETWORK_FILES = ("config.json", "generation_config.json", "model*.safetensors*", "pytorch_model*")
_FILE_ENDINGS = (".json", ".model", ".gguf", ".tiktoken", ".safetensors")


def tokenizer_paths(folder: Path) -> list[Path]:
    """Every file that belongs to a tokenizer there, in an order that is safe to remove them in:
    a model never uncovers an older one, and the files that vouch for the others go last."""
    names = (*_FOLDER_FILES[::-1], MERGES, *CONFIGS[::-1], CLASS_FILE, "recipe.json")
    return [*(folder / name for name in names), *sorted(folder.glob(TEMPLATES))]


def source_paths(source: object) -> list[Path]:
    """The files that `load` may read for this source."""
    if not isinstance(source, str | os.PathLike):
        return []
    if code := IN_FILE.fullmatch(os.fspath(source)):
        source = code["file"]
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - never raises
    is_folder = os.path.isdir(path)  # noqa: PTH112 - nor does this
    return [*tokenizer_paths(path), path / WORDPIECES] if is_folder else [path]


def _replaced(folder: Path, network: bool) -> list[str]:
    found = [path for name in _NETWORK_FILES if network for path in sorted(folder.glob(name))]
    return [path.relative_to(folder).as_posix() for path in found + tokenizer_paths(folder)]


def names_a_file(folder: Path) -> bool:
    return folder.suffix.lower() in _FILE_ENDINGS and not folder.is_dir()


def _kind(folder: Path, network: bool) -> str:
    if names_a_file(folder):
        raise InputError(
            f"{folder}: the name of a file, but save writes a folder. Call save({folder.stem!r}) "
            "to get a folder with a tokenizer.json in it. For one .gguf, .tiktoken or .model "
            "file, call export (mutant-nb export)."
        )
    return "model" if network else "tokenizer"


def claim_folder(
    folder: Path, overwrite: bool = False, inputs: Iterable[object] = (), network: bool = False
) -> None:
    """`claim` a folder to save a tokenizer in, or with `network` a language model."""
    claim(folder, _kind(folder, network), _replaced(folder, network), overwrite, inputs)


@contextmanager
def saving(
    folder: Path, recipe: Mapping[str, Any], overwrite: bool, network: bool = False
) -> Iterator[Path]:
    """A folder to write into, whose files then replace the tokenizer or model in `folder`."""
    replaced = partial(_replaced, folder, network)
    with writing(folder, _kind(folder, network), overwrite, replaces=replaced) as draft:
        yield draft
        [model] = (draft / name for name in _FOLDER_FILES if (draft / name).exists())
        hashes = {
            "vocabulary_hash": _vocabulary_hash(model),
            "model_hash": digest(model.read_bytes()),
        }
        stored = {"format_version": FORMAT_VERSION, **recipe, **hashes}
        write_file(draft / "recipe.json", to_json(stored))


def write_model(
    folder: Path, model: Segmenter, config: control.Config, for_any_model: bool = True
) -> None:
    """With `for_any_model`, no model's config beside it can change what `AutoTokenizer` opens."""
    if model.in_python:
        raise InputError(
            "This tokenizer is Python code, so it has no files to save. Keep the code."
        )
    files = model.files()
    for name, content in files.items():
        write_file(folder / name, content)
    if isinstance(model, Backend):
        stored = to_transformers(config, list(model.special_tokens), "tokenizer.json" in files)
        if for_any_model and "tokenizer.json" in files:
            stored["auto_map"] = CLASS_MAP
            write_file(folder / CLASS_FILE, CLASS_CODE)
        write_file(folder / CONFIG, to_json(stored))


def json_table(path: Path) -> dict[str, Any]:
    """The object in a JSON file; empty if the file is absent or holds anything else."""
    refuse_pointer(path)
    with suppress(ValueError, RecursionError):
        if path.is_file() and isinstance(table := json.loads(read_file(path)), dict):
            return table
    return {}


def _vocabulary_hash(path: Path) -> str:
    """JSON keeps it when it is laid out anew, or a template or a control token is added."""
    if path.suffix != ".json":
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    stored = json_table(path)
    with suppress(KeyError, TypeError, ValueError):
        return digest(sorted(dict(stored["model"]["vocab"])) or stored)
    return digest(stored)


def is_folder_file(path: Path) -> bool:
    """Whether its name is one that the files beside it belong to."""
    return path.name in _READ_FILES


def open_folder(path: Path) -> tuple[Path, str, dict[str, Any]]:
    """The model's file, the tokenizer's name and its recipe, from a folder or a file in one."""
    if path.is_dir():
        settle(path)
        found = [path / file for file in _READ_FILES if (path / file).is_file()]
        if not found:
            raise NoTokenizerError(
                f"{path}: holds none of {', '.join(MODEL_FILES)}, {WORDPIECES}. "
                f"Give the file itself. {AS_PYTHON}"
            )
        path = found[0]
    if path.name == MERGES:
        path = path.with_name(VOCABULARY)
    if not is_folder_file(path):
        return path, path.stem, {}
    recipe = _read_recipe(path.with_name("recipe.json"))
    recipe.pop("files", None)
    if _is_anothers(path, recipe):
        if path.name != WORDPIECES:
            parse_model(path, read_file(path))  # damage has a message of its own
        raise InputError(
            f"{path}: not the model that the recipe.json beside it was saved with. "
            "Save the tokenizer again, or remove recipe.json to load this model as it is."
        )
    # A tokenizer that was never named is better known by its folder than by its algorithm.
    if (name := recipe.pop("name", None)) in (None, recipe.get("settings", {}).get("algorithm")):
        name = Path(os.path.normpath(path.absolute())).parent.name or path.stem
    return path, name, recipe


def _is_anothers(model: Path, recipe: dict[str, Any]) -> bool:
    exact = recipe.pop("model_hash", None)
    if saved := recipe.pop("vocabulary_hash", None):  # which takes a second to check
        return bool(exact != digest(read_file(model)) and saved != _vocabulary_hash(model))
    # The first release left a SentencePiece model in place when it saved patches.
    is_patches = recipe.get("settings", {}).get("algorithm") == "entropy_patches"
    return is_patches and model.name != patches.FILE_NAME


def _read_recipe(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    data = read_file(path)
    try:
        recipe = parse_json(data)
        if not isinstance(recipe, dict):
            raise ValueError("not a table of settings")
        # The version comes first: a newer recipe may have another shape.
        check_format(path, recipe.pop("format_version", None), FORMAT_VERSION)
        _check_shape(recipe)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}). Restore it, or remove it.") from None
    return recipe


def _check_shape(recipe: dict[str, Any]) -> None:
    """Check the entries that are read later on; the others are only shown."""

    def entry(table: dict[str, Any], key: str, kind: type) -> Any:
        if not isinstance(value := table.get(key, kind()), kind):
            raise ValueError(f"{key} is {value!r:.40}")
        return value

    settings, lexicon = entry(recipe, "settings", dict), entry(recipe, "lexicon", dict)
    for table, key in (
        (settings, "algorithm"),
        (lexicon, "name"),
        (lexicon, "words_hash"),
    ):
        entry(table, key, str)
    texts = [recipe]
    for text in texts:  # it grows by what each was made from
        entry(text, "corpus_hash", str)
        for language in (hashes := entry(text, "text_hashes", dict)):
            entry(hashes, language, str)
        for key in ("other_texts", "merged_from"):
            texts += [entry({key: earlier}, key, dict) for earlier in entry(text, key, list)]
    if recipe.get("name") is not None and not entry(recipe, "name", str).strip():
        raise ValueError("name is blank")
    entry(settings, "chat_template", str)
    for code in (*entry(recipe, "held_out", dict).values(), *entry(settings, "hold_out", list)):
        entry({"a held-out language": code}, "a held-out language", str)
    for key in ("kept", "new_rows"):
        bytes.fromhex(entry(recipe, key, str))
    if not 0 <= entry(settings, "reserved", int) <= MAX_LOADED_VOCABULARY:
        raise ValueError("reserved is out of range")
    control.planned(settings)
    if SURROGATE.search(to_json(recipe)):
        raise ValueError("it holds a lone surrogate")
