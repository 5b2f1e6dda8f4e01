"""Results that come from several training runs: differences, their errors, and rankings."""

import numpy as np
import polars as pl

from mutant_nb.errors import check_name
from mutant_nb.metrics.catalogue import metric_of
from mutant_nb.metrics.permutation import LEVEL, holm
from mutant_nb.results import OVERALL, reads_table, select_metric, signed
from mutant_nb.runtime.summary import Summary
from mutant_nb.tokenizer.tokenizer import Tokenizer, name_of

_BASIS = pl.concat_str(signed(key).fill_null("") for key in ("text", "training", "flops of"))


def t_test(t: float, freedom: float) -> tuple[float, float]:
    """Student's two-sided p-value, and his quantile for a 95% interval.

    With t = √freedom × tan θ, the density of θ is a power of its cosine.
    """
    angles = np.linspace(0, np.pi / 2, 100_001)
    mass = np.cumsum(np.r_[0, np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)])
    inside = np.interp(np.arctan(abs(t) / np.sqrt(freedom)), angles, mass / mass[-1])
    return 1 - inside, np.sqrt(freedom) * np.tan(np.interp(1 - LEVEL, mass / mass[-1], angles))


@reads_table()
def over_seeds(
    results: pl.DataFrame, baseline: str | Tokenizer = "bpe_frequency", metric: str = "bpb"
) -> pl.DataFrame:
    """Average language models over their seeds, and compare each tokenizer with a baseline.

    Only runs on the same text and settings are set against each other.

    Args:
        results: A table from `lm.proxy_lm`.
        baseline: One of its tokenizers, or that tokenizer's name.
        metric: The metric to compare.

    Returns:
        A table of each mean `value`, its `difference` from the baseline's, and the `standard_error`
        of that. `low` and `high` bound a 95% t interval, which is paired by seed for runs of the
        ladder. Holm's method corrects `p_value` for the other tokenizers, and in a language's row
        also for the other languages. A difference is `resolved` if that is at most 0.05.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.over_seeds(runs, baseline=plain)
    """
    rows = select_metric(results, metric).unique(maintain_order=True).with_columns(basis=_BASIS)
    baseline = name_of(baseline)
    check_name("baseline", baseline, rows["tokenizer"].unique(maintain_order=True))
    keys, value = ["dataset", "language", "basis"], pl.col("value")
    twins = rows.filter(tokenizer=baseline).group_by(*keys, "seed").agg(twin=value.mean())
    gap = value - pl.col("twin")
    means = (
        rows.join(twins, [*keys, "seed"], "left", maintain_order="left")
        .group_by(*keys, "tokenizer", maintain_order=True)
        .agg(
            pl.col("flagged").any(),
            value.mean(),
            seeds=value.count().cast(pl.Int64),
            variance=value.var() / value.count(),
            paired=signed("paired").is_not_null().all(),
            gap=gap.mean(),
            gap_variance=gap.var() / gap.count(),
            pairs=gap.count(),
        )
    )
    reference = means.filter(tokenizer=baseline).select(
        *keys, base="value", noise="variance", base_seeds="seeds", lossy="flagged"
    )
    other, paired = pl.when(pl.col("tokenizer") != baseline), pl.when("paired")
    difference, error = pl.col("difference"), pl.col("standard_error")
    own, noise = pl.col("variance"), pl.col("noise")
    # Welch's degrees of freedom, where runs are not paired.
    welch = (own + noise) ** 2 / (
        own**2 / (pl.col("seeds") - 1) + noise**2 / (pl.col("base_seeds") - 1)
    )
    table = means.join(reference, keys, "left", maintain_order="left").with_columns(
        difference=other.then(paired.then("gap").otherwise(value - pl.col("base"))),
        standard_error=other.then(paired.then("gap_variance").otherwise(own + noise).sqrt()),
        freedom=paired.then(pl.col("pairs") - 1).otherwise(welch.fill_nan(1)),
    )
    scores = table.select((difference / error).fill_nan(0), "freedom").rows()
    tests = [(None, None) if None in row else t_test(*row) for row in scores]
    table = table.hstack(
        pl.DataFrame(tests, dict.fromkeys(["p_value", "t"], pl.Float64), orient="row")
    )
    p, reach = pl.col("p_value"), pl.col("t") * error
    is_clear = (p <= LEVEL) & ~pl.col("flagged") & ~pl.col("lossy")
    return Summary(
        table.with_columns(holm(p).over("dataset", pl.col("language") == OVERALL))
        .sort("dataset", pl.col("language") != OVERALL, "language", "value")
        .select(
            *("dataset", "language", "tokenizer", "seeds", "value", difference, error),
            resolved=other.then(is_clear.fill_null(False)),
            flagged="flagged",
            low=difference - reach,
            high=difference + reach,
            p_value=p,
        )
    )


@reads_table()
def rank_agreement(
    results: pl.DataFrame, first: str, second: str, metric: str = "bpb"
) -> tuple[pl.DataFrame, float | None]:
    """Say whether two sizes of model rank the tokenizers alike.

    Tokenizers that lose text, or that ran on other text than most, are left out. Runs at equal
    FLOPs count only for a preset that has none at equal text.

    Args:
        results: The tables of `lm.proxy_lm` under both presets, as one from `pl.concat`.
        first: The name of a preset.
        second: The name of another.
        metric: The metric to compare.

    Returns:
        A table of each tokenizer's values and ranks, and the Spearman correlation of the ranks.

    Example:
        >>> ours = mn.train("sample/train", vocab_size=8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192)
        >>> text = "sample/train", "sample/test"
        >>> first = mn.lm.proxy_lm([plain, ours], *text, "tiny", seeds=1)
        >>> second = mn.lm.proxy_lm([plain, ours], *text, "cpu-1", seeds=1)
        >>> mn.rank_agreement(pl.concat([first, second]), "tiny", "cpu-1")
    """
    rows = select_metric(results, metric).filter(language=OVERALL)
    sides = []
    for preset in (first, second):
        check_name(
            "preset", preset, rows.select(signed("preset")).to_series().drop_nulls().unique()
        )
        fair = rows.filter(signed("preset") == preset, ~pl.col("flagged"))
        on_text = fair.filter(signed("flops of").is_null())
        fair = on_text if on_text.height else fair
        usual = fair.filter(_BASIS.eq(_BASIS.mode().min()))
        runs = usual.group_by("tokenizer", maintain_order=True)
        sides.append(runs.agg(pl.col("value").mean().alias(preset)))
    higher = metric_of(results, metric).better == "higher"
    table = sides[0].join(sides[1], "tokenizer").sort(first, descending=higher)
    ranks = [pl.col(p).rank("min", descending=higher).alias(f"{p} rank") for p in (first, second)]
    correlation = table.select(pl.corr(first, second, method="spearman").fill_nan(None)).item()
    return table.with_columns(ranks), correlation
