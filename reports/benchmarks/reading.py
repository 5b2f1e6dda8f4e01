"""Seconds and peak memory for reading tables of two sizes, beside Polars reading them whole.

Usage: python reports/benchmarks/reading.py TEXT, where TEXT is a corpus to draw lines from.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import mutant_nb as mn
from mutant_nb.runtime.measure import run_measured

READERS = {
    "mutant-nb": "import mutant_nb; mutant_nb.read_corpus({path!r})",
    "Polars": "import polars; polars.read_{kind}({path!r})",
}

documents = mn.read_corpus(sys.argv[1]).to_polars()
lines = documents.with_columns(pl.col("text").str.split("\n")).explode("text")
average = lines.select(pl.col("text").str.len_bytes().mean()).item()
with tempfile.TemporaryDirectory() as folder:
    for megabytes in (100, 1000):
        drawn = np.random.default_rng(0).integers(lines.height, size=int(megabytes * 1e6 / average))
        table = lines[drawn].with_row_index("id")
        # Equal lines would be stored once.
        table = table.with_columns(text=pl.format("{} {}", "text", "id"))
        table.write_csv(Path(folder, "table.csv"))
        # One row group is the hard case: it cannot be read a group at a time.
        table.write_parquet(Path(folder, "table.parquet"), row_group_size=table.height)
        for kind in ("csv", "parquet"):
            for name, code in READERS.items():
                program = code.format(kind=kind, path=str(Path(folder, f"table.{kind}")))
                run = run_measured([sys.executable, "-c", program])
                print(f"{megabytes} MB of {kind}, {name}: {run.seconds:.1f} s, {run.megabytes} MB")
