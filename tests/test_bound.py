"""The bound of `bound.ipynb`, against brute force on tiny texts."""

from functools import cache
from itertools import combinations

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from notebook_runs import run_here, write_lines

import mutant_nb as mn

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("bound"), mn.read_corpus().texts("hi").head(400)
    write_lines(root, {"data/train/hi.txt": lines[5:], "data/test/hi.txt": lines[:5]})
    given = {"languages": "hi", "vocab_size": 500, "steps": 200, "out": str(root / "out")}
    return run_here("bound", data=str(root / "data"), **given), lines[5:]


def fewest(counts, spare):
    """The tokens that the best vocabulary needs, by trying every one."""
    words = {word.encode(): count for word, count in counts.items()}
    strings = {w[a:b] for w in words for a in range(len(w)) for b in range(a + 2, len(w) + 1)}

    def needed(vocabulary):
        @cache
        def tokens(rest):
            ends = (n for n in range(1, len(rest) + 1) if n == 1 or rest[:n] in vocabulary)
            return min((1 + tokens(rest[n:]) for n in ends), default=0)

        return sum(count * tokens(word) for word, count in words.items())

    return min(map(needed, combinations(strings, min(spare, len(strings)))))


def bounded(scope, counts, spare):
    pretokens = pl.DataFrame({"pretoken": list(counts), "count": list(counts.values())})
    return scope["bound"](pretokens, 256 + spare, 200)[:2]


@settings(max_examples=80)
@given(
    st.dictionaries(
        st.text("abé", min_size=1, max_size=4), st.integers(1, 9), min_size=1, max_size=4
    ),
    st.integers(0, 3),
)
@example({"aaaaaaa": 3, "aaa": 1}, 1)
def test_the_best_vocabulary_lies_between_the_bound_and_that_of_the_prices(ran, counts, spare):
    least, reached = bounded(ran[0], counts, spare)
    assert least <= fewest(counts, spare) <= reached


def test_the_bound_is_tight_by_hand(ran):
    # One token: `ab` leaves 2 × 5 + 2 × 4 + 1 × 3 = 21, and `abc` leaves 5 + 12 + 6 = 23.
    assert bounded(ran[0], {"abc": 5, "abd": 4, "ab": 3}, 1) == (21, 21)


def test_no_algorithm_goes_below_it_on_real_text(ran):
    scope, lines = ran
    distances = scope["distances"]
    assert distances.height == 4 and distances["above"].min() > 0
    plain = mn.train({"hi": lines.to_list()}, "bpe_frequency", 500, pretokenizer="words")
    tokens = sum(len(plain.encode(line)) for line in lines)
    assert distances.filter(tokenizer="bpe_frequency")["tokens"].item() == tokens
