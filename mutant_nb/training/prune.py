"""`prune` removes the tokens that a text least needs: from a BPE, its leaves (arXiv 2512.03989)."""

import heapq
from collections import Counter
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from mutant_nb.corpus.corpus import Chunk, batches, chunks
from mutant_nb.corpus.read import Source
from mutant_nb.corpus.starter import usual_characters
from mutant_nb.errors import InputError
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.assemble import (
    BYTE_PIECES,
    code_points,
    gap_name,
    pack_ids,
    spans_words,
    to_symbols,
)
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.load import load
from mutant_nb.tokenizer.parsed import Unigram, as_character_unigram
from mutant_nb.tokenizer.segmenter import BULK_BYTES, SPACE_MARKER, Backend, Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training import whole_tokens
from mutant_nb.training.base import Base, adapt, byte_ids, checked_size, open_base
from mutant_nb.training.mix import Mix, Trained
from mutant_nb.training.recipe import Recipe, default_recipe
from mutant_nb.training.train import Trainer


@public
def prune(
    base: object,
    corpus: Source,
    vocab_size: int,
    *,
    name: str | None = None,
    executor: Executor | None = None,
    **settings: Any,
) -> Tokenizer:
    """Remove the tokens that a text needs least. The result still encodes any text.

    Args:
        base: The tokenizer to start from, as `load` takes it. It must be one that was trained here,
            a byte-level BPE, or a BPE with byte fallback.
        corpus: The text to keep tokens for, as `read_corpus` takes it.
        vocab_size: The number of tokens to keep, with the bytes and added tokens, which always
            stay.
        name: The name of the result.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        settings: `languages`, `curate`, `mix`, `temperature`, `dev` and `memory_gb`, as in `train`.

    Returns:
        A `Tokenizer`, whose `id_map` gives the new id of each old one that stayed.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> mn.prune(ours, "sample/train/hi.txt", vocab_size=500).vocab_size
        500
    """
    size, source = checked_size("vocab_size", vocab_size), load(base)
    trainer: Trainer
    if unigram := as_character_unigram(source.segmenter):
        most, least = len(unigram.tokens), len(unigram.tokens) - len(unigram.pieces)
        config, trainer = source.config, partial(_prune_unigram, unigram, size - least)
    else:
        opened = open_base(source)
        real = [n for n, token in enumerate(opened.tokens) if token != gap_name(n)]
        most, least = len(real), len(fixed := _fixed(opened))
        config, trainer = opened.config, partial(_prune_bpe, opened, real, fixed, size)
    if not least <= size <= most:
        raise InputError(
            f"{source.name} has {most:,} tokens, and {least:,} of them are bytes "
            f"or added tokens, which stay. Give a vocab_size between those; got {size:,}."
        )
    name = f"{source.name} pruned to {size}" if name is None else name
    own = {"algorithm": "prune", "vocab_size": size}
    return adapt(source, config, corpus, trainer, name, own, settings, executor)


def _prune_unigram(base: Unigram, size: int, mix: Mix, _: Recipe) -> Trained:
    """The last step of `fewest_tokens`, on this text. The pieces that stay keep their scores."""
    from mutant_nb.training import fewest_tokens, occurrences  # loads Numba

    normalizer = [*base.normalizers, "none"][0].lower()
    ids = {base.pieces[n]: n for n in sorted(base.pieces, key=lambda n: -base.scores[n])}
    recipe = replace(default_recipe(), normalizer=normalizer)
    pattern = recipe.rule.sentences if spans_words(list(ids)) else recipe.rule.pattern
    wanted = fewest_tokens.wanted_pieces(usual_characters(mix.sizes, size), normalizer)
    text, sampled = mix.for_stage_2(recipe.trainer_version)
    documents = occurrences.read_documents(text, pattern, normalizer)
    lattices = fewest_tokens.lattices_of(documents, list(ids))
    pieces = compress(
        ids, fewest_tokens.keep_best(list(ids), size, documents, lattices, recipe, wanted)
    )
    kept = sorted({*range(len(base.tokens))} - {*ids.values()} | {ids[piece] for piece in pieces})
    model = HuggingFaceBackend(base.with_only(kept).to_library())
    return Trained(model, {"kept": pack_ids(kept)}, sampled)


def _whole(base: Base) -> set[str]:
    plain = (text for text, index in base.added_ids.items() if not base.added[index])
    return whole_tokens.among(plain) if base.byte_level else set()


def _fixed(base: Base) -> set[int]:
    if base.byte_level:
        symbols = [token for token in base.tokens if len(token) == 1]
    else:  # in bytes, the marker would no longer decode to a space
        symbols = [
            *(base.tokens[n] for n in byte_ids(base.vocabulary) if n is not None),
            SPACE_MARKER,
        ]
    kept = {*symbols, *base.added_ids.keys() - _whole(base), base.settings["model"]["unk_token"]}
    return {base.vocabulary[token] for token in kept if token in base.vocabulary}


def _prune_bpe(
    base: Base, real: list[int], fixed: set[int], size: int, mix: Mix, _: Recipe
) -> Trained:
    uses, parts = _uses(base, mix).tolist(), _parts(base)
    kept = set(real) | fixed
    built_on = Counter(part for index in kept - fixed for part in parts[index])

    def entry(index: int) -> tuple[float, int]:
        """The tokens that losing it would add. Of equals, the base learned the rarer one later."""
        return uses[index] * max(len(parts[index]) - 1, 1), -index

    leaves = sorted(entry(index) for index in kept - fixed if not built_on[index])
    while len(kept) > size:
        kept.remove(index := -heapq.heappop(leaves)[1])
        for part in parts[index]:
            uses[part] += uses[index]
            built_on[part] -= 1
            if not built_on[part] and part not in fixed:
                heapq.heappush(leaves, entry(part))
    order = sorted(kept)
    return Trained(base.with_only(order).backend(), {"kept": pack_ids(order)})


def _parts(base: Base) -> list[list[int]]:
    """What each token is made from. A rank file lists many merges for it, but only one fires."""
    whole = _whole(base)
    points, ends = code_points([to_symbols(t.encode()) if t in whole else t for t in base.tokens])
    ids, lengths = base.merged(points.copy(), ends, least=2)
    parts = [row[row < len(base.tokens)].tolist() for row in np.split(ids, lengths.cumsum()[:-1])]
    for index, token in enumerate(base.tokens) if not base.byte_level else ():
        if len(token) == 1:
            pieces = (BYTE_PIECES[byte] for byte in token.encode())
            parts[index] = [base.vocabulary[piece] for piece in pieces if piece in base.vocabulary]
    return parts


def _uses(base: Base, mix: Mix) -> np.ndarray:
    text, uses = mix.corpus, np.zeros(len(base.tokens))
    count = partial(_count, base.backend(), len(uses), text.size >= BULK_BYTES)
    counted = in_order(count, (chunk for _, chunk in chunks(text)))
    with progress("Counting tokens", text.size, "B") as bar:
        for (language, chunk), counts in zip(chunks(text), counted, strict=True):
            uses += mix.by_language.get(language, 1) * counts
            bar.update(chunk.size)
    return uses


def _count(backend: Backend, size: int, in_bulk: bool, chunk: Chunk) -> Integers:
    encode, counts = backend.encode_in_bulk if in_bulk else backend.encode_flat, np.zeros(size, int)
    for batch in batches(chunk.texts()):
        counts += np.bincount(encode(batch)[0], minlength=size)
    return counts
