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
from mutant_nb.errors import InputError
from mutant_nb.lm import ladder
from mutant_nb.lm.presets import LadderPreset, Preset, device
from mutant_nb.lm.weights import check_generation, weights_of
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest, to_json, write_file
from mutant_nb.runtime.progress import notebook_bar
from mutant_nb.runtime.text import refuse_pointer
from mutant_nb.tokenizer.assemble import gap_name, pack_ids, unpack_ids
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.control import STOPS, roles_in
from mutant_nb.tokenizer.export import AWKWARD, Exported, export
from mutant_nb.tokenizer.formats.config import CONFIGS, NETWORK, TEMPLATES
from mutant_nb.tokenizer.formats.gguf import Weights, check_rows
from mutant_nb.tokenizer.load import load, with_rows
from mutant_nb.tokenizer.save import json_table, saving, source_paths, write_model
from mutant_nb.tokenizer.segmenter import Added, Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer

DUMMY_TOKENS = 16  # rows that no text uses, for finding glitch tokens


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

    def __post_init__(self) -> None:
        # No text encodes to a control token, and Gemma 3 has one with no row.
        ids, special = self.tokenizer.vocab_size, self.tokenizer.special_tokens
        roles = roles_in(self.tokenizer.config).values()
        if not {n for t, n in special.items() if t not in roles} >= {*range(self._rows, ids)}:
            check_rows(self.name, ids, self._rows)

    @property
    def boundary(self) -> int:
        """The id that stands before each document, so that its first token is predicted too."""
        found = [n for n in _marker_ids(self.network.config).values() if n < self._rows]
        if not found:
            raise InputError(
                f"{self.name} has no bos_token_id or eos_token_id among its {self._rows:,} rows. "
                "Set one in config."
            )
        return found[0]

    @property
    def _rows(self) -> int:
        return int(self.network.get_input_embeddings().num_embeddings)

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
            _add_older_rope_keys(staging / "config.json")
            for for_any_model in (False, True):
                write_model(staging, backend, config, for_any_model)
                if _auto_tokenizer_agrees(staging, backend):
                    return
            raise InputError(
                f"{folder}: not written, since AutoTokenizer would give other ids beside a "
                f"{self.network.config.model_type} model. Save network and tokenizer in two "
                "folders."
            )

    def export(
        self,
        path: PathLike,
        *,
        text: Source | None = None,
        converter: PathLike | None = None,
        allow_inexact: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """Write the model in float32 for llama.cpp. It needs the extra `export`.

        A model that computes what Llama, Qwen2, Qwen3 or GPT-2 does needs nothing more, and any
        other needs llama.cpp's converter. If llama.cpp is installed, it encodes some test text, and
        its ids must be ours. So must the text that it generates.

        Args:
            path: A name that ends in `.gguf`.
            text: More text to check the engine's ids on, as `read_corpus` takes it.
            converter: llama.cpp's `convert_hf_to_gguf.py`, to write the weights with. If it is
                needed and not given, it is looked for on the PATH.
            allow_inexact: Write the file even if the engine gives other ids.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Returns:
            What the check found. Print it.

        Example:
            >>> print(mn.lm.load_model("distilbert/distilgpt2").export("model.gguf"))
        """
        backend, network = HuggingFaceBackend(copy_library(self.tokenizer)), self.network
        check_rows(self.name, len(backend.token_bytes), self._rows)

        def text_of(index: int) -> str:  # it may lie among the spare rows
            return str(backend.library.id_to_token(index) or gap_name(index))

        configs = network.config, network.generation_config
        stops = [text_of(n) for config in configs for n in _ids(config, "eos_token")]
        roles = {role: text_of(index) for role, index in _marker_ids(network.config).items()}
        config = roles | self.tokenizer.config | {STOPS: stops}
        target, made = Path(path).expanduser(), weights_of(network, self.save, converter)

        def weights(folder: Path) -> Weights:
            check = partial(check_generation, network, backend)
            return made(folder) if allow_inexact is True else replace(made(folder), check=check)

        return export(backend, config, self.name, target, text, allow_inexact, overwrite, weights)

    def __repr__(self) -> str:
        return f"<LanguageModel {self.name!r}: {self.network.num_parameters():,} parameters>"


ModelSource = LanguageModel | PathLike


def _ids(config: Any, role: str) -> list[int]:
    given = getattr(config, f"{role}_id", None)
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def _marker_ids(config: Any) -> dict[str, int]:
    """The ids of `bos_token` and `eos_token`, as far as the model has them."""
    return {role: ids[0] for role in ("bos_token", "eos_token") if (ids := _ids(config, role))}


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


def _auto_tokenizer_agrees(folder: Path, backend: HuggingFaceBackend) -> bool:
    texts = [*AWKWARD, *(lines[0][:500] for lines in starter_test_text().values())]
    try:
        auto = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        rows = auto(texts, add_special_tokens=False, verbose=False)["input_ids"]
    except Exception:  # each tokenizer class raises its own
        return False
    return bool(rows == backend.encode(texts, frozenset(backend.special_tokens)))
