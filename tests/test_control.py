"""Control tokens, roles and chat templates: made here, and kept on the way through."""

import json
import os
import re
import subprocess
import sys
import warnings
from itertools import compress

import pytest
import tokenizers
import torch
import transformers
from hypothesis import given
from samples import TRICKY_TEXT, byte_tokenizer, saved_model
from twins import split

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.tokenizer.baselines import HUB_BASELINES
from mutant_nb.tokenizer.patterns import PORTABLE, make_rule

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROLES = {"bos": "<s>", "eos": "<|im_end|>", "pad": "<pad>", "other": ["<|im_start|>"]}
CHAT = [{"role": "user", "content": "What is the capital of India?"}]
TEXT = {"en": ["the user and the assistant rowed 1234567 boats in 1947."] * 3}

pytestmark = pytest.mark.filterwarnings("ignore:.* tokens asked for")


def chat_ids(folder):
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    return auto.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["mutant", "unigram_lm"])
def test_a_chat_has_its_control_ids(small_text, tmp_path, algorithm):
    settings = {"special_tokens": ROLES, "chat_template": "chatml", "reserved": 2}
    ours = mn.train(small_text, algorithm, 600, multiple_of=128, **settings)
    names = ["<s>", "<|im_end|>", "<pad>", "<|im_start|>", "<|reserved_0|>", "<|reserved_1|>"]
    assert ours.special_tokens == dict(zip(names, range(634, 640), strict=True))
    ours.save(tmp_path / "a")
    mn.load(tmp_path / "a").save(tmp_path / "b")
    asked, ending = ours.encode(f"user\n{CHAT[0]['content']}"), ours.encode("\n")
    assert chat_ids(tmp_path / "b") == [637, *asked, 635, *ending, 637, *ours.encode("assistant\n")]
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path / "b")
    assert (auto.bos_token_id, auto.eos_token_id, auto.pad_token_id, len(auto)) == (
        634,
        635,
        636,
        640,
    )
    assert auto("hi" + auto.eos_token)["input_ids"] == [*ours.encode("hi"), 635]
    assert ours.encode("<s>hi<pad>", allowed_special={"<s>"}) == [634, *ours.encode("hi<pad>")]
    assert max(ours.encode("".join(names))) < 634
    mn.save_recipe(ours, tmp_path / "r.toml")
    again = mn.train(small_text, recipe=tmp_path / "r.toml")
    assert (again.fingerprint, again.config) == (ours.fingerprint, ours.config)


def test_a_vocabulary_that_falls_short_is_filled_up_to_the_multiple():
    ours = mn.train({"en": ["ab"] * 2}, "mutant", 500, multiple_of=64, chat_template="ChatML")
    assert ours.vocab_size == 320 and ours.config["eos_token"] == "<|im_end|>"
    assert ours.special_tokens["<|reserved_59|>"] == 319  # after 256 bytes, `ab` and ChatML's three


@pytest.mark.slow
def test_the_command_takes_roles_and_a_template_file(tmp_path):
    (tmp_path / "en.txt").write_text("ab ab")
    (tmp_path / "t.jinja").write_text("{{ bos_token }}{{ messages[0].content[:1] }}")
    flags = f"--role bos <b> --special-token <x> --chat-template {tmp_path}/t.jinja"
    flags += " --algorithm mutant --vocab-size 258"
    assert main(["train", f"{tmp_path}/en.txt", "--out", f"{tmp_path}/o", *flags.split()]) == 0
    assert chat_ids(tmp_path / "o") == [256, ord("W") - ord("!")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"special_tokens": {"eso": "<e>"}}, "Unknown role 'eso'"),
        ({"special_tokens": {"eos": ["<a>", "<b>"]}}, "takes one token"),
        ({"chat_template": "chatlm"}, "Did you mean 'chatml'"),
        ({"chat_template": "{% for m in messages %}"}, "not valid Jinja"),
        ({"reserved": -1}, "reserved must be"),
        ({"multiple_of": 0}, "multiple_of must be"),
        ({"portable": "yes"}, "True or False"),
        ({"portable": True, "normalizer": "nfc"}, "has no normalizer"),
        ({"pretokenizer": "lama4"}, "Did you mean 'llama4'"),
        ({"pretokenizer": r"\w+|\s"}, "put 'regex:' before it"),
        ({"pretokenizer": "regex:(a"}, "does not compile"),
        ({"pretokenizer": r"regex:\w*"}, "matches empty text"),
        ({"pretokenizer": r"regex:\d{1,3}+|\D"}, "means something else"),
    ],
)
def test_wrong_settings_stop_before_any_work(settings, message):
    with pytest.raises(mn.InputError, match=message):
        mn.train("missing", **settings)


@pytest.mark.parametrize("given", [r"regex:( ?[a-z]+)", re.compile(r" ?[a-z]+")])
def test_a_regex_of_ones_own(given):
    words = mn.train(TEXT, "bpe_frequency", 400, pretokenizer=given)
    assert words.tokens("the user 1234567 boats") == [b"the", b" user", b" 1234567", b" boats"]
    joined = mn.train(
        {"en": ["a b. c d"] * 2}, "mutant", 300, pretokenizer=r"regex: ?\S+", transition=0.87
    )
    assert joined.tokens("a b. c d") == [b"a", b" b.", b" c d"]


@pytest.mark.parametrize("name", ["llama4", "indic", "words", "gpt2", "whitespace", "space_prefix"])
def test_single_digits(name):
    ours = mn.train(TEXT, "mutant", 400, pretokenizer=name, single_digits=True)
    tokens = ours.tokens(TEXT["en"][0])
    assert b"".join(tokens).decode() == TEXT["en"][0] and len(tokens) < 25
    assert [t.decode() for t in tokens if re.search(rb"\d", t)] == list("12345671947")


@given(TRICKY_TEXT)
def test_the_portable_split_is_the_two_steps_of_llama_cpp(text):
    text = f"{text}1234567{text}12"
    runs = split(r"\p{N}+", text)
    steps = [p for run in runs for p in re.split(r"(?=(?:[0-9]{3})+(?![0-9]))", run) if p]
    assert split(PORTABLE, text) == steps
    assert split(make_rule("llama4", "thousands").pattern, "a1234567") == ["a", "1", "234", "567"]


@pytest.fixture(scope="module")
def smol(outside, tmp_path_factory):
    outside(SMOL).save(folder := tmp_path_factory.mktemp("smol"))
    return folder


@pytest.mark.slow
def test_smollm2_keeps_its_chat_through_load_save_and_merge(smol, outside, tmp_path):
    mn.merge([SMOL, smol]).save(tmp_path)
    assert chat_ids(smol) == chat_ids(tmp_path) == chat_ids(SMOL)
    assert mn.load(tmp_path).vocabulary.equals(outside(SMOL).vocabulary)
    theirs, ours = map(transformers.AutoTokenizer.from_pretrained, (SMOL, tmp_path))
    for role in ("bos", "eos", "pad", "unk"):
        assert getattr(ours, f"{role}_token_id") == getattr(theirs, f"{role}_token_id")


def with_control(*merges):
    library = byte_tokenizer("t", *merges).segmenter.library
    library.add_special_tokens(["<b>", "<e>", "<p>"])
    library.add_tokens(["<tool>"])
    start = ("<b>", library.token_to_id("<b>"))
    library.post_processor = tokenizers.processors.TemplateProcessing("<b> $A", None, [start])
    roles = {"bos_token": "<b>", "eos_token": "<e>", "pad_token": "<p>"}
    template = "{{ bos_token }}<tool>{{ eos_token }}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=library, chat_template=template, **roles
    )


@pytest.mark.slow
def test_merge_keeps_the_firsts_ids_and_says_whose_move(tmp_path):
    with pytest.warns(mn.Notice, match="renumbers 6 of"):  # two merges, four added tokens
        merged = mn.merge([with_control(("a", "b")), with_control(("c", "d"), ("e", "f"))])
    merged.save(tmp_path)
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert auto("abcdef<tool>")["input_ids"] == [257, 256, 261, 262, 260]
    assert chat_ids(tmp_path) == [257, 260, 258]


@pytest.mark.slow
def test_a_model_keeps_its_control_tokens_under_a_new_tokenizer(trained, tmp_path):
    saved_model(tmp_path / "old", "llama", tied=True)
    with_control().save_pretrained(tmp_path / "old")
    old = mn.lm.load_model(tmp_path / "old")
    old.network.generation_config.eos_token_id = [256, 257]
    old.network.config.rope_parameters["rope_theta"] = 123.0
    moved = mn.lm.replace_tokenizer(old, trained["mutant"])
    moved.save(folder := tmp_path / "new")
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    assert chat_ids(folder) == [1500, 1503, 1501] and auto("")["input_ids"] == [1500]
    assert auto.pad_token_id == 1502 and moved.network.generation_config.eos_token_id == [
        1500,
        1501,
    ]
    before, after = (m.network.get_input_embeddings().weight for m in (old, moved))
    assert torch.equal(after[1500:], before[256:260])
    if not (site := os.environ.get("TRANSFORMERS_4_PATH")):
        pytest.skip("set TRANSFORMERS_4_PATH to a folder that holds transformers 4")
    program = """import json, sys, transformers as t
ids = t.AutoTokenizer.from_pretrained(sys.argv[1])("नाव<e>")["input_ids"]
print(json.dumps([t.__version__[0], ids, t.AutoConfig.from_pretrained(sys.argv[1]).rope_theta]))"""
    environment = os.environ | {"PYTHONPATH": site, "USE_TORCH": "0"}
    found = subprocess.check_output([sys.executable, "-c", program, folder], env=environment)
    assert json.loads(found) == ["4", [1500, *moved.tokenizer.encode("नाव"), 1501], 123]


@pytest.mark.slow
def test_a_qwen2_model_comes_back_with_its_new_tokenizer(trained, small_text, tmp_path):
    moved = mn.lm.replace_tokenizer(saved_model(tmp_path / "old", "qwen2", True), trained["mutant"])
    moved.save(tmp_path / "new")
    texts = small_text.texts("hi").to_list()
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path / "new")
    assert auto(texts)["input_ids"] == trained["mutant"].encode_batch(texts).to_list()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fewest_tokens", "portable"])
@pytest.mark.parametrize("trust", [None, True])
def test_no_config_beside_it_changes_the_ids(trained, tmp_path, monkeypatch, name, trust):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "c"))
    monkeypatch.syspath_prepend(tmp_path / "c")
    ours, text = trained[name], "नदी बहती है, and 12345  more"
    ours.save(tmp_path / "0")
    for number in range(2):  # the second is a copy, as in a trainer's checkpoint
        transformers.Qwen2Config().save_pretrained(folder := tmp_path / str(number))
        auto = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
        assert (auto(text)["input_ids"], len(auto)) == (ours.encode(text), 1500)
        auto.save_pretrained(tmp_path / str(number + 1))


@pytest.fixture(scope="module")
def chatml(small_text, tmp_path_factory):
    ours = mn.train(small_text, vocab_size=900, chat_template="chatml")
    ours.save(folder := tmp_path_factory.mktemp("chatml"))
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.slow
def test_chatml_lays_out_tools_and_marks_what_the_assistant_writes(chatml):
    calls = [
        {"type": "function", "function": {"name": "rain", "arguments": {"in": "पुणे"}}},
        {"name": "time", "arguments": '{"in": 1}'},
    ]
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Rain"}, {"text": " now?"}]},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "content": {"mm": 0}},
        {"role": "assistant", "content": "नहीं।", "tool_calls": None},
    ]
    called = (
        '<tool_call>\n{"name": "rain", "arguments": {"in": "पुणे"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "time", "arguments": {"in": 1}}\n</tool_call><|im_end|>'
    )
    found = chatml.apply_chat_template(turns, [{"name": "rain"}], return_assistant_tokens_mask=True)
    system, _, rest = chatml.decode(found["input_ids"]).partition("<|im_end|>\n")
    assert system.startswith("<|im_start|>system\nBe brief.\n\n") and '{"name": "rain"}' in system
    assert rest == (
        f"<|im_start|>user\nRain\n now?<|im_end|>\n<|im_start|>assistant\n{called}\n"
        '<|im_start|>tool\n{"mm": 0}<|im_end|>\n<|im_start|>assistant\nनहीं।<|im_end|>\n'
    )
    own = compress(found["input_ids"], found["assistant_masks"])
    assert chatml.decode(list(own)) == f"{called}नहीं।<|im_end|>"
    with pytest.raises(Exception, match="takes only text"):
        chatml.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])
    with pytest.raises(Exception, match="neither content nor tool_calls"):
        chatml.apply_chat_template([{"role": "assistant", "text": "yes"}])


@pytest.mark.slow
def test_chatml_pads_with_a_token_of_its_own_and_numbers_words(chatml):
    short, _ = chatml(["a", "a b"], padding=True)["input_ids"]
    assert chatml.decode(short).startswith("a<|pad|>") and chatml.eos_token == "<|im_end|>"
    words = ["नदी", " बहती", " है,", " and", " it's", " 1947."]
    found = chatml("".join(words))
    for number, word in enumerate(words):
        own = compress(found["input_ids"], [at == number for at in found.word_ids()])
        assert chatml.decode(list(own)) == word


def test_an_old_chatml_recipe_gets_no_further_token(tmp_path):
    (tmp_path / "r.toml").write_text('format_version = 2\nchat_template = "chatml"')
    old = mn.train(TEXT, recipe=tmp_path / "r.toml", vocab_size=260)
    assert old.special_tokens == {"<|im_start|>": 258, "<|im_end|>": 259}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "mbert"])
def test_roles_that_a_class_implies_are_written_out(outside, tmp_path, name):
    outside(name).save(tmp_path)
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (tmp_path, HUB_BASELINES[name]))
    assert ours.special_tokens_map == theirs.special_tokens_map


def test_merge_keeps_our_control_tokens_last_as_the_first_release_did():
    parts = [
        mn.train({"en": [t] * 2}, "bpe_frequency", 258, special_tokens=["<s>"])
        for t in ("ab", "cd")
    ]
    with pytest.warns(mn.Notice, match="renumbers 1 control"):
        assert mn.merge(parts).encode("ab<s>cd", "all") == [256, 258, 257]


@pytest.mark.slow
def test_a_replaced_tokenizers_other_templates_go_with_it(tmp_path):
    live = with_control()
    live.chat_template = {"default": "{{ 1 }}", "tool_use": "{{ 2 }}"}
    live.save_pretrained(tmp_path)
    byte_tokenizer().save(tmp_path, overwrite=True)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template is None


@pytest.mark.slow
def test_a_new_tokenizers_roles_give_way_aloud_and_a_model_is_no_vocabulary(tmp_path):
    chat = mn.train(TEXT, "mutant", 300, chat_template="chatml", portable=True)
    with pytest.warns(mn.Notice, match="keeps the eos_token that it was trained with"):
        moved = mn.lm.replace_tokenizer(saved_model(tmp_path / "old", "gpt2", True), chat)
    with warnings.catch_warnings(action="ignore"):  # llama.cpp need not be installed
        moved.export(tmp_path / "a.gguf")
    with pytest.raises(mn.InputError, match="overwrite=True"):
        chat.export(tmp_path / "a.gguf")
