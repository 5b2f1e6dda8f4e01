import json

import papermill
import pytest

import mutant_nb as mn
from mutant_nb.reports import run_benchmark
from mutant_nb.runtime.files import bundled


def test_the_notebook_trains_and_reports(tmp_path):
    parameters = {"algorithms": "morpheme_bpe, entropy_patches", "vocab_size": 600}
    parameters |= {"pretokenizer": "whitespace", "megabytes": 0.2, "out": str(tmp_path)}
    cells = papermill.execute_notebook(
        bundled("notebooks", "benchmark.ipynb"), None, parameters
    ).cells
    outputs = json.dumps([cell.get("outputs") for cell in cells])
    assert "model-labelled" in outputs and outputs.count("vnd.vegalite") == 3
    results = mn.load_results(tmp_path / "results.parquet")
    assert {"bytes_per_token", "morph_f1", "identifier_f1"} <= set(results["metric"])
    assert set(results["tokenizer"]) == {"morpheme_bpe", "entropy_patches"}
    stored = mn.load(tmp_path / "trained" / "morpheme_bpe").recipe
    assert (stored["settings"]["pretokenizer"], stored["vocab_size_reached"]) == ("whitespace", 600)
    assert "model-labelled" in stored["lexicon"]["name"]


def test_a_users_score_and_premiums(tmp_path):
    files = {"train/en.txt": "ab ab ab", "train/fr.txt": "cd cd", "parallel/set/en.txt": "ab"}
    files |= {"parallel/set/fr.txt": "cdcd", "parallel/set/de.txt": "xyz"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def mine(pair):
        return pair.count

    benchmark = run_benchmark([mine, "bpe_frequency"], 258, "whitespace", tmp_path)
    assert benchmark.premiums.rows() == [
        ("set", name, 2, 3, 1) for name in ("mine", "bpe_frequency")
    ]
    assert benchmark.summary["bytes_per_token"].to_list() == [2, 2]
    assert benchmark.costs["peak_megabytes"][1] > 20
    with pytest.raises(mn.InputError, match="Did you mean 'super_bpe'"):
        run_benchmark("bpe_frequency super-bpee", data="missing")
