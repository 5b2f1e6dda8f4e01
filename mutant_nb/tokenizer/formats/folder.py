"""The folder that a tokenizer is saved as: its model, `recipe.json`, and a config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mutant_nb.errors import TokenizerError, check_format
from mutant_nb.runtime.files import check_folder, to_json, write_files
from mutant_nb.runtime.limits import parse_json
from mutant_nb.runtime.text import SURROGATE
from mutant_nb.tokenizer import patches
from mutant_nb.tokenizer.baselines import MODEL_FILES
from mutant_nb.tokenizer.formats.model import read_file

FORMAT_VERSION = 1

_FOLDER_FILES = (MODEL_FILES[0], "tokenizer.json.xz", *MODEL_FILES[1:], patches.FILE_NAME)
_ROLES = {
    "bos_token": ("<|begin_of_text|>", "<s>", "<bos>", "<|bos|>", "[BOS]"),
    "eos_token": ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "<|eos|>", "[EOS]"),
    "pad_token": ("<|pad|>", "<pad>", "[PAD]"),
}


def write_folder(
    folder: Path, model: Mapping[str, bytes], name: str, recipe: Mapping[str, Any]
) -> None:
    check_folder(folder)
    stored = {"format_version": FORMAT_VERSION, "name": name, **recipe}
    files: dict[str, str | bytes] = {**model, "recipe.json": to_json(stored)}
    if "tokenizer.json" in files:
        files["tokenizer_config.json"] = to_json(_transformers_config(recipe))
    elif (folder / "tokenizer.json").exists():
        raise TokenizerError(
            f"{folder}: holds a tokenizer.json, which would hide this model. "
            "Save to another folder."
        )
    write_files({folder / name: content for name, content in files.items()})


def _transformers_config(recipe: Mapping[str, Any]) -> dict[str, object]:
    special = recipe.get("settings", {}).get("special_tokens", [])
    roles = {role: t for role, usual in _ROLES.items() for t in special if t in usual}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        **roles,
        "additional_special_tokens": [t for t in special if t not in roles.values()],
    }


def open_folder(path: Path) -> tuple[Path, str, dict[str, Any]]:
    """The model's file, the tokenizer's name and its recipe, from a folder or a file in one."""
    if path.is_dir():
        found = [path / file for file in _FOLDER_FILES if (path / file).is_file()]
        if not found:
            raise TokenizerError(
                f"{path}: holds none of {', '.join(MODEL_FILES)}. Give the file itself."
            )
        path = found[0]
    if path.name not in _FOLDER_FILES:
        return path, path.stem, {}
    recipe = _read_recipe(path.with_name("recipe.json"))
    # A tokenizer that was never named is better known by its folder than by its algorithm.
    if (name := recipe.pop("name", None)) in (None, recipe.get("settings", {}).get("algorithm")):
        name = Path(os.path.normpath(path.absolute())).parent.name or path.stem
    return path, name, recipe


def _read_recipe(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    data = read_file(path)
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
