"""`unigram_lm`: SentencePiece learns the pieces from our counts, `tokenizers` runs them."""

import re
from collections import Counter
from itertools import islice

import polars as pl

from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES, summed, totals
from mutant_nb.training.libraries import run_trainer
from mutant_nb.training.merges import Trained
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import Recipe

# SentencePiece drops or rewrites these, or its table format does.
_UNSAFE = re.compile("[\\s\0\u2581\u2585\ufeff]")
_PROGRESS = re.compile(r"EM sub_iter=\d+ size=(\d+)")
#: SentencePiece cannot store NUL, and does not cut `<0x41>` and `<unk>` after the `<` as we do.
NOT_PORTABLE = ["\0", "<0", "<u"]
_SEEDS_PER_TOKEN = 3


def train_unigram(mix: Mix, recipe: Recipe) -> Trained:
    pattern = recipe.rule.pattern
    counts = _cut_reserved(mix.counts(pattern), recipe)
    if recipe.portable:
        apart = pl.col("pretoken").str.replace_many(NOT_PORTABLE[1:], ["<\x000", "<\0u"])
        parts = counts.with_columns(apart.str.split("\0")).explode("pretoken")
        counts = summed(parts.filter(pl.col("pretoken") != ""))
    seen = true.counts(pattern) if recipe.min_count > 1 and (true := mix.as_seen()) else counts
    pieces = _frequent_pieces(counts, seen, recipe) if recipe.room else []
    if recipe.portable:  # it adds scores in 32 bits, which over a long text needs a coarser grid
        pieces = [(piece, round(score * 32) / 32) for piece, score in pieces]
    return unigram_model(pieces, pattern, recipe), {}


def unigram_model(
    pieces: list[tuple[str, float]], pattern: str, recipe: Recipe
) -> HuggingFaceBackend:
    saved = None if recipe.portable else pattern  # SentencePiece has no regex to cut at
    return HuggingFaceBackend(
        assemble.character_unigram(pieces, saved, recipe.normalizer, recipe.control_tokens)
    )


def _cut_reserved(counts: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
    """Cut where the saved tokenizer will, so that no learned piece spells a reserved one."""
    split = assemble.reserved_split(recipe.control_tokens).pre_tokenize_str
    suspect = pl.col("pretoken").str.contains_any(["<0x", *recipe.unlearned])
    parts = [(p, n) for text, n in counts.filter(suspect).iter_rows() for p, _ in split(text)]
    cut = pl.DataFrame(parts, schema=counts.schema, orient="row")
    return summed(pl.concat([counts.filter(~suspect), cut]))


def _frequent_pieces(
    counts: pl.DataFrame, seen: pl.DataFrame, recipe: Recipe
) -> list[tuple[str, float]]:
    """SentencePiece has no least count, so it learns more to make up for the pieces that go."""
    size = recipe.room
    while True:
        pieces = learned = _learn_pieces(counts, size)
        if recipe.min_count > 1:
            times = _occurrences([piece for piece, _ in learned], seen)
            # Unigram prices a character with no piece far above its one byte, so ASCII stays.
            pieces = [
                (piece, score)
                for piece, score in learned
                if times[piece] >= recipe.min_count or len(piece.encode()) == 1
            ]
        if len(pieces) >= recipe.room or len(learned) < size:
            best = set(sorted(pieces, key=lambda p: (len(p[0]) > 1, -p[1]))[: recipe.room])
            return [piece for piece in pieces if piece in best]
        size += max(2 * (recipe.room - len(pieces)), size // 50)


def _occurrences(pieces: list[str], counts: pl.DataFrame) -> Counter[str]:
    """By Polars, so that a small job compiles nothing."""
    found = pl.col("pretoken").str.extract_many(
        pl.lit(pl.Series(pieces)).implode(), overlapping=True
    )
    parts = (
        totals(rows.with_columns(found).explode("pretoken")) for rows in counts.iter_slices(200_000)
    )
    return Counter(dict(totals(pl.concat(parts)).rows()))


def _learn_pieces(counts: pl.DataFrame, room: int) -> list[tuple[str, float]]:
    characters = summed(
        counts.with_columns(pl.col("pretoken").str.extract_all("(?s).")).explode("pretoken")
    ).sort("count", descending=True, maintain_order=True)
    present = set(characters["pretoken"])
    unsafe = sorted(filter(_UNSAFE.match, present))
    free = (char for char in map(chr, range(0xF0000, 0x110000)) if char not in present)
    escapes = dict(zip(unsafe, islice(free, len(unsafe)), strict=True))
    # SentencePiece keeps every character it sees. Where they would fill over half the
    # vocabulary, the rarest are left to byte fallback: they part pre-tokens, as they will in use.
    rare = characters["pretoken"].slice(max(1, room // 2)).to_list()
    words = pl.col("pretoken").str.replace_many(escapes | dict.fromkeys(rare, "\n"))
    table = summed(counts.with_columns(words.str.split("\n")).explode("pretoken"))

    seeds = _SEEDS_PER_TOKEN * room
    options = {
        "vocab_size": room + 1,  # its own <unk>
        "seed_sentencepiece_size": seeds,
        "shrinking_factor": 0.75,
        "hard_vocab_limit": False,
        "character_coverage": 1.0,
        "max_sentence_length": 4 * MAX_PRETOKEN_BYTES,
        "normalization_rule_name": "identity",
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "split_by_whitespace": False,
        "split_by_unicode_script": False,
        "split_by_number": False,
        "bos_id": -1,
        "eos_id": -1,
        "num_threads": 1,  # only one thread repeats exactly
    }

    def pruned(line: str) -> int | None:
        return seeds - int(found[1]) if (found := _PROGRESS.search(line)) else None

    job = {"kind": "unigram", "options": options}
    table = table.filter(pl.col("pretoken") != "")
    learned = run_trainer(job, table, "Pruning pieces", seeds - room, pruned)
    restore = str.maketrans({escape: char for char, escape in escapes.items()})
    # On a grid of 2**-10, sums are exact, so every library finds the same best path.
    return [(piece.translate(restore), round(score * 1024) / 1024) for piece, score in learned]
