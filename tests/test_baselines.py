"""Named baselines give their makers' ids, whatever is cached and whatever folders there are."""

import base64
import json
import os
import subprocess
import sys
from importlib.resources import files
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import tokenizers
import transformers
from samples import AWKWARD, byte_tokenizer
from test_loading import RANKS, rank_file
from test_reading import write

import mutant_nb as mn
from mutant_nb.tokenizer import baselines
from mutant_nb.widgets.app import usual_rivals

TEXTS = [*AWKWARD, "Hello world", "[INST] <SPECIAL_20></s>", "<|begin_of_text|>a<|eot|><|eot_id|>"]
TAMIL = {"ta": ["அம்மா அப்பா"] * 5}


@pytest.fixture(scope="module")
def mistral():
    module = pytest.importorskip("mistral_common.tokens.tokenizers.tekken")
    return module.Tekkenizer.from_file(files("mistral_common") / "data" / "tekken_240911.json")


def roles(tokenizer, *names):
    return [tokenizer.special_tokens[tokenizer.config[f"{name}_token"]] for name in names]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3", "llama4"])
def test_llama_has_metas_ids_and_control_tokens(outside, name):
    meta = pytest.importorskip(f"llama_models.{name}.tokenizer").Tokenizer.get_instance()
    ours = outside(name)
    assert (ours.special_tokens, ours.vocab_size) == (meta.special_tokens, meta.n_words)
    assert roles(ours, "bos", "eos", "pad") == [meta.bos_id, meta.eos_id, meta.pad_id]
    assert list(map(ours.encode, TEXTS)) == [meta.encode(t, bos=False, eos=False) for t in TEXTS]
    ids = meta.encode(TEXTS[-1], bos=False, eos=False, allowed_special="all")
    assert ids[0] == meta.bos_id and ours.decode(ids) == TEXTS[-1]


@pytest.mark.slow
def test_tekken_has_mistrals_ids_and_control_tokens(outside, mistral):
    ours, expected = outside("tekken"), [mistral.encode(t, bos=False, eos=False) for t in TEXTS]
    assert ours.special_tokens == {mistral.id_to_piece(n): n for n in range(1000)}
    assert ours.vocab_size == mistral.n_words
    theirs = [mistral.bos_id, mistral.eos_id, mistral.pad_id, mistral.unk_id]
    assert roles(ours, "bos", "eos", "pad", "unk") == theirs
    assert list(map(ours.encode, TEXTS)) == expected
    counted = mn.tally(ours, {"en": TEXTS}).documents["tokens"].sum()
    assert counted == sum(map(len, expected))


@pytest.mark.slow
def test_shards_of_tekken_end_each_document_with_its_eos(outside, mistral, tmp_path):
    mn.tokenize(outside("tekken"), {"en": ["Hello world"]}, tmp_path)
    expected = mistral.encode("Hello world", bos=False, eos=True)
    assert expected in [np.load(path).tolist() for path in tmp_path.rglob("*.npy")]


def tekken_file(folder, **more):
    config = {"pattern": r"\S+|\s+", "default_vocab_size": 261, "default_num_special_tokens": 4}
    tokens = [*(bytes([byte]) for byte in range(256)), b"ab", b"unused"]
    ranks = [{"rank": n, "token_bytes": base64.b64encode(t).decode()} for n, t in enumerate(tokens)]
    return write(folder, "tekken.json", json.dumps({"config": config, "vocab": ranks, **more}))


@pytest.mark.slow
def test_any_tekken_file_puts_its_control_tokens_first(tmp_path):
    listed = [{"rank": n, "token_str": text} for n, text in enumerate(["<unk>", "<s>", "[X]"])]
    ours = mn.load(tekken_file(tmp_path / "a", special_tokens=listed))
    assert list(ours.special_tokens) == ["<unk>", "<s>", "[X]", "<SPECIAL_3>"]
    ours.save(tmp_path / "saved")
    ours.export(tmp_path / "a.tiktoken")
    for each in (ours, mn.load(tmp_path / "saved"), mn.load(tmp_path / "a.tiktoken")):
        assert each.encode("[X]ab", "all") == [2, 260]
        assert each.encode("[X]") == [4 + byte for byte in b"[X]"]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved").encode("<s>a") == [1, 101]

    added = {"added_tokens_decoder": {3: {"content": "<pad>", "special": True}}}
    write(tekken_file(tmp_path / "b").parent, "tokenizer_config.json", json.dumps(added))
    assert mn.load(tmp_path / "b").special_tokens == {"<unk>": 0, "<s>": 1, "</s>": 2, "<pad>": 3}
    with pytest.raises(mn.InputError, match="occurs twice"):
        mn.load(tekken_file(tmp_path / "c", special_tokens=[{"rank": 0, "token_str": "ab"}]))


def test_metas_file_has_the_control_tokens_that_are_stored_with_it(tmp_path, monkeypatch):
    path = rank_file(tmp_path / "meta", RANKS, "tokenizer.model")
    monkeypatch.setattr(baselines, "known_control_tokens", lambda _: ["<a>", "<b>"])
    assert mn.load(path, pattern="gpt2").special_tokens == {"<a>": 260, "<b>": 261}
    write(path.parent, "added_tokens.json", '{"<mine>": 260}')
    assert mn.load(path, pattern="gpt2").encode("<mine>") == [260]
    mn.train(TAMIL, "bpe_frequency", 260, portable=True).export(tmp_path / "bare.tiktoken")
    assert mn.load(tmp_path / "bare.tiktoken").special_tokens == {}


@pytest.mark.slow
def test_a_folder_of_tekkens_bare_ranks_keeps_its_ids_and_extends_as_before(outside, tmp_path):
    stored = json.loads(outside("tekken").segmenter.files()["tokenizer.json"])
    ranks = {token: n - 1000 for token, n in stored["model"]["vocab"].items() if n >= 1000}
    stored["model"]["vocab"], stored["added_tokens"] = ranks, []
    bare = mn.load(tokenizers.Tokenizer.from_str(json.dumps(stored)))
    # Both hashes are what the second release gave.
    assert bare.fingerprint == "1dd9843b3984ae54" and bare.encode("Hello") == [21177]
    with pytest.warns(mn.Notice, match="Mistral's own ids"):
        assert mn.extend(bare, TAMIL, 2).fingerprint == "526275a45a48d190"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on which every model has 256 tokens and 300 rows, and a cache with none of them."""
    served, commit = tmp_path / "served", "a" * 40
    byte_tokenizer().save(served)
    write(served, "config.json", '{"vocab_size": 300}')

    def download(repository, name, **_):
        cached = tmp_path / "cache" / f"models--{repository.replace('/', '--')}"
        write(cached, "refs/main", commit)
        if (served / name).exists():
            return write(cached, f"snapshots/{commit}/{name}", (served / name).read_bytes())
        write(cached, f".no_exist/{commit}/{name}", "")
        raise huggingface_hub.errors.RemoteEntryNotFoundError("no", response=Mock(headers={}))

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", network := Mock())
    return network


def test_a_hub_repository_with_only_a_bert_vocabulary(hub, tmp_path):
    for path in list((served := tmp_path / "served").iterdir()):
        path.unlink()
    write(served, "vocab.txt", "[UNK]\ncafe\nCafé\n##s\n")
    write(served, "tokenizer_config.json", '{"do_lower_case": false}')
    assert mn.load("some/bert").encode("Cafés") == [2, 3]
    hub.side_effect = ConnectionError
    assert mn.load("some/bert").encode("Cafés") == [2, 3]


@pytest.mark.slow
def test_an_extensions_ids_do_not_depend_on_what_is_cached(hub, tmp_path):
    def first_new_id(base="qwen3"):
        return mn.extend(base, TAMIL, 2).recipe["first_new_id"]

    assert first_new_id() == 300
    [config] = tmp_path.glob("cache/models--Qwen--Qwen3-0.6B/snapshots/*/config.json")
    config.unlink()
    hub.side_effect = ConnectionError
    mn.load("qwen3").save(tmp_path / "offline")
    for base in ("qwen3", tmp_path / "offline"):
        with pytest.raises(mn.InputError, match=r"without its model's config\.json"):
            first_new_id(base)
    hub.side_effect = None
    assert first_new_id() == 300
    hub.reset_mock()
    assert first_new_id() == 300 and not hub.called


def test_a_name_that_is_a_baseline_and_a_path_is_refused(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    byte_tokenizer("mine", ("a", "b")).save("qwen3")
    for use in (mn.load, lambda name: mn.evaluate([byte_tokenizer(), name], TAMIL)):
        with pytest.raises(mn.InputError, match=r"'baseline:qwen3' for .* '\./qwen3' for the path"):
            use("qwen3")
    found = [mn.load(source) for source in ("baseline:qwen3", "./qwen3", tmp_path / "qwen3")]
    assert [(t.name, t.vocab_size) for t in found] == [("qwen3", 256), *[("mine", 257)] * 2]
    with pytest.raises(mn.InputError, match=r"Unknown baseline 'qwen'\. Did you mean 'qwen3'"):
        mn.load("baseline:qwen")
    hub.side_effect = ConnectionError
    with pytest.warns(mn.Notice, match="Skipped gemma3"):
        mn.evaluate([byte_tokenizer(), "baseline:gemma3"], TAMIL)


@pytest.mark.slow
def test_the_playgrounds_rivals_are_not_the_users_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mutant-indic").mkdir()
    assert mn.load(usual_rivals()[0]).vocab_size == 200_000


@pytest.mark.slow
def test_a_saved_mbert_gives_token_types(outside, tmp_path):
    outside("mbert").save(tmp_path)
    pair = ("Hello world", "नमस्ते")
    opened = transformers.AutoTokenizer.from_pretrained
    expected = dict(opened(baselines.HUB_BASELINES["mbert"])(*pair))
    assert dict(opened(tmp_path)(*pair)) == expected and 1 in expected["token_type_ids"]
    if not (site := os.environ.get("TRANSFORMERS_4_PATH")):
        pytest.skip("set TRANSFORMERS_4_PATH to a folder that holds transformers 4")
    program = f"""import json, sys, transformers as t
found = t.AutoTokenizer.from_pretrained(sys.argv[1])(*{pair!a})
print(json.dumps([t.__version__[0], dict(found)]))"""
    environment = os.environ | {"PYTHONPATH": site, "USE_TORCH": "0"}
    found = subprocess.check_output([sys.executable, "-c", program, tmp_path], env=environment)
    assert json.loads(found) == ["4", expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "says", "gives"),
    [
        ("config.json", {}, True),
        ("config.json", {"model_type": "deberta-v2"}, True),
        ("config.json", {"model_type": "distilbert"}, False),
        ("config.json", {"model_type": "roberta"}, False),
        ("tokenizer_config.json", {"tokenizer_class": "ElectraTokenizerFast"}, True),
        ("tokenizer_config.json", {"tokenizer_class": "MPNetTokenizer"}, False),
    ],
)
def test_token_types_are_for_the_models_that_take_them(tmp_path, file, says, gives):
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1}))
    library.save(str(write(tmp_path, file, json.dumps(says)).with_name("tokenizer.json")))
    mn.load(tmp_path).save(tmp_path / "once")
    mn.load(tmp_path / "once").save(tmp_path / "twice")
    auto = transformers.AutoTokenizer.from_pretrained(tmp_path / "twice")
    assert ("token_type_ids" in auto("a", "a")) is gives


def test_half_a_download_is_no_tokenizer(hub, tmp_path):
    mn.load("qwen3")
    next(tmp_path.glob("cache/*/snapshots/*/tokenizer_config.json")).unlink()
    hub.side_effect = ConnectionError
    with pytest.raises(mn.InputError, match="cannot be reached"):
        mn.load("qwen3")


@pytest.mark.slow
def test_an_objects_name_is_not_its_path(tmp_path):
    byte_tokenizer().save(tmp_path / "mine")
    assert mn.load(transformers.AutoTokenizer.from_pretrained(tmp_path / "mine")).name == "mine"


@pytest.mark.slow
def test_a_reports_rivals_are_not_the_users_folders(tmp_path, monkeypatch):
    from mutant_nb.reports import build as request

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(request, "DEFAULT_RIVALS", ["mutant-indic"])
    byte_tokenizer().save("mutant-indic")
    [rival] = request.plan(request.Request(tmp_path / "out", languages=["ta"])).rivals
    assert (rival.name, rival.vocab_size) == ("mutant-indic", 200_000)


def test_stored_results_of_bare_ranks_still_have_a_cost():
    results = mn.evaluate(ours := byte_tokenizer(), TAMIL)
    signature = results["signature"].str.replace(ours.fingerprint, "0bafa3b033f01146")
    older = results[:, :13].with_columns(signature)  # the columns of format 1
    assert mn.cost(older, 64, 2)["vocab_size"].to_list() == [200_000]
