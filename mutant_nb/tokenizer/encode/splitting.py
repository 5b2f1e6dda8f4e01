"""Many documents at once: normalised, and cut into pre-tokens."""

from itertools import chain
from operator import itemgetter

import numpy as np
import polars as pl
import regex

from mutant_nb.corpus.shards import utf8
from mutant_nb.tokenizer.assemble import make_normalizer
from mutant_nb.tokenizer.backend import Integers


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


def pretokenize(texts: pl.Series, pattern: str) -> tuple[bytes, Integers, Integers]:
    """The texts' bytes, where each pre-token ends, and where each text ends."""
    from mutant_nb.tokenizer.encode import scanner

    data, documents = utf8(texts)
    if pattern in scanner.RULES:
        return data, scanner.scan(data, documents, pattern), documents
    if (compiled := regex.compile(pattern)).groups:  # `findall` would give the groups
        parts = map(itemgetter(0), chain.from_iterable(map(compiled.finditer, texts)))
    else:
        parts = map(str, chain.from_iterable(map(compiled.findall, texts)))
    return data, np.fromiter(map(len, map(str.encode, parts)), np.int64).cumsum(), documents
