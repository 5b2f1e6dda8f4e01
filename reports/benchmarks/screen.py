"""Does the bigram screen rank tokenizers as the ladder does? On held-out training text only.

OMP_NUM_THREADS=1 python reports/benchmarks/screen.py DATA OUT
"""

import sys
from itertools import combinations, product
from pathlib import Path

import polars as pl
from superwords import split

import mutant_nb as mn
from mutant_nb.corpus.corpus import sample_evenly
from mutant_nb.results import save_summary
from mutant_nb.training.recipe import make_recipe
from mutant_nb.training.sweep import trained_once

SIZE, PRESET, SEEDS, BASELINE = 8192, "cpu-2", 2, "bpe_frequency"
ALGORITHMS = """bpe_frequency fewest_tokens unigram_lm mutant mutant_plus super_bpe boundless_bpe
wp_bpe_base wp_bpe_ppig length_penalized""".split()
VARIANTS = {name: {"algorithm": name} for name in ALGORITHMS} | {
    "BPE under gpt2": {"algorithm": BASELINE, "pretokenizer": "gpt2"},
    "cohesion 0.1": {"algorithm": "mutant_plus", "cohesion": 0.1},
    "cohesion 0.4": {"algorithm": "mutant_plus", "cohesion": 0.4},
}


def trained(text: mn.Corpus, variants: dict[str, dict], size: int) -> list[mn.Tokenizer]:
    recipes = {name: make_recipe(own | {"vocab_size": size}) for name, own in variants.items()}
    return [trained_once(text, recipe, name)[0] for name, recipe in recipes.items()]


def main(data: str, out: Path) -> None:
    train, held = split(data)
    text = sample_evenly(train, 25_000_000)
    tokenizers = trained(text, VARIANTS, SIZE)
    runs = mn.lm.proxy_lm(
        tokenizers, train, held, PRESET, seeds=SEEDS, equal="flops", folder=out / ".cache"
    )
    base = pl.col("value") - pl.col("difference").fill_null(0)
    ladder = mn.over_seeds(runs).filter(language="overall")
    ladder = ladder.select("tokenizer", "resolved", ladder=pl.col("value") / base)
    screen = mn.predictability(tokenizers, text, held, baseline=BASELINE)
    means = screen.pivot("metric", index="tokenizer", values="value", aggregate_function="mean")
    found = ladder.join(means.select("tokenizer", screen="bigram_ratio", tokens="nsl"), "tokenizer")
    found = found.with_columns((pl.col("ladder", "screen", "tokens") - 1) * 100).sort("ladder")
    save_summary(found, out / "summary.csv", 3)
    mn.save_results(runs, out / "results.parquet")
    with pl.Config(tbl_rows=-1, float_precision=2):
        print(found)
    for rows, name in product((found, found.filter(pl.col("ladder") < 1)), ("screen", "tokens")):
        rho = rows.select(pl.corr("ladder", name, method="spearman")).item()
        pairs = list(combinations(rows[name], 2))
        alike = sum(first < second for first, second in pairs)
        print(f"{name}: Spearman {rho:.2f}; {alike} of {len(pairs)} pairs in the ladder's order")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
