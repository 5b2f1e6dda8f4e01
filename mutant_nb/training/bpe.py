"""Every algorithm that learns merges: in one stage under any score, or in two."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl
import regex

from mutant_nb.corpus.corpus import cut_at
from mutant_nb.corpus.gold import Gold
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import release_freed
from mutant_nb.tokenizer.assemble import make_normalizer
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PORTABLE, pretokenize
from mutant_nb.training import libraries as rust_bpe
from mutant_nb.training.counts import summed
from mutant_nb.training.merges import Merge, Merges, Sequences, Trained
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import Recipe

# The extra rows that `morpheme_bpe` and `boundless_bpe` give the merge engine.


def with_lexicon(rows: Sequences, lexicon: Gold, pattern: str, normalizer: str) -> Sequences:
    """Add each lexicon word once, with no weight: it is merged along, but adds to no count."""
    normalize = make_normalizer(normalizer)
    entries = lexicon.to_polars()["morphs"].unique(maintain_order=True).to_list()
    if normalize:
        entries = [list(map(normalize.normalize_str, morphs)) for morphs in entries]
    find = regex.compile(pattern).findall
    pretokens = list(chain.from_iterable(find("".join(morphs)) for morphs in entries))
    words = Merges().encode(pl.DataFrame({"pretoken": pretokens, "count": 0}))
    ends = pl.Series(list(chain.from_iterable(entries))).str.len_bytes().cum_sum().to_numpy()
    cuts = np.zeros(len(words.ids), bool)
    cuts[ends[ends < len(cuts)]] = True
    return replace(rows.followed_by(words), gold_cuts=cuts)


def with_neighbours(lines: pl.DataFrame, pattern: str) -> Sequences:
    """A row of bytes for each pre-token, then a row of pre-tokens for each line.

    In a line, a pre-token is a gap until merges have made it one token.
    """
    data, ends, rows_end = pretokenize(lines["pretoken"], pattern)
    lengths = np.diff(np.searchsorted(ends, rows_end, "right"), prepend=0)
    parts = cut_at(data, ends)
    weights = np.repeat(lines["count"].to_numpy(), lengths)
    table = summed(pl.DataFrame({"pretoken": parts, "count": weights}))
    words = Merges().encode(table)
    word = parts.cast(pl.Enum(table["pretoken"])).to_physical().to_numpy()
    one_byte = np.where(words.lengths == 1, words.ids[np.cumsum(words.lengths) - 1], np.int32(-1))
    rows = Sequences(one_byte.astype(np.int32)[word], lengths, lines["count"].to_numpy())
    return replace(
        words.followed_by(rows),
        waiting=len(words.ids) + np.argsort(word, kind="stable"),
        offsets=np.concatenate([[0], np.cumsum(np.bincount(word))]),
    )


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
                from mutant_nb.training.engine import frequent

                learned = frequent(iter(learned), seen, recipe.min_count, wanted + 256)
            return start.extended(learned, size, self.allows)

        release_freed()
        if recipe.engine == "numba":
            from mutant_nb.training import engine

            values = list(recipe.parameters.values())
            return kept(engine.learn_merges(rows, tokens, recipe.score, values, wanted, stage))
        wanted += len(recipe.control_tokens) + (wanted // 4 + 64 if start.pairs else 0)
        while True:
            learned = rust_bpe.learn_merges(rows, tokens, wanted, recipe.min_count, stage)
            if len((merges := kept(learned)).tokens) == size or len(learned) < wanted:
                return merges
            wanted *= 2
