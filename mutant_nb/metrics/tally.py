"""`tally`: tokenizers and text in, plain tables of counts out."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import polars as pl

from mutant_nb.corpus.corpus import (
    Corpus,
    Mask,
    corpus_of,
    count_documents,
    origin,
    text_fingerprint,
)
from mutant_nb.corpus.datasets import records, seen_in
from mutant_nb.corpus.gold import Gold, share_kept
from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.corpus.public_sets import FLORES, public_set
from mutant_nb.corpus.read import Source, as_corpus, read_corpus
from mutant_nb.errors import InputError, notify, plural
from mutant_nb.metrics.documents import (
    TALLIES,
    Counters,
    check_sizes,
    tally_boundaries,
    tally_documents,
)
from mutant_nb.runtime import cache
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import in_order, running_on
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.load import distinct_names, load, load_all, one_or_many
from mutant_nb.tokenizer.patches import PatchBackend
from mutant_nb.tokenizer.tokenizer import Tokenizer

MAX_UNKNOWN_RATE = 0.01  # above it, a result is flagged and not ranked
KEYS = ["tokenizer", "dataset", "language"]
#: For each kind of gold list, the column that is 1 on its rows.
ENTRIES = {"morph": "gold_words", "identifier": "identifiers"}
BOUNDARY_COLUMNS = {"word", "cuts", "gold_cuts", "hits", "bytes", "lost_bytes", "changed", "seen"}
TOKEN_COLUMNS = {"id", "count", "vocab_size"}
SOURCES = pl.Schema(
    dict.fromkeys([*KEYS, "kind", "text", "english", "model"], pl.String())
    | dict.fromkeys(["baseline", "baseline_model"], pl.String())
    | dict.fromkeys(["flagged", "baseline_flagged", "has_vocabulary"], pl.Boolean())
    | {"vocab_size": pl.Int64()}
    | {"seen": pl.String()}  # a hash of which documents were trained on
    | {"tallied": pl.String()}  # a hash of the counts of Python code, which may change unseen
    | {"kept": pl.String()}  # the share of a gold list's entries, if some were dropped
)

Test = Corpus | Gold
Tests = Source | Gold | Iterable[Test]
Languages = str | Sequence[str] | None
Tables = dict[str, pl.DataFrame]


@public
@dataclass(frozen=True, eq=False)
class Counts:
    """What `tally` gives. Each table starts with the columns `tokenizer`, `dataset` and `language`.

    Attributes:
        documents: A row for each document, with its `bytes`, `words`, `tokens` and so on. Parallel
            text with English also has `english_tokens`.
        tokens: A row for each token that occurs, with its `id`, its `count` and the `vocab_size`.
        boundaries: A row for each `word` of a gold list, with its `cuts`, its `gold_cuts`, and the
            `hits` that are in both.
        sources: Hashes of the texts and tokenizers, from which results are signed.
        passages: Where a language has only a few long documents, a row for each of their passages.

    Example:
        >>> mn.tally("llama4", "sample/test").tokens.sort("count").tail()
    """

    documents: pl.DataFrame
    tokens: pl.DataFrame
    boundaries: pl.DataFrame
    sources: pl.DataFrame
    passages: pl.DataFrame


def joined(parts: Iterable[Tables]) -> Counts:
    """Columns that only some parts have are null in the others."""
    found, blank = list(parts), pl.DataFrame(schema=dict.fromkeys(KEYS, pl.String))
    return Counts(
        *(
            pl.concat([blank, *(p[name] for p in found if name in p)], how="diagonal")
            for name in (field.name for field in fields(Counts))
        )
    )


@public
def tally(
    tokenizers: object,
    test: Tests,
    *,
    languages: Languages = None,
    baseline: object = None,
    executor: Executor | None = None,
) -> Counts:
    """Count what tokenizers make of a test set. Every metric is computed from these counts.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        test: The test text, as `read_corpus` takes it; or a `Gold` list of words; or a list of
            those.
        languages: Test only these. "flores200" also keeps its English.
        baseline: A tokenizer whose counts are added to each document, as `baseline_tokens`.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.

    Returns:
        `Counts`, which holds plain Polars tables.

    Example:
        >>> counts = mn.tally(["mutant-indic", "llama4"], "sample/test")
        >>> fertility = pl.col("tokens").sum() / pl.col("words").sum()
        >>> counts.documents.group_by("tokenizer", "language").agg(fertility)
    """
    loaded, reference = contestants(tokenizers, baseline)
    with running_on(executor):
        return count_all(loaded, as_tests(test, languages, True), reference)


def count_all(
    tokenizers: Sequence[Tokenizer],
    tests: Iterable[Test],
    baseline: Tokenizer | None,
    cached: bool = False,
) -> Counts:
    """`tally`, for tokenizers and tests that are loaded already."""
    parts: list[Tables] = []
    for test in tests:
        everyone = [*tokenizers, baseline] if baseline and isinstance(test, Corpus) else tokenizers
        for counted in count_each(everyone, test, columns_of(test, baseline), {}, cached):
            parts += against(counted, tokenizers, baseline)
    counts = joined(parts)
    warn_of_baseline(counts.sources)
    return counts


def contestants(tokenizers: object, baseline: object) -> tuple[list[Tokenizer], Tokenizer | None]:
    """Load one tokenizer or several, and the baseline, which may be one of them by name."""
    loaded = load_all(one_or_many(tokenizers))
    if not loaded:
        raise InputError("No tokenizer to evaluate. Give at least one that is available.")
    if baseline is None:
        return distinct_names(loaded), None
    named = [tokenizer for tokenizer in loaded if tokenizer.name == baseline]
    *loaded, reference = distinct_names([*loaded, named[0] if len(named) == 1 else load(baseline)])
    return loaded, reference


def as_tests(given: Any, languages: Languages = None, premium: bool = False) -> list[Test]:
    """A list of paths is one corpus. A list with a corpus, gold list or set's name is several.

    `languages` narrows each text. For `premium`, FLORES also keeps its English.
    """
    listed = given if isinstance(given, list | tuple) else []
    several = any(isinstance(item, Test) or public_set(item) for item in listed)
    wanted = [languages] if isinstance(languages, str) else languages and list(languages)
    tests: list[Test] = []
    for item in given if several else [given]:
        test: Test
        if isinstance(item, Gold):
            test = item
        elif wanted is None:
            test = as_corpus(item)
        else:
            test = read_corpus(
                item, [*wanted, *[ENGLISH] * (premium and public_set(item) == FLORES)]
            )
        taken = [earlier.name for earlier in tests if type(earlier) is type(test)]
        if test.name in taken and isinstance(test, Corpus):
            test = read_corpus(test, name=f"{test.name} {len(tests) + 1}")
        elif test.name in taken:
            raise InputError(f"Two gold lists are named {test.name}. Read them in one call.")
        tests.append(test)
    return tests


def columns_of(test: Test, baseline: object) -> set[str]:
    """The columns that counting this test gives, unless more are asked for."""
    if isinstance(test, Gold):
        return BOUNDARY_COLUMNS | {ENTRIES[test.kind]}
    extra = {"baseline_tokens": baseline, "english_tokens": has_premium(test)}
    return {"document", "seen", *TALLIES, *TOKEN_COLUMNS, *filter(extra.get, extra)}


def count_each(
    tokenizers: Sequence[Tokenizer],
    test: Test,
    columns: Set[str],
    counters: Counters,
    cached: bool = False,
) -> Iterator[dict[str, Tables]]:
    """For one language at a time, each tokenizer's tables, with at least these columns."""
    everyone = list({tokenizer.name: tokenizer for tokenizer in tokenizers}.values())
    tables = (
        _of_text(everyone, test, columns, counters, cached)
        if isinstance(test, Corpus)
        else _of_gold(everyone, test, cached)
    )
    for source, by_name in tables:
        yield {t.name: _labelled(by_name[t.name], t, source) for t in everyone}


def _labelled(part: Tables, tokenizer: Tokenizer, source: dict[str, Any]) -> Tables:
    rows, model = part["documents" if "documents" in part else "boundaries"], tokenizer.segmenter
    facts = source | {
        "tokenizer": tokenizer.name,
        "model": tokenizer.fingerprint,
        "flagged": loses_text(rows),
        "has_vocabulary": not isinstance(model, PatchBackend),  # a function's is only unknown
        "vocab_size": tokenizer.vocab_size or None,
        "seen": digest(rows["seen"].to_numpy().tobytes()),
        "tallied": digest(rows.write_csv()) if model.in_python else None,
    }
    keys = [pl.lit(facts[key]).alias(key) for key in KEYS]
    part = {kind: t.with_columns(keys).select(*KEYS, *t.columns) for kind, t in part.items()}
    return part | {"sources": pl.DataFrame([facts], SOURCES)}


def against(
    counted: dict[str, Tables], tokenizers: Sequence[Tokenizer], baseline: Tokenizer | None
) -> Iterator[Tables]:
    """Some of one language's tables. On text, each row also has the baseline's counts."""
    for name in dict.fromkeys(tokenizer.name for tokenizer in tokenizers):
        part = dict(counted[name])
        if baseline and "documents" in part:
            theirs = counted[baseline.name]
            for kind in part.keys() & {"documents", "passages"}:
                sums = theirs[kind].select(pl.col("^(tokens|bits)$").name.prefix("baseline_"))
                part[kind] = part[kind].hstack(sums)
            part["sources"] = part["sources"].with_columns(
                baseline=pl.lit(baseline.name),
                baseline_model=pl.lit(baseline.fingerprint),
                baseline_flagged=theirs["sources"]["flagged"],
            )
        yield part


def loses_text(counted: pl.DataFrame) -> bool:
    return float(counted["lost_bytes"].sum()) > MAX_UNKNOWN_RATE * float(counted["bytes"].sum())


def warn_of_baseline(sources: pl.DataFrame) -> None:
    if (lossy := sources.filter("baseline_flagged")).height:
        languages = ", ".join(lossy["language"].unique(maintain_order=True))
        notify(
            f"The baseline {lossy['baseline'][0]} loses text in {languages}, so nsl and reduction "
            "mean little there. Choose another baseline."
        )


def _through_cache(
    cached: bool, count: Callable[[], Tables], tokenizer: Tokenizer, *inputs: object
) -> Tables:
    if not cached or tokenizer.segmenter.in_python:
        return count()
    key = digest(cache.code_hash("corpus", "tokenizer", "metrics"), tokenizer.fingerprint, *inputs)
    files = cache.once(key, lambda: {n: t.write_ipc(None).getvalue() for n, t in count().items()})
    return {name: pl.read_ipc(content) for name, content in files.items()}


def _of_text(
    tokenizers: list[Tokenizer], corpus: Corpus, columns: Set[str], counters: Counters, cached: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Tables]]]:
    check_sizes(corpus)
    seen = seen_documents(tokenizers, corpus)
    if premium := "english_tokens" in columns:
        check_aligned(corpus)
    english: dict[str, pl.Series] = {}
    shared = {"dataset": corpus.name, "kind": "text"}
    shared |= {"english": text_fingerprint(corpus, ENGLISH)} if premium else {}
    with progress(f"Evaluating on {corpus.name}", corpus.size * len(tokenizers), "B") as bar:

        def counted(language: str) -> tuple[str, dict[str, Tables]]:
            text, found = text_fingerprint(corpus, language), {}
            for t in tokenizers:
                count = partial(tally_documents, t, corpus, language, columns, counters, bar.update)
                inputs = text, language, sorted(columns & set(TALLIES))
                found[t.name] = _through_cache(cached and not counters, count, t, *inputs)
            return text, found

        languages = sorted(corpus.languages, key=lambda code: code != ENGLISH)
        # Two at once, so that one language's last batch leaves no core idle.
        results = in_order(counted, languages, local=True, threads=2)
        for language, (text, found) in zip(languages, results, strict=True):
            if not count_documents(corpus, language):
                notify(f"{origin(corpus, language)} has no words, so its metrics are null.")
            for tokenizer, part in zip(tokenizers, found.values(), strict=True):
                rows = part["documents"].select(pl.int_range(pl.len()).alias("document"), pl.all())
                rows = rows.with_columns(seen=seen[tokenizer.name][language].astype("int64"))
                if premium:
                    reference = english.setdefault(tokenizer.name, rows["tokens"])
                    english_seen = seen[tokenizer.name][ENGLISH].astype("int64")
                    rows = rows.with_columns(english_tokens=reference, english_seen=english_seen)
                size = pl.lit(tokenizer.vocab_size, pl.Int64)
                part |= {"documents": rows, "tokens": part["tokens"].with_columns(vocab_size=size)}
            yield shared | {"language": language, "text": text}, found


def _of_gold(
    tokenizers: list[Tokenizer], gold: Gold, cached: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Tables]]]:
    seen = _seen_words(tokenizers, gold)
    lists = gold.to_polars().with_row_index().partition_by("dataset", "language", as_dict=True)
    one = pl.lit(1, pl.Int64).alias(ENTRIES[gold.kind])
    with progress("Scoring boundaries", len(gold) * len(tokenizers), "word") as bar:
        for (dataset, language), entries in lists.items():
            text, found = digest(entries["morphs"].to_list()), {}
            for t in tokenizers:
                count = partial(tally_boundaries, t, entries, gold.kind == "identifier")
                table = _through_cache(cached, count, t, text, gold.kind)["boundaries"]
                table = table.with_columns(seen=seen[t.name][entries["index"]].astype("int64"))
                found[t.name] = {"boundaries": table.select(entries["word"], one, pl.all())}
                bar.update(entries.height)
            names = {"dataset": dataset, "language": language, "kept": share_kept(gold, entries)}
            yield names | {"kind": gold.kind, "text": text}, found


def has_premium(corpus: Corpus) -> bool:
    return corpus.parallel and ENGLISH in corpus.languages


def check_aligned(corpus: Corpus) -> None:
    if ENGLISH not in corpus.languages:
        raise InputError(
            f"{corpus.name}: premium needs English. Include it in the files and the languages."
        )
    expected = count_documents(corpus, ENGLISH)
    for language in corpus.languages:
        if (found := count_documents(corpus, language)) != expected:
            raise InputError(
                f"{origin(corpus, language)} has {plural(found, 'document')} and "
                f"{origin(corpus, ENGLISH)} has {expected:,}, but premium needs them aligned. "
                "Fix the files, or leave premium out of the metrics."
            )


def seen_documents(tokenizers: Sequence[Tokenizer], corpus: Corpus) -> dict[str, dict[str, Mask]]:
    """For each tokenizer and language, the documents that it is known to have been trained on."""
    sharing: dict[str, list[Tokenizer]] = {}
    for tokenizer in tokenizers:
        sharing.setdefault(digest(records(tokenizer.recipe)), []).append(tokenizer)
    seen: dict[str, dict[str, Mask]] = {}
    for group in sharing.values():
        masks, names = seen_in(corpus, records(group[0].recipe)), [t.name for t in group]
        seen |= dict.fromkeys(names, masks)
        if count := sum(int(mask.sum()) for mask in masks.values()):
            notify(
                f"{count:,} of {len(corpus):,} test documents in {corpus.name} also occur in the "
                f"training text of {', '.join(names)}. They flatter the figures, so they decide "
                "no verdict."
            )
    return seen


def _seen_words(tokenizers: Sequence[Tokenizer], gold: Gold) -> dict[str, Mask]:
    """For each tokenizer, the words that are known to be in the lexicon that it learned from."""
    words, seen = corpus_of({"words": gold.to_polars()["word"]}, gold.name), {}
    for tokenizer in tokenizers:
        lexicon = tokenizer.recipe.get("lexicon", {}).get("words_hash")
        seen[tokenizer.name] = seen_in(words, [{"corpus_hash": lexicon}] * bool(lexicon))["words"]
        if count := int(seen[tokenizer.name].sum()):
            notify(
                f"{count:,} of {len(gold):,} test words are in the lexicon of {tokenizer.name}, "
                "so they decide no verdict. Train with lexicon.without(test)."
            )
    return seen
