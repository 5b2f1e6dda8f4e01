"""How many of FLORES-22's sentences and of held-out source files each engine encodes as we do.

Usage: python reports/benchmarks/engines.py DATA OUT [NAME...]. Trained tokenizers are kept in OUT.
"""

import sys
import warnings
from pathlib import Path

import tokenizers
import transformers

import mutant_nb as mn
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.corpus.languages import CODE, scheduled_and_english
from mutant_nb.corpus.read import read_corpus
from mutant_nb.notebook import DataFolder
from mutant_nb.tokenizer.export import FORMATS

RECIPES = {
    "fewest_tokens": {},
    "fewest_tokens, portable": {"algorithm": "fewest_tokens", "portable": True},
    "mutant_plus": {"algorithm": "mutant_plus"},
    "mutant, portable": {"algorithm": "mutant", "portable": True},
    "mutant": {"algorithm": "mutant"},
    "mutant, NFKC": {"algorithm": "mutant", "normalizer": "nfkc"},
    "unigram_lm, portable": {"algorithm": "unigram_lm", "portable": True},
    "unigram_lm": {"algorithm": "unigram_lm"},
}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOADED = ["mutant-indic", "gpt2", "llama3", "llama4", "tekken", SMOL]
EXTENDED = {"SmolLM2, extended": None, "SmolLM2, join_marks": True}

warnings.simplefilter("ignore", mn.Notice)
data, out = DataFolder(sys.argv[1]), Path(sys.argv[2])
train, flores = data.papers_languages()
flores = flores.select(set(flores.languages) & set(scheduled_and_english()))
code = hold_out(read_corpus(Path(sys.argv[1], "train"), CODE), [CODE])[1].texts(CODE).to_list()
sentences = flores.to_polars()["text"].to_list()
texts = sentences + code
print(f"{len(sentences):,} sentences in {len(flores.languages)} languages; {len(code):,} files")

for name in sys.argv[3:] or [*RECIPES, *LOADED, *EXTENDED]:
    if not (folder := out / name).exists():
        settings = {"vocab_size": 65_536, "chat_template": "chatml", **RECIPES.get(name, {})}
        if name in EXTENDED:
            made = mn.extend(SMOL, train, languages=["hi", "ta"], join_marks=EXTENDED[name])
        else:
            made = mn.train(train, **settings) if name in RECIPES else mn.load(name)
        made.save(folder)
    ours = mn.load(folder)
    ids = ours.encode_batch(texts).to_list()
    stock = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    found = {
        "tokenizers": [row.ids for row in stock.encode_batch(texts, add_special_tokens=False)],
        "AutoTokenizer": auto(texts, add_special_tokens=False, verbose=False)["input_ids"],
    }
    for ending, form in FORMATS.items():
        try:
            path = ours.export(folder / "export" / f"ours{ending}", allow_inexact=True).path
        except mn.InputError:
            continue
        found[form.ENGINE] = form.run(path, ours.segmenter, texts)
    tokens = [sum(map(len, part)) for part in (ids[: len(sentences)], ids[len(sentences) :])]
    print(f"{name}: {tokens[0]:,} tokens on the sentences, {tokens[1]:,} on code")
    for engine, rows in found.items():
        same = [a == b for a, b in zip(ids, rows, strict=True)]
        ratio = sum(map(len, rows[: len(sentences)])) / tokens[0]
        counts = f"{sum(same[: len(sentences)]):,} sentences, {sum(same[len(sentences) :]):,} files"
        print(f"  {engine}: {counts}; {ratio:.3f} times the tokens", flush=True)
