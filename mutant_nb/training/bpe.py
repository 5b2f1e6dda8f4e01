"""Every algorithm that learns merges: in one stage under any score, or in two."""

import re
from dataclasses import dataclass
from typing import Any

import tokenizers

from mutant_nb.parallel import release_freed
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.training import rust_bpe
from mutant_nb.training.merges import Merges, Sequences
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.rows import with_lexicon, with_neighbours

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone takes these four controls for whitespace


def train_bpe(mix: Mix, recipe: Recipe) -> tuple[tokenizers.Tokenizer, dict[str, Any]]:
    """The tokenizer, and facts about its training for `recipe.json`."""
    rule, size = PRETOKENIZERS[recipe.pretokenizer], 256 + recipe.room
    grower, facts = Grower(recipe), dict[str, Any]()

    if recipe.algorithm == "boundless_bpe":
        pattern = rule.lines
        lines = mix.for_stage_2().counts(pattern)
        merges = grower.grow(Merges(), with_neighbours(lines, rule.pattern), size, "Merging")
        facts["approximation"] = "as plain BPE, a merge of whole words can also fire inside a word"
    else:
        pattern = rule.pattern
        words = Merges().encode(mix.counts(pattern))
        if recipe.lexicon:
            words = with_lexicon(words, recipe.lexicon, pattern, recipe.normalizer)
        merges = grower.grow(Merges(), words, recipe.switch, "Learning subwords")
        del words
    if "transition" in recipe.settings():
        facts["stage_1_size"] = len(merges.tokens)
    if recipe.transition < 1:
        pattern = rule.lines if recipe.algorithm == "super_bpe" else rule.sentences
        sentences = merges.encode(mix.for_stage_2().counts(pattern))
        merges = grower.grow(merges, sentences, size, "Learning multi-word tokens")
    return merges.to_stock(pattern, recipe.normalizer, recipe.special_tokens), facts


@dataclass(frozen=True)
class Grower:
    """The Rust trainer cannot veto a merge, so both engines learn on and drop merges afterwards."""

    recipe: Recipe

    def allows(self, token: bytes) -> bool:
        text = token.decode(errors="replace")
        # No merge may spell a special token, or text would encode to it.
        special = text in self.recipe.special_tokens
        return not special and len(_WORD.findall(text)) <= self.recipe.max_words

    def grow(self, start: Merges, rows: Sequences, size: int, stage: str) -> Merges:
        recipe, tokens = self.recipe, list(start.tokens)
        if (wanted := size - len(tokens)) <= 0:
            return start
        release_freed()
        if recipe.engine == "numba":
            from mutant_nb.training import engine

            values = [recipe.values[name] for name in recipe.score.parameters]
            stream = engine.learn_merges(rows, tokens, recipe.score, values, wanted, stage)
            return start.extended(stream, size, self.allows)
        wanted += len(recipe.special_tokens) + (wanted // 4 + 64 if start.pairs else 0)
        while True:
            learned = rust_bpe.learn_merges(rows, tokens, wanted, stage)
            merges = start.extended(learned, size, self.allows)
            if len(merges.tokens) == size or len(learned) < wanted:
                return merges
            wanted *= 2
