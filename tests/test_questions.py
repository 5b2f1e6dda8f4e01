"""Files of multiple-choice questions."""

import json

import pytest

import mutant_nb as mn
from mutant_nb.corpus.gold import read_questions


@pytest.mark.parametrize("answer", [1, 1.0, "1", "B", "b", "no"])
def test_ways_to_give_an_answer(answer, tmp_path):
    line = json.dumps({"Prompt": "Is it?", "options": ["yes", "no"], "label": answer})
    (tmp_path / "ta.jsonl").write_text(f"\ufeff{line}\r\n\r\n", encoding="utf-8")
    assert read_questions(tmp_path / "ta.jsonl")[1].rows() == [
        ("Is it?", ["yes", "no"], 1, "tam_Taml")
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a record"),
        ('{"question": "q", "choices": ["a"], "answer": 0}', "two or more"),
        ('{"question": "q", "choices": ["a", "b"], "answer": 2}', "from 0 to 1"),
        ('{"question": "q", "choices": ["a", null], "answer": 0}', "not text"),
        ('{"question": "\\ud800", "choices": ["a", "b"], "answer": 0}', "surrogate"),
    ],
)
def test_bad_questions(line, cause, tmp_path):
    (tmp_path / "q.jsonl").write_text(f"\n{line}", encoding="utf-8")
    with pytest.raises(mn.InputError, match=f"q.jsonl, line 2: .*{cause}"):
        read_questions(tmp_path / "q.jsonl")
