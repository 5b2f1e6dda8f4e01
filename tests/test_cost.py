"""What a vocabulary costs a model."""

import polars as pl
import pytest
from samples import byte_tokenizer

import mutant_nb as mn


def results(*rows):
    keys = ["tokenizer", "vocab_size", "language", "value", "flagged"]
    shared = {"dataset": "d", "metric": "bytes_per_token", "flagged": False, "n": 1}
    table = pl.DataFrame([shared | dict(zip(keys, row, strict=False)) for row in rows])
    return table.with_columns(
        signature=pl.lit(""), has_vocabulary=pl.col("vocab_size").is_not_null()
    )


def test_by_hand():
    table = results(
        *[("small", 100, "a", 2.0), ("small", 100, "b", 6.0), ("small", 100, "alone", 0.1)],
        *[("large", 1000, "a", 4.0), ("large", 1000, "b", 12.0)],
        *[("lossy", 100, "a", 50.0, True), ("lossy", 100, "b", 50.0), ("patches", None, "a", 9.0)],
    )
    lossy, small, large = mn.cost(table, width=10, layers=2).rows(named=True)
    # A megabyte, half in each language, is 1e6 / 3 tokens. The layers have 12 × 2 × 10² parameters.
    assert small["training_flops_per_mb"] == pytest.approx(6 * (2400 + 1000) * 1e6 / 3)
    assert large["serving_flops_per_mb"] == pytest.approx(2 * (2400 + 10_000) * 1e6 / 6)
    assert (small["embedding_parameters"], small["embedding_share"]) == (1000, 1000 / 3400)
    assert [row["cheapest"] for row in (lossy, small, large)] == [False, True, False]
    deep = mn.cost(table, width=10, layers=200, tied=False).filter("cheapest")
    assert deep["tokenizer", "embedding_parameters"].rows() == [("large", 20_000)]


def test_tao_s_size_at_the_anchor_of_the_fit_and_at_ten_times_it():
    table, sizes = results(("one", 100, "a", 2.0)), (33_000_000, 330_000_000)
    found = [mn.cost(table, 512, parameters=n)["tao_vocab_size"][0] for n in sizes]
    assert found == [6144, pytest.approx(6144 * 6.845, rel=1e-3)]


def test_results_hold_the_size_and_older_ones_take_it_from_the_tokenizer(tmp_path):
    tokenizer, path = byte_tokenizer(), tmp_path / "results.csv"
    mn.save_results(table := mn.evaluate(tokenizer, {"en": ["ab cd"]}), path)
    expected = mn.cost(mn.load_results(path), width=2, layers=1)
    assert expected["training_flops_per_mb"].item() == 6 * (48 + 2 * 256) * 1e6
    older = table[:, :"signature"]
    with pytest.raises(mn.InputError, match="tokenizers="):
        mn.cost(older, width=2, layers=1)
    assert mn.cost(older, width=2, layers=1, tokenizers=tokenizer).equals(expected)


@pytest.mark.parametrize("given", [{"width": 0}, {"layers": 1.5}, {"parameters": "1B"}])
def test_a_bad_shape_is_named(given):
    with pytest.raises(mn.InputError, match=f"{next(iter(given))} must be a whole number"):
        mn.cost(results(("one", 100, "a", 2.0)), **given)
