"""The Tokenizer type."""

import json
import operator
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import batches, total_bytes
from mutant_nb.corpus.read import Source
from mutant_nb.errors import ArgumentError, InputError, suggestion
from mutant_nb.runtime.calls import public, survives_fork
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.runtime.parallel import in_order, polars_would_hang
from mutant_nb.runtime.text import SURROGATE
from mutant_nb.tokenizer import control
from mutant_nb.tokenizer.assemble import unpack_ids
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.export import Exported, engines, export
from mutant_nb.tokenizer.formats.gguf import Weights, vocabulary_of
from mutant_nb.tokenizer.formats.gguf_reading import read_weights
from mutant_nb.tokenizer.save import saving, write_model
from mutant_nb.tokenizer.segmenter import BULK_BYTES, Backend, Segmenter

if TYPE_CHECKING:
    from mutant_nb.tokenizer.sampling import Sampler

_ADDED = re.compile(rb'(?<="added_tokens":)\[.*?\](?=,"normalizer")')


@public
class Tokenizer:
    """Turns text into ids and back. Make one with `train` or `load`.

    Attributes:
        name: Its name in results.
        recipe: How it was trained, as in `recipe.json`. It is empty if it was trained elsewhere.
        config: The roles of its control tokens and its chat template.

    Example:
        >>> tokenizer = mn.load("mutant-indic-plus")
        >>> tokenizer.decode(tokenizer.encode("भारत"))
        'भारत'
    """

    def __init__(
        self,
        backend: Segmenter,
        name: str,
        recipe: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        check_tokenizer_name(name)
        #: What cuts the text. It is for this package's own use, and may change.
        self.segmenter = backend
        self.name = name
        self.recipe = dict(recipe or {})
        planned = control.planned(self.recipe.get("settings", {}))[1]
        self.config = dict(config or planned)
        if not self.recipe and not control.roles_in(self.config):
            self.config |= control.implied_roles(self.special_tokens)

    def __getstate__(self) -> dict[str, Any]:
        """Without what use has cached: `datasets` finds its files by a hash of the pickle."""
        cached = {key for key, kind in vars(Tokenizer).items() if isinstance(kind, cached_property)}
        return {key: value for key, value in vars(self).items() if key not in cached}

    @property
    def _model(self) -> Backend:
        if not isinstance(self.segmenter, Backend):
            raise InputError(f"{self.name} has no vocabulary, so no ids. Use tokens(text).")
        return self.segmenter

    @property
    def vocab_size(self) -> int:
        """The number of ids; 0 for a function or for entropy patches, which have none."""
        return self.segmenter.vocab_size if isinstance(self.segmenter, Backend) else 0

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model, whatever its name."""
        files = self.segmenter.files()
        # The first release did not list a recipe's special tokens as added ones.
        own = control.listed(self.recipe.get("settings", {}).get("special_tokens", ()))
        if own and (found := _ADDED.search(stored := files.get("tokenizer.json", b""))):
            others = [token for token in json.loads(found[0]) if token["content"] not in own]
            listed = json.dumps(others, ensure_ascii=False, separators=(",", ":")).encode()
            files["tokenizer.json"] = stored[: found.start()] + listed + stored[found.end() :]
        return digest(*files.values())

    @property
    def special_tokens(self) -> dict[str, int]:
        """The id of each control token."""
        return dict(self.segmenter.special_tokens) if isinstance(self.segmenter, Backend) else {}

    @cached_property
    def id_map(self) -> dict[int, int]:
        """If `prune` made it, its id for each id of the base that stayed."""
        return {old: new for new, old in enumerate(unpack_ids(self.recipe.get("kept", "")))}

    @cached_property
    def vocabulary(self) -> pl.DataFrame:
        """A row for each `id`: the `bytes` that it spells, and whether it is `special`.

        Markers such as `Ġ` and `▁` are spaces here, and the unknown token spells nothing.
        """
        spelled = pl.Series("bytes", self._model.token_bytes, pl.Binary)
        ids = np.arange(len(spelled), dtype=np.int64)
        special = np.isin(ids, self._model.control_ids)
        return pl.DataFrame({"id": ids, "bytes": spelled, "special": special})

    @cached_property
    @public
    def engines(self) -> pl.DataFrame:
        """A row for each `engine`: whether it `runs` this tokenizer with our ids, and `why_not`.

        `tokenizers` and `transformers` open what `save` writes, and the others what `export` does.
        """
        return engines(self.segmenter)

    @survives_fork
    def encode(self, text: str, allowed_special: str | Iterable[str] = ()) -> list[int]:
        """The ids of a text, as a list. No control token is added.

        Args:
            text: A string.
            allowed_special: The control tokens whose text should become their id, or "all". The
                text of any other is ordinary text.

        Example:
            >>> bpe = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
            >>> bpe.encode("aaab")
            [258]
        """
        known = self._model.special_tokens
        if isinstance(allowed_special, str):
            allowed_special = known if allowed_special == "all" else [allowed_special]
        elif not isinstance(allowed_special, Iterable):
            raise InputError(f"allowed_special must be 'all' or a set; got {allowed_special!r}.")
        for token in (allowed := frozenset(allowed_special)) - known.keys():
            hint = suggestion(str(token), known) if known else f"{self.name} has none."
            raise InputError(f"Unknown special token {token!r}. {hint}")
        return self._model.encode([_checked(text)], allowed)[0]

    @survives_fork
    def encode_batch(self, texts: Iterable[str]) -> pl.Series:
        """Encode many texts on all cores. It gives a Polars Series with a list of ids for each.

        Args:
            texts: A list or a Series of strings.

        Example:
            >>> bpe = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
            >>> bpe.encode_batch(["aaab", "aa"]).to_list()
            [[258], [256]]
        """
        series = _checked_all(texts)
        if polars_would_hang():  # it can still be handed finished rows
            encoded = map(partial(pl.Series, dtype=pl.Int64), self._model.encode(series.to_list()))
            return pl.Series("ids", list(encoded), pl.List(pl.Int64))
        bulk = total_bytes(series) >= BULK_BYTES
        encode = self._model.encode_in_bulk if bulk else self._model.encode_flat
        parts = [pl.Series("ids", [], pl.List(pl.Int64))]
        for ids, lengths in in_order(encode, batches(series), local=True):
            bounds = pl.DataFrame({"start": np.cumsum(lengths) - lengths, "length": lengths})
            rows = pl.lit(pl.Series("ids", ids)).implode().list.slice("start", "length")
            parts.append(bounds.select(rows).to_series())
        return pl.concat(parts)

    @survives_fork
    def decode(self, ids: Iterable[int]) -> str:
        """The text that some ids spell.

        Args:
            ids: Ids of this tokenizer.

        Example:
            >>> bpe = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
            >>> bpe.decode([258, 256])
            'aaabaa'
        """
        try:
            ids = list(map(operator.index, ids))
        except TypeError:
            raise ArgumentError("decode takes the ids of one text, as a list of numbers.") from None
        size = len(self._model.token_bytes)
        if ids and (min(ids) < 0 or max(ids) >= size):
            raise InputError(
                f"{self.name} has ids 0 to {size - 1}; got {min(ids)} to {max(ids)}. "
                "Decode with the tokenizer that encoded them."
            )
        return self._model.decode([ids])[0]

    @survives_fork
    def tokens(self, text: str) -> list[bytes]:
        """The bytes that each token of a text spells. An unknown token spells `b""`.

        Args:
            text: A string.

        Example:
            >>> bpe = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
            >>> bpe.tokens("aaabd")
            [b'aaab', b'd']
        """
        return self.segmenter.spell(_checked(text))

    @survives_fork
    def sample(
        self,
        text: str | Iterable[str],
        *,
        seed: int = 0,
        dropout: float | None = None,
        alpha: float | None = None,
        k_best: int | None = None,
    ) -> list[Any]:
        """A random encoding, for the text that a model trains on.

        Args:
            text: A string, or a list of them.
            seed: The same seed gives the same ids, so vary it between calls.
            dropout: For a byte-level BPE, the chance of skipping each merge. The default is 0.1.
            alpha: For Unigram, a path is drawn in proportion to its probability to this power. The
                default is 1.
            k_best: For Unigram, draw only among so many of each pre-token's best paths.

        Returns:
            A list of ids, or one such list for each text.

        Example:
            >>> bpe = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
            >>> bpe.decode(bpe.sample("aaab", dropout=0.5, seed=1))
            'aaab'
        """
        rows = self._sampler.sample(_checked_all(text).to_list(), seed, dropout, alpha, k_best)
        return rows[0] if isinstance(text, str) else rows

    @cached_property
    def _sampler(self) -> "Sampler":
        from mutant_nb.tokenizer.sampling import Sampler

        if not isinstance(self._model, HuggingFaceBackend):
            raise InputError(f"Cannot sample from {self.name}. It needs a tokenizer.json.")
        return Sampler(self._model)

    @survives_fork
    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that `load`, `tokenizers` and `transformers` all open.

        Args:
            folder: The folder to write. A tokenizer that `save` wrote there is replaced.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Example:
            >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
            >>> ours.save("ours/")
        """
        with saving(
            Path(folder).expanduser(), {"name": self.name, **self.recipe}, overwrite
        ) as staging:
            write_model(staging, self.segmenter, self.config)

    def export(
        self,
        path: PathLike,
        *,
        text: Source | None = None,
        weights: PathLike | None = None,
        allow_inexact: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """Write a file for another engine. It needs the extra `export`.

        `engines` says which of them can run this tokenizer. If the engine is installed, it also
        encodes some test text, and its ids must be ours.

        Args:
            path: A name that ends in `.gguf` for llama.cpp, `.tiktoken` for tiktoken, or `.model`
                for SentencePiece.
            text: More text to check the engine's ids on, as `read_corpus` takes it.
            weights: The GGUF file of a model that was trained with this tokenizer. The result is a
                copy of it with this vocabulary and chat template.
            allow_inexact: Write the file even if the engine gives other ids.
            overwrite: Also replace files that mutant-nb did not write, or that have changed.

        Returns:
            What the check found. Print it.

        Example:
            >>> ours = mn.train("sample/train", vocab_size=8_192)
            >>> print(ours.export("ours.gguf"))
        """
        job = self._model, self.config, self.name, Path(path).expanduser(), text
        if weights is None:
            return export(*job, allow_inexact, overwrite)

        def copied(_: Path) -> Weights:
            tokens = vocabulary_of(self._model).tokens
            return read_weights(Path(weights).expanduser(), tokens, allow_inexact is True)

        return export(*job, allow_inexact, overwrite, copied, [weights])

    def __repr__(self) -> str:
        size = f"{self.vocab_size:,} tokens" if self.vocab_size else "no vocabulary"
        return f"<Tokenizer {self.name!r}: {size}>"

    def _repr_html_(self) -> str:
        title = f'<div class="tex2jax_ignore mathjax_ignore">{escape(repr(self)[1:-1])}</div>'
        return title + self.engines._repr_html_()


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"Give the text as a string, not as {type(text).__name__}.")
    if not text.isascii() and SURROGATE.search(text):
        raise InputError("The text holds a lone surrogate, which is no character. Remove it.")
    return text


def _checked_all(texts: Iterable[str]) -> pl.Series:
    if isinstance(texts, pl.Series) and texts.dtype == pl.String and not texts.has_nulls():
        return texts
    given = [texts] if isinstance(texts, str) else texts
    return pl.Series(list(map(_checked, given)), dtype=pl.String)


def name_of(tokenizer: Any) -> str:
    """A tokenizer stands for its name in a results table."""
    return tokenizer.name if isinstance(tokenizer, Tokenizer) else str(tokenizer)


def check_tokenizer_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A tokenizer's name must be text that is not blank; got {name!r}.")
