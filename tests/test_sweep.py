"""`sweep`, and the cache under it."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.runtime import cache
from mutant_nb.training import bpe

TEST = {"en": ["The class of the object.", "An attribute is set."]}
VARIANTS = {
    "small": {"vocab_size": 400},
    "early": {"transition": 0.6},
    "plain": {"algorithm": "bpe_frequency", "vocab_size": 700},
    "short": {"algorithm": "length_penalized", "vocab_size": 350},
    "shorter": {"algorithm": "length_penalized", "vocab_size": 300, "beta": 2},
    "lower": {"vocab_size": 400, "pretokenizer": "gpt2"},
}


@pytest.fixture
def stages(monkeypatch, tmp_path):
    """The stages that were trained, with an empty cache."""
    monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path / "cache"))
    begun, add = [], bpe.add_merges
    monkeypatch.setattr(bpe, "add_merges", lambda *given: begun.append(given[-1]) or add(*given))
    return begun


@pytest.mark.slow
def test_a_sweep_gives_what_training_each_alone_does(small_text, stages, tmp_path):
    shared = {"algorithm": "mutant", "vocab_size": 600, "normalizer": "nfkc", "engine": "numba"}
    results = mn.sweep(small_text, TEST, VARIANTS, baseline="plain", out=tmp_path, **shared)
    assert stages.count("Learning subwords") == 4  # the first three share theirs
    stages.clear()
    assert_frame_equal(mn.sweep(small_text, TEST, VARIANTS, baseline="plain", **shared), results)
    assert not stages
    alone = [mn.train(small_text, name=name, **shared | own) for name, own in VARIANTS.items()]
    assert_frame_equal(results, mn.evaluate(alone, TEST, baseline="plain"))
    for tokenizer in alone:
        saved = mn.load(tmp_path / "trained" / tokenizer.name)
        assert (saved.fingerprint, saved.recipe) == (tokenizer.fingerprint, tokenizer.recipe)


def test_results_carry_the_size_reached_and_notices_come_again(stages):
    variants = {"../big": {"algorithm": "bpe_frequency"}, "bytes": byte_tokenizer()}
    for _ in range(2):
        with pytest.warns(mn.Notice, match="reached 257 of the 9,000"):
            results = mn.sweep(
                {"en": ["ab"] * 2}, TEST, variants, vocab_size=9000, metrics="tokens"
            )
        assert results["tokenizer", "vocab_size"].rows() == [("../big", 257), ("bytes", 256)]
    assert len(stages) == 1


def test_a_table_of_variants_and_text_of_their_own(stages, tmp_path):
    table = pl.DataFrame({"name": ["../a", "b"], "vocab_size": [257, None]})
    shared = {"algorithm": "bpe_frequency", "vocab_size": 256, "min_count": 1, "metrics": "tokens"}
    found = mn.sweep({"en": ["ab"]}, {"en": ["abab"]}, table, out=tmp_path / "out", **shared)
    assert found["value"].to_list() == [2, 4] and not (tmp_path / "out" / "a").exists()
    own = {"a": {"corpus": {"en": ["cd"]}, "vocab_size": 257}}
    assert mn.sweep({"en": ["ab"]}, {"en": ["abab"]}, own, **shared)["value"].item() == 4


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        ({"a": {}, "b": {"vocab_sise": 300}}, {}, "Variant 'b'.*Did you mean 'vocab_size'"),
        ({"a": {}}, {"normaliser": "nfc"}, "Did you mean 'normalizer'"),
        ({"a": {}}, {"metrics": "nsl"}, "needs a baseline"),
        ({"small": "mutant"}, {"baseline": "smal"}, "Did you mean 'small'"),
        ({}, {}, "at least one"),
    ],
)
def test_mistakes_are_named_before_any_training(stages, variants, options, message):
    with pytest.raises(mn.InputError, match=message):
        mn.sweep({"en": ["ab"]}, TEST, variants, **options)
    assert not stages


@given(st.integers(0, 400), st.binary(min_size=1, max_size=30))
def test_a_damaged_entry_is_a_miss(start, damage):
    files = {"model": b"a model " * 20, "facts": b"{}"}
    cache.keep("entry", files)
    assert cache.recall("entry") == files
    data = (path := cache.cached("work", "entry")).read_bytes()
    for broken in (data[:start], data[:start] + damage + data[start + len(damage) :]):
        path.write_bytes(broken)
        assert cache.recall("entry") in (None, files)
