from itertools import accumulate

import pytest
import regex
from hypothesis import given, settings
from samples import TRICKY_TEXT
from tokenizers import Regex, pre_tokenizers
from twins import split

from mutant_nb.tokenizer.baselines import baseline_path, known_pattern
from mutant_nb.tokenizer.patterns import PRETOKENIZERS, SENTENCE_ENDS


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("llama4", ["हिन्दी", " भाषा"]),
        ("llama4", ["क्", "\u200cष", " I'll", " ", "123", "4"]),
        ("indic", ["क्\u200cष", " അവന്\u200d", " 👩\u200d👩"]),
        ("gpt2", ["ह", "ि", "न", "्", "द", "ी"]),
        ("whitespace", ["a,", "  ", "b", "\n", "c"]),
        ("space_prefix", ["a,", " ", " b", "\n\t", "c", " "]),
    ],
)
def test_stage_1_by_hand(name, pieces):
    assert split(PRETOKENIZERS[name].pattern, "".join(pieces)) == pieces


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("llama4", ["यह है, न", "।", " Use x.append in ", "202", "4", '."', " Go", "\n", "on"]),
        ("whitespace", ["It is, ", "so.", " And ", "a1", " b", "\n", "c"]),
    ],
)
def test_stage_2_by_hand(name, pieces):
    assert split(PRETOKENIZERS[name].sentences, "".join(pieces)) == pieces


@pytest.mark.slow
def test_llama4_is_metas_pattern(outside):
    outside("llama4")
    assert PRETOKENIZERS["llama4"].pattern == known_pattern(baseline_path("llama4").read_bytes())


# A mark counts as part of a word, so only true symbols make up an ending.
CROSSING = rf"[{SENTENCE_ENDS}][^\s\p{{L}}\p{{N}}\p{{M}}]*\s+\w|[\r\n].*\p{{L}}|\p{{L}}.*[\r\n]"
SPLITS = {
    pattern: pre_tokenizers.Split(Regex(pattern), "isolated").pre_tokenize_str
    for rule in PRETOKENIZERS.values()
    for pattern in (rule.pattern, rule.sentences)
}


@settings(max_examples=400)
@given(TRICKY_TEXT)
def test_both_stages_keep_their_rules(text):
    for name, rule in PRETOKENIZERS.items():
        words, sentences = ([p for p, _ in SPLITS[r](text)] for r in (rule.pattern, rule.sentences))
        assert regex.findall(rule.pattern, text) == words, name
        assert regex.findall(rule.sentences, text) == sentences, name
        assert set(accumulate(map(len, sentences))) <= set(accumulate(map(len, words))), name
        assert not any(regex.search(CROSSING, sentence, regex.S) for sentence in sentences), name


@given(TRICKY_TEXT)
def test_indic_differs_from_llama4_only_at_joiners(text):
    text = text.replace("\u200c", "").replace("\u200d", "")
    indic, llama4 = (split(PRETOKENIZERS[name].pattern, text) for name in ("indic", "llama4"))
    assert indic == llama4
