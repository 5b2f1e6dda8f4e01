"""How often verdicts and intervals are wrong: `python reports/benchmarks/verdicts.py DATA`.

Each text is encoded once. A run draws documents from those counts at random, so the truth is known.
Its sums by block then go through the code that judges them in `mn.compare`.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import polars as pl
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from tqdm import tqdm

import mutant_nb as mn
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.languages import ENGLISH, scheduled_and_english
from mutant_nb.metrics.compare import verdicts
from mutant_nb.metrics.definitions import built_in
from mutant_nb.metrics.intervals import (
    BLOCKS,
    USUAL,
    Bootstrap,
    block_numbers,
    bounds_of_means,
    written,
)
from mutant_nb.results import SCHEMA

SIZES, PAIR = (2, 3, 5, 10, 30, 300), ("first", "second")
METRICS = {name: metric for name, metric in built_in().items() if metric.statistic is None}
random = np.random.default_rng(0)

#: A numerator and a denominator for each tokenizer and document: 2 × 2 × documents.
Pool = np.ndarray


def pool_of(counted: pl.DataFrame, metric: mn.Metric) -> Pool:
    terms = [*metric.terms, pl.repeat(1, pl.len())][:2]
    named = {str(n): term.cast(pl.Float64) for n, term in enumerate(terms)}
    return np.array(
        [side.select(**named).to_numpy().T for side in counted.partition_by("tokenizer")]
    )


def mirror(name: str, merged: str, dropped: str) -> mn.Tokenizer:
    """It merges one pair and loses one rare letter, so that every metric varies."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), merged]
    made = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, [tuple(merged)]))
    made.normalizer, made.decoder = normalizers.Replace(dropped, ""), decoders.ByteLevel()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return mn.load(made, name=name)


def mirror_pools() -> dict[str, Pool]:
    """Every text comes with its mirror image, so neither tokenizer is better at anything."""
    words, chances = ["ab", "cd", "abe", "cde", "e", "ex", "ey"], [30, 30, 10, 10, 18, 1, 1]
    lengths, turn = random.integers(5, 60, 10_000), str.maketrans("abxcdy", "cdyabx")
    lines = [" ".join(random.choice(words, n, p=np.array(chances) / 100)) for n in lengths]
    lines += [line.translate(turn) for line in lines]
    parts = [list(random.choice(["a", "b", "ab", "c", "d", "cd"], 4)) for _ in range(2_000)]
    parts += [[part.translate(turn) for part in word] for word in parts]
    entries = pl.DataFrame({"word": list(map("".join, parts)), "morphs": parts})
    entries = entries.with_columns(dataset=pl.lit("list"), language=pl.lit(ENGLISH))
    pair = [mirror("first", "ab", "x"), mirror("second", "cd", "y")]
    documents = mn.tally(pair, {"en": lines}, baseline=pair[1]).documents
    order = np.roll(np.arange(10_000), 1)  # each line's English is the line before it
    english = pl.col("tokens").gather(np.r_[order, order + 10_000]).over("tokenizer")
    tables = [documents.with_columns(english_tokens=english)]
    tables += [
        mn.tally(pair, mn.Gold(entries, kind)).boundaries for kind in ("morph", "identifier")
    ]
    return {
        name: pool_of(table, metric)
        for name, metric in METRICS.items()
        for table in reversed(tables)
        if metric.columns <= set(table.columns)
    }


def runs_of(
    pools: list[Pool], size: int, runs: int, parallel: bool, name: str = ""
) -> pl.DataFrame:
    """Scores for each pool as a language. Each run is named as a metric, and corrected alone."""
    parts, shared = [], random.random((runs, size))
    for language, pool in enumerate(pools):
        picks = ((shared if parallel else random.random((runs, size))) * pool.shape[2]).astype(int)
        block = block_numbers(size)
        for tokenizer, side in zip(PAIR, pool, strict=True):
            sums = (side[:, picks] @ np.eye(BLOCKS)[block]).transpose(1, 0, 2)
            figures = {
                "metric": [f"{name} {run}" for run in range(runs)],
                "value": np.divide(*sums.sum(2).T),
            }
            rows = pl.DataFrame(figures).with_columns(written(pl.Series(["key"] * runs), sums))
            parts.append(
                rows.with_columns(tokenizer=pl.lit(tokenizer), language=pl.lit(str(language)))
            )
    rows = pl.concat([SCHEMA.to_frame(), *parts], how="diagonal").fill_nan(None)
    facts = {"dataset": "", "unit": "", "better": "lower", "n": size, "flagged": False}
    return rows.with_columns(
        pl.lit(fact, SCHEMA.get(key)).alias(key) for key, fact in facts.items()
    )


def judged(rows: pl.DataFrame, bootstrap: Bootstrap) -> pl.DataFrame:
    several = rows["language"].n_unique() > 1
    return verdicts(rows, rows if several else rows.clear(), [PAIR], bootstrap)


def any_winner(pools: list[Pool], size: int, runs: int, parallel: bool, name: str = "") -> float:
    found = judged(runs_of(pools, size, runs, parallel, name), Bootstrap(0))
    return 100 * found.drop_nulls("winner")["metric"].n_unique() / runs


def with_lead(pool: Pool, lead: float) -> Pool:
    """The first tokenizer's counts, scaled to this share under the second's."""
    scaled = pool.copy()
    scaled[0, 0] *= (1 - lead) * pool[1, 0].sum() / pool[0, 0].sum()
    return scaled


def least_lead(pools: list[Pool], size: int, runs: int) -> float | None:
    """In per cent, the lead in the first language alone that four runs in five find."""

    def is_found(lead: float) -> bool:
        rows = runs_of([with_lead(pools[0], lead), *pools[1:]], size, runs, True)
        return judged(rows, Bootstrap(0)).filter(language="0", winner="first").height >= 0.8 * runs

    low, high = 0.002, 0.9
    if not is_found(high):
        return None
    for _ in range(8):
        low, high = (low, middle) if is_found(middle := (low * high) ** 0.5) else (middle, high)
    return 100 * high


def coverage(pools: list[Pool], size: int, runs: int) -> dict[str, float | None]:
    """In per cent: how many runs get an interval, and how many of those hold the truth."""
    rows = runs_of(pools, size, runs, True)
    truth = np.mean([pool[:, 0].sum(1) / pool[:, 1].sum(1) for pool in pools], 0)
    own, gaps = rows.filter(tokenizer="first"), judged(rows, USUAL)
    if len(pools) > 1:
        means = own.group_by("metric", maintain_order=True).agg(pl.mean("value"))
        own = means.with_columns(**bounds_of_means(own, ["metric"], means["value"]))
        gaps = gaps.filter(language="macro average")
    else:
        own = USUAL.with_bounds(own)
    found = {}
    for name, table, true in [("value", own, truth[0]), ("difference", gaps, truth[0] - truth[1])]:
        holds = ((table["low"] <= true) & (table["high"] >= true)).drop_nulls().cast(int) * 100
        found |= {f"{name}: given": 100 * len(holds) / runs, f"{name}: right": holds.mean()}
    return found


def show(title: str, rows: list[dict]) -> None:
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, float_precision=1):
        print(title, pl.DataFrame(rows, infer_schema_length=None), flush=True)


def on_mirror_images(runs: int) -> None:
    rows = [
        {"metric": name, "languages": count}
        | {str(size): any_winner([pool] * count, size, runs, False, name) for size in SIZES}
        for name, pool in tqdm(mirror_pools().items())
        for count in (1, 22)
    ]
    show("Per cent of runs with any winner, by documents, between mirror images", rows)


def on_real_text(data: Path, runs: int) -> None:
    pair, test = ["mutant-indic", "llama4"], mn.read_corpus(data / "parallel" / "flores200")
    codes = [
        code
        for code in dict.fromkeys(["hin_Deva", *scheduled_and_english()])
        if code in test.languages
    ]
    by_language = mn.tally(pair, test.select(codes)).documents.partition_by(
        "language", as_dict=True
    )

    def flores(metric: str) -> list[Pool]:
        return [pool_of(by_language[code,], METRICS[metric]) for code in codes]

    code = hold_out(mn.read_corpus(data / "train", ["code"]), ["code"])[1]
    french = {"fr": mn.read_corpus(data / "train", ["fr"]).texts("fr").head(3_000)}
    morphs = mn.tally(pair, mn.read_morphology(data / "morph", ["en"])).boundaries
    cases = {
        "fertility, Hindi": flores("fertility")[:1],
        "fertility, average": flores("fertility"),
        "word_split_rate, Hindi": flores("word_split_rate")[:1],
        "round_trip_rate, average": flores("round_trip_rate"),
        "fertility, files of code": [pool_of(mn.tally(pair, code).documents, METRICS["fertility"])],
        "fertility, lopsided French": [
            pool_of(mn.tally(pair, french).documents, METRICS["fertility"])
        ],
        "morph_f1, English": [pool_of(morphs, METRICS["morph_f1"])],
    }
    rows = [
        {"figure": name, "documents": size} | coverage(pools, size, runs)
        for name, pools in tqdm(cases.items())
        for size in (20 if "code" in name else 10, 30, 300)  # fewer files are cut into passages
    ]
    show("Intervals", rows)
    level = [with_lead(pool, 0) for pool in flores("fertility")]
    rows = [
        {"figure": title, "languages": count}
        | {str(size): figure(level[:count], size) for size in SIZES}
        for title, figure in {
            "runs with any winner": lambda pools, size: any_winner(pools, size, runs, True),
            "least lead found": lambda pools, size: least_lead(pools, size, runs // 4),
        }.items()
        for count in tqdm((1, len(level)))
    ]
    show("Fertility on FLORES, with the true lead scaled away, in per cent", rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, only the mirror images")
    parser.add_argument("--runs", type=int, default=1_000)
    options = parser.parse_args()
    if options.data:
        on_real_text(options.data, options.runs)
    on_mirror_images(options.runs)
