import math
import random
import unicodedata
from functools import partial

import numpy as np
import polars as pl
import pytest
import tokenization_scorer
import tokenizers
from hypothesis import given, settings
from samples import TRICKY_TEXT, byte_tokenizer, values
from tokenizers import models, normalizers, pre_tokenizers
from twins import tokens_over_words

import mutant_nb as mn

BYTES = byte_tokenizer("bytes")
MERGED = byte_tokenizer("merged", ("a", "b"), ("Ġ", "ab"), ("ab", "Ġab"))
nfc = partial(unicodedata.normalize, "NFC")


def word_level(name, words, normalizer=None):
    ids = {word: index for index, word in enumerate(["[UNK]", *words])}
    live = tokenizers.Tokenizer(models.WordLevel(ids, "[UNK]"))
    live.pre_tokenizer, live.normalizer = pre_tokenizers.WhitespaceSplit(), normalizer
    return mn.load(live, name=name)


def random_lines(count, seed=0):
    chance = random.Random(seed)
    return [
        " ".join(chance.choices(["ab", "abc", "c"], k=chance.randint(1, 9))) for _ in range(count)
    ]


def test_every_metric_by_hand():
    # "ab ab" is one token; "abc d" is ab, c, space, d. English "cc" and "c" are three bytes.
    corpus = mn.read_corpus({"hi": ["ab ab", "abc d"], "en": ["cc", "c"]}, parallel=True)
    results = mn.evaluate(MERGED, corpus, baseline=BYTES)
    assert values(results, language="hin_Deva") == pytest.approx(
        {
            "tokens": 5,
            "fertility": 5 / 4,
            "bytes_per_token": 10 / 5,
            "nsl": 5 / 10,
            "nsl_per_line": (1 / 5 + 4 / 5) / 2,
            "premium": 5 / 3,
            "word_split_rate": 1 / 4,
            "continued_word_rate": 1 / 5,
            "renyi_efficiency": math.log2(5) / math.log2(259),
            "gini": 1 - 5 / 259,
            "active_fraction": 5 / 259,
            "unknown_rate": 0,
            "round_trip_rate": 1,
            "exact_round_trip_rate": 1,
        }
    )
    assert set(results.filter(pl.col("baseline") == "bytes")["metric"]) == {"nsl", "nsl_per_line"}


def test_the_two_nsl_differ_on_uneven_documents():
    found = values(mn.evaluate(MERGED, {"hi": ["ab", "cccccccc"]}, baseline=BYTES))
    assert (found["nsl"], found["nsl_per_line"]) == pytest.approx((9 / 10, 3 / 4))


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("hi", "हिन्दी भाषा", 2),
        ("hi", "क्\u200cष\xa0ख\x1cग", 2),
        ("zh", "我爱 NLP。", 6),
        ("th", "ไม่ใช่", 6),
        ("news", "in 中文 too", 4),
        ("bo", "ང་སློབ་གྲྭར་འགྲོ་གི་ཡིན།", 6),
        ("news", "in ཡིན་ང་། too", 4),
        ("am", "የሰው፡ልጅ፡ሁሉ", 3),
        ("iii_Yiii", "ꆈꌠꉙ", 3),
        ("jav_Java", "ꦧꦱꦗꦮ", 4),
        ("ko", "한국어 사전", 2),
    ],
)
def test_words(language, text, words):
    found = values(mn.evaluate(BYTES, {language: [text]}))
    assert found["fertility"] == pytest.approx(len(text.encode()) / words)


@pytest.mark.slow
def test_bytes_are_counted_before_the_normaliser(trained):
    found = values(mn.evaluate(trained["mutant"], {"hi": ["\u0958"]}))
    assert found["bytes_per_token"] * found["tokens"] == pytest.approx(3)
    assert (found["round_trip_rate"], found["unknown_rate"]) == (1, 0)


@pytest.mark.slow
@settings(max_examples=40)
@given(TRICKY_TEXT, TRICKY_TEXT)
def test_word_metrics_equal_their_twin(trained, first, second):
    lines = [f"x{first}", f"{second}x"]
    for tokenizer in (trained["mutant"], trained["unigram_lm"]):
        spans = [n for line in lines for n in tokens_over_words(tokenizer.tokens(line))]
        found = values(mn.evaluate(tokenizer, {"any": lines}, resamples=0))
        assert found["word_split_rate"] == pytest.approx(np.mean([n > 1 for n in spans]))
        assert found["continued_word_rate"] == pytest.approx(1 - len(spans) / sum(spans))
        same = [nfc(tokenizer.decode(tokenizer.encode(line))) == nfc(line) for line in lines]
        assert (found["unknown_rate"], found["round_trip_rate"]) == (0, np.mean(same))


@pytest.mark.slow
@pytest.mark.parametrize("order", [1.0, 2.5, 3.0])
def test_renyi_efficiency_agrees_with_tokenization_scorer(trained, order):
    tokenizer, lines = trained["mutant"], mn.read_corpus().texts("mr").head(300).to_list()
    ids = [[str(index) for index in tokenizer.encode(line)] for line in lines]
    metric = "shannon_efficiency" if order == 1 else "renyi_efficiency"
    expected = tokenization_scorer.score(ids, metric=metric, power=order, vocab=1500)
    found = mn.evaluate(mn.load(tokenizer.segmenter.library), {"mr": lines}, renyi_order=order)
    assert values(found)["renyi_efficiency"] == pytest.approx(expected, rel=1e-9)


def test_gini_is_the_mean_absolute_difference():
    lines = random_lines(30)
    counts = np.bincount([i for line in lines for i in MERGED.encode(line)], minlength=259)
    expected = np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())
    assert values(mn.evaluate(MERGED, {"en": lines}))["gini"] == pytest.approx(expected)


def test_text_is_lost_in_unknowns_normalisers_and_whitespace():
    def lost(tokenizer, text):
        return values(mn.evaluate(tokenizer, {"hi": [text]}))["unknown_rate"]

    assert lost(word_level("a", ["ab"]), "ab ab") == 0
    assert lost(word_level("a", ["ab"]), "ab भारत") == pytest.approx(12 / 15)
    assert lost(word_level("a", ["ab"]), "ab    ab") == pytest.approx(3 / 8)
    assert lost(word_level("a", ["क"], normalizers.StripAccents()), "कु") == pytest.approx(3 / 6)
    partial = tokenizers.Tokenizer(models.BPE({"a": 0}, []))
    partial.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    found = values(mn.evaluate(partial, {"hi": ["भारत भारत"]}))
    assert (found["tokens"], found["unknown_rate"], found["round_trip_rate"]) == (0, 1, 0)
    assert found["bytes_per_token"] is found["word_split_rate"] is found["gini"] is None


def test_a_tokenizer_that_loses_text_never_wins():
    lossy, text = word_level("lossy", []), {"fr": random_lines(50)}
    board = mn.leaderboard(mn.evaluate([lossy, BYTES, MERGED], text, metrics=["fertility"]))
    assert board.select("tokenizer", "rank", "note").rows() == [
        ("merged", 1, None),
        ("bytes", 2, None),
        ("lossy", None, "loses text in fra_Latn"),
    ]
    for pair in ((lossy, BYTES), (BYTES, lossy)):
        assert mn.compare(*pair, text).select("flagged", "winner").unique().rows() == [(True, None)]


def test_intervals_match_the_standard_error_of_a_ratio():
    lines = random_lines(1002)
    words = np.array([len(line.split()) for line in lines])
    ours, theirs = (np.array([len(t.encode(line)) for line in lines]) for t in (MERGED, BYTES))

    def width(tokens):
        residuals = tokens - tokens.sum() / words.sum() * words
        return 2 * 1.96 * np.sqrt((residuals**2).sum()) / words.sum()

    alone = mn.evaluate(MERGED, {"en": lines}, metrics="fertility").row(0, named=True)
    assert alone["low"] < alone["value"] < alone["high"]
    assert alone["high"] - alone["low"] == pytest.approx(width(ours), rel=0.25)
    pair = mn.compare(MERGED, BYTES, {"en": lines}, metrics="fertility").row(0, named=True)
    assert pair["difference"] == pytest.approx((ours - theirs).sum() / words.sum())
    assert pair["high"] - pair["low"] == pytest.approx(width(ours - theirs), rel=0.25)
    assert pair["winner"] == "merged"


def test_a_tie_is_no_win():
    lines = random_lines(40)
    same = mn.compare(MERGED, mn.load(MERGED, name="twin"), {"en": lines, "fr": lines[:30]})
    assert same["difference", "p_value", "winner", "note"].unique().rows() == [
        (0, 1, None, "a tie")
    ]


@pytest.mark.slow
def test_a_round_trip_is_judged_against_the_text(trained):
    text = {"en": ["10⁶ m²"] * 9, "hi": ["\u0958"] * 9}  # NFKC changes both; only one's meaning
    found = mn.evaluate(trained["mutant"], text, metrics="round_trip_rate")
    assert found["value", "changed"].rows() == [(0, 9), (1, 0)]
    compared = mn.compare(trained["mutant"], BYTES, text, metrics="fertility")
    assert compared["winner", "note"].rows() == [
        ("mutant", "mutant changes text"),
        ("mutant", None),
        ("mutant", "mutant changes text"),
    ]
    board = mn.leaderboard(mn.evaluate([trained["mutant"], BYTES], text, metrics="fertility"))
    assert board["verdict", "remark"].rows() == [("best", "changes text"), ("behind", None)]


def test_syllables_are_averaged_apart():
    text = {"bo": ["ང་སློབ་གྲྭར་འགྲོ་གི་ཡིན།"], "hi": ["एक दो"], "th": ["กข"]}
    board = mn.leaderboard(mn.evaluate(BYTES, text, metrics="fertility"))
    columns = ["macro_fertility", "macro_fertility_per_syllable", "macro_fertility_per_character"]
    assert board[columns].row(0) == (13 / 2, 72 / 6, 3)
    apart = mn.evaluate(BYTES, {code: text[code] for code in ("bo", "th")}, metrics="fertility")
    assert mn.leaderboard(apart)["languages", "macro_fertility"].row(0) == (1, 3)
    assert "Tibetan, per syllable" in mn.charts.by_language(apart).to_json()


def test_macro_averages_count_each_language_once():
    text = {"fr": ["ab"] * 9, "de": ["cc"] * 2}
    macro = mn.compare(MERGED, BYTES, text).filter(language="macro average", metric="nsl")
    assert macro["difference"].item() == -0.25
    board = mn.leaderboard(mn.evaluate([BYTES, MERGED], text, baseline="bytes"), "bytes_per_token")
    assert board.select("tokenizer", "macro_fertility", "reduction").row(0) == ("merged", 1.5, 0.25)


def test_where_there_is_no_interval():
    results = mn.evaluate(MERGED, {"en": random_lines(40), "fr": random_lines(9)})
    without = results.filter(pl.col("low").is_null())
    assert set(without.filter(language="eng_Latn")["metric"]) == {
        *("renyi_efficiency", "gini", "active_fraction"),  # no sums
        *("unknown_rate", "round_trip_rate", "exact_round_trip_rate"),  # the same everywhere
    }
    assert results.filter(language="fra_Latn")["low"].count() == 0


def test_a_language_with_no_words_gets_nulls():
    with pytest.warns(mn.Notice, match="hin_Deva.*no words"):
        results = mn.evaluate(BYTES, {"en": ["a"], "hi": ["  "]}, baseline=MERGED)
    assert set(values(results, language="hin_Deva").values()) == {None}


def test_unequal_parallel_files_are_both_named(tmp_path):
    folder = tmp_path / "parallel" / "set"
    folder.mkdir(parents=True)
    (folder / "en.txt").write_text("a\nb\n")
    (folder / "hi.txt").write_text("a\n")
    with pytest.raises(mn.InputError, match=r"hi\.txt has 1 .*en\.txt has 2"):
        mn.evaluate(BYTES, folder)
    assert mn.evaluate(BYTES, folder, metrics=["tokens"])["value"].to_list() == [2, 1]


@pytest.mark.slow
def test_huge_documents_are_counted_exactly_or_refused(trained):
    assert values(mn.evaluate(BYTES, {"en": [" " * 1_000_000 + "a"]}))["tokens"] == 1_000_001
    with pytest.raises(mn.InputError, match=r"document 2.*limit of 4,000,000"):
        mn.evaluate(trained["mutant"], {"en": ["a", "a" * 20_000_000]})


@pytest.mark.slow
def test_overlap_with_the_training_text_is_counted(tmp_path):
    mn.train({"en": ["seen once", "first line\nsecond line"]}, "bpe_frequency", 260).save(tmp_path)
    with pytest.warns(mn.Notice, match="2 of 3 test documents"):
        mn.evaluate(tmp_path, {"en": ["seen once", "second line", "new"]})


def test_different_tokenizers_never_share_a_name():
    namesake, text = mn.load(MERGED, name="bytes"), {"en": ["ab"]}
    results = mn.evaluate([BYTES, namesake, BYTES], text, metrics="tokens")
    assert results["tokenizer"].n_unique() == 2 and results["value"].to_list() == [2, 1]
    apart = pl.concat([mn.evaluate(tokenizer, text) for tokenizer in (BYTES, namesake)])
    with pytest.raises(mn.InputError, match="share the name"):
        mn.leaderboard(apart)


def test_signatures_follow_text_model_and_settings():
    def signed(tokenizer=BYTES, text="ab", **options):
        return mn.evaluate(tokenizer, {"en": [text]}, **options)["signature"][0]

    assert signed() == signed(mn.load(BYTES, name="renamed"))
    assert len({signed(), signed(MERGED), signed(text="ba"), signed(seed=1)}) == 4


def test_the_signature_of_premium_covers_the_english_side():
    one, two = (
        mn.evaluate(BYTES, {"en": [t], "hi": ["क"]}, metrics="premium") for t in ("a", "bb")
    )
    assert one["signature"][1] != two["signature"][1]


def test_a_baseline_that_loses_text_is_pointed_out():
    with pytest.warns(mn.Notice, match="baseline lossy loses text in hin_Deva"):
        mn.evaluate(BYTES, {"hi": ["क"]}, baseline=word_level("lossy", []))


def test_results_on_other_text_are_not_ranked_together():
    pair = mn.evaluate([BYTES, MERGED], {"en": ["ab cd"]})
    other = mn.evaluate(mn.load(BYTES, name="elsewhere"), {"en": ["a"]})
    last = mn.leaderboard(pl.concat([other, pair])).row(-1, named=True)
    assert (last["tokenizer"], last["rank"]) == ("elsewhere", None)


def test_ties_share_a_rank_and_keep_one_order():
    named = [mn.load(BYTES, name=name) for name in "cab"]
    board = mn.leaderboard(mn.evaluate(named, {"en": ["a"]}))
    assert board.select("rank", "tokenizer").rows() == [(1, "a"), (1, "b"), (1, "c")]


def test_misspelt_and_impossible_metrics():
    with pytest.raises(mn.InputError, match="Did you mean 'fertility'"):
        mn.evaluate(BYTES, "no/such/folder", metrics=["fertilty"])
    with pytest.raises(mn.InputError, match="needs a baseline"):
        mn.evaluate(BYTES, {"en": ["a"]}, metrics=["nsl"])


@pytest.mark.parametrize("name", ["results.csv", "results.PARQUET"])
def test_results_are_stored_whole(tmp_path, name):
    named = [mn.load(BYTES, name=label) for label in ("=1+1", "'quoted", "007", "NA")]
    results = mn.evaluate(named, {"nan": ["ab", "c d"]}, baseline=MERGED)
    mn.save_results(results, tmp_path / name)
    assert mn.load_results(tmp_path / name).equals(results)
    assert b"\n=1+1" not in (tmp_path / name).read_bytes()


def test_newer_results_are_refused(tmp_path):
    mn.evaluate(BYTES, {"en": ["a"]}).with_columns(format_version=99).write_csv(tmp_path / "r.csv")
    with pytest.raises(mn.InputError, match="Upgrade"):
        mn.load_results(tmp_path / "r.csv")
