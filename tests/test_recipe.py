"""Mixes, budgets, explicit merging, the audit, and mutant_plus."""

import random
import unicodedata
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import byte_tokenizer, merges

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.tokenizer.assemble import code_points
from mutant_nb.tokenizer.lookup import build_trie
from mutant_nb.training import counts, fewest_tokens

pytestmark = pytest.mark.filterwarnings("ignore:Cut")

UNEVEN = {"en": ["ab"] * 9, "fr": ["cd"] * 4, "de": ["ef"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "order"),
    [
        ({}, "ab cd ef"),
        ({"mix": {"en": 1, "fr": 3, "de": 2}}, "cd ef ab"),
        ({"mix": {"de": 0.5}}, "ef ab cd"),
        ({"mix": {"de": 0.25}}, "ab ef cd"),  # the rest get 0.75 × 9/13 = 0.52 and 0.23
    ],
)
def test_explicit_mixes_by_hand(mix, order):
    found = merges(mn.train(UNEVEN, "bpe_frequency", 259, min_count=1, **mix))
    assert b" ".join(map(b"".join, found)).decode() == order


@pytest.mark.slow
def test_temperature_by_hand():
    # 32 and 2 bytes. At T = 2 the shares are 4 to 1, so `gh` counts as 4 of English's pairs.
    text = {"en": ["ab"] * 8 + ["cd"] * 5 + ["ef"] * 3, "fr": ["gh"]}
    found = merges(mn.train(text, "bpe_frequency", 260, temperature=2, min_count=1))
    assert list(map(b"".join, found)) == [b"ab", b"cd", b"gh", b"ef"]


@pytest.fixture(scope="module")
def three_scripts():
    return mn.read_corpus(None, ["en", "hi", "mr", "ta"])


def shares_by_name(tokenizer, scripts):
    """By the first word of each letter's Unicode name."""
    found = Counter()
    for index in range(tokenizer.vocab_size):
        letters = [c for c in tokenizer.decode([index]) if unicodedata.category(c)[0] in "LM"]
        names = Counter(unicodedata.name(letter).split()[0].title() for letter in letters)
        found.update(name for name, _ in names.most_common(1) if name in scripts)
    return {script: found[script] / found.total() for script in scripts}


@pytest.mark.slow
def test_budgets_are_met_from_one_reading(three_scripts, monkeypatch, tmp_path):
    read, count = [], counts.count_chunk
    monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path))
    monkeypatch.setattr(counts, "_STORED_FROM_BYTES", 0)
    monkeypatch.setattr(counts, "count_chunk", lambda s, **rule: read.append(1) or count(s, **rule))
    budgets = {"Latn": 2, "deva": 3, "Tamil": 5}
    # A larger vocabulary reaches pairs so rare that dozens tie, and the shares then move in jumps.
    tokenizer = mn.train(three_scripts, "mutant", 1200, normalizer="nfkc", budgets=budgets)
    wanted = {"Latin": 0.2, "Devanagari": 0.3, "Tamil": 0.5}
    assert shares_by_name(tokenizer, wanted) == pytest.approx(wanted, abs=0.01)
    assert tokenizer.recipe["script_shares"] == pytest.approx(
        shares_by_name(tokenizer, wanted), abs=1e-3
    )
    assert len(read) == 4 * 2  # each language, under each stage's pattern


@pytest.mark.slow
def test_budgets_that_the_text_cannot_fill(three_scripts):
    with pytest.raises(mn.InputError, match="no Oriya to fill"):
        mn.train(three_scripts, budgets={"Latin": 1, "Odia": 1})
    text = {"en": three_scripts.texts("en"), "ta": ["தமிழ் மொழி"]}
    with pytest.raises(mn.InputError, match=r"cannot fill a budget of 50\.0% for Tamil"):
        mn.train(text, "bpe_frequency", 1000, budgets={"Latin": 1, "Tamil": 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budgets": {"Latin": 1, "Devnagari": 1}}, "Did you mean 'Devanagari'"),
        ({"budgets": {"Latin": 1}}, "two or more"),
        ({"budgets": {"Latin": 1, "Tamil": -1}}, "above 0"),
        ({"mix": "parrity"}, "Did you mean 'parity'"),
        ({"mix": "parity", "temperature": 2}, "applies only"),
        ({"algorithm": "mutant", "mix": "temperature", "engine": "tokenizers"}, "cannot weigh"),
        ({"curate": {"kep": []}}, "Did you mean 'keep'"),
    ],
)
def test_bad_diets_are_refused_before_reading(settings, message):
    with pytest.raises(mn.InputError, match=message):
        mn.train("missing", **settings)


def invented(letters, lines, seed):
    """Translations: the same Zipf-distributed words, spelled in a language's own letters."""
    spelling = random.Random(letters)
    words = ["".join(spelling.choices(letters, k=6)) for _ in range(300)]
    chance, weights = random.Random(seed), [1 / rank for rank in range(1, 301)]
    return [" ".join(chance.choices(words, weights, k=8)) for _ in range(lines)]


@pytest.mark.slow
@pytest.mark.parametrize("with_dev", [True, False])
def test_parity_helps_the_costliest_language(with_dev, tmp_path):
    alphabets = {"en": "abcdefgh", "fr": "ijklmnop", "de": "qrstuvwx"}
    text = {c: invented(a, 300 if c == "de" else 3000, 0) for c, a in alphabets.items()}
    dev, test = ({c: invented(a, 200, seed) for c, a in alphabets.items()} for seed in (1, 2))
    fair = mn.train(text, "bpe_frequency", 1200, mix="parity", dev=dev if with_dev else None)
    before, after = (
        [sum(len(tokenizer.encode(line)) for line in lines) for lines in test.values()]
        for tokenizer in (mn.train(text, "bpe_frequency", 1200), fair)
    )
    assert max(after) < 0.85 * max(before) and sum(after) < 1.02 * sum(before)
    mn.save_recipe(fair, tmp_path / "recipe.toml")
    assert mn.train(text, recipe=tmp_path / "recipe.toml").fingerprint == fair.fingerprint


@pytest.mark.parametrize("name", ["parallel/set/en.txt", "flores/eng_Latn.devtest", "test/en.txt"])
def test_parity_refuses_test_text(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("a")
    with pytest.raises(mn.InputError, match="must not be tuned on"):
        mn.train(UNEVEN, mix="parity", dev=(tmp_path / name).parent)


@pytest.mark.slow
def test_a_recipe_file_reproduces_the_folder(three_scripts, tmp_path):
    three_scripts.to_polars().write_parquet(tmp_path / "text.parquet")
    data = {
        "curate": {"keep": ["duplicate"]},
        "temperature": 3,
        "budgets": {"Latin": 1, "Tamil": 1},
    }
    first = mn.train(
        three_scripts, "mutant_plus", 1200, name="ours", special_tokens=["<s>"], **data
    )
    first.save(tmp_path / "first")
    mn.save_recipe(first, tmp_path / "recipe.toml")
    arguments = [tmp_path / "text.parquet", "--recipe", tmp_path / "recipe.toml"]
    assert main(["train", *map(str, arguments), "--out", str(tmp_path / "second")]) == 0
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes()


def test_curation_in_a_recipe():
    text = {"en": ["ab ab", *(f"<b>zz{n}</b>" for n in range(5))]}
    assert merges(mn.train(text, "bpe_frequency", 257, curate=True)) == [(b"a", b"b")]


def test_merging_stacks_in_order_and_the_audit_shows_the_cost():
    first, second = byte_tokenizer("1", ("b", "c")), byte_tokenizer("2", ("a", "b"), ("ab", "c"))
    stacked = mn.merge([first, second, first])
    assert merges(stacked) == [(b"b", b"c"), (b"a", b"b"), (b"ab", b"c")]
    assert stacked.tokens("abc") == [b"a", b"bc"]
    assert mn.audit(stacked).tokens.filter("unreachable", pl.col("bytes") > 1)[
        "token"
    ].to_list() == ["abc"]


@pytest.mark.slow
def test_only_like_tokenizers_merge(trained, tmp_path):
    with pytest.raises(mn.InputError, match="differ in their normalizer"):
        mn.merge([trained["mutant"], trained["bpe_frequency"]])
    with pytest.raises(mn.InputError, match="no list of byte merges"):
        mn.merge([trained["unigram_lm"]] * 2)
    with pytest.warns(mn.Notice, match="renumbers 2 control tokens"):
        mn.merge([trained["bpe_frequency"], trained["wp_bpe_base"]]).save(tmp_path)
    assert mn.load(tmp_path).decode(mn.load(tmp_path).encode("भारत <s>")) == "भारत <s>"


def test_the_audit_by_hand():
    pairs = [("a", "Ġ"), ("aĠ", "b"), ("à", "¤"), ("à¤", "ķ")]  # `a `, `a b`, half a letter, क
    found = mn.audit(byte_tokenizer("t", *pairs), {"hi": ["क", "a b"]})
    # Partial: 128 high bytes and one pair. Unreachable: the 13 bytes that UTF-8 never uses.
    expected = {"multi_word": 1, "partial": 129, "unreachable": 13, "unused": 258}
    expected |= {"control": 0, "placeholder": 0}
    assert dict(found.summary.select("kind", "tokens").rows()) == expected
    assert found.scripts.select("script", "tokens", "share").rows() == [
        ("Latin", 54, 54 / 55),
        ("Devanagari", 1, 1 / 55),
    ]


@pytest.mark.slow
def test_what_we_train_is_reachable_and_its_control_tokens_stand_apart(trained):
    for name in ("fewest_tokens", "mutant", "bpe_frequency", "mutant_plus"):
        tokens = mn.audit(trained[name]).tokens
        assert tokens.filter("unreachable", pl.col("bytes") > 1).is_empty()
        assert tokens.filter("control")["token"].to_list()[-2:] == ["<|end_of_text|>", "<s>"]


@pytest.mark.slow
def test_the_audit_of_outside_tokenizers(outside):
    lost = mn.audit(outside("gpt2")).tokens.filter("unreachable", pl.col("bytes") > 1)
    assert "<|endoftext|>" not in lost["token"] and lost.height < 10
    found = mn.audit(outside("google-t5/t5-small"), {"en": ["the"]})
    assert found.scripts["script"][0] == "Latin"
    assert found.tokens.filter(~pl.col("unused"))["token"].to_list() == [" the"]


def fewest(text, pieces):
    @cache
    def rest(start):
        if start == len(text):
            return 0
        ways = [1 + rest(start + len(p)) for p in pieces if text.startswith(p, start)]
        return min([*ways, len(text[start].encode()) + rest(start + 1)])

    return rest(0)


@pytest.mark.slow
@given(st.lists(st.text("abक", min_size=1, max_size=4), min_size=1, unique=True), st.data())
def test_savings_are_what_dropping_a_piece_adds(pieces, data):
    rows = data.draw(st.lists(st.text("abक", min_size=1, max_size=7), min_size=1, max_size=4))
    alive = np.ones(len(pieces), bool)
    for row in rows:
        lattice = fewest_tokens.lattice(*code_points(pl.Series([row])), build_trie(pieces))
        _, used, amounts = fewest_tokens.savings(lattice, alive, fewest_tokens.NO_USES)
        for piece, saved in zip(pieces, np.bincount(used, amounts, len(pieces)), strict=True):
            added = fewest(row, set(pieces) - {piece}) - fewest(row, pieces)
            # With one place for the piece, losing that use is losing the piece.
            if sum(row.startswith(piece, start) for start in range(len(row))) <= 1:
                assert saved == added


PIECES = st.lists(st.text("abक", min_size=1, max_size=4), min_size=1, unique=True)
ROWS = st.lists(st.text("abक", min_size=1, max_size=7), min_size=1, max_size=6)


def lattice_of(rows, pieces):
    return fewest_tokens.lattice(*code_points(pl.Series(rows)), build_trie(pieces))


@pytest.mark.slow
@given(PIECES, ROWS, st.data())
def test_a_round_that_keeps_earlier_savings_equals_a_fresh_one(pieces, rows, data):
    alive, uses = np.ones(len(pieces), bool), fewest_tokens.NO_USES
    lattice = lattice_of(rows, pieces)
    for dropped in data.draw(st.permutations(range(len(pieces))))[:4]:
        alive[dropped] = False
        uses = fewest_tokens.savings(lattice, alive, uses)
        fresh = fewest_tokens.savings(lattice_of(rows, pieces), alive, fewest_tokens.NO_USES)
        assert all(map(np.array_equal, uses, fresh))


@pytest.mark.slow
@given(PIECES, ROWS)
def test_the_best_paths_have_the_fewest_tokens_and_spell_the_text(pieces, rows):
    scores, counts = np.full(len(pieces), -1.0), np.arange(len(rows)) + 1.0
    scores[0] = -np.inf
    uses = fewest_tokens.path_uses(lattice_of(rows, pieces), counts, scores)
    assert uses.sum() == counts @ [fewest(row, pieces[1:]) for row in rows] and not uses[0]
    sizes = [*(len(piece.encode()) for piece in pieces), 1]
    assert uses @ sizes == counts @ [len(row.encode()) for row in rows]


@pytest.mark.slow
def test_savings_within_one_document_are_discounted():
    # Each of two words has a piece that saves one token. One is four times in the first document.
    rows = np.array([(0, 0, 4), *((document, 1, 1) for document in range(1, 5))], np.int32)
    uses = np.arange(3), np.arange(2, dtype=np.int32), np.ones(2, np.int32)
    whole, kept = fewest_tokens.by_document(rows, *uses, np.full(2, 3.0), 2, 0.5)
    assert (whole.tolist(), kept.tolist()) == ([3 * 4, 3 * 4], [3 * 4**0.5, 3 * 4])


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data())
def test_pruned_vocabularies_encode_in_the_fewest_tokens(trained, small_text, data):
    tokenizer = trained[data.draw(st.sampled_from(["fewest_tokens", "mutant_plus"]))]
    pieces = tokenizer.segmenter.library.get_vocab()
    line = data.draw(st.sampled_from(small_text.texts("en").to_list()))[:150]
    expected = sum(fewest(part, pieces) for part in tokenizer.segmenter.pretokens(line))
    assert len(tokenizer.encode(line)) == expected
