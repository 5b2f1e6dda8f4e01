import base64
import io
import itertools
import json
import random
import shutil
from unittest.mock import Mock

import gguf
import huggingface_hub
import pytest
import sentencepiece
import tiktoken
import tokenizers
import transformers
from samples import byte_tokenizer, values
from test_reading import write
from tiktoken_ext import openai_public

import mutant_nb as mn
from mutant_nb.charts.cuts import Cluster, clusters
from mutant_nb.tokenizer import baselines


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


@pytest.mark.slow
def test_a_copy_of_llamas_rank_file_is_recognised(outside, tmp_path):
    expected = outside("llama3").fingerprint
    shutil.copy(baselines.baseline_path("llama3"), tmp_path / "mine.tiktoken")
    assert mn.load(tmp_path / "mine.tiktoken").fingerprint == expected


@pytest.mark.slow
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


@pytest.mark.slow
def test_known_encodings(outside):
    assert len(outside("gpt2").encode("<|endoftext|>")) == 7
    assert len(outside("xlm-r").encode("भारत")) == 1
    assert clusters(outside("gpt2").tokens("कि")) == [Cluster("कि", [2, 1, 2, 1])]
    assert b"".join(outside("mbert").tokens("unbelievably")) == b"unbelievably"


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
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", Mock(return_value=None))
    for name in ("hf_hub_download", "get_hf_file_metadata"):
        monkeypatch.setattr(huggingface_hub, name, Mock(side_effect=error))


def test_offline(monkeypatch):
    fail_hub(monkeypatch, huggingface_hub.errors.LocalEntryNotFoundError("offline"))
    with pytest.warns(mn.Notice, match="Skipped gpt2. The hub cannot be reached"):
        results = mn.evaluate([byte_tokenizer("bytes"), "gpt2"], {"en": ["a"]})
    assert set(results["tokenizer"]) == {"bytes"}
    with pytest.raises(mn.InputError, match=r"'runs/ours2': no such.*folder.*cannot be reached"):
        mn.evaluate([byte_tokenizer("bytes"), "runs/ours2"], {"en": ["a"]})
    with pytest.raises(mn.InputError, match="Did you mean 'llama4'"):
        mn.evaluate(["lama4"], {"en": ["a"]})


def test_a_gated_model_says_how_to_sign_in(monkeypatch):
    fail_hub(monkeypatch, huggingface_hub.errors.GatedRepoError("no", response=Mock(headers={})))
    with pytest.raises(mn.InputError, match="hf auth login"):
        mn.load("google/gemma-3-1b-pt")


@pytest.mark.slow
def test_misuse_is_an_input_error(trained):
    tokenizer = trained["mutant"]
    for misuse, message in [
        (lambda: mn.load(42), "Cannot load a tokenizer from int"),
        (lambda: tokenizer.encode(["a"]), "as a string, not as list"),
        (lambda: tokenizer.encode("\ud800"), "lone surrogate"),
        (lambda: tokenizer.decode([1500]), "has ids 0 to 1499"),
    ]:
        with pytest.raises(mn.InputError, match=message):
            misuse()


@pytest.mark.parametrize("status", [401, 403, 429])
def test_the_hubs_reason_is_passed_on(monkeypatch, status):
    response = Mock(headers={}, status_code=status)
    error = huggingface_hub.errors.HfHubHTTPError("no", response=response, server_message="Its why")
    fail_hub(monkeypatch, error)
    with pytest.raises(mn.InputError, match=rf"answered {status} for some/model \(Its why\)"):
        mn.load("some/model")


def test_a_cached_revision_loads_offline(sentencepiece_model, tmp_path, monkeypatch):
    repository, commits = tmp_path / "models--some--model", {"main": "a" * 40, "old": "b" * 40}
    for name, commit in commits.items():
        write(repository, f"refs/{name}", commit)
        write(repository, f"snapshots/{commit}/tokenizer_config.json", "{}")
    write(repository, f"snapshots/{commits['main']}/spiece.model", sentencepiece_model)
    stored = byte_tokenizer().segmenter.files()["tokenizer.json"]
    write(repository, f"snapshots/{commits['old']}/tokenizer.json", stored)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", Mock(side_effect=ConnectionError))
    assert mn.load("some/model").vocab_size == 14
    assert mn.load("some/model", revision="old").vocab_size == 256


def rank_file(folder, ranks, name="a.tiktoken"):
    lines = (b"%s %d\n" % (base64.b64encode(token) or b"=", rank) for token, rank in ranks.items())
    return write(folder, name, b"".join(lines))


RANKS = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256, b"  ": 258, b"\n ": 259}


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base", "P50K_BASE", "GPT2", "gpt-2"])
def test_named_patterns_gaps_and_an_empty_token_give_tiktokens_ids(tmp_path, monkeypatch, name):
    pairs = itertools.product(b"aA 1\n'.s", repeat=2)
    ranks = RANKS | {bytes(p): n for n, p in enumerate(pairs, 300) if bytes(p) not in RANKS}
    ranks[b""] = 400
    for loader in ("load_tiktoken_bpe", "data_gym_to_mergeable_bpe_ranks"):
        monkeypatch.setattr(openai_public, loader, Mock(return_value=ranks))
    pattern = getattr(openai_public, name.lower().replace("-", ""))()["pat_str"]
    theirs = tiktoken.Encoding("t", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    ours = mn.load(rank_file(tmp_path, ranks), pattern=name)
    texts = ["".join(random.Random(n).choices("aAb  1\n'.s", k=12)) for n in range(500)]
    assert ours.encode_batch(texts).to_list() == theirs.encode_ordinary_batch(texts)
    assert ours.vocab_size == 401


def test_a_rank_file_takes_its_added_tokens_from_the_config(tmp_path):
    path = rank_file(tmp_path, RANKS, "tiktoken.model")
    added = {n: {"content": text, "special": True} for n, text in {257: "<a>", 263: "<b>"}.items()}
    write(tmp_path, "tokenizer_config.json", json.dumps({"added_tokens_decoder": added}))
    ours = mn.load(tmp_path, pattern="whitespace")
    assert ours.encode("<a>ab<b>", "all") == [257, 256, 263] and ours.encode("<a>") == list(b"<a>")
    with pytest.raises(mn.InputError, match="Did you mean 'cl100k_base'"):
        mn.load(path, pattern="cl100_base")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GPT2Tokenizer", "Qwen2Tokenizer"])
def test_a_vocabulary_with_its_merges(trained, small_text, tmp_path, kind):
    trained["bpe_frequency"].segmenter.library.model.save(str(tmp_path))
    roles = dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token"), "<s>")
    write(tmp_path, "tokenizer_config.json", json.dumps({"tokenizer_class": kind, **roles}))
    texts = [*small_text.texts("hi"), *small_text.texts("en"), "e\u0301 1234<s>"]
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"]
    for source in (tmp_path, tmp_path / "merges.txt"):
        ours = mn.load(source)
        assert [ours.encode(text, "all") for text in texts] == theirs


@pytest.mark.slow
def test_sentencepiece_keeps_its_added_tokens(sentencepiece_model, tmp_path):
    path = write(tmp_path, "a/tokenizer.model", sentencepiece_model)
    write(tmp_path, "a/added_tokens.json", '{"भारत": 14, "<e>": 15}')
    write(tmp_path, "a/special_tokens_map.json", '{"eos_token": {"content": "<e>"}}')
    live = transformers.SentencePieceBackend(vocab_file=str(path))
    live.add_tokens(["भारत"])
    live.add_special_tokens({"eos_token": "<e>"})
    mn.load(path.parent).save(tmp_path / "b")
    plain = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model).encode
    for ours in map(mn.load, (path, tmp_path / "b", live)):
        assert ours.encode("a cat भारत ran<e>", "all") == [*plain("a cat"), 14, *plain("ran"), 15]
        assert 15 not in ours.encode("<e>") and ours.config["eos_token"] == "<e>"
        assert ours.decode(ours.encode("a भारत ran")) == "a भारत ran"
        found = values(mn.evaluate(ours, {"hi": ["a भारत क"]}))
        assert (found["unknown_rate"], found["word_split_rate"]) == (pytest.approx(3 / 18), 0)


def test_a_sentencepiece_vocabulary_in_gguf(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat", "a cat ran"] * 20),
        model_writer=model,
        vocab_size=280,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    library, ids = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()), range(280)
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tokenizer_model("llama")
    # Phi-3's file calls its spare rows unknown too.
    writer.add_token_list([*map(library.id_to_piece, ids), "[PAD280]", "[PAD281]"])
    writer.add_token_scores([*map(library.get_score, ids), -1e4, -1e4])
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * 21, 2, 2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert mn.load(tmp_path / "a.gguf").encode("the rat नाव") == library.encode("the rat नाव")
    with pytest.raises(mn.InputError, match=r"b\.gguf: holds no whole"):
        mn.load(write(tmp_path, "b.gguf", (tmp_path / "a.gguf").read_bytes()[:200]))


@pytest.mark.slow
def test_a_cut_character_is_one_replacement_mark(trained):
    for name in ("unigram_lm", "mutant_plus", "mutant"):
        ids = trained[name].encode("ᱥᱟᱱᱛᱟ")
        assert trained[name].decode(ids[:-1]) == "ᱥᱟᱱᱛ\ufffd"


def test_an_added_token_that_looks_like_byte_symbols_round_trips():
    library = byte_tokenizer().segmenter.library
    library.add_tokens(["đi"])
    library.add_special_tokens(["<é>"])
    ids = mn.load(library).encode("tôi đi học<é>", "all")
    assert {256, 257} < set(ids) and mn.load(library).decode(ids) == "tôi đi học<é>"


@pytest.mark.slow
def test_the_text_of_a_special_token_is_ordinary_in_every_model(outside):
    xlmr = outside("xlm-r")
    assert min(xlmr.encode("<s>old</s> <unk><pad>")) > 3
    assert xlmr.encode("<s>old</s>", "all") == [0, *xlmr.encode("old"), 2]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<s>": 1}, "?"))
    words.add_special_tokens(["<s>"])
    assert (mn.load(words).encode("<s>"), mn.load(words).encode("<s>", "<s>")) == ([0], [1])


def test_words_are_placed_beside_an_added_and_an_unknown_token():
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1, "##b": 2}))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    library.add_tokens(["covid"])
    found = values(mn.evaluate(library, {"en": ["covid xyz ab a"]}))
    assert found["word_split_rate"] == 1 / 4


@pytest.mark.parametrize(("form", "text", "rate"), [("NFC", "বা\u09dcি", 1), ("NFKC", "10⁶", 0.5)])
def test_a_round_trip_forgives_only_canonical_equivalence(form, text, rate):
    library = byte_tokenizer().segmenter.library
    library.normalizer = getattr(tokenizers.normalizers, form)()
    found = values(mn.evaluate(library, {"any": [text, "a"]}))
    assert (found["round_trip_rate"], found["exact_round_trip_rate"]) == (rate, 0.5)


def test_the_usual_control_tokens_of_a_bare_pair_are_marked(tmp_path):
    byte_tokenizer("t", ("a", "b")).segmenter.library.model.save(str(tmp_path))
    ids = json.loads((tmp_path / "vocab.json").read_bytes()) | {"<|endoftext|>": 257}
    write(tmp_path, "vocab.json", json.dumps(ids))
    assert mn.load(tmp_path).encode("ab<|endoftext|>", "all") == [256, 257]
    assert mn.load(tmp_path).config["eos_token"] == "<|endoftext|>"


def test_t5s_sentinels_are_numbered_from_the_end(sentencepiece_model, tmp_path):
    write(tmp_path, "spiece.model", sentencepiece_model)
    config = {"additional_special_tokens": ["<extra_id_0>", "<extra_id_1>"]}
    write(tmp_path, "tokenizer_config.json", json.dumps(config))
    assert mn.load(tmp_path).encode("<extra_id_0><extra_id_1>", "all") == [15, 14]


@pytest.mark.slow
def test_a_slow_class_that_renumbers_its_pieces_is_refused(sentencepiece_model, tmp_path):
    class Shifted(transformers.SentencePieceBackend):
        def _convert_token_to_id(self, token):
            return super()._convert_token_to_id(token) + 1

    with pytest.raises(mn.InputError, match="Shifted renumbers"):
        mn.load(Shifted(vocab_file=str(write(tmp_path, "a.model", sentencepiece_model))))


@pytest.mark.slow
def test_sampling_takes_special_text_for_ordinary_text(outside):
    assert min(min(row) for row in outside("xlm-r").sample(["<s>old</s>"] * 20)) > 3


def test_arguments_of_the_wrong_kind_are_named(tmp_path):
    for given in ({"pattern": 3}, {"revision": 3}):
        with pytest.raises(mn.InputError, match="must be text"):
            mn.load("llama4", **given)
    with pytest.raises(mn.InputError, match="revision is for a model on the hub"):
        mn.load(str(tmp_path), revision="main")
    with pytest.raises(mn.InputError, match="allowed_special must be"):
        byte_tokenizer().encode("a", None)


PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] <u> cafe café Cafe Café ##s 中 文 ##文 , a ##a".split()
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {},
        {"config.json": {"model_type": "distilbert"}},
        {"tokenizer_config.json": {"do_lower_case": False}},
        {"tokenizer_config.json": {"strip_accents": False, "tokenize_chinese_chars": False}},
        {"tokenizer_config.json": {"do_lower_case": False, "strip_accents": True}},
        {"tokenizer_config.json": {"tokenizer_class": "ElectraTokenizer", "unk_token": "<u>"}},
        {
            "added_tokens.json": {"newword": 17, "<e>": 18},
            "special_tokens_map.json": {"additional_special_tokens": ["<e>"]},
        },
        {"tokenizer_config.json": {"added_tokens_decoder": {"17": {"content": "NewWord"}}}},
        {"tokenizer_config.json": {"cls_token": "<e>"}},
    ],
    ids=range(9),
)
def test_a_bert_vocabulary_gives_the_ids_of_transformers(tmp_path, files):
    folder, text = tmp_path / "bert", "Cafés, cafe 中文 aa\u200da ☃ [MASK] NewWords newword<e>"
    path = write(folder, "vocab.txt", "\r\n".join(PIECES) + "\r\n")
    for name, content in ({"config.json": {"model_type": "bert"}} | files).items():
        write(folder, name, json.dumps(content))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for ours in map(mn.load, (folder, path)):
        [ids] = ours.segmenter.encode([text], frozenset(ours.segmenter.special_tokens))
        assert ids == theirs.encode(text, add_special_tokens=False)
        assert ours.vocab_size == len(theirs)
    ours.save(tmp_path / "saved")
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert saved.encode(text, "a") == theirs.encode(text, "a")


def test_a_vocabulary_that_may_not_be_berts_is_refused_and_never_replaced(tmp_path):
    path = write(tmp_path, "vocab.txt", "\n".join(PIECES))
    with pytest.raises(mn.InputError, match="whether text is lower-cased"):
        mn.load(path)
    write(tmp_path, "config.json", '{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(mn.InputError, match="how BertJapanese pre-tokenizes"):
        mn.load(path)
    byte_tokenizer().save(tmp_path, overwrite=True)
    assert (path.read_text("utf-8").split(), mn.load(tmp_path).vocab_size) == (PIECES, 256)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "read"),
    [
        *((name, "tokenizer") for name in "tokenizer.json recipe.json config.json".split()),
        *((name, "tokenizer") for name in ("tokenizer_config.json", "chat_template.jinja")),
        *((name, "file") for name in "t.gguf vocab.txt tokenizer.model".split()),
        *((name, "results") for name in ("r.parquet", "r.csv")),
        *((name, "model") for name in "model.safetensors pytorch_model.bin config.json".split()),
    ],
)
def test_a_git_lfs_pointer_says_how_to_get_the_file(tmp_path, name, read):
    if read != "file":
        byte_tokenizer().save(tmp_path)
    path = write(tmp_path, name, POINTER)
    load = {"results": mn.load_results, "model": mn.lm.load_model}.get(read, mn.load)
    with pytest.raises(mn.InputError) as raised:
        load(path if read in ("file", "results") else tmp_path)
    assert str(raised.value) == f"{path}: a Git LFS pointer, not the file. Run `git lfs pull`."
