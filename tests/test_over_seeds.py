"""What is computed from the runs of language models: differences over seeds, and ranks."""

import math

import polars as pl
import pytest

import mutant_nb as mn
from mutant_nb.metrics.rank import t_test
from mutant_nb.results import SCHEMA


def runs(values, preset="a", training="x"):
    rows = [
        {"tokenizer": name, "dataset": preset, "language": "overall", "metric": "bpb"}
        | {"value": value, "seed": seed, "flagged": False}
        | {"signature": f"preset:{preset}|training:{training}"}
        for name, three in values.items()
        for seed, value in enumerate(three)
    ]
    return pl.DataFrame(rows, schema=SCHEMA)


def test_differences_over_seeds_by_hand():
    results = runs({"bpe_frequency": [1, 2, 3], "near": [2, 3, 4], "far": [5, 5, 5], "once": [9]})
    results = pl.concat([results, runs({"elsewhere": [0, 0, 0]}, training="y")])
    columns = ["difference", "standard_error", "resolved"]
    table = {row[0]: row[1:] for row in mn.over_seeds(results).select("tokenizer", *columns).rows()}
    assert table["near"] == (1, pytest.approx(math.sqrt(2 / 3)), False)
    # With two degrees of freedom p is 1 - t / √(2 + t²), which is 0.035; but two were tested.
    assert table["far"] == (3, pytest.approx(math.sqrt(1 / 3)), False)
    alone = mn.over_seeds(results.remove(tokenizer="near")).filter(tokenizer="far")
    assert alone["p_value", "resolved"].row(0) == (pytest.approx(1 - (27 / 29) ** 0.5), True)
    assert table["once"] == (7, None, False) and table["elsewhere"] == (None, None, False)


def test_nothing_is_resolved_against_a_baseline_that_loses_text():
    results = runs({"bpe_frequency": [1, 1, 1], "far": [5, 5, 5]})
    results = results.with_columns(flagged=pl.col("tokenizer") == "bpe_frequency")
    assert mn.over_seeds(results)["resolved"].to_list() == [None, False]


def test_seeds_from_two_machines_are_one_result():
    results = runs({"moved": [1, 2, 6], "stayed": [4, 4, 4]})
    machine = ((pl.col("seed") == 0) & (pl.col("tokenizer") == "moved")).cast(pl.String)
    board = mn.leaderboard(results.with_columns(pl.col("signature") + "|hardware:" + machine))
    assert board.select("rank", "languages", "macro_bpb").rows() == [(1, 1, 3), (2, 1, 4)]


def test_rank_agreement_by_hand():
    first, second = runs({"x": [1], "y": [2], "z": [3]}), runs({"x": [1], "y": [9], "z": [3]}, "b")
    lossy = [runs({"lossy": [0]}, preset).with_columns(flagged=True) for preset in "ab"]
    unlike = runs({"z": [0]}, training="y")
    table, correlation = mn.rank_agreement(pl.concat([first, second, unlike, *lossy]), "a", "b")
    assert table["b rank"].to_list() == [1, 3, 2]
    assert correlation == pytest.approx(1 - 6 * 2 / (3 * 8))


def test_t_quantiles_are_those_of_the_tables():
    found = [t_test(0, freedom)[1] for freedom in (1, 2, 4, 9, 30)]
    assert found == pytest.approx([12.706, 4.303, 2.776, 2.262, 2.042], abs=1e-3)
    assert t_test(-3.169, 10)[0] == pytest.approx(0.01, abs=1e-5)


def test_paired_differences_by_hand():
    values = {"bpe_frequency": [1, 5, 9], "near": [2, 6.5, 11], "far": [3, 8, 13.5], "two": [2, 7]}
    rows = [
        {"tokenizer": name, "dataset": "d", "language": "overall", "metric": "bpb", "seed": seed}
        | {"value": value, "flagged": False, "signature": "training:x|paired:yes"}
        for name, listed in values.items()
        for seed, value in enumerate(listed)
    ]
    table = mn.over_seeds(pl.DataFrame(rows[::-1], SCHEMA))
    found = {row[0]: row[1:] for row in table["tokenizer", "difference", "low", "resolved"].rows()}
    # The gaps are 1, 1.5 and 2, whose spread is 0.5; and 1 and 2, on the seeds that both have.
    assert found["near"] == (1.5, pytest.approx(1.5 - 4.303 * 0.5 / 3**0.5, abs=1e-3), False)
    # Their t is √27, so p is 0.035, and Holm's method triples the least of three.
    assert table.filter(tokenizer="near")["p_value"].item() == pytest.approx(
        3 - 3 * (27 / 29) ** 0.5
    )
    assert found["two"] == (1.5, pytest.approx(1.5 - 12.706 * 0.5, abs=1e-3), False)
    assert found["bpe_frequency"] == (None, None, None)
