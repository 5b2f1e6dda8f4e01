"""The bundled tokenizers against their rivals, on FLORES, romanised text and held-out code.

python reports/benchmarks/rivals.py DATA MORE_DATA OUT [NAME=FILE ...]

A rival comes from the hub, unless a file is given for its name. One that is not there is skipped.
"""

import sys
from pathlib import Path

import polars as pl

import mutant_nb as mn
from mutant_nb.corpus.datasets import open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import scheduled_and_english
from mutant_nb.tokenizer.baselines import BUNDLED
from mutant_nb.tokenizer.load import load_all

RIVALS = ["llama4", "gemma3", "o200k", "deepseek-v3", "qwen3", "sarvam", "sutra"]
PATTERNS = {"o200k": "o200k_base", "qwen3": "qwen2"}  # for a rank file

data, more, out, *given = sys.argv[1:]
files, tokenizers = dict(pair.split("=", 1) for pair in given), []
for name in [*BUNDLED, *RIVALS]:
    if name in files:
        pattern = PATTERNS.get(name) if files[name].endswith(".tiktoken") else None
        tokenizers.append(mn.load(files[name], name=name, pattern=pattern))
    else:
        tokenizers += load_all([name])

tests = open_data([data, more], None, ReadOptions()).tests
metrics = ["tokens", "fertility", "nsl"]
results = mn.evaluate(tokenizers, tests, baseline="llama4", metrics=metrics)
mn.save_results(results, Path(out) / "results.parquet")

scheduled, language = pl.col("language").is_in(scheduled_and_english()), pl.col("language")
flores = pl.col("dataset") == "flores200"
group = pl.when(flores & scheduled).then(pl.lit("FLORES-22")).when(flores)
group = group.then(pl.lit("other FLORES")).when(pl.col("dataset").str.ends_with("romanised"))
group = group.then(pl.lit("romanised")).otherwise(language)
tokens = results.filter(metric="tokens").select("tokenizer", language, "value", group=group)
pairs = tokens.filter(pl.col("tokenizer").is_in(BUNDLED)).join(tokens, ["group", "language"])
saved = 100 * (1 - pl.col("value") / pl.col("value_right"))
summary = pairs.group_by("group", "tokenizer", rival="tokenizer_right").agg(
    mean=saved.mean(),
    least=saved.min(),
    where=language.get(saved.arg_min()),
    behind=(saved < 0).sum(),
)
summary = summary.remove(pl.col("tokenizer") == pl.col("rival")).sort("group", "tokenizer", "mean")
print(summary.write_csv(float_precision=2))
