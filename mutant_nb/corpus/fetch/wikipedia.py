"""A sample of one Wikipedia, from a few row groups of its Parquet shards on the hub."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from mutant_nb.corpus.fetch.download import FetchError, UnreachableError
from mutant_nb.runtime.files import digest, write_file

COLUMNS = ["text", "title", "url"]
# Neighbouring articles are alike, often one bot's stubs, so even a small sample draws on this many.
MIN_ROW_GROUPS = 8

Article = dict[str, str]


def sample_articles(url: str, size: int, scratch: Path, on_bytes: Callable[[int], object]) -> bytes:
    """JSON Lines with at most `size` bytes of text. Row groups stay in `scratch` for a rerun."""
    articles, held, shown = [], 0, 0
    for number, group in enumerate(_row_groups(url, scratch), 1):
        articles += group
        held += sum(len(article["text"].encode()) for article in group)
        on_bytes(step := min(held, size, size * number // MIN_ROW_GROUPS) - shown)
        shown += step
        if held >= size and number >= MIN_ROW_GROUPS:
            break
    Random(0).shuffle(articles)
    lines, room = [], size
    for article in articles:
        if (length := len(article["text"].encode())) <= room:
            lines.append(json.dumps(article, ensure_ascii=False) + "\n")
            room -= length
    if not lines:
        raise FetchError(f"{url}: no article fits in {size:,} bytes. Ask for more megabytes.")
    return "".join(lines).encode()


def _row_groups(url: str, scratch: Path) -> Iterator[list[Article]]:
    """Every row group once, in a fixed random order in which the shards take turns."""
    from huggingface_hub import HfFileSystem

    hub = HfFileSystem()
    # What the hub's client raises depends on the HTTP library under it, so all is caught.
    try:
        shards = sorted(str(name) for name in hub.ls(url, detail=False))
    except FileNotFoundError:
        raise FetchError(f"{url}: not on the hub. It may have moved: upgrade mutant-nb.") from None
    except Exception as error:
        raise UnreachableError(
            f"Cannot reach {hub.endpoint} ({_cause(error)}). Check the connection, sign in to "
            "your network if it asks, and set HTTPS_PROXY or SSL_CERT_FILE if it needs them."
        ) from None
    Random(0).shuffle(shards)
    turns = deque((name, 0) for name in shards if name.endswith(".parquet"))
    opened = cache(lambda name: _Shard(hub.open(name, block_size=1, cache_type="readahead")))
    while turns:
        name, turn = turns.popleft()
        kept, group = scratch / digest(name, turn), None
        with suppress(OSError, ValueError):
            group = json.loads(kept.read_bytes())
        if group is None:
            try:
                if turn == len(opened(name).order):
                    continue
                group = opened(name).articles(turn)
            except Exception as error:
                raise FetchError(
                    f"{name}: could not be read ({_cause(error)}). Try again later."
                ) from None
            write_file(kept, json.dumps(group, ensure_ascii=False))
        yield group
        turns.append((name, turn + 1))


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _Shard:
    def __init__(self, file: Any) -> None:
        from pyarrow.parquet import ParquetFile

        # Arrow's own buffering would wait for the hub on its threads, where Ctrl-C is not seen.
        self._file, self._table = file, ParquetFile(file, pre_buffer=False)
        self.order = list(range(self._table.num_row_groups))
        Random(file.path.rpartition("/")[2]).shuffle(self.order)

    def articles(self, turn: int) -> list[Article]:
        group = self._table.metadata.row_group(self.order[turn])
        spans = sorted(
            (column.dictionary_page_offset or column.data_page_offset, column.total_compressed_size)
            for column in map(group.column, range(group.num_columns))
            if column.path_in_schema in COLUMNS
        )
        # The file keeps what it read last, so one request serves all the columns.
        self._file.seek(spans[0][0])
        self._file.read(sum(spans[-1]) - spans[0][0])
        table = self._table.read_row_group(self.order[turn], COLUMNS, use_threads=False)
        return [row for row in table.select(COLUMNS).to_pylist() if (row["text"] or "").strip()]
