"""The bigram screen, against a hand calculation and a slow twin."""

import math
import random

import polars as pl
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import byte_tokenizer, values
from twins import bigram_bits

import mutant_nb as mn
from mutant_nb.metrics.predictability import kneser_ney

BYTES, AB = byte_tokenizer(), byte_tokenizer("ab", ("a", "b"))
LINES = st.lists(st.text("abc é", min_size=1).filter(str.strip), min_size=1, max_size=6)


def lines(count, seed):
    chance = random.Random(seed)
    return [" ".join(chance.choices(["abc", "bad", "cb"], k=12)) for _ in range(count)]


def test_by_hand():
    # Training has the pairs (start, a) and (a, b). After the start, `a` keeps 1 − 0.75, and gets
    # 2/258 of the 0.75 that is shared. After `a` it gets only that share.
    bits = -math.log2(0.25 + 0.75 * 2 / 258) - math.log2(0.75 * 2 / 258)
    found = mn.predictability(BYTES, {"en": ["ab"]}, {"en": ["aa"]})
    assert values(found) == {"bigram_bpb": pytest.approx(bits / 2)}


@pytest.mark.slow
@settings(max_examples=25)
@given(LINES, LINES, LINES)
def test_it_is_the_twin(train, english, french):
    test = {"en": [f"x{line}" for line in english], "fr": [f"y{line}" for line in french]}
    found = mn.predictability(AB, {"en": train}, test, baseline=BYTES)
    for language, texts in zip(["eng_Latn", "fra_Latn"], test.values(), strict=True):
        ours, theirs = (
            bigram_bits(map(t.encode, train), map(t.encode, texts), t.vocab_size)
            for t in (AB, BYTES)
        )
        figures = values(found, language=language)
        assert figures["bigram_bpb"] == pytest.approx(ours / len("".join(texts).encode()))
        assert figures["bigram_ratio"] == pytest.approx(ours / theirs)


@settings(max_examples=20)
@given(
    st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 4)), st.integers(1, 9), min_size=1)
)
def test_the_probabilities_after_any_token_sum_to_one(counted):
    rows = [(*pair, count) for pair, count in counted.items()]
    counts = pl.DataFrame(rows, ["left", "right", "count"], orient="row")
    for left in range(5):
        bits = kneser_ney(counts, pl.DataFrame({"left": left, "right": range(6)}), 6)
        assert (2**-bits).sum() == pytest.approx(1)


def test_only_tokenizers_of_one_size_get_a_verdict():
    unused = [(a, b) for a in "uvwxyz" for b in "uvwxyz"]
    large = byte_tokenizer("large", ("a", "b"), *unused)
    found = mn.predictability([BYTES, AB, large], {"en": lines(200, 0)}, {"en": lines(60, 1)})
    assert found["low"].count() == 3
    board = mn.leaderboard(found)["tokenizer", "rank", "note"].rows()
    assert board == [("ab", 1, None), ("bytes", 2, None), ("large", None, "is of another size")]
    assert mn.table(found).cells.filter("bold")["tokenizer"].to_list() == ["ab"]


def test_discarding_case_wins_nothing():
    library = tokenizers.Tokenizer.from_str(BYTES.segmenter.library.to_str())
    library.normalizer = tokenizers.normalizers.Lowercase()
    chance = random.Random(0)
    train, test = (
        {"en": ["".join(chance.choice([c, c.upper()]) for c in line) for line in lines(80, seed)]}
        for seed in (0, 1)
    )
    found = mn.predictability([mn.load(library, name="lower"), BYTES], train, test)
    assert found["value"][0] < found["value"][1] - 0.5
    assert set(mn.leaderboard(found)["verdict"]) == {"may be best"}
    assert mn.table(found).cells["bold", "marks"].rows() == [(True, "‡"), (True, "")]


@pytest.mark.parametrize("given", [[1.0], [None, 1.0], [math.inf, 1.0]])
def test_a_model_must_give_bits_for_every_pair(given):
    with pytest.raises(mn.InputError, match="finite number of bits"):
        mn.predictability(BYTES, {"en": ["ab"]}, {"en": ["aa"]}, model=lambda *_: given)


def test_training_text_is_not_tested_on():
    train, test = lines(20, 0), lines(5, 1)
    with pytest.warns(mn.Notice, match="Left out 2 documents"):
        found = mn.predictability(AB, {"en": train}, {"en": train[:2] + test})
    assert values(found) == values(mn.predictability(AB, {"en": train}, {"en": test}))
    with pytest.raises(mn.InputError, match="all of it is in the training text"):
        mn.predictability(AB, {"en": train}, {"en": train})


def test_another_model_is_used_and_signed():
    def uniform(counts, pairs, vocab_size):
        return pl.Series([math.log2(vocab_size)] * pairs.height)

    usual, own = (
        mn.predictability(BYTES, {"en": ["ab"]}, {"en": ["aa"]}, model=m) for m in (None, uniform)
    )
    assert values(own) == {"bigram_bpb": 8} and own["signature"][0] != usual["signature"][0]
