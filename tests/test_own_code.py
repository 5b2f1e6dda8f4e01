"""A user's own tokenizers and metrics, and several baselines at once."""

import json
import random
import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import regex
import tiktoken
from hypothesis import given, settings
from samples import ANY_TEXT, AWKWARD, byte_tokenizer, values

import mutant_nb as mn

BYTES, AB = byte_tokenizer(), byte_tokenizer("ab", ("a", "b"))
TEXT = {"en": ["ab ab", "abc é"]}
TOKENS = pl.col("tokens")


def pairs(text):
    return [text[at : at + 2] for at in range(0, len(text), 2)]


def each_byte(text):
    return [bytes([byte]) for byte in text.encode()]


def long_tokens(text, tokens):
    return sum(len(token) > 1 for token in tokens)


def test_a_function_by_hand():
    # ab| a|b and ab|c |é: 6 tokens, 11 bytes and 4 words, of which ` a|b` and `ab|c` are split.
    asked = ["fertility", "bytes_per_token", "word_split_rate", "round_trip_rate"]
    found = mn.evaluate(pairs, TEXT, metrics=asked)
    assert values(found) == dict(zip(asked, [6 / 4, 11 / 6, 2 / 4, 1], strict=True))
    assert found["tokenizer", "flagged"].unique().rows() == [("pairs", False)]
    assert mn.load(pairs).tokens("abc") == [b"ab", b"c"]


@pytest.mark.slow
@settings(max_examples=30)
@given(ANY_TEXT)
def test_a_function_counts_as_the_model_that_cuts_alike(text):
    ours, theirs = (mn.tally(t, {"en": ["a", text]}).documents for t in (each_byte, BYTES))
    assert ours.drop("tokenizer").equals(theirs.drop("tokenizer"))


@pytest.mark.parametrize(
    "cut",
    [str.split, lambda t: [t.upper()], lambda t: [t[::-1]], lambda t: [t, "x"], lambda t: []],
    ids=["drops spaces", "changes letters", "reorders", "adds", "gives nothing"],
)
def test_pieces_that_do_not_spell_the_text_are_flagged_and_never_win(cut):
    text = {"en": [f"ab cd {n}" for n in range(30)]}
    found = mn.compare(cut, BYTES, text, metrics="fertility")
    assert found["flagged", "winner"].rows() == [(True, None)] and found["difference"][0] < 0


@pytest.mark.parametrize("cut", [lambda t: t, lambda t: [1, 2], lambda t: None, lambda t: {t: 1}])
def test_a_function_that_gives_no_pieces_is_refused(cut):
    with pytest.raises(mn.InputError, match="must give a list of str or bytes pieces"):
        mn.evaluate(cut, TEXT, metrics="tokens")


def test_what_needs_a_vocabulary_says_so(tmp_path):
    with pytest.warns(mn.Notice, match="need a vocabulary, so they are null for pairs: gini"):
        found = mn.evaluate([pairs, BYTES], TEXT, metrics="gini")
    assert found["value"].is_null().to_list() == [True, False]
    for call in (
        lambda: mn.audit(pairs),
        lambda: mn.tokenize(pairs, TEXT, tmp_path),
        lambda: mn.predictability(pairs, TEXT, {"en": ["a"]}),
    ):
        with pytest.raises(mn.InputError, match="vocabulary"):
            call()
    with pytest.raises(mn.InputError, match="Python code"):
        mn.load(pairs).save(tmp_path / "saved")
    assert not any(tmp_path.iterdir())


def test_functions_are_told_apart_by_their_code_and_settings():
    def by(width):
        return lambda text: [text[at : at + width] for at in range(0, len(text), width)]

    assert mn.load(by(900)).fingerprint == mn.load(by(900)).fingerprint
    assert mn.load(by(900)).fingerprint != mn.load(by(901)).fingerprint
    found = mn.evaluate({"two": by(2), "five": by(5)}, TEXT, metrics="tokens")
    assert found["tokenizer", "value"].rows() == [("two", 6), ("five", 2)]
    found = mn.evaluate([{"two": by(2), "bytes": BYTES}, AB], TEXT, metrics="tokens")
    assert found["tokenizer", "value"].rows() == [("two", 6), ("bytes", 11), ("ab", 8)]
    for wrong, message in {long_tokens: "must take only a text", dict: "is a class"}.items():
        with pytest.raises(mn.InputError, match=message):
            mn.load(wrong)


def test_a_function_from_a_file(tmp_path):
    (path := tmp_path / "mine.py").write_text("def cut(text):\n    return list(text)\n")
    assert mn.load(f"{path}:cut").tokens("ab") == [b"a", b"b"]
    path.write_text("def cut(text):\n    return [text  ,  ]\n")  # as long, in the same second
    assert mn.load(f"{path}:cut").tokens("ab") == [b"ab"]
    found = mn.evaluate([f"{path}:cut", BYTES], TEXT, baseline=f"{path}:cut", metrics="nsl")
    assert found["value"].to_list() == [1, 11 / 2]
    for source, message in {path: "mine.py:NAME", f"{path}:cot": "Did you mean 'cut'"}.items():
        with pytest.raises(mn.InputError, match=message):
            mn.load(source)
    path.write_text("def cut(:")
    with pytest.raises(mn.InputError, match=r"mine\.py: SyntaxError"):
        mn.load(f"{path}:cut")


@pytest.mark.parametrize("name", ["r50k_base", "cl100k_base", "o200k_base"])
def test_an_encoding_of_tiktoken_keeps_its_ids(name, monkeypatch):
    from tiktoken_ext import openai_public

    merged = [b"ll", b"He", b"Hell", b" w", b"12", b"123", b"34", b"  ", b" \n", b"\n\n", b"'s"]
    ranks = {token: n for n, token in enumerate([*(bytes([b]) for b in range(256)), *merged])}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    pattern = getattr(openai_public, name)()["pat_str"]
    special = {"<|endoftext|>": 268, "<|last|>": 280}
    theirs = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    ours = mn.load(theirs)
    for text in [*AWKWARD, "Hello  world, it's 1234123!  \n\n ok  \n", "<|endoftext|>"]:
        assert ours.encode(text) == theirs.encode_ordinary(text)
    assert (ours.name, ours.vocab_size) == (name, theirs.n_vocab)
    assert special.items() <= ours.special_tokens.items()


@pytest.mark.slow
def test_byt5(tmp_path):
    theirs = pytest.importorskip("transformers").ByT5Tokenizer()
    ours = mn.load(theirs)
    for text in [*AWKWARD, "a </s> b"]:  # its ids are the bytes, after three control tokens
        assert ours.encode(text) == [byte + 3 for byte in text.encode()]
    found = [mn.tally(t, {"en": AWKWARD}).documents.drop("tokenizer") for t in (theirs, BYTES)]
    assert found[0].equals(found[1]) and (ours.name, ours.vocab_size) == ("ByT5Tokenizer", 384)
    theirs.save_pretrained(tmp_path)
    with pytest.raises(mn.InputError, match="AutoTokenizer"):
        mn.load(tmp_path)


@pytest.mark.slow
def test_a_python_tokenizers_markers_become_spaces_on_the_right_side(tmp_path):
    transformers = pytest.importorskip("transformers")
    (words := tmp_path / "vocab.txt").write_text("[UNK]\na\nb\n##b")
    (merges := tmp_path / "merges.txt").write_text("#version\n")
    (ids := tmp_path / "vocab.json").write_text(json.dumps({"<unk>": 0, "a@@": 1, "a": 2, "b": 3}))
    before = transformers.BertTokenizerLegacy(str(words))
    after = transformers.CTRLTokenizer(str(ids), str(merges))
    assert mn.load(before).tokens("ab a") == [b" a", b"b", b" a"]
    assert mn.load(after).tokens("ab a") == [b"a", b"b ", b"a "]
    for theirs in (before, after):
        found = mn.evaluate(theirs, {"en": ["ab a"]}, metrics=["word_split_rate", "unknown_rate"])
        assert values(found) == {"word_split_rate": 1 / 2, "unknown_rate": 0}


def test_a_metric_of_functions_by_hand():
    # ab| |ab and ab|c| |é's two bytes: 3 of the 8 tokens are long, in 10 characters.
    metrics = {
        "long": mn.Metric("Long", "higher", long_tokens, TOKENS),
        "per_character": mn.Metric("Per character", "lower", TOKENS, lambda text, _: len(text)),
    }
    assert values(mn.evaluate(AB, TEXT, metrics=metrics)) == {"long": 3 / 8, "per_character": 0.8}


@pytest.mark.parametrize("joined", [False, True], ids=["documents", "passages"])
def test_a_function_gets_the_intervals_and_tests_of_the_column_that_it_equals(joined):
    chance = random.Random(0)
    lines = [" ".join(chance.choices(["ab", "cd", "e"], k=150)) + "." for _ in range(60)]
    text = {"en": ["\n".join(lines[:30]), "\n".join(lines[30:])] if joined else lines}
    own = mn.Metric("Mine", "lower", lambda _, tokens: len(tokens), lambda t, _: len(t.split()))
    found = mn.compare(AB, BYTES, text, metrics=["fertility", {"mine": own}])
    usual, mine = found["value", "low", "high", "p_value", "winner"].rows()
    assert mine == usual and None not in mine
    results = mn.evaluate([BYTES, AB], text, metrics={"mine": own})
    assert mn.leaderboard(results)["tokenizer", "rank"].rows() == [("ab", 1), ("bytes", 2)]


@pytest.mark.parametrize(
    "setting",
    [
        int,
        np.int64,
        lambda n: np.arange(2000) == 1000 + n,
        lambda n: regex.compile("a" * 300 + str(n)),
        lambda n: re.compile("a", re.I if n else 0),
        lambda n: re.compile(str(n)).match,
        lambda n: SimpleNamespace(_words={n}),
    ],
)
def test_a_metrics_signature_follows_what_it_reads(setting):
    def signature(held):
        metric = mn.Metric("Mine", "higher", lambda _, tokens: held is not None, TOKENS)
        return mn.evaluate(AB, TEXT, metrics={"mine": metric})["signature"].item()

    assert signature(setting(0)) == signature(setting(0)) != signature(setting(1))


@pytest.mark.parametrize("given", [None, "1", float("nan"), [1]])
def test_a_count_must_be_a_number(given):
    metric = mn.Metric("Odd", "lower", lambda text, tokens: given, TOKENS)
    with pytest.raises(mn.InputError, match="must give a finite number"):
        mn.evaluate(AB, TEXT, metrics={"odd": metric})


def test_a_metric_of_one_argument_is_refused_at_once():
    with pytest.raises(mn.InputError, match=r"define it as pairs\(text, tokens\)"):
        mn.Metric("Odd", "lower", pairs, TOKENS)


def test_one_rare_event_makes_no_winner_however_the_denominators_differ():
    rare = mn.Metric("Rare", "lower", lambda text, _: "!" in text, TOKENS)
    text = {"en": ["ab ab !", *(f"ab ab ab {n}" for n in range(60))]}
    found = mn.compare(AB, BYTES, text, metrics={"rare": rare})
    assert found["p_value", "winner"].rows() == [(1, None)] and found["difference"][0] > 0


def test_several_baselines_are_corrected_for_each_other():
    rivals = [BYTES, byte_tokenizer("cd", ("c", "d")), byte_tokenizer("ef", ("e", "f"))]
    text = {"en": ["ab ab cd"] * 7}
    found = mn.compare(AB, rivals, text, metrics=["fertility", "nsl"])
    # Alone, seven wins in seven have a chance of 2 in 128. Holm's method triples that.
    assert set(found["p_value"]) == {3 * 2 / 128} and set(found["winner"]) == {"ab"}
    nsl = found.filter(metric="nsl")["baseline", "value"].rows()
    assert nsl == [("bytes", 6 / 8), ("cd", 6 / 7), ("ef", 6 / 8)]
    drawn = mn.charts.differences(found, "fertility").to_json()
    assert all(f"{rival.name}: English" in drawn for rival in rivals)
    with pytest.raises(mn.InputError, match="No baseline"):
        mn.compare(AB, [], text)
