import random

import polars as pl
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import merges
from twins import FORMULAS, scored_bpe, split

import mutant_nb as mn
from mutant_nb.errors import TrainingError
from mutant_nb.runtime import parallel
from mutant_nb.tokenizer.patterns import PRETOKENIZERS
from mutant_nb.training import libraries
from mutant_nb.training.counts import cut_at_graphemes
from mutant_nb.training.fewest_tokens import cohesion
from mutant_nb.training.libraries import run_trainer

ALGORITHMS = ["fewest_tokens", "bpe_frequency", "mutant", "unigram_lm"]
short_is_fine = pytest.mark.filterwarnings("ignore:.*tokens asked for")


def test_bpe_by_hand():
    # aa occurs four times; then (a, b) and (aa, a) tie at two, and the smaller left id wins.
    tokenizer = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259)
    assert merges(tokenizer) == [(b"a", b"a"), (b"a", b"b"), (b"aa", b"ab")]
    assert tokenizer.tokens("aaabdaaabac") == [b"aaab", b"d", b"aaab", b"a", b"c"]


@pytest.mark.slow
@short_is_fine
@settings(max_examples=12)
@given(st.lists(st.text("aab क.\n", min_size=5, max_size=40).map("a{}".format), min_size=1))
def test_both_stages_equal_a_recount(lines):
    rule = PRETOKENIZERS["llama4"]
    first = scored_bpe(
        [p for line in lines for p in split(rule.pattern, line)], 4, *FORMULAS["bpe_frequency"]
    )
    sentences = [p for line in lines for p in split(rule.sentences, line)]
    expected = scored_bpe(sentences, 14, *FORMULAS["bpe_frequency"], start=first)
    ours = mn.train({"text": lines}, "mutant", 270, transition=260 / 270, max_words=99, min_count=1)
    assert merges(ours) == expected


@pytest.mark.slow
def test_stage_1_is_a_prefix(small_text, trained):
    plain = mn.train(small_text, "bpe_frequency", 1350, normalizer="nfkc")
    assert merges(trained["mutant"])[: 1350 - 256] == merges(plain)
    assert trained["mutant"].recipe["stage_1_size"] == 1350


def test_multi_word_tokens_stop_at_sentence_ends_and_max_words():
    lines = ["one two three four five six. यह ठीक है। Next 12 more\nline"] * 20
    with pytest.warns(mn.Notice, match="reached"):
        tokenizer = mn.train({"en": lines}, "mutant", 400, max_words=3)
    tokens = [token.decode() for token in tokenizer.tokens(lines[0])]
    assert tokens[-8:] == [".", " यह ठीक है", "।", " Next ", "12", " more", "\n", "line"]
    assert max(len((left + right).split()) for left, right in merges(tokenizer)) == 3


@pytest.mark.slow
def test_sizes_are_met_exactly(trained):
    assert {tokenizer.vocab_size for tokenizer in trained.values()} == {1500}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_training_repeats_on_any_thread_count(small_text, tmp_path, monkeypatch, algorithm):
    for threads in "14":
        monkeypatch.setenv("RAYON_NUM_THREADS", threads)
        monkeypatch.setattr(parallel, "cores", lambda threads=threads: int(threads))
        mn.train(small_text, algorithm, 900).save(tmp_path / threads)
    one, four = ({p.name: p.read_bytes() for p in (tmp_path / n).iterdir()} for n in "14")
    assert one == four
    assert set(one) >= {"tokenizer.json", "tokenizer_config.json", "recipe.json"}


@pytest.mark.slow
def test_sentencepiece_is_held_to_the_one_thread_on_which_it_repeats(small_text, monkeypatch):
    learned = {}

    def on_each_count(job, *rest):
        for threads in (1, 7):
            options = job["options"] | {"num_threads": threads}
            learned[threads] = run_trainer(job | {"options": options}, *rest)
        learned["ours"] = run_trainer(job, *rest)
        return learned["ours"]

    monkeypatch.setattr(libraries, "run_trainer", on_each_count)
    mn.train(small_text, "unigram_lm", 900)
    assert learned["ours"] == learned[1] != learned[7]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_sizes_out_of_reach(algorithm):
    lines = [f"line number {word}" for word in "abcdefghi"]
    with pytest.warns(mn.Notice, match=r"reached \d\d\d of the 50,000") as caught:
        tokenizer = mn.train({"en": lines}, algorithm, 50_000)
    assert f"reached {tokenizer.vocab_size} " in str(caught[0].message)
    assert tokenizer.recipe["vocab_size_reached"] == tokenizer.vocab_size
    with pytest.raises(mn.InputError, match=r"minimum is 25[67]"):
        mn.train({"en": lines}, algorithm, 100)


@pytest.mark.parametrize("size", [257, 258, 270])
def test_unigram_with_more_characters_than_room(small_text, size):
    tokenizer = mn.train(small_text, "unigram_lm", size)
    assert tokenizer.vocab_size == size
    assert tokenizer.decode(tokenizer.encode("भारत is")) == "भारत is"


@pytest.mark.slow
@short_is_fine
@pytest.mark.filterwarnings("ignore:Cut")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_rare_scripts_and_long_lines_are_trained_on(algorithm):
    santali, tamil = "ᱥᱟᱱᱛᱟᱲᱤ ᱯᱟᱹᱨᱥᱤ", "தமிழ் மொழி " * 175
    text = {"en": [f"line {n} of English" for n in range(1800)], "sat": [santali], "ta": [tamil]}
    tokenizer = mn.train(text, algorithm, 3000)
    assert len(tokenizer.encode(tamil)) <= len(tamil)
    assert len(tokenizer.encode(santali)) < len(santali.encode())  # by what its line has twice
    for line in (santali, tamil):
        assert tokenizer.decode(tokenizer.encode(line)) == line


@pytest.mark.slow
@short_is_fine
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_huge_pretokens_are_cut_and_counted(algorithm):
    with pytest.warns(mn.Notice, match="Cut 2 pre-tokens over 1 KB"):
        tokenizer = mn.train({"en": ["a" * 1_000_000, " " * 1_000_000 + "b"]}, algorithm, 300)
    assert len(tokenizer.encode("a" * 64)) <= 16


def test_cuts_fall_between_graphemes():
    random.seed(0)
    text = "".join(random.choices(["कि", "a", "e\u0301", "👩\u200d👧"], k=2000))
    parts = list(cut_at_graphemes(text))
    assert all(1000 < len(part.encode()) <= 1024 for part in parts[:-1])
    assert [g for part in parts for g in regex.findall(r"\X", part)] == regex.findall(r"\X", text)
    assert list(map(len, cut_at_graphemes("a" + "\u0301" * 600))) == [512, 89]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "mutnat"}, "Did you mean 'mutant'"),
        ({"algorithm": "mutant", "trnsition": 0.5}, "Did you mean 'transition'"),
        ({"pretokenizer": "lama4"}, "Did you mean 'llama4'"),
        ({"normalizer": "nfck"}, "Did you mean 'nf"),
        ({"algorithm": "mutant", "engine": "tokenizer"}, "Did you mean 'tokenizers'"),
        ({"algorithm": "unigram_lm", "transition": 0.5}, "a setting of mutant"),
        ({"algorithm": "mutant", "transition": 90}, "at most 1"),
        ({"transition": 0.5}, "a setting of mutant.*Name such an algorithm"),
        ({"min_count": 0}, "at least 1"),
        ({"alphabet": "कखग", "vocab_size": 259}, "3 characters, and there is room for 2"),
        ({"vocab_size": "300"}, "whole number"),
        ({"special_tokens": ["a"]}, "two or more"),
    ],
)
def test_settings_are_checked_before_the_text_is_read(arguments, message):
    with pytest.raises(mn.InputError, match=message):
        mn.train("no/such/folder", **arguments)


def test_a_recipe_file_and_its_overrides(small_text, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text(
        '\ufeffalgorithm = "bpe_frequency"\nvocab_size = 9\nlanguages = ["hi"]', "utf-8"
    )
    with pytest.raises(mn.InputError, match=r"recipe\.toml.*too small"):
        mn.train(small_text, recipe=path)
    path.write_text('algorithm = "bpe_frequency"\nvocab_size = 900\nlanguages = ["hi"]')
    direct = mn.train(small_text.select(["hi"]), "bpe_frequency", 400)
    assert mn.train(small_text, vocab_size=400, recipe=path).fingerprint == direct.fingerprint
    assert mn.train(small_text, **direct.recipe["settings"]).fingerprint == direct.fingerprint
    path.write_text("format_version = 99")
    with pytest.raises(mn.InputError, match="newer"):
        mn.train(small_text, recipe=path)


def test_a_trainer_that_dies_is_reported(small_text):
    job = {"kind": "unigram", "options": {"vocab_size": -1}}
    with pytest.raises(TrainingError, match="vocab_size"):
        run_trainer(job, small_text.to_polars().head(1), "Training", 1, lambda line: None)


def slow_cohesion(piece, sentences):
    words, shares = regex.compile(r" ?[\p{L}\p{M}]+| ").findall, [1.0]

    def occurrences(text):
        return sum(n * len(regex.findall(text, s, overlapped=True)) for s, n in sentences.items())

    own = words(piece)
    whole = sum(
        n * (words(s)[at : at + len(own)] == own) for s, n in sentences.items() for at in range(20)
    )
    for cut in range(1, len(own)):
        sides = "".join(own[:cut]), "".join(own[cut:])
        shares.append(whole / max(1, min(map(occurrences, sides))))
    return min(shares)


_PHRASES = st.lists(st.sampled_from([" a", " b", " ab", " कि", "b"]), min_size=1, max_size=4)


@pytest.mark.slow
@given(
    st.lists(_PHRASES.map("".join), min_size=1, unique=True),
    st.dictionaries(_PHRASES.map("".join), st.integers(1, 5), min_size=1),
)
def test_cohesion_equals_its_slow_twin(pieces, sentences):
    counts = pl.DataFrame({"pretoken": list(sentences), "count": list(sentences.values())})
    found = cohesion(pl.Series(pieces), counts, r" ?[\p{L}\p{M}]+| ")
    assert found.tolist() == pytest.approx([slow_cohesion(piece, sentences) for piece in pieces])


@pytest.mark.slow
def test_cohesion_keeps_a_set_phrase_and_drops_a_chance_pair():
    words = ["red", "tall", "old", "wet"]
    text = {"en": [f"so {a} {b} in Hong Kong" for a in words for b in words] * 3}
    with pytest.warns(mn.Notice, match="reached"):
        usual, strict = (mn.train(text, "mutant_plus", 600, cohesion=c) for c in (0, 0.6))
    spans = [{t for t in found.vocabulary["bytes"] if b" " in t[1:]} for found in (usual, strict)]
    assert any(b"red" in token for token in spans[0])
    assert b" in Hong Kong" in spans[1] and not any(b"red" in token for token in spans[1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Cut 1 pre-token")
@pytest.mark.parametrize("portable", [False, True])
def test_likeliest_settles_ties_by_frequency_and_adds_no_token(portable):
    corpus = mn.read_corpus().select(["en"])
    texts = corpus.texts("en").head(300)
    usual, tied = (
        mn.train(corpus, "mutant_plus", 1000, likeliest=flag, portable=portable)
        for flag in (False, True)
    )
    assert usual.vocabulary.equals(tied.vocabulary)
    rows = [tokenizer.encode_batch(texts) for tokenizer in (usual, tied)]
    assert rows[0].list.len().equals(rows[1].list.len())
    entropies = [ids.explode().unique_counts().entropy() for ids in rows]
    assert entropies[1] < entropies[0]
