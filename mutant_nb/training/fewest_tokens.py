"""`fewest_tokens` and `mutant_plus`: learn too many tokens, prune, and encode in the fewest."""

import numpy as np
import polars as pl

from mutant_nb.corpus.shards import batches
from mutant_nb.runtime.parallel import in_order
from mutant_nb.tokenizer import shortest
from mutant_nb.tokenizer.encode.trie import code_points
from mutant_nb.tokenizer.huggingface import HuggingFaceBackend
from mutant_nb.training.bpe import Grower
from mutant_nb.training.cohesion import cohesion
from mutant_nb.training.merges import Merges, Trained
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.paths import Floats
from mutant_nb.training.pruning import keep_best, respelled, wanted_pieces
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.unigram import NOT_PORTABLE, unigram_model

_TIE_ROUNDS = 2
_LONGEST_CUT = 24  # characters of a subword whose beginnings and endings are candidates too


def train_pruned(mix: Mix, recipe: Recipe) -> Trained:
    rule, text = recipe.rule, mix.for_stage_2()
    is_first = recipe.trainer_version == 1
    pattern = rule.sentences if recipe.superwords or is_first else rule.pattern
    words = mix.counts(rule.pattern)
    counts = words if pattern == rule.pattern else text.counts(pattern)
    wanted = wanted_pieces(recipe.alphabet or "", recipe.normalizer, not is_first)
    found = _candidates(mix, text, words, counts, wanted, recipe)
    pieces = keep_best(found, recipe.room, text, pattern, recipe, wanted)
    model = _model(pieces, None, recipe)
    for _ in range(_TIE_ROUNDS * recipe.likeliest):
        first = 256 if is_first else shortest.FIRST_PIECE
        model = _model(pieces, _shares(model, counts)[first:][: len(pieces)], recipe)
    return model, {"candidates": len(found)}


def _model(pieces: list[str], shares: Floats | None, recipe: Recipe) -> HuggingFaceBackend:
    """With nearly equal scores, Unigram's likeliest path is the one with the fewest tokens."""
    if recipe.trainer_version > 1:
        scored = list(zip(pieces, shortest.scores(pieces, shares), strict=True))
        library = shortest.to_library(scored, recipe.normalizer, recipe.control_tokens)
        return HuggingFaceBackend(library)
    # On this grid sums are exact in 32 bits.
    extra = np.zeros(len(pieces)) if shares is None else np.round(4 * np.log(shares)) / 256
    scored = list(zip(pieces, (extra - 1).tolist(), strict=True))
    return unigram_model(scored, recipe.rule.sentences, recipe)


def _shares(model: HuggingFaceBackend, counts: pl.DataFrame) -> Floats:
    """Each id's share of the tokens in a text."""
    encoder, weights = model.encode_in_bulk, counts["count"].to_numpy()
    uses, done = np.full(model.vocab_size, 0.5), 0
    for ids, lengths in in_order(encoder, batches(counts["pretoken"]), local=True):
        each = np.repeat(weights[done : (done := done + len(lengths))], lengths)
        uses += np.bincount(ids, each, len(uses))
    return np.asarray(uses / uses.sum())


def _candidates(
    mix: Mix,
    text: Mix,
    words: pl.DataFrame,
    sentences: pl.DataFrame,
    wanted: list[str],
    recipe: Recipe,
) -> list[str]:
    """Every character, then the tokens of a large BPE that are whole characters, oldest first."""
    rule, grower, size = recipe.rule, Grower(recipe), recipe.vocab_size
    seen, merges = grower.recount(mix, rule.pattern), Merges()
    most = 256 + round(recipe.subwords * size)
    merges = grower.grow(merges, merges.encode(words), seen, most, "Learning subwords")
    learned = subwords = _whole(merges)
    if more := round(recipe.superwords * size):
        rows, again = merges.encode(sentences), grower.recount(text, rule.sentences)
        most = len(merges.tokens) + more
        learned = _whole(grower.grow(merges, rows, again, most, "Learning superwords"))
    seen = words if seen is None else seen
    points, ends = code_points(seen["pretoken"])
    uses = np.bincount(points, np.repeat(seen["count"].to_numpy(), np.diff(ends, prepend=0)))
    enough = np.where(np.arange(len(uses)) < 0x80, 1, recipe.min_count)
    characters = list(map(chr, np.flatnonzero(uses >= enough)))
    found = pl.Series([*characters, *wanted, *learned], dtype=pl.String)
    if recipe.trainer_version > 1:
        found = _for_every_engine(pl.concat([found, _parts(subwords)]), recipe)
    # Text that spells a reserved piece is cut when it is encoded, so no token may hold it.
    reserved = ["<0x", *recipe.unlearned, *NOT_PORTABLE * recipe.portable]
    found = found.filter(~found.str.contains_any(reserved)).unique(maintain_order=True)
    if recipe.cohesion:
        found = found.filter(cohesion(found, sentences, rule.pattern) >= recipe.cohesion)
    return found.to_list()


def _whole(merges: Merges) -> list[str]:
    tokens = (token for token in merges.tokens if len(token) > 1)
    return [text for token in tokens if (text := token.decode(errors="ignore")).encode() == token]


def _parts(subwords: list[str]) -> pl.Series:
    """BPE reaches a word by one chain of merges, and so passes many a useful stem or suffix by."""
    text, length = pl.col("text"), pl.col("text").str.len_chars()
    cuts = (
        pl.DataFrame({"text": subwords}, {"text": pl.String})
        .filter(length.is_between(3, _LONGEST_CUT))
        .with_columns(kept=pl.int_ranges(2, length))
        .explode("kept")
    )
    return pl.concat(cuts.select(a=text.str.head("kept"), b=text.str.tail("kept")).get_columns())


def _for_every_engine(found: pl.Series, recipe: Recipe) -> pl.Series:
    """With their other spellings, and by the rules of `shortest`."""
    if recipe.normalizer == "none":
        found = pl.concat([found, *respelled(found)])
    # With no regex, only single digits cut every number alike.
    uneven = found.str.contains(r"\p{N}\p{N}") | found.str.contains_any(NOT_PORTABLE)
    special = recipe.control_tokens
    pieces = [
        piece
        for piece in found.filter(~uneven).unique(maintain_order=True)
        if shortest.may_be_token(piece, special)
        and not (recipe.portable and shortest.is_run(piece))
    ]
    runs = [run for piece in pieces for run in shortest.longer_runs(piece)]
    return pl.Series([*sorted(set("".join(pieces))), *pieces, *runs], dtype=pl.String)
