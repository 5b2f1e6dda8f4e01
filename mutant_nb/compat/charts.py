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
from mutant_nb.results import final_values, reads_table, refuse_comparison, select_metric, signed
from mutant_nb.tokenizer.tokenizer import Tokenizer, name_of

PROFILE = ("bytes_per_token", "morph_f1", "premium", "bpb", "identifier_f1", "renyi_efficiency")
_AXES = (*PROFILE, "fertility", "word_split_rate", "gini", "active_fraction")


@cache
def _cells() -> dict[str, Any]:
    return Cells("overview", "charts").names


def _marks(results: pl.DataFrame) -> object:
    return style.marks(results, results["tokenizer"].unique(maintain_order=True).to_list())


def _averages(results: pl.DataFrame, metrics: Iterable[str]) -> pl.DataFrame:
    """Of those metrics that are there."""
    refuse_comparison(results)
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


@reads_table()
def trade_off(results: pl.DataFrame, x: str | None = None, y: str | None = None) -> Any:
    """Draw each tokenizer as a point on two macro averages. Menus let the reader change both.

    Args:
        results: A results table, as `evaluate` gives it.
        x: The metric that the horizontal axis starts with.
        y: The metric that the vertical axis starts with.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.trade_off(results, "fertility", "renyi_efficiency")
    """
    own = results.filter(signed("metric").is_not_null())["metric"]
    rows = _averages(results, [*filter(None, (x, y)), *_AXES, *own])
    titles = [_averages(results, [name])["title"][0] if name else None for name in (x, y)]
    first = titles[0] or next(iter(rows.remove(title=titles[1] or "")["title"]), "")
    return _cells()["trade_off"](rows, _marks(results), [first, titles[1]])


@reads_table()
def profile(results: pl.DataFrame, metrics: Iterable[str] = PROFILE) -> Any:
    """Draw several macro averages side by side, each shaded from the worst tokenizer to the best.

    Args:
        results: A results table, as `evaluate` gives it.
        metrics: The name of a metric, or a list of names. Those that the table lacks are left out.

    Returns:
        An Altair chart.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.charts.profile(results, ["fertility", "word_split_rate"])
    """
    return _cells()["profile"](
        _averages(results, [metrics] if isinstance(metrics, str) else metrics)
    )


@reads_table(source="lm.proxy_lm")
def seed_differences(results: pl.DataFrame, baseline: str | Tokenizer = "bpe_frequency") -> Any:
    """Draw each tokenizer's bits per byte less the baseline's, for each preset.

    Args:
        results: A table from `lm.proxy_lm`.
        baseline: One of its tokenizers, or that tokenizer's name.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", "mutant", 8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192, normalizer="nfkc")
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.charts.seed_differences(runs, plain)
    """
    return _cells()["seed_differences"](results, _marks(results), name_of(baseline))


@reads_table(source="lm.proxy_lm")
def scaling(results: pl.DataFrame, baseline: str | Tokenizer = "bpe_frequency") -> Any:
    """Draw bits per byte against training FLOPs on the ladder, and each gap to the baseline.

    Args:
        results: A table from `lm.proxy_lm`.
        baseline: One of its tokenizers, or that tokenizer's name.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", "mutant", 8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192, normalizer="nfkc")
        >>> runs = mn.lm.proxy_lm([plain, ours], "sample/train", "sample/test", "cpu-1")
        >>> mn.charts.scaling(runs, plain)
    """
    select_metric(results, "train_flops")
    return _cells()["scaling"](results, _marks(results), name_of(baseline))


@reads_table(source="lm.proxy_lm")
def two_sizes(results: pl.DataFrame, first: str, second: str) -> Any:
    """Draw bits per byte under one preset against another.

    Args:
        results: The tables of `lm.proxy_lm` under both presets, as one from `pl.concat`.
        first: The name of a preset.
        second: The name of another.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", "mutant", 8_192, name="ours")
        >>> plain = mn.train("sample/train", "bpe_frequency", 8_192, normalizer="nfkc")
        >>> text = "sample/train", "sample/test"
        >>> first = mn.lm.proxy_lm([plain, ours], *text, "tiny", seeds=1)
        >>> second = mn.lm.proxy_lm([plain, ours], *text, "cpu-1", seeds=1)
        >>> mn.charts.two_sizes(pl.concat([first, second]), "tiny", "cpu-1")
    """
    return _cells()["two_sizes"](results, _marks(results), first, second)


@reads_table(source="lm.gpt2_swap")
def curves(results: pl.DataFrame) -> Any:
    """Draw bits per byte in training against the step, smoothed.

    Args:
        results: A table from `lm.gpt2_swap`.

    Returns:
        An Altair chart.

    Example:
        >>> ours = mn.train("sample/train", "mutant", 8_192, name="ours")
        >>> swap = mn.lm.gpt2_swap(ours, "sample/train", "sample/test", "scaled")
        >>> mn.charts.curves(swap)
    """
    return _cells()["curves"](select_metric(results, "train_bpb"), _marks(results))
