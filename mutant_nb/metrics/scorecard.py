"""Each tokenizer's macro average on each metric, and whether a lead is more than noise."""

from dataclasses import dataclass

import polars as pl

from mutant_nb.metrics.formulas import METRICS
from mutant_nb.metrics.leaderboard import leaderboard
from mutant_nb.metrics.seeds import RESOLVED, over_seeds
from mutant_nb.results import OVERALL, select_metric, settled

_LEAST_LANGUAGES = 5  # for their differences to have a standard error worth the name


def main_rows(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    """A metric on the one dataset that has most languages and tokenizers; of equals, the last.

    A qualified dataset, such as "unimorph (inferred)", is taken only if there is no other.
    """
    rows = select_metric(results, metric)
    sizes = rows.group_by("dataset", maintain_order=True).agg(
        size=pl.struct("tokenizer", "language").n_unique()
    )
    plain = ~pl.col("dataset").str.ends_with(")")
    return rows.filter(dataset=sizes.sort(plain, "size", maintain_order=True)["dataset"][-1])


def without_vocabulary(results: pl.DataFrame) -> list[str]:
    """Entropy patches are as long as their threshold makes them, so they lead nothing."""
    rows = results.filter(metric="active_fraction").filter(pl.col("n") > 0)
    counted = rows.group_by("tokenizer").agg(pl.col("value").count())
    return counted.filter(value=0)["tokenizer"].to_list()


def scorecard(results: pl.DataFrame, metrics: list[str]) -> pl.DataFrame:
    """For each of these metrics that is there: `value`, `low`, `high`, `rank` and `note`.

    The bounds are the means of the languages' bounds, which errs on the wide side. They are null
    if a language has none.
    """
    patches = without_vocabulary(results)
    cards = []
    for metric in (name for name in metrics if name in results["metric"]):
        rows = main_rows(results, metric)
        ends = pl.when(pl.col("low").is_not_null().all()).then(pl.col("low", "high").mean())
        bounds = settled(rows).drop_nulls("value").group_by("tokenizer").agg(ends)
        note = pl.when(pl.col("tokenizer").is_in(patches)).then(pl.lit("has no vocabulary"))
        fair = pl.when(pl.col("note").is_null()).then("value")
        cards.append(
            leaderboard(rows, metric)
            .select(
                "tokenizer",
                pl.lit(metric).alias("metric"),
                "dataset",
                "languages",
                value=f"macro_{metric}",
                note=pl.coalesce("note", note),
            )
            .join(bounds, "tokenizer", maintain_order="left")
            .with_columns(rank=fair.rank("min", descending=METRICS[metric].better == "higher"))
            .drop_nulls("value")
            .sort("rank", nulls_last=True, maintain_order=True)
        )
    return pl.concat(cards) if cards else pl.DataFrame()


@dataclass(frozen=True)
class Lead:
    metric: str
    dataset: str
    languages: int
    leader: str
    value: float
    runner_up: str | None = None
    behind: float | None = None  # the runner-up's value
    #: None where nothing stored can tell.
    resolved: bool | None = None
    judged_by: str = ""


def lead(results: pl.DataFrame, metric: str) -> Lead | None:
    """The best tokenizer on a metric, and whether the runner-up is truly behind it."""
    card = scorecard(results, [metric])
    if card.is_empty() or not (top := card.drop_nulls("rank").head(2).rows(named=True)):
        return None
    first, rows = top[0], main_rows(results, metric)
    found = metric, first["dataset"], first["languages"], first["tokenizer"], first["value"]
    if len(top) == 1:
        return Lead(*found)
    return Lead(*found, top[1]["tokenizer"], top[1]["value"], *_judged(rows, *top))


def _judged(
    rows: pl.DataFrame, first: dict[str, object], second: dict[str, object]
) -> tuple[bool | None, str]:
    names = [str(first["tokenizer"]), str(second["tokenizer"])]
    pair = rows.filter(pl.col("tokenizer").is_in(names))
    if pair["seed"].count():
        if pair["seed"].n_unique() < 2:
            return None, "one seed"
        # The seeds' spread is that of the macro average, which is what is ranked.
        languages = pair.filter(pl.col("language") != OVERALL)
        runs = (languages if languages.height else pair).group_by("tokenizer", "seed")
        macro = runs.agg(pl.col("value").mean(), pl.exclude("value").first()).with_columns(
            language=pl.lit(OVERALL), signature=pl.lit("")
        )
        return over_seeds(macro, names[1], str(first["metric"]))["resolved"].any(), "seeds"
    bounds = pl.DataFrame([first, second]).select("low", "high").drop_nulls()
    if bounds.height == 2 and bounds.select(pl.max("low") > pl.min("high")).item():
        return True, "intervals"
    wide = settled(pair).pivot("tokenizer", index="language", values="value").drop_nulls()
    if wide.height >= _LEAST_LANGUAGES:
        gap = pl.nth(1) - pl.nth(2)
        clear = gap.mean().abs() > RESOLVED * gap.std() / pl.len().sqrt()
        return wide.select(clear).item(), "languages"
    return (False, "intervals") if bounds.height == 2 else (None, "no interval")
