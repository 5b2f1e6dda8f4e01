"""Extend and prune Llama 4, beside appending a separately trained BPE's tokens.

Usage: python reports/benchmarks/extension.py DATA OUT. The tokenizers are kept in OUT.
"""

import importlib.util
import sys
import time
import warnings
from pathlib import Path

import mutant_nb as mn
from mutant_nb.corpus.datasets import open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.languages import CODE, scheduled_and_english
from mutant_nb.runtime.children import run_measured
from mutant_nb.tokenizer.tokenizer import Tokenizer
from mutant_nb.training.base import open_base

ADD, ENGLISH = 32_768, "eng_Latn"

warnings.simplefilter("ignore", mn.Notice)
data, out = open_data(sys.argv[1], None, ReadOptions()), Path(sys.argv[2])
flores = max(data.tests, key=lambda test: len(test.languages))
flores = flores.select(set(flores.languages) & set(scheduled_and_english()))
code = next(test for test in data.tests if CODE in test.languages).texts(CODE)
tests = {"FLORES-22": flores.to_polars()["text"], "English": flores.texts(ENGLISH), "code": code}
stems = {name[:4] for name in scheduled_and_english() if name != ENGLISH}
indian = [name for name in data.train.languages if name[:4] in stems]
base = open_base("llama4")
before = {name: base.source.encode_batch(texts) for name, texts in tests.items()}
print(", ".join(f"{name}: {ids.list.len().sum():,} tokens" for name, ids in before.items()))


def report(label: str, tokenizer: Tokenizer, cost: str) -> None:
    print(f"{label}: {tokenizer.vocab_size:,} ids; {cost}")
    for name, texts in tests.items():
        ids = tokenizer.encode_batch(texts)
        change = ids.list.len().sum() / before[name].list.len().sum() - 1
        same = f"; the same ids for {(ids == before[name]).sum():,} of {len(ids):,}"
        print(f"  {name}: {change:+.2%} tokens{'' if tokenizer.id_map else same}", flush=True)
    if new := range(len(base.tokens), tokenizer.vocab_size):
        library = tokenizer.segmenter.library
        library.model.ignore_merges = False
        lost = sum(len(library.model.tokenize(library.id_to_token(n))) > 1 for n in new)
        print(f"  new tokens that no merges reach: {lost:,}")


def command(label: str, job: str, *flags: str) -> None:
    folder = out / label.replace(" ", "-")
    arguments = [job, "llama4", sys.argv[1], "--out", str(folder), *flags]
    run = run_measured([sys.executable, "-m", "mutant_nb", *arguments])
    report(label, mn.load(folder), f"{run.seconds:.0f} s, {run.megabytes:,} MB")


def appended() -> Tokenizer:
    """The usual way: train a BPE on the new text alone, and append what the base lacks."""
    text, known = data.train.select(indian), set(base.tokens)
    own = open_base(mn.train(text, "bpe_frequency", 2 * ADD, engine="numba"))
    merges = [pair for pair in own.merges if "".join(pair) not in known][:ADD]
    tokens = list(dict.fromkeys(map("".join, merges)))
    return Tokenizer(base.with_tokens(tokens, merges).backend(), "appended")


def peer() -> Tokenizer:
    from bpe_continue import continue_training

    texts = data.train.select(indian).to_polars()["text"]
    size, library = len(base.tokens) + ADD, base.backend().library
    return mn.load(continue_training(library, vocab_size=size, texts=texts, show_progress=False))


only_indian = [flag for name in indian for flag in ("--language", name)]
command("extended on Indian languages", "extend", "--add", str(ADD), *only_indian)
command("extended on all but English kept", "extend", "--add", str(ADD), "--keep-english")
command("extended on all", "extend", "--add", str(ADD))
command("pruned to half", "prune", "--vocab-size", str(len(base.tokens) // 2))
rivals = {"appended": appended}
rivals |= {"bpe_continue": peer} if importlib.util.find_spec("bpe_continue") else {}
for name, make in rivals.items():
    start = time.perf_counter()
    report(name, make(), f"{time.perf_counter() - start:.0f} s")
