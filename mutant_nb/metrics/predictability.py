"""`predictability`: how well a bigram model of each tokenizer's tokens predicts held-out text.

The cell of `predictability.ipynb` with the tag `bigram` holds the same source as that block. After
a change here, run `.ci/sync-cells`.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from mutant_nb.corpus.corpus import Corpus, streamed, total_bytes
from mutant_nb.corpus.datasets import left_to_test
from mutant_nb.corpus.read import Source, as_training_text
from mutant_nb.errors import InputError
from mutant_nb.metrics.definitions import choose
from mutant_nb.metrics.documents import check_sizes
from mutant_nb.metrics.evaluate import score
from mutant_nb.metrics.intervals import Bootstrap
from mutant_nb.metrics.tally import (
    Languages,
    Tables,
    Tests,
    against,
    as_tests,
    contestants,
    count_each,
    joined,
)
from mutant_nb.results import SCHEMA
from mutant_nb.runtime.callbacks import function_hash
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.progress import progress
from mutant_nb.runtime.tables import GuardedTable
from mutant_nb.tokenizer.segmenter import BULK_BYTES, Backend
from mutant_nb.tokenizer.tokenizer import Tokenizer

Model = Callable[[pl.DataFrame, pl.DataFrame, int], pl.Series]
_START = -1  # the left of a document's first token
_FOLD_ROWS = 4_000_000


# %% bigram
def kneser_ney(counts: pl.DataFrame, pairs: pl.DataFrame, vocab_size: int) -> pl.Series:
    """The bits of each pair's `right` token after its `left`, by the training pairs' `count`."""
    count, total, discount = pl.col("count"), pl.col("total"), 0.75
    lefts = counts.group_by("left").agg(total=count.sum(), followers=pl.len())
    rights = counts.group_by("right").agg(contexts=pl.len())
    for known, keys in [(counts, ["left", "right"]), (lefts, "left"), (rights, "right")]:
        pairs = pairs.join(known, keys, "left", maintain_order="left").fill_null(0)
    alone = (pl.col("contexts") + 1) / (counts.height + vocab_size)
    mixed = ((count - discount).clip(0) + discount * pl.col("followers") * alone) / total
    return pairs.select(-pl.when(total > 0).then(mixed).otherwise(alone).log(2)).to_series()


# %%
@public
def predictability(
    tokenizers: object,
    train: Source,
    test: Tests,
    *,
    languages: Languages = None,
    baseline: object = None,
    model: Model | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> pl.DataFrame:
    """Screen tokenizers for model quality in seconds, by the bits per byte of a bigram model.

    Each tokenizer gets one Kneser-Ney model of all the training text. A vocabulary's size alone
    moves its bits, so two that differ in size by over a tenth get no verdict.

    Args:
        tokenizers: One tokenizer or a list. Each is a `Tokenizer`, or anything that `load` takes.
        train: The text to fit the models to, as `read_corpus` takes it.
        test: The text to score them on, or a list of corpora. Documents that are also in `train`
            are left out.
        languages: Test only these.
        baseline: A tokenizer to measure `bigram_ratio` and `nsl` against. Those are its bits and
            its tokens over the baseline's, with paired intervals.
        model: A function to use in place of `kneser_ney` in `predictability.ipynb`.
        resamples: How often the documents are resampled for the intervals. With 0 there are none.
        seed: The seed of that resampling.

    Returns:
        A results table with `bigram_bpb`, for `leaderboard`, `table` and the charts.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> mn.leaderboard(mn.predictability([ours, plain], "sample/train", "sample/test"))
    """
    bootstrap, (loaded, reference) = Bootstrap(resamples, seed), contestants(tokenizers, baseline)
    everyone = {t.name: t for t in [*loaded, *filter(None, [reference])]}
    for name in (name for name, tokenizer in everyone.items() if not tokenizer.vocab_size):
        raise InputError(f"A bigram model needs a vocabulary, and {name} has none. Leave it out.")
    check_sizes(text := as_training_text(train))
    tests = [_held_out(test, text) for test in as_tests(test, languages)]
    counted = [
        (test, language)
        for test in tests
        for language in count_each(list(everyone.values()), test, set(), {})
    ]
    is_usual = model is None or function_hash(model) == function_hash(kneser_ney)
    training = text.fingerprint if is_usual else digest(text.fingerprint, function_hash(model))
    with progress("Counting pairs", text.size * len(everyone), "B") as bar:
        for name, tokenizer in everyone.items():
            counts = _count_pairs(tokenizer, text, bar.update)
            found = [
                pl.concat(_pairs(tokenizer, test, tables[name]["sources"]["language"][0]))
                for test, tables in counted
            ]
            pairs = pl.concat(found)
            bits = np.asarray((model or kneser_ney)(counts, pairs, tokenizer.vocab_size), float)
            if bits.shape != (pairs.height,) or not np.isfinite(bits).all():
                raise InputError("model must give a finite number of bits for each of the pairs.")
            each = np.split(bits, np.cumsum(list(map(len, found))))
            for (_, tables), own in zip(counted, each, strict=False):
                tables[name] = _with_bits(tables[name], own, training)
    metrics = choose(["bigram_bpb", *["bigram_ratio", "nsl"] * bool(reference)])
    scores = (
        score(joined(against(tables, loaded, reference)), metrics, bootstrap=bootstrap)
        for _, tables in counted
    )
    order = pl.col("tokenizer").cast(pl.Enum(list(everyone)))
    return GuardedTable(pl.concat(scores).sort(order, maintain_order=True).select(*SCHEMA))


def _held_out(test: object, text: Corpus) -> Corpus:
    if not isinstance(test, Corpus):
        raise InputError(
            "A bigram model is scored on running text. Give a corpus, not a gold list."
        )
    return left_to_test(test, text)


def _pairs(
    tokenizer: Tokenizer,
    corpus: Corpus,
    language: str | None = None,
    advance: Callable[[int], object] = int,
) -> Iterator[pl.DataFrame]:
    """A row for each token, as the `right` of a pair, in order."""
    backend = tokenizer.segmenter
    assert isinstance(backend, Backend)
    encode = backend.encode_in_bulk if corpus.size >= BULK_BYTES else backend.encode_flat

    def pairs_in(texts: pl.Series) -> pl.DataFrame:
        ids, lengths = encode(texts)
        left = np.roll(ids, 1)
        left[(np.cumsum(lengths) - lengths)[lengths > 0]] = _START
        advance(total_bytes(texts))
        return pl.DataFrame({"left": left, "right": ids}).cast(pl.Int32)

    yield pl.DataFrame(schema={"left": pl.Int32, "right": pl.Int32})
    yield from in_order(pairs_in, streamed(corpus, language), local=True)


def _count_pairs(
    tokenizer: Tokenizer, text: Corpus, advance: Callable[[int], object]
) -> pl.DataFrame:
    def folded(parts: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(parts).group_by("left", "right").agg(pl.col("count").sum())

    parts = []
    for pairs in _pairs(tokenizer, text, advance=advance):
        parts.append(pairs.with_columns(count=pl.lit(1, pl.Int64)))
        if sum(map(len, parts[1:])) > max(_FOLD_ROWS, parts[0].height):
            parts = [folded(parts)]
    return folded(parts)


def _with_bits(tables: Tables, bits: np.ndarray, training: str) -> Tables:
    """Each document, and each passage, takes the bits of so many tokens in turn."""
    total, tables = np.append(0, np.cumsum(bits)), dict(tables)
    for kind in tables.keys() & {"documents", "passages"}:
        ends = np.append(0, np.cumsum(tables[kind]["tokens"].to_numpy()))
        tables[kind] = tables[kind].with_columns(bits=np.diff(total[ends]))
    return tables | {"sources": tables["sources"].with_columns(training=pl.lit(training))}
