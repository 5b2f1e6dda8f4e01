"""Can the default be made better? Each candidate is screened on held-out training text.

OMP_NUM_THREADS=1 python reports/benchmarks/candidates.py DATA OUT
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import tokenizers
from screen import BASELINE, SIZE, trained
from superwords import LANGUAGES, split

import mutant_nb as mn
from mutant_nb.corpus.corpus import sample_evenly
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.notebook import pretoken_counts
from mutant_nb.results import save_summary
from mutant_nb.runtime.files import bundled
from mutant_nb.tokenizer.assemble import to_symbols

SIZES, STEPS = (SIZE, 32_768), 300
VARIANTS = {
    BASELINE: {"algorithm": BASELINE},
    "fewest_tokens": {},
    **{f"burst {power}": {"burst": power} for power in (0.2, 0.4, 0.8, 1)},
    **{
        f"cohesion {least}": {"algorithm": "mutant_plus", "cohesion": least}
        for least in (0.1, 0.4, 0.7)
    },
}


def of_prices(text: mn.Corpus, plain: mn.Tokenizer) -> mn.Tokenizer:
    """The vocabulary that `bound.ipynb` suggests, by shortest path, under `plain`'s regex."""
    scope: dict = {}
    for cell in json.loads(bundled("notebooks", "bound.ipynb").read_bytes())["cells"]:
        if {"setup", "show"} & set(cell["metadata"].get("tags", ())):
            exec("".join(cell["source"]), scope)
    pretokens = pretoken_counts(text, "words")
    _, _, chosen = scope["bound"](pretokens, plain.vocab_size, STEPS)
    _, first, strings = scope["lattice"](pretokens["pretoken"])
    places = np.empty(strings.max() + 1, np.int64)
    places[strings] = np.arange(len(strings))
    data, pieces = "".join(pretokens["pretoken"]).encode(), [bytes([n]) for n in range(256)]
    for number in chosen.tolist():
        if number >= len(places):
            pieces.append(pretokens["pretoken"][number - len(places)].encode())
        else:
            start = np.searchsorted(first, places[number], "right") - 1
            pieces.append(data[start : start + 2 + places[number] - first[start]])
    model = tokenizers.Tokenizer.from_str(plain.segmenter.library.to_str())
    model.model = tokenizers.models.Unigram([(to_symbols(p), -1.0) for p in dict.fromkeys(pieces)])
    return mn.load(model, name="the prices' vocabulary")


def screen(data: str, out: Path) -> None:
    train, held = hold_out(mn.read_corpus(Path(data) / "train", languages=LANGUAGES), LANGUAGES)
    text, tables = sample_evenly(train, 25_000_000), []
    for size in SIZES:
        made = trained(text, VARIANTS, size)
        made += [of_prices(text, made[0])] if size == SIZE else []
        found = mn.predictability(made, text, held, baseline=BASELINE)
        means = found.pivot("metric", index="tokenizer", values="value", aggregate_function="mean")
        changes = {"tokens": (pl.col("nsl") - 1) * 100, "bits": (pl.col("bigram_ratio") - 1) * 100}
        tables.append(means.select("tokenizer", vocab_size=size, **changes))
        print(tables[-1].write_csv(float_precision=2))
    save_summary(pl.concat(tables), out / "summary.csv", 3)


def confirm(data: str, out: Path, preset: str, size: int) -> None:
    """The best candidate against the default, on the ladder."""
    train, held = split(data)
    both = {name: VARIANTS[name] for name in ("fewest_tokens", "cohesion 0.4")}
    made = trained(sample_evenly(train, 25_000_000), both, size)
    runs = mn.lm.proxy_lm(made, train, held, preset, seeds=2, equal="flops", folder=out / ".cache")
    print(mn.over_seeds(runs, baseline=made[0]).filter(language="overall").write_csv())
    print(mn.leaderboard(mn.evaluate(made, held, baseline=made[0], metrics="nsl")).write_csv())


if __name__ == "__main__":
    folder, results = sys.argv[1], Path(sys.argv[2])
    screen(folder, results)
    confirm(folder, results, "cpu-2", SIZE)
    confirm(folder, results, "cpu-3", 16_384)
