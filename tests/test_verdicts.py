"""The paired test, Holm's correction and intervals: against slow twins, and by simulation."""

import itertools
import random
from math import comb

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.metrics.intervals import holm, p_values
from mutant_nb.notebook import described, macro_average, verdicts

AB, CD = byte_tokenizer("ab", ("a", "b")), byte_tokenizer("cd", ("c", "d"))
BYTES = byte_tokenizer()
SUMS = """tokens fertility bytes_per_token nsl nsl_per_line word_split_rate
continued_word_rate""".split()


def lines(count, chance, share=0.5, words=(5, 30)):
    """Each word is `ab` with this chance, and else `cd`."""
    sizes = [chance.randint(*words) for _ in range(count)]
    return [" ".join(chance.choices(["ab", "cd"], [share, 1 - share], k=size)) for size in sizes]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=9))
def test_the_p_value_is_the_share_of_all_swaps(counts):
    text = [" ".join(["ab"] * a + ["cd"] * c + ["e"]) for a, c in counts]
    gaps = [c - a for a, c in counts]
    sums = [abs(np.dot(signs, gaps)) for signs in itertools.product([1, -1], repeat=len(gaps))]
    expected = np.mean(np.array(sums) >= abs(sum(gaps)))
    found = mn.compare(AB, CD, {"en": text})
    assert found["p_value"].to_list() == pytest.approx([expected] * 3)
    assert set(found["winner"]) == {None if expected > 0.05 else "ab" if sum(gaps) < 0 else "cd"}


@pytest.mark.parametrize("ahead", [33, 40, 44, 50, 64])
def test_on_many_blocks_it_is_the_sign_test(ahead):
    exact = 2 * sum(comb(64, k) for k in range(ahead, 65)) / 2**64
    [found] = p_values(np.array([[1.0] * ahead + [-1.0] * (64 - ahead)]))
    if exact > 1e-3:
        assert found == pytest.approx(exact, abs=4 * (exact / 8192) ** 0.5)
    else:  # a bound, which is never too small
        assert exact * 0.999 <= found <= exact * 20


def test_holm_by_hand():
    # In order: 0.005 × 4, 0.01 × 3, 0.03 × 2, and 0.04 × 1 raised to the one before it.
    raw = pl.DataFrame({"p": [0.01, 0.04, None, 0.03, 0.005, 0.7, 0.9], "set": [0] * 5 + [1] * 2})
    found = raw.select(holm(pl.col("p")).over("set"))["p"].to_list()
    assert found == pytest.approx([0.03, 0.06, None, 0.06, 0.02, 1, 1])


def test_languages_are_corrected_for_each_other():
    def compared(*languages):
        text = dict.fromkeys(languages, ["ab"] * 6)
        found = mn.compare(AB, CD, mn.read_corpus(text, parallel=True), metrics="fertility")
        return found["p_value", "winner", "note"].row(0)

    assert compared("fr") == (2 / 2**6, "ab", None)
    # With their average, two languages make three tests. z is 2.39 + 0.84, and 3.23² is 10.5.
    assert compared("fr", "de") == (3 * 2 / 2**6, None, "too little text: needs about 11 documents")


def test_the_text_that_a_note_asks_for_settles_it():
    chance = random.Random(1)
    note = mn.compare(AB, CD, {"en": lines(60, chance, 0.52)}, metrics="fertility")["note"].item()
    assert note.startswith("unresolved: needs about ")
    # Too little for six documents of one sign, whatever the lead.
    few = mn.compare(AB, CD, {"en": ["ab"] * 2}, metrics="fertility")["note"].item()
    needed = int(few.split()[-2])
    assert mn.compare(AB, CD, {"en": ["ab"] * needed})["winner"].to_list() == ["ab"] * 3


def many_runs(runs, languages, size, share=0.5):
    """The scores of all the runs in one table. Each has metrics of its own, so is judged alone."""
    chance = random.Random(size)
    text = {f"set {n}": lines(size, chance, share) for n in range(runs * languages)}
    scores = mn.evaluate([AB, CD], mn.read_corpus(text, parallel=False), baseline=CD, metrics=SUMS)
    run = pl.col("language").str.extract(r"\d+", 0).cast(int) // languages
    return described(scores).with_columns(name="metric", metric=pl.format("{} {}", "metric", run))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
@pytest.mark.parametrize(("runs", "languages", "size"), [(20, 1, 2), (120, 1, 10), (10, 12, 12)])
def test_mirror_images_have_no_winner(runs, languages, size):
    scores = many_runs(runs, languages, size)
    found = verdicts(scores, scores if languages > 1 else scores.clear(), [("ab", "cd")])
    assert found["p_value"].count() == len(SUMS) * runs * (languages + (languages > 1))
    won = found.drop_nulls("winner")["metric"].unique().str.split(" ").list.first().value_counts()
    assert max(won["count"], default=0) <= (0.05 * runs + 2 * (0.05 * runs) ** 0.5) * (size > 5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
def test_a_true_lead_is_found_and_intervals_hold_the_truth():
    scores = many_runs(100, 1, 30, share=0.6).filter(name="fertility")
    found = verdicts(scores, scores.clear(), [("ab", "cd")])
    assert found["winner"].to_list().count("ab") > 90
    # A word takes 2 bytes and a space, less 0.6 merged; a line of 17.5 words has one space fewer.
    own = scores.filter(tokenizer="ab")
    for table, truth in [(found, -0.2), (own, 2.4 - 1 / 17.5)]:
        assert table.filter(pl.col("low") <= truth, pl.col("high") >= truth).height >= 90
    # Each word adds ±1, with a variance of 0.96, and there are about 525.
    assert (found["high"] - found["low"]).mean() == pytest.approx(4.3 * (0.96 / 525) ** 0.5, 0.1)


def test_an_average_has_an_interval_only_if_each_language_has():
    chance = random.Random(0)
    text = {"fr": lines(40, chance), "de": lines(40, chance), "es": lines(2, chance)}
    scores = described(mn.evaluate(AB, text, metrics="fertility"))
    assert macro_average(scores)["low"].item() is None
    two = scores.remove(language="spa_Latn")
    low, value, high = macro_average(two)["low", "value", "high"].row(0)
    widths = (two["high"] - two["low"]).to_numpy()
    assert low < value < high
    assert high - low == pytest.approx((widths**2).sum() ** 0.5 / 2, rel=0.25)


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
def test_translations_count_once_even_if_nothing_says_what_they_are():
    text = mn.read_corpus({f"set {n}": ["ab"] * 5 for n in range(12)}, parallel=False)
    assert mn.compare(AB, CD, text)["winner"].count() == 0


def test_an_average_is_tested_as_it_is_shown():
    # In bytes a token, the first has 8, 1 and 1, and the second has 1, 2 and 4.
    long = byte_tokenizer("long", ("a", "a"), ("aa", "aa"), ("aaaa", "aaaa"))
    text = {"fr": ["a" * 8] * 20, "de": ["cd"] * 20, "es": ["cdcd"] * 20}
    mixed = byte_tokenizer("mixed", ("c", "d"), ("cd", "cd"))
    found = mn.compare(long, mixed, text, metrics="bytes_per_token")
    assert found["difference", "winner"].row(-1) == (pytest.approx(10 / 3 - 7 / 3), "long")


def test_a_leaderboard_has_the_verdicts_of_compare_even_from_a_file(tmp_path):
    text = {"fr": lines(40, random.Random(0))}
    parts = [mn.evaluate(tokenizer, text, metrics="fertility") for tokenizer in (AB, CD, BYTES)]
    mn.save_results(pl.concat(parts), tmp_path / "results.csv")
    results = mn.load_results(tmp_path / "results.csv")
    board = mn.leaderboard(results)
    assert board["verdict"].to_list() == ["may be best", "may be best", "behind"]
    assert board["p_value"][0] == mn.compare(AB, CD, text)["p_value"][0]
    assert mn.leaderboard(results.remove(tokenizer="cd"))["verdict"].to_list() == ["best", "behind"]
    damaged = results.with_columns(pl.col("blocks").str.head(100))
    assert mn.leaderboard(damaged)["verdict", "remark"].unique().rows() == [(None, "not tested")]


def test_a_metric_that_is_no_sum_names_no_winner():
    text = {"fr": lines(40, random.Random(0))}
    found = mn.compare(AB, BYTES, text, metrics=["renyi_efficiency", "gini", "active_fraction"])
    assert found["winner", "note"].unique().rows() == [(None, "not tested")]
    assert mn.leaderboard(mn.evaluate([AB, BYTES], text), "gini")["verdict"].count() == 0


def test_bad_english_wins_no_premium():
    text = mn.read_corpus({"en": ["ab"] * 20, "fr": ["ee"] * 20, "de": ["ab ab e"] * 20})
    worse = byte_tokenizer("worse")
    found = mn.compare(worse, AB, text, metrics="premium").filter(language="deu_Latn")
    assert found["value", "baseline_value"].row(0) == (3.5, 5)
    assert found["winner", "note"].row(0) == (None, "a lower premium, but more tokens")


def test_the_baseline_wins_nothing_by_being_the_baseline():
    text = {"fr": ["ab", "cd"] * 200}  # the ratios are 1/2 and 2, whichever is the baseline
    for pair in [(AB, CD), (CD, AB)]:
        found = mn.compare(*pair, text, metrics="nsl_per_line")
        assert found["value", "winner"].row(0) == (1.25, None) and "favours" in found["note"][0]


@pytest.mark.slow
def test_patches_lead_nothing(small_text):
    patches, text = mn.train(small_text, "entropy_patches"), {"fr": ["ab cd"] * 20}
    found = mn.compare(patches, BYTES, text, metrics="fertility")
    assert found["winner", "note"].row(0) == (None, "entropy_patches has no vocabulary")
    board = mn.leaderboard(mn.evaluate([patches, BYTES], text, metrics="fertility"))
    assert board["rank", "note"].rows() == [(1, None), (None, "has no vocabulary")]


def test_costs_on_other_texts_are_not_compared():
    parts = [mn.evaluate(t, {"fr": [line]}) for t, line in [(AB, "ab"), (CD, "ab cd")]]
    with pytest.raises(mn.InputError, match="on the same text"):
        mn.cost(pl.concat(parts))
