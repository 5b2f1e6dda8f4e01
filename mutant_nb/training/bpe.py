"""Every algorithm that learns merges: in one stage under any score, or in two."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import release_freed
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PORTABLE
from mutant_nb.training.engines import rust_bpe
from mutant_nb.training.merges import Merge, Merges, Sequences, Trained
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.rows import with_lexicon, with_neighbours

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone takes these four controls for whitespace


def train_bpe(mix: Mix, recipe: Recipe) -> Trained:
    rule, grower = recipe.rule, Grower(recipe)
    pattern = rule.pattern
    merges = grower.stage_1(mix, pattern, recipe.switch)
    facts = {"stage_1_size": len(merges.tokens)} if recipe.has("transition") else {}
    if recipe.has_stage_2:
        pattern = getattr(rule, recipe.algorithm.within)
        text, stage = mix.for_stage_2(), "Learning multi-word tokens"
        sentences = merges.encode(text.counts(pattern), mix.compiled)
        merges = grower.grow(
            merges, sentences, grower.recount(text, pattern), 256 + recipe.room, stage
        )
    return _model(merges, pattern, recipe), facts


def train_boundless(mix: Mix, recipe: Recipe) -> Trained:
    rule, grower, text = recipe.rule, Grower(recipe), mix.for_stage_2()
    rows = with_neighbours(text.counts(rule.lines), rule.pattern)
    merges = grower.grow(
        Merges(), rows, grower.recount(text, rule.lines), 256 + recipe.room, "Merging"
    )
    limit = "as plain BPE, a merge of whole words can also fire inside a word"
    return _model(merges, rule.lines, recipe), {"approximation": limit}


def _model(merges: Merges, pattern: str, recipe: Recipe) -> HuggingFaceBackend:
    pattern = PORTABLE if recipe.portable else pattern
    return HuggingFaceBackend(merges.to_library(pattern, recipe.normalizer, recipe.control_tokens))


@dataclass(frozen=True)
class Grower:
    """The Rust trainer cannot veto a merge, so both engines learn on and drop merges afterwards."""

    recipe: Recipe

    def recount(self, mix: Mix, pattern: str) -> pl.DataFrame | None:
        """The true counts, where those of the mix could lift a token over `min_count`."""
        if self.recipe.min_count == 1 or self.recipe.trainer_version == 1:
            return None
        return seen.counts(pattern) if (seen := mix.as_seen()) else None

    @cached_property
    def _control(self) -> set[str]:
        return set(self.recipe.control_tokens)

    def allows(self, token: bytes) -> bool:
        text = token.decode(errors="replace")
        # No merge may spell a special token, or text would encode to it.
        return text not in self._control and len(_WORD.findall(text)) <= self.recipe.max_words

    def stage_1(self, mix: Mix, pattern: str, size: int) -> Merges:
        """A BPE's first merges are the smaller BPE, so a sweep cuts them from a longer run."""
        recipe, counts, seen = self.recipe, mix.counts(pattern), self.recount(mix, pattern)
        is_shared = mix.shares_stage_1 and not recipe.is_custom and seen is None
        key = self._key(counts) if is_shared else None
        if key and (stored := cache.recall(key)) and 256 < size <= int(stored["size"]):
            return Merges().extended(pl.read_ipc(stored["merges"]).rows(), size, self.allows)
        words = Merges().encode(counts)
        del counts
        if recipe.lexicon:
            words = with_lexicon(words, recipe.lexicon, pattern, recipe.normalizer)
        merges = self.grow(Merges(), words, seen, size, "Learning subwords")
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

    def grow(
        self, start: Merges, rows: Sequences, seen: pl.DataFrame | None, size: int, stage: str
    ) -> Merges:
        """`seen` is from `recount`."""
        recipe, tokens = self.recipe, list(start.tokens)
        if (wanted := size - len(tokens)) <= 0:
            return start

        def kept(learned: Iterable[Merge]) -> Merges:
            if seen is not None:
                from mutant_nb.training.rarity import frequent

                learned = frequent(iter(learned), seen, recipe.min_count, wanted + 256)
            return start.extended(learned, size, self.allows)

        release_freed()
        if recipe.engine == "numba":
            from mutant_nb.training.engines import engine

            values = list(recipe.parameters.values())
            return kept(engine.learn_merges(rows, tokens, recipe.score, values, wanted, stage))
        wanted += len(recipe.control_tokens) + (wanted // 4 + 64 if start.pairs else 0)
        while True:
            learned = rust_bpe.learn_merges(rows, tokens, wanted, recipe.min_count, stage)
            if len((merges := kept(learned)).tokens) == size or len(learned) < wanted:
                return merges
            wanted *= 2
