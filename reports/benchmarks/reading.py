"""Seconds and peak memory for reading 1 GB in each format, beside Polars reading it whole.

Usage: python reports/benchmarks/reading.py [TEXT], where TEXT is a corpus to draw lines from. The
default is the starter. Each time is the least of three runs, in a fresh process, with its imports.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import mutant_nb as mn
from mutant_nb.runtime.children import run_measured

MEGABYTES = 1000
READERS = {
    "mutant-nb": "import mutant_nb; mutant_nb.read_corpus({path!r})",
    "Polars": "import polars; polars.read_{kind}({path!r})",
}

documents = mn.read_corpus(*sys.argv[1:2]).to_polars()
lines = documents.with_columns(pl.col("text").str.split("\n")).explode("text")
average = lines.select(pl.col("text").str.len_bytes().mean()).item() + 8
drawn = np.random.default_rng(0).integers(lines.height, size=int(MEGABYTES * 1e6 / average))
# Equal lines would be stored once.
table = lines[drawn].with_row_index("id").with_columns(text=pl.format("{} {}", "text", "id"))
WRITERS = {
    ("csv", "table.csv"): table.write_csv,
    ("ndjson", "table.jsonl"): table.write_ndjson,
    # One row group is the hard case: it cannot be read a group at a time.
    ("parquet", "table.parquet"): partial(table.write_parquet, row_group_size=table.height),
    ("lines", "code.txt"): partial(table["text"].to_frame().write_csv, quote_style="never"),
}
for (kind, name), write in WRITERS.items():
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name))
        programs = [code.format(kind=kind, path=str(path)) for code in READERS.values()]
        runs = [[run_measured([sys.executable, "-c", p]) for p in programs] for _ in range(3)]
    ours, theirs = (min(own, key=lambda run: run.seconds) for own in zip(*runs, strict=True))
    peak, ratio = max(run.megabytes for run, _ in runs), ours.seconds / theirs.seconds
    print(
        f"{name}: {ours.seconds:.1f} s and {peak} MB, against {theirs.seconds:.1f} s and "
        f"{theirs.megabytes} MB; {ratio:.1f} times"
    )
