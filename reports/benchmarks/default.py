"""The default tokenizer against plain BPE: its tokens in each language, and its cuts at word ends.

Usage: python reports/benchmarks/default.py DATA
"""

import sys
import warnings

import polars as pl
import regex

import mutant_nb as mn
from mutant_nb.corpus.languages import CODE, scheduled_and_english
from mutant_nb.notebook import DataFolder

warnings.simplefilter("ignore", mn.Notice)
data = DataFolder(sys.argv[1])
train, flores = data.papers_languages()
flores = flores.select(set(flores.languages) & set(scheduled_and_english()))
code = next(test for test in data.tests if CODE in test.languages).select([CODE])


def broken_prefixes(tokenizer: mn.Tokenizer, texts: list[str]) -> tuple[int, int]:
    """Of the prompts that end where a word does, how many are no token prefix of their text."""
    cuts = [
        (n, word.end()) for n, text in enumerate(texts) for word in regex.finditer(r"\S+", text)
    ]
    whole = tokenizer.encode_batch(texts).to_list()
    prompts = tokenizer.encode_batch([texts[n][:end] for n, end in cuts]).to_list()
    broken = (ids != whole[n][: len(ids)] for (n, _), ids in zip(cuts, prompts, strict=True))
    return sum(broken), len(cuts)


prompted = flores.to_polars()["text"].gather_every(10).to_list()
prompted += code.texts(CODE).str.head(2000).to_list()
for size in (32_768, 131_072):
    ours, plain = mn.train(train, vocab_size=size), mn.train(train, "bpe_frequency", size)
    scores = mn.evaluate(ours, [flores, code], baseline=plain, metrics="nsl", resamples=0)
    saved = scores.select("language", saved=100 * (1 - pl.col("value"))).sort("saved")
    mean = saved.remove(language=CODE)["saved"].mean()
    print(
        f"V = {size:,}: {mean:.2f}% fewer tokens, as a mean over {len(flores.languages)} languages"
    )
    print(" ", ", ".join(f"{language} {share:.1f}" for language, share in saved.rows()))
    for tokenizer in (ours, plain):
        broken, cuts = broken_prefixes(tokenizer, prompted)
        print(f"  {tokenizer.name}: {broken:,} of {cuts:,} prompts are no prefix", flush=True)
