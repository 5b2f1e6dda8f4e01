"""`extend`: continued BPE (arXiv 2512.03989), which learns further merges on a base's tokens."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import batches, sample_bytes, utf8
from mutant_nb.corpus.languages import CODE
from mutant_nb.corpus.read import Source
from mutant_nb.corpus.scripts import main_scripts, script_code, scripts_of_language
from mutant_nb.errors import InputError, notify
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.assemble import code_points, to_symbols
from mutant_nb.tokenizer.backends import HuggingFaceBackend
from mutant_nb.tokenizer.control import ROWS, UNKNOWN_ROWS
from mutant_nb.tokenizer.patterns import JOINERS, PRETOKENIZERS, PUBLISHED, make_rule
from mutant_nb.tokenizer.segmenter import SPACE_MARKER, Added, Integers
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training import whole_tokens
from mutant_nb.training.base import Base, Points, adapt, checked_size, open_base
from mutant_nb.training.counts import Merge, Sequences, count_pretokens, totals, true_counts
from mutant_nb.training.mix import Mix, Trained
from mutant_nb.training.recipe import Recipe
from mutant_nb.training.scores import SCORES
from mutant_nb.training.whole_tokens import MARK

_COVERAGE = 0.9995  # of the characters, as in SentencePiece; the rarest stay in bytes
_MARKED_SHARE = 0.1  # of the words, from which a regex that cuts at marks is worth a notice
_FREE = "keep_english=False (--no-keep-english)"
_LEAST_SHARE = 0.2  # of the words of a text that names no script, for a script to be its own
_SAMPLE_BYTES = 200_000
_SYMBOLS = np.array(list(map(ord, to_symbols(bytes(range(256))))), np.uint32)
# These blocks also hold the symbols, emoji selectors and byte order mark of any language.
_SHARED = r"\x00-\x7f\u2000-\u2bff\ufe00-\uffff"
_LETTERS = r"\p{L}+"
# llama.cpp's converter knows a tokenizer by its ids for one test text, and would give this one the
# base's regex. The first branch makes a cut that only that text has, so the converter refuses.
_WITH_MARKS = rf"(?:c(?=oncatenated\) ✅)|\p{{L}}+(?:{MARK}+[{JOINERS}]?\p{{L}}*)*)"

#: Pre-tokens end to end in the vocabulary's symbols, their ends, and their counts.
Symbols = tuple[Points, Integers, Integers]


@public
def extend(
    base: object,
    corpus: Source,
    add: int = 4096,
    *,
    join_marks: bool | None = None,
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
        join_marks: What to do if the base's regex cuts words at their vowel signs, as GPT-2's does.
            By default, tokens that are matched whole span those cuts. True widens the regex, which
            saves more but rules out llama.cpp. With False, no token spans a cut.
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
    add, min_count = checked_size("add", add), checked_size("min_count", min_count)
    for setting, value in {"join_marks": join_marks, "keep_english": keep_english}.items():
        if not isinstance(value, bool | None):
            raise InputError(f"{setting} must be True or False; got {value!r}.")
    opened = _with_marks_joined(open_base(base)) if join_marks else open_base(base)
    if opened.source.config.get(ROWS) == UNKNOWN_ROWS:
        raise InputError(
            f"{opened.source.name} was loaded without its model's config.json, which says where "
            "the model's ids end. Load it again while the hub can be reached."
        )
    own: dict[str, Any] = {
        "algorithm": "extend",
        "add": add,
        "join_marks": join_marks,
        "min_count": min_count,
        "keep_english": keep_english,
    }
    name = f"{opened.source.name}+{add}" if name is None else name
    trainer = partial(_add_tokens, opened, add, keep_english, min_count, join_marks is None)
    wider = adapt(opened.source, opened.config, corpus, trainer, name, own, settings, executor)
    _say_limits(wider)
    return wider


def _add_tokens(
    base: Base, add: int, keep: bool | None, least: int, may_span: bool, mix: Mix, recipe: Recipe
) -> Trained:
    from mutant_nb.training.engine import frequent, occurrences

    keep = not {"eng_Latn", CODE} & mix.sizes.keys() if keep is None else keep
    wanted = _own_characters(mix) if keep else None
    form, pattern, are_pretokens = _word_rule(base)
    recipe = replace(recipe, normalizer=form)
    holds_wanted = pl.col("pretoken").str.contains(wanted) if wanted else pl.lit(True)
    words, sampled = count_pretokens(mix, pattern, recipe)
    words = words.filter(holds_wanted)
    if words.is_empty():
        raise InputError(
            f"{mix.corpus.name}: no word has a letter of {', '.join(mix.sizes)} outside a to z, so "
            "new tokens would change how English is encoded. If the language is wrong, pass "
            f"as_language= to read_corpus (--as-language). To allow the change, pass {_FREE}."
        )
    allows = _token_rule(words["pretoken"], wanted)
    true = true_counts(mix, pattern, recipe, sampled)
    seen = words if true is None else true.filter(holds_wanted)
    if not base.byte_level:
        seen = seen.with_columns(pl.col("pretoken").str.replace_all(" ", SPACE_MARKER))
    facts: dict[str, Any] = {"first_new_id": len(base.tokens), "english_kept": keep}
    earlier = [text for text, index in base.added_ids.items() if not base.added[index]]

    def admitted(tokens: list[str]) -> list[str]:
        new = [t for t in tokens if t not in base.vocabulary and allows(t.encode())]
        times = occurrences([token.encode() for token in new], seen)
        return [token for token, count in zip(new, times, strict=True) if count >= least]

    def learned(start: Base, symbols: Symbols, room: int) -> list[Merge]:
        stream = _learn(start, *symbols, room, allows, least)
        if true is not None:
            stream = frequent(stream, seen, least, room + 256)
        return list(islice(stream, room))

    def extended(whole: list[str]) -> Trained:
        symbols = _in_symbols(base, whole_tokens.left_by(words, [*earlier, *whole]), are_pretokens)
        # A script such as Han could take all the room, and leave none for words.
        characters = [] if base.byte_level else admitted(_characters(*symbols))[: -(-add // 2)]
        start = base.with_tokens(characters) if characters else base
        write = to_symbols if base.byte_level else bytes.decode
        found = learned(start, symbols, add - len(characters) - len(whole))
        merges = [(write(left), write(right)) for left, right in found]
        own: dict[str, Any] = {"added": len(characters) + len(merges) + len(whole)}
        total = int(words["count"].sum())
        marked = int(words.filter(pl.col("pretoken").str.contains(MARK))["count"].sum())
        if (
            cuts
            and not (may_span or whole_tokens.among(earlier))
            and marked > _MARKED_SHARE * total
        ):
            own["pretokens_per_word"] = round(int(symbols[2].sum()) / total, 2)
        wider = start.with_tokens(list(map("".join, merges)), merges).backend()
        # An engine that takes added tokens in the order of their ids then takes the longest first.
        added = [Added(t, None, {}) for t in sorted(whole, key=lambda t: -len(t.encode()))]
        return Trained(wider.with_added(added), facts | own, sampled)

    def length(trained: Trained) -> int:
        parts = (trained.backend.encode_flat(batch)[1] for batch in batches(words["pretoken"]))
        return int(np.concatenate(list(parts)) @ words["count"].to_numpy())

    cuts = _cuts_at_marks(base)
    if not (cuts and may_span and (offered := admitted(whole_tokens.candidates(words, add)))):
        return extended([])
    # Merges and whole tokens share the room by what each would save.
    ranked = whole_tokens.best(words, offered, add, earlier)
    rest = whole_tokens.left_by(words, [*earlier, *ranked["token"]])
    tried = learned(base, _in_symbols(base, rest, are_pretokens), add)
    saved = np.minimum.accumulate(occurrences(list(map(b"".join, tried)), rest))
    rivals = np.pad(ranked["saves"].to_numpy(), (0, add - ranked.height))[::-1]
    room = add - int((saved > rivals[: len(saved)]).sum())
    whole = whole_tokens.best(words, ranked["token"].to_list(), room, earlier)["token"].to_list()
    # Where the base knows the language well, they can break up more of its tokens than they save.
    return min(extended([]), extended(whole), key=length)


def _token_rule(pretokens: pl.Series, wanted: str | None) -> Callable[[bytes], bool]:
    """A token that holds the first two bytes of a wanted character cannot occur in other text."""
    if not wanted:
        return bool
    points = np.frombuffer(pretokens.str.join("").item().encode("utf-32-le"), "<u4")
    present = pl.Series(list(map(chr, np.flatnonzero(np.bincount(points)))))
    openings = {char.encode()[:2] for char in present.filter(present.str.contains(wanted))}
    return lambda token: any(token[at : at + 2] in openings for at in range(len(token) - 1))


def _characters(points: Points, ends: Integers, counts: Integers) -> list[str]:
    """The common ones, commonest first. No merge can join the bytes that one falls back to."""
    weights = np.bincount(points, np.repeat(counts, np.diff(ends, prepend=0)))
    order = np.argsort(-weights, kind="stable")
    before = np.cumsum(weights[order]) - weights[order]
    common = map(chr, order[before < _COVERAGE * weights.sum()])
    return [char for char in common if not char.isascii()]


def _learn(
    base: Base,
    points: Points,
    ends: Integers,
    counts: Integers,
    wanted: int,
    allows: Callable[[bytes], bool],
    least: int,
) -> Iterator[Merge]:
    from mutant_nb.training import engine

    ids, lengths = base.merged(points, ends)
    if base.ignore_merges:  # then a pre-token in the vocabulary is one token
        joined = np.insert(points, ends, 0xD800).tobytes()  # no text holds a surrogate
        lines = joined.decode("utf-32-le", "surrogatepass").split("\ud800")[:-1]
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
            f"The regex of {name} cuts words at their vowel signs, so no extension can take the "
            f"training text below {pieces:.1f} tokens a word. Other text has its own such limit. "
            "To lift it, leave out join_marks=False (--no-join-marks)."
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


def _own_characters(mix: Mix) -> str:
    """A class for Polars: what the languages' scripts have and plain English has not."""
    scripts = set()
    for language in mix.sizes:
        if not (found := scripts_of_language(language)):
            text = (
                sample_bytes(mix.corpus, language, _SAMPLE_BYTES)
                .str.extract_all(r"\w+")
                .explode()
                .drop_nulls()
            )
            shares = main_scripts(text).drop_nulls().value_counts(normalize=True, name="share")
            found = shares.filter(pl.col("share") >= _LEAST_SHARE)["script"].to_list()
        scripts |= set(map(script_code, found))
    # By script extension, a danda is Devanagari's and Bengali's, and a middle dot is Latin's too.
    classes = [
        r"\p{sc=Latn}" if code == "Latn" else rf"[\p{{scx={code}}}--\p{{scx=Latn}}]"
        for code in sorted(scripts or {"Latn"})
    ]
    return f"[[{''.join(classes)}]--[{_SHARED}]]"


def _word_rule(base: Base) -> tuple[str, str, bool]:
    """The normaliser and regex to count by, and whether that gives the base's own pre-tokens.

    It is the base's one regex if that keeps words whole. Otherwise spaces cut the text first.
    """
    forms = {name.lower() for name in base.normalizers}
    form = next(iter(forms & {"nfc", "nfd", "nfkc"}), "nfkc" if "precompiled" in forms else "none")
    if not base.byte_level:  # it may cut nowhere, but its tokens keep to words
        return form, make_rule("indic", "single").pattern, True
    match base.cuts:
        case [
            {"pattern": {"Regex": pattern}, "behavior": "Isolated"},
            {"use_regex": False, "add_prefix_space": False},
        ] if forms <= {form} and not _cuts_at_marks(base):
            return form, pattern, True
    return form, PRETOKENIZERS["space_prefix"].pattern, False


def _in_symbols(base: Base, table: pl.DataFrame, are_pretokens: bool) -> Symbols:
    if not are_pretokens and table.height:
        parts, cut = [], _splitter(base).pretokens
        with progress("Cutting words", table.height, "word") as bar:
            for batch in batches(table["pretoken"]):
                parts.append(pl.Series(list(map(cut, batch))))
                bar.update(len(batch))
        table = totals(table.with_columns(pretoken=pl.concat(parts)).explode("pretoken"))
        table = table.drop_nulls()
    elif base.byte_level:
        data, ends = utf8(table["pretoken"])
        return _SYMBOLS[np.frombuffer(data, np.uint8)], ends, table["count"].to_numpy()
    elif SPACE_MARKER in base.vocabulary:
        table = table.with_columns(pl.col("pretoken").str.replace_all(" ", SPACE_MARKER))
    points, ends = code_points(table["pretoken"])
    return points.copy(), ends, table["count"].to_numpy()


def _splitter(base: Base) -> HuggingFaceBackend:
    """Its normaliser and pre-tokenizer, with no vocabulary."""
    bare: dict[str, Any] = base.settings | {"added_tokens": [], "post_processor": None}
    return replace(base, settings=bare, vocabulary={}, merges=[]).backend()


def _cuts_at_marks(base: Base) -> bool:
    return len(_splitter(base).pretokens("किताबें")) > 1


def _with_marks_joined(base: Base) -> Base:
    """A base's regex may cut words at their vowel signs, and no token can span a cut."""
    if not _cuts_at_marks(base):
        return base
    steps = [wider for step in base.cuts for wider in _widened(step)]
    rule = {"type": "Sequence", "pretokenizers": steps}
    wider = replace(base, settings=base.settings | {"pre_tokenizer": rule})
    if _cuts_at_marks(wider):
        raise InputError(
            f"The pre-tokenizer of {base.source.name} cuts at marks in a way that cannot be "
            "widened without changing English. Leave out join_marks."
        )
    return wider


def _widened(step: dict[str, Any]) -> list[dict[str, Any]]:
    # After a split of ours, ByteLevel would put its space before every pre-token.
    if step["type"] == "ByteLevel" and step["use_regex"] and not step["add_prefix_space"]:
        split = {"type": "Split", "behavior": "Isolated", "invert": False}
        split["pattern"] = {"Regex": PUBLISHED["gpt2"]}
        return [*_widened(split), step | {"use_regex": False}]
    if step["type"] == "Split" and (pattern := step["pattern"].get("Regex")):
        return [step | {"pattern": {"Regex": pattern.replace(_LETTERS, _WITH_MARKS)}}]
    return [step]
