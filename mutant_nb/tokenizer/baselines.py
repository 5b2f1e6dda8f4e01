"""Where the named baselines come from: installed packages and the model hub."""

import ast
import contextlib
import importlib.util
from pathlib import Path

from mutant_nb.errors import TokenizerError, UnavailableError
from mutant_nb.runtime.files import bundled
from mutant_nb.tokenizer.formats.config import CONFIGS
from mutant_nb.tokenizer.hub import hub_file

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
#: The baselines that are bare rank files, by their number of ranks.
RANKED = {200_000: "llama4", 128_000: "llama3", 130_072: "tekken"}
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
    """The file or folder behind a name in `BASELINES`."""
    if name in BUNDLED:
        return bundled("data", name)
    if name in HUB_BASELINES:
        try:
            return hub_file(HUB_BASELINES[name], MODEL_FILES, CONFIGS)
        except TokenizerError as error:
            raise UnavailableError(str(error)) from None
    if name == "tekken":
        return _installed("mistral_common", "data", "tekken_240911.json")
    return _installed("llama_models", name, "tokenizer.model")


def control_tokens(name: str) -> tuple[list[str], list[str]]:
    """Those that the makers of one in `RANKED` put before its ranks, and after them."""
    path = baseline_path(name)
    if name == "tekken":
        module = importlib.import_module("mistral_common.tokens.tokenizers.tekken")
        tekken = module.Tekkenizer.from_file(path)
        names = map(tekken.id_to_piece, range(tekken.num_special_tokens))
        return [getattr(text, "value", text) for text in names], []
    module = importlib.import_module(f"llama_models.{name}.tokenizer")
    return [], list(module.Tokenizer(path).special_tokens)


def _installed(package: str, *parts: str) -> Path:
    """A file of an installed package, found without importing it."""
    spec = importlib.util.find_spec(package)
    if spec and spec.origin and (path := Path(spec.origin).parent.joinpath(*parts)).exists():
        return path
    raise UnavailableError(
        f"The package {package.replace('_', '-')} is not installed. "
        "Install the extra 'baselines': pip install '.[baselines]'."
    )


def known_pattern(rank_file: bytes) -> str | None:
    """The regex of a rank file that equals one of Meta's, from their package's source."""
    for name in ("llama4", "llama3"):
        with contextlib.suppress(UnavailableError):
            path = baseline_path(name)
            if path.read_bytes() != rank_file:
                continue
            for node in ast.walk(ast.parse(path.with_name("tokenizer.py").read_bytes())):
                match node:
                    case ast.Assign(
                        [ast.Name("pat_str" | "O200K_PATTERN")], ast.Constant(str(pattern))
                    ):
                        return pattern
    return None
