"""Whether the compiled paths give the libraries' own merges and ids, on all of a data folder.

Usage: python reports/benchmarks/exact.py DATA. It exits with 1 if anything differs.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import polars as pl
import tokenizers

import mutant_nb as mn
from mutant_nb.corpus.corpus import batches, sample_share
from mutant_nb.corpus.datasets import open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.tokenizer.segmenter import BULK_BYTES

warnings.simplefilter("ignore", mn.Notice)
data, differing = open_data(sys.argv[1], None, ReadOptions()), 0

for rule in ("llama4", "gpt2", "whitespace"):
    ours, theirs = (
        mn.train(data.train, "bpe_frequency", 65_536, pretokenizer=rule, engine=engine)
        for engine in ("numba", "tokenizers")
    )
    same = ours.segmenter.library.to_str() == theirs.segmenter.library.to_str()
    differing += not same
    print(f"{rule}: {'the same' if same else 'OTHER'} merges as the Rust trainer's", flush=True)

texts = pl.concat([corpus.to_polars()["text"] for corpus in (data.train, *data.tests)])
plus = mn.train(sample_share(data.train, 0.25, seed=1), "mutant_plus", 200_000)
for tokenizer in (mn.load("mutant-indic"), mn.load("llama4"), plus):
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(folder)
        library = tokenizers.Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    library.encode_special_tokens, same = True, 0
    for batch in batches(texts, 4 * BULK_BYTES):
        rows = library.encode_batch_fast(batch.to_list(), add_special_tokens=False)
        found = tokenizer.encode_batch(batch).to_list()
        same += sum(ids == row.ids for ids, row in zip(found, rows, strict=True))
    differing += len(texts) - same
    print(f"{tokenizer.name}: the library's ids for {same:,} of {len(texts):,}", flush=True)
sys.exit(bool(differing))
