"""`leaderboard`: macro averages over languages, ranked where that is fair."""

import polars as pl

from mutant_nb.corpus.languages import ENGLISH
from mutant_nb.errors import ResultsError
from mutant_nb.metrics.catalogue import described, metric_of
from mutant_nb.metrics.verdicts import NO_VOCABULARY, phrases, standings, verdicts
from mutant_nb.results import (
    TRAINED_ON_IT,
    final_values,
    reads_table,
    refuse_comparison,
    select_metric,
    signed,
)
from mutant_nb.runtime.summary import Summary

_KEYS = ["dataset", "tokenizer"]
#: The entries of a signature that two tokenizers must share to be ranked together.
SHARED = "version text english baseline order metric edited training preset context".split()
_AVERAGED = pl.when("averaged").then("value")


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
    rows = results.filter(pl.col("n") > 0, ~pl.col("flagged"), metric="active_fraction")
    counted = rows.group_by("tokenizer").agg(pl.col("value").count())
    # Results of format 1 show it only by having no share of a vocabulary.
    return sorted(
        {*results.filter(NO_VOCABULARY)["tokenizer"], *counted.filter(value=0)["tokenizer"]}
    )


@reads_table()
def leaderboard(results: pl.DataFrame, metric: str | None = None) -> pl.DataFrame:
    """Average the results over languages, and rank the tokenizers.

    `rank` is the order of the figures, and `verdict` says how much of that order is sure. Every two
    tokenizers get the test of `compare`, corrected for all the pairs by Holm's method. One that
    wins against every other is "best", one that loses to any is "behind", and the rest "may be
    best".

    A tokenizer has no rank, and a `note` that says why, if it loses text in any language, was
    trained on the text, has no vocabulary, or was measured on other text or settings than the rest.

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
    metric = metric or ("fertility" if "fertility" in present or not present else present[0])
    higher = metric_of(results, metric).better == "higher"
    results = with_averaged(final_values(results))
    results = results.unique([*_KEYS, "language", "metric", "signature"], maintain_order=True)
    _check_names(results)

    basis = pl.concat_str("language", *(signed(key).fill_null("") for key in SHARED))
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
    board = board.with_columns(sharing=sharing)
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


def _check_names(results: pl.DataFrame) -> None:
    models = results.group_by("tokenizer").agg(models=signed("model").drop_nulls().n_unique())
    if shared := models.filter(pl.col("models") > 1)["tokenizer"].to_list():
        raise ResultsError(
            f"Different tokenizers share the name {shared[0]!r} in these results. "
            "Evaluate them in one call, or load them with name=."
        )
