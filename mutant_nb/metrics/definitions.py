"""What a metric is, every metric that we ship, and how one is found by its name.

To add a metric, add its line to a block that starts with `# %% tag`, and run `.ci/sync-cells`. That
copies each block into the cell of `language.ipynb` that has the tag.
"""

import ast
import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import inf
from typing import Literal

import polars as pl

from mutant_nb.corpus.languages import language_name
from mutant_nb.corpus.scripts import unit_of
from mutant_nb.errors import InputError, check_name
from mutant_nb.metrics.documents import Counter
from mutant_nb.results import migrated
from mutant_nb.runtime.callbacks import function_hash, function_name, takes
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import digest

_WORD_COLUMNS = {"words", "placed_words", "split_words", "word_tokens"}
# What Polars adds when it prints an expression, and a person would leave out.
_NOISE = re.compile(r'col\("(\w+)"\)|dyn \w+: |\.strict_cast\(\w+\)|\.first\(\)|\.(?=when)')


def _column_of(counter: Counter) -> str:
    return f"{function_name(counter)} {id(counter)}"


def _written(expression: pl.Expr | Counter, summed: bool) -> str:
    if callable(expression):
        return f"Σ {function_name(expression)}(text, tokens)"
    text = _NOISE.sub(r"\1", str(expression)).replace("[", "(").replace("]", ")")
    with contextlib.suppress(SyntaxError):  # unparsing drops the needless brackets
        text = ast.unparse(ast.parse(text))
    return text if not summed else f"Σ ({text})" if " " in text else f"Σ {text}"


@public
@dataclass(frozen=True, eq=False)
class Metric:
    """A metric of your own: a sum over documents, or a ratio of two such sums.

    It gets intervals and paired tests, and is measured wherever a table of `tally` has the columns
    that it reads.

    Args:
        title: Its name in charts.
        better: "lower" or "higher".
        numerator: What is summed. It is a Polars expression over the counts, or a function that
            takes a document's text and its tokens, as a list of `bytes`, and gives a number.
        denominator: Another of either kind, whose sum divides the first.
        needs: A column that the counts must have, besides those that it reads.
        statistic: In place of sums, any expression that gives one number for a table. It gets no
            interval.

    Example:
        >>> words = mn.Metric("Words per token", "higher", pl.col("words"), pl.col("tokens"))
        >>> words.formula
        'Σ words / Σ tokens'
        >>> results = mn.evaluate("mutant-indic", "sample/test", metrics={"words": words})
    """

    title: str
    better: Literal["lower", "higher"]
    numerator: pl.Expr | Counter | None = None
    denominator: pl.Expr | Counter | None = None
    needs: str | None = None
    _: KW_ONLY
    statistic: pl.Expr | None = None

    def __post_init__(self) -> None:
        check_name("direction", self.better, ["lower", "higher"])
        above = [self.numerator] * (self.denominator is not None)
        is_sum = all(isinstance(p, pl.Expr) or callable(p) for p in [*above, *self._given])
        if not is_sum or callable(self.statistic):
            raise InputError(
                f'{self.title}: give Polars expressions, such as pl.col("tokens"). A numerator or '
                "a denominator may also be a function of a text and its tokens."
            )
        for counter in (counter for counter in self.counters.values() if not takes(counter, 2)):
            raise InputError(f"{self.title}: define it as {function_name(counter)}(text, tokens).")

    @property
    def _given(self) -> list[pl.Expr | Counter]:
        return [p for p in (self.numerator, self.denominator, self.statistic) if p is not None]

    @property
    def counters(self) -> dict[str, Counter]:
        return {_column_of(part): part for part in self._given if callable(part)}

    @property
    def parts(self) -> list[pl.Expr]:
        return [pl.col(_column_of(part)) if callable(part) else part for part in self._given]

    @cached_property
    def columns(self) -> set[str]:
        read = {name for part in self.parts for name in part.meta.root_names()}
        return read | {self.needs} if self.needs else read

    @property
    def counts_words(self) -> bool:
        return bool(self.columns & _WORD_COLUMNS)

    @cached_property
    def terms(self) -> list[pl.Expr]:
        """What is summed, as a number for each document. A constant counts once for each."""
        given = [pl.lit(1) if part.meta.eq(pl.len()) else part for part in self.parts]
        return [pl.repeat(term, pl.len()) if term.meta.is_literal() else term for term in given]

    @cached_property
    def expression(self) -> pl.Expr:
        """The metric over a table of counts. A ratio whose denominator is zero is null."""
        if self.statistic is not None:
            return self.statistic
        above, *below = (term.sum() for term in self.terms)
        return pl.when(below[0] > 0).then(above / below[0]) if below else above

    @cached_property
    def formula(self) -> str:
        return " / ".join(_written(part, self.statistic is None) for part in self._given)

    @cached_property
    def identity(self) -> list[str]:
        """All that tells it from another metric."""
        found = [self.title, self.better, self.formula, *map(function_hash, self.counters.values())]
        with contextlib.suppress(Exception):  # a Python function in an expression has no JSON
            found += [p.meta.serialize(format="json") for p in self._given if not callable(p)]
        return found


# %% five-metrics
tokens, words = pl.col("tokens"), pl.col("words")
hits, cuts, gold_cuts = pl.col("hits"), pl.col("cuts"), pl.col("gold_cuts")
renyi_order = 2.5


def renyi_efficiency(order: float) -> pl.Expr:
    """The entropy of token use, over that of the whole vocabulary used evenly."""
    p = pl.col("count") / pl.col("count").sum()
    entropy = -(p * p.log(2)).sum() if order == 1 else p.pow(order).sum().log(2) / (1 - order)
    return entropy / pl.col("vocab_size").first().log(2)


def word_score(found: pl.Expr, chances: pl.Expr) -> pl.Expr:
    """A word scores 1 if neither side cuts it, and 0 if only one side does."""
    return pl.when(cuts + gold_cuts == 0).then(1.0).otherwise(found / chances.clip(lower_bound=1))


f1 = word_score(2 * hits, cuts + gold_cuts)
metrics = {
    "fertility": Metric("Tokens per word", "lower", tokens, words),
    "nsl": Metric("Tokens per baseline token", "lower", tokens, pl.col("baseline_tokens")),
    "renyi_efficiency": Metric(
        "Rényi efficiency", "higher", statistic=renyi_efficiency(renyi_order)
    ),
    "morph_f1": Metric("Morph F1", "higher", f1, pl.col("gold_words")),
    "identifier_f1": Metric("Identifier F1", "higher", f1, pl.col("identifiers")),
}

# %% other-metrics
size, baseline, placed = pl.col("bytes"), pl.col("baseline_tokens"), pl.col("placed_words")
line_ratio = pl.when(baseline > 0).then(tokens / baseline).otherwise(0)
overlaps = pl.col("word_tokens")
# Tokens that never occur take the lowest ranks, with a count of zero.
count, vocab_size = pl.col("count").cast(pl.Float64), pl.col("vocab_size").first()
rank = vocab_size - pl.len() + count.rank("ordinal")
gini = ((2 * rank - vocab_size - 1) * count).sum() / (vocab_size * count.sum())

metrics |= {
    "tokens": Metric("Tokens", "lower", tokens),
    "bytes_per_token": Metric("Bytes per token", "higher", size, tokens),
    "nsl_per_line": Metric(
        "Tokens per baseline token, mean over documents", "lower", line_ratio, baseline > 0
    ),
    "premium": Metric("Tokens per English token", "lower", tokens, pl.col("english_tokens")),
    "word_split_rate": Metric("Share of words split", "lower", pl.col("split_words"), placed),
    "continued_word_rate": Metric(
        "Share of tokens that continue a word", "lower", overlaps - placed, overlaps
    ),
    "gini": Metric("Gini of token counts", "lower", statistic=gini),
    "active_fraction": Metric(
        "Share of the vocabulary used", "higher", statistic=pl.len() / vocab_size
    ),
    "unknown_rate": Metric("Share of bytes lost", "lower", pl.col("lost_bytes"), size),
    "round_trip_rate": Metric(
        "Share of documents that round-trip", "higher", pl.col("round_trips"), pl.lit(1)
    ),
    "exact_round_trip_rate": Metric(
        "Share that round-trip exactly", "higher", pl.col("exact_round_trips"), pl.lit(1)
    ),
}
for kind, entries in {"morph": pl.col("gold_words"), "identifier": pl.col("identifiers")}.items():
    for part, chances in {"precision": cuts, "recall": gold_cuts}.items():
        title = f"{kind.title()} {part}"
        metrics[f"{kind}_{part}"] = Metric(title, "higher", word_score(hits, chances), entries)


# %% measure
def measure(counted: pl.DataFrame, metrics: dict[str, Metric]) -> pl.DataFrame:
    """Each metric whose columns this table has, for each tokenizer and test set."""
    keys, columns = ["tokenizer", "dataset", "language"], set(counted.columns)
    formulas = {name: m.expression for name, m in metrics.items() if m.columns <= columns}
    wide = counted.group_by(keys, maintain_order=True).agg(**formulas)
    values = wide.unpivot(index=keys, variable_name="metric").cast({"value": pl.Float64})
    return values.with_columns(measured="value")  # a copy, by which a later edit is noticed


# %%
RENYI_ORDER = renyi_order

Chosen = Iterable[str | Mapping[str, Metric]] | Mapping[str, Metric]

# Programs rely on the order of the rows of a results table. Any other metric comes after these.
_ORDER = """tokens fertility bytes_per_token nsl nsl_per_line premium word_split_rate
continued_word_rate renyi_efficiency gini active_fraction morph_f1 morph_precision morph_recall
identifier_f1 identifier_precision identifier_recall unknown_rate round_trip_rate
exact_round_trip_rate""".split()
_bytes, _seconds, _each = pl.col("bytes"), pl.col("seconds"), pl.lit(1)

#: Those that `predictability` and `mn.lm` measure.
MODEL_METRICS = {
    "bigram_bpb": Metric("Bits per byte, bigram model", "lower", pl.col("bits"), _bytes),
    "bigram_ratio": Metric(
        "Bits per baseline bit, bigram model", "lower", pl.col("bits"), pl.col("baseline_bits")
    ),
    "bpb": Metric("Bits per byte", "lower", pl.col("bits"), _bytes),
    "train_bpb": Metric("Bits per byte in training", "lower"),
    "train_flops": Metric("FLOPs in training", "lower"),
    "equivalent_steps": Metric("GPT-2-equivalent steps", "higher"),
    "accuracy": Metric("Accuracy", "higher", pl.col("correct"), _each),
    "accuracy_norm": Metric(
        "Accuracy, by likelihood per byte", "higher", pl.col("correct_norm"), _each
    ),
    "first_token_ms": Metric(
        "Milliseconds to the first token", "lower", pl.col("first_token_ms"), _each
    ),
    "tokens_per_second": Metric("Output tokens a second", "higher", pl.col("tokens"), _seconds),
    "bytes_per_second": Metric("Output bytes a second", "higher", _bytes, _seconds),
    "glitch_tokens": Metric("Glitch tokens in the tail", "lower"),
}


def built_in(renyi_order: float = RENYI_ORDER) -> dict[str, Metric]:
    """The metrics of text and of gold lists."""
    if not isinstance(renyi_order, int | float) or not 0 <= renyi_order < inf:
        raise InputError(f"renyi_order must be 0 or more; got {renyi_order!r}.")
    renyi = replace(metrics["renyi_efficiency"], statistic=renyi_efficiency(renyi_order))
    return {name: metrics[name] for name in _ORDER} | metrics | {"renyi_efficiency": renyi}


METRICS = built_in() | MODEL_METRICS


def choose(metrics: Chosen | None, renyi_order: float = RENYI_ORDER) -> dict[str, Metric]:
    """From names, `{name: Metric}`, or a list of both. Empty if nothing was asked for."""
    known, chosen = built_in(renyi_order) | MODEL_METRICS, {}
    for item in [metrics] if isinstance(metrics, str | Mapping | Metric) else metrics or ():
        for name, own in item.items() if isinstance(item, Mapping) else [(item, None)]:
            if not isinstance(name, str) or (own is not None and not isinstance(own, Metric)):
                raise InputError(
                    "Give a metric of your own with its name, as in {name: mn.Metric(...)}."
                )
            if own is None:
                check_name("metric", name, known)
            chosen[name] = own or known[name]
    return chosen


def version_of(name: str, metric: Metric, language: str) -> int:
    """Raise it where a figure's meaning changes, so that old and new ones are told apart."""
    has_own_words = unit_of(language) or language.endswith("_Ethi")
    return 2 if name == "round_trip_rate" or (metric.counts_words and has_own_words) else 1


def own_settings(metric: Metric, usual: Metric | None) -> dict[str, str | None]:
    """What a signature must add if this is not the usual metric of its name."""
    if metric is usual or (usual and metric.identity == usual.identity):
        return {}
    return {
        "metric": digest(metric.identity),
        "title": metric.title,
        "better": metric.better,
        "counts": "words" if metric.counts_words else None,
    }


def metric_of(results: pl.DataFrame, name: str) -> Metric:
    """The metric that this name stands for in these results."""
    found = migrated(results.filter(metric=name).head(1)).to_dicts()
    if found and found[0].get("own_title") is not None:
        needs = "words" if found[0]["own_counts_words"] else None
        return Metric(found[0]["own_title"], found[0]["own_better"], needs=needs)
    check_name("metric", name, dict.fromkeys([*METRICS, *results["metric"].unique()]))
    return METRICS.get(name) or Metric(name, "lower")


def described(results: pl.DataFrame, metrics: Mapping[str, Metric] | None = None) -> pl.DataFrame:
    """Add each row's `title`, `better`, `formula`, `unit` and `language_name`.

    In a script without spaces, a metric of words counts characters or syllables, and says so.
    """
    results = migrated(results)
    known = {n: (metrics or {}).get(n) or metric_of(results, n) for n in results["metric"].unique()}
    codes, metric = results["language"].unique().to_list(), pl.col("metric")

    def looked_up(field: str) -> pl.Expr:
        found = {name: getattr(entry, field) for name, entry in known.items()}
        return metric.replace_strict(found, return_dtype=pl.String)

    of_words = metric.is_in([name for name in known if known[name].counts_words])
    units = pl.col("language").replace_strict(
        {c: unit_of(c) for c in codes}, return_dtype=pl.String
    )
    unit = pl.when(of_words).then(units).otherwise(pl.lit(""))
    title = looked_up("title")  # Charts tell metrics apart by it.
    title = pl.when(metric.n_unique().over(title) > 1).then(title + ", " + metric).otherwise(title)
    titles = pl.when(unit == "").then(title)
    for name in ("character", "syllable"):
        reworded = title.str.replace_many(["word", "Word"], [name, name.title()])
        reworded = pl.when(reworded == title).then(title + f", by {name}").otherwise(reworded)
        titles = titles.when(unit == name).then(reworded)  # type: ignore[assignment]
    return results.with_columns(
        title=titles,
        better=looked_up("better"),
        formula=looked_up("formula"),
        unit=unit,
        language_name=pl.col("language").replace({code: language_name(code) for code in codes}),
    )
