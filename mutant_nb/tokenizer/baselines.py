"""Where the named baselines come from: installed packages and the model hub."""

import ast
import contextlib
import importlib.util
import json
from pathlib import Path

from mutant_nb.errors import UnavailableError
from mutant_nb.runtime.cache import once
from mutant_nb.runtime.files import bundled, digest, to_json

#: Before a baseline's name, it says that no file or folder of that name is meant.
PREFIX = "baseline:"
PRETRAINED = "mutant-indic"
BUNDLED = (PRETRAINED, "mutant-indic-plus")
HUB_BASELINES = {
    "gpt2": "openai-community/gpt2",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "gemma3": "google/gemma-3-1b-it",
    "o200k": "openai/gpt-oss-20b",
    "qwen3": "Qwen/Qwen3-0.6B",
    "deepseek-v3": "deepseek-ai/DeepSeek-V3",
    "sarvam": "sarvamai/sarvam-1",
    "sutra": "TWO/sutra-mlt256-v2",
}
BASELINES = (*BUNDLED, "llama4", "llama3", "tekken", *HUB_BASELINES)
#: The baselines that come as rank files, by their number of ranks.
RANKED = {200_000: "llama4", 128_000: "llama3", 130_072: "tekken"}
WORDPIECES = "vocab.txt"
MODEL_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "tiktoken.model",
    "vocab.json",
)


def baseline_path(name: str) -> Path:
    """The file or folder behind a baseline that is not on the hub."""
    if name in BUNDLED:
        return bundled("data", name)
    if name == "tekken":
        return _installed("mistral_common", "data", "tekken_240911.json")
    return _installed("llama_models", name, "tokenizer.model")


def _installed(package: str, *parts: str) -> Path:
    """A file of an installed package, found without importing it."""
    spec = importlib.util.find_spec(package)
    if spec and spec.origin and (path := Path(spec.origin).parent.joinpath(*parts)).exists():
        return path
    raise UnavailableError(
        f"The package {package.replace('_', '-')} is not installed. "
        "Install the extra 'baselines': pip install '.[baselines]'."
    )


def _meta_source(rank_file: bytes) -> Path | None:
    """The module of Meta's package that runs this rank file, if it equals one of theirs."""
    for name in ("llama4", "llama3"):
        with contextlib.suppress(UnavailableError):
            if (path := baseline_path(name)).read_bytes() == rank_file:
                return path.with_name("tokenizer.py")
    return None


def known_pattern(rank_file: bytes) -> str | None:
    """The regex of a rank file that equals one of Meta's."""
    source = _meta_source(rank_file)
    for node in ast.walk(ast.parse(source.read_bytes())) if source else ():
        match node:
            case ast.Assign([ast.Name("pat_str" | "O200K_PATTERN")], ast.Constant(str(pattern))):
                return pattern
    return None


def known_control_tokens(rank_file: bytes) -> list[str]:
    """Those that come after the ranks of a file that equals one of Meta's."""
    if not (source := _meta_source(rank_file)):
        return []

    def listed() -> dict[str, bytes]:  # Meta's class takes a second to build
        module = importlib.import_module(f"llama_models.{source.parent.name}.tokenizer")
        tokens = module.Tokenizer(source.with_name("tokenizer.model")).special_tokens
        return {"json": to_json(list(tokens)).encode()}

    return list(json.loads(once(digest("control", source.read_bytes()), listed)["json"]))
