"""Verdicts between tokenizers. `compare`, `leaderboard` and every page take theirs from here."""

from collections.abc import Iterable
from itertools import combinations
from statistics import NormalDist

import numpy as np
import polars as pl

from mutant_nb.metrics.blocks import PASSAGES, Blocks, Floats, by_group, ratio
from mutant_nb.metrics.bootstrap import USUAL, Bootstrap, Spread, group_numbers
from mutant_nb.metrics.permutation import LEVEL, holm, p_values
from mutant_nb.results import KEPT, TRAINED_ON_IT, signed

MACRO = "macro average"
BEST, MAY_BE_BEST, BEHIND = "best", "may be best", "behind"
NO_VOCABULARY = signed("vocabulary").eq_missing("none")
_AT_ONCE = 50_000  # tests, which take a few kilobytes each
_SUBJECT = ["dataset", "language", "metric", "unit"]
_EACH_SIDE = ["value", "flagged", "changed", "seen", "trained", "patches"]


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
    rows = _judged(pl.concat(tested, how="vertical_relaxed"))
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
        ranked=~_either("flagged") & ~_either("trained") & ~_either("patches"),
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


def _either(name: str) -> pl.Expr:
    return pl.col(name) | pl.col(f"baseline_{name}")


def _tested(
    scores: pl.DataFrame, pairs: pl.DataFrame, bootstrap: Bootstrap, average: bool
) -> pl.DataFrame:
    """Each pair's difference with its interval, and its p-value before any correction."""
    blocks = Blocks.read(scores["blocks"])
    sides = scores.with_columns(trained=TRAINED_ON_IT, patches=NO_VOCABULARY).with_row_index("at")
    theirs = sides.select(
        *_SUBJECT, pl.col("at", *_EACH_SIDE).name.prefix("baseline_"), baseline="tokenizer"
    )
    rows = (
        sides.select(
            "tokenizer", *_SUBJECT, "better", "n", "at", *_EACH_SIDE, kept=KEPT.fill_null(100)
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
    return (
        pl.when(metric == "premium", costs_more)
        .then(pl.lit("a lower premium, but more tokens"))
        .when(metric == "nsl_per_line", is_baseline)
        .then(pl.lit("a mean of ratios favours the baseline"))
    )


def _judged(rows: pl.DataFrame) -> pl.DataFrame:
    p, tests = pl.col("p_value"), pl.col("tests")
    rows = rows.with_columns(holm(p).over("metric"), tests=p.count().over("metric").clip(1))
    is_real, ahead = p <= LEVEL, (pl.col("z") < 0) == (pl.col("better") == "lower")
    flaw = pl.when(is_real).then(_flaw(ahead))
    won = pl.when(is_real, flaw.is_null(), ahead, ~pl.col("flagged")).then("tokenizer")
    winner = won.when(is_real, flaw.is_null(), ~ahead, ~pl.col("baseline_flagged")).then("baseline")

    # A lead of this many standard errors passes four times in five. Errors shrink as √n.
    normal = NormalDist().inv_cdf
    clear = {n: normal(1 - LEVEL / 2 / n) + normal(0.8) for n in rows["tests"].unique()}
    times = (tests.replace_strict(clear, return_dtype=pl.Float64) / pl.col("z")) ** 2
    fewest = (2 * tests / LEVEL).log(2).ceil()
    is_tie = pl.col("z") == 0
    needed = pl.max_horizontal(fewest, pl.when(~is_tie).then(pl.col("n") * times).ceil())
    is_gold = pl.col("metric").str.contains("^(morph|identifier)_")
    noun = pl.when(is_gold).then(pl.lit("words")).otherwise(pl.lit("documents"))
    digits = needed.round_sig_figs(2).cast(pl.Int64, strict=False).cast(pl.String).str.reverse()
    grouped = digits.str.replace_all(r"(\d{3})\B", "$1,").str.reverse()
    needs = pl.format("needs about {} {}", grouped, noun)
    state = (
        pl.when(is_real)
        .then(flaw)
        .when(_either("patches") | _either("trained") | pl.col("difference").is_null())
        .then(None)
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


def phrases(*parts: pl.Expr | str) -> pl.Expr:
    return pl.concat_str(parts, separator="; ", ignore_nulls=True).replace("", None)
