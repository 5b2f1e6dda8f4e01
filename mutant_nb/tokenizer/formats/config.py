"""The files of a tokenizer's folder, and its config: added tokens, roles and the chat template."""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mutant_nb.errors import InputError
from mutant_nb.runtime.files import to_json
from mutant_nb.runtime.text import (
    MAX_TOKENIZER_BYTES,
    SURROGATE,
    open_bytes,
    parse_json,
    refuse_pointer,
)
from mutant_nb.tokenizer.control import Config, named_templates, roles_in
from mutant_nb.tokenizer.segmenter import Added

VOCABULARY, MERGES, WORDPIECES = "vocab.json", "merges.txt", "vocab.txt"
AS_PYTHON = (
    "If the tokenizer is Python code, as ByT5's is, give the object that "
    "transformers.AutoTokenizer.from_pretrained makes."
)
#: The files that hold a model, with the one that says most first.
MODEL_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "tiktoken.model",
    VOCABULARY,
)
CONFIG = "tokenizer_config.json"
#: `transformers` applies these to whichever tokenizer is beside them.
CONFIGS = (CONFIG, "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
#: The model's own config.
NETWORK = "config.json"
#: For `qwen2` and some other models, `AutoTokenizer` builds the model's own tokenizer whatever the
#: config says, unless the config names a class in a file. It runs that file only if it is told to
#: trust code. Copies that `transformers` saves lack the file, and its name then gives the fix.
CLASS_FILE = "leave_out_trust_remote_code.py"
CLASS_MAP = {"AutoTokenizer": [None, f"{Path(CLASS_FILE).stem}.PreTrainedTokenizerFast"]}
CLASS_CODE = '''"""Naming this class makes AutoTokenizer use tokenizer.json as it is."""

import transformers


class PreTrainedTokenizerFast(transformers.PreTrainedTokenizerFast):
    pass
'''
TEMPLATES = "additional_chat_templates/*.jinja"

# The kinds of model that are told which text of a pair each token belongs to.
_WITH_TOKEN_TYPES = re.compile(
    "(|al|conv|megatron.?|mobile|nomic.?|squeeze)bert|deberta(.?v2)?|dpr.*|electra|ernie|fnet"
    "|layoutlm|lxmert",
    re.IGNORECASE,
)
_LISTS = ("additional_special_tokens", "extra_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# These describe the files as they were, or name code to run.
_STALE = {
    *("added_tokens_decoder", "auto_map", "backend", "is_local", "local_files_only", "errors"),
    *("name_or_path", "split_special_tokens", "vocab_size", "vocab", "merges", "post_processor"),
}


def read_file(path: Path) -> bytes:
    """One of a tokenizer's files, as UTF-8 with no mark if an editor saved it with one."""
    data = bytearray()
    with open_bytes(path) as stream:
        while len(data) <= MAX_TOKENIZER_BYTES and (block := stream.read(1 << 20)):
            data += block
    if len(data) > MAX_TOKENIZER_BYTES:
        raise InputError(
            f"{path}: over the limit of {MAX_TOKENIZER_BYTES / 1e6:g} MB for a tokenizer's file. "
            "Check that it is the tokenizer, and not the model's weights."
        )
    if not data:
        raise InputError(f"{path}: empty or truncated. Download or save it again.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeError):  # then it is refused as no known format
            return data.decode("utf-16").encode()
    return bytes(data).removeprefix(codecs.BOM_UTF8)


def _table(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    refuse_pointer(path)
    with suppress(ValueError):
        table = parse_json(read_file(path))
        if isinstance(table, dict) and not SURROGATE.search(to_json(table)):
            return table
    raise InputError(f"{path}: damaged, so its tokens would be lost. Restore it, or remove it.")


def read_config(folder: Path) -> tuple[Config, list[Added]]:
    stored = _table(folder / CONFIGS[1]) | _table(folder / CONFIG)
    files = [folder / CONFIGS[3], *sorted(folder.glob(TEMPLATES))]
    found = {
        path.stem: read_file(path).decode(errors="replace") for path in files if path.is_file()
    }
    if found:
        names = {"chat_template": "default"}
        stored["chat_template"] = {names.get(name, name): text for name, text in found.items()}
    try:
        return from_transformers(stored, _table(folder / CONFIGS[2]))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / CONFIG}: its added tokens cannot be read ({error!r}). Restore it."
        ) from None


def from_transformers(
    stored: Mapping[str, Any], ids: Mapping[str, int]
) -> tuple[Config, list[Added]]:
    """What to keep of a config, and the tokens that it adds. `ids` is `added_tokens.json`."""

    def text(token: Any) -> Any:
        return token.get("content", token) if isinstance(token, dict) else token

    config = {
        key: list(map(text, value)) if key in _LISTS and isinstance(value, list) else text(value)
        for key, value in stored.items()
        if key not in _STALE and not key.endswith("_file") and value is not None
    }
    if "chat_template" in config:
        config["chat_template"] = named_templates(config["chat_template"])
    # Version 5 renamed the list, and version 4 takes the new name for a table.
    lists = [config.pop(key) for key in _LISTS if isinstance(config.get(key), list)]
    special = [*roles_in(config).values(), *(token for tokens in lists for token in tokens)]
    added = {t: Added(t, int(index), {"special": t in special}) for t, index in ids.items()}
    for index, token in stored.get("added_tokens_decoder", {}).items():
        flags = {flag: bool(token[flag]) for flag in _FLAGS if flag in token}
        added[token["content"]] = Added(token["content"], int(index), flags)
    # T5's class numbers its sentinels from the end.
    sentinels = [f"<extra_id_{number}>" for number in range(len(special))][::-1]
    ordered = [*(t for t in sentinels if t in special), *(t for t in special if t not in sentinels)]
    rest = [Added(token, None, {"special": True}) for token in ordered if token not in added]
    tokens = [*sorted(added.values(), key=lambda token: token.id or 0), *rest]
    if not all(isinstance(token.text, str) for token in tokens):
        raise TypeError("a token is not text")
    return config, [token for token in tokens if token.text]


def kind_of(config: Config, network: Mapping[str, Any]) -> str:
    """What `AutoTokenizer` chooses its class by, such as "Bert" or "bert"."""
    named = config.get("tokenizer_class") or network.get("tokenizer_class")
    return str(named or network.get("model_type") or "").partition("Tokenizer")[0]


def with_inputs(config: Config, network: Mapping[str, Any], is_wordpiece: bool) -> Config:
    """The config, with the inputs that its class implies, since `save` names a generic one."""
    if not _WITH_TOKEN_TYPES.fullmatch(kind_of(config, network) or "bert" * is_wordpiece):
        return config
    return {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]} | config


def to_transformers(config: Config, special: list[str], is_whole: bool) -> Config:
    """A config that versions 4 and 5 both open. `is_whole` says that there is a tokenizer.json."""
    others = [token for token in special if token not in roles_in(config).values()]
    stored = {"clean_up_tokenization_spaces": False, **config, "additional_special_tokens": others}
    if is_whole:  # a model's own class would build the pipeline anew, and ignore the saved one
        stored.setdefault("model_input_names", ["input_ids", "attention_mask"])
        stored["tokenizer_class"] = "PreTrainedTokenizerFast"
        for key in ("add_bos_token", "add_eos_token", "add_prefix_space"):
            stored.pop(key, None)
    return stored
