"""Keep a run for reference: `python reports/keep.py OUT report`, or `OUT benchmark-NAME`."""

import shutil
import sys
from pathlib import Path

import polars as pl

# The dashboard tests leads on these alone, and resamples are most of a file's size.
TESTED = ["fertility", "nsl", "bytes_per_token", "premium", "morph_f1", "identifier_f1"]

source, name = Path(sys.argv[1]), sys.argv[2]
target = Path(__file__).with_name("reference") / ("" if name == "report" else name)
target.mkdir(exist_ok=True)
shutil.copy(source / "mixes.csv", target)
shutil.copy(
    source / "results.parquet", target / f"{name if name == 'report' else 'results'}.parquet"
)
resampled = pl.when(pl.col("metric").is_in(TESTED)).then("resampled").cast(pl.List(pl.Float32))
averages = pl.read_parquet(source / "averages.parquet").with_columns(resampled)
averages.write_parquet(target / "averages.parquet", compression_level=19)
