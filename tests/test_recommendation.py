"""What the dashboard recommends, for reports whose right answer is plain."""

import re

import pytest
from notebook_runs import run_here
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.metrics.evaluate import score
from mutant_nb.reports import store

pytestmark = pytest.mark.slow

#: On a text of `abab` alone, these take 4, 4, 2 and 1 tokens a word.
MERGES = {"bytes": [], "other": [("c", "d")], "pairs": [("a", "b")]}
MERGES["whole"] = [("a", "b"), ("ab", "ab")]
TEXT = {"en": ["abab" * (1 + n % 7) for n in range(40)]}


def answer(folder, names, baseline, ruled_out=None):
    """The first screen's text, for a report that is stored with no notebook."""
    tokenizers = [byte_tokenizer(name, *MERGES[name]) for name in names]
    counts = mn.tally(tokenizers, TEXT, baseline=baseline)
    store.save_details(
        folder, counts, tokenizers, 0, {}, starter=False, baseline=baseline, notices=[]
    )
    scores = score(counts)
    scores = scores.with_columns(flagged=scores["tokenizer"] == (ruled_out or ""))
    for (code,), rows in scores.group_by("language"):
        rows.write_parquet(store.scores_path(folder, code), mkdir=True)
    store.save_scores(store.StoredReport(folder))
    shown = []
    run_here("overview", lambda *objects: shown.extend(objects), folder=folder)
    return " ".join(re.sub("<.*?>", " ", shown[0].data).split())


def test_a_sure_lead_is_adopted(tmp_path):
    found = answer(tmp_path, ["bytes", "pairs", "whole"], "bytes")
    assert found.startswith("Adopt whole. It needs 75% fewer tokens than bytes")
    assert found.endswith("surely beats all the others. No catch was found.")


def test_a_baseline_that_wins_is_kept(tmp_path):
    found = answer(tmp_path, ["pairs", "whole"], "whole")
    assert found.startswith("Keep whole. It needs 50% fewer tokens than pairs")


def test_a_baseline_that_loses_text_is_never_kept(tmp_path):
    found = answer(tmp_path, ["bytes", "pairs", "whole"], "whole", ruled_out="whole")
    assert found.startswith("Adopt pairs. It needs 50% fewer tokens than bytes")
    assert found.endswith("The baseline, whole, is ruled out: it loses text in English.")


def test_a_tie_is_called_one_and_a_lone_tokenizer_gets_no_verdict(tmp_path):
    found = answer(tmp_path, ["bytes", "other"], "bytes")
    assert found.startswith("No verdict yet, so keep bytes") and "The two tie." in found
    assert answer(tmp_path, ["bytes"], "bytes").endswith("Name more with --tokenizer.")
