"""Keep a run for reference: `python reports/keep.py OUT report`, or `OUT benchmark-NAME`."""

import shutil
import sys
from pathlib import Path

import polars as pl

# The dashboard tests leads on these alone, and sums by block are most of a file's size.
TESTED = ["fertility", "nsl", "bytes_per_token", "premium", "morph_f1", "identifier_f1"]

source, name = Path(sys.argv[1]), sys.argv[2]
target = Path(__file__).with_name("reference") / ("" if name == "report" else name)
target.mkdir(exist_ok=True)
shutil.copy(source / "mixes.csv", target)
shutil.copy(source / "averages.parquet", target)
blocks = pl.when(pl.col("metric").is_in(TESTED)).then("blocks")
results = pl.read_parquet(source / "results.parquet").with_columns(blocks)
kept = target / f"{name if name == 'report' else 'results'}.parquet"
results.write_parquet(kept, compression_level=19)
