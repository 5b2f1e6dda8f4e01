"""`compare`: two tokenizers on the same documents, resampled together."""

from concurrent.futures import Executor

import polars as pl

from mutant_nb.corpus.gold import Gold
from mutant_nb.metrics.averages import averaged, bounds, macro_average
from mutant_nb.metrics.bootstrap import Bootstrap
from mutant_nb.metrics.catalogue import Chosen, choose
from mutant_nb.metrics.counts import Tests, as_tests
from mutant_nb.metrics.evaluate import score_tests
from mutant_nb.results import signed
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import running_on
from mutant_nb.runtime.summary import Summary
from mutant_nb.tokenizer.load import distinct_names, load

MACRO = "macro average"
DEFAULT_METRICS = ("fertility", "bytes_per_token", "nsl")
COLUMNS = """tokenizer baseline dataset language metric value baseline_value difference low high n
flagged winner signature""".split()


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

    Both are scored on the same resamples of the documents, so a small difference can be told apart
    even where their own intervals overlap.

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
        is `value` less `baseline_value`, and `low` and `high` bound its 95% interval. `winner` is
        null if that interval holds zero, and is never a tokenizer that loses text.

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
    return Summary(comparison(scores, first.name, second.name))


def paired(scores: pl.DataFrame, against: pl.DataFrame) -> pl.DataFrame:
    """The one paired test: each row of `scores` less the matching row of `against`.

    It subtracts resample from resample. The lead is real, and has a `winner`, if the middle 95% of
    those differences, `low` to `high`, leaves out zero, and the leader does not lose text.
    """
    keys = ["dataset", "language", "metric", "unit"]
    theirs = against.select(
        *keys, baseline="tokenizer", baseline_value="value", drawn="resampled", lossy="flagged"
    )
    rows = scores.drop("baseline", strict=False).join(theirs, keys, maintain_order="left")
    gaps = pl.when(pl.col("low").is_not_null()).then(pl.col("resampled") - pl.col("drawn"))
    real = (pl.col("low") > 0) | (pl.col("high") < 0)
    ahead = (pl.col("high") < 0) == (pl.col("better") == "lower")
    winner = pl.when(real, ahead, ~pl.col("flagged")).then("tokenizer")
    return (
        rows.with_columns(difference=pl.col("value") - pl.col("baseline_value"), **bounds(gaps))
        .with_columns(
            winner=winner.when(real, ~ahead, ~pl.col("lossy")).then("baseline"),
            flagged=pl.col("flagged") | pl.col("lossy"),
        )
        .drop("resampled", "drawn", "lossy")
    )


def comparison(scores: pl.DataFrame, first: str, second: str) -> pl.DataFrame:
    """The table of `compare`, from scores: each dataset's languages, and then their average."""
    tables, pair = [], scores.filter(pl.col("tokenizer").is_in([first, second]))
    for _, rows in pair.group_by("dataset", "metric", maintain_order=True):
        rows = rows.sort("language", maintain_order=True)
        defined = rows.filter(pl.col("value").is_not_null().all().over("language"))
        if defined["language"].n_unique() > 1:
            rows = pl.concat([rows, _signed_average(defined)], how="diagonal_relaxed")
        theirs = rows.filter(tokenizer=second)
        plain = pl.col("signature").str.replace(r"\|baseline:[^|]*", "")
        model = theirs.select(signed("model").first()).item()
        tables.append(
            paired(rows.filter(tokenizer=first), theirs)
            .with_columns(plain.str.replace("|order:", f"|baseline:{model}|order:", literal=True))
            .select(COLUMNS)
        )
    return pl.concat(tables)


def _signed_average(rows: pl.DataFrame) -> pl.DataFrame:
    """Where words and characters are both there, each has an average of its own."""
    rows = averaged(rows, [])
    text = signed("text").implode().map_elements(lambda texts: digest(list(texts)), pl.String)
    signatures = rows.group_by("tokenizer", "unit").agg(pl.col("signature").first(), text=text)
    apart = (pl.col("unit") != "") & (pl.col("unit").n_unique() > 1)
    return (
        macro_average(rows)
        .join(signatures, ["tokenizer", "unit"], maintain_order="left")
        .with_columns(
            pl.col("signature").str.replace("text:[^|]*", "text:" + pl.col("text")),
            language=pl.when(apart).then(pl.lit(f"{MACRO}, per character")).otherwise("language"),
        )
    )
