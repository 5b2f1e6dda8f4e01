"""`mutant_plus`: learn too many tokens, keep those that save most, encode in the fewest."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import batches, total_bytes
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.progress import progress
from mutant_nb.tokenizer import stock
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.tokenizer.trie import build_trie, code_points
from mutant_nb.training import paths
from mutant_nb.training.bpe import Grower
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES, splitter
from mutant_nb.training.merges import Merges
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import Recipe

Shard = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # as `paths.savings` takes them


def train_pruned(mix: Mix, recipe: Recipe) -> tuple[tokenizers.Tokenizer, dict[str, Any]]:
    pattern = PRETOKENIZERS[recipe.pretokenizer].sentences
    shards = list(read_shards(mix, pattern))
    found = candidates(mix, recipe, shards)
    pieces = prune(found, shards, recipe.room, recipe.values["rounds"], recipe.values["burst"])
    # With equal scores, Unigram's likeliest path is the one with the fewest tokens.
    scored = [(piece, -1.0) for piece in pieces]
    model = stock.character_unigram(scored, pattern, recipe.normalizer, recipe.special_tokens)
    return model, {"candidates": len(found)}


def read_shards(mix: Mix, pattern: str) -> Iterator[Shard]:
    """The text's pre-tokens in order, since pruning must know which share a document."""
    split = splitter(pattern, mix.normalizer)
    with progress("Reading sentences", sum(mix.sizes.values()), "B") as bar:
        for language in mix.sizes:
            for batch in batches(mix.corpus.texts(language)):
                rows = pl.DataFrame({"text": list(map(split, batch))}).with_row_index("document")
                parts = pl.col("text").str.extract_all(f"(?s).{{1,{MAX_PRETOKEN_BYTES}}}")
                rows = rows.explode("text").drop_nulls()
                if (rows["text"].str.len_chars() > MAX_PRETOKEN_BYTES).any():
                    rows = rows.with_columns(parts).explode("text")
                weights = np.full(rows.height, mix.by_language.get(language, 1.0))
                if mix.by_script:
                    scripts = main_scripts(rows["text"])
                    weights *= scripts.replace_strict(mix.by_script, default=1.0).to_numpy()
                yield (*code_points(rows["text"]), rows["document"].cast(int).to_numpy(), weights)
                bar.update(total_bytes(batch))


def candidates(mix: Mix, recipe: Recipe, shards: list[Shard]) -> list[str]:
    """Every character, then both stages' tokens that are whole characters, oldest first."""
    rule, grower, merges = PRETOKENIZERS[recipe.pretokenizer], Grower(recipe), Merges()
    for pattern, setting in ((rule.pattern, "subwords"), (rule.sentences, "superwords")):
        size = len(merges.tokens) + round(recipe.values[setting] * recipe.vocab_size)
        merges = grower.grow(
            merges, merges.encode(mix.counts(pattern)), size, f"Learning {setting}"
        )
    points = np.unique(np.concatenate([np.flatnonzero(np.bincount(shard[0])) for shard in shards]))
    whole = [text for t in merges.tokens if (text := t.decode(errors="ignore")).encode() == t]
    # Text that spells a reserved piece is cut when it is encoded, so no token may hold it.
    reserved = ["<0x", *recipe.reserved]
    found = pl.Series([*map(chr, points), *whole]).unique(maintain_order=True)
    unseen = (found.str.len_bytes() == 1) & ~found.is_in(list(map(chr, points)))
    return found.filter(~found.str.contains_any(reserved) & ~unseen).to_list()


def prune(
    pieces: list[str], shards: list[Shard], size: int, rounds: int, burst: float
) -> list[str]:
    """Drop the pieces that save least, a few at a time: each loss changes what the rest save."""
    trie, alive = build_trie(pieces), np.ones(len(pieces), bool)
    # Unigram prices a character with no piece far above its one byte, so ASCII always stays.
    essential = np.array([len(piece.encode()) == 1 for piece in pieces])
    if len(pieces) <= size:
        return pieces
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Pruning", rounds, "round") as bar:
        for done in range(1, rounds + 1):
            measure = partial(_savings, trie=trie, alive=alive, burst=burst)
            saved = sum(pool.map(measure, shards), np.zeros(len(pieces)))
            saved = np.where(alive, np.where(essential, np.inf, saved), -1)
            # The steps shrink toward the end, where the close calls are.
            keep = size + round((len(pieces) - size) * (1 - done / rounds) ** 2)
            alive = np.zeros(len(pieces), bool)
            alive[np.argsort(-saved.round(6), kind="stable")[:keep]] = True
            bar.update()
    return [piece for piece, kept in zip(pieces, alive, strict=True) if kept]


def _savings(shard: Shard, trie: np.ndarray, alive: np.ndarray, burst: float) -> np.ndarray:
    return paths.savings(*shard, trie, alive, burst)
