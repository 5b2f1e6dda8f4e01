"""Files that releases wrote. Never write them again: add a folder for a new format.

In `format-2`, `expected.json` has what that release gave for each tokenizer that it stored, and
`recipes.json` has short recipes, as a user would write them, with the fingerprint that it trained.
The text has words that occur once, digits, placeholders and characters that NFKC changes, and the
sizes reach those words. So a fingerprint changes if an old recipe gets a newer default.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tokenizers
from polars.testing import assert_frame_equal

import mutant_nb as mn
from mutant_nb.runtime.files import digest

STORED = Path(__file__).parent / "fixtures" / "format-1"
SECOND = STORED.with_name("format-2")
EXPECTED, RECIPES = (
    json.loads((SECOND / f"{n}.json").read_bytes()) for n in ("expected", "recipes")
)
TRAINED = ["chat", "curated", "patches", "plus", "portable-bpe", "portable-unigram"]
# The text cannot fill most of the sizes, and `morpheme_bpe` uses the small lexicon.
without_notices = pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
NEWER = r"format version [234] is newer.*Upgrade mutant-nb"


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
    assert again.recipe["settings"].items() >= stored.recipe["settings"].items()


@pytest.mark.parametrize("name", ["results.csv", "results.parquet"])
def test_stored_results_open_whole(name):
    with (STORED / "results.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = (row[:-1] for row in csv.reader(file))
    results = mn.load_results(STORED / name)
    assert results.columns[: len(header)] == header
    assert results[*header, "changed", "seen", "blocks"].rows() == [
        (*r[:4], *map(float, r[4:7]), 2, False, None, None, None, r[12], None, None, None)
        for r in rows
    ]


def test_a_users_column_in_an_older_table_is_not_taken_for_a_newer_one(tmp_path):
    older = pl.read_parquet(STORED / "results.parquet").with_columns(seen=pl.lit("yes"))
    older.write_parquet(tmp_path / "r.parquet")
    found = mn.load_results(tmp_path / "r.parquet")
    assert found["seen", "seen (yours)"].unique().rows() == [(None, "yes")]


def behaviour(tokenizer):
    text = EXPECTED["text"]
    names = ("name", "vocab_size", "fingerprint", "special_tokens")
    found = {name: getattr(tokenizer, name) for name in names}
    if not tokenizer.vocab_size:
        return found | {"lengths": list(map(len, tokenizer.tokens(text)))}
    ids, with_special = tokenizer.encode(text), tokenizer.encode(text, "all")
    return found | {"ids": ids, "ids_with_special": with_special, "decoded": tokenizer.decode(ids)}


@pytest.mark.parametrize("name", EXPECTED["tokenizers"])
@pytest.mark.slow
def test_a_stored_folder_or_export_gives_the_releases_ids(name, tmp_path):
    tokenizer = mn.load(SECOND / name)
    tokenizer.save(tmp_path)
    assert behaviour(tokenizer) == behaviour(mn.load(tmp_path)) == EXPECTED["tokenizers"][name]


@pytest.mark.parametrize("name", [*TRAINED, "pruned", "extended"])
def test_a_stored_folder_keeps_its_settings_and_roles(name, tmp_path):
    folder = shutil.copytree(stored := SECOND / "tokenizers" / name, tmp_path / name)
    mn.load(folder).save(folder, overwrite=True)
    settings = json.loads((stored / "recipe.json").read_bytes())["settings"]
    assert settings.items() <= mn.load(folder).recipe["settings"].items()
    for path in stored.glob("tokenizer_config.json"):
        then, now = (json.loads(file.read_bytes()) for file in (path, folder / path.name))
        assert then.items() <= now.items()


def test_a_stored_pruned_tokenizer_keeps_its_map_of_ids():
    whole, pruned = (mn.load(SECOND / "tokenizers" / name) for name in ("portable-bpe", "pruned"))
    old, new = whole.vocabulary["bytes"], pruned.vocabulary["bytes"]
    assert len(pruned.id_map) == 300
    assert all(old[before] == new[after] for before, after in pruned.id_map.items())


@without_notices
@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.slow
def test_a_saved_recipe_trains_the_releases_tokenizer(name):
    again = mn.train(SECOND / "text.json", recipe=SECOND / "recipes" / f"{name}.toml")
    assert behaviour(again) == EXPECTED["tokenizers"][f"tokenizers/{name}"]


@without_notices
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.slow
def test_a_short_recipe_keeps_the_defaults_of_its_release(name, tmp_path):
    (path := tmp_path / "recipe.toml").write_text(RECIPES[name]["toml"], encoding="utf-8")
    assert mn.train(SECOND / "text.json", recipe=path).fingerprint == RECIPES[name]["fingerprint"]


@without_notices
@pytest.mark.parametrize("name", ["format 1", *TRAINED])
@pytest.mark.slow
def test_a_recipe_saved_now_from_a_stored_folder_makes_it_again(name, tmp_path):
    if name == "format 1":
        text, folder = STORED / "text.json", STORED / "tokenizer"
        fingerprint = digest((folder / "tokenizer.json").read_bytes())
    else:
        text, folder = SECOND / "text.json", SECOND / "tokenizers" / name
        fingerprint = EXPECTED["tokenizers"][f"tokenizers/{name}"]["fingerprint"]
    mn.save_recipe(mn.load(folder), tmp_path / "recipe.toml")
    assert mn.train(text, recipe=tmp_path / "recipe.toml").fingerprint == fingerprint


@pytest.mark.parametrize("name", ["results.csv", "results.parquet"])
def test_the_second_releases_results_open_whole(name):
    expected = pl.read_parquet(SECOND / "results.parquet").drop("format_version")
    assert mn.load_results(SECOND / name).select(expected.columns).equals(expected)


def test_the_second_releases_report_opens_whole():
    def stored(pattern):
        return pl.concat(map(pl.read_parquet, sorted(folder.glob(pattern))), how="diagonal_relaxed")

    def assert_holds(found, expected):
        expected = expected.drop("format_version", strict=False)
        assert_frame_equal(found.select(expected.columns), expected, check_row_order=False)

    report = mn.reports.load_report(folder := SECOND / "report")
    assert report.tokenizers.rows() == [("mutant", 340, True), ("portable-bpe", 593, False)]
    assert report.settings("mutant")["normalizer"] == "nfkc" and report.audit("mutant")
    assert_holds(report.results, stored("results.parquet"))
    assert_holds(report.scores, stored("details/languages/*.parquet"))
    counts = report.counts()
    assert_holds(counts.documents, stored("details/tallies.parquet"))
    assert_holds(counts.tokens, stored("details/token_counts.parquet"))
    assert_holds(counts.boundaries, stored("details/boundaries.parquet"))
    assert_holds(counts.sources, stored("details/sources.parquet"))
    [run] = report.runs
    assert_holds(run.averages, stored("averages.parquet"))
    assert run.trained_on == ["eng_Latn", "hin_Deva"]


def test_stored_shards_have_todays_ids_and_are_not_written_over(tmp_path):
    folder, chat = (
        shutil.copytree(SECOND / "shards", tmp_path / "shards"),
        SECOND / "tokenizers/chat",
    )
    index = json.loads((folder / "index.json").read_bytes())
    text, encode = json.loads((SECOND / "text.json").read_bytes()), mn.load(chat).encode
    for shard, lines in zip(index["shards"], text.values(), strict=True):
        ids = [n for line in lines for n in (*encode(line), index["eos_id"])]
        assert np.load(folder / shard["tokens"]).tolist() == ids
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*.npy")}
    with pytest.raises(mn.InputError, match=r"in another order.*overwrite=True"):
        mn.tokenize(chat, SECOND / "text.json", folder)
    assert {path: path.stat().st_mtime_ns for path in folder.glob("*.npy")} == before


def test_a_newer_tokenizer_is_refused(tmp_path):
    shutil.copytree(STORED / "tokenizer", tmp_path / "a")
    (tmp_path / "a" / "recipe.json").write_text('{"format_version": 3, "settings": []}')
    (tmp_path / "patches.json").write_text('{"entropy_patches": 2}')
    for folder in (tmp_path / "a", tmp_path):
        with pytest.raises(mn.InputError, match=NEWER):
            mn.load(folder)


def test_a_newer_recipe_is_refused(tmp_path):
    (tmp_path / "recipe.toml").write_text("format_version = 4\nnew_setting = 1")
    with pytest.raises(mn.InputError, match=NEWER):
        mn.train(STORED / "text.json", recipe=tmp_path / "recipe.toml")


def test_newer_results_are_refused_whatever_their_columns(tmp_path):
    newer = pl.read_parquet(STORED / "results.parquet").with_columns(format_version=3).drop("low")
    newer.write_csv(tmp_path / "r.csv")
    newer.write_parquet(tmp_path / "r.parquet")
    for path in tmp_path.iterdir():
        with pytest.raises(mn.InputError, match=NEWER):
            mn.load_results(path)
