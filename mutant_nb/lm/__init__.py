"""Judge tokenizers by the language models that they make. Needs the extra `lm`."""

from mutant_nb.errors import require

require("lm", "torch", "transformers")

from mutant_nb.lm.choices import multiple_choice  # noqa: E402
from mutant_nb.lm.continued import continue_pretraining  # noqa: E402
from mutant_nb.lm.glitch import glitch_tokens  # noqa: E402
from mutant_nb.lm.likelihood import bits_per_byte  # noqa: E402
from mutant_nb.lm.model import LanguageModel, load_model  # noqa: E402
from mutant_nb.lm.proxy import proxy_lm  # noqa: E402
from mutant_nb.lm.serving import inference  # noqa: E402
from mutant_nb.lm.swap import gpt2_swap  # noqa: E402
from mutant_nb.lm.transfer import replace_tokenizer  # noqa: E402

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
