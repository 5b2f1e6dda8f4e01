"""The dashboard's charts for any results table. `overview.ipynb` defines and draws them."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import polars as pl

from mutant_nb.charts import style
from mutant_nb.compat.cells import Cells
from mutant_nb.metrics.averages import averaged
from mutant_nb.metrics.catalogue import metric_of
from mutant_nb.metrics.leaderboard import leaderboard, without_vocabulary
from mutant_nb.results import final_values, select_metric, signed

PROFILE = ("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency")
_AXES = (*PROFILE, "fertility", "word_split_rate", "gini", "active_fraction")


@cache
def _cells() -> dict[str, Any]:
    return Cells("overview", "charts").names


def _marks(results: pl.DataFrame) -> object:
    return style.marks(results, results["tokenizer"].unique(maintain_order=True).to_list())


def _averages(results: pl.DataFrame, metrics: Iterable[str]) -> pl.DataFrame:
    """Of those metrics that are there."""
    known, boards = {name: metric_of(results, name) for name in metrics}, []
    patches = pl.when(pl.col("tokenizer").is_in(without_vocabulary(results)))
    note = pl.coalesce("note", patches.then(pl.lit("has no vocabulary")))
    for name in [name for name in known if name in results["metric"]] or known:
        if (rows := averaged(final_values(select_metric(results, name)), [])).height:
            board = leaderboard(rows.with_columns(dataset=pl.lit("")), name)
            facts = {
                "title": pl.lit(style.title_of(name, rows)),
                "better": pl.lit(known[name].better),
            }
            boards.append(board.select("tokenizer", note, value=f"macro_{name}", **facts))
    return pl.concat(boards)


def trade_off(results: pl.DataFrame, x: str | None = None, y: str | None = None) -> Any:
    """A point for each tokenizer, on two macro averages that the reader can change."""
    own = results.filter(signed("metric").is_not_null())["metric"]
    rows = _averages(results, [*filter(None, (x, y)), *_AXES, *own])
    titles = [_averages(results, [name])["title"][0] if name else None for name in (x, y)]
    first = titles[0] or next(iter(rows.remove(title=titles[1] or "")["title"]), "")
    return _cells()["trade_off"](rows, _marks(results), [first, titles[1]])


def profile(results: pl.DataFrame, metrics: Iterable[str] = PROFILE) -> Any:
    """Macro averages side by side, each shaded from the worst ranked tokenizer to the best."""
    return _cells()["profile"](_averages(results, metrics))


def seed_differences(results: pl.DataFrame, baseline: str = "bpe_frequency") -> Any:
    """Overall BPB less the baseline's, for each preset."""
    return _cells()["seed_differences"](results, _marks(results), baseline)


def scaling(results: pl.DataFrame, baseline: str = "bpe_frequency") -> Any:
    """Overall BPB against training FLOPs on the ladder, and each size's gap to the `baseline`.

    >>> mn.charts.scaling(mn.lm.proxy_lm([plain, ours], corpus, test, "cpu-1"))
    """
    select_metric(results, "train_flops")
    return _cells()["scaling"](results, _marks(results), baseline)


def two_sizes(results: pl.DataFrame, first: str, second: str) -> Any:
    """Overall BPB under one preset against another."""
    return _cells()["two_sizes"](results, _marks(results), first, second)


def curves(results: pl.DataFrame) -> Any:
    """Train BPB against step, smoothed."""
    return _cells()["curves"](select_metric(results, "train_bpb"), _marks(results))
