"""Results, recipes, gold lists and tokenizers, as people and their programs save them."""

import gzip
import io
import json
import re
import shutil
import tarfile
import tomllib
from dataclasses import replace

import polars as pl
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from test_formats import STORED
from test_reading import write

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.training.recipe import default_recipe, read_recipe

HEADER = "tokenizer,dataset,language,metric,value,low,high,n,flagged,baseline,seed,step,signature"
CSV = (
    f"{HEADER},format_version\n"
    "007,données,nan,fertility,1.5,0.00001,1.125,1012,false,NA,,,version:1,1\n"
    "'=1+1,données,nan,tokens,12.0,,,1012,true,,3,,version:1,1\n"
)
ROWS = [
    ("007", "données", "nan", "fertility", 1.5, 1e-5, 1.125, 1012, False, "NA", None, None),
    ("=1+1", "données", "nan", "tokens", 12.0, None, None, 1012, True, None, 3, None),
]
SEMICOLONS = CSV.replace(",", ";").replace(".", ",")


def each_line(change, text=CSV):
    return "".join(change(line) + "\n" for line in text.splitlines())


RESULTS = {
    "windows": "\ufeff" + CSV.replace("\n", "\r\n").replace("false", "FALSE").replace("12.0", "12"),
    "old mac": CSV.replace("\n", "\r").rstrip(),
    "german": "sep=;\n" + SEMICOLONS.replace("true", "WAHR").replace("0,00001", "1,00E-05"),
    "quoted commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', SEMICOLONS),
    "unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "title and blank rows": "My results,,\n\n" + each_line(lambda line: line + ",,\n,,,"),
    "header retyped": CSV.replace("format_version", " Format Version").replace("low", "LOW"),
    "reordered": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "pandas": "," + CSV.replace(",3,", ",3.0,").replace("\n", "\n0,", 2).replace("true", "True"),
    "r": CSV.replace("12.0,,", "12,NA,NA"),
    "joined": CSV.replace("\n'", f"\n{HEADER},format_version\n'"),
    "write_csv": each_line(lambda line: line.rpartition(",")[0]).replace("'", ""),
}


@pytest.mark.parametrize("form", RESULTS)
def test_results_saved_again_are_the_same_and_are_no_corpus(tmp_path, form):
    results = mn.load_results(write(tmp_path, "r.CSV", RESULTS[form]))
    results = results[:, :"blocks"]
    assert results.columns == [*HEADER.split(","), "changed", "seen", "blocks"]
    assert results.rows() == [(*row, "version:1", None, None, None) for row in ROWS]
    write(tmp_path, "en.txt", "a boat")
    assert len(mn.read_corpus(tmp_path)) == 1


def test_a_users_own_columns_are_kept(tmp_path):
    added = {"size": [8, 16], "share": [0.5, 1.0], "note": ["a", "b"]}
    results = mn.load_results(write(tmp_path, "r.csv", CSV)).hstack(pl.DataFrame(added))
    mn.save_results(results, tmp_path / "r.csv", overwrite=True)
    assert mn.load_results(tmp_path / "r.csv").equals(results)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace("low,high", "a,b"), "lacks the columns low, high"),
        (CSV.replace("low", "value"), "two columns named value"),
        (CSV.replace("12.0", '"1,234"'), "row 2 has value '1,234'"),
        (SEMICOLONS.replace("1012", "1.000"), "row 1 has n '1.000'"),
        (SEMICOLONS.replace("12,0", "1.234"), "row 2 has value '1.234'"),
        (CSV.replace("1.5", "#DIV/0!"), "row 1 has value '#DIV/0!'"),
        (CSV.replace("true", "maybe"), "not true or false"),
        (CSV + "Total,,,,13.5" + "," * 9, "row 3 has no format_version"),
        (CSV[:-20], "line 3: 9 fields"),
        (CSV.encode("cp1252"), "line 2 is not UTF-8"),
        (b"PK\x03\x04", "workbook"),
        ("", "no line names its columns"),
    ],
    ids=range(12),
)
def test_results_that_are_in_doubt_are_refused(tmp_path, content, cause):
    with pytest.raises(mn.InputError, match=f"r.csv.*{re.escape(cause)}"):
        mn.load_results(write(tmp_path, "r.csv", content))


GOLD = "word,morphs\nunkind,un+kind\nनावें,नाव+ें\n"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy list;\r\n\r\n" + GOLD.replace(",", ";").replace("\n", "\r\n"),
        GOLD.replace(",", "\t").replace("+", " + ").encode("utf-16"),
        ",word,morphs\n0,unkind,un+kind\n1,नावें,नाव+ें\n",
        '"","word","morphs"\n"1","unkind","un kind"\n"2","नावें","नाव ें"',
        gzip.compress(GOLD.encode()),
    ],
    ids=range(5),
)
def test_gold_lists(tmp_path, content):
    gold = mn.read_morphology(write(tmp_path, "hi.csv", content))
    assert gold.to_polars()["morphs"].to_list() == [["un", "kind"], ["नाव", "ें"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_recipes_and_tokenizers_from_a_windows_editor(tmp_path, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    recipe = write(
        tmp_path, "r.toml", saved('format_version = 3\nname = "नाव"\nvocab_size = 300\n')
    )
    assert read_recipe(recipe) == {"name": "नाव", "vocab_size": 300}
    for path in (STORED / "tokenizer").iterdir():
        content = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
        write(tmp_path, path.name, saved(content))
    assert repr(mn.load(tmp_path)) == "<Tokenizer 'boats': 300 tokens>"
    assert mn.load(tmp_path).fingerprint == mn.load(STORED / "tokenizer").fingerprint


def test_a_token_that_spells_another_formats_key_is_only_a_token(tmp_path):
    vocabulary = {"entropy_patches": 0, "default_num_special_tokens": 1}
    model = tokenizers.models.WordLevel(vocabulary, "entropy_patches")
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    assert mn.load(tmp_path).vocab_size == 2


def tar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add(STORED / "text.json", "text.json")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.toml", "algorithm = “mutant”", "straight quotes"),
        ("r.toml", 'lexicon = "C:\\Users\\me.tsv"', "single quotes"),
        ("r.toml", '{"settings": {}}', "This is JSON"),
        ("r.toml", b'name = "caf\xe9"', r"line 1: not UTF-8 \(byte 0xE9\). Save it as UTF-8.$"),
        ("r.toml", 'algorithm = ["mutant"]', "algorithm must be text"),
        ("r.toml", "vocab_sise = 300", "Did you mean 'vocab_size'"),
        ("r.toml", 'lexicon = "~nobody-at-all/x"', "no such file"),
        ("r.toml", "transition = " + "9" * 400, "too large"),
        ("r.toml", "curate = {keep = 3}", "Unknown reason 3"),
        ("r.toml", "vocab_size = " + "9" * 5000, "not valid TOML"),
        ("t/recipe.json", '{"format_version": 1, "lexicon": 3}', "lexicon is 3"),
        ("t/recipe.json", '{"format_version": 1, "name": "\\ud800"}', "surrogate"),
        ("t/tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("t/tokenizer.json", '{"model": {"type": "BPE", "voc', "not a tokenizer.json"),
        ("t/tokenizer.json", gzip.compress(b"{}")[:-4], "truncated"),
        ("text.tar.gz", tar_archive(), "a tar archive"),
        ("text.json", '{"hi": ["a"], "\\ud800": ["b"]}', "surrogate"),
    ],
    ids=range(17),
)
def test_the_command_line_names_the_file_and_the_cause(tmp_path, capsys, name, content, cause):
    shutil.copytree(STORED / "tokenizer", tmp_path / "t")
    path = write(tmp_path, name, content)
    text = path if name.startswith("text") else STORED / "text.json"
    if name == "r.toml":
        arguments = ["train", text, "--recipe", path, "--out", tmp_path / "out"]
    else:
        arguments = ["evaluate", text, "--tokenizer", tmp_path / "t"]
    assert main(list(map(str, arguments))) == 2
    assert re.match(f"error: {re.escape(str(path))}.*{cause}", capsys.readouterr().err)


def test_notes_that_were_added_to_results_are_not_written_over(tmp_path):
    results = mn.load_results(write(tmp_path, "r.csv", CSV))
    path = write(tmp_path, "r.csv", each_line(lambda line: f"{line},notes"))
    with pytest.raises(mn.InputError, match="overwrite=True"):
        mn.save_results(results, path)
    mn.save_results(mn.load_results(path), path, overwrite=True)
    assert mn.load_results(path)["notes"].to_list() == ["notes"] * 2


@settings(max_examples=25)
@given(st.text(min_size=1), st.floats(allow_nan=False))
def test_a_saved_recipe_is_toml_whatever_it_holds(text, number):
    stated = {"chat_template": text, "mix": {text: 0.5, "hin_Deva": 1e-07}, "alphabet": text}
    stated |= {"special_tokens": {"other": [text]}, "burst": number}
    written = replace(default_recipe(), **stated).to_toml(text)
    assert tomllib.loads(written).items() >= (stated | {"name": text}).items()
