"""A sample of one Wikipedia, taken a page of rows at a time from the hub's data set viewer."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import requests

from mutant_nb.corpus.download import FetchError, download
from mutant_nb.runtime.files import write_file

PAGE_ROWS = 100  # the most that the viewer gives

Article = dict[str, str]


def sample_articles(
    session: requests.Session, url: str, size: int, scratch: Path, on_bytes: Callable[[int], object]
) -> bytes:
    """JSON Lines with at most `size` bytes of text. Pages stay in `scratch` for a rerun."""
    total, _ = _page(session, url, 0, 1, scratch)
    offsets = list(range(0, total, PAGE_ROWS))
    # Neighbouring articles are alike, often one bot's stubs, so pages come from all over.
    random.Random(0).shuffle(offsets)
    lines, room, full = [], size, False
    for offset in offsets:
        for article in _page(session, url, offset, PAGE_ROWS, scratch)[1]:
            length = len(article["text"].encode())
            if length > room:
                full = True
            elif article["text"].strip():
                lines.append(json.dumps(article, ensure_ascii=False) + "\n")
                room -= length
                on_bytes(length)
        if full:
            break
    if not lines:
        raise FetchError(f"{url}: no article fits in {size:,} bytes. Ask for more megabytes.")
    return "".join(lines).encode()


def _page(
    session: requests.Session, url: str, offset: int, length: int, scratch: Path
) -> tuple[int, list[Article]]:
    """The number of articles in all, and those of one page."""
    url, kept = f"{url}&offset={offset}&length={length}", scratch / f"{offset}+{length}.json"
    if not kept.exists():
        # The viewer makes each answer anew, so two halves of one need not fit together.
        write_file(kept, download(session, url, scratch / "page", resume=False))
    try:
        page = json.loads(kept.read_bytes())
        articles = [
            {key: entry["row"][key].encode().decode() for key in ("text", "title", "url")}
            for entry in page["rows"]
            if not entry.get("truncated_cells")
        ]
        return int(page["num_rows_total"]), articles
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        kept.unlink()
        raise FetchError(
            f"{url}: the answer is not a page of articles. Try again, or upgrade mutant-nb."
        ) from None
