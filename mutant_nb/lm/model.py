"""A causal language model with its tokenizer: made new, loaded, saved, or exported as GGUF."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from mutant_nb.corpus.datasets import records
from mutant_nb.corpus.read import Source
from mutant_nb.corpus.starter import starter_test_text
from mutant_nb.errors import InputError, notify
from mutant_nb.lm import ladder
from mutant_nb.lm.presets import LadderPreset, Preset, device
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, to_json, write_file
from mutant_nb.runtime.progress import notebook_bar
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.assemble import gap_name, pack_ids, unpack_ids
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.export import AWKWARD, Exported, export
from mutant_nb.tokenizer.formats.config import CONFIGS, NETWORK, TEMPLATES
from mutant_nb.tokenizer.formats.gguf import vocabulary_of, write_gguf
from mutant_nb.tokenizer.load import load, with_rows
from mutant_nb.tokenizer.save import json_table, saving, source_paths, write_model
from mutant_nb.tokenizer.segmenter import Added, Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer

DUMMY_TOKENS = 16  # rows that no text uses, for finding glitch tokens
GGUF_ARCHITECTURES = ("llama", "qwen2", "gpt2")


@public
@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """A causal model with its tokenizer. Make one with `load_model` or `replace_tokenizer`.

    Attributes:
        network: The model of `transformers`.
        tokenizer: Its `Tokenizer`.
        name: Its name in results.
        new_rows: The ids whose rows `replace_tokenizer` made, and did not copy.

    Example:
        >>> mn.lm.load_model("distilbert/distilgpt2").network.num_parameters()
    """

    network: Any
    tokenizer: Tokenizer
    name: str
    new_rows: tuple[int, ...] = ()

    @property
    def boundary(self) -> int:
        """The id that stands before each document, so that its first token is predicted too."""
        found = _marker_ids(self.network.config)
        if not found:
            raise InputError(f"{self.name} has no bos_token_id or eos_token_id. Set one in config.")
        return next(iter(found.values()))

    @property
    def context(self) -> int:
        """The most tokens that it can read at once."""
        return int(getattr(self.network.config, "max_position_embeddings", None) or 2048)

    @property
    def fingerprint(self) -> str:
        """A hash of the weights as they are now, and of the tokenizer."""
        weights = (p.detach().cpu().flatten().view(torch.uint8) for p in self.network.parameters())
        return digest(self.tokenizer.fingerprint, [digest(w.numpy().tobytes()) for w in weights])

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that `AutoModelForCausalLM` and `AutoTokenizer` open.

        Args:
            folder: Where to write. A model that `save` wrote there is replaced.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Example:
            >>> mn.lm.load_model("distilbert/distilgpt2").save("copy/")
        """
        folder, library = Path(folder).expanduser(), copy_library(self.tokenizer)
        names = {
            role: library.id_to_token(n) for role, n in _marker_ids(self.network.config).items()
        }
        roles = {role: text for role, text in names.items() if text}
        marked = [Added(text, None, {"special": True}) for text in roles.values()]
        backend = HuggingFaceBackend(library).with_added(marked)
        config = roles | self.tokenizer.config | {"model_max_length": self.context}
        record: dict[str, Any] = {"new_rows": pack_ids(self.new_rows)} if self.new_rows else {}
        record |= {"other_texts": texts} if (texts := records(self.tokenizer.recipe)) else {}
        with saving(folder, record, overwrite, network=True) as staging, _plain_progress_bars():
            self.network.save_pretrained(staging)
            write_model(staging, backend, config)
            _add_older_rope_keys(staging / "config.json")
        if cause := _auto_tokenizer_fault(folder, backend):
            notify(
                f"{folder}: AutoTokenizer {cause}, since it builds its own for a "
                f"{self.network.config.model_type} model. Open the tokenizer with "
                "PreTrainedTokenizerFast.from_pretrained, and the model with mn.lm.load_model."
            )

    def export(
        self,
        path: PathLike,
        *,
        text: Source | None = None,
        allow_inexact: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """Write the model in float32 for llama.cpp. It needs the extra `export`.

        The architecture must be `llama`, `qwen2` or `gpt2`. If llama.cpp is installed, it encodes
        some test text, and its ids must be ours.

        Args:
            path: A name that ends in `.gguf`.
            text: More text to check the engine's ids on, as `read_corpus` takes it.
            allow_inexact: Write the file even if the engine gives other ids.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Returns:
            What the check found. Print it.

        Example:
            >>> print(mn.lm.load_model("distilbert/distilgpt2").export("model.gguf"))
        """
        if (target := Path(path).expanduser()).suffix.lower() != ".gguf":
            raise InputError(f"{path}: a model's name must end in .gguf.")
        _check_gguf_architecture(self.network)
        backend = HuggingFaceBackend(copy_library(self.tokenizer))
        roles = {role: str(index) for role, index in _marker_ids(self.network.config).items()}
        config, write = roles | self.tokenizer.config, partial(_write_gguf, self, backend)
        return export(backend, config, self.name, target, text, allow_inexact, overwrite, write)

    def __repr__(self) -> str:
        return f"<LanguageModel {self.name!r}: {self.network.num_parameters():,} parameters>"


ModelSource = LanguageModel | PathLike


def _marker_ids(config: Any) -> dict[str, int]:
    """The ids of `bos_token` and `eos_token`, as far as the model has them."""
    given = {role: getattr(config, f"{role}_id", None) for role in ("bos_token", "eos_token")}
    return {r: i[0] if isinstance(i, list) else i for r, i in given.items() if i not in (None, [])}


def copy_library(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    if not isinstance(tokenizer.segmenter, HuggingFaceBackend):
        kind = "is a SentencePiece model" if tokenizer.vocab_size else "has no vocabulary"
        kind = "is Python code" if tokenizer.segmenter.in_python else kind
        raise InputError(f"{tokenizer.name} {kind}. Load a tokenizer.json.")
    return tokenizers.Tokenizer.from_str(tokenizer.segmenter.library.to_str())


def new_model(tokenizer: Tokenizer, preset: Preset, seed: int) -> LanguageModel:
    """An untrained model. After the tokenizer's ids come a boundary and the dummies, so the
    tokenizer needs no special token."""
    boundary = tokenizer.vocabulary.height
    make = ladder.new_network if isinstance(preset, LadderPreset) else _new_gpt2
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed every GPU too
        network = make(boundary + 1 + DUMMY_TOKENS, boundary, preset)
    return LanguageModel(network.to(device()).eval(), tokenizer, tokenizer.name)


def _new_gpt2(rows: int, boundary: int, preset: Preset) -> Any:
    config = transformers.GPT2Config(
        vocab_size=rows,
        n_positions=preset.context,
        n_embd=preset.width,
        n_layer=preset.layers,
        n_head=preset.heads,
        activation_function="gelu_pytorch_tanh",
        bos_token_id=boundary,
        eos_token_id=boundary,
    )
    return transformers.GPT2LMHeadModel(config)


@public
def load_model(source: ModelSource, *, name: str | None = None) -> LanguageModel:
    """Load a causal language model with its tokenizer, in float32. No code of its own is run.

    Args:
        source: A folder or a hub id that `transformers` opens.
        name: Its name in results.

    Returns:
        A `LanguageModel`.

    Example:
        >>> model = mn.lm.load_model("distilbert/distilgpt2")
        >>> model.tokenizer.encode("hello")
    """
    if isinstance(source, LanguageModel):
        return replace(source, name=name or source.name)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot load a model from {type(source).__name__}. Give a path or hub id."
        )
    path = Path(source).expanduser()
    where = str(path) if path.exists() else os.fspath(source)
    _refuse_pointers(path)
    try:
        tokenizer = open_tokenizer(where)
        network = open_network(where)
        stored = json_table(path / "recipe.json")
        new_rows, texts = tuple(unpack_ids(stored.get("new_rows", ""))), records(stored)
    except Exception as error:  # each file format and the HTTP client raise their own
        for file in source_paths(path):
            refuse_pointer(file)
        raise InputError(
            f"{source}: cannot be loaded as a causal language model "
            f"({str(error).partition(chr(10))[0][:300]}). Check the path or id, and the network."
        ) from None
    name = name or path.absolute().name
    own = load(tokenizer, name=name)
    own.recipe = {"other_texts": texts} if texts else own.recipe
    rows = {"vocab_size": network.get_input_embeddings().num_embeddings}
    if isinstance(own.segmenter, Backend):
        own.config = with_rows(own.config, own.segmenter, rows)
    return LanguageModel(network.to(device()).eval(), own, name, new_rows)


def _refuse_pointers(folder: Path) -> None:
    """Among the files that are sure to be read. A clone may well leave out the other formats."""
    weights = sorted(folder.glob("model*.safetensors*")) or sorted(folder.glob("pytorch_model*"))
    names = (NETWORK, "generation_config.json", "tokenizer.json", "recipe.json", *CONFIGS)
    for path in (*weights, *(folder / name for name in names), *folder.glob(TEMPLATES)):
        refuse_pointer(path)


@contextmanager
def _plain_progress_bars() -> Iterator[None]:
    """In a notebook, the bars of `transformers` are widgets, which a saved notebook loses."""
    bar, hook = notebook_bar(), getattr(transformers.utils.logging, "set_tqdm_hook", None)
    if not (bar and hook and transformers.utils.logging.is_progress_bar_enabled()):
        yield
        return
    usual = hook(lambda _, arguments, options: bar(*arguments, **options))
    try:
        yield
    finally:
        hook(usual)


def open_network(where: str) -> Any:
    with _plain_progress_bars():
        return transformers.AutoModelForCausalLM.from_pretrained(
            where, trust_remote_code=False, dtype=torch.float32
        )


def open_tokenizer(where: str) -> Any:
    """For some kinds of model, AutoTokenizer ignores the tokenizer that we saved."""
    stored = json_table(Path(where) / "tokenizer_config.json").get("tokenizer_class")
    generic = stored in ("PreTrainedTokenizerFast", "TokenizersBackend")
    opener = transformers.PreTrainedTokenizerFast if generic else transformers.AutoTokenizer
    return opener.from_pretrained(where, trust_remote_code=False)


def _add_older_rope_keys(path: Path) -> None:
    """Version 4 of transformers would ignore `rope_parameters`, and use its default."""
    stored = json_table(path)
    if "rope_theta" in (rope := stored.get("rope_parameters") or {}):
        scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
        stored["rope_theta"] = rope["rope_theta"]
        stored |= {"rope_scaling": scaling} if rope["rope_type"] != "default" else {}
        write_file(path, to_json(stored))


def _auto_tokenizer_fault(folder: Path, backend: HuggingFaceBackend) -> str | None:
    texts = [*AWKWARD, *(lines[0][:500] for lines in starter_test_text().values())]
    try:
        auto = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        rows = auto(texts, add_special_tokens=False, verbose=False)["input_ids"]
    except Exception:  # each tokenizer class raises its own
        return "cannot open it"
    expected = backend.encode(texts, frozenset(backend.special_tokens))
    return None if rows == expected else "gives other ids"


def _check_gguf_architecture(network: Any) -> None:
    config = network.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation_function", "")
    usual = activation in (
        ("gelu_new", "gelu_pytorch_tanh") if config.model_type == "gpt2" else ("silu",)
    )
    windowed = getattr(config, "use_sliding_window", False)
    if (
        config.model_type not in GGUF_ARCHITECTURES
        or rope not in ("default", "llama3")
        or not usual
        or windowed
    ):
        raise InputError(
            f"A {config.model_type} model with {activation} and {rope} positions cannot be written "
            f"as GGUF here; the usual {', '.join(GGUF_ARCHITECTURES)} can. "
            "Export the tokenizer alone."
        )


def _write_gguf(model: LanguageModel, backend: Backend, path: Path) -> None:
    """We write the weights too, because llama.cpp's converter refuses unknown tokenizers."""
    network, vocabulary = model.network, vocabulary_of(backend)
    spare = range(len(vocabulary.tokens), len(network.get_input_embeddings().weight))
    vocabulary = vocabulary.with_control(list(map(gap_name, spare)))
    # The model's own ids for roles may lie among those spare rows.
    roles = {role: vocabulary.tokens[index] for role, index in _marker_ids(network.config).items()}
    config, kind = roles | model.tokenizer.config, network.config.model_type
    write_gguf(path, vocabulary, backend, config, model.name, kind, partial(_add_weights, network))


def _add_weights(network: Any, writer: Any) -> None:
    import gguf

    config, kind = network.config, network.config.model_type
    heads, width = config.num_attention_heads, config.hidden_size
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(width)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(heads)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    if kind == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * width)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        size = getattr(config, "head_dim", None) or width // heads
        base = config.rope_parameters["rope_theta"]
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(size)
        writer.add_value_length(size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_dimension_count(size)
        writer.add_rope_freq_base(base)
        if config.rope_parameters["rope_type"] == "llama3":
            plain = base ** -(torch.arange(0, size, 2) / size)
            writer.add_tensor(
                "rope_freqs.weight", (plain / network.model.rotary_emb.inv_freq.cpu()).numpy()
            )
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == kind)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    # A tied head is listed once, and llama.cpp then uses the embeddings.
    for name, parameter in network.named_parameters():
        weight = parameter.detach().cpu().float()
        if kind == "gpt2" and ".c_" in name and weight.ndim == 2:  # Conv1D stores its transpose
            weight = weight.T
        elif kind == "llama" and ("q_proj" in name or "k_proj" in name):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            weight = weight.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")), weight.contiguous().numpy()
        )
