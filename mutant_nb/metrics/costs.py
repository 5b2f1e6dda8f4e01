"""What a vocabulary costs a model of a given shape. Attention is left out."""

from typing import TypeVar

import polars as pl

Size = TypeVar("Size", int, pl.Expr)


def body_parameters(width: int, layers: int) -> int:
    """Outside the embeddings: 4d² in a layer's attention, and 8d² in its feed-forward part."""
    return 12 * layers * width**2


def training_flops(body: int, vocab_size: Size, width: int) -> Size:
    """For one token. Generating it takes a third as many."""
    return 6 * (body + vocab_size * width)
