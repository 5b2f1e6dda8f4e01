"""Multiple-choice questions, from JSON Lines."""

import json
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import polars as pl

from mutant_nb.corpus.languages import label
from mutant_nb.corpus.read.files import stem_of
from mutant_nb.errors import CorpusError
from mutant_nb.runtime.files import PathLike, bundled
from mutant_nb.runtime.limits import parse_json
from mutant_nb.runtime.text import SURROGATE, read_text

_FIELDS = {
    "question": ("question", "context", "prompt", "query"),
    "choices": ("choices", "options", "endings"),
    "answer": ("answer", "label", "gold"),
    "language": ("language", "lang"),
}
_SCHEMA = pl.Schema(
    {
        "question": pl.String(),
        "choices": pl.List(pl.String),
        "answer": pl.Int64(),
        "language": pl.String(),
    }
)
_EXAMPLE = '{"question": "...", "choices": ["...", "..."], "answer": 0, "language": "hi"}'


def read_questions(source: PathLike | None) -> tuple[str, pl.DataFrame]:
    """The set's name, and a row for each question. `answer` counts from 0."""
    path = (
        Path(source).expanduser() if source else bundled("data", "model-labelled-questions.jsonl")
    )
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            rows += [_question(parse_json(line), stem_of(path))] if line.strip() else []
        except ValueError as error:
            cause = (
                f"not valid JSON ({error.msg})"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise CorpusError(f"{path}, line {number}: {cause}. Write each as {_EXAMPLE}") from None
    if not rows:
        raise CorpusError(f"{path}: no questions. Write one on each line, as {_EXAMPLE}")
    return stem_of(path), pl.DataFrame(rows, _SCHEMA, orient="row")


def _question(record: Any, language: str) -> tuple[str, list[str], int, str]:
    if not isinstance(record, dict):
        raise ValueError("not a record")
    given = {key.strip().lower(): value for key, value in record.items()}
    question, choices, answer, named = (
        next((given[name] for name in names if name in given), None) for names in _FIELDS.values()
    )
    if not isinstance(question, str):
        raise ValueError("no text in 'question'")
    if not isinstance(choices, list) or len(choices) < 2:
        raise ValueError("'choices' is not a list of two or more")
    if not all(isinstance(choice, str | int | float) and str(choice) for choice in choices):
        raise ValueError("a choice is empty, or not text")
    choices = list(map(str, choices))
    if SURROGATE.search("".join([question, *choices, str(named)])):
        raise ValueError("a lone surrogate, which is no character")
    return question, choices, _answer(answer, choices), label(str(named or language))


def _answer(answer: object, choices: list[str]) -> int:
    """A number is an index. Text is a choice itself, or else its letter or index."""
    if isinstance(answer, str):
        for names in (choices, ascii_uppercase, ascii_uppercase.lower(), map(str, range(26))):
            if answer in (listed := list(names)[: len(choices)]):
                return listed.index(answer)
    elif isinstance(answer, int | float) and answer in range(len(choices)):
        return int(answer)
    raise ValueError(
        f"the answer {answer!r} is no choice, letter, or index from 0 to {len(choices) - 1}"
    )
