"""How likely a model finds a text: bits per byte and multiple choice, as rows of results."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
import torch

from mutant_nb.corpus.corpus import Corpus, batches, byte_lengths, text_fingerprint
from mutant_nb.corpus.gold import read_questions
from mutant_nb.corpus.read import Source, as_corpus
from mutant_nb.errors import check_positive
from mutant_nb.lm.model import LanguageModel, ModelSource, load_model
from mutant_nb.lm.windows import UNSCORED, id_stream, losses, sliding_windows
from mutant_nb.metrics.definitions import METRICS
from mutant_nb.metrics.documents import check_sizes, lost_bytes
from mutant_nb.metrics.intervals import Bootstrap, Floats, block_sums, written
from mutant_nb.metrics.tally import loses_text, seen_documents
from mutant_nb.results import OVERALL, SCHEMA, signed_with
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest
from mutant_nb.runtime.progress import progress
from mutant_nb.tokenizer.tokenizer import Tokenizer

MAX_CONTEXT = 2048  # unless more is asked for: some models claim a million positions
_WINDOWS_AT_ONCE = 16


@public
def bits_per_byte(
    model: ModelSource, corpus: Source, *, context: int | None = None
) -> pl.DataFrame:
    """Measure how well a model predicts text, in a unit that does not depend on its tokenizer.

    Args:
        model: A `LanguageModel`, a folder or a hub id.
        corpus: The test text, as `read_corpus` takes it.
        context: The tokens in a window. The default is the model's own limit, up to 2,048.

    Returns:
        A results table with `bpb` and its 95% interval, for each language and `overall`.

    Example:
        >>> mn.lm.bits_per_byte("distilbert/distilgpt2", "sample/test")
    """
    model, corpus = load_model(model), as_corpus(corpus)
    if context is not None:
        check_positive("context", context)
    context = min(context or MAX_CONTEXT, model.context)
    masks = seen_documents([model.tokenizer], corpus)[model.tokenizer.name]
    seen = {language: int(mask.sum()) for language, mask in masks.items()}
    rows = bpb_rows(model, corpus, context, {"model": model.fingerprint})
    total = sum(seen.values())
    return rows.with_columns(
        seen=pl.col("language").replace_strict(seen, default=total).cast(pl.Int64)
    )


def bpb_rows(
    model: LanguageModel, corpus: Corpus, context: int, settings: Mapping[str, object]
) -> pl.DataFrame:
    check_sizes(corpus)
    tallies, hashes = {}, {}
    for language in corpus.languages:
        texts = corpus.texts(language)
        bits = document_nats(model, texts, context) / math.log(2)
        tallies[language] = byte_counts(model.tokenizer, texts).with_columns(bits=bits)
        hashes[language] = text_fingerprint(corpus, language)
    return tallies_as_results(
        model.name, corpus.name, ["bpb"], tallies, hashes, {**settings, "context": context}
    )


def byte_counts(tokenizer: Tokenizer, texts: pl.Series) -> pl.DataFrame:
    """Each document's bytes, and those that the tokenizer loses: a model pays nothing for them."""
    backend = tokenizer.segmenter
    lost = [lost_bytes(backend, b, backend.normalize(b), backend.cut(b)) for b in batches(texts)]
    return pl.DataFrame({"bytes": byte_lengths(texts), "lost_bytes": np.concatenate([[], *lost])})


def document_nats(model: LanguageModel, texts: pl.Series, context: int) -> Floats:
    """−ln p of each document alone, by windows that advance half a context at a time."""
    if texts.is_empty():
        return np.zeros(0)
    ids = id_stream(model.tokenizer, texts, UNSCORED)
    starts = np.flatnonzero(ids == UNSCORED)
    ids[starts] = model.boundary
    document, first, size, skipped = sliding_windows(np.diff(starts, append=len(ids)) - 1, context)
    nats, order = np.zeros(len(texts)), np.argsort(-size, kind="stable")
    with torch.inference_mode(), progress(f"Scoring {model.name}", len(order), "window") as bar:
        for chosen in np.split(order, range(_WINDOWS_AT_ONCE, len(order), _WINDOWS_AT_ONCE)):
            if not (width := size[chosen].max(initial=0)):
                continue
            offset = np.arange(width)
            # Padding follows the text, where a causal model cannot see it.
            places = np.minimum((starts[document] + first)[chosen, None] + offset, len(ids) - 2)
            scored = (offset >= skipped[chosen, None]) & (offset < size[chosen, None])
            targets = np.where(scored, ids[places + 1], UNSCORED)
            sums = torch.cat([part.sum(1) for part in losses(model.network, ids[places], targets)])
            np.add.at(nats, document[chosen], sums.cpu().numpy())
            bar.update(len(chosen))
    return nats


@public
def multiple_choice(
    model: ModelSource, questions: PathLike | None = None, *, separator: str = " "
) -> pl.DataFrame:
    """Score a model on questions, by the likelihood of each choice.

    Args:
        model: A `LanguageModel`, a folder or a hub id.
        questions: A JSON Lines file whose records have a `question`, a list of `choices`, the
            `answer` and a `language`. With none, it uses 22 model-labelled questions, which are for
            demonstration.
        separator: What stands between a question and a choice.

    Returns:
        A results table with `accuracy`, and with `accuracy_norm`, which goes by likelihood per
        byte.

    Example:
        >>> mn.lm.multiple_choice("distilbert/distilgpt2")
    """
    name, table = read_questions(questions)
    model = load_model(model)
    tallies, hashes = {}, {}
    for (language,), asked in table.sort("language", maintain_order=True).group_by(
        "language", maintain_order=True
    ):
        picked = likeliest_choices(model, asked, separator)
        whole = asked["question"] + separator + asked["choices"].list.join(separator)
        tallies[language] = byte_counts(model.tokenizer, whole).with_columns(
            correct=picked["likeliest"] == asked["answer"],
            correct_norm=picked["likeliest_per_byte"] == asked["answer"],
        )
        hashes[language] = digest(asked.rows(), separator)
    settings = {"model": model.fingerprint, "experiment": "multiple choice"}
    return tallies_as_results(
        model.name, name, ["accuracy", "accuracy_norm"], tallies, hashes, settings
    )


def likeliest_choices(
    model: LanguageModel, questions: pl.DataFrame, separator: str
) -> pl.DataFrame:
    """Each question's likeliest choice, outright and for each byte.

    The question and a choice are encoded as one text: a multi-word token may span the two.
    """
    context = min(model.context, MAX_CONTEXT)
    rows = (
        questions.with_columns(before=document_nats(model, questions["question"], context))
        .with_row_index("number")
        .explode("choices")
    )
    nats = document_nats(model, rows["question"] + separator + rows["choices"], context)
    cost = pl.col("nats") - pl.col("before")
    return (
        rows.with_columns(nats=nats)
        .group_by("number", maintain_order=True)
        .agg(
            likeliest=cost.arg_min(),
            likeliest_per_byte=(cost / pl.col("choices").str.len_bytes()).arg_min(),
        )
    )


def as_results(rows: Iterable[Mapping[str, object]], **settings: object) -> pl.DataFrame:
    """Rows of a results table, signed with `settings`. The default language is `overall`."""
    shared = {"language": OVERALL, "flagged": False} | signed_with(version=1, **settings)
    return pl.DataFrame([{**shared, **row} for row in rows], schema=SCHEMA)


def tallies_as_results(
    name: str,
    dataset: str,
    metrics: Sequence[str],
    tallies: Mapping[str, pl.DataFrame],
    text_hashes: Mapping[str, str],
    settings: Mapping[str, object],
) -> pl.DataFrame:
    """Additive metrics for each language's tallies, and for all of them pooled."""
    flags = {language: loses_text(table) for language, table in tallies.items()}
    flags[OVERALL] = any(flags.values())
    hashes = {**text_hashes, OVERALL: digest(dict(text_hashes))}
    chosen, parts = {metric: METRICS[metric] for metric in metrics}, []
    for language, table in {**tallies, OVERALL: pl.concat(tallies.values())}.items():
        shared = {"tokenizer": name, "dataset": dataset, "language": language, "n": table.height}
        rows = [
            shared
            | {"metric": key, "value": table.select(metric.expression).item()}
            | {"flagged": flags[language]}
            for key, metric in chosen.items()
        ]
        scores = as_results(rows, text=hashes[language], **settings)
        sums = [block_sums(table, m, np.ones(table.height, bool)) for m in chosen.values()]
        blocks = written(pl.Series([hashes[language]] * len(rows)), sums)
        # Two models differ by their seeds too, so the documents alone give them no verdict.
        scores = Bootstrap().with_bounds(scores.with_columns(blocks))
        parts.append(scores.with_columns(blocks=pl.lit(None, pl.String)))
    return pl.concat(parts)
