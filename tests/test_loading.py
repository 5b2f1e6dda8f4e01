import base64
import io
import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
import sentencepiece
import tokenizers
import transformers
from samples import byte_tokenizer, values

import mutant_nb as mn
from mutant_nb.tokenizer import baselines
from mutant_nb.tokenizer.graphemes import Cluster, clusters


@pytest.fixture(scope="module")
def sentencepiece_model():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat", "a cat ran"] * 20),
        model_writer=model,
        vocab_size=14,
        minloglevel=2,
    )
    return model.getvalue()


def test_tokenizer_model_is_told_apart_by_content(tmp_path, sentencepiece_model):
    path = tmp_path / "tokenizer.model"
    path.write_bytes(sentencepiece_model)
    library = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model)
    assert mn.load(tmp_path).encode("a cat") == mn.load(library).encode("a cat")
    assert mn.load(path).encode("the rat") == library.encode("the rat")

    tokens = [bytes([byte]) for byte in range(256)] + [b"bc", b"ab", b"abd"]
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), n) for n, t in enumerate(tokens)))
    with pytest.raises(mn.InputError, match="no known regex"):
        mn.load(path)
    ranked = mn.load(path, pattern="whitespace")
    assert ranked.tokens("abc abd") == [b"a", b"bc", b" ", b"abd"]
    with pytest.raises(mn.InputError, match="mean something else"):
        mn.load(path, pattern=r"\p{N}{1,3}+|.")


def test_sentencepiece_unknowns_are_measured(sentencepiece_model, tmp_path):
    library = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model)
    mn.load(library).save(tmp_path)
    found = values(mn.evaluate(tmp_path, {"hi": ["a भारत"]}))
    assert found["unknown_rate"] == pytest.approx(12 / 14)
    assert found["word_split_rate"] == 0


def test_a_copy_of_llamas_rank_file_is_recognised(outside, tmp_path):
    expected = outside("llama3").encode("नमस्ते, world 12345")
    shutil.copy(baselines.baseline_path("llama3"), tmp_path / "mine.tiktoken")
    assert mn.load(tmp_path / "mine.tiktoken").encode("नमस्ते, world 12345") == expected


def test_settings_that_would_change_counts_are_ignored(trained, tmp_path):
    text = "the quick brown fox jumps over the function"
    live = tokenizers.Tokenizer.from_buffer(trained["mutant"].segmenter.files()["tokenizer.json"])
    live.enable_truncation(3)
    live.enable_padding(length=50)
    live.model.dropout = 1.0
    live.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1499)])
    live.save(str(tmp_path / "other.json"))
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=live)
    for source in (live, tmp_path / "other.json", wrapped):
        assert mn.load(source).encode(text) == trained["mutant"].encode(text)
    assert live.truncation["max_length"] == 3


def test_known_encodings(outside):
    assert len(outside("gpt2").encode("<|endoftext|>")) == 7
    assert len(outside("xlm-r").encode("भारत")) == 1
    assert clusters(outside("gpt2").tokens("कि")) == [Cluster("कि", [2, 1, 2, 1])]
    assert b"".join(outside("mbert").tokens("unbelievably")) == b"unbelievably"
    assert outside("tekken").vocab_size == 130_072


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"a": 1}', "not a tokenizer"),
        (b"hello", "not a"),
        (b"YQ== 0\n?", "line 2"),
    ],
)
def test_files_that_are_no_tokenizer(tmp_path, content, cause):
    (tmp_path / "tokenizer.json").write_bytes(content)
    with pytest.raises(mn.InputError, match=f"tokenizer.json.*{cause}"):
        mn.load(tmp_path, pattern="gpt2")


def fail_hub(monkeypatch, error):
    for name in ("hf_hub_download", "get_hf_file_metadata"):
        monkeypatch.setattr(huggingface_hub, name, Mock(side_effect=error))


def test_offline(monkeypatch):
    fail_hub(monkeypatch, huggingface_hub.errors.LocalEntryNotFoundError("offline"))
    with pytest.warns(mn.Notice, match="Skipped gpt2. The hub cannot be reached"):
        results = mn.evaluate([byte_tokenizer("bytes"), "gpt2"], {"en": ["a"]})
    assert set(results["tokenizer"]) == {"bytes"}
    with pytest.warns(mn.Notice, match="Skipped Qwen/Qwen3-8B"):
        mn.evaluate([byte_tokenizer("bytes"), "Qwen/Qwen3-8B"], {"en": ["a"]})
    with pytest.raises(mn.InputError, match="Did you mean 'llama4'"):
        mn.evaluate(["lama4"], {"en": ["a"]})


def test_a_gated_model_says_how_to_sign_in(monkeypatch):
    fail_hub(monkeypatch, huggingface_hub.errors.GatedRepoError("no", response=Mock(headers={})))
    with pytest.raises(mn.InputError, match="hf auth login"):
        mn.load("google/gemma-3-1b-pt")


def test_misuse_is_an_input_error(trained):
    tokenizer = trained["mutant"]
    for misuse in (
        lambda: mn.load(42),
        lambda: tokenizer.encode(["a"]),
        lambda: tokenizer.encode("\ud800"),
        lambda: tokenizer.decode([1500]),
    ):
        with pytest.raises(mn.InputError):
            misuse()
