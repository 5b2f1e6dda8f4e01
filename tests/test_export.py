"""Exported tokenizers, read by the engines themselves."""

import base64
import json
import re
import subprocess

import pytest
import sentencepiece
import tiktoken
import tokenizers
import transformers
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, AWKWARD, byte_tokenizer, in_llama_cpp, program

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.tokenizer.parsed import as_bpe
from mutant_nb.tokenizer.patterns import DEEPSEEK_V3, PUBLISHED

pytestmark = pytest.mark.slow

END = "<|end_of_text|>"
DIGITS = st.text("0123456789१२²½ ,.", max_size=12)
TEXTS = st.lists(st.tuples(ANY_TEXT, DIGITS, ANY_TEXT).map("".join), min_size=50, max_size=50)


def in_tiktoken(path):
    stored = json.loads(path.with_name(f"{path.name}.json").read_bytes())
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    return tiktoken.Encoding(
        "t",
        pat_str=stored["pat_str"],
        mergeable_ranks=ranks,
        special_tokens=stored["special_tokens"],
    )


@pytest.fixture(scope="module")
def exported(trained, small_text, tmp_path_factory):
    program("llama-tokenize")
    folder = tmp_path_factory.mktemp("exported")
    for name, file in [
        ("portable", "a.gguf"),
        ("portable", "a.tiktoken"),
        ("unigram-portable", "a.model"),
    ]:
        result = trained[name].export(folder / file, text=small_text.select(["hi", "en", "code"]))
        assert result.checked > 800 and result.different == 0
    return folder


@settings(max_examples=12, phases=[Phase.generate])  # shrinking would start llama.cpp too often
@given(TEXTS)
def test_every_engine_gives_our_ids(trained, exported, texts):
    ours, text = trained["portable"], END.join([*AWKWARD, *texts])
    ids = ours.encode(text, allowed_special="all")
    assert in_tiktoken(exported / "a.tiktoken").encode(text, allowed_special="all") == ids
    assert in_llama_cpp(exported / "a.gguf", text) == ids
    library = sentencepiece.SentencePieceProcessor(str(exported / "a.model"))
    assert library.encode(texts) == list(map(trained["unigram-portable"].encode, texts))


@pytest.mark.parametrize("name", ["a.gguf", "a.tiktoken", "a.model"])
def test_an_export_loads_again_and_replaces_only_an_export(trained, exported, tmp_path, name):
    ours = trained["unigram-portable" if name == "a.model" else "portable"]
    again, text = mn.load(exported / name), f"नाव 1234567 of the\n  river{END}"
    assert again.encode(text, "all") == ours.encode(text, "all")
    assert again.encode(END) == ours.encode(END) and again.config["eos_token"] == END
    ours.export(exported / name)
    ours.save(tmp_path / "ours")
    (tmp_path / name).write_text("mine")
    command = ["export", str(tmp_path / "ours"), str(tmp_path / name)]
    assert main(command) == 2 and (tmp_path / name).read_text() == "mine"
    assert main([*command, "--overwrite"]) == 0


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("mutant", "a.gguf", "normaliser.*regex that llama.cpp does not have"),
        ("mutant", "a.tiktoken", r"normaliser \(NFKC\)"),
        ("fewest_tokens", "a.model", "puts in another order"),
        ("unigram_lm", "a.model", "regex, which SentencePiece cannot"),
    ],
)
def test_inexact_ids_are_refused_unless_accepted(trained, exported, tmp_path, name, file, cause):
    with pytest.raises(mn.InputError, match=rf"same ids for \d+ of.*{cause}.*portable=True"):
        trained[name].export(tmp_path / file)
    assert not list(tmp_path.iterdir())
    with pytest.warns(mn.Notice, match="not exact"):
        result = trained[name].export(tmp_path / file, allow_inexact=True)
    assert result.path.exists() and (result.different or file == "a.model")


def test_a_gguf_with_no_eos_stops_at_no_text(tmp_path):
    runner = program("llama-tokenize")
    ours = mn.train({"en": ["ab ab"]}, "bpe_frequency", 257, portable=True)
    path = tmp_path / "a.gguf"
    assert ours.export(path, text={"fr": ["ÿ Aÿ, ab"]}).different == 0
    log = subprocess.run([runner, "-m", path, "-p", "a"], capture_output=True).stderr
    stops = re.findall(rb"EOG token\s*= (\d+)", log)
    assert [ours.segmenter.token_bytes[int(index)] for index in stops] == [b"\xff"]
    assert "eos_token" not in mn.load(path).config


def test_ranks_cannot_hold_every_list_of_merges(tmp_path):
    # The merges cut `abc` into a|bc, where tiktoken joins those two as well.
    ours = byte_tokenizer("t", ("b", "c"), ("a", "b"), ("ab", "c"))
    with pytest.raises(mn.InputError, match="cannot be told from the ranks"):
        ours.export(tmp_path / "a.tiktoken")


def test_a_format_that_does_not_fit_or_cannot_be_checked(trained, tmp_path, monkeypatch):
    for name, file in [("unigram_lm", "a.gguf"), ("mutant", "a.model"), ("mutant", "a.bin")]:
        with pytest.raises(mn.InputError, match=r"cannot run .* Train|must end in"):
            trained[name].export(tmp_path / file)
    monkeypatch.setenv("PATH", "")
    with pytest.warns(mn.Notice, match="llama.cpp is not installed"):
        assert trained["portable"].export(tmp_path / "a.gguf").checked == 0


def published(*regexes, normalizer=None, whole=False):
    """A few merges that are right only under these regexes."""
    pairs = [("Ġ", "~"), ("ķ", "à"), ("'", "R"), ("'R", "e"), ("'Re", "i"), ("1", "2")]
    library = byte_tokenizer("t", *pairs[: 5 if whole else 6]).segmenter.library
    steps = [tokenizers.pre_tokenizers.Split(tokenizers.Regex(r), "isolated") for r in regexes]
    library.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([*steps, library.pre_tokenizer[0]])
    library.normalizer, library.model.ignore_merges = normalizer, whole
    return mn.load(library)


@pytest.mark.filterwarnings("ignore:.*In your build of llama.cpp")
def test_tekken_and_deepseek_are_written(outside, tmp_path):
    program("llama-tokenize")
    assert as_bpe(outside("tekken").segmenter).regexes == (PUBLISHED["tekken"],)
    as_stored = [regex.replace(r"\r", "\r").replace(r"\n", "\n") for regex in DEEPSEEK_V3]
    text = "किताब 112 O'Reilly ~"
    for ours in (published(PUBLISHED["tekken"], whole=True), published(*as_stored)):
        result = ours.export(path := tmp_path / "a.gguf", text={"hi": [text]})
        assert result.checked > 200 and not result.different
        assert in_llama_cpp(path, text[:9]) == ours.encode(text[:9])
        assert mn.load(path).encode(text) == ours.encode(text)


@pytest.mark.parametrize("split", ["qwen2", "qwen35"])
def test_qwen_is_written_for_text_in_nfc(split, tmp_path):
    program("llama-tokenize")
    ours = published(PUBLISHED[split], normalizer=tokenizers.normalizers.NFC())
    with pytest.warns(mn.Notice, match="give it text in NFC"):
        assert not ours.export(tmp_path / "a.gguf").different
    assert in_llama_cpp(tmp_path / "a.gguf", "कि 12 é") == ours.encode("कि 12 e\u0301")


def test_named_templates_and_stop_tokens_come_back(trained, exported, tmp_path):
    named = {"default": "{{ 1 }}", "tool_use": "{{ 2 }}"}
    ours = mn.load(trained["portable"], name="named")
    ours.config |= {"chat_template": named, "stop_tokens": ["<s>"]}
    ours.export(tmp_path / "a.gguf")
    (again := mn.load(tmp_path / "a.gguf")).save(tmp_path / "again")
    assert again.config["stop_tokens"] == ["<s>"]
    templates = transformers.AutoTokenizer.from_pretrained(tmp_path / "again").chat_template
    assert templates == named
