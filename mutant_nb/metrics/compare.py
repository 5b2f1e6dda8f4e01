"""`compare`, and the verdicts between tokenizers that it, `leaderboard` and every page show."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from itertools import combinations
from statistics import NormalDist

import numpy as np
import polars as pl

from mutant_nb.corpus.gold import Gold
from mutant_nb.errors import InputError
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.definitions import Chosen, choose
from mutant_nb.metrics.evaluate import needs_english, score_contests
from mutant_nb.metrics.intervals import (
    LEVEL,
    PASSAGES,
    USUAL,
    Blocks,
    Bootstrap,
    Floats,
    Spread,
    by_group,
    group_numbers,
    holm,
    p_values,
    ratio,
)
from mutant_nb.metrics.tally import Languages, Tests, as_tests
from mutant_nb.results import TRAINED_ON_IT
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest
from mutant_nb.runtime.parallel import running_on
from mutant_nb.runtime.tables import Summary
from mutant_nb.tokenizer.load import distinct_names, load, load_all, one_or_many

DEFAULT_METRICS = ("fertility", "bytes_per_token", "nsl")
COLUMNS = """tokenizer baseline dataset language metric value baseline_value difference low high n
flagged p_value note winner signature""".split()
MACRO = "macro average"
BEST, MAY_BE_BEST, BEHIND = "best", "may be best", "behind"
NO_VOCABULARY = pl.col("has_vocabulary").eq_missing(False)
#: Size alone moves a bigram model's bits, so it compares only vocabularies within this factor.
BIGRAM_METRICS, BIGRAM_SIZE_FACTOR = ("bigram_bpb", "bigram_ratio"), 1.1
_AT_ONCE = 50_000  # tests, which take a few kilobytes each
_SUBJECT = ["dataset", "language", "metric", "unit"]
_EACH_SIDE = ["value", "flagged", "changed", "seen", "trained", "patches"]


@public
def compare(
    tokenizer: object,
    baseline: object,
    corpus: Tests,
    *,
    languages: Languages = None,
    metrics: Chosen | None = None,
    resamples: int = 1000,
    seed: int = 0,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """Say whether a tokenizer beats a baseline in each language, and whether that is just noise.

    The test is a paired permutation test, which holds at any number of documents. Holm's method
    corrects each metric for all its rows, so that the chance of any false winner is at most 5%.
    A few long documents are tested in passages, and `note` then says that it holds for them only.

    Args:
        tokenizer: A `Tokenizer`, or anything that `load` takes.
        baseline: The tokenizer to compare it with, or a list of them.
        corpus: The test text, as `read_corpus` takes it; or a `Gold` list of words; or a list of
            those. "udhr" is built in, and "flores200" is fetched once.
        languages: Test only these. "flores200" also keeps its English where `premium` needs it.
        metrics: The names of the metrics, such as "fertility"; `{name: Metric}` for your own; or a
            list of both. The default is `fertility`, `bytes_per_token` and `nsl`.
        resamples: How often the documents are resampled for the intervals. With 0 there are none.
        seed: The seed of that resampling.
        executor: A `concurrent.futures` executor or a Dask client to work on. The default is this
            machine's threads.

    Returns:
        A table with a row for each baseline, metric and language, and for their macro average.
        `difference` is `value` less `baseline_value`, and `low` and `high` bound its 95% interval.
        There is a `winner` if the corrected `p_value` is at most 0.05, unless it loses text. `note`
        says why there is none and how much text would do, and names a tokenizer that changes text.

    Example:
        >>> mn.compare("mutant-indic-plus", "llama4", "sample/test")
    """
    asked, bootstrap = choose(metrics), Bootstrap(resamples, seed)
    first, given = load(tokenizer), one_or_many(baseline)
    first, *others = distinct_names([first, *load_all(given, skip=len(given) > 1)])
    if not (rivals := {rival.name: rival for rival in others}):
        raise InputError("No baseline to compare with. Give at least one that is available.")
    tests = as_tests(corpus, languages, needs_english(asked))
    usual = ([f"{t.kind}_f1"] if isinstance(t, Gold) else DEFAULT_METRICS for t in tests)
    asked = asked or choose([name for names in usual for name in names])
    with running_on(executor):
        contests = [([first, rival], rival) for rival in rivals.values()]
        scores = score_contests(contests, tests, asked, bootstrap)
    return Summary(comparison(first.name, dict(zip(rivals, scores, strict=True)), bootstrap))


def comparison(
    first: str, scores: Mapping[str, pl.DataFrame], bootstrap: Bootstrap = USUAL
) -> pl.DataFrame:
    """The table of `compare`, from the scores against each baseline, corrected for them all."""
    text, sides, tested = ["dataset", "metric"], {}, []
    for second, rows in scores.items():
        rows = rows.filter(pl.col("tokenizer").is_in([first, second]))
        defined = rows.filter(pl.col("value").is_not_null().all().over(*text, "language"))
        several = defined.filter(pl.col("language").n_unique().over(text) > 1)
        counted = pl.concat([rows.clear(), *(averaged(t, []) for t in several.partition_by(text))])
        sides[second] = rows, counted
        tested.append(_pair_tests(rows, counted, [(first, second)], bootstrap))
    found = _judged(pl.concat(tested, how="vertical_relaxed"))
    found = found.with_columns(flagged=_either("flagged"))
    return pl.concat(
        _laid_out(found.filter(baseline=second), first, second, *sides[second]) for second in sides
    )


def _laid_out(
    found: pl.DataFrame, first: str, second: str, scores: pl.DataFrame, counted: pl.DataFrame
) -> pl.DataFrame:
    """One baseline's verdicts: each dataset's languages, and then their average."""
    text, unit = ["dataset", "metric"], pl.col("unit")
    # A row is signed as the first tokenizer's, but against the second and on all that it averages.
    hashed = (
        pl.col("text_hash").implode().map_elements(lambda texts: digest(list(texts)), pl.String)
    )
    groups = counted.filter(tokenizer=first).sort("language").group_by(*text, "unit")
    means = groups.agg(pl.first("signature"), text=hashed, language=pl.lit(MACRO))
    means = means.with_columns(
        pl.col("signature").str.replace(r"text:[^|]*(\|kept:[^|]*)?", "text:" + pl.col("text"))
    )
    keys = [*text, "unit", "language"]
    signatures = pl.concat(
        t.select(*keys, "signature") for t in (scores.filter(tokenizer=first), means)
    )
    model = scores.filter(tokenizer=second)["fingerprint"][0]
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


def verdicts(
    scores: pl.DataFrame,
    counted: pl.DataFrame,
    pairs: Iterable[tuple[str, str]] | None = None,
    bootstrap: Bootstrap = USUAL,
) -> pl.DataFrame:
    """Test pairs of tokenizers on each row of `scores`, and on each dataset's mean of `counted`.

    Both tables are `described`. Holm's method corrects each metric for all of its tests. With no
    `pairs`, every two tokenizers are tested, and are listed both ways round.
    """
    rows = _judged(_pair_tests(scores, counted, pairs, bootstrap))
    if pairs is None:
        sides = {"tokenizer": "baseline"} | {name: f"baseline_{name}" for name in _EACH_SIDE}
        turned = rows.rename(sides | {theirs: ours for ours, theirs in sides.items()})
        turned = turned.with_columns(
            difference=pl.col("value") - pl.col("baseline_value"),
            low=-pl.col("high"),
            high=-pl.col("low"),
        )
        rows = pl.concat([rows, turned.select(rows.columns)])
    return rows.select(
        *("tokenizer", "baseline", *_SUBJECT, "value", "baseline_value", "difference"),
        *("low", "high", "n", _either("flagged").alias("flagged"), "p_value", "note", "winner"),
        "remark",
        ranked=~_either("flagged") & ~_either("trained") & ~_either("patches") & ~pl.col("unlike"),
    )


def standings(found: pl.DataFrame) -> pl.DataFrame:
    """Each ranked tokenizer's `verdict`, beside the one of its pairs that decides it.

    It is "best" if it beats every other, "behind" if it loses to any, and else "may be best".
    """
    keys, p = [*_SUBJECT, "tokenizer"], pl.col("p_value")
    won, lost = (pl.col("winner").eq_missing(pl.col(side)) for side in ("tokenizer", "baseline"))
    verdict = pl.when(lost).then(pl.lit(BEHIND)).when(won).then(pl.lit(BEST))
    deciding = [~lost, won, pl.when(lost).then(p).otherwise(-p), pl.col("difference").abs()]
    return (
        found.filter("ranked")
        .sort(*deciding, "baseline", nulls_last=True)
        .unique(keys, keep="first", maintain_order=True)
        .with_columns(verdict=verdict.when(p.is_not_null()).then(pl.lit(MAY_BE_BEST)))
    )


def lead(standing: pl.DataFrame) -> str:
    """What the test says of a tokenizer with the best figure, from its row of `standings`."""
    if not standing["verdict"].count():
        return "The lead is not tested."
    row = standing.row(0, named=True)
    p = "p < 0.001" if row["p_value"] < 0.001 else f"p = {row['p_value']:.3f}"
    changes = f"{row['tokenizer']} changes text"
    about = "; ".join(filter(None, [p, row["remark"], changes * (changes in (row["note"] or ""))]))
    if row["verdict"] == BEST:
        return f"The lead is real ({about})."
    return f"No lead over {row['baseline']} is shown ({about})."


def _either(name: str) -> pl.Expr:
    return pl.col(name) | pl.col(f"baseline_{name}")


def _pair_tests(
    scores: pl.DataFrame,
    counted: pl.DataFrame,
    pairs: Iterable[tuple[str, str]] | None,
    bootstrap: Bootstrap,
) -> pl.DataFrame:
    both = pl.concat([scores, counted])
    names = both["tokenizer"].unique().sort()
    chosen = pl.DataFrame(
        list(combinations(names, 2) if pairs is None else pairs),
        {"tokenizer": pl.String, "baseline": pl.String},
        orient="row",
    )
    metrics = both["metric"].unique(maintain_order=True).to_list() or [""]
    tests = both.height * chosen.height // max(len(names), 1)
    at_once = max(len(metrics) * _AT_ONCE // max(tests, 1), 1)
    tested = [
        _tested(
            rows.filter(pl.col("metric").is_in(metrics[at : at + at_once])),
            chosen,
            bootstrap,
            average,
        )
        for at in range(0, len(metrics), at_once)
        for rows, average in ((scores, False), (counted, True))
    ]
    return pl.concat(tested, how="vertical_relaxed")


def _tested(
    scores: pl.DataFrame, pairs: pl.DataFrame, bootstrap: Bootstrap, average: bool
) -> pl.DataFrame:
    """Each pair's difference with its interval, and its p-value before any correction."""
    blocks = Blocks.read(scores["blocks"])
    sides = scores.with_columns(trained=TRAINED_ON_IT, patches=NO_VOCABULARY).with_row_index("at")
    theirs = sides.select(
        *_SUBJECT,
        pl.col("at", "vocab_size", *_EACH_SIDE).name.prefix("baseline_"),
        baseline="tokenizer",
    )
    rows = (
        sides.select(
            "tokenizer",
            *_SUBJECT,
            "better",
            "n",
            "at",
            "vocab_size",
            *_EACH_SIDE,
            pl.col("kept").fill_null(100),
        )
        .join(pairs, "tokenizer", maintain_order="left_right")
        .join(theirs, ["baseline", *_SUBJECT], maintain_order="left")
    )
    if average:
        rows = rows.drop_nulls(["value", "baseline_value"]).with_columns(language=pl.lit(MACRO))
    ours, others = blocks[rows["at"]], blocks[rows["baseline_at"]]
    gaps, spread = ours.gaps_to(others), Spread.of(ours, less=others)
    spread.errors[np.isnan(gaps)] = np.nan
    # Entropy patches are as long as their threshold makes them, so no lead means anything.
    gaps[rows.select(_either("patches")).to_series().to_numpy()] = np.nan
    sizes = ["vocab_size", "baseline_vocab_size"]
    is_unlike = pl.max_horizontal(sizes) > BIGRAM_SIZE_FACTOR * pl.min_horizontal(sizes)
    is_unlike = pl.col("metric").is_in(BIGRAM_METRICS) & is_unlike.fill_null(False)
    rows = rows.with_columns(unlike=is_unlike).drop(sizes)
    gaps[rows["unlike"].to_numpy()] = np.nan
    totals = ours.above.sum(1), others.above.sum(1)
    rows = rows.drop("at", "baseline_at").with_columns(
        excess=ratio(totals[0] - totals[1], totals[0] + totals[1]),
        in_passages=ours.key.str.starts_with(PASSAGES).fill_null(False),
        unpaired=(ours.key != others.key).fill_null(False),
    )
    if average:
        keys = ["tokenizer", "baseline", *_SUBJECT, "better"]
        group = group_numbers(rows, keys)
        gaps, spread = by_group(gaps, group), spread.averaged(group)
        means = rows.group_by(keys, maintain_order=True).agg(
            pl.col(pl.Float64).mean(), pl.col(pl.Boolean).any(), pl.col(pl.Int64).sum()
        )
        rows = means.select(rows.columns)
    rows = rows.with_columns(difference=pl.col("value") - pl.col("baseline_value"))
    return rows.with_columns(**bootstrap.bounds(rows["difference"], spread)).with_columns(
        p_value=pl.Series(p_values(gaps)).fill_nan(None),
        z=_standard_scores(gaps),
        blocks=spread.filled.sum(1),
    )


def _standard_scores(gaps: Floats) -> Floats:
    return np.nan_to_num(ratio(gaps.sum(1), np.sqrt((gaps**2).sum(1)))).round(9)


def _flaw(ahead: pl.Expr) -> pl.Expr:
    """Why a lead may come from the metric itself, and so names no winner."""
    metric = pl.col("metric").str.split(" ").list.first()
    # Encoding English badly lowers every premium.
    costs_more = pl.when(ahead).then(pl.col("excess") > 0).otherwise(pl.col("excess") < 0)
    # Between equals, a / b and b / a both average over 1, so whichever is the baseline leads.
    is_baseline = pl.when(ahead).then("value").otherwise("baseline_value") == 1
    # What a normaliser discards need not be predicted.
    changes = pl.col("changed") - pl.col("baseline_changed")
    changes_more = pl.when(ahead).then(changes).otherwise(-changes) > 0
    return (
        pl.when(metric == "premium", costs_more)
        .then(pl.lit("a lower premium, but more tokens"))
        .when(metric == "nsl_per_line", is_baseline)
        .then(pl.lit("a mean of ratios favours the baseline"))
        .when(metric.is_in(BIGRAM_METRICS), changes_more)
        .then(pl.lit("fewer bits, but for changed text"))
    )


def _judged(rows: pl.DataFrame) -> pl.DataFrame:
    """With the corrected `p_value`, the `winner`, and a `note` on why there is none."""
    p = pl.col("p_value")
    rows = rows.with_columns(holm(p).over("metric"), tests=p.count().over("metric").clip(1))
    is_real, ahead = p <= LEVEL, (pl.col("z") < 0) == (pl.col("better") == "lower")
    flaw = pl.when(is_real).then(_flaw(ahead))
    won = pl.when(is_real, flaw.is_null(), ahead, ~pl.col("flagged")).then("tokenizer")
    winner = won.when(is_real, flaw.is_null(), ~ahead, ~pl.col("baseline_flagged")).then("baseline")

    needs, fewest = _text_needed(rows["tests"].unique())
    is_tie = pl.col("z") == 0
    state = (
        pl.when(is_real)
        .then(flaw)
        .when(_either("patches") | _either("trained") | pl.col("difference").is_null())
        .then(None)
        .when("unlike")
        .then(pl.lit("not tested: their sizes differ"))
        .when("unpaired")
        .then(pl.lit("not tested: evaluate them in one call"))
        .when(p.is_null())
        .then(pl.lit("not tested"))
        .when(pl.col("blocks") < fewest)
        .then("too little text: " + needs)
        .when(is_tie)
        .then(pl.lit("a tie"))
        .otherwise("unresolved: " + needs)
    )
    about_each = []
    for name, side in (("tokenizer", ""), ("baseline", "baseline_")):
        lossy, changed, _, trained, patches = (pl.col(side + fact) for fact in _EACH_SIDE[1:])
        text = pl.when(lossy).then(pl.lit(" loses text"))
        about_each += [
            pl.col(name) + pl.when(patches).then(pl.lit(" has no vocabulary")),
            pl.col(name) + text.when(changed > 0).then(pl.lit(" changes text")),
            pl.col(name) + pl.when(trained).then(pl.lit(" was trained on this text")),
        ]
    some = p.is_not_null() & (pl.col("seen") + pl.col("baseline_seen") > 0)
    about_test = [
        state,
        pl.when(some).then(pl.lit("training text is left out")),
        pl.when(is_real, "in_passages").then(pl.lit("holds for these few documents")),
    ]
    share = pl.col("kept").round(1).clip(None, 99.9)
    kept = pl.when(pl.col("kept") < 100).then(pl.format("on {}% of the listed entries", share))
    # On a few lopsided blocks, the interval can hold zero where the test is sure of the sign.
    disagrees = is_real & (pl.col("low") <= 0) & (pl.col("high") >= 0)
    return rows.with_columns(
        pl.when(~disagrees.fill_null(False)).then(pl.col("low", "high")),
        winner=winner,
        remark=phrases(*about_test),
        note=phrases(*about_test, *about_each, kept),
    )


def _text_needed(numbers_of_tests: pl.Series) -> tuple[pl.Expr, pl.Expr]:
    """How much text would settle a lead, in words; and the fewest blocks that can settle any."""
    tests = pl.col("tests")
    # A lead of this many standard errors passes four times in five. Errors shrink as √n.
    normal = NormalDist().inv_cdf
    clear = {n: normal(1 - LEVEL / 2 / n) + normal(0.8) for n in numbers_of_tests}
    times = (tests.replace_strict(clear, return_dtype=pl.Float64) / pl.col("z")) ** 2
    fewest = (2 * tests / LEVEL).log(2).ceil()
    needed = pl.max_horizontal(fewest, pl.when(pl.col("z") != 0).then(pl.col("n") * times).ceil())
    is_gold = pl.col("metric").str.contains("^(morph|identifier)_")
    noun = pl.when(is_gold).then(pl.lit("words")).otherwise(pl.lit("documents"))
    digits = needed.round_sig_figs(2).cast(pl.Int64, strict=False).cast(pl.String).str.reverse()
    grouped = digits.str.replace_all(r"(\d{3})\B", "$1,").str.reverse()
    return pl.format("needs about {} {}", grouped, noun), fewest


def phrases(*parts: pl.Expr | str) -> pl.Expr:
    return pl.concat_str(parts, separator="; ", ignore_nulls=True).replace("", None)
