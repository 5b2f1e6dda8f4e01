"""Whole models as GGUF files, run by llama.cpp itself."""

import importlib.util
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import tokenizers
import torch
import transformers
from samples import program

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.lm.model import LanguageModel

pytestmark = pytest.mark.slow

PROMPT = "भारत is a country of 1234 rivers"
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


def tiny(kind, **more):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {} if kind == "gpt2" else {"intermediate_size": 64, "num_key_value_heads": 2}
    ids = {"vocab_size": 1504, "bos_token_id": 1499, "eos_token_id": 1498, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.2, max_position_embeddings=256, **sizes | ids | more
    )
    transformers.set_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in (weight for weight in network.parameters() if weight.ndim == 1):
        weight.data += 0.1 * torch.randn_like(weight)  # so that biases and norms matter
    return network


def greedy(network, ours):
    ids = torch.tensor([ours.encode(PROMPT)])
    return network.generate(ids, max_new_tokens=10, do_sample=False)[0].tolist()


def spelled(ours, ids):
    """A random model may also pick one of its four spare rows."""
    table = [*ours.vocabulary["bytes"], *(b"<|unused %d|>" % n for n in range(1500, 1504))]
    return b"".join(table[index] for index in ids) + b"\n"


def generated(path):
    command = [program("llama-simple"), "-m", path, "-n", "10", PROMPT]
    return subprocess.run(command, capture_output=True).stdout


@pytest.fixture(autouse=True)
def installed():
    program("llama-simple")


@pytest.fixture
def converter():
    return os.environ.get("LLAMA_CPP_CONVERTER") or pytest.skip(
        "llama.cpp test: set LLAMA_CPP_CONVERTER to its convert_hf_to_gguf.py"
    )


@pytest.mark.parametrize(
    ("name", "kind", "more"),
    [
        ("fewest_tokens", "llama", {"attention_bias": True}),
        ("fewest_tokens", "mistral", {"sliding_window": 128}),
        ("fewest_tokens", "qwen3", {"head_dim": 32}),
        ("mutant_plus", "gpt2", {}),
        ("portable", "qwen2", {"tie_word_embeddings": True}),
        ("portable", "llama", {"rope_parameters": LLAMA_3}),
    ],
)
def test_llama_cpp_generates_what_transformers_does(trained, tmp_path, name, kind, more):
    ours, network = trained[name], tiny(kind, **more)
    LanguageModel(network, ours, "tiny").export(path := tmp_path / "tiny.gguf")
    assert generated(path) == spelled(ours, greedy(network, ours))
    [context] = (f.contents() for n, f in gguf.GGUFReader(path).fields.items() if "context" in n)
    assert context == more.get("sliding_window", 256)


def test_llama_cpp_stops_at_each_eos(trained, tmp_path):
    ours, network = trained["fewest_tokens"], tiny("llama")
    ids = greedy(network, ours)
    assert ids[-6] not in ids[-10:-6]
    network.generation_config.eos_token_id = [1498, 1500, 1501, ids[-6]]
    LanguageModel(network, ours, "tiny").export(tmp_path / "a.gguf")
    assert generated(tmp_path / "a.gguf") == spelled(ours, ids[:-6])
    network.generation_config.eos_token_id = list(range(1490, 1497))
    with pytest.raises(mn.InputError, match="more than the 6 tokens"):
        LanguageModel(network, ours, "tiny").export(tmp_path / "b.gguf")


def test_a_model_that_only_looks_like_llama_is_not_written_as_one(trained, tmp_path):
    model = LanguageModel(tiny("llama", hidden_act="gelu"), trained["fewest_tokens"], "tiny")
    with pytest.raises(mn.InputError, match="only the usual llama"):
        model.export(tmp_path / "a.gguf", converter="never-run.py")
    model = LanguageModel(tiny("granite"), trained["fewest_tokens"], "tiny")
    with pytest.raises(mn.InputError, match=r"convert_hf_to_gguf\.py as converter="):
        model.export(tmp_path / "a.gguf")
    (tmp_path / "broken.py").write_text("raise SystemExit('no such model')")
    with pytest.raises(mn.InputError, match=r"broken\.py could not .*no such model"):
        model.export(tmp_path / "a.gguf", converter=tmp_path / "broken.py")
    assert [path.name for path in tmp_path.glob("*.*")] == ["broken.py"]


def test_the_converter_writes_any_other_model(trained, tmp_path, converter):
    ours, network = trained["fewest_tokens"], tiny("gemma", head_dim=16)
    LanguageModel(network, ours, "tiny").save(tmp_path / "model")
    command = ["export", tmp_path / "model", tmp_path / "a.gguf", "--converter", converter]
    assert main(list(map(str, command))) == 0
    assert generated(tmp_path / "a.gguf") == spelled(ours, greedy(network, ours))


def test_a_file_that_generates_other_text_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("mutant_nb.lm.weights._computes", lambda *_: True)
    model = LanguageModel(tiny("llama", hidden_act="tanh"), trained["fewest_tokens"], "tiny")
    with pytest.raises(mn.InputError, match=r"llama\.cpp writes other text"):
        model.export(tmp_path / "a.gguf")
    assert not list(tmp_path.iterdir())


def test_our_vocabulary_goes_into_a_quantised_file(trained, tmp_path):
    ours, small = mn.load(trained["fewest_tokens"], name="ours"), tmp_path / "small.gguf"
    network = tiny("llama", eos_token_id=[1498, 1502])
    LanguageModel(network, ours, "tiny").export(tmp_path / "a.gguf")
    quantise = [program("llama-quantize"), tmp_path / "a.gguf", small, "q8_0"]
    subprocess.run(quantise, capture_output=True, check=True)
    ours.config["chat_template"] = "{{ 1 }}"
    ours.export(copy := tmp_path / "b.gguf", weights=small)
    assert generated(copy) == generated(small) != b""
    config = mn.load(copy).config
    assert (config["chat_template"], config["stop_tokens"]) == ("{{ 1 }}", ["<|unused 1502|>"])
    trained["fewest_tokens"].export(tmp_path / "e.gguf", weights=copy)  # it has no template
    assert mn.load(tmp_path / "e.gguf").config["chat_template"] == "{{ 1 }}"
    last = ours.segmenter.library.id_to_token(1497)
    other = ours.segmenter.library.to_str().replace(
        json.dumps([last], ensure_ascii=False)[:-1], '["qzx"'
    )
    with pytest.raises(mn.InputError, match="1 of its tokens are not"):
        mn.load(tokenizers.Tokenizer.from_str(other)).export(tmp_path / "c.gguf", weights=small)
    with pytest.raises(mn.InputError, match=r"trained with another.*replace_tokenizer"):
        trained["portable"].export(tmp_path / "c.gguf", weights=small)
    with pytest.raises(mn.InputError, match="never written over"):
        ours.export(small, weights=small, overwrite=True)
    ours.export(tmp_path / "c.gguf")
    with pytest.raises(mn.InputError, match="holds no whole model"):
        ours.export(tmp_path / "d.gguf", weights=tmp_path / "c.gguf")


def test_more_ids_than_rows_are_refused(trained, tmp_path):
    ours, message = trained["portable"], r"1,500 ids.*only 1,49\d.*resize_token_embeddings\(1500\)"
    tiny("llama", vocab_size=1496, bos_token_id=0, eos_token_id=0).save_pretrained(tmp_path)
    ours.save(tmp_path)
    with pytest.raises(mn.InputError, match=message):
        mn.lm.load_model(tmp_path)
    # A control token with no role needs no row, except in llama.cpp.
    spare = mn.load(ours, name="spare")
    del spare.config["bos_token"]
    model = LanguageModel(tiny("llama", vocab_size=1499, bos_token_id=None), spare, "tiny")
    with pytest.raises(mn.InputError, match=message):
        model.export(tmp_path / "a.gguf")


def test_the_converter_does_not_take_a_widened_regex_for_its_bases(outside, tmp_path, converter):
    base = outside("HuggingFaceTB/SmolLM2-135M-Instruct")
    folders = [tmp_path / "widened", tmp_path / "default"]
    for folder, join in zip(folders, (True, None), strict=True):
        mn.extend(base, {"hi": ["किताबें और नावें"] * 5}, 4, join_marks=join).save(folder)
    ask = """import os, runpy, sys, transformers as t
sys.path.append(os.path.dirname(sys.argv[1]))
known = runpy.run_path(sys.argv[1])["ModelBase"].__subclasses__()[0].get_vocab_base_pre
for folder in sys.argv[2:]:
    try: print(known(None, t.AutoTokenizer.from_pretrained(folder)))
    except NotImplementedError: print("refused")"""
    said = subprocess.run([sys.executable, "-c", ask, converter, *folders], capture_output=True)
    assert re.findall(rb"\w+", said.stdout) == [b"refused", b"smollm"]


@pytest.mark.filterwarnings("ignore:.* tokens asked for")
def test_from_shards_through_trl_to_a_chat_with_llama_server(tmp_path):
    program("llama-server")
    if not importlib.util.find_spec("trl"):
        pytest.skip("trl is not installed")
    script = runpy.run_path(str(Path(__file__).parents[1] / "reports/benchmarks/chat.py"))
    lines = mn.read_corpus().texts("hi")
    train, test = (mn.read_corpus({"hi": part}) for part in (lines.head(3000), lines.tail(4)))
    script["make_model"](train, tmp_path, 500, 64, (3, 120), with_tool=False)
    found = script["try_model"](test, tmp_path)
    assert found["chats"] == found["same_prompt"] == found["same_history"] == 4
    # The fourth chat offers a tool, which this model was not taught.
    assert min(found[key] for key in ("stopped", "same_tokens", "same_reply", "right")) == 3
