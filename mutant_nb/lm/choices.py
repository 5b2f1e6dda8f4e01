"""Zero-shot multiple choice: the answer is the choice that the model finds likeliest."""

import polars as pl

from mutant_nb.corpus.questions import read_questions
from mutant_nb.lm.likelihood import MAX_CONTEXT, document_nats, loss_of_text
from mutant_nb.lm.model import LanguageModel, ModelSource, load_model
from mutant_nb.lm.rows import measured
from mutant_nb.runtime.calls import public
from mutant_nb.runtime.files import PathLike, digest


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
        picked = pick(model, asked, separator)
        whole = asked["question"] + separator + asked["choices"].list.join(separator)
        tallies[language] = loss_of_text(model.tokenizer, whole).with_columns(
            correct=picked["likeliest"] == asked["answer"],
            correct_norm=picked["likeliest_per_byte"] == asked["answer"],
        )
        hashes[language] = digest(asked.rows(), separator)
    settings = {"model": model.fingerprint, "experiment": "multiple choice"}
    return measured(model.name, name, ["accuracy", "accuracy_norm"], tallies, hashes, settings)


def pick(model: LanguageModel, questions: pl.DataFrame, separator: str) -> pl.DataFrame:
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
