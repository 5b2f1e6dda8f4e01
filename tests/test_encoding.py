"""The compiled scanner and encoders, each held to the `tokenizers` library."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, AWKWARD, TRICKY_TEXT

import mutant_nb as mn
from mutant_nb.corpus.corpus import cut_at, utf8
from mutant_nb.metrics import documents
from mutant_nb.tokenizer import assemble, fast, patterns
from mutant_nb.tokenizer.patterns import pretokenize
from mutant_nb.tokenizer.scanner import scanner_for

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mutant_nb.Notice")]

RULES = [
    patterns.make_rule(n, digits) for n in patterns.PRETOKENIZERS for digits in patterns.DIGITS
]
RULES.append(patterns.make_rule(r"regex:'(?i:[sdmt]|ll)|[^\r\n\p{L}]?+\p{L}+|\p{N}{1,2}|\s++\z"))
PATTERNS = sorted(
    {p for rule in RULES for p in (rule.pattern, rule.lines, rule.sentences)}
    | set(patterns.PUBLISHED.values())
)
LETTERS = "aAǅकि\u0301\u200d'''sSſrvELl1112½   \t\n\r\xa0/.।,$😀\0"


def scanned(texts, pattern):
    """With no other engine to fall back on."""
    data, ends = utf8(pl.Series(texts, dtype=pl.String))
    return cut_at(data, scanner_for(pattern).scan(data, ends)).to_list()


def expected(texts, pattern):
    cut = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated").pre_tokenize_str
    return [piece for text in texts for piece, _ in cut(text)]


@pytest.mark.parametrize("pattern", PATTERNS, ids=range(len(PATTERNS)))
def test_the_scanner_cuts_as_the_library_does(pattern, small_text):
    draw = random.Random(0)
    texts = ["".join(draw.choices(LETTERS, k=draw.randrange(24))) for _ in range(3000)]
    texts += small_text.to_polars()["text"].to_list()
    assert scanned(texts, pattern) == expected(texts, pattern)


def test_the_scanner_knows_every_character():
    points = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200), 0x10FFFF]
    texts = [f"a{chr(point)}B1{chr(point)} " for point in points]
    pattern = patterns.PRETOKENIZERS["llama4"].pattern
    assert scanned(texts, pattern) == expected(texts, pattern)


def random_regex(draw, depth=0):
    def item():
        if depth < 2 and draw.random() < 0.35:
            opening = draw.choice(["(?:", "(?:", "(", "(?>", "(?=", "(?!"])
            found = f"{opening}{random_regex(draw, depth + 1)})"
            if opening in ("(?=", "(?!"):
                return found
        elif draw.random() < 0.1:
            return draw.choice(["(?<=a)", "(?<![ab])", "$", r"\z"])
        else:
            found = draw.choice(["a", "b", "[ab]", "[^a]", r"\s", ".", "(?i:c)"])
        counts = "* + ? *+ ++ ?+ *? +? ?? {2} {1,2} {2,} {0,2}? {2}? {1,2}+".split()
        return found + (draw.choice(counts) if draw.random() < 0.5 else "")

    branches = range(draw.randint(1, 3))
    return "|".join("".join(item() for _ in range(draw.randint(1, 3))) for _ in branches)


def test_the_scanner_on_random_regexes():
    draw, tried = random.Random(0), 0
    texts = ["".join(draw.choices("aaabbC \n", k=draw.randrange(10))) for _ in range(60)]
    while tried < 1500:
        if scanner_for(pattern := random_regex(draw)):
            assert scanned(texts, pattern) == expected(texts, pattern), pattern
            tried += 1


@pytest.mark.parametrize("pattern", [r"(\w)\1|\b\w", "(?i:ss)|.", r"\X", "(?x) a b", "(?<=ab)."])
@given(st.lists(TRICKY_TEXT | st.text("abß s"), max_size=4))
@settings(max_examples=25)
def test_other_regexes_go_to_the_library(pattern, texts):
    assert scanner_for(pattern) is None
    data, ends, _ = pretokenize(pl.Series(texts, dtype=pl.String), pattern)
    assert cut_at(data, ends).to_list() == expected(texts, pattern)


def test_the_scanner_gives_up_on_endless_backtracking():
    assert scanner_for("(?:a+)+b|.").scan(b"a" * 60, np.array([60])) is None


def in_bulk(tokenizer, texts):
    assert tokenizer.segmenter._fast
    ids, lengths = tokenizer.segmenter.encode_in_bulk(pl.Series(texts, dtype=pl.String))
    return [row.tolist() for row in np.split(ids, lengths.cumsum())[:-1]]


@given(st.lists(ANY_TEXT | st.sampled_from(AWKWARD), min_size=1, max_size=5))
def test_every_trained_kind_on_any_text(trained, texts):
    for name, tokenizer in trained.items():
        assert in_bulk(tokenizer, texts) == list(map(tokenizer.encode, texts)), name


def test_every_trained_kind_with_a_memo_that_overflows(trained, small_text, monkeypatch):
    monkeypatch.setattr(fast, "_MEMO", (50, 400))
    texts = [*small_text.to_polars()["text"], "a" * 30_000, "कि" * 9000, " " * 5000]
    for name, tokenizer in trained.items():
        again = mn.load(tokenizer.segmenter.library)
        assert in_bulk(again, texts) == tokenizer.segmenter.encode(texts), name


@settings(max_examples=200)
@given(st.lists(st.text("ab  \n\xa0ठ", max_size=30), min_size=1, max_size=6), st.data())
def test_any_merges_in_any_order(texts, data):
    tokens, pairs = list(assemble.to_symbols(bytes(range(256)))), []
    for _ in range(data.draw(st.integers(0, 14))):
        known = st.sampled_from([*assemble.to_symbols("ab  \n\xa0ठ".encode()), *tokens[256:]])
        pairs.append((data.draw(known), data.draw(known)))
        tokens = list(dict.fromkeys([*tokens, "".join(pairs[-1])]))
    pairs, whole = data.draw(st.permutations(pairs)), data.draw(st.booleans())
    pattern = data.draw(st.sampled_from([None, r" ?\S+"]))
    library = assemble.byte_bpe(tokens, pairs, pattern, "none", whole)
    assert in_bulk(mn.load(library), texts) == [row.ids for row in library.encode_batch(texts)]


@settings(max_examples=200)
@given(
    st.dictionaries(st.text("abक", min_size=1, max_size=4), st.sampled_from([-1, -2, -0.1, -0.3])),
    st.lists(st.text("aabक😀", max_size=20), min_size=1, max_size=6),
)
def test_any_pieces_with_ties_and_unknown_characters(scores, texts):
    library = assemble.character_unigram(list(scores.items()), None, "none", [])
    assert in_bulk(mn.load(library), texts) == [row.ids for row in library.encode_batch(texts)]


def test_several_splits_and_added_tokens(trained, small_text):
    """As DeepSeek has the first, and Qwen 3 the second."""
    stored = json.loads(trained["bpe_frequency"].segmenter.library.to_str())
    steps = stored["pre_tokenizer"]["pretokenizers"]
    steps.insert(0, steps[0] | {"pattern": {"Regex": r"\p{N}{1,3}|[क-ग]+"}})
    stored["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "NFC"}]}
    library = tokenizers.Tokenizer.from_str(json.dumps(stored))
    library.add_tokens(["<think>", tokenizers.AddedToken("e\u0301!", normalized=True, lstrip=True)])
    texts = ["<think>a", "", "b  é!", *small_text.texts("hi"), "<think>", "<think>c", "d"]
    assert in_bulk(mn.load(library), texts) == [row.ids for row in library.encode_batch(texts)]


@pytest.mark.parametrize("name", ["mutant-indic", "llama4", "llama3", "tekken", "gpt2"])
def test_published_tokenizers(name, outside, small_text):
    texts = [*small_text.to_polars()["text"], *AWKWARD, "a<|endoftext|> [INST]<|eot|>"]
    assert in_bulk(outside(name), texts) == outside(name).segmenter.encode(texts)


def test_evaluation_in_bulk_gives_the_same_results(trained, small_text, monkeypatch):
    chosen, few = [trained["bpe_frequency"], trained["mutant_plus"]], ["tokens", "unknown_rate"]
    slow = mn.evaluate(chosen, small_text)
    monkeypatch.setattr(documents, "BULK_BYTES", 0)
    assert mn.evaluate(chosen, small_text).equals(slow)
    narrow = mn.evaluate(chosen, small_text, metrics=few)
    assert narrow.equals(slow.filter(pl.col("metric").is_in(few)))


def test_a_second_process_finds_the_tables_in_the_cache(trained, monkeypatch):
    library = trained["mutant_plus"].segmenter.library
    first = in_bulk(mn.load(library), AWKWARD)
    monkeypatch.setattr(fast, "_stored_tables", lambda _: pytest.fail("built again"))
    assert in_bulk(mn.load(library), AWKWARD) == first


def test_a_small_job_on_a_librarys_trainer_compiles_nothing():
    script = """if True:
        import sys, mutant_nb as mn
        text = {"hi": mn.read_corpus().texts("hi").head(300).to_list()}
        for name in ("mutant", "unigram_lm"):
            mn.evaluate([mn.train(text, name, 600)], {"hi": ["ek do teen"]})
        print("numba" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_one_call_reaches_our_encoders():
    """So that they can be deleted whole."""
    naming = re.compile(r"tokenizer\.fast\b|tokenizer import .*\bfast\b").findall
    paths = Path(mn.__file__).parent.rglob("*.py")
    assert [p.name for p in paths for _ in naming(p.read_text("utf-8"))] == ["backends.py"]
