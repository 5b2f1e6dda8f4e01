"""One job of the speed benchmark, run as a script in a process of its own.

Each imports only its own library, so that none pays for another's.
"""

import base64
import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def _documents(job: Job) -> Iterator[str]:
    for path in sorted(Path(job["text"]).iterdir()):
        with path.open(encoding="utf-8") as lines:
            yield from (json.loads(line)["text"] for line in lines)


def _split(pattern: str) -> Any:
    from tokenizers import Regex, pre_tokenizers

    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytewise])


def _library_bpe(job: Job, size: int, normalizer: Any = None) -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, _split(job["pattern"])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_documents(job), trainer)
    return tokenizer


def train_tokenizers(job: Job) -> Job:
    tokenizer = _library_bpe(job, job["vocab_size"])
    tokenizer.save(job["out"])
    return {"tokens": tokenizer.get_vocab_size()}


def train_bpe_continue(job: Job) -> Job:
    from bpe_continue import continue_training
    from tokenizers.normalizers import NFKC

    first = _library_bpe(job, round(0.9 * job["vocab_size"]), NFKC())
    first.pre_tokenizer = _split(job["sentences"])
    tokenizer = continue_training(
        first, vocab_size=job["vocab_size"], texts=_documents(job), show_progress=False
    )
    tokenizer.save(job["out"])
    return {"tokens": tokenizer.get_vocab_size()}


def train_rustbpe(job: Job) -> Job:
    import rustbpe

    tokenizer = rustbpe.Tokenizer()
    tokenizer.train_from_iterator(_documents(job), job["vocab_size"], pattern=job["pattern"])
    ranks = tokenizer.get_mergeable_ranks()
    lines = (b"%s %d\n" % (base64.b64encode(bytes(token)), rank) for token, rank in ranks)
    Path(job["out"]).write_bytes(b"".join(lines))
    return {"tokens": len(ranks)}


def train_ffbpe(job: Job) -> Job:
    import ffbpe

    counter = ffbpe.PreTokenizer([], pat_str=job["pattern"]).word_counter()
    counter.add_source(_documents(job))
    trainer = ffbpe.BpeTrainer([])
    trainer.add_word_counter(counter)
    trainer.train(job["vocab_size"])
    trainer.validate_model().save_pretrained(job["out"])
    return {"tokens": trainer.vocab_size}


def train_gigabpe(job: Job) -> Job:
    """It reads plain text only, and has no regex but GPT-2's."""
    import gigabpe

    files = sorted(map(str, Path(job["text"]).iterdir()))
    gigabpe.train_tokenizer(
        files, vocab_size=job["vocab_size"], output=job["out"], pretokenizer="bytelevel"
    )
    return {"tokens": len(json.loads(Path(job["out"]).read_bytes())["model"]["vocab"])}


def train_default(job: Job) -> Job:
    import mutant_nb as mn

    tokenizer = mn.train(job["text"], vocab_size=job["vocab_size"] // 8)
    tokenizer.save(job["out"])
    return {"tokens": tokenizer.vocab_size}


def train_ours(job: Job) -> Job:
    import mutant_nb as mn

    settings = job.get("settings", {}) | {"engine": "numba"}
    tokenizer = mn.train(job["text"], job["algorithm"], job["vocab_size"], **settings)
    tokenizer.save(job["out"])
    return {"tokens": tokenizer.vocab_size, "sampled": tokenizer.recipe.get("sampled")}


def count_library(job: Job) -> Job:
    """The clock starts once the tokenizer and the text are loaded, here and below."""
    from tokenizers import Tokenizer

    tokenizer, documents = Tokenizer.from_file(job["library_file"]), iter(list(_documents(job)))
    tokenizer.encode_special_tokens = True
    start, total = time.perf_counter(), 0
    while batch := list(islice(documents, 4096)):
        total += sum(map(len, tokenizer.encode_batch_fast(batch, add_special_tokens=False)))
    return {"tokens": total, "seconds": time.perf_counter() - start}


def count_tiktoken(job: Job) -> Job:
    """It has no normaliser and goes by ranks, so its total differs a little."""
    import tiktoken

    from mutant_nb.tokenizer.assemble import from_symbols

    stored = json.loads(Path(job["library_file"]).read_bytes())
    encoding = tiktoken.Encoding(
        "ours",
        pat_str=stored["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"],
        mergeable_ranks={from_symbols(t): n for t, n in stored["model"]["vocab"].items()},
        special_tokens={},
    )
    documents = iter(list(_documents(job)))
    start, total = time.perf_counter(), 0
    while batch := list(islice(documents, 4096)):
        total += sum(map(len, encoding.encode_ordinary_batch(batch, num_threads=os.cpu_count())))
    return {"tokens": total, "seconds": time.perf_counter() - start}


def count_tokenizers_1(job: Job) -> Job:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job["library_file"]).compile()
    documents, options = iter(list(_documents(job))), {"encode_special_tokens": True}
    start, total = time.perf_counter(), 0
    while batch := list(islice(documents, 4096)):
        total += sum(map(len, tokenizer.encode_batch(batch, add_special_tokens=False, **options)))
    return {"tokens": total, "seconds": time.perf_counter() - start}


def count_gigatoken(job: Job) -> Job:
    import awkward
    import gigatoken

    tokenizer, documents = gigatoken.Tokenizer(Path(job["library_file"])), list(_documents(job))
    start = time.perf_counter()
    total = int(awkward.sum(awkward.num(tokenizer.encode_batch(documents))))
    return {"tokens": total, "seconds": time.perf_counter() - start}


def report(job: Job) -> Job:
    """On the starter, with whatever the installed version does by default."""
    from mutant_nb.cli import main

    if main(["report", "--out", job["out"]]):
        raise SystemExit("The report failed.")
    return {"tokens": None}


def encode_ours(job: Job) -> Job:
    import mutant_nb as mn

    tokenizer, documents = mn.load(job["tokenizer"]), list(_documents(job))
    start = time.perf_counter()
    total = tokenizer.encode_batch(documents).list.len().sum()
    return {"tokens": total, "seconds": time.perf_counter() - start}


def tokenize_ours(job: Job) -> Job:
    import mutant_nb as mn

    tokenizer, corpus = mn.load(job["tokenizer"]), mn.read_corpus(job["text"])
    start = time.perf_counter()
    total = mn.tokenize(tokenizer, corpus, job["out"])["length"].sum()
    return {"tokens": total, "seconds": time.perf_counter() - start}


def count_ours(job: Job) -> Job:
    import mutant_nb as mn

    tokenizer, corpus = mn.load(job["tokenizer"]), mn.read_corpus(job["text"])
    start, metrics = (
        time.perf_counter(),
        ["tokens", "fertility", "bytes_per_token", "renyi_efficiency"],
    )
    total = mn.evaluate([tokenizer], corpus, metrics=metrics).filter(metric="tokens")["value"].sum()
    return {"tokens": int(total), "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](json.loads(sys.argv[2]))))
