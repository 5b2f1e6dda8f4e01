"""What the charts share: one colour and shape for a tokenizer, labels, and axis titles."""

from collections.abc import Iterable
from itertools import count

import altair as alt
import polars as pl

from mutant_nb.corpus.languages import language_name
from mutant_nb.metrics.formulas import METRICS

WIDTH = 560
ROW = 20

# Okabe and Ito's colours, then Paul Tol's muted ones: both suit colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#56B4E9", "#E69F00", "#CC79A7", "#000000"),
    *("#999933", "#882255", "#332288", "#888888", "#44AA99", "#AA4499", "#117733"),
)
SHAPES = ("circle", "square", "diamond", "triangle-up", "cross")
# The usual tokenizers look the same in every chart, whatever else is in it.
_USUAL = (
    *("mutant-indic", "llama4", "mutant", "bpe_frequency", "unigram_lm"),
    *("llama3", "tekken", "xlm-r", "gpt2"),
)


def slots(tokenizers: Iterable[str]) -> dict[str, int]:
    names = list(dict.fromkeys(tokenizers))
    taken = {name: _USUAL.index(name) for name in names if name in _USUAL}
    free = (slot for slot in count() if slot not in taken.values())
    return {name: taken[name] if name in taken else next(free) for name in names}


def marks(results: pl.DataFrame, shown: list[str]) -> tuple[alt.Scale, alt.Scale]:
    """Colour and shape scales. Slots come from all of `results`, so a subset keeps its look."""
    slot = slots(results["tokenizer"])
    return (
        alt.Scale(domain=shown, range=[COLOURS[slot[name] % len(COLOURS)] for name in shown]),
        alt.Scale(domain=shown, range=[SHAPES[slot[name] % len(SHAPES)] for name in shown]),
    )


def axis_title(metric: str, qualifier: str = "") -> str:
    return f"{METRICS[metric].title}{qualifier} ({METRICS[metric].better} is better)"


def with_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `label`: the language's name, and its dataset where the language is in several."""
    names = {code: language_name(code) for code in rows["language"].unique()}
    name = pl.col("language").replace_strict(names, return_dtype=pl.String)
    # A qualified name, such as "unimorph (inferred)", must go wherever its figures do.
    qualified = pl.col("dataset").str.ends_with(")")
    repeated = qualified | (pl.struct("dataset", "language").n_unique().over(name) > 1)
    return rows.with_columns(
        label=pl.when(repeated).then(name + " · " + pl.col("dataset")).otherwise(name)
    )


def inline(rows: pl.DataFrame) -> alt.InlineData:
    """Rows as the chart's own data, which Altair's limit of 5,000 rows does not apply to."""
    return alt.InlineData(values=rows.to_dicts())
