"""Synthetic text of any size, for tests of scale. It says nothing about a tokenizer's quality."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mutant_nb.corpus.corpus import Corpus
from mutant_nb.corpus.shards import SHARD_BYTES, slices
from mutant_nb.runtime.files import staged
from mutant_nb.runtime.progress import progress

MOST_WORDS = 8  # in one run of real text
#: Of the joints between runs. At 10 GB, that is about as many words as Heaps' law predicts.
INSIDE_WORDS = 0.12


def write_synthetic(source: Corpus, size: int, folder: Path, seed: int = 0) -> None:
    """A `.txt` for each language, `size` bytes in all, in the source's proportions."""
    random = np.random.default_rng(seed)
    with progress("Writing synthetic text", size, "B") as bar:
        for language, real in source.sizes.items():
            left = size * real // source.size
            text = f"{source.texts(language).str.join(chr(10)).item()}\n".encode()
            with staged(folder / f"{language}.txt") as temporary, temporary.open("wb") as file:
                for block in _spliced(text, min(left // 20, SHARD_BYTES), random) if left else ():
                    bar.update(file.write(block))
                    if (left := left - len(block)) <= 0:
                        break


def _spliced(text: bytes, size: int, random: np.random.Generator) -> Iterator[bytes]:
    """Short runs of real words, joined at random: new sentences, and at some joints new words."""
    data = np.frombuffer(text, np.uint8)
    characters = np.flatnonzero(data & 0xC0 != 0x80)
    gaps = np.r_[0, np.flatnonzero(np.isin(data[characters], list(b" \n"))), len(characters) - 1]
    count = max(1, round(size / (len(data) / len(gaps) * (MOST_WORDS + 1) / 2)))
    while True:
        first = random.integers(len(gaps) - 1, size=count)
        last = np.minimum(first + random.integers(1, MOST_WORDS + 1, count), len(gaps) - 1)
        inside = random.random(count + 1) < INSIDE_WORDS
        starts = gaps[first] + inside[:-1] * random.random(count) * (
            gaps[first + 1] - gaps[first] + 1
        )
        ends = gaps[last] - inside[1:] * random.random(count) * (gaps[last] - gaps[last - 1] - 1)
        starts, ends = characters[starts.astype(int)], characters[ends.astype(int)]
        yield f"{slices(text, starts, np.maximum(starts, ends)).str.join('').item()}\n".encode()
