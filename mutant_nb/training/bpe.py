"""Every algorithm that learns merges: in one stage under any score, or in two."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import polars as pl
import regex
import tokenizers

from mutant_nb.corpus.corpus import CHUNK_BYTES, batches, cut_at, utf8
from mutant_nb.corpus.gold import Gold
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import in_order, release_freed
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.patterns import PORTABLE, pretokenize
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training import libraries
from mutant_nb.training.counts import (
    Ids,
    Merge,
    Parts,
    Sequences,
    count_pretokens,
    summed,
    true_counts,
)
from mutant_nb.training.mix import Mix, Sampled, Trained
from mutant_nb.training.recipe import Recipe

_BYTE_IDS = np.argsort(assemble.BYTE_ORDER).astype(np.uint8)
_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone takes these four controls for whitespace


@dataclass
class Merges:
    """A BPE under construction: 256 bytes and the merges so far."""

    pairs: list[Merge] = field(default_factory=list)
    #: In order of id. Two merges that spell the same bytes share one.
    tokens: dict[bytes, None] = field(
        default_factory=lambda: dict.fromkeys(bytes([byte]) for byte in assemble.BYTE_ORDER)
    )

    def extended(
        self, learned: Iterable[Merge], size: int, allowed: Callable[[bytes], bool]
    ) -> "Merges":
        """Up to `size` tokens, passing over any not `allowed` and those built on them."""
        pairs, tokens = dict.fromkeys(self.pairs), dict(self.tokens)
        for left, right in learned:
            if left in tokens and right in tokens and allowed(left + right):
                pairs[left, right] = tokens[left + right] = None
                if len(tokens) >= size:
                    break
        return Merges(list(pairs), tokens)

    def to_library(
        self, pattern: str | None, normalizer: str = "none", special_tokens: Sequence[str] = ()
    ) -> tokenizers.Tokenizer:
        spelled = {token: assemble.to_symbols(token) for token in self.tokens}
        pairs = [(spelled[left], spelled[right]) for left, right in self.pairs]
        return assemble.byte_bpe([*spelled.values(), *special_tokens], pairs, pattern, normalizer)

    def encode(self, counts: pl.DataFrame, in_bulk: bool = True) -> Sequences:
        """Each pre-token of a table of counts, under the merges so far."""
        model = HuggingFaceBackend(self.to_library(None)) if self.pairs else None

        def encode(texts: pl.Series) -> tuple[Ids, Integers]:
            if model is None:
                data, ends = utf8(texts)
                return _BYTE_IDS[np.frombuffer(data, np.uint8)], np.diff(ends, prepend=0)
            ids, lengths = model.encode_in_bulk(texts) if in_bulk else model.encode_flat(texts)
            return ids.astype(np.int32), lengths

        texts = batches(counts["pretoken"], 0 if model else CHUNK_BYTES)
        parts = list(in_order(encode, texts, local=True))
        ids = np.concatenate([np.zeros(0, np.uint8), *(ids for ids, _ in parts)])
        lengths = np.concatenate([np.zeros(0, np.int64), *(lengths for _, lengths in parts)])
        return Sequences(ids, lengths, counts["count"].to_numpy())


def train_bpe(mix: Mix, recipe: Recipe, reuse_stage_1: bool = False) -> Trained:
    """Subwords; and then, if the recipe has a stage 2, tokens that span words."""
    pattern = recipe.rule.pattern
    merges, sampled = _stage_1(mix, recipe, reuse_stage_1)
    facts = {"stage_1_size": len(merges.tokens)} if recipe.has("transition") else {}
    if recipe.has_stage_2:
        pattern = getattr(recipe.rule, recipe.algorithm.within)
        text, share = mix.for_stage_2(recipe.trainer_version)
        in_bulk = recipe.repays_compiling(mix.corpus.size)
        rows = merges.encode(count_pretokens(text, pattern, recipe)[0], in_bulk)
        seen, size = recount(text, pattern, recipe, {}), 256 + recipe.to_learn
        merges = add_merges(merges, rows, seen, size, recipe, "Learning multi-word tokens")
        sampled |= share
    return Trained(_model(merges, pattern, recipe), facts, sampled)


def train_boundless(mix: Mix, recipe: Recipe) -> Trained:
    rule, (text, sampled) = recipe.rule, mix.for_stage_2(recipe.trainer_version)
    rows = _with_neighbours(count_pretokens(text, rule.lines, recipe)[0], rule.pattern)
    seen = recount(text, rule.lines, recipe, {})
    merges = add_merges(Merges(), rows, seen, 256 + recipe.to_learn, recipe, "Merging")
    limit = "as plain BPE, a merge of whole words can also fire inside a word"
    return Trained(_model(merges, rule.lines, recipe), {"approximation": limit}, sampled)


def recount(
    mix: Mix, pattern: str, recipe: Recipe, sampled: Sampled, parts: Parts | None = None
) -> pl.DataFrame | None:
    """The `true_counts`, if this recipe checks its merges against them."""
    is_checked = recipe.min_count > 1 and recipe.trainer_version > 1
    return true_counts(mix, pattern, recipe, sampled, parts) if is_checked else None


def add_merges(
    start: Merges, rows: Sequences, seen: pl.DataFrame | None, size: int, recipe: Recipe, stage: str
) -> Merges:
    """Learn from rows that `start` encoded, up to `size` tokens. `seen` is from `recount`.

    The Rust trainer cannot veto a merge, so both engines learn on and drop merges afterwards.
    """
    tokens = list(start.tokens)
    if (wanted := size - len(tokens)) <= 0:
        return start

    def kept(learned: Iterable[Merge]) -> Merges:
        if seen is not None:
            from mutant_nb.training.engine import frequent

            learned = frequent(iter(learned), seen, recipe.min_count, wanted + 256)
        return start.extended(learned, size, _token_rule(recipe))

    release_freed()
    if recipe.engine == "numba":
        from mutant_nb.training import engine

        values = list(recipe.parameters.values())
        return kept(engine.learn_merges(rows, tokens, recipe.score, values, wanted, stage))
    wanted += len(recipe.control_tokens) + (wanted // 4 + 64 if start.pairs else 0)
    while True:
        learned = libraries.learn_merges(rows, tokens, wanted, recipe.min_count, stage)
        if len((merges := kept(learned)).tokens) == size or len(learned) < wanted:
            return merges
        wanted *= 2


def _token_rule(recipe: Recipe) -> Callable[[bytes], bool]:
    control = set(recipe.control_tokens)

    def allows(token: bytes) -> bool:
        text = token.decode(errors="replace")
        # No merge may spell a special token, or text would encode to it.
        return text not in control and len(_WORD.findall(text)) <= recipe.max_words

    return allows


def _stage_1(mix: Mix, recipe: Recipe, reuse: bool) -> tuple[Merges, Sampled]:
    """A BPE's first merges are the smaller BPE, so they can be cut from a longer, cached run."""
    pattern, size = recipe.rule.pattern, recipe.stage_1_size
    counts, sampled = count_pretokens(mix, pattern, recipe)
    seen = recount(mix, pattern, recipe, sampled)
    key = _stage_1_key(counts, recipe) if reuse and not recipe.is_custom and seen is None else None
    if key and (stored := cache.recall(key)) and 256 < size <= int(stored["size"]):
        earlier = pl.read_ipc(stored["merges"]).rows()
        return Merges().extended(earlier, size, _token_rule(recipe)), sampled
    words = Merges().encode(counts)
    del counts
    if recipe.lexicon:
        words = _with_lexicon(words, recipe.lexicon, pattern, recipe.normalizer)
    merges = add_merges(Merges(), words, seen, size, recipe, "Learning subwords")
    if key and merges.pairs:
        pairs = pl.DataFrame(merges.pairs, orient="row").write_ipc(None).getvalue()
        cache.keep(key, {"size": b"%d" % size, "merges": pairs})
    return merges, sampled


def _stage_1_key(counts: pl.DataFrame, recipe: Recipe) -> str:
    """All that decides stage 1's merges. Both engines learn the same."""
    return digest(
        cache.code_hash("training"),
        counts.hash_rows().sort().to_numpy().tobytes(),
        [recipe.score.function.__name__, recipe.min_count, *recipe.parameters.values()],
        recipe.lexicon and [recipe.lexicon.fingerprint, recipe.rule.pattern, recipe.normalizer],
        [recipe.control_tokens, recipe.max_words],
    )


def _with_lexicon(rows: Sequences, lexicon: Gold, pattern: str, normalizer: str) -> Sequences:
    """Add each lexicon word once, with no weight: it is merged along, but adds to no count."""
    normalize = assemble.make_normalizer(normalizer)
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


def _with_neighbours(lines: pl.DataFrame, pattern: str) -> Sequences:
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


def _model(merges: Merges, pattern: str, recipe: Recipe) -> HuggingFaceBackend:
    pattern = PORTABLE if recipe.portable else pattern
    return HuggingFaceBackend(merges.to_library(pattern, recipe.normalizer, recipe.control_tokens))
