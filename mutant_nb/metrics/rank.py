"""Rankings from a results table: over languages, and over the seeds of language models."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import polars as pl

from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.errors import InputError, check_name
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.compare import (
    BIGRAM_METRICS,
    BIGRAM_SIZE_FACTOR,
    MACRO,
    NO_VOCABULARY,
    phrases,
    standings,
    verdicts,
)
from mutant_nb.metrics.definitions import described, metric_of
from mutant_nb.metrics.intervals import LEVEL, holm
from mutant_nb.results import (
    KEY,
    OVERALL,
    SCHEMA,
    TRAINED_ON_IT,
    final_values,
    migrated,
    reads_table,
    refuse_comparison,
    select_metric,
)
from mutant_nb.runtime import cache
from mutant_nb.runtime.files import digest, to_parquet
from mutant_nb.runtime.parallel import in_order
from mutant_nb.runtime.tables import Summary
from mutant_nb.tokenizer.tokenizer import Tokenizer, name_of

#: A vocabulary that is more than this many times as large as another is of another size.
SIZE_FACTOR = 1.5
_KEYS = ["dataset", "tokenizer"]
_AVERAGED = pl.when("averaged").then("value")
#: What two tokenizers' rows must share to be ranked together.
_BASIS = pl.concat_str(pl.col("text_hash", "preset", "conditions").fill_null(""))
_BASIS_OF_RUNS = _BASIS + pl.col("flops_of").fill_null("")


def with_averaged(results: pl.DataFrame) -> pl.DataFrame:
    """`described`, with whether a row enters its dataset's one average of its metric.

    English is left out of its own premium, and other units wherever there are also words.
    """
    usual = (pl.col("unit") == "") & (
        (pl.col("metric") != "premium") | (pl.col("language") != ENGLISH)
    )
    first = pl.col("unit") == pl.col("unit").min().over("dataset", "metric")
    alone = first & ~usual.any().over("dataset", "metric")
    return described(results).with_columns(averaged=usual | alone)


def without_vocabulary(results: pl.DataFrame) -> list[str]:
    """Entropy patches are as long as their threshold makes them, so they lead nothing."""
    results = migrated(results)
    older = results.filter(pl.col("changed").is_null(), metric="active_fraction")
    rows = older.filter(pl.col("n") > 0, ~pl.col("flagged"))
    counted = rows.group_by("tokenizer").agg(pl.col("value").count())
    # Results of format 1 show it only by having no share of a vocabulary.
    return sorted(
        {*results.filter(NO_VOCABULARY)["tokenizer"], *counted.filter(value=0)["tokenizer"]}
    )


def usual_metric(results: pl.DataFrame) -> str:
    first = next(iter(results["metric"]), "fertility")
    return "fertility" if "fertility" in results["metric"] else str(first)


@reads_table()
def leaderboard(results: pl.DataFrame, metric: str | None = None) -> pl.DataFrame:
    """Average the results over languages, and rank the tokenizers.

    `rank` is the order of the figures, and `verdict` says how much of that order is sure. Every two
    tokenizers get the test of `compare`, corrected for all the pairs by Holm's method. One that
    wins against every other is "best", one that loses to any is "behind", and the rest "may be
    best".

    A tokenizer has no rank, and a `note` that says why, if it loses text in any language, was
    trained on the text, has no vocabulary, or was measured on other text or settings than the rest.
    A bigram model ranks only those of the commonest size.

    Args:
        results: A results table, as `evaluate` gives it.
        metric: The metric to rank by. The default is `fertility`, or else the first in the table.

    Returns:
        A table with a row for each dataset and tokenizer. Each `macro_` column is an unweighted
        mean over languages, and `reduction` is the mean of 1 − `nsl`. Scripts without spaces are
        averaged apart, in `_per_character` and `_per_syllable` columns. `p_value` is that of the
        pair which decides the verdict. `remark` says how much text would settle it, and whether the
        tokenizer changes text.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.leaderboard(results, "bytes_per_token")
    """
    refuse_comparison(results)
    present = results["metric"].unique(maintain_order=True).to_list()
    metric = metric or usual_metric(results)
    higher = metric_of(results, metric).better == "higher"
    results = with_averaged(final_values(results))
    results = results.unique([*_KEYS, "language", "metric", "signature"], maintain_order=True)
    check_names(results)

    basis = pl.col("language") + _BASIS
    ranked = select_metric(results, metric).group_by(_KEYS, maintain_order=True)
    board = ranked.agg(
        languages=_AVERAGED.count().cast(pl.Int64),
        score=_AVERAGED.mean(),
        lost=pl.col("language").filter("flagged").sort().str.join(", "),
        trained=pl.col("language").filter(TRAINED_ON_IT).sort().str.join(", "),
        changes=(pl.col("changed") > 0).any(),
        basis=basis.sort().str.join("|"),
    )
    sharing = pl.len().over("dataset", "basis")
    board = board.with_columns(sharing=sharing, size=comparable(results, metric))
    board = board.with_columns(of_size=pl.len().over("dataset", "size"))
    usual = pl.col("basis").sort_by("sharing", "languages", "basis").last().over("dataset")
    board = board.with_columns(
        note=pl.when(pl.col("lost") != "")
        .then("loses text in " + pl.col("lost"))
        .when(pl.col("trained") != "")
        .then("was trained on the text in " + pl.col("trained"))
        .when(pl.col("tokenizer").is_in(without_vocabulary(results)))
        .then(pl.lit("has no vocabulary"))
        .when(pl.col("basis") != usual)
        .then(pl.lit("measured on other text or settings"))
        .when(pl.col("size") != pl.col("size").sort_by("of_size", "size").last().over("dataset"))
        .then(pl.lit("is of another size"))
    )
    fair = pl.when(pl.col("note").is_null()).then("score")
    board = board.with_columns(
        rank=fair.rank("min", descending=higher).over("dataset").cast(pl.Int64)
    )
    board = _with_verdicts(board, results.filter("averaged", metric=metric))

    names = [metric, *(name for name in present if name != metric)]
    means = {f"macro_{n}": _AVERAGED.filter(pl.col("metric") == n).mean() for n in names}
    apart = results.filter(~pl.col("averaged"), pl.col("unit") != "")
    for unit, name in sorted(set(apart["unit", "metric"].rows())):
        means[f"macro_{name}_per_{unit}"] = pl.col("value").filter(metric=name, unit=unit).mean()
    if "morph_f1" in present:
        f1, words = (pl.col(c).filter(pl.col("metric") == "morph_f1") for c in ("value", "n"))
        means["word_weighted_morph_f1"] = ((f1 * words).sum() / words.sum()).fill_nan(None)
    if "nsl" in present:
        means["reduction"] = 1 - means["macro_nsl"]
    datasets = pl.col("dataset").cast(pl.Enum(results["dataset"].unique(maintain_order=True)))
    return Summary(
        board.join(results.group_by(_KEYS).agg(**means), on=_KEYS)
        .sort(
            datasets, "rank", -pl.col("score") if higher else "score", "tokenizer", nulls_last=True
        )
        .select(
            "dataset",
            "rank",
            "tokenizer",
            "languages",
            *means,
            "verdict",
            "p_value",
            "remark",
            "note",
        )
    )


def _with_verdicts(board: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.join(board.drop_nulls("rank"), _KEYS, "semi")
    found = standings(verdicts(rows.clear(), rows))
    changes = pl.when("changes", pl.col("lost") == "").then(pl.lit("changes text"))
    board = board.join(found.select(*_KEYS, "verdict", "p_value", "remark"), _KEYS, "left")
    return board.with_columns(remark=phrases("remark", changes))


def check_names(results: pl.DataFrame) -> None:
    models = results.group_by("tokenizer").agg(models=pl.col("fingerprint").drop_nulls().n_unique())
    if shared := models.filter(pl.col("models") > 1)["tokenizer"].to_list():
        raise InputError(
            f"Different tokenizers share the name {shared[0]!r} in these results. "
            "Evaluate them in one call, or load them with name=."
        )


def verdicts_among(
    results: pl.DataFrame, trained_on: list[str], metrics: Iterable[str]
) -> pl.DataFrame:
    """A report's verdicts: every two tokenizers, in every language and on average.

    Every page asks for the same ones, so they are kept in the cache. Averages have no `dataset`.
    """
    rows = results.remove(pl.col("tokenizer").is_in(without_vocabulary(results))).select(*SCHEMA)

    def judged(scores: pl.DataFrame, counted: pl.DataFrame) -> dict[str, bytes]:
        return {"verdicts": to_parquet(verdicts(described(scores), described(counted)))}

    def of_one(metric: str) -> pl.DataFrame:
        scores = rows.filter(metric=metric)
        counted = averaged(scores, trained_on).with_columns(dataset=pl.lit(""))
        scores, counted = scores.sort(KEY), counted.sort(KEY)
        key = digest(cache.code_hash("metrics"), scores.write_csv(), counted.write_csv())
        return pl.read_parquet(cache.once(key, partial(judged, scores, counted))["verdicts"])

    return pl.concat(in_order(of_one, dict.fromkeys(metrics) or [""], local=True))


def size_groups(sizes: Mapping[str, int | None], factor: float = SIZE_FACTOR) -> dict[str, int]:
    """For each tokenizer, the largest size in its group. An unknown size is 0."""
    groups, largest = {}, math.inf
    for name in sorted(sizes, key=lambda name: -(sizes[name] or 0)):
        if (sizes[name] or 0) * factor < largest:
            largest = sizes[name] or 0
        groups[name] = int(largest)
    return groups


def comparable(rows: pl.DataFrame, metric: str) -> pl.Expr:
    """What tokenizers must share for this metric to rank them: for a bigram model, their size."""
    sizes = dict(rows["tokenizer", "vocab_size"].rows()) if metric in BIGRAM_METRICS else {}
    groups = size_groups(sizes, BIGRAM_SIZE_FACTOR)
    return pl.col("tokenizer").replace_strict(groups, default=0, return_dtype=pl.Int64)


def ranked_averages(
    averages: pl.DataFrame,
    results: pl.DataFrame,
    found: pl.DataFrame,
    sizes: Mapping[str, int | None],
) -> pl.DataFrame:
    """A report's averages, each with its `rank` and `verdict` among tokenizers of about its size.

    A `note` says why there is no rank, and `basis` what was averaged. `found` has the verdicts.
    """
    keys, groups = ["tokenizer", "metric", "unit"], size_groups(sizes)
    name, rival = (
        pl.col(side).replace_strict(groups, default=0) for side in ("tokenizer", "baseline")
    )
    said = standings(found.filter(name == rival, language=MACRO)).select(*keys, "verdict")
    seen = results.filter(TRAINED_ON_IT).select("tokenizer", pl.struct("dataset", "language"))
    inside = averages.select(*keys, dataset="averaged_over").explode("dataset")
    inside = inside.join(seen, seen.columns, "semi").select(*keys, trained_on_it=True).unique()
    note = (
        pl.when("flagged")
        .then("loses text in " + pl.col("loses_text_in"))
        .when("trained_on_it")
        .then(pl.lit("was trained on the test text"))
        .when(pl.col("tokenizer").is_in(without_vocabulary(results)))
        .then(pl.lit("has no vocabulary"))
    )
    cost = pl.when(better="lower").then("value").otherwise(-pl.col("value"))
    languages = pl.col("languages").max().over("metric", "unit")
    noun = pl.when(languages == 1).then(pl.lit("language")).otherwise(pl.lit("languages"))
    changing = results.filter(pl.col("changed") > 0)["tokenizer"].to_list()
    changes = pl.when(pl.col("tokenizer").is_in(changing)).then(pl.lit("changes text"))
    size = pl.col("tokenizer").replace_strict(dict(sizes), default=None, return_dtype=pl.Int64)
    return (
        averages.join(inside, keys, "left", maintain_order="left")
        .join(said, keys, "left", maintain_order="left")
        .with_columns(note=note, group=name, vocab_size=size, verdict=phrases("verdict", changes))
        .with_columns(
            rank=pl.when(pl.col("note").is_null()).then(cost).rank("min").over("group", *keys[1:]),
            basis=pl.format("{} is better; {} {} of {}", "better", languages, noun, "dataset"),
        )
        .sort(
            "metric", "unit", -pl.col("group"), "rank", cost, nulls_last=True, maintain_order=True
        )
    )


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
    rows = migrated(select_metric(results, metric)).unique(maintain_order=True)
    rows = rows.with_columns(basis=_BASIS_OF_RUNS)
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
            paired=pl.col("paired").fill_null(False).all(),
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
    rows = migrated(select_metric(results, metric)).filter(language=OVERALL)
    sides = []
    for preset in (first, second):
        check_name("preset", preset, rows["preset"].drop_nulls().unique())
        fair = rows.filter(~pl.col("flagged"), preset=preset)
        on_text = fair.filter(pl.col("flops_of").is_null())
        fair = on_text if on_text.height else fair
        usual = fair.filter(_BASIS_OF_RUNS.eq(_BASIS_OF_RUNS.mode().min()))
        runs = usual.group_by("tokenizer", maintain_order=True)
        sides.append(runs.agg(pl.col("value").mean().alias(preset)))
    higher = metric_of(results, metric).better == "higher"
    table = sides[0].join(sides[1], "tokenizer").sort(first, descending=higher)
    ranks = [pl.col(p).rank("min", descending=higher).alias(f"{p} rank") for p in (first, second)]
    correlation = table.select(pl.corr(first, second, method="spearman").fill_nan(None)).item()
    return table.with_columns(ranks), correlation
