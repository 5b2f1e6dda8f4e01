"""A saved tokenizer is lossless, and the same in every library that opens it."""

import json
import os
import random
import subprocess

import polars as pl
import pytest
import tokenizers
import transformers
from conftest import SPECIAL
from hypothesis import given, settings
from samples import ANY_TEXT, AWKWARD, PARTS

import mutant_nb as mn

pytestmark = pytest.mark.slow

RUN_IN_1_0 = """
import json, sys, tokenizers
assert tokenizers.__version__.startswith("1.")
folders, texts = json.load(sys.stdin)
found = []
for folder in folders:
    tokenizer = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json").compile()
    ids = [list(tokenizer.encode(text).ids) for text in texts]
    found.append([ids, [tokenizer.decode(row, skip_special_tokens=False) for row in ids]])
json.dump(found, sys.stdout)
"""


@pytest.fixture(scope="module")
def saved(trained, outside, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    everyone = trained | {"mutant-indic": outside("mutant-indic")}
    for name, tokenizer in everyone.items():
        tokenizer.save(root / name)
    return {root / name: tokenizer for name, tokenizer in everyone.items()}


@pytest.fixture(scope="module")
def texts(small_text):
    random.seed(0)
    tricky = ["".join(random.choices(PARTS, k=20)) for _ in range(500)]
    points = [*range(0xD800), *range(0xE000, 0x20000)]
    arbitrary = ["".join(map(chr, random.choices(points, k=8))) for _ in range(500)]
    return AWKWARD + tricky + arbitrary + small_text.to_polars()["text"].gather_every(4).to_list()


def normal_form(tokenizer, text):
    name = tokenizer.recipe["settings"]["normalizer"].upper()
    return text if name == "NONE" else getattr(tokenizers.normalizers, name)().normalize_str(text)


@settings(max_examples=300)
@given(ANY_TEXT)
def test_any_text_round_trips(saved, text):
    for tokenizer in saved.values():
        assert tokenizer.decode(tokenizer.encode(text)) == normal_form(tokenizer, text)
        assert b"".join(tokenizer.tokens(text)).decode() == normal_form(tokenizer, text)


def test_same_ids_in_stock_libraries(saved, texts):
    for folder, tokenizer in saved.items():
        ids = [tokenizer.encode(text, allowed_special="all") for text in texts]
        stock = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        auto = transformers.AutoTokenizer.from_pretrained(folder)
        assert [row.ids for row in stock.encode_batch(texts)] == ids
        assert auto(texts)["input_ids"] == ids
        assert auto.batch_decode(ids) == list(map(tokenizer.decode, ids))
        assert len(auto) == tokenizer.vocab_size
        assert auto.eos_token_id == stock.token_to_id("<|end_of_text|>")
        assert mn.load(folder).fingerprint == tokenizer.fingerprint


def test_same_ids_in_tokenizers_1_0(saved, texts):
    python = os.environ.get("TOKENIZERS_1_PYTHON")
    if not python:
        pytest.skip("set TOKENIZERS_1_PYTHON to a Python that has tokenizers 1.0")
    # The normalisers of 1.0 also know characters that Unicode added after those of 0.23.
    old, new = tokenizers.normalizers.NFKD().normalize_str, pl.Series(texts).str.normalize("NFKD")
    texts = [text for text, form in zip(texts, new, strict=True) if old(text) == form]
    job = json.dumps([list(map(str, saved)), texts])
    found = json.loads(subprocess.check_output([python, "-c", RUN_IN_1_0], input=job, text=True))
    for tokenizer, (ids, decoded) in zip(saved.values(), found, strict=True):
        for text, row, back in zip(texts, ids, decoded, strict=True):
            assert (row, back) == (tokenizer.encode(text, "all"), tokenizer.decode(row)), text


def test_special_tokens_have_ids_that_no_text_reaches(trained):
    for tokenizer in trained.values():
        special = range(tokenizer.vocab_size - len(SPECIAL), tokenizer.vocab_size)
        assert [tokenizer.decode([index]) for index in special] == SPECIAL
        assert not set(special) & set(tokenizer.encode(" ".join(SPECIAL * 2)))
        assert tokenizer.special_tokens == dict(zip(SPECIAL, special, strict=True))


def test_a_failed_save_leaves_the_old_folder_whole(trained, tmp_path, monkeypatch):
    trained["mutant"].save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write = type(tmp_path).write_bytes

    def fill_up(path, content):
        if b"tokenizer_class" in content:
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(type(tmp_path), "write_bytes", fill_up)
    with pytest.raises(OSError, match=r"No space.*tokenizer_config.json"):
        trained["unigram_lm"].save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_names_and_format_versions(trained, tmp_path):
    trained["mutant"].save(tmp_path / "a")
    mn.load(trained["mutant"], name="ours").save(tmp_path / "b")
    assert [mn.load(tmp_path / name).name for name in "ab"] == ["a", "ours"]
    assert mn.load(tmp_path / "a").recipe == trained["mutant"].recipe
    (tmp_path / "a" / "recipe.json").write_text('{"format_version": 99}')
    with pytest.raises(mn.InputError, match="Upgrade mutant-nb"):
        mn.load(tmp_path / "a")
