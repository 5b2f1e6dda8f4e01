"""What the audit finds in digits, spellings, letters, placeholders and sources."""

import json

import pytest
import tokenizers
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.corpus.read import as_sources
from mutant_nb.corpus.starter import alphabet
from mutant_nb.tokenizer.assemble import to_symbols

short_is_fine = pytest.mark.filterwarnings("ignore:.*tokens asked for")


def with_tokens(*words):
    """Bytes, and the merges that spell these words from left to right."""
    spelled = [to_symbols(word.encode()) for word in words]
    pairs = {(word[:n], word[n]): None for word in spelled for n in range(1, len(word))}
    return byte_tokenizer("t", *pairs)


def test_digits_and_letters_by_hand():
    found = mn.audit(with_tokens("12", "345", "१", "क", "।"), languages="hi")
    groups = dict(found.digits["script", "groups"].rows())
    assert groups["Latin"] == "2 3 1 1 1 1 1"
    assert groups["Devanagari"] == "1" + " ½" * 18  # the other nine share its first two bytes
    missing = set(found.letters["character"])
    assert missing >= set("खि२॥₹") and not missing & set("क१।a")
    assert set(found.letters["language"]) == {"hin_Deva"}


def test_every_scheduled_language_has_an_alphabet_in_its_script():
    for code, letter in {
        "ory_Orya": "ଳ",
        "sat_Olck": "ᱚ",
        "snd_Arab": "ڄ",
        "ben_Beng": "ৎ",
    }.items():
        assert letter in alphabet(code) and "₹" in alphabet(code)
    scheduled = mn.corpus.languages.scheduled_and_english()[:-1]
    assert all(sum(map(str.isalpha, alphabet(code))) >= 25 for code in [*scheduled, "mni_Mtei"])
    assert alphabet("code") == "" and "é" in alphabet("fra_Latn")


def test_a_normaliser_joins_nukta_letters_but_not_chillus():
    plain = byte_tokenizer()
    library = tokenizers.Tokenizer.from_str(plain.segmenter.library.to_str())
    library.normalizer = tokenizers.normalizers.NFC()
    before, after = (mn.audit(t, languages=[]).spellings for t in (plain, library))
    assert not before["same_ids"].any()
    assert after["same_ids"].to_list() == after["kind"].str.starts_with("Nukta").to_list()
    assert (before["first_tokens"] - before["second_tokens"])[:6].to_list() == [3] * 4 + [-6] * 2


@pytest.mark.parametrize(
    "model",
    [
        tokenizers.models.BPE({"a": 0, "1": 1}, []),
        tokenizers.models.Unigram([("a", -1), ("1", -1)]),
    ],
)
def test_letters_that_are_dropped_or_refused_count_as_missing(model):
    found = mn.audit(tokenizers.Tokenizer(model), languages="hi")
    assert "".join(found.letters["character"]) == alphabet("hin_Deva")
    assert found.digits["groups"][1] == "unknown" and not found.spellings["same_ids"].count()


def test_files_of_one_name_in_two_folders_are_two_sources(tmp_path):
    for name in ("news", "chats"):
        (tmp_path / name / "train").mkdir(parents=True)
        (tmp_path / name / "train" / "en.txt").write_text(name)
    found = as_sources([tmp_path / "news" / "train", tmp_path / "chats" / "train"])
    assert sorted(found) == ["chats/train/en.txt", "news/train/en.txt"]


def test_placeholder_tokens():
    tokens = mn.audit(with_tokens("SITENAME", "%PATH", "NAME"), languages=[]).tokens
    assert tokens.filter("placeholder")["token"].to_list() == ["SITENAME", "%PATH"]


def test_a_token_that_one_source_alone_uses(tmp_path):
    rows = [("bible", "xy ab")] * 40 + [("news", "ab ab")] * 40 + [("news", "cd ab")] * 2
    lines = (json.dumps({"text": text, "source": source}) for source, text in rows)
    (tmp_path / "en.jsonl").write_text("\n".join(lines))
    (tmp_path / "fr.txt").write_text("ef\n" * 99)  # the only French, so no sign of anything
    sources = as_sources(tmp_path)
    assert {name: len(text) for name, text in sources.items()} == {
        **{"bible": 40, "news": 42, f"{tmp_path.name}/fr.txt": 99}
    }
    for given in (tmp_path, sources):
        tokens = mn.audit(with_tokens("xy", "ab", "cd", "ef"), sources=given).tokens
        assert tokens.filter("one_source")["token", "source"].rows() == [("xy", "bible")]


@pytest.mark.slow
@short_is_fine
def test_an_alphabet_keeps_letters_that_the_text_lacks():
    text = {"en": [f"the number {n} comes after {n - 1}" for n in range(99)]}
    ours = mn.train(text, "mutant_plus", 300, alphabet="₹ଓ\u0958a")
    assert [len(ours.encode(char)) for char in "₹ଓक़ଅ"] == [1, 1, 1, 1, 3]
    with pytest.raises(mn.InputError, match="alphabet has 99 characters"):
        mn.train(text, "mutant_plus", 300, alphabet="".join(map(chr, range(0x4E00, 0x4E63))))
