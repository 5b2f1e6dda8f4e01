"""Which text may decide a verdict: none that was trained on, and long documents in passages."""

import json
import random
from hashlib import blake2b

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import PARTS, byte_tokenizer

import mutant_nb as mn
from mutant_nb.corpus.datasets import hold_out, open_data
from mutant_nb.corpus.formats import ReadOptions
from mutant_nb.corpus.scripts import passages

pytestmark = pytest.mark.slow  # its tokenizers need the compiled trainer

AB, BYTES = byte_tokenizer("ab", ("a", "b")), byte_tokenizer()
pytestmark = pytest.mark.filterwarnings("ignore:.*(reached|also occur|lexicon)")


def sentences(count, seed, letters="abcdef"):
    chance = random.Random(seed)
    words = ["".join(chance.choices(letters, k=3)) for _ in range(12 * count)]
    return [" ".join(words[at : at + 12]) + "." for at in range(0, len(words), 12)]


def learned(text, **more):
    return mn.train(text, "bpe_frequency", 330, name="ours", **more)


@pytest.fixture
def move(tmp_path, monkeypatch):
    """A tokenizer as another machine has it: saved, and with an empty cache."""

    def moved(tokenizer):
        tokenizer.save(tmp_path / "moved")
        monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path / "other cache"))
        return mn.load(tmp_path / "moved")

    return moved


def verdicts(tokenizer, text):
    return mn.compare(tokenizer, BYTES, text, metrics="fertility")["winner", "note"].rows()


FEW = "holds for these few documents"
SEEN = (None, "ours was trained on this text")


def test_the_training_text_decides_nothing_on_any_machine(move):
    french, german = sentences(40, 0), sentences(40, 1)
    ours = move(learned({"fr": french, "es": sentences(40, 2)}))
    assert verdicts(ours, {"fr": french[::-1], "de": german}) == [("ours", None), SEEN, SEEN]
    assert verdicts(ours, {"renamed": french}) == [SEEN]
    results = mn.evaluate([ours, BYTES], {"fr": french})
    board = mn.leaderboard(results).filter(tokenizer="ours")
    assert board["rank", "note"].row(0) == (None, "was trained on the text in fra_Latn")
    assert mn.cost(results).filter("cheapest")["tokenizer"].item() == "bytes"


def test_holding_a_tenth_out_makes_only_that_tenth_new(move):
    text = {"fr": sentences(300, 0)}
    ours = move(learned(text, hold_out=["fr"]))
    assert verdicts(ours, text) == [SEEN]
    learned(text)  # which leaves the hashes of all the text in the cache
    assert verdicts(ours, hold_out(text, ["fr"])[1]) == [("ours", None)]


def test_what_is_made_from_a_tokenizer_keeps_its_history(move):
    french, other = sentences(40, 0), {"de": sentences(40, 1, "äöüß")}
    base = learned({"fr": french})
    made = [
        mn.extend(base, other, 20, keep_english=False),
        mn.prune(base, other, 320),
        mn.merge([learned(other), base]),
        learned(other | {"es": sentences(40, 2)}, mix="parity", dev={"de": french, "es": french}),
    ]
    for tokenizer in made:
        assert verdicts(mn.load(move(tokenizer), name="ours"), {"fr": french}) == [SEEN]


def test_a_recipe_tells_nothing_of_any_one_document(tmp_path):
    few, many = sentences(2, 0), sentences(300, 1)
    learned({"fr": few, "de": many, "es": ["one secret line"] * 2}).save(tmp_path)
    hashes = json.loads((tmp_path / "recipe.json").read_bytes())["text_hashes"]
    assert {code: len(found) for code, found in hashes.items()} == {"deu_Latn": 16, "fra_Latn": 16}


def test_only_the_documents_that_it_never_saw_decide():
    seen, new = sentences(60, 0), sentences(20, 1, "uvwxyz")
    ours, rival = learned({"fr": seen}), byte_tokenizer("rival", ("u", "v"), ("w", "x"), ("y", "z"))
    with pytest.warns(mn.Notice, match="60 of 80 test documents"):
        found = mn.compare(ours, rival, {"fr": seen + new}, metrics="fertility").row(0, named=True)
    assert found["difference"] < 0
    assert (found["winner"], found["note"]) == ("rival", "training text is left out")
    text = {"fr": seen + new}
    board = mn.leaderboard(mn.evaluate([ours, rival], text))
    assert board["verdict", "remark"].row(0) == ("behind", "training text is left out")
    apart = mn.leaderboard(pl.concat(mn.evaluate(t, text) for t in (ours, rival)))
    assert apart["remark"][0] == "not tested: evaluate them in one call"


def test_a_document_that_is_made_of_training_lines_was_seen():
    lines = sentences(40, 0)
    text = {"fr": ["\n".join(lines[:4]), "\n".join([lines[0], *sentences(3, 1)])]}
    assert mn.tally(learned({"fr": lines}), text).documents["seen"].to_list() == [1, 0]


def test_english_that_it_saw_decides_no_premium():
    english = sentences(40, 0)
    text = mn.read_corpus({"en": english, "fr": sentences(40, 1)}, parallel=True)
    found = mn.compare(learned({"en": english}), BYTES, text, metrics=["premium", "fertility"])
    assert found.filter(language="fra_Latn")["winner", "note"].rows() == [SEEN, ("ours", None)]


def test_its_own_lexicon_decides_no_morph_f1(tmp_path):
    words = [(stem, end) for stem in sentences(2, 0)[0].split()[:9] for end in ("ing", "ed")]
    (tmp_path / "en.csv").write_text("".join(f"{a}{b},{a}+{b}\n" for a, b in words))
    gold = mn.read_morphology(tmp_path / "en.csv")
    text = {"en": [" ".join(map("".join, words))] * 3}
    ours = mn.train(text, "morpheme_bpe", 300, lexicon=gold, name="ours")
    assert mn.compare(ours, BYTES, gold)["winner", "note"].rows() == [SEEN]
    mn.save_recipe(ours, tmp_path / "ours.toml")
    with pytest.raises(mn.InputError, match="lexicon that is not stored"):
        mn.train(text, recipe=tmp_path / "ours.toml")
    again = mn.train(text, recipe=tmp_path / "ours.toml", lexicon=tmp_path / "en.csv")
    assert again.fingerprint == ours.fingerprint


LONG_TEXT = st.lists(st.sampled_from([*PARTS, "ང་", "x" * 300]), max_size=12).map("".join)


@settings(max_examples=25)
@given(LONG_TEXT, st.integers(1, 300))
def test_passages_add_up_to_their_documents(trained, part, times):
    text = [f"{part}a" * times, "ab cd " * 300]
    assert passages(pl.Series(text)).list.join("").to_list() == text
    counts = mn.tally([trained["mutant"], trained["unigram_lm"]], {"any": text})
    columns = ["bytes", "tokens", "placed_words", "split_words", "word_tokens"]
    sums = counts.passages.group_by("tokenizer", "document", maintain_order=True).agg(
        pl.sum(*columns)
    )
    assert sums[columns].equals(counts.documents[columns])


def test_each_token_counts_for_the_passage_that_it_starts_in():
    first, second = "ab " * 199 + "ab\n", "cd " * 199 + "cd\n"
    found = mn.tally(AB, {"en": [first + second]}).passages
    # The line break between them holds no ink, so it goes with what follows.
    assert found["bytes", "words", "tokens", "split_words"].rows() == [
        (600, 200, 399, 0),
        (600, 200, 601, 200),
    ]


@pytest.mark.parametrize("gap", ["\n", " "])
def test_one_long_document_gets_a_verdict(gap):
    text = {"fr": [gap.join(sentences(400, 0))]}
    assert verdicts(AB, {"fr": text["fr"] + ["e"] * 30}) == [("ab", FEW)]
    found = mn.compare(AB, BYTES, text, metrics=["fertility", "nsl_per_line"])
    assert found["winner"].to_list() == ["ab", None]  # the second is a mean over documents
    low, difference, high = found["low", "difference", "high"].row(0)
    assert (
        low < difference == pytest.approx(-text["fr"][0].count("ab") / 4800) and difference < high
    )


@pytest.fixture
def articles(tmp_path):
    (folder := tmp_path / "text" / "fr").mkdir(parents=True)
    records = [json.dumps({"text": "\n".join(sentences(300, seed))}) for seed in range(9)]
    (folder / "articles.jsonl").write_text("\n".join(records))
    return folder.parent


def test_a_few_articles_are_held_out_in_passages(articles, move):
    whole = mn.read_corpus(articles)
    train, test = hold_out(whole, ["fr"])
    assert len(train) == 9 and 0.06 < test.size / whole.size < 0.14
    lines = [part.texts("fr").str.split("\n").explode().to_list() for part in (whole, train, test)]
    assert sorted(filter(None, lines[0])) == sorted(filter(None, lines[1] + lines[2]))
    [held] = open_data(articles, None, ReadOptions()).tests
    assert held.fingerprint == test.fingerprint
    assert verdicts(learned(whole, hold_out=["fr"]), held) == [("ours", None)]
    on_all = learned(whole)
    assert verdicts(on_all, {"fr": held.texts("fr")}) == verdicts(move(on_all), held) == [SEEN]


def test_an_older_recipe_still_holds_out_whole_documents(articles, tmp_path):
    (tmp_path / "old.toml").write_text(
        'format_version = 2\nalgorithm = "bpe_frequency"\nvocab_size = 300\nhold_out = ["fr"]'
    )

    def is_kept(text):
        return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little") % 10

    kept = mn.read_corpus({"fr": list(filter(is_kept, mn.read_corpus(articles).texts("fr")))})
    made = mn.train(articles, recipe=tmp_path / "old.toml")
    assert made.recipe["corpus_hash"] == kept.fingerprint
