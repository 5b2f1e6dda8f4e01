"""A model with its tokenizer as one GGUF file. llama.cpp's converter refuses unknown tokenizers."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from mutant_nb.errors import InputError
from mutant_nb.tokenizer.assemble import gap_name
from mutant_nb.tokenizer.control import Config
from mutant_nb.tokenizer.formats.gguf import vocabulary_of, write_gguf
from mutant_nb.tokenizer.segmenter import Backend

ARCHITECTURES = ("llama", "qwen2", "gpt2")


def check_architecture(network: Any) -> None:
    config = network.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation_function", "")
    usual = activation in (
        ("gelu_new", "gelu_pytorch_tanh") if config.model_type == "gpt2" else ("silu",)
    )
    windowed = getattr(config, "use_sliding_window", False)
    if (
        config.model_type not in ARCHITECTURES
        or rope not in ("default", "llama3")
        or not usual
        or windowed
    ):
        raise InputError(
            f"A {config.model_type} model with {activation} and {rope} positions cannot be written "
            f"as GGUF here; the usual {', '.join(ARCHITECTURES)} can. Export the tokenizer alone."
        )


def write_model(
    path: Path, network: Any, backend: Backend, config: Config, name: str, markers: dict[str, int]
) -> None:
    """`markers` are the model's own ids for roles, which may lie beyond the tokenizer's."""
    vocabulary = vocabulary_of(backend)
    spare = range(len(vocabulary.tokens), len(network.get_input_embeddings().weight))
    vocabulary = vocabulary.with_control(list(map(gap_name, spare)))
    config = {role: vocabulary.tokens[index] for role, index in markers.items()} | config
    kind = network.config.model_type
    write_gguf(path, vocabulary, backend, config, name, kind, partial(_add, network))


def _add(network: Any, writer: Any) -> None:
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
        size, base = (
            getattr(config, "head_dim", None) or width // heads,
            config.rope_parameters["rope_theta"],
        )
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
