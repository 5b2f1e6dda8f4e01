"""The notebooks of the recipe, run through papermill on small data."""

import json

import papermill
import polars as pl
import pytest

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.reports import Survey
from mutant_nb.reports.ablations import ABLATIONS
from mutant_nb.storage import bundled


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, starter = tmp_path_factory.mktemp("data"), mn.read_corpus()
    for code in ("hi", "te", "en"):
        lines = starter.texts(code).head(700).to_list()
        extra = ["<p>नमस्ते</p>", lines[0]] if code == "hi" else []
        for part, text in {"train": lines[20:] + extra, "test": lines[:20]}.items():
            (root / part).mkdir(exist_ok=True)
            (root / part / f"{code}.txt").write_text("\n".join(text), encoding="utf-8")
    return root


def outputs(name, **parameters):
    cells = papermill.execute_notebook(
        bundled("notebooks", f"{name}.ipynb"), None, parameters
    ).cells
    return json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)


def test_corpus(data):
    shown = outputs("corpus", data=str(data))
    assert "&lt;p&gt;नमस्ते&lt;/p&gt;" in shown and "<p>नमस्ते" not in shown
    survey = Survey(data)
    assert survey.overlap.filter(pl.col("trained_on") > 0).rows() == [("test", "hin_Deva", 20, 1)]
    assert survey.scripts.filter(language="tel_Telu")["script"][0] == "Telugu"


def test_recipe_saves_what_its_file_reproduces(data, tmp_path):
    outputs("recipe", data=str(data), out=str(tmp_path / "a"), vocab_size=900, mix="temperature")
    recipe = tmp_path / "a" / "recipe.toml"
    assert main(["train", str(data), "--recipe", str(recipe), "--out", str(tmp_path / "b")]) == 0
    for path in (tmp_path / "b").iterdir():
        assert path.read_bytes() == (tmp_path / "a" / path.name).read_bytes()


def test_ablations(data, tmp_path):
    shown = outputs("ablations", data=str(data), out=str(tmp_path), vocab_size=700, megabytes=0.03)
    summary = pl.read_csv(tmp_path / "summary.csv")
    assert set(summary["ablation"]) == set(ABLATIONS) and "3.890" in shown
    results = mn.load_results(tmp_path / "results.parquet").filter(metric="fertility")
    means = dict(results.group_by("tokenizer").agg(pl.col("value").mean()).rows())
    regex = summary.filter(variant="regex-gpt2").row(0, named=True)
    assert regex["difference"] == pytest.approx(
        means["regex-gpt2"] - means["stage-1-only"], abs=1e-4
    )
    assert regex["low"] < regex["difference"] < regex["high"]
    assert mn.load(tmp_path / "trained" / "vocabulary-x1.25").vocab_size == 875
