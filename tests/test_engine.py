import math
from itertools import groupby

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, merges
from twins import FORMULAS, boundless_bpe, scored_bpe, split

import mutant_nb as mn
from mutant_nb.corpus.corpus import cut_at, sample_evenly
from mutant_nb.tokenizer.patterns import DIGITS, PRETOKENIZERS, make_rule
from mutant_nb.training import engine, first_merges
from mutant_nb.training.bpe import Merges
from mutant_nb.training.counts import cut_words
from mutant_nb.training.scores import SCORES, wp_bpe_pig

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:.*tokens asked for", "ignore:Cut", "ignore:.*model-labelled"
    ),
]

ENGINES = "numba", "tokenizers"
WORD = st.text("aaabbcक", min_size=1, max_size=9)
TABLE = st.lists(st.tuples(WORD, st.sampled_from([1, 1, 2, 3, 40, 300])), min_size=1, max_size=14)
MORPHS = st.lists(
    st.lists(st.text("abcक", min_size=1, max_size=3), min_size=2, max_size=3), min_size=1
)


def lexicon_of(morphs, folder):
    (folder / "words.tsv").write_text(
        "".join(f"{''.join(m)}\t{'+'.join(m)}\n" for m in morphs), "utf-8"
    )
    return mn.read_morphology(folder / "words.tsv", as_language="en")


def learned(algorithm, words, steps, **settings):
    published = FORMULAS[algorithm][0] if algorithm in FORMULAS else 1
    settings |= {"engine": "numba", "pretokenizer": "whitespace", "min_count": published}
    return merges(mn.train({"text": words}, algorithm, 256 + steps, **settings))


@settings(max_examples=20)
@given(TABLE, st.integers(1, 3))
def test_sweeps_learn_the_same_on_any_number_of_threads(table, threads):
    # A block has 256 rows, and these fill three.
    table = [*table, *((f"{n:03o}".translate({48: "a", 49: "क"}), 1) for n in range(512))]
    words = [word for word, count in table for _ in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_merges, "LEAST_BYTES", 0)
        patch.setattr(first_merges, "cores", lambda: threads)
        found = learned("bpe_frequency", words, 12)
    assert found == scored_bpe(words, 12, *FORMULAS["bpe_frequency"], [])


def test_the_engine_goes_on_where_the_sweeps_end(small_text, monkeypatch):
    monkeypatch.setattr(first_merges, "LEAST_BYTES", 0)
    ours, theirs = (mn.train(small_text, "bpe_frequency", 1500, engine=e) for e in ENGINES)
    assert merges(ours) == merges(theirs) and ours.vocab_size == 1500


@pytest.mark.parametrize("name", PRETOKENIZERS)
@settings(max_examples=60)
@given(st.lists(ANY_TEXT, max_size=4), st.sampled_from(list(DIGITS)))
def test_cutting_each_word_once_equals_cutting_the_text(name, texts, digits):
    pattern = make_rule(name, digits).pattern
    found = cut_words(pl.Series(texts, dtype=pl.String), pattern)
    spelled = cut_at(found.data, found.ends).to_list()
    for text, words in zip(texts, np.split(found.text, found.documents), strict=False):
        parts = (n for w in words for n in found.parts[found.bounds[w] : found.bounds[w + 1]])
        assert [spelled[n] for n in parts] == split(pattern, text)


def test_there_is_a_twin_for_every_score():
    assert set(SCORES) == set(FORMULAS)


@pytest.mark.parametrize("name", FORMULAS)
@settings(max_examples=30)
@given(TABLE, MORPHS)
def test_merges_equal_a_recount(tmp_path, name, table, morphs):
    words = [word for word, count in table for _ in range(count)]
    morphs = sorted(set(map(tuple, morphs)))
    extra = {"lexicon": lexicon_of(morphs, tmp_path)} if name == "morpheme_bpe" else {}
    assert learned(name, words, 30, **extra) == scored_bpe(words, 30, *FORMULAS[name], morphs)


@pytest.mark.parametrize("name", FORMULAS)
def test_merges_equal_a_recount_on_indic_text(flores, name):
    lines = flores.select(["hi", "ta", "or"]).to_polars()["text"].gather_every(80)
    words = " ".join(lines).split()
    lexicon = mn.read_morphology(split="train")
    extra = {"lexicon": lexicon} if name == "morpheme_bpe" else {}
    morphs = lexicon.to_polars()["morphs"].to_list() if extra else ()
    expected = scored_bpe(words, 150, *FORMULAS[name], morphs)
    assert len(expected) > 50  # mdl_bits stops by itself
    assert learned(name, words, 150, **extra) == expected


@pytest.mark.parametrize("algorithm", ["bpe_frequency", "mutant", "super_bpe"])
def test_both_engines_agree(small_text, algorithm):
    rust, ours = (mn.train(small_text, algorithm, 3000, engine=e) for e in ("auto", "numba"))
    assert [t.recipe["settings"]["engine"] for t in (rust, ours)] == ["tokenizers", "numba"]
    assert rust.fingerprint == ours.fingerprint


def test_both_engines_agree_on_real_text(shared):
    text = mn.read_corpus(shared / "train", ["hi", "ta", "ur", "en", "code"])
    text = sample_evenly(text, 4_000_000)
    rust, ours = (mn.train(text, "mutant", 8_192, engine=e) for e in ("tokenizers", "numba"))
    assert merges(rust) == merges(ours)  # the first nine tenths are bpe_frequency's


def test_counts_have_64_bits():
    table = pl.DataFrame({"pretoken": ["ab", "cd", "ef"], "count": [2**32 + 1, 2**40, 7]})
    start = Merges()
    found = engine.learn_merges(
        start.encode(table), list(start.tokens), SCORES["bpe_frequency"], [], 3, ""
    )
    assert list(found) == [(b"c", b"d"), (b"a", b"b"), (b"e", b"f")]


@settings(max_examples=60)
@given(st.lists(st.text("aab  ,", max_size=25).map("a{}".format), min_size=1, max_size=8))
def test_boundless_equals_a_recount(lines):
    pretokens = [split(PRETOKENIZERS["llama4"].pattern, line) for line in lines]
    ours = mn.train({"en": lines}, "boundless_bpe", 280, max_words=99, min_count=1)
    assert merges(ours) == boundless_bpe(pretokens, 280)


def test_super_bpe_switches_by_merges_and_crosses_sentences(small_text):
    assert mn.train(small_text, "super_bpe", 1256, engine="numba").recipe["stage_1_size"] == 1156
    tokenizer = mn.train({"en": ["Yes. No\nmore"] * 5}, "super_bpe", 400)
    assert tokenizer.tokens("Yes. No\nmore") == [b"Yes. No", b"\n", b"more"]


def test_parameters_reach_the_score(small_text):
    def trained(*arguments, **settings):
        return mn.train(small_text, *arguments, 600, **settings).fingerprint

    assert trained("length_penalized", beta=0) == trained("bpe_frequency")
    assert trained("wp_bpe_base") == trained("wp_bpe_ft") != trained("wp_bpe_base", min_count=1)


def rises_as_total_falls(pair, weight=3.0):
    return pair.count * weight - pair.total / (pair.left + pair.right)


def through_a_helper(pair):
    return -wp_bpe_pig(pair) if pair.same else np.sqrt(pair.count) * wp_bpe_pig(pair)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (rises_as_total_falls, lambda c, u, v, n, **_: c * 3 - n / (u + v)),
        (through_a_helper, lambda c, r, same, **_: c * math.log2(r) * (-1 if same else c**0.5)),
        (lambda pair: pair.count / pair.right, lambda c, v, **_: c / v),
    ],
)
def test_a_users_score_is_exact(small_text, function, formula):
    words = " ".join(small_text.texts("hi").head(150)).split()
    words += ["".join(run) for _, run in groupby("aaaabbbaaaaaaa")]
    assert learned(function, words, 80) == scored_bpe(words, 80, 1, formula)


def test_a_users_score_is_recorded(small_text):
    tokenizer = mn.train(small_text, rises_as_total_falls, 300, weight=2)
    assert (tokenizer.name, tokenizer.recipe["settings"]["weight"]) == ("rises_as_total_falls", 2)
    assert tokenizer.recipe["score_source"].startswith("def rises_as_total_falls")


def uses_polars(pair):
    return pl.Series([pair.count]).sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (uses_polars, r"uses_polars cannot be compiled.*Series.*in `return pl\.Series"),
        (lambda pair: pair.lenght, "no 'lenght'. Did you mean 'length'"),
        (lambda pair: "high", "cannot be compiled: it returns"),
        (lambda pair: math.log(-pair.count), "is NaN for"),
        (lambda pair, beta: beta, "numbers as defaults"),
        (math.log, "plain function"),
    ],
)
def test_a_score_that_cannot_run_says_why(function, message):
    with pytest.raises(mn.InputError, match=message):
        mn.train({"en": ["abab"]}, function, 260)
