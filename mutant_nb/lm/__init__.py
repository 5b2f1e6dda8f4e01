"""Judge tokenizers by the language models that they make. Needs the extra `lm`."""

# ruff: noqa: E402 - the extra is checked before anything imports it
from mutant_nb.errors import require

require("lm", "torch", "transformers")

from mutant_nb.lm.experiments import glitch_tokens, gpt2_swap, proxy_lm
from mutant_nb.lm.model import LanguageModel, load_model
from mutant_nb.lm.score import bits_per_byte, multiple_choice
from mutant_nb.lm.serving import inference
from mutant_nb.lm.transfer import continue_pretraining, replace_tokenizer

__all__ = [
    "LanguageModel",
    "bits_per_byte",
    "continue_pretraining",
    "glitch_tokens",
    "gpt2_swap",
    "inference",
    "load_model",
    "multiple_choice",
    "proxy_lm",
    "replace_tokenizer",
]
