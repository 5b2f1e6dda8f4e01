"""`audit`: what a tokenizer's vocabulary is spent on."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import streamed
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.corpus.shards import total_bytes
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backend import BYTE_PIECE, Backend
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.load import load

_NEVER_IN_UTF8 = re.compile(rb"[\xc0\xc1\xf5-\xff]")
# A pre-tokenizer may cut a token that stands alone, yet keep it whole beside one of these.
_CONTEXTS = [
    ("", ""),
    ("a", ""),
    ("", "a"),
    (".", ""),
    ("", "\n"),
    ("A", "a"),
    ("1", ""),
    ("", " a"),
]


@dataclass(frozen=True)
class Audit:
    #: A row for each id.
    tokens: pl.DataFrame

    @property
    def scripts(self) -> pl.DataFrame:
        """Each script's share of the tokens that have letters."""
        lettered = self.tokens.drop_nulls("script")
        table = lettered.group_by("script").agg(
            pl.len().cast(pl.Int64).alias("tokens"), pl.col(pl.Boolean).sum().cast(pl.Int64)
        )
        share = pl.col("tokens") / pl.col("tokens").sum()
        table = table.insert_column(2, share.alias("share"))
        return table.sort("tokens", "script", descending=[True, False])

    @property
    def summary(self) -> pl.DataFrame:
        """How many tokens are of each kind, and their share of the vocabulary."""
        kinds = self.tokens.select(pl.col(pl.Boolean).sum().cast(pl.Int64))
        table = kinds.unpivot(variable_name="kind", value_name="tokens")
        return table.with_columns(share=pl.col("tokens") / self.tokens.height)


def audit(tokenizer: object, corpus: Source | None = None) -> Audit:
    """Classify every token. With a corpus, also count its uses there and mark the `unused`."""
    loaded = load(tokenizer)
    spelled = loaded.vocabulary["bytes"].to_list()
    backend = cast(Backend, loaded.segmenter)  # anything else has no vocabulary
    whole = pl.Series([token.decode(errors="ignore") for token in spelled])
    table = pl.DataFrame(
        {
            "id": range(len(spelled)),
            "token": [token.decode(errors="backslashreplace") for token in spelled],
            "bytes": list(map(len, spelled)),
            "script": main_scripts(whole),
            "multi_word": whole.str.contains(r"\S\s+\S"),
        }
    ).with_columns(
        partial=whole.str.len_bytes() != pl.col("bytes"), unreachable=_unreachable(backend)
    )
    if corpus is None:
        return Audit(table)
    check_sizes(corpus := as_corpus(corpus))
    counts = np.zeros(len(spelled), np.int64)
    with progress("Counting tokens", corpus.size, "B") as bar:
        for batch in streamed(corpus):
            counts += np.bincount(backend.encode_flat(batch)[0], minlength=len(counts))
            bar.update(total_bytes(batch))
    unused = pl.Series(counts == 0)
    return Audit(table.with_columns(pl.col("unreachable") & unused, count=counts, unused=unused))


def _unreachable(backend: Backend) -> pl.Series:
    """No text encodes to a token that the model, normaliser or pre-tokenizer takes apart."""
    if isinstance(backend, HuggingFaceBackend):
        reachable = _reachable_in(backend)
    else:  # SentencePiece shows no model without its text, so try the token in a few contexts
        texts = [token.decode(errors="ignore") for token in backend.token_bytes]
        found = {
            i
            for a, b in _CONTEXTS
            for row in backend.encode([a + t + b for t in texts])
            for i in row
        }
        found |= {index for index, token in enumerate(backend.token_bytes) if len(token) < 2}
        reachable = found.__contains__
    return pl.Series(
        bool(_NEVER_IN_UTF8.search(token)) or not (index == backend.unknown_id or reachable(index))
        for index, token in enumerate(backend.token_bytes)
    )


def _reachable_in(backend: HuggingFaceBackend) -> Callable[[int], bool]:
    library = backend.library
    added = library.get_added_tokens_decoder()
    inner = getattr(library.model, "continuing_subword_prefix", None) or ""
    last = getattr(library.model, "end_of_word_suffix", None) or ""
    greedy = isinstance(library.model, tokenizers.models.WordPiece)

    def reachable(index: int) -> bool:
        piece, token = library.id_to_token(index), backend.token_bytes[index]
        if piece is None or index in added:
            return piece is not None and not added[index].special
        if BYTE_PIECE.fullmatch(piece) and len(token) == 1:  # unless the character has its own
            return token[0] >= 0x80 or library.token_to_id(token.decode()) is None
        if not (greedy or inner or last) and [t.id for t in library.model.tokenize(piece)] != [
            index
        ]:
            return False
        if (text := token.decode(errors="ignore")).encode() != token:
            return True
        piece = piece.removeprefix(inner).removesuffix(last)
        cuts = (backend.pretokens(before + text + after) for before, after in _CONTEXTS)
        return any(piece in pretoken for pretokens in cuts for pretoken in pretokens)

    return reachable
