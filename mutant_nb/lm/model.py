"""A causal language model with its tokenizer: made new, loaded, or saved."""

import copy
import os
import platform
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from mutant_nb.errors import ModelError
from mutant_nb.lm.presets import Preset
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.tokenizer.formats.folder import saving
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.tokenizer import Tokenizer

DUMMY_TOKENS = 16  # rows that no text uses, for finding glitch tokens


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """Make one with `load_model` or `replace_tokenizer`."""

    #: The `transformers` model.
    network: Any
    tokenizer: Tokenizer
    name: str

    @property
    def boundary(self) -> int:
        """The id that stands before each document, so that its first token is predicted too."""
        found = marker_ids(self.network.config)
        if not found:
            raise ModelError(f"{self.name} has no bos_token_id or eos_token_id. Set one in config.")
        return next(iter(found.values()))

    @property
    def context(self) -> int:
        return int(getattr(self.network.config, "max_position_embeddings", None) or 2048)

    @property
    def fingerprint(self) -> str:
        """A hash of the weights as they are now, and of the tokenizer."""
        weights = (p.detach().cpu().flatten().view(torch.uint8) for p in self.network.parameters())
        return digest(self.tokenizer.fingerprint, [digest(w.numpy().tobytes()) for w in weights])

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that `AutoModelForCausalLM` and `AutoTokenizer` open.

        It replaces a model that `save` wrote there. Any other is refused, unless `overwrite`.
        """
        library = copy_library(self.tokenizer)
        roles = {
            role: library.id_to_token(i) for role, i in marker_ids(self.network.config).items()
        }
        wrapped = transformers.PreTrainedTokenizerFast(
            tokenizer_object=library,
            split_special_tokens=True,
            clean_up_tokenization_spaces=False,
            model_max_length=self.context,
            model_input_names=["input_ids", "attention_mask"],
            **roles,
        )
        with saving(Path(folder).expanduser(), {}, overwrite, network=True) as staging:
            self.network.save_pretrained(staging)
            wrapped.save_pretrained(staging)

    def __repr__(self) -> str:
        return f"<LanguageModel {self.name!r}: {self.network.num_parameters():,} parameters>"


ModelSource = LanguageModel | PathLike


def marker_ids(config: Any) -> dict[str, int]:
    """The ids of `bos_token` and `eos_token`, as far as the model has them."""
    given = {role: getattr(config, f"{role}_id", None) for role in ("bos_token", "eos_token")}
    return {r: i[0] if isinstance(i, list) else i for r, i in given.items() if i not in (None, [])}


def copy_library(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    if not isinstance(tokenizer.segmenter, HuggingFaceBackend):
        kind = "is a SentencePiece model" if tokenizer.vocab_size else "has no vocabulary"
        raise ModelError(f"{tokenizer.name} {kind}. Load a tokenizer.json.")
    return tokenizers.Tokenizer.from_str(tokenizer.segmenter.library.to_str())


def device() -> Any:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def hardware() -> str:
    if device().type == "cuda":
        return str(torch.cuda.get_device_name())
    if device().type != "cpu":
        return str(device().type)
    facts = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    name = facts.get("cpu_name") or platform.machine()
    threads = torch.get_num_threads()
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def new_model(tokenizer: Tokenizer, preset: Preset, seed: int) -> LanguageModel:
    """An untrained GPT-2 with tied embeddings. After the tokenizer's ids come a boundary and the
    dummies, so the tokenizer needs no special token."""
    boundary = tokenizer.vocabulary.height
    config = transformers.GPT2Config(
        vocab_size=boundary + 1 + DUMMY_TOKENS,
        n_positions=preset.context,
        n_embd=preset.width,
        n_layer=preset.layers,
        n_head=preset.heads,
        activation_function="gelu_pytorch_tanh",
        bos_token_id=boundary,
        eos_token_id=boundary,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = transformers.GPT2LMHeadModel(config)
    return LanguageModel(network.to(device()).eval(), tokenizer, tokenizer.name)


def load_model(source: ModelSource, *, name: str | None = None) -> LanguageModel:
    """A causal model from a folder or the hub. No code of the model's own is run."""
    if isinstance(source, LanguageModel):
        return replace(source, name=name or source.name)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"Cannot load a model from {type(source).__name__}. Give a path or hub id."
        )
    path = Path(source).expanduser()
    where = str(path) if path.exists() else os.fspath(source)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(where, trust_remote_code=False)
        network = transformers.AutoModelForCausalLM.from_pretrained(
            where, trust_remote_code=False, dtype=torch.float32
        )
    except Exception as error:  # each file format and the HTTP client raise their own
        raise ModelError(
            f"{source}: cannot be loaded as a causal language model "
            f"({str(error).partition(chr(10))[0][:300]}). Check the path or id, and the network."
        ) from None
    name = name or path.absolute().name
    return LanguageModel(network.to(device()).eval(), load(tokenizer, name=name), name)


def own_copy(source: ModelSource) -> LanguageModel:
    """A model that may be changed: the caller's own never is."""
    if isinstance(source, LanguageModel):
        return replace(source, network=copy.deepcopy(source.network))
    return load_model(source)
