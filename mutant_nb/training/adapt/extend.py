"""`extend`: continued BPE (arXiv 2512.03989), which learns further merges on a base's tokens."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.read import Source
from mutant_nb.errors import CorpusError, SettingError, TokenizerError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.tokenizer.assemble import to_symbols
from mutant_nb.tokenizer.backend import SPACE_MARKER, Backend, Integers
from mutant_nb.tokenizer.control import ROWS, UNKNOWN_ROWS
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.adapt import job, marks
from mutant_nb.training.adapt.base import Base, Points, open_base
from mutant_nb.training.adapt.words import Words, own_characters
from mutant_nb.training.merges import Merge, Sequences
from mutant_nb.training.mix.weights import Mix
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.scores import SCORES

_COVERAGE = 0.9995  # of the characters, as in SentencePiece; the rarest stay in bytes
_MARKED_SHARE = 0.1  # of the words, from which a regex that cuts at marks is worth a notice
_FREE = "keep_english=False (--no-keep-english)"


@public
def extend(
    base: object,
    corpus: Source,
    add: int = 4096,
    *,
    join_marks: bool = False,
    keep_english: bool | None = None,
    min_count: int = Recipe.min_count,
    name: str | None = None,
    executor: Executor | None = None,
    **settings: Any,
) -> Tokenizer:
    """Add tokens for new languages to a model's tokenizer. Every old id stays as it is.

    Args:
        base: The tokenizer to start from, as `load` takes it. It must be a byte-level BPE, or a BPE
            with byte fallback, so it cannot be one of `fewest_tokens`.
        corpus: Text in the new languages, as `read_corpus` takes it.
        add: The number of tokens to add.
        join_marks: Widen a regex that cuts words at their vowel signs, as GPT-2's does.
        keep_english: Learn no token that could change the ids of English or code. By default that
            holds unless they are in the corpus.
        min_count: Learn no token that the text holds fewer times than this.
        name: The name of the result.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.
        settings: `languages`, `curate`, `mix`, `temperature`, `dev` and `memory_gb`, as in `train`.

    Returns:
        A `Tokenizer`. To put it in the model, use `lm.replace_tokenizer`.

    Example:
        >>> wider = mn.extend("llama4", "sample/train/or.txt", add=500)
        >>> mn.compare(wider, "llama4", "sample/test", metrics="fertility")
    """
    add, min_count = job.checked_size("add", add), job.checked_size("min_count", min_count)
    for setting, value in {"join_marks": join_marks, "keep_english": keep_english}.items():
        if not isinstance(value, bool | None):
            raise SettingError(f"{setting} must be True or False; got {value!r}.")
    opened = marks.with_marks_joined(open_base(base)) if join_marks else open_base(base)
    if opened.source.config.get(ROWS) == UNKNOWN_ROWS:
        raise TokenizerError(
            f"{opened.source.name} was loaded without its model's config.json, which says where "
            "the model's ids end. Load it again while the hub can be reached."
        )
    own: dict[str, Any] = {
        "algorithm": "extend",
        "add": add,
        "join_marks": join_marks,
        "min_count": min_count,
    }
    name = f"{opened.source.name}+{add}" if name is None else name
    fit = partial(_fit, opened, add, keep_english, min_count)
    own["keep_english"] = keep_english
    wider = job.run(opened.source, opened.config, corpus, fit, name, own, settings, executor)
    _say_limits(wider)
    return wider


def _fit(
    base: Base, add: int, keep: bool | None, least: int, mix: Mix
) -> tuple[Backend, dict[str, Any]]:
    from mutant_nb.training.rarity import frequent, occurrences

    keep = not {"eng_Latn", CODE} & mix.sizes.keys() if keep is None else keep
    wanted = own_characters(mix) if keep else None
    words = Words(base, mix, wanted)
    if words.counts.is_empty():
        raise CorpusError(
            f"{mix.corpus.name}: no word has a letter of {', '.join(mix.sizes)} outside a to z, so "
            "new tokens would change how English is encoded. If the language is wrong, pass "
            f"as_language= to read_corpus (--as-language). To allow the change, pass {_FREE}."
        )
    points, ends, counts = words.symbols()
    allows = _rule(words.counts["pretoken"], wanted)
    facts: dict[str, Any] = {"first_new_id": len(base.tokens), "english_kept": keep}
    total = int(words.counts["count"].sum())
    marked = int(words.counts.filter(pl.col("pretoken").str.contains(marks.MARK))["count"].sum())
    if marked > _MARKED_SHARE * total and marks.cuts_at_marks(base):
        facts["pretokens_per_word"] = round(int(counts.sum()) / total, 2)
    characters = [] if base.byte_level else _characters(base, points, ends, counts, allows)
    seen = Words(base, true, wanted).counts if (true := mix.as_seen()) else words.counts
    if not base.byte_level:
        seen = seen.with_columns(pl.col("pretoken").str.replace_all(" ", SPACE_MARKER))
        times = occurrences([char.encode() for char in characters], seen)
        characters = [char for char, n in zip(characters, times, strict=True) if n >= least]
    # A script such as Han could take all the room, and leave none for words.
    base = base.with_tokens(characters := characters[: -(-add // 2)])
    room, write = add - len(characters), to_symbols if base.byte_level else bytes.decode
    stream = _learn(base, points, ends, counts, room, allows, least)
    if true:
        stream = frequent(stream, seen, least, room + 256)
    merges = [(write(left), write(right)) for left, right in islice(stream, room)]
    facts["added"] = len(characters) + len(merges)
    return base.with_tokens(list(map("".join, merges)), merges).backend(), facts


def _rule(pretokens: pl.Series, wanted: str | None) -> Callable[[bytes], bool]:
    """A token that holds the first two bytes of a wanted character cannot occur in other text."""
    if not wanted:
        return bool
    points = np.frombuffer(pretokens.str.join("").item().encode("utf-32-le"), "<u4")
    present = pl.Series(list(map(chr, np.flatnonzero(np.bincount(points)))))
    openings = {char.encode()[:2] for char in present.filter(present.str.contains(wanted))}
    return lambda token: any(token[at : at + 2] in openings for at in range(len(token) - 1))


def _characters(
    base: Base, points: Points, ends: Integers, counts: Integers, allows: Callable[[bytes], bool]
) -> list[str]:
    """Those that the base spells in bytes, commonest first. No merge can join such bytes."""
    weights = np.bincount(points, np.repeat(counts, np.diff(ends, prepend=0)))
    order = np.argsort(-weights, kind="stable")
    before = np.cumsum(weights[order]) - weights[order]
    common = map(chr, order[before < _COVERAGE * weights.sum()])
    return [c for c in common if c not in base.ids and not c.isascii() and allows(c.encode())]


def _learn(
    base: Base,
    points: Points,
    ends: Integers,
    counts: Integers,
    wanted: int,
    allows: Callable[[bytes], bool],
    least: int,
) -> Iterator[Merge]:
    from mutant_nb.training.engines import engine

    ids, lengths = base.merged(points, ends)
    if base.settings["model"]["ignore_merges"]:  # then a pre-token in the vocabulary is one token
        parted = np.insert(points, ends, 0xD800).tobytes()  # no text holds a surrogate
        lines = parted.decode("utf-32-le", "surrogatepass").split("\ud800")[:-1]
        counts = np.where(pl.Series(lines).is_in(base.tokens), 0, counts)
    open_rows = (lengths > 1) & (counts > 0)
    rows = Sequences(ids[np.repeat(open_rows, lengths)], lengths[open_rows], counts[open_rows])
    # The empty token stands for a symbol that the base lacks.
    tokens = [*map(base.spelled, base.tokens), b""]
    score = replace(SCORES["bpe_frequency"], min_count=least)
    return engine.learn_merges(rows, tokens, score, (), wanted, "Learning new tokens", allows)


def _say_limits(wider: Tokenizer) -> None:
    recipe, name = wider.recipe, wider.recipe["base"]["name"]
    if pieces := recipe.get("pretokens_per_word"):
        notify(
            f"The regex of {name} cuts words at their vowel signs, so no extension can take this "
            f"text below {pieces:.1f} tokens a word. join_marks=True (--join-marks) lifts that "
            "limit and leaves English as it is, but llama.cpp has no such regex."
        )
    if recipe["added"] < recipe["settings"]["add"]:
        notify(
            f"{wider.name} got {recipe['added']:,} of the {recipe['settings']['add']:,} tokens "
            "asked for: it finds no more to learn in this text. Add text, or ask for fewer."
        )
    taught = (code for code in recipe["settings"]["languages"] if code != "eng_Latn")
    latin = [code for code in taught if code.endswith("_Latn")]
    if latin and recipe["settings"]["keep_english"] is None and recipe["english_kept"]:
        notify(
            f"To leave English as it is, each new token for {', '.join(latin)} has a letter "
            f"outside a to z; a loan such as résumé may still change. {_FREE} saves more, and "
            "changes some English ids."
        )
