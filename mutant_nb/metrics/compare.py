"""`compare`: two tokenizers on the same documents, with a verdict for each language."""

from concurrent.futures import Executor

import polars as pl

from mutant_nb.corpus.gold import Gold
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.bootstrap import USUAL, Bootstrap
from mutant_nb.metrics.catalogue import Chosen, choose
from mutant_nb.metrics.counts import Tests, as_tests
from mutant_nb.metrics.evaluate import score_tests
from mutant_nb.metrics.verdicts import MACRO, verdicts
from mutant_nb.results import signed
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import running_on
from mutant_nb.runtime.summary import Summary
from mutant_nb.tokenizer.load import distinct_names, load

DEFAULT_METRICS = ("fertility", "bytes_per_token", "nsl")
COLUMNS = """tokenizer baseline dataset language metric value baseline_value difference low high n
flagged p_value note winner signature""".split()


@public
def compare(
    tokenizer: object,
    baseline: object,
    corpus: Tests,
    *,
    metrics: Chosen | None = None,
    resamples: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Say which of two tokenizers is better in each language, and whether that is more than noise.

    The test is a paired permutation test, which holds at any number of documents. Holm's method
    corrects each metric for all its rows, so that the chance of any false winner is at most 5%.
    A few long documents are tested in passages, and `note` then says that it holds for them only.

    Args:
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        baseline: The tokenizer to compare it with.
        corpus: The test text, as `read_corpus` takes it; or a `Gold` list of words; or a list of
            those.
        metrics: The names of the metrics, such as "fertility"; `{name: Metric}` for your own; or a
            list of both. The default is `fertility`, `bytes_per_token` and `nsl`.
        resamples: How often the documents are resampled for the intervals. With 0 there are none.
        seed: The seed of that resampling.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.

    Returns:
        A table with a row for each metric and language, and for their macro average. `difference`
        is `value` less `baseline_value`, and `low` and `high` bound its 95% interval. There is a
        `winner` if the corrected `p_value` is at most 0.05, unless it loses text. `note` says why
        there is none and how much text would do, and names a tokenizer that changes text.

    Example:
        >>> mn.compare("mutant-indic-plus", "llama4", "sample/test")
    """
    asked, bootstrap = choose(metrics), Bootstrap(resamples, seed)
    first, second = distinct_names([load(tokenizer), load(baseline)])
    tests = as_tests(corpus)
    usual = ([f"{t.kind}_f1"] if isinstance(t, Gold) else DEFAULT_METRICS for t in tests)
    asked = asked or choose([name for names in usual for name in names])
    with running_on(executor):
        scores = score_tests([first, second], tests, second, asked, bootstrap, warn=False)
    return Summary(comparison(scores, first.name, second.name, bootstrap))


def comparison(
    scores: pl.DataFrame,
    first: str,
    second: str,
    bootstrap: Bootstrap = USUAL,
) -> pl.DataFrame:
    """The table of `compare`, from scores: each dataset's languages, and then their average."""
    scores = scores.filter(pl.col("tokenizer").is_in([first, second]))
    text, unit = ["dataset", "metric"], pl.col("unit")
    defined = scores.filter(pl.col("value").is_not_null().all().over(*text, "language"))
    several = defined.filter(pl.col("language").n_unique().over(text) > 1)
    counted = pl.concat([scores.clear(), *(averaged(t, []) for t in several.partition_by(text))])
    found = verdicts(scores, counted, [(first, second)], bootstrap)

    hashed = signed("text").implode().map_elements(lambda texts: digest(list(texts)), pl.String)
    groups = counted.filter(tokenizer=first).sort("language").group_by(*text, "unit")
    means = groups.agg(pl.first("signature"), text=hashed, language=pl.lit(MACRO))
    means = means.with_columns(
        pl.col("signature").str.replace(r"text:[^|]*(\|kept:[^|]*)?", "text:" + pl.col("text"))
    )
    keys = [*text, "unit", "language"]
    signatures = pl.concat(
        t.select(*keys, "signature") for t in (scores.filter(tokenizer=first), means)
    )
    model = scores.filter(tokenizer=second).select(signed("model").first()).item()
    plain = pl.col("signature").str.replace(r"\|baseline:[^|]*", "")
    is_macro = pl.col("language") == MACRO
    # Where words and characters are both there, each has an average of its own.
    apart = is_macro & (unit != "") & (unit.filter(is_macro).n_unique().over(text) > 1)
    order = [pl.col(key).cast(pl.Enum(scores[key].unique(maintain_order=True))) for key in text]
    return (
        found.join(signatures, keys)
        .sort(*order, is_macro, "language", "unit")
        .with_columns(
            plain.str.replace("|order:", f"|baseline:{model}|order:", literal=True),
            language=pl.when(apart).then(f"{MACRO}, per " + unit).otherwise("language"),
        )
        .select(COLUMNS)
    )
