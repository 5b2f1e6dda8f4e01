"""A model's weights for a GGUF file: laid out here if they can be, else by llama.cpp's converter.

llama.cpp knows each kind of model by its graph. Rather than trust a model's name, we build each
graph that we can lay out, give it the model's weights, and see whether the logits are the model's.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from mutant_nb.errors import InputError
from mutant_nb.runtime.children import run_measured
from mutant_nb.runtime.files import PathLike
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.formats.gguf import Weights
from mutant_nb.tokenizer.formats.gguf_reading import read_weights

_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
_ROTARY = ("intermediate_size", "num_key_value_heads", "rms_norm_eps")
#: llama.cpp's graphs, with the further settings that a file can hold for each.
_GRAPHS = {
    "llama": (*_ROTARY, "head_dim", "attention_bias", "mlp_bias"),
    "qwen2": _ROTARY,
    "qwen3": (*_ROTARY, "head_dim"),
    "gpt2": ("n_inner", "layer_norm_epsilon"),
}
#: These only rescale each frequency, which `llama` can. Others change with a text's length.
_RESCALED = ("llama3", "linear")
_PROMPTS, _CHECKED_TOKENS = ("The river flows to", "In 1947, there were", "def main("), 6
_ALL_THE_SAME = "Update llama.cpp, or accept that with allow_inexact=True (--allow-inexact)"
_CLOSE = 0.05  # of the logits' spread: llama.cpp keeps keys and values in 16 bits
_CONVERTER = "convert_hf_to_gguf.py"
# The converter refuses a tokenizer that it does not know, so it is kept from looking at ours.
_WITHOUT_VOCABULARY = """
import importlib, pathlib, sys
script = pathlib.Path(sys.argv.pop(1))
sys.path.insert(0, str(script.parent))
converter = importlib.import_module(script.stem)
start = converter.ModelBase.__init__
def init(model, *arguments, **options):
    start(model, *arguments, **options)
    model.set_vocab = lambda: None
converter.ModelBase.__init__ = init
converter.main()
"""


def weights_of(
    network: Any, save: Callable[[Path], None], converter: PathLike | None
) -> Callable[[Path], Weights]:
    """What gives the weights, when it has a folder to work in. `save` writes the whole model."""
    if not converter and (graph := next(filter(partial(_computes, network), _GRAPHS), None)):
        rows = network.get_input_embeddings().num_embeddings
        return lambda _: Weights(graph, rows, partial(_add_weights, network, graph))
    _check_graph(network, network.config.model_type)
    if not (script := converter or shutil.which(_CONVERTER)):
        raise InputError(
            f"Only llama.cpp's converter can write this {network.config.model_type} model. Get "
            f"llama.cpp's source, and pass its {_CONVERTER} as converter= (--converter)."
        )
    script = Path(script).expanduser().resolve()
    if not (script := script / _CONVERTER if script.is_dir() else script).is_file():
        raise InputError(f"{script}: no such file. Give the {_CONVERTER} of llama.cpp's source.")
    return partial(_converted, network, script, save)


def check_generation(network: Any, backend: HuggingFaceBackend, path: Path) -> None:
    """If llama.cpp is installed, its greedy text must be ours, up to the first close call."""
    if not (program := shutil.which("llama-simple")):
        return
    for prompt in _PROMPTS:
        sure = _sure_tokens(network, backend, backend.library.encode(prompt).ids)
        expected = prompt.encode() + b"".join(backend.token_bytes[index] for index in sure)
        command = [program, "-m", str(path), "-n", str(len(sure) + 1), prompt]
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode:
            said = re.findall(r"(?i).*(?:error|assert).*", done.stderr.decode(errors="replace"))
            raise _unfit(network, f"cannot run it ({[*said, 'with no message'][0][-300:]})")
        if expected not in done.stdout:
            raise _unfit(network, f"writes other text with it. {_ALL_THE_SAME}")


def _sure_tokens(network: Any, backend: HuggingFaceBackend, prompt: list[int]) -> list[int]:
    found, stops = list[int](), np.ravel(network.generation_config.eos_token_id)
    for _ in range(min(_CHECKED_TOKENS, _context(network.config) - len(prompt))):
        ids = torch.tensor([prompt + found], device=network.device)
        logits = _logits(network, ids)[0, -1].float()
        (best, second), (chosen, _) = (part.tolist() for part in logits.topk(2))
        is_text = chosen < len(backend.token_bytes) and chosen not in backend.control_ids
        if best - second < _CLOSE * logits.std() or not is_text or chosen in stops:
            break
        found.append(chosen)
    return found


def _unfit(network: Any, fault: str) -> InputError:
    return InputError(
        f"This {network.config.model_type} model is not written, since llama.cpp {fault}. The "
        "folder that save writes runs in transformers."
    )


def _check_graph(network: Any, graph: str) -> None:
    """The converter passes over a setting that llama.cpp lacks, such as another activation."""
    if graph in _GRAPHS and _computes(network, graph) is False:
        raise _unfit(network, f"has only the usual {graph}, and this one's settings differ")


def _logits(network: Any, ids: Any) -> Any:
    was_training = network.training
    try:
        with torch.no_grad():
            return network.eval()(ids).logits
    finally:
        network.train(was_training)


def _converted(network: Any, script: Path, save: Callable[[Path], None], folder: Path) -> Weights:
    model, made = folder / "model", folder / "weights.gguf"
    with progress("Converting the model", 2, "step") as bar:
        save(model)
        bar.update(1)
        options = [script, model, "--outfile", made, "--outtype", "f32"]
        try:
            run_measured([sys.executable, "-P", "-c", _WITHOUT_VOCABULARY, *map(str, options)])
        except subprocess.CalledProcessError as error:
            said = error.stderr.strip().rpartition("\n")[2][-300:]
            raise InputError(
                f"{script} could not write the model ({said}). Use it where it lies in llama.cpp's "
                "source, beside the files that it needs, and update that."
            ) from None
        bar.update(1)
    shutil.rmtree(model)
    weights = read_weights(made, ())
    _check_graph(network, weights.architecture)
    return weights


def _computes(network: Any, graph: str) -> bool | None:
    """None if the graph cannot even be built here with the model's weights and positions."""
    config = network.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    if rope != "default" and (graph != "llama" or rope not in _RESCALED):
        return None
    names = (*_SIZES, *_GRAPHS[graph], "max_position_embeddings", "tie_word_embeddings")
    settings = {name: getattr(config, name) for name in names if hasattr(config, name)}
    own = dict(network.named_parameters()) | dict(network.named_buffers())
    ids = torch.arange(min(16, _context(config)), device=network.device)[None]
    try:
        unmarked = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
        plain = transformers.AutoConfig.for_model(graph, **settings, **unmarked)
        with torch.device("meta"):
            twin = transformers.AutoModelForCausalLM.from_config(plain).eval()
        if _shapes(twin) != _shapes(network):
            return None
        with torch.no_grad():
            theirs = torch.func.functional_call(twin, own, (ids,)).logits
        ours = _logits(network, ids)
    except Exception:  # a graph that does not fit may fail anywhere
        return None
    return bool((theirs - ours).abs().max() <= 1e-5 * ours.abs().max())


def _shapes(network: Any) -> dict[str, Any]:
    return {name: weight.shape for name, weight in network.named_parameters()}


def _context(config: Any) -> int:
    """Within its window, a model that slides one computes what any other does."""
    most = int(getattr(config, "max_position_embeddings", None) or 2048)
    return min(most, getattr(config, "sliding_window", None) or most)


def _add_weights(network: Any, graph: str, writer: Any) -> None:
    import gguf

    config = network.config
    heads, width = config.num_attention_heads, config.hidden_size
    writer.add_context_length(_context(config))
    writer.add_embedding_length(width)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(heads)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    if graph == "gpt2":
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
        if config.rope_parameters["rope_type"] in _RESCALED:
            plain = base ** -(torch.arange(0, size, 2) / size)
            writer.add_tensor(
                "rope_freqs.weight", (plain / network.model.rotary_emb.inv_freq.cpu()).numpy()
            )
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == graph)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    # A tied head is listed once, and llama.cpp then uses the embeddings.
    for name, parameter in network.named_parameters():
        weight = parameter.detach().cpu().float()
        if graph == "gpt2" and ".c_" in name and weight.ndim == 2:  # Conv1D stores its transpose
            weight = weight.T
        elif graph == "llama" and ("q_proj" in name or "k_proj" in name):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            weight = weight.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")), weight.contiguous().numpy()
        )
