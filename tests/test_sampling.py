import json
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from samples import ANY_TEXT, AWKWARD, byte_tokenizer, values
from twins import entropy_patches

import mutant_nb as mn
from mutant_nb.tokenizer import assemble
from mutant_nb.tokenizer.assemble import BYTE_ORDER

CHANCES = {"a": 0.3, "b": 0.2, "c": 0.1, "ab": 0.15, "bc": 0.2, "abc": 0.02}
PIECES = [(piece, math.log(p)) for piece, p in CHANCES.items()]
UNIGRAM = mn.load(assemble.character_unigram(PIECES, r"\S+|\s+", "none", []))
DRAWS = 20_000


def frequencies(tokenizer, text, **options):
    drawn = Counter(map(tuple, tokenizer.sample([text] * DRAWS, **options)))
    return {"|".join(tokenizer.decode([i]) for i in ids): n / DRAWS for ids, n in drawn.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, {"a|bc": 0.06, "abc": 0.02, "ab|c": 0.015, "a|b|c": 0.006}),
        (
            {"alpha": 0.5},
            {"a|bc": 0.06**0.5, "abc": 0.02**0.5, "ab|c": 0.015**0.5, "a|b|c": 0.006**0.5},
        ),
        ({"alpha": 0}, {"a|bc": 1, "abc": 1, "ab|c": 1, "a|b|c": 1}),
        ({"k_best": 2}, {"a|bc": 0.06, "abc": 0.02}),
        ({"k_best": 3, "alpha": 0}, {"a|bc": 1, "abc": 1, "ab|c": 1}),
        ({"k_best": 9}, {"a|bc": 0.06, "abc": 0.02, "ab|c": 0.015, "a|b|c": 0.006}),
    ],
)
def test_unigram_samples_match_their_exact_probabilities(options, weights):
    exact = {path: weight / sum(weights.values()) for path, weight in weights.items()}
    assert frequencies(UNIGRAM, "abc", **options) == pytest.approx(exact, abs=0.012)


@pytest.mark.slow
def test_dropout_matches_its_exact_probabilities():
    # Each step tries ab, then cd, skipping each with p; it stops when it has skipped them all.
    tokenizer, p, q = byte_tokenizer("t", ("a", "b"), ("c", "d")), 0.3, 0.7
    exact = {"ab|cd": q * q + p * q * q, "ab|c|d": q * p, "a|b|cd": p * q * p, "a|b|c|d": p * p}
    assert frequencies(tokenizer, "abcd", dropout=p) == pytest.approx(exact, abs=0.012)


@pytest.mark.slow
@settings(max_examples=60)
@given(ANY_TEXT)
def test_the_extremes_are_the_plain_and_the_byte_encoding(trained, text):
    for name in ("bpe_frequency", "super_bpe", "boundless_bpe"):
        tokenizer = trained[name]
        assert tokenizer.sample(text, dropout=0) == tokenizer.encode(text)
        assert [BYTE_ORDER[i] for i in tokenizer.sample(text, dropout=1)] == [*text.encode()]
    assert trained["unigram_lm"].sample(text, k_best=1) == trained["unigram_lm"].encode(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bpe_frequency", "unigram_lm"])
def test_samples_are_seeded_and_lossless(trained, small_text, name):
    tokenizer, texts = trained[name], ["", *AWKWARD, "", *small_text.texts("ta").head(200), ""]
    drawn = tokenizer.sample(texts, seed=1)
    assert drawn == tokenizer.sample(texts, seed=1) != tokenizer.sample(texts, seed=2)
    assert list(map(tokenizer.decode, drawn)) == texts


@pytest.mark.slow
def test_other_peoples_tokenizers_can_be_sampled(outside):
    text = "भारत is ᱥᱟᱱᱛᱟᱲᱤ ᱯᱟ unbelievable"
    assert outside("gpt2").sample(text, dropout=0) == outside("gpt2").encode(text)
    t5 = outside("google-t5/t5-small")
    assert t5.sample(text, k_best=1) == t5.encode(text)


@pytest.mark.slow
def test_options_that_do_not_apply(trained):
    with pytest.raises(mn.InputError, match="dropout is for BPE"):
        UNIGRAM.sample("a", dropout=0.1)
    with pytest.raises(mn.InputError, match="from 0 to 1"):
        trained["mutant"].sample("a", dropout=10)


@pytest.mark.slow
def test_patches_equal_their_twin_and_survive_saving(small_text, tmp_path):
    training = small_text.to_polars()["text"].to_list()
    mn.train(small_text, "entropy_patches").save(tmp_path)
    text = " ".join([*training[-50:-45], "the function returns भारत", "=" * 40, " " * 40, "😀"])
    expected = entropy_patches(training, text)
    assert mn.load(tmp_path).tokens(text) == expected
    assert {2, 16} <= set(map(len, expected))


def test_patches_store_no_context_that_occurs_once():
    made = mn.train({"en": ["the cat"] * 3 + ["pw Zq7#"]}, "entropy_patches")
    contexts = json.loads(made.segmenter.files()["patches.json"])["contexts"]
    spelled = {number.to_bytes(8).lstrip(b"\0")[1:] for number in contexts}
    assert {b"the", b" ca"} <= spelled and not set(b"pwZq7#") & set(b"".join(spelled))


@pytest.mark.slow
def test_patches_have_every_metric_that_needs_no_vocabulary():
    patches = mn.train({"en": ["abc"]}, "entropy_patches", threshold=0, min_length=3)
    assert patches.tokens("ab cdefg") == [b"ab ", b"cde", b"fg"]
    with pytest.warns(mn.Notice, match="need a vocabulary"):
        found = mn.evaluate(patches, {"en": ["ab cdefg", "x"]}, baseline=byte_tokenizer("b"))
    assert values(found) == pytest.approx(
        {
            **{"tokens": 4, "fertility": 4 / 3, "bytes_per_token": 9 / 4},
            **{"nsl": 4 / 9, "nsl_per_line": (3 / 8 + 1) / 2},
            **{"word_split_rate": 1 / 3, "continued_word_rate": 1 / 4},
            **{"unknown_rate": 0, "round_trip_rate": 1, "exact_round_trip_rate": 1},
            **dict.fromkeys(["renyi_efficiency", "gini", "active_fraction"]),
        }
    )
    with pytest.raises(mn.InputError, match="no vocabulary"):
        patches.encode("a")
