"""Shards for pretraining, read with NumPy alone."""

import json
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kills import visible
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.corpus import corpus
from mutant_nb.corpus.datasets import hold_out
from mutant_nb.tokenizer import shards

TEXT = {
    "eng_Latn": [f"boat {number}" for number in range(300)],
    "hin_Deva": [f"नाव {number}" for number in range(210)],
}
ROWS = [(code, line) for code, lines in TEXT.items() for line in lines]
SMALL = {"algorithm": "bpe_frequency", "vocab_size": 260, "special_tokens": ["</s>"]}


@pytest.fixture(scope="module")
def small():
    return mn.train(TEXT, **SMALL)


def documents(folder, tokenizer, split="shards"):
    """With NumPy alone, as the manual says."""
    index = json.loads((folder / "index.json").read_bytes())
    assert index["complete"]
    for shard in index[split]:
        names = ("tokens", "offsets", "languages")
        tokens, offsets, languages = (np.load(folder / shard[name]) for name in names)
        for language, ids in zip(languages, np.split(tokens, offsets[1:-1]), strict=True):
            assert ids[-1] == index["eos_id"] and index["eos_id"] not in ids[:-1]
            yield index["languages"][language], tokenizer.decode(ids[:-1])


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


@pytest.mark.slow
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
    assert sorted(documents(whole, ours)) == sorted(small_text.to_polars().rows())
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
    assert len(list(cut.glob("*.npy"))) == 3 and len(list(documents(cut, ours))) == 1


@pytest.mark.slow
def test_shards_need_an_end_token_and_spare_a_strangers_index(outside, tmp_path):
    with pytest.raises(mn.InputError, match="no token to end a document"):
        mn.tokenize(byte_tokenizer(), {"en": ["a"]}, tmp_path)
    (tmp_path / "index.json").write_text("{}")
    with pytest.raises(mn.InputError, match=r"index\.json.*overwrite=True"):
        mn.tokenize(outside("mutant-indic"), {"en": ["a"]}, tmp_path)
    mn.tokenize(outside("mutant-indic"), {"en": ["a"]}, tmp_path, overwrite=True)
    tokens = np.load(tmp_path / "tokens-00000.npy")
    assert tokens.dtype == np.uint32 and tokens.tolist() == [ord("a") - ord("!"), 199_998]


def test_languages_are_mixed_in_the_order_of_a_seed(small, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1500)
    orders = []
    for number, seed in enumerate((0, 0, 1)):
        table = mn.tokenize(small, TEXT, out := tmp_path / str(number), seed=seed)
        orders.append(list(documents(out, small)))
        assert sorted(orders[-1]) == sorted(ROWS) and table.height == 4
        for name in table["languages"]:  # 41% is Hindi, and neighbours differ 48% of the time
            hindi = np.load(out / name)
            assert 0.25 < hindi.mean() < 0.6 and np.mean(hindi[1:] != hindi[:-1]) > 0.3
    assert orders[0] == orders[1] != orders[2]


def test_validation_has_its_share_of_each_language_under_any_seed(small, tmp_path):
    found = []
    for seed in (0, 1):
        table = mn.tokenize(small, TEXT, out := tmp_path / str(seed), validation=0.05, seed=seed)
        assert table.select("split", "documents").rows() == [("train", 484), ("validation", 26)]
        found.append(sorted(documents(out, small, "validation")))
    assert found[0] == found[1]
    assert Counter(code for code, _ in found[0]) == {"eng_Latn": 15, "hin_Deva": 11}


@settings(max_examples=15)
@given(st.lists(st.sampled_from("abcdefg"), max_size=20), st.floats(0.001, 0.99))
def test_no_copy_of_a_validation_document_is_trained_on(small, tmp_path_factory, lines, share):
    lines, out = [*lines, "a", "b"], tmp_path_factory.mktemp("shards")
    mn.tokenize(small, {"en": lines}, out, validation=share)
    train, held = ([t for _, t in documents(out, small, key)] for key in ("shards", "validation"))
    assert train and held and not set(train) & set(held)
    assert sorted(train + held) == sorted(lines)


@pytest.mark.parametrize("way", ["setting", "function", "command"])
def test_what_training_held_out_stays_out(way, tmp_path):
    train, held = hold_out(TEXT, list(TEXT))  # under 200 documents of Hindi are left
    (data := tmp_path / "data" / "train").mkdir(parents=True)
    for code, lines in TEXT.items():
        (data / f"{code}.txt").write_text("\n".join(lines), encoding="utf-8")
    if way == "command":
        flags = "--algorithm bpe_frequency --vocab-size 260 --special-token </s>".split()
        assert main(["train", str(data.parent), "--out", str(tmp_path / "ours"), *flags]) == 0
    else:
        text, split = (TEXT, list(TEXT)) if way == "setting" else (train, None)
        mn.train(text, hold_out=split, **SMALL).save(tmp_path / "ours")
    ours = mn.load(tmp_path / "ours")

    def written(text, **settings):
        mn.tokenize(ours, text, tmp_path / "out", overwrite=True, **settings)
        return sorted(documents(tmp_path / "out", ours))

    with pytest.warns(mn.Notice, match="A tenth of eng_Latn, hin_Deva was held out"):
        assert written(data) == sorted(train.to_polars().rows()) != sorted(ROWS)
    assert written(data, hold_out=[]) == sorted(ROWS)
    for side in (train, held):  # neither is split again
        assert written(side) == sorted(side.to_polars().rows())
    assert main(["tokenize", str(tmp_path / "ours"), str(data.parent), "--out", f"{data}2"]) == 0
    assert sorted(documents(data.with_name("train2"), ours)) == sorted(train.to_polars().rows())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A tenth of")
def test_held_out_passages_stay_out_after_pruning_and_among_more_text(tmp_path):
    long = [
        "\n".join(f"Line {n} of text {d}, {'word ' * 30}." for n in range(200)) for d in range(3)
    ]
    ours = mn.prune(mn.train({"en": long}, hold_out=["en"], **SMALL), TEXT, 259)
    mn.tokenize(ours, {"en": long + TEXT["eng_Latn"]}, tmp_path)
    written = "".join(text for _, text in documents(tmp_path, ours))
    held = hold_out({"en": long}, ["en"])[1].texts("en")
    assert len(held) > 3 and not any(passage in written for passage in held)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"validation": 1}, "share from 0 to below 1"),
        ({"validation": "0.1"}, "share from 0 to below 1"),
        ({"validation": 0.5}, "too few documents"),
        ({"hold_out": [3]}, "list of languages"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_refusals(small, tmp_path, given, message):
    with pytest.raises(mn.InputError, match=message):
        mn.tokenize(small, {"en": ["a boat"] * 2}, tmp_path, **given)
