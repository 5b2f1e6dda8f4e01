"""BPE in one stage, or in two: subwords, then tokens that may span words."""

import re
from collections.abc import Callable

import polars as pl
import tokenizers

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.training import rust_bpe
from mutant_nb.training.counts import count_pretokens
from mutant_nb.training.merges import Merges
from mutant_nb.training.recipe import Recipe

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone takes these four controls for whitespace


def train_bpe(corpus: Corpus, recipe: Recipe) -> tuple[tokenizers.Tokenizer, dict[str, int]]:
    """The tokenizer, and facts about its training for `recipe.json`."""
    pretokenizer = PRETOKENIZERS[recipe.pretokenizer]
    size = 256 + recipe.room
    # No merge may spell a special token, or text would encode to it.
    special = {token.encode() for token in recipe.special_tokens}

    def allowed(token: bytes) -> bool:
        words = _WORD.findall(token.decode(errors="replace"))
        return token not in special and len(words) <= recipe.max_words

    pattern = pretokenizer.pattern
    counts = count_pretokens(corpus, pattern, recipe.normalizer)
    switch = min(size, round(recipe.transition * recipe.vocab_size))
    merges = _grow(Merges(), counts, switch, allowed, len(special), "Learning subwords")
    facts = {"stage_1_size": len(merges.tokens)} if recipe.algorithm == "mutant" else {}
    if recipe.transition < 1:
        pattern = pretokenizer.sentences
        counts = count_pretokens(corpus, pattern, recipe.normalizer)
        spare = (size - len(merges.tokens)) // 4 + 64
        merges = _grow(merges, counts, size, allowed, spare, "Learning multi-word tokens")
    return merges.to_stock(pattern, recipe.normalizer, recipe.special_tokens), facts


def _grow(
    start: Merges,
    counts: pl.DataFrame,
    size: int,
    allowed: Callable[[bytes], bool],
    spare: int,
    stage: str,
) -> Merges:
    """A trainer cannot veto a merge, so learn `spare` too many and drop those not allowed."""
    if size <= len(start.tokens):
        return start
    rows = start.encode(counts)
    wanted = size - len(start.tokens) + spare
    while True:
        learned = rust_bpe.learn_merges(rows, list(start.tokens), wanted, stage)
        merges = start.extended(learned, size, allowed)
        if len(merges.tokens) == size or len(learned) < wanted:
            return merges
        wanted *= 2
