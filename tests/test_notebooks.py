"""The notebooks that train for themselves, run through papermill on small data."""

import json
from pathlib import Path

import papermill
import polars as pl
import pytest
from mutant_nb.reports.ablations import ABLATIONS
from mutant_nb.reports.dashboard import Dashboard
from samples import MICRO, byte_tokenizer, saved_model

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.reports import Survey, execute
from mutant_nb.runtime.files import bundled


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


@pytest.fixture(scope="module")
def ran(data, tmp_path_factory):
    """The notebooks that load torch or start other programs, on one kernel."""
    out = tmp_path_factory.mktemp("sets")
    byte_tokenizer().save(out / "bytes")
    saved_model(out / "old", "gpt2", tied=True)
    shared = {"data": str(data), "languages": "en,hi", "documents": 5, "megabytes": 0.02}
    sizes = [MICRO | {"megabytes": 0.004, "width": width} for width in (16, 32)]
    parameters = {
        "proxy_lm": shared
        | {"tokenizers": "mutant,bpe_frequency+dropout", "presets": sizes, "seeds": 2}
        | {"vocab_size": 500},
        "swap": shared
        | {"preset": MICRO | {"steps": 25, "vocab_size": 300}, "algorithm": "length_penalized"}
        | {"others": "", "reference": str(out / "bytes")},
        "replacement": shared
        | {"model": str(out / "old"), "vocab_size": 400, "steps": 3, "unfrozen_steps": 2}
        | {"served": [str(out / "bytes")], "served_preset": MICRO, "served_languages": "hi"},
        "speed": {"data": str(data), "jobs": "two_stages,evaluation", "vocab_size": 500}
        | {"tokenizer": str(out / "bytes"), "gigabytes": 0.001, "large_vocab_size": 600}
        | {"limits": "2"},
    }
    jobs = [
        execute.Job(
            bundled("notebooks", f"{name}.ipynb"),
            given | {"out": str(out / name.replace("_", "-"))},
        )
        for name, given in parameters.items()
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execute, "MAX_KERNELS", 1)
        failures = [outcome.failure for _, outcome in execute.run_notebooks(jobs, out)]
    assert failures == [None] * len(jobs)
    return out


def test_proxy_lm(ran):
    results = mn.load_results(ran / "proxy-lm" / "results.parquet")
    table = mn.over_seeds(results).filter(language="overall")
    assert table.height == 3 * 2 and set(table["seeds"]) == {2}
    assert set(results.filter(metric="glitch_tokens")["tokenizer"]) == {"mutant", "bpe_frequency"}


def test_swap(ran):
    final = mn.load_results(ran / "swap" / "results.parquet").filter(
        metric="bpb", language="overall"
    )
    assert final["value"].n_unique() == final.height == 1 + 3 + 1 + 2


def test_replacement(ran):
    stages = mn.load_results(ran / "replacement" / "results.parquet").filter(
        metric="bpb", language="hin_Deva"
    )
    assert stages["step"].to_list() == [None, None, 3, None, 3, 5]
    assert mn.lm.load_model(ran / "replacement" / "model").tokenizer.vocab_size == 401


def test_speed(ran):
    race = pl.read_csv(ran / "speed" / "race.csv")
    assert race.filter(job="two_stages")["tokens"].to_list() == [500] * 3
    counted = race.filter(job="evaluation")
    assert counted["tokens"].n_unique() == 1  # and each is one byte
    assert counted["tokens"][0] == pytest.approx(counted["megabytes"][0] * 1e6, abs=100)
    assert pl.read_csv(ran / "speed" / "sampling.csv")["difference"].item() == 0


def test_the_dashboard_finds_these_sets(ran):
    board = Dashboard(ran, None, "your")
    assert [found.kind for found in board.sets.values()] == [
        "proxy-lm",
        "swap",
        "replacement",
        "inference",
    ]
    assert board.findings().data.count("<li>") == 3 + 1 + 2 + 1
    assert board.result_sets().data.count("not yet run") == 2


def test_every_notebook_is_run_by_some_test_and_has_no_outputs():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    for path in bundled("notebooks").rglob("*.ipynb"):
        assert not any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])
        assert path.parent.name == "learn" or f'"{path.stem}' in tests
