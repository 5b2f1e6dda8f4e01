"""Files that the first release wrote. Never write them again: add a folder for a new format."""

import csv
import shutil
from pathlib import Path

import polars as pl
import pytest
import tokenizers

import mutant_nb as mn
from mutant_nb.runtime.files import digest

STORED = Path(__file__).parent / "fixtures" / "format-1"
NEWER = r"format version [23] is newer.*Upgrade mutant-nb"


def test_a_stored_tokenizer_opens_whole(tmp_path):
    tokenizer = mn.load(STORED / "tokenizer")
    stock = tokenizers.Tokenizer.from_file(str(STORED / "tokenizer" / "tokenizer.json"))
    text = "the red boat, नीली नाव"
    assert (tokenizer.name, tokenizer.vocab_size) == ("boats", 300)
    assert tokenizer.encode(text) == stock.encode(text).ids
    assert tokenizer.decode(tokenizer.encode(text)) == text
    tokenizer.save(tmp_path)
    again = mn.load(tmp_path)
    assert (again.recipe, again.fingerprint) == (tokenizer.recipe, tokenizer.fingerprint)
    # The first release's fingerprint was the hash of this file, and results are signed with it.
    assert again.fingerprint == digest((STORED / "tokenizer" / "tokenizer.json").read_bytes())
    [(special, index)] = again.special_tokens.items()
    mended = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert index == stock.token_to_id(special) and index not in stock.encode(special).ids
    assert mended.encode(text + special).ids == [*stock.encode(text).ids, index]


def test_a_stored_recipe_makes_the_stored_tokenizer():
    again = mn.train(STORED / "text.json", recipe=STORED / "recipe.toml")
    stored = mn.load(STORED / "tokenizer")
    assert (again.name, again.fingerprint) == ("boats", stored.fingerprint)
    assert again.recipe["settings"] == stored.recipe["settings"]


@pytest.mark.parametrize("name", ["results.csv", "results.parquet"])
def test_stored_results_open_whole(name):
    with (STORED / "results.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = (row[:-1] for row in csv.reader(file))
    results = mn.load_results(STORED / name)
    assert results.columns == header
    assert results.rows() == [
        (*r[:4], *map(float, r[4:7]), 2, False, None, None, None, r[12]) for r in rows
    ]


def test_a_newer_tokenizer_is_refused(tmp_path):
    shutil.copytree(STORED / "tokenizer", tmp_path / "a")
    (tmp_path / "a" / "recipe.json").write_text('{"format_version": 3, "settings": []}')
    (tmp_path / "patches.json").write_text('{"entropy_patches": 2}')
    for folder in (tmp_path / "a", tmp_path):
        with pytest.raises(mn.InputError, match=NEWER):
            mn.load(folder)


def test_a_newer_recipe_is_refused(tmp_path):
    (tmp_path / "recipe.toml").write_text("format_version = 3\nnew_setting = 1")
    with pytest.raises(mn.InputError, match=NEWER):
        mn.train(STORED / "text.json", recipe=tmp_path / "recipe.toml")


def test_newer_results_are_refused_whatever_their_columns(tmp_path):
    newer = pl.read_parquet(STORED / "results.parquet").with_columns(format_version=2).drop("low")
    newer.write_csv(tmp_path / "r.csv")
    newer.write_parquet(tmp_path / "r.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(mn.InputError, match=NEWER):
            mn.load_results(path)
