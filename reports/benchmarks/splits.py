"""Ways to extend SmolLM2 past its regex's cuts at vowel signs, and what each does to English.

Usage: python reports/benchmarks/splits.py DATA
"""

import json
import sys
import warnings
from pathlib import Path

import polars as pl
import tokenizers

import mutant_nb as mn
from mutant_nb.lm.model import LanguageModel
from mutant_nb.tokenizer.patterns import PUBLISHED

SAMPLE, SCORED = 150, 12  # documents of each kind


def under(split: str) -> mn.Tokenizer:
    """The base, with one of llama.cpp's splits in place of its own."""
    stored = json.loads(model.tokenizer.segmenter.library.to_str())
    library, steps = tokenizers.Tokenizer.from_str(json.dumps(stored)), tokenizers.pre_tokenizers
    regex = steps.Split(tokenizers.Regex(PUBLISHED[split]), "isolated")
    library.pre_tokenizer = steps.Sequence([regex, steps.ByteLevel(False, use_regex=False)])
    return mn.load(library, name=split)


warnings.simplefilter("ignore", mn.Notice)
model, data = mn.lm.load_model("HuggingFaceTB/SmolLM2-135M-Instruct"), Path(sys.argv[1])
train = mn.read_corpus(data / "train", ["en", "code", "hin_Deva", "ta"])
flores = mn.read_corpus(data / "parallel", ["en", "hi", "ta"])
english = flores.texts("en").to_list()
kept = {
    "sentences": english,
    "paragraphs": ["\n\n".join(english[at : at + 4]) for at in range(0, 4 * SAMPLE, 4)],
    "code": train.texts("code").sample(SAMPLE, seed=0).str.head(2000).to_list(),
}
scored = mn.read_corpus({"en": kept["paragraphs"][:SCORED], "code": kept["code"][:SCORED]})
ways = {
    "merges alone": (model.tokenizer, False),
    "whole tokens": (model.tokenizer, None),
    "the regex widened": (model.tokenizer, True),
    **{split: (under(split), False) for split in ("qwen35", "superbpe")},
}
bits: dict[str, dict[str, float]] = {}
for way, (base, join) in ways.items():
    row: dict[str, object] = {}
    for code in ("hi", "ta"):
        wider = mn.extend(base, train.select(code), 4096, join_marks=join)
        fertility = mn.evaluate(wider, flores.select(code), metrics="fertility")["value"][0]
        row[code] = round(fertility, 2)
    for kind, texts in kept.items():
        same = wider.encode_batch(texts) == model.tokenizer.encode_batch(texts)
        row[kind] = f"{same.mean():.0%}"
    if base.name not in bits:  # no new token occurs in English, so the base's split decides
        rows = mn.lm.bits_per_byte(LanguageModel(model.network, base, way), scored)
        bits[base.name] = dict(rows.select("language", pl.col("value").round(3)).rows())
    print(way, row, bits[base.name], wider.engines.filter("runs")["engine"].to_list(), flush=True)
