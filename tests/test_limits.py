"""The limits of docs/reference/limits.md, and that nothing stored is ever run."""

import base64
import bz2
import csv
import gzip
import json
import lzma
import pickle
import random
import shutil
import tracemalloc
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_formats import STORED
from test_reading import write
from xopen import zstd

import mutant_nb as mn
from mutant_nb.corpus import read as reader
from mutant_nb.runtime import delimited
from mutant_nb.runtime import text as limits
from mutant_nb.runtime.text import open_bytes
from mutant_nb.tokenizer.formats import config as loading
from mutant_nb.training.recipe import read_recipe

KEPT = []  # a pool must outlive its buffers
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.slow
def test_a_bomb_is_refused_long_before_it_is_unpacked(tmp_path):
    path = write(tmp_path, "en.txt.zst", zstd.compress(b"a" * 10**7) * 1000)  # 10 GB
    tracemalloc.start()
    try:
        for read in (mn.read_corpus, mn.read_morphology, mn.load):
            with pytest.raises(mn.InputError, match=r"en.txt.zst: expands beyond.*250 times"):
                read(path)
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_the_limit_is_on_the_ratio_and_not_on_the_size(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    words = random.Random(0).choices(["नाव", "नदी", "boat", "river", "\n"], k=30_000)
    text = " ".join(words).encode()
    with open_bytes(write(tmp_path, "real", compress(text) * 3)) as stream:
        assert stream.read() == text * 3
    with pytest.raises(mn.InputError, match="expands beyond"):
        mn.read_corpus(write(tmp_path, "bomb", compress(b"a" * 10**6)), skip_bad_lines=True)


def test_what_precedes_the_damage_is_kept(tmp_path):
    lines = [f"line {n}" for n in range(40_000)]
    path = write(tmp_path, "en.gz", gzip.compress("\n".join([*lines, "cut"]).encode())[:-8])
    with pytest.warns(mn.Notice, match="skipped 1 bad line"):
        assert mn.read_corpus(path, skip_bad_lines=True).texts("en").to_list() == lines


@pytest.mark.parametrize(("name", "row"), [("en.csv.gz", b"a\n"), ("en.txt.gz", b"\n")])
def test_tiny_rows_count_as_expansion(tmp_path, monkeypatch, name, row):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1_000_000)
    with pytest.raises(mn.InputError, match="expands beyond"):
        mn.read_corpus(write(tmp_path, name, gzip.compress(b"text\n" + row * 200_000)))


@pytest.mark.parametrize("row", ['1,"open\n', 'x",y,"z\n', '1,"a" b\n'])
def test_broken_quotes_cost_each_line_three_looks_at_most(tmp_path, monkeypatch, row):
    looks, read = [], csv.reader

    def counted(lines, **dialect):
        return read((looks.append(1) or line for line in lines), **dialect)

    monkeypatch.setattr(csv, "reader", counted)
    path = write(tmp_path, "en.csv", "id,text\n" + row * 3000 + "2,whole\n")
    with pytest.raises(mn.InputError, match="line 2: a quotation mark"):
        mn.read_corpus(path)
    looks.clear()
    with pytest.warns(mn.Notice, match="skipped 3,000 bad lines"):
        assert mn.read_corpus(path, skip_bad_lines=True).texts("en").to_list() == ["whole"]
    assert len(looks) < 3.2 * 3000


@pytest.mark.parametrize(("text", "rows"), [("a", 3_000_000), ("a" * 100_000, 1000)], ids=range(2))
def test_a_parquet_bomb(tmp_path, monkeypatch, text, rows):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    table = pl.select(text=pl.repeat(text, rows))
    table.write_parquet(tmp_path / "a.parquet", row_group_size=rows)
    for read in (mn.read_corpus, mn.load_results):
        with pytest.raises(mn.InputError, match=r"a\.parquet.*expands beyond"):
            read(tmp_path / "a.parquet")


def test_rows_that_share_one_long_value_are_refused_before_they_are_spread(tmp_path):
    values = pa.DictionaryArray.from_arrays([0] * 1024, ["a" * 6_000_000])
    table = pa.table({"text": values})
    pq.write_table(table, tmp_path / "en.parquet", compression="zstd", store_schema=False)
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    try:
        with pytest.raises(mn.InputError, match="expands beyond"):
            mn.read_corpus(tmp_path / "en.parquet")
    finally:
        pa.set_memory_pool(usual)
        KEPT.append(pool)
    assert 6e6 < pool.max_memory() < 300e6


def test_nesting_up_to_the_limit_is_read(tmp_path):
    line = f'{{"text": "{"[" * 200}", "meta": {nested(99)}}}\n'
    assert len(mn.read_corpus(write(tmp_path, "en.jsonl", line * 2))) == 2


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deeper_nesting_is_refused_everywhere(tmp_path, depth):
    shutil.copytree(STORED / "tokenizer", tmp_path / "t")
    deep = nested(depth)
    for name, content, read in [
        ("a.jsonl", f'{{"text": "a"}}\n{{"text": "b", "meta": {deep}}}', mn.read_corpus),
        ("a.json", f'{{"data": {deep}}}', mn.read_corpus),
        ("t/recipe.json", f'{{"format_version": 1, "a": {deep}}}', lambda p: mn.load(p.parent)),
        ("tekken.json", f'{{"default_num_special_tokens": {deep}}}', mn.load),
        ("patches.json", f'{{"entropy_patches": {deep}}}', mn.load),
        ("a.toml", f"mix = {deep}", read_recipe),
        ("b.toml", "mix" + ".a" * depth + " = 1", read_recipe),
    ]:
        with pytest.raises(mn.InputError, match=f"{Path(name).name}.*limit is 100 levels"):
            read(write(tmp_path, name, content))


@pytest.mark.slow
def test_a_huge_vocabulary_or_id_is_refused(tmp_path):
    stored = json.loads((STORED / "tokenizer" / "tokenizer.json").read_bytes())
    stored["model"]["vocab"]["far"] = 4_000_000_000
    for content, cause in [
        (json.dumps(stored), "4,000,000,001 ids, over the limit of 2,000,000"),
        (b"YQ== 0\n" * 2_000_001, "2,000,001 ids"),
        (base64.b64encode(b"a" * 1025) + b" 0\n", "a token has 1,025 bytes"),
    ]:
        with pytest.raises(mn.InputError, match=cause):
            mn.load(write(tmp_path, "model", content), pattern="gpt2")


def test_huge_files_and_documents_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MAX_TOKENIZER_BYTES", 1000)
    with pytest.raises(mn.InputError, match=r"tokenizer.json: over the limit"):
        mn.load(STORED / "tokenizer")
    with pytest.raises(mn.InputError, match="over the limit of 1 MB"):
        read_recipe(write(tmp_path, "r.toml", "#" * 1_000_001))
    monkeypatch.setattr(reader, "MAX_READ_DOCUMENT_BYTES", 5)
    files = {"a.txt": "कक", "a.csv": "text\nकक", "a.jsonl": '{"text": "कक"}\n' * 2}
    for name, content in files.items():
        with pytest.raises(mn.InputError, match=f"{name}: a document has 6 bytes"):
            mn.read_corpus(write(tmp_path, name, content))


def test_a_long_line_is_refused_before_it_is_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PART_BYTES", 5)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 5)
    with pytest.raises(mn.InputError, match="a row is over the limit"):
        mn.read_corpus(write(tmp_path, "en.csv", "text\n123456"))
    monkeypatch.setattr(limits, "MAX_READ_DOCUMENT_BYTES", 5)
    assert len(mn.read_corpus(write(tmp_path, "en.txt", "12345\r12345\n12345"))) == 3
    assert len(mn.read_corpus(write(tmp_path, "en.json", '["one", "two"]'))) == 2
    with pytest.raises(mn.InputError, match="line 2: over the limit"):
        mn.read_corpus(write(tmp_path, "en.txt", "12345\n123456"))


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_nothing_stored_is_ever_run(tmp_path):
    marker, folder = tmp_path / "ran", tmp_path / "t"
    pickled, code = pickle.dumps(Payload(marker)), f"open({str(marker)!r}, 'w').close()"
    for name in ("tokenizer.model", "tokenizer.json", "a.pkl", "r.parquet", "r.csv"):
        with pytest.raises(mn.InputError):
            (mn.load_results if name[0] == "r" else mn.load)(write(tmp_path, name, pickled))
    with pytest.raises(mn.InputError, match="Unknown algorithm"):
        read_recipe(write(tmp_path, "r.toml", f"algorithm = {json.dumps(code)}"))

    shutil.copytree(STORED / "tokenizer", folder)
    recipe = {"format_version": 1, "name": code, "settings": {"algorithm": "os.system"}}
    write(folder, "recipe.json", json.dumps(recipe | {"score_source": code}))
    write(folder, "tokenizer_config.json", '{"auto_map": {"AutoTokenizer": ["tokenizer.T", null]}}')
    write(folder, "tokenizer.py", code)
    write(folder, "__init__.py", code)
    results = mn.evaluate(folder, {"en": ["a boat"]}, metrics=["tokens"])
    for name in ("r.csv", "r.parquet"):
        mn.save_results(results, tmp_path / name, overwrite=True)
        assert mn.load_results(tmp_path / name)["tokenizer"].to_list() == [code]
    assert not marker.exists()

    pickle.loads(pickled)  # the bait is live
    assert marker.exists()
