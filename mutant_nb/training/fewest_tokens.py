"""`fewest_tokens` and `mutant_plus`: learn too many tokens, keep those that save most."""

import math
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import batches, compacted, cut_at, shards, total_bytes
from mutant_nb.corpus.scripts import main_scripts
from mutant_nb.corpus.starter import TWO_SPELLINGS
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer import assemble as shortest
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.fast.lookup import build_trie, code_points
from mutant_nb.tokenizer.patterns import normalized, pretokenize
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training import savings as paths
from mutant_nb.training.bpe import Grower
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES
from mutant_nb.training.merges import Merges, Trained
from mutant_nb.training.mix import Mix
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.savings import Floats, cohesion
from mutant_nb.training.unigram import NOT_PORTABLE, unigram_model

# Keep the pieces that save the most tokens, when a text is encoded in the fewest.


_BATCH_BYTES = 2_000_000
#: Another spelling of a piece is taken to save this share of what the piece does. In the text that
#: we have, the rarer spelling of a letter has from a tenth to nearly half of its uses.
_OTHER_SPELLING = 0.25


@dataclass(frozen=True)
class _Text:
    #: Of the distinct pre-tokens, in order.
    lattices: list[paths.Lattice]
    #: Of each distinct pre-token, by its script.
    weights: Floats
    #: For each language, its weight and the rows of its documents: document, pre-token, count.
    languages: list[tuple[float, NDArray[np.int32]]]


def wanted_pieces(alphabet: str, normalizer: str, both_spellings: bool = True) -> list[str]:
    """Those that get a token even if the text lacks them. ASCII has its bytes."""
    given = normalized(pl.Series([*alphabet], dtype=pl.String), normalizer)
    found = sorted(char for char in set("".join(given)) if not char.isascii())
    if both_spellings and normalizer == "none":
        found += [unicodedata.normalize("NFD", char) for char in found]
        found.append(shortest.BYTE_ORDER_MARK)
    return list(dict.fromkeys(found))


def keep_best(
    pieces: list[str], size: int, mix: Mix, pattern: str, recipe: Recipe, wanted: Collection[str]
) -> list[str]:
    """Drop the pieces that save least, a few at a time: each loss changes what the rest save.

    The `wanted` ones stay. Of pieces that save the same, the earlier stays.
    """
    if len(pieces) <= size:
        return pieces
    text, names = _read(mix, pattern, build_trie(pieces)), pl.Series(pieces)
    is_first = recipe.trainer_version == 1
    # Unigram prices a character with no piece far above its one byte. The first method kept all of
    # ASCII for that reason, and `_ranking` keeps what the other pieces need.
    essential = (names.is_in(list(wanted)) | ((names.str.len_bytes() == 1) & is_first)).to_numpy()
    ranked = _by_value if is_first else _ranking(pieces, mix.normalizer)
    alive = np.ones(len(pieces), bool)
    with progress("Pruning", recipe.rounds, "round") as bar:
        for done in range(1, recipe.rounds + 1):
            left = (1 - done / recipe.rounds) ** 2  # the close calls come last, in small steps
            evenly = size + round((len(pieces) - size) * left)
            keep = evenly if is_first else _between(size, len(pieces), left)
            saved = _savings(text, alive, recipe.burst, None if is_first else keep // 2)
            best = ranked(np.where(alive, np.where(essential, np.inf, saved), -1).round(6))
            alive = np.zeros(len(pieces), bool)
            alive[best[:keep]] = True
            bar.update()
    return names.filter(alive).to_list()


def _between(low: int, high: int, share: float) -> int:
    return round((low + 1) * math.pow((high + 1) / (low + 1), share)) - 1


def _by_value(values: Floats) -> Integers:
    return np.argsort(-values, kind="stable")


def respelled(pieces: pl.Series) -> list[pl.Series]:
    """With each letter that has two spellings as two characters, and as one."""
    joined = {parts: letter for letter, parts in TWO_SPELLINGS.items()}
    return [pieces.str.replace_many(TWO_SPELLINGS), pieces.str.replace_many(joined)]


def _ranking(pieces: list[str], normalizer: str) -> Callable[[Floats], Integers]:
    """The order of the pieces, in which none comes before one that `shortest` says it needs."""
    names, size = pl.Series(pieces), len(pieces)

    # A spelling that is no piece gets the spare place after the last.
    numbered = pl.int_range(size, eager=True)
    spellings = respelled(names) if normalizer == "none" else []
    twins = [other.replace_strict(names, numbered, default=size).to_numpy() for other in spellings]
    points, ends = code_points(names)
    lengths = np.diff(ends, prepend=0)
    alone = np.full(0x110000, size)
    alone[points[ends[lengths == 1] - 1]] = np.flatnonzero(lengths == 1)
    runs = {piece: n for n, piece in enumerate(pieces) if shortest.is_run(piece)}
    chains = {
        n: [n, *(runs[other] for other in shortest.longer_runs(run) if other in runs)]
        for run, n in runs.items()
    }
    precedence = np.where(lengths == 1, -lengths.max(), 0)
    precedence -= (names == shortest.BYTE_ORDER_MARK).to_numpy()
    precedence[list(chains)] = -lengths[list(chains)]

    def ranked(own: Floats) -> Integers:
        values = np.append(own, 0)
        for twin in twins:
            other = (twin != np.arange(size)) & (own > 0) & np.isfinite(own)
            np.maximum.at(values, twin[other], _OTHER_SPELLING * own[other])
        for chain in chains.values():  # the runs that one needs pay for their places together
            values[chain[0]] = own[chain].mean()
        for chain in chains.values():
            values[chain] = np.maximum(values[chain], values[chain[0]])
        values[:size][own < 0] = -1  # a piece that was dropped has left the lattices
        np.maximum.at(values, alone[points], np.repeat(values[:size], lengths))
        return np.lexsort((precedence, -values[:size]))

    return ranked


def _savings(text: _Text, alive: NDArray[np.bool_], burst: float, safe: int | None) -> Floats:
    """What each piece saves, with `burst`'s discount on repeats within a document.

    That discount falls hardest on a language of long documents, so it is then given back to each
    language as a whole, as measured on the pieces whose fate is open: all but the `safe` best.
    """
    parts = list(in_order(partial(paths.savings, alive=alive), text.lattices, local=True))
    counts, pieces, saved = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.append(0, np.cumsum(counts, dtype=np.int64))

    def add_up(language: tuple[float, NDArray[np.int32]]) -> tuple[Integers, Floats, Floats]:
        weight, rows = language
        whole, kept = paths.by_document(
            rows, offsets, pieces, saved, text.weights, len(alive), burst
        )
        used = np.flatnonzero(whole)
        return used, weight * whole[used], weight * kept[used]

    languages = list(in_order(add_up, text.languages, local=True))
    total, fair = np.zeros(len(alive)), np.zeros(len(alive))
    for used, _, kept in languages:
        total[used] += kept
    if safe is None:
        return total
    is_open = total <= -np.partition(-total, safe)[safe]
    for used, whole, kept in languages:
        open_ = is_open[used]
        fair[used] += kept * (whole[open_].sum() / kept[open_].sum() if open_.any() else 1)
    return fair


def _read(mix: Mix, pattern: str, trie: Integers) -> _Text:
    """Pruning must know which pre-tokens share a document."""

    def read(job: tuple[str, pl.Series]) -> tuple[str, pl.Series, pl.DataFrame, pl.Series]:
        language, texts = job
        data, ends, documents = pretokenize(normalized(texts, mix.normalizer), pattern)
        parts = cut_at(data, ends)
        rows = pl.DataFrame({"text": parts, "document": np.searchsorted(documents, ends)})
        if (parts.str.len_chars() > MAX_PRETOKEN_BYTES).any():
            cut = pl.col("text").str.extract_all(f"(?s).{{1,{MAX_PRETOKEN_BYTES}}}")
            rows = rows.with_columns(cut).explode("text")
        rows = rows.group_by("document", "text", maintain_order=True).len()
        distinct = rows["text"].unique(maintain_order=True)
        places = pl.col("text").cast(pl.Enum(distinct)).to_physical()
        return language, texts, rows.with_columns(places).cast(pl.Int32), compacted(distinct)

    jobs = (
        (language, texts)
        for language, shard in shards(mix.corpus)
        for texts in batches(shard.texts(), _BATCH_BYTES)
    )
    tables: dict[str, list[NDArray[np.int32]]] = {}
    found, documents, words = [], 0, 0
    with progress("Reading documents", mix.corpus.size, "B") as bar:
        for language, texts, rows, distinct in in_order(read, jobs, local=True):
            table = rows.to_numpy(order="c") + np.array([documents, words, 0], np.int32)
            tables.setdefault(language, []).append(table)
            found.append(distinct)
            documents, words = documents + len(texts), words + len(distinct)
            bar.update(total_bytes(texts))
    every = pl.concat(found)
    distinct = every.unique(maintain_order=True)
    places = every.cast(pl.Enum(distinct)).to_physical().to_numpy()
    languages = []
    for language in list(tables):
        table = np.concatenate(tables.pop(language))
        table[:, 1] = places[table[:, 1]]
        languages.append((mix.by_language.get(language, 1.0), table))
    weights = np.ones(len(distinct))
    if mix.by_script:
        weights *= main_scripts(distinct).replace_strict(mix.by_script, default=1.0).to_numpy()
    lattices = in_order(
        lambda texts: paths.lattice(*code_points(texts), trie),
        batches(distinct, _BATCH_BYTES),
        local=True,
    )
    return _Text(list(lattices), weights, languages)


# `fewest_tokens` and `mutant_plus`: learn too many tokens, prune, and encode in the fewest.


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
