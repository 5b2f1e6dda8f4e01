"""`mutant_plus`: learn too many tokens, keep those that save most, encode in the fewest."""

from functools import partial

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import shards
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.corpus.shards import batches, cut_at, total_bytes
from mutant_nb.errors import SettingError
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.backend import Integers
from mutant_nb.tokenizer.encode.splitting import normalized, pretokenize
from mutant_nb.tokenizer.encode.trie import build_trie, code_points
from mutant_nb.training import paths
from mutant_nb.training.bpe import Grower
from mutant_nb.training.cohesion import cohesion
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES
from mutant_nb.training.merges import Merges
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import Recipe, Trained
from mutant_nb.training.unigram import NOT_PORTABLE, unigram_model

_LATTICE_BYTES = 2_000_000  # of text in one
_TIE_ROUNDS = 2


def train_pruned(mix: Mix, recipe: Recipe) -> Trained:
    pattern, text = recipe.rule.sentences, mix.for_stage_2()
    pieces = found = candidates(mix, text, recipe)
    if len(found) > recipe.room:
        lattices = read_lattices(text, pattern, build_trie(found))
        rounds, burst = recipe.values["rounds"], recipe.values["burst"]
        pieces = prune(found, lattices, recipe.room, rounds, burst, _alphabet(recipe))
    # With equal scores, Unigram's likeliest path is the one with the fewest tokens.
    scored = [(piece, -1.0) for piece in pieces]
    if recipe.values["likeliest"]:
        sentences = text.counts(pattern)
        for _ in range(_TIE_ROUNDS):
            scored = _by_likelihood(scored, sentences, recipe)
    return unigram_model(scored, pattern, recipe), {"candidates": len(found)}


def _alphabet(recipe: Recipe) -> list[str]:
    """The characters that get a token even if the text lacks them. ASCII has its bytes."""
    given = normalized(pl.Series([*recipe.values["alphabet"]], dtype=pl.String), recipe.normalizer)
    found = sorted(char for char in set("".join(given)) if not char.isascii())
    if len(found) > recipe.room:
        raise SettingError(
            f"The alphabet has {len(found):,} characters, and there is room for {recipe.room:,}. "
            "Raise vocab_size."
        )
    return found


def _by_likelihood(
    scored: list[tuple[str, float]], sentences: pl.DataFrame, recipe: Recipe
) -> list[tuple[str, float]]:
    """Add a little of each piece's log frequency: enough to settle ties, and no more."""
    model = unigram_model(scored, recipe.rule.sentences, recipe)
    encoder, weights = model.encode_in_bulk, sentences["count"].to_numpy()
    uses, done = np.full(model.vocab_size, 0.5), 0
    for ids, lengths in in_order(encoder, batches(sentences["pretoken"]), local=True):
        each = np.repeat(weights[done : (done := done + len(lengths))], lengths)
        uses += np.bincount(ids, each, len(uses))
    # On this grid sums are exact in 32 bits, so every library finds the same path.
    scores = -1 + np.round(4 * np.log(uses / uses.sum())) / 256
    return list(zip(dict(scored), scores[256:].tolist(), strict=False))


def read_lattices(mix: Mix, pattern: str, trie: Integers) -> list[paths.Lattice]:
    """The text's pre-tokens in order, since pruning must know which share a document."""

    def read(job: tuple[str, pl.Series]) -> tuple[paths.Lattice, int]:
        language, texts = job
        data, ends, documents = pretokenize(normalized(texts, mix.normalizer), pattern)
        parts = cut_at(data, ends)
        rows = pl.DataFrame({"text": parts, "document": np.searchsorted(documents, ends)})
        if (parts.str.len_chars() > MAX_PRETOKEN_BYTES).any():
            cut = pl.col("text").str.extract_all(f"(?s).{{1,{MAX_PRETOKEN_BYTES}}}")
            rows = rows.with_columns(cut).explode("text")
        weights = np.full(rows.height, mix.by_language.get(language, 1.0))
        if mix.by_script:
            scripts = main_scripts(rows["text"])
            weights *= scripts.replace_strict(mix.by_script, default=1.0).to_numpy()
        owners = rows["document"].to_numpy(writable=True)
        return paths.lattice(*code_points(rows["text"]), owners, weights, trie), total_bytes(texts)

    jobs = (
        (language, texts)
        for language, shard in shards(mix.corpus)
        for texts in batches(shard.texts(), _LATTICE_BYTES)
    )
    lattices = []
    with progress("Reading sentences", mix.corpus.size, "B") as bar:
        for lattice, size in in_order(read, jobs, local=True):
            lattices.append(lattice)
            bar.update(size)
    return lattices


def candidates(mix: Mix, stage_2: Mix, recipe: Recipe) -> list[str]:
    """Every character, then both stages' tokens that are whole characters, oldest first."""
    rule, grower, merges = recipe.rule, Grower(recipe), Merges()
    for source, pattern, setting in (
        (mix, rule.pattern, "subwords"),
        (stage_2, rule.sentences, "superwords"),
    ):
        size = len(merges.tokens) + round(recipe.values[setting] * recipe.vocab_size)
        counts = source.counts(pattern)
        if setting == "subwords":
            points = np.flatnonzero(np.bincount(code_points(counts["pretoken"])[0]))
        merges = grower.grow(merges, merges.encode(counts), size, f"Learning {setting}")
    whole = [text for t in merges.tokens if (text := t.decode(errors="ignore")).encode() == t]
    # Text that spells a reserved piece is cut when it is encoded, so no token may hold it.
    reserved = ["<0x", *recipe.reserved, *NOT_PORTABLE * recipe.portable]
    found = pl.Series([*map(chr, points), *_alphabet(recipe), *whole]).unique(maintain_order=True)
    unseen = (found.str.len_bytes() == 1) & ~found.is_in(list(map(chr, points)))
    found = found.filter(~found.str.contains_any(reserved) & ~unseen)
    if least := recipe.values["cohesion"]:
        found = found.filter(cohesion(found, counts, rule.pattern) >= least)
    return found.to_list()


def prune(
    pieces: list[str],
    lattices: list[paths.Lattice],
    size: int,
    rounds: int,
    burst: float,
    alphabet: list[str],
) -> list[str]:
    """Drop the pieces that save least, a few at a time: each loss changes what the rest save."""
    alive = np.ones(len(pieces), bool)
    # Unigram prices a character with no piece far above its one byte, so ASCII always stays.
    essential = np.array([len(piece.encode()) == 1 for piece in pieces])
    essential |= pl.Series(pieces).is_in(alphabet).to_numpy()
    with progress("Pruning", rounds, "round") as bar:
        for done in range(1, rounds + 1):
            measure = partial(paths.savings, alive=alive, burst=burst)
            saved = sum(in_order(measure, lattices, local=True), np.zeros(len(pieces)))
            saved = np.where(alive, np.where(essential, np.inf, saved), -1)
            # The steps shrink toward the end, where the close calls are.
            keep = size + round((len(pieces) - size) * (1 - done / rounds) ** 2)
            alive = np.zeros(len(pieces), bool)
            alive[np.argsort(-saved.round(6), kind="stable")[:keep]] = True
            bar.update()
    return [piece for piece, kept in zip(pieces, alive, strict=True) if kept]
