"""What a vocabulary costs a model of a given shape. Attention is left out."""

from typing import TypeVar

import polars as pl

from mutant_nb.errors import InputError, check_positive
from mutant_nb.metrics.rank import without_vocabulary
from mutant_nb.metrics.tally import contestants
from mutant_nb.results import (
    OVERALL,
    TRAINED_ON_IT,
    migrated,
    reads_table,
    refuse_comparison,
    select_metric,
)
from mutant_nb.runtime.tables import Summary

Size = TypeVar("Size", int, pl.Expr)


def body_parameters(width: int, layers: int) -> int:
    """Outside the embeddings: 4d² in a layer's attention, and 8d² in its feed-forward part."""
    return 12 * layers * width**2


def training_flops(body: int, vocab_size: Size, width: int) -> Size:
    """For one token. Generating it takes a third as many."""
    return 6 * (body + vocab_size * width)


def tao_size(body: int, width: int) -> int:
    """The best vocabulary by the fit of Tao et al. (arXiv 2407.13623), made on English."""
    return round(3_145_728 * float((body / 33_000_000) ** 0.8354) / width)


@reads_table()
def cost(
    results: pl.DataFrame,
    width: int = 2048,
    layers: int = 16,
    *,
    parameters: int | None = None,
    tied: bool = True,
    tokenizers: object = None,
) -> pl.DataFrame:
    """Work out what each tokenizer would cost a model of a given shape. Attention is left out.

    Args:
        results: A table from `sweep` or `evaluate` that holds `bytes_per_token`.
        width: The width of the model.
        layers: Its number of layers.
        parameters: Its parameters outside the embeddings. The default is 12 × layers × width².
        tied: Whether the head shares its weights with the embeddings.
        tokenizers: The tokenizers themselves, if the table is too old to hold their `vocab_size`.

    Returns:
        A table with a row for each dataset and tokenizer, the cheapest first. It has the
        `embedding_parameters`, their `embedding_share` of the model, and the
        `training_flops_per_mb` and `serving_flops_per_mb` for a megabyte drawn evenly from the
        languages. `cheapest` marks the lowest figure of those that neither lose text nor were
        trained on it. `tao_vocab_size` is the size that Tao et al. advise, by a fit that was not
        made on Indian languages.

    Example:
        >>> results = mn.evaluate(["mutant-indic", "llama4"], "sample/test")
        >>> mn.cost(results, width=2048, layers=16)
    """
    refuse_comparison(results)
    check_positive("width", width)
    check_positive("layers", layers)
    body = body_parameters(width, layers) if parameters is None else parameters
    check_positive("parameters", body)
    rows = select_metric(results, "bytes_per_token").remove(language=OVERALL).drop_nulls("value")
    rows = rows.remove(pl.col("tokenizer").is_in(without_vocabulary(results)))
    rows = _with_sizes(migrated(rows), tokenizers).filter(pl.col("vocab_size") > 0)
    # A tokenizer that was not tested on a costly text must not look the cheaper for it.
    entrants = pl.col("tokenizer").n_unique()
    rows = rows.filter(
        entrants.over("dataset", "language", "text_hash") == entrants.over("dataset")
    )
    if rows.is_empty():
        raise InputError(
            "No text was tested with all of these tokenizers, or none has a vocabulary. "
            "Evaluate them on the same text."
        )
    size, per_token = pl.col("vocab_size"), pl.col("bytes_per_token")
    harmonic_mean = 1 / (1 / pl.col("value")).mean()
    embeddings = size * width * (1 if tied else 2)
    training = training_flops(body, size, width) * 1e6 / per_token
    fair = pl.when(~pl.col("flagged"), ~pl.col("seen")).then(training)
    return Summary(
        rows.unique(["dataset", "tokenizer", "language"], keep="last", maintain_order=True)
        .group_by("dataset", "tokenizer", maintain_order=True)
        .agg(
            size.first(),
            pl.col("flagged").any(),
            TRAINED_ON_IT.any(),
            bytes_per_token=harmonic_mean,
        )
        .select(
            *("dataset", "tokenizer", size, per_token),
            embedding_parameters=embeddings,
            embedding_share=embeddings / (embeddings + body),
            training_flops_per_mb=training,
            serving_flops_per_mb=training / 3,
            cheapest=(fair == fair.min().over("dataset")).fill_null(False),
            tao_vocab_size=pl.lit(tao_size(body, width), pl.Int64),
            flagged="flagged",
        )
        .sort("dataset", "training_flops_per_mb", maintain_order=True)
    )


def _with_sizes(rows: pl.DataFrame, tokenizers: object) -> pl.DataFrame:
    given = [] if tokenizers is None else contestants(tokenizers, None)[0]
    known = {tokenizer.fingerprint: tokenizer.vocab_size for tokenizer in given}
    size = pl.col("fingerprint").replace_strict(known, default=None, return_dtype=pl.Int64)
    rows = rows.with_columns(pl.col("vocab_size").cast(pl.Int64).fill_null(size))
    if unknown := sorted(set(rows.filter(pl.col("vocab_size").is_null())["tokenizer"])):
        raise InputError(
            f"These results do not hold the vocabulary size of {', '.join(unknown)}. "
            "Pass those tokenizers too, as in tokenizers=[ours, 'llama4']. A function has none, "
            "so leave out its rows."
        )
    return rows
