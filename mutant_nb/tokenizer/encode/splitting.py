"""Many documents at once: normalised, and cut into pre-tokens."""

from itertools import chain

import numpy as np
import polars as pl
import tokenizers

from mutant_nb.corpus.shards import batches, utf8
from mutant_nb.tokenizer.assemble import make_normalizer
from mutant_nb.tokenizer.backend import Integers, flatten


def normalized(texts: pl.Series, name: str) -> pl.Series:
    """As the tokenizer's own normaliser would, but several times faster."""
    if (library := make_normalizer(name)) is None:
        return texts
    # Unicode never changes how old characters normalise, and that normaliser knows version 9.
    newer = texts.str.contains(r"\P{Age=9.0}").arg_true()
    result = texts.str.normalize(name.upper())  # type: ignore[arg-type]
    return (
        result.scatter(newer, list(map(library.normalize_str, texts[newer])))
        if len(newer)
        else result
    )


def pretokenize(
    texts: pl.Series, pattern: str, compiled: bool = True
) -> tuple[bytes, Integers, Integers]:
    """The texts' bytes, where each pre-token ends, and where each text ends.

    The library's regex engine is slower than the `compiled` scanner, but starts at once.
    """
    data, documents = utf8(texts)
    if compiled:
        from mutant_nb.tokenizer.encode.scanner import scanner_for

        scanner = scanner_for(pattern)
        if scanner and (ends := scanner.scan(data, documents)) is not None:
            return data, ends, documents
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    sizes = [np.zeros(0, np.int64)]
    for batch in batches(texts):
        rows = splitter.encode_batch(batch.to_list())
        sizes.append(np.diff(flatten(chain.from_iterable(row.offsets for row in rows)))[::2])
    starts = np.flatnonzero(np.frombuffer(data + b" ", np.uint8) & 0xC0 != 0x80)
    return data, starts[np.concatenate(sizes).cumsum()], documents
