"""Exported tokenizers and shards, read by the engines themselves."""

import base64
import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
import tiktoken
import torch
import transformers
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from kills import visible
from samples import ANY_TEXT, AWKWARD, byte_tokenizer, in_llama_cpp, program

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.corpus import corpus
from mutant_nb.lm.model import LanguageModel
from mutant_nb.tokenizer import shards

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


@pytest.mark.parametrize(
    ("name", "kind", "more"),
    [
        ("fewest_tokens", "llama", {}),
        ("mutant_plus", "gpt2", {}),
        ("portable", "gpt2", {}),
        ("portable", "qwen2", {"num_key_value_heads": 2, "tie_word_embeddings": True}),
        (
            "portable",
            "llama",
            {
                "num_key_value_heads": 2,
                "rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0}
                | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
                | {"original_max_position_embeddings": 16},
            },
        ),
    ],
)
def test_llama_cpp_generates_what_transformers_does(trained, tmp_path, name, kind, more):
    ours, prompt = trained[name], "भारत is a country of 1234 rivers"
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {} if kind == "gpt2" else {"intermediate_size": 64}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=1504,
        bos_token_id=1499,
        eos_token_id=1498,
        initializer_range=0.2,
        max_position_embeddings=256,
        **sizes,
        **more,
    )
    transformers.set_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    runner = program("llama-simple")
    LanguageModel(network, ours, "tiny").export(tmp_path / "tiny.gguf")
    ids = network.generate(torch.tensor([ours.encode(prompt)]), max_new_tokens=10, do_sample=False)
    shown = subprocess.run(
        [runner, "-m", tmp_path / "tiny.gguf", "-n", "10", prompt], capture_output=True
    )
    # A random model may also pick one of its four spare rows.
    spelled = [*ours.vocabulary["bytes"], *(b"<|unused %d|>" % n for n in range(1500, 1504))]
    assert shown.stdout == b"".join(spelled[index] for index in ids[0]) + b"\n"


def documents(folder, tokenizer):
    """With NumPy alone, as the manual says."""
    index = json.loads((folder / "index.json").read_bytes())
    assert index["complete"]
    for shard in index["shards"]:
        tokens, offsets = (np.load(folder / shard[name]) for name in ("tokens", "offsets"))
        for ids in np.split(tokens, offsets[1:-1]):
            assert ids[-1] == index["eos_id"] and index["eos_id"] not in ids[:-1]
            yield shard["language"], tokenizer.decode(ids[:-1])


KILLED = """
import os, sys, signal, mutant_nb as mn
from mutant_nb.corpus import corpus
from mutant_nb.tokenizer import shards
corpus.CHUNK_BYTES, shards.SHARD_BYTES, write = 8000, 9000, shards.write_file
def kill(path, content):
    write(path, content)
    if path.name == "tokens-00003.npy":
        os.kill(os.getpid(), signal.SIGKILL)
shards.write_file = kill
mn.tokenize(*sys.argv[1:])
"""


@pytest.mark.filterwarnings("ignore:.*'odd'")
def test_shards_decode_to_the_corpus_and_a_killed_run_resumes(
    trained, small_text, tmp_path, monkeypatch
):
    ours, text, whole, cut = trained["portable"], *(tmp_path / n for n in ("a.parquet", "1", "2"))
    small_text.to_polars().write_parquet(text)
    ours.save(tmp_path / "ours")
    monkeypatch.setattr(corpus, "CHUNK_BYTES", 8000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 9000)
    table = mn.tokenize(tmp_path / "ours", text, whole)
    assert table.height > 5 and np.load(whole / table["tokens"][0]).dtype == np.uint16
    assert list(documents(whole, ours)) == small_text.to_polars().rows()
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "ours", text, cut])
    assert killed.returncode == -signal.SIGKILL
    assert not visible(cut)
    with pytest.raises(mn.InputError, match=r"unfinished shards of other text.*overwrite=True"):
        mn.tokenize(ours, {"en": ["a boat"]}, cut)
    kept = (cut / ".mutant-nb.shards/tokens-00002.npy").stat().st_mtime_ns
    (cut / ".mutant-nb.shards/tokens-00001.npy").write_bytes(b"damaged")
    assert main(["tokenize", str(tmp_path / "ours"), str(text), "--out", str(cut)]) == 0
    assert (cut / "tokens-00002.npy").stat().st_mtime_ns == kept
    assert {p.name: p.read_bytes() for p in cut.iterdir()} == {
        p.name: p.read_bytes() for p in whole.iterdir()
    }
    for other in [(ours, {"en": ["a boat"]}), (trained["unigram-portable"], text)]:
        with pytest.raises(mn.InputError, match=r"holds shards of other text.*overwrite=True"):
            mn.tokenize(*other, cut)

    def fill_up(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"No space.*{cut}"):
        patch.setattr(shards, "write_file", fill_up)
        mn.tokenize(ours, {"en": ["a boat"]}, cut, overwrite=True)
    assert visible(cut) == visible(whole)
    mn.tokenize(ours, {"en": ["a boat"]}, cut, overwrite=True)
    assert len(list(cut.glob("*.npy"))) == 2 and len(list(documents(cut, ours))) == 1


def test_shards_need_an_end_token_and_spare_a_strangers_index(outside, tmp_path):
    with pytest.raises(mn.InputError, match="no token to end a document"):
        mn.tokenize(byte_tokenizer(), {"en": ["a"]}, tmp_path)
    (tmp_path / "index.json").write_text("{}")
    with pytest.raises(mn.InputError, match=r"index\.json.*overwrite=True"):
        mn.tokenize(outside("mutant-indic"), {"en": ["a"]}, tmp_path)
    mn.tokenize(outside("mutant-indic"), {"en": ["a"]}, tmp_path, overwrite=True)
    tokens = np.load(tmp_path / "tokens-00000.npy")
    assert tokens.dtype == np.uint32 and tokens.tolist() == [ord("a") - ord("!"), 199_998]
