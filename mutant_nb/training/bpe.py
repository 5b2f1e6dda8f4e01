"""Every algorithm that learns merges: in one stage under any score, or in two."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import release_freed
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PORTABLE
from mutant_nb.training.engines import rust_bpe
from mutant_nb.training.merges import Merges, Sequences, Trained
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.rows import with_lexicon, with_neighbours

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone takes these four controls for whitespace


def train_bpe(mix: Mix, recipe: Recipe) -> Trained:
    rule, grower = recipe.rule, Grower(recipe, mix)
    pattern = rule.pattern
    merges = grower.stage_1(pattern, recipe.switch)
    facts = {"stage_1_size": len(merges.tokens)} if recipe.has("transition") else {}
    if recipe.has_stage_2:
        pattern = getattr(rule, recipe.algorithm.within)
        sentences = merges.encode(mix.for_stage_2().counts(pattern), mix.compiled)
        stage = "Learning multi-word tokens"
        merges = grower.grow(merges, sentences, pattern, 256 + recipe.room, stage)
    return _model(merges, pattern, recipe), facts


def train_boundless(mix: Mix, recipe: Recipe) -> Trained:
    rule = recipe.rule
    rows = with_neighbours(mix.for_stage_2().counts(rule.lines), rule.pattern)
    merges = Grower(recipe, mix).grow(Merges(), rows, rule.lines, 256 + recipe.room, "Merging")
    limit = "as plain BPE, a merge of whole words can also fire inside a word"
    return _model(merges, rule.lines, recipe), {"approximation": limit}


def _model(merges: Merges, pattern: str, recipe: Recipe) -> HuggingFaceBackend:
    pattern = PORTABLE if recipe.portable else pattern
    return HuggingFaceBackend(merges.to_library(pattern, recipe.normalizer, recipe.control_tokens))


@dataclass(frozen=True)
class Grower:
    """The Rust trainer cannot veto a merge, so both engines learn on and drop merges afterwards."""

    recipe: Recipe
    mix: Mix

    @property
    def recounts(self) -> bool:
        """A weight can lift what was seen once over `min_count`, so the text is asked again."""
        recipe, mix = self.recipe, self.mix
        is_weighted = bool(mix.by_language or mix.by_script)
        return is_weighted and recipe.min_count > 1 and recipe.trainer_version > 1

    @cached_property
    def _control(self) -> set[str]:
        return set(self.recipe.control_tokens)

    def allows(self, token: bytes) -> bool:
        text = token.decode(errors="replace")
        # No merge may spell a special token, or text would encode to it.
        return text not in self._control and len(_WORD.findall(text)) <= self.recipe.max_words

    def stage_1(self, pattern: str, size: int) -> Merges:
        """A BPE's first merges are the smaller BPE, so a sweep cuts them from a longer run."""
        recipe, counts = self.recipe, self.mix.counts(pattern)
        is_shared = self.mix.shares_stage_1 and not recipe.is_custom and not self.recounts
        key = self._key(counts) if is_shared else None
        if key and (stored := cache.recall(key)) and 256 < size <= int(stored["size"]):
            return Merges().extended(pl.read_ipc(stored["merges"]).rows(), size, self.allows)
        words = Merges().encode(counts)
        del counts
        if recipe.lexicon:
            words = with_lexicon(words, recipe.lexicon, pattern, recipe.normalizer)
        merges = self.grow(Merges(), words, pattern, size, "Learning subwords")
        if key and merges.pairs:
            pairs = pl.DataFrame(merges.pairs, orient="row").write_ipc(None).getvalue()
            cache.keep(key, {"size": b"%d" % size, "merges": pairs})
        return merges

    def _key(self, counts: pl.DataFrame) -> str:
        """All that decides stage 1's merges. Both engines learn the same."""
        recipe, score = self.recipe, self.recipe.score
        return digest(
            cache.code_hash("training"),
            counts.hash_rows().sort().to_numpy().tobytes(),
            [score.function.__name__, score.min_count, *recipe.parameters.values()],
            recipe.lexicon and [recipe.lexicon.fingerprint, recipe.rule.pattern, recipe.normalizer],
            [recipe.control_tokens, recipe.max_words],
        )

    def grow(self, start: Merges, rows: Sequences, pattern: str, size: int, stage: str) -> Merges:
        recipe, tokens = self.recipe, list(start.tokens)
        if (wanted := size - len(tokens)) <= 0:
            return start
        release_freed()
        if recipe.engine == "numba":
            from mutant_nb.training.engines import engine

            values = list(recipe.parameters.values())
            stream = engine.learn_merges(rows, tokens, recipe.score, values, wanted, stage)
            if self.recounts:
                from mutant_nb.training.rarity import frequent

                seen = self.mix.unweighted().counts(pattern)
                stream = frequent(stream, seen, recipe.min_count, wanted + 256)
            return start.extended(stream, size, self.allows)
        wanted += len(recipe.control_tokens) + (wanted // 4 + 64 if start.pairs else 0)
        while True:
            learned = rust_bpe.learn_merges(rows, tokens, wanted, recipe.min_count, stage)
            merges = start.extended(learned, size, self.allows)
            if len(merges.tokens) == size or len(learned) < wanted:
                return merges
            wanted *= 2
