"""The Tokenizer type, and the folder that it is saved as."""

import operator
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from mutant_nb.corpus.decoding import SURROGATE
from mutant_nb.errors import SettingError, TokenizerError
from mutant_nb.storage import PathLike, digest, to_json, write_files
from mutant_nb.tokenizer.backend import Backend, Segmenter
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend

if TYPE_CHECKING:
    from mutant_nb.tokenizer.sampling import Sampler

FORMAT_VERSION = 1

_ROLES = {
    "bos_token": ("<|begin_of_text|>", "<s>", "<bos>", "<|bos|>", "[BOS]"),
    "eos_token": ("<|end_of_text|>", "<|endoftext|>", "</s>", "<eos>", "<|eos|>", "[EOS]"),
    "pad_token": ("<|pad|>", "<pad>", "[PAD]"),
}


class Tokenizer:
    """Turns text into ids and back. Make one with `train` or `load`."""

    def __init__(
        self, backend: Segmenter, name: str, recipe: Mapping[str, Any] | None = None
    ) -> None:
        check_tokenizer_name(name)
        self._backend = backend
        self.name = name
        #: How it was trained, as in `recipe.json`; empty if it was trained elsewhere.
        self.recipe = dict(recipe or {})

    @property
    def _model(self) -> Backend:
        if not isinstance(self._backend, Backend):
            raise TokenizerError(f"{self.name} has no vocabulary, so no ids. Use tokens(text).")
        return self._backend

    @property
    def vocab_size(self) -> int:
        """The number of ids; 0 for entropy patches, which have none."""
        return self._backend.vocab_size if isinstance(self._backend, Backend) else 0

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model, whatever its name."""
        return digest(*self._backend.files().values())

    def encode(self, text: str) -> list[int]:
        """The ids of `text`. No special token is added, and none is recognised."""
        return self._model.encode([_checked(text)])[0]

    def decode(self, ids: Iterable[int]) -> str:
        ids = list(map(operator.index, ids))
        size = len(self._model.token_bytes)
        if ids and (min(ids) < 0 or max(ids) >= size):
            raise TokenizerError(
                f"{self.name} has ids 0 to {size - 1}; got {min(ids)} to {max(ids)}. "
                "Decode with the tokenizer that encoded them."
            )
        return self._model.decode([ids])[0]

    def tokens(self, text: str) -> list[bytes]:
        """What each token of `text` spells: `▁` and `Ġ` as a space, an unknown token as `b""`."""
        return self._backend.spell(_checked(text))

    def sample(
        self,
        text: str | Iterable[str],
        *,
        seed: int = 0,
        dropout: float | None = None,
        alpha: float | None = None,
        k_best: int | None = None,
    ) -> list[Any]:
        """A random encoding of a text, or one for each of several. A seed always gives the same.

        BPE skips each merge with probability `dropout` (0.1). Unigram draws a path in proportion
        to its probability to the power `alpha` (1), from all paths or from the `k_best`.
        """
        texts = [text] if isinstance(text, str) else list(text)
        series = pl.Series(list(map(_checked, texts)), dtype=pl.String)
        rows = self._sampler.sample(series, seed, dropout, alpha, k_best)
        return rows[0] if isinstance(text, str) else rows

    @cached_property
    def _sampler(self) -> "Sampler":
        from mutant_nb.tokenizer.sampling import Sampler

        if not isinstance(self._model, HuggingFaceBackend):
            raise TokenizerError(f"Cannot sample from {self.name}. Load its tokenizer.json.")
        return Sampler(self._model)

    def save(self, folder: PathLike) -> None:
        """Write a folder that `load`, `tokenizers` and `transformers` all open."""
        folder = Path(folder).expanduser()
        check_folder(folder)
        recipe = {"format_version": FORMAT_VERSION, "name": self.name} | self.recipe
        files: dict[str, str | bytes] = {**self._backend.files(), "recipe.json": to_json(recipe)}
        if "tokenizer.json" in files:
            files["tokenizer_config.json"] = to_json(self._transformers_config())
        elif (folder / "tokenizer.json").exists():
            raise TokenizerError(
                f"{folder}: holds a tokenizer.json, which would hide this model. "
                "Save to another folder."
            )
        write_files({folder / name: content for name, content in files.items()})

    def _transformers_config(self) -> dict[str, object]:
        special = self.recipe.get("settings", {}).get("special_tokens", [])
        roles = {role: t for role, usual in _ROLES.items() for t in special if t in usual}
        return {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "split_special_tokens": True,
            "clean_up_tokenization_spaces": False,
            **roles,
            "additional_special_tokens": [t for t in special if t not in roles.values()],
        }

    def __repr__(self) -> str:
        size = f"{self.vocab_size:,} tokens" if self.vocab_size else "no vocabulary"
        return f"<Tokenizer {self.name!r}: {size}>"


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TokenizerError(f"Give the text as a string, not as {type(text).__name__}.")
    if not text.isascii() and SURROGATE.search(text):
        raise TokenizerError("The text holds a lone surrogate, which is no character. Remove it.")
    return text


def check_tokenizer_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"A tokenizer's name must be text that is not blank; got {name!r}.")


def check_folder(folder: Path) -> None:
    """Refuse an output folder that a file is in the way of."""
    for path in (folder, *folder.parents):
        if path.is_file():
            raise SettingError(f"{path}: a file, where a folder is needed. Choose another path.")
