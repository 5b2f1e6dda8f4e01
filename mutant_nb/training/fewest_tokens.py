"""`fewest_tokens` and `mutant_plus`: learn too many tokens, keep those that save most.

A text is encoded in the fewest tokens, by a shortest path. What a piece saves is how much longer
that path would be without it. Importing this loads Numba.
"""

import math
import unicodedata
from collections.abc import Callable, Collection
from functools import partial
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mutant_nb.corpus.corpus import batches, cut_at
from mutant_nb.corpus.starter import TWO_SPELLINGS
from mutant_nb.errors import InputError
from mutant_nb.runtime.jit import compiled, prefetch
from mutant_nb.runtime.parallel import in_order, release_freed
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.assemble import code_points
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.lookup import NONE, ROOT, build_trie, follow
from mutant_nb.tokenizer.patterns import normalized, pretokenize
from mutant_nb.tokenizer.segmenter import Integers
from mutant_nb.training.bpe import Merges, add_merges, recount
from mutant_nb.training.counts import MAX_PRETOKEN_BYTES, count_pretokens
from mutant_nb.training.libraries import NOT_PORTABLE, unigram_model
from mutant_nb.training.mix import Mix, Trained
from mutant_nb.training.occurrences import Documents, Int32s, read_documents
from mutant_nb.training.recipe import Recipe

_TIE_ROUNDS = 2
_LONGEST_CUT = 24  # characters of a subword whose beginnings and endings are candidates too
_BATCH_BYTES = 2_000_000
#: Another spelling of a piece is taken to save this share of what the piece does. In the text that
#: we have, the rarer spelling of a letter has from a tenth to nearly half of its uses.
_OTHER_SPELLING = 0.25
_USUAL_SAVINGS = 1024  # in one document; their discounts are looked up
_ROWS_A_TASK = 1_500_000
_AHEAD = 8  # rows
_FAR = 1 << 30  # longer than any path

Floats = NDArray[np.float64]


class Lattice(NamedTuple):
    """Pre-tokens end to end, and every piece that starts at each of their characters."""

    ends: Integers
    fallbacks: NDArray[np.uint8]  # the bytes of each character
    degrees: NDArray[np.uint16]  # how many pieces start at each character
    pieces: NDArray[np.int32]
    lengths: NDArray[np.uint16]  # of those pieces


class Uses(NamedTuple):
    """For each pre-token, how many uses of pieces save tokens; then those pieces, and how many."""

    numbers: Int32s
    pieces: Int32s
    saved: Int32s


NO_USES = Uses(*[np.zeros(0, np.int32)] * 3)


def train_fewest_tokens(mix: Mix, recipe: Recipe) -> Trained:
    rule, is_first = recipe.rule, recipe.trainer_version == 1
    pattern = rule.sentences if recipe.superwords or is_first else rule.pattern
    text, share = mix.for_stage_2(recipe.trainer_version)
    is_words = pattern == rule.pattern
    documents = read_documents(text, pattern, recipe.normalizer) if is_words and not share else None
    parts, again = (documents.parts() if documents else None for _ in range(2))
    words, dropped = count_pretokens(mix, rule.pattern, recipe, parts)
    counts = words if is_words else count_pretokens(text, pattern, recipe)[0]
    wanted = wanted_pieces(recipe.alphabet or "", recipe.normalizer, not is_first)
    seen = recount(mix, rule.pattern, recipe, dropped, again)
    found = _candidates(text, words, seen, counts, wanted, recipe)
    counts = counts if is_first else counts.clear()
    del words, seen
    documents = documents or read_documents(text, pattern, recipe.normalizer)
    lattices = lattices_of(documents, found)
    alive = keep_best(found, recipe.to_learn, documents, lattices, recipe, wanted)
    pieces, shares = list(compress(found, alive)), None
    for _ in range(_TIE_ROUNDS * recipe.likeliest):
        if is_first:
            shares = _first_shares(_model(pieces, shares, recipe), counts)[256:][: len(pieces)]
        else:
            scores = np.full(len(found), -np.inf)
            scores[alive] = assemble.shortest_path_scores(pieces, shares)
            shares = _shares(documents, lattices, scores)
    return Trained(_model(pieces, shares, recipe), {"candidates": len(found)}, share | dropped)


def _model(pieces: list[str], shares: Floats | None, recipe: Recipe) -> HuggingFaceBackend:
    """With nearly equal scores, Unigram's likeliest path is the one with the fewest tokens."""
    if recipe.trainer_version > 1:
        scored = list(zip(pieces, assemble.shortest_path_scores(pieces, shares), strict=True))
        library = assemble.shortest_path_unigram(scored, recipe.normalizer, recipe.control_tokens)
        return HuggingFaceBackend(library)
    # On this grid sums are exact in 32 bits.
    extra = np.zeros(len(pieces)) if shares is None else np.round(4 * np.log(shares)) / 256
    scored = list(zip(pieces, (extra - 1).tolist(), strict=True))
    return unigram_model(scored, recipe.rule.sentences, recipe)


def _shares(text: Documents, lattices: list[Lattice], scores: Floats) -> Floats:
    """Each piece's share of the tokens on the best paths. One that scores -inf is left out."""
    parts = np.split(text.counts, np.cumsum([len(part.ends) for part in lattices]))
    jobs = zip(lattices, parts, strict=False)
    found = in_order(lambda job: path_uses(job[0], job[1], scores), jobs, local=True)
    uses = sum(found, np.full(len(scores) + 1, 0.5))
    kept = uses[:-1][np.isfinite(scores)]
    return np.asarray(kept / (kept.sum() + uses[-1]))


def _first_shares(model: HuggingFaceBackend, counts: pl.DataFrame) -> Floats:
    """Each id's share under the first method, whose recipes rely on the library's own ties."""
    encoder, weights = model.encode_in_bulk, counts["count"].to_numpy()
    uses, done = np.full(model.vocab_size, 0.5), 0
    for ids, lengths in in_order(encoder, batches(counts["pretoken"]), local=True):
        each = np.repeat(weights[done : (done := done + len(lengths))], lengths)
        uses += np.bincount(ids, each, len(uses))
    return np.asarray(uses / uses.sum())


def _candidates(
    text: Mix,
    words: pl.DataFrame,
    seen: pl.DataFrame | None,
    sentences: pl.DataFrame,
    wanted: list[str],
    recipe: Recipe,
) -> list[str]:
    """Every character, then the tokens of a large BPE that are whole characters, oldest first.

    `seen` is the `recount` of the words, and `text` is what the sentences were counted in.
    """
    rule, size, merges = recipe.rule, recipe.vocab_size, Merges()
    most = 256 + round(recipe.subwords * size)
    merges = add_merges(merges, merges.encode(words), seen, most, recipe, "Learning subwords")
    learned = subwords = _whole(merges)
    if more := round(recipe.superwords * size):
        rows, again = merges.encode(sentences), recount(text, rule.sentences, recipe, {})
        most = len(merges.tokens) + more
        learned = _whole(add_merges(merges, rows, again, most, recipe, "Learning superwords"))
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
    """With their other spellings, and by the rules of a shortest-path vocabulary."""
    if recipe.normalizer == "none":
        found = pl.concat([found, *_respelled(found)])
    # With no regex, only single digits cut every number alike.
    uneven = found.str.contains(r"\p{N}\p{N}") | found.str.contains_any(NOT_PORTABLE)
    special = recipe.control_tokens
    pieces = [
        piece
        for piece in found.filter(~uneven).unique(maintain_order=True)
        if assemble.may_be_token(piece, special)
        and not (recipe.portable and assemble.is_run(piece))
    ]
    runs = [run for piece in pieces for run in assemble.longer_runs(piece)]
    return pl.Series([*sorted(set("".join(pieces))), *pieces, *runs], dtype=pl.String)


def wanted_pieces(alphabet: str, normalizer: str, both_spellings: bool = True) -> list[str]:
    """Those that get a token even if the text lacks them. ASCII has its bytes."""
    given = normalized(pl.Series([*alphabet], dtype=pl.String), normalizer)
    found = sorted(char for char in set("".join(given)) if not char.isascii())
    if both_spellings and normalizer == "none":
        found += [unicodedata.normalize("NFD", char) for char in found]
        found.append(assemble.BYTE_ORDER_MARK)
    return list(dict.fromkeys(found))


def keep_best(
    pieces: list[str],
    size: int,
    text: Documents,
    lattices: list[Lattice],
    recipe: Recipe,
    wanted: Collection[str],
) -> NDArray[np.bool_]:
    """Drop the pieces that save least, a few at a time: each loss changes what the rest save.

    The `wanted` ones stay. Of pieces that save the same, the earlier stays.
    """
    if len(pieces) <= size:
        return np.ones(len(pieces), bool)
    if not lattices:
        raise InputError("The sample holds no document. Raise memory_gb, or use trainer_version=2.")
    names, is_first = pl.Series(pieces), recipe.trainer_version == 1
    # Unigram prices a character with no piece far above its one byte. The first method kept all of
    # ASCII for that reason, and `_ranking` keeps what the other pieces need.
    essential = (names.is_in(list(wanted)) | ((names.str.len_bytes() == 1) & is_first)).to_numpy()
    ranked = _by_value if is_first else _ranking(pieces, recipe.normalizer)
    alive, uses = np.ones(len(pieces), bool), [NO_USES] * len(lattices)
    with progress("Choosing tokens", recipe.rounds, "round") as bar:
        for done in range(1, recipe.rounds + 1):
            left = (1 - done / recipe.rounds) ** 2  # the close calls come last, in small steps
            evenly = size + round((len(pieces) - size) * left)
            keep = evenly if is_first else _between(size, len(pieces), left)
            uses = list(
                in_order(partial(_savings_of, alive), zip(lattices, uses, strict=True), local=True)
            )
            safe = None if is_first else keep // 2
            saved = _total_savings(text, uses, len(pieces), recipe.burst, safe)
            best = ranked(np.where(alive, np.where(essential, np.inf, saved), -1).round(6))
            alive = np.zeros(len(pieces), bool)
            alive[best[:keep]] = True
            release_freed()
            bar.update()
    return alive


def _between(low: int, high: int, share: float) -> int:
    return round((low + 1) * math.pow((high + 1) / (low + 1), share)) - 1


def _by_value(values: Floats) -> Integers:
    return np.argsort(-values, kind="stable")


def _respelled(pieces: pl.Series) -> list[pl.Series]:
    """With each letter that has two spellings as two characters, and as one."""
    joined = {parts: letter for letter, parts in TWO_SPELLINGS.items()}
    return [pieces.str.replace_many(TWO_SPELLINGS), pieces.str.replace_many(joined)]


def _ranking(pieces: list[str], normalizer: str) -> Callable[[Floats], Integers]:
    """The order of the pieces, in which none comes before one that it needs."""
    names, size = pl.Series(pieces), len(pieces)

    # A spelling that is no piece gets the spare place after the last.
    numbered = pl.int_range(size, eager=True)
    spellings = _respelled(names) if normalizer == "none" else []
    twins = [other.replace_strict(names, numbered, default=size).to_numpy() for other in spellings]
    points, ends = code_points(names)
    lengths = np.diff(ends, prepend=0)
    alone = np.full(0x110000, size)
    alone[points[ends[lengths == 1] - 1]] = np.flatnonzero(lengths == 1)
    runs = {piece: n for n, piece in enumerate(pieces) if assemble.is_run(piece)}
    chains = {
        n: [n, *(runs[other] for other in assemble.longer_runs(run) if other in runs)]
        for run, n in runs.items()
    }
    precedence = np.where(lengths == 1, -lengths.max(), 0)
    precedence -= (names == assemble.BYTE_ORDER_MARK).to_numpy()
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


def _savings_of(alive: NDArray[np.bool_], job: tuple[Lattice, Uses]) -> Uses:
    return savings(job[0], alive, job[1])


def _total_savings(
    text: Documents, parts: list[Uses], size: int, burst: float, safe: int | None
) -> Floats:
    """What each piece saves, with `burst`'s discount on repeats within a document.

    That discount falls hardest on a language of long documents, so it is then given back to each
    language as a whole, as measured on the pieces whose fate is open: all but the `safe` best.
    """
    counts, pieces, saved = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.append(0, np.cumsum(counts, dtype=np.int64))

    def add_up(job: tuple[str, Int32s]) -> tuple[str, Floats, Floats]:
        return job[0], *by_document(job[1], offsets, pieces, saved, text.weights, size, burst)

    # The first method's sums are taken in one run, so that they round as they always have.
    jobs = text.in_runs(None if safe is None else _ROWS_A_TASK)
    languages = []
    for language, found in groupby(in_order(add_up, jobs, local=True), itemgetter(0)):
        whole, kept = np.zeros(size), np.zeros(size)
        for _, more, less in found:
            whole += more
            kept += less
        used, weight = np.flatnonzero(whole), text.languages[language][0]
        languages.append((used, weight * whole[used], weight * kept[used]))
    total, fair = np.zeros(size), np.zeros(size)
    for used, _, kept in languages:
        total[used] += kept
    if safe is None:
        return total
    is_open = total <= -np.partition(-total, safe)[safe]
    for used, whole, kept in languages:
        open_ = is_open[used]
        fair[used] += kept * (whole[open_].sum() / kept[open_].sum() if open_.any() else 1)
    return fair


def lattices_of(text: Documents, pieces: list[str]) -> list[Lattice]:
    release_freed()
    trie, parts = build_trie(pieces), batches(text.pretokens, _BATCH_BYTES)
    return list(in_order(lambda texts: lattice(*code_points(texts), trie), parts, local=True))


@compiled
def lattice(points: NDArray[np.uint32], ends: Integers, trie: Integers) -> Lattice:
    fallbacks, degrees = np.empty(len(points), np.uint8), np.zeros(len(points), np.uint16)
    pieces, lengths = np.empty(6 * len(points), np.int32), np.empty(6 * len(points), np.uint16)
    found = row = 0
    for start in range(len(points)):
        row += start == ends[row]
        if found + ends[row] - start > len(pieces):
            pieces, lengths = np.concatenate((pieces, pieces)), np.concatenate((lengths, lengths))
        point, edge = points[start], ROOT
        fallbacks[start] = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
        for at in range(start, ends[row]):
            edge = follow(trie, edge, points[at])
            if edge == NONE:
                break
            if trie[edge, 1] != NONE:
                pieces[found], lengths[found] = trie[edge, 1], at + 1 - start
                found, degrees[start] = found + 1, degrees[start] + 1
    return Lattice(ends, fallbacks, degrees, pieces[:found].copy(), lengths[:found].copy())


@compiled
def savings(text: Lattice, alive: NDArray[np.bool_], earlier: Uses) -> Uses:
    """Pieces that are not alive leave the lattice for good. A pre-token that loses none keeps its
    `earlier` uses, if there are any, so each round is quicker than the last.
    """
    ends, fallbacks, degrees, pieces, lengths = text
    read = kept = old = 0
    longest = 1
    for row in range(len(ends)):
        longest = max(longest, ends[row] - (ends[row - 1] if row else 0))
    # The lattice of one pre-token. Its edges are listed by their start; first[i] is the first at i.
    first = np.zeros(longest + 1, np.int64)
    edges = np.empty((longest * (int(degrees.max()) + 1), 3), np.int32)  # end, piece, cost
    before, after = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.int64)
    chosen, detour = np.empty(longest, np.int64), np.empty(longest, np.int64)
    on_path = np.empty(longest, np.int64)
    counts, count = np.zeros(len(ends), np.int32), 0
    used, amounts = np.empty(len(degrees), np.int32), np.empty(len(degrees), np.int32)

    for row in range(len(ends)):
        origin = ends[row - 1] if row else 0
        size, found = ends[row] - origin, 0
        if len(earlier.numbers):
            stop, is_same, old = read, True, old + earlier.numbers[row]
            for at in range(origin, origin + size):
                stop += degrees[at]
            for at in range(read, stop):
                is_same &= alive[pieces[at]]
            if is_same:
                for at in range(read, stop):
                    pieces[kept], lengths[kept], kept = pieces[at], lengths[at], kept + 1
                for at in range(old - earlier.numbers[row], old):
                    used[count], amounts[count] = earlier.pieces[at], earlier.saved[at]
                    count += 1
                counts[row], read = earlier.numbers[row], stop
                continue
        before[: size + 1] = _FAR
        before[0] = 0
        for start in range(size):
            first[start] = found
            edges[found, 0], edges[found, 1] = start + 1, NONE
            edges[found, 2], found = fallbacks[origin + start], found + 1
            for _ in range(degrees[origin + start]):
                piece, reach, read = pieces[read], lengths[read], read + 1
                pieces[kept], lengths[kept] = piece, reach
                edges[found, 0], edges[found, 1], edges[found, 2] = start + reach, piece, 1
                kept, found = kept + alive[piece], found + alive[piece]
            degrees[origin + start] = found - first[start] - 1
            for e in range(first[start], found):
                before[edges[e, 0]] = min(before[edges[e, 0]], before[start] + edges[e, 2])
        first[size], after[size] = found, 0
        for start in range(size - 1, -1, -1):
            after[start] = _FAR
            for e in range(first[start], first[start + 1]):
                if edges[e, 2] + after[edges[e, 0]] <= after[start]:
                    after[start], chosen[start] = edges[e, 2] + after[edges[e, 0]], e

        # Every path covers a token's first character with one edge. The best path by any other
        # edge there is therefore the best path without that token.
        steps = start = 0
        while start < size:
            on_path[steps], detour[steps] = start, _FAR
            steps, start = steps + 1, edges[chosen[start], 0]
        step = 0
        for start in range(size):
            if step < steps and on_path[step] < start:
                step += 1
            for e in range(first[start], first[start + 1]):
                length, covered = before[start] + edges[e, 2] + after[edges[e, 0]], step
                while covered < steps and on_path[covered] < edges[e, 0]:
                    if e != chosen[on_path[covered]]:
                        detour[covered] = min(detour[covered], length)
                    covered += 1
        for step in range(steps):
            piece, saved = edges[chosen[on_path[step]], 1], detour[step] - after[0]
            if piece != NONE and saved > 0:
                used[count], amounts[count] = piece, saved
                count, counts[row] = count + 1, counts[row] + 1
    return Uses(counts, used[:count].copy(), amounts[:count].copy())


@compiled
def path_uses(text: Lattice, counts: Floats, scores: Floats) -> Floats:
    """How often each piece is on a pre-token's best path, and last, how many bytes are."""
    ends, fallbacks, degrees, pieces, lengths = text
    uses, read = np.zeros(len(scores) + 1), 0
    best, last = np.empty(MAX_PRETOKEN_BYTES + 1), np.empty(MAX_PRETOKEN_BYTES + 1, np.int64)
    for row in range(len(ends)):
        origin = ends[row - 1] if row else 0
        size = ends[row] - origin
        for at in range(size + 1):
            best[at] = -np.inf if at else 0.0
        for start in range(size):
            if best[start] - fallbacks[origin + start] > best[start + 1]:
                best[start + 1], last[start + 1] = best[start] - fallbacks[origin + start], NONE
            for edge in range(read, read + degrees[origin + start]):
                score, end = best[start] + scores[pieces[edge]], start + lengths[edge]
                if score > best[end]:
                    best[end], last[end] = score, edge
            read += degrees[origin + start]
        while size:
            if last[size] == NONE:
                uses[-1] += counts[row] * fallbacks[origin + size - 1]
                size -= 1
            else:
                uses[pieces[last[size]]] += counts[row]
                size -= lengths[last[size]]
    return uses


@compiled
def by_document(
    rows: Int32s,
    offsets: Integers,
    pieces: Int32s,
    saved: Int32s,
    weights: Floats,
    size: int,
    burst: float,
) -> tuple[Floats, Floats]:
    """What each piece saves in all, and if what it saves in a document counts to the power `burst`.

    A row is a document, a pre-token and its count there.
    """
    whole, kept = np.zeros(size), np.zeros(size)
    local, weighted, used, count = (
        np.zeros(size, np.int64),
        np.zeros(size),
        np.empty(size, np.int64),
        0,
    )
    discounts = np.empty(_USUAL_SAVINGS)
    for amount in range(1, _USUAL_SAVINGS):
        discounts[amount] = float(amount) ** (burst - 1)
    for row in range(len(rows)):
        if row + 2 * _AHEAD < len(rows):
            far, near = np.int64(rows[row + 2 * _AHEAD, 1]), offsets[rows[row + _AHEAD, 1]]
            prefetch(offsets, far)
            prefetch(weights, far)
            prefetch(pieces, near)
            prefetch(saved, near)
        word = rows[row, 1]
        for use in range(offsets[word], offsets[word + 1]):
            piece, amount = pieces[use], np.int64(saved[use]) * rows[row, 2]
            if local[piece] == 0:
                used[count], count = piece, count + 1
            local[piece] += amount
            weighted[piece] += amount * weights[word]
        if row + 1 == len(rows) or rows[row + 1, 0] != rows[row, 0]:
            for piece in used[:count]:
                whole[piece] += weighted[piece]
                own = local[piece]
                discount = discounts[own] if own < _USUAL_SAVINGS else float(own) ** (burst - 1)
                kept[piece] += weighted[piece] * discount
                local[piece] = weighted[piece] = 0
            count = 0
    return whole, kept


def cohesion(pieces: pl.Series, sentences: pl.DataFrame, pattern: str) -> Floats:
    """At each cut between a piece's words: its uses as whole words, as a share of all occurrences
    of the rarer side. A piece has the least of those shares, and one word has 1.

    A token that takes a small share of both sides splits what a model learns about each of them.
    """
    words, owners = _words(pieces, pattern)
    piece, length = pl.col("piece"), pl.col("word").str.len_chars().cum_sum().over("owner")
    cuts = (
        pl.DataFrame({"word": words, "owner": owners, "piece": pieces.gather(owners)})
        .with_columns(left=piece.str.head(length), right=piece.str.slice(length))
        .filter(pl.col("right") != "")
    )
    shares = np.ones(len(pieces))
    if cuts.height:
        phrases = pl.concat([cuts["piece"], cuts["left"], cuts["right"]]).unique().sort()
        counts = _count_phrases(phrases, sentences, pattern)
        whole, left, right = (
            counts[phrases.search_sorted(cuts[side]).to_numpy(), int(side == "piece")]
            for side in ("piece", "left", "right")
        )
        share = whole / np.minimum(left, right).clip(min=1)
        np.minimum.at(shares, cuts["owner"].to_numpy(), share)
    return shares


def _words(texts: pl.Series, pattern: str) -> tuple[pl.Series, Integers]:
    """The words of all the texts, and the text that each is from."""
    data, ends, documents = pretokenize(texts, pattern)
    return cut_at(data, ends), np.searchsorted(documents, ends)


def _count_phrases(phrases: pl.Series, sentences: pl.DataFrame, pattern: str) -> Floats:
    trie, weights = build_trie(phrases.to_list()), sentences["count"].to_numpy().astype(float)
    parts = list(batches(sentences["pretoken"]))

    def count(job: tuple[int, pl.Series]) -> Floats:
        words, owners = _words(job[1], pattern)
        return _occurrences(*code_points(words), owners + job[0], weights, trie, len(phrases))

    jobs = zip(np.cumsum([0, *map(len, parts)]).tolist(), parts, strict=False)
    return sum(in_order(count, jobs, local=True), np.zeros((len(phrases), 2)))


@compiled
def _occurrences(
    points: NDArray[np.uint32],
    ends: Integers,
    owners: Integers,
    weights: Floats,
    trie: Integers,
    size: int,
) -> Floats:
    """How often each phrase of the trie occurs within a sentence: at all, and as whole words."""
    counts, first = np.zeros((size, 2)), 0
    for start in range(len(points)):
        first += start == ends[first]
        edge, word, opens = ROOT, first, start == (ends[first - 1] if first else 0)
        for at in range(start, len(points)):
            edge = follow(trie, edge, points[at])
            if edge == NONE or owners[word] != owners[first]:
                break
            closes = at + 1 == ends[word]
            if trie[edge, 1] != NONE:
                counts[trie[edge, 1], 0] += weights[owners[first]]
                counts[trie[edge, 1], 1] += weights[owners[first]] * (opens and closes)
            word += closes
    return counts
