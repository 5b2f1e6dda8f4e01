"""Parquet and Arrow, a batch of rows at a time, and only the columns that are needed."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from mutant_nb.corpus.read.records import Documents, check_sizes, choose_columns, from_frame
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.limits import ROW_BYTES, LimitError, check_expansion
from mutant_nb.runtime.text import PART_BYTES, BadLines

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff"
_MOST_ROWS = 1024  # a value that repeats is stored once, so the file's sizes say too little


def columns_of(schema: Any, asked: str | None, where: object) -> dict[str, str]:
    textual = [
        field.name for field in schema if str(field.type).endswith(("string", "string_view"))
    ]
    nested = [field.name for field in schema if field.type.num_fields]
    return choose_columns(where, schema.names, asked, textual, nested)


def from_batches(batches: Iterable[Any], asked: str | None, bad: BadLines) -> Iterator[Documents]:
    """Arrow's record batches or tables."""
    for batch in batches:
        chosen = columns_of(batch.schema, asked, bad.path)
        needed = batch.select(list(chosen.values()))
        needed.validate(full=True)
        if batch.num_rows == 1:
            check_sizes(pl.Series(needed.column(0)), bad.path)
        frame = pl.DataFrame(pl.from_arrow(needed))
        with suppress(LookupError, TypeError, ValueError):  # Hugging Face numbers a ClassLabel
            features = json.loads(batch.schema.metadata[b"huggingface"])["info"]["features"]
            names = pl.Series(features[chosen["language"]]["names"])
            number = pl.col(chosen["language"])  # -1 stands for no label
            labels = names.gather(frame.select(pl.when(number >= 0).then(number)).to_series())
            frame = frame.with_columns(labels.alias(chosen["language"]))
        yield from from_frame(frame, chosen, bad)


def from_file(
    stream: io.BufferedReader, size: int, asked: str | None, bad: BadLines
) -> Iterator[Documents]:
    """`size` is that of the file on disk."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    head = stream.peek()
    source = (
        stream if stream.seekable() or head.startswith(ARROW_STREAM) else io.BytesIO(stream.read())
    )
    try:
        if head.startswith(ARROW_STREAM):
            batches = pa.ipc.open_stream(source)
        elif head.startswith(ARROW_FILE):
            file = pa.ipc.open_file(source)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)
            facts, chosen = file.metadata, columns_of(file.schema_arrow, asked, bad.path)
            check_expansion(facts.num_rows * ROW_BYTES, size)
            stored = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            rows = min(_MOST_ROWS, PART_BYTES * facts.num_rows // (stored + 1) + 1)
            batches = file.iter_batches(rows, columns=list(chosen.values()), use_threads=False)
            asked = chosen["text"]
        expanded = 0
        for table in from_batches(batches, asked, bad):
            check_expansion(expanded := expanded + int(table["text"].estimated_size()), size)
            yield table
    except LimitError as error:
        raise CorpusError(f"{bad.path}: {error}. If you trust it, save it as JSON Lines.") from None
    except CorpusError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise CorpusError(
            f"{bad.path}: not a whole Parquet or Arrow file ({cause}). Download or write it again."
        ) from None
