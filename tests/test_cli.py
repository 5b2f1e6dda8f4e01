import subprocess
import sys

import pytest
from test_formats import STORED

import mutant_nb as mn
from mutant_nb.cli import main


def run(*arguments):
    try:
        return main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code


def test_train_then_evaluate(tmp_path, capsys):
    (tmp_path / "en.txt").write_text("aaabdaaabac")
    (tmp_path / "hi.txt").write_text("aaab aaab")
    train = "train", tmp_path, "--language", "en", "--algorithm", "bpe_frequency"
    assert run(*train, "--vocab-size", 259, "--out", tmp_path / ".ours") == 0
    evaluate = "evaluate", tmp_path / "hi.txt", "--tokenizer", tmp_path / ".ours"
    assert run(*evaluate) == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[1:5] == [
        "hin_Deva",
        ".ours",
        "3",
        "1.500",
    ]
    assert run(*evaluate, "--metric", "tokens", "--out", tmp_path / "r.parquet") == 0
    assert mn.load_results(tmp_path / "r.parquet")["value"].to_list() == [3]


def test_training_on_a_data_folder_leaves_its_test_text_out(tmp_path):
    for name, text in {"train/en.txt": "ab ab", "parallel/set/en.txt": "zz " * 50}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    out = tmp_path / "ours"
    assert (
        run("train", tmp_path, "--algorithm=bpe_frequency", "--vocab-size=257", "--out", out) == 0
    )
    assert mn.load(out).decode([256]) == "ab"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing --out x --algorithm mutnat", "Did you mean 'mutant'"),
        ("train missing --out x --vocab_size 5", "Did you mean --vocab-size"),
        ("train missing --out x", "missing: no such file"),
        ("evaluate missing --tokenizer llama4 --out x.xlsx", ".csv or .parquet"),
        ("report --notebooks missing", "holds no notebook"),
        ("report --vocab-size 100", "minimum is 257"),
        pytest.param(
            "report --tokenizer mutant-indic --language hinid",
            "Did you mean 'hin",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "report --tokenizer mutant-indic --data missing",
            "missing: no such file",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(
    arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert run(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_importing_the_package_is_light():
    heavy = "{'torch', 'numba', 'dask', 'altair', 'transformers'}"
    script = f"import sys, mutant_nb; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_as_language_overrides_a_files_name(tmp_path, capsys):
    (tmp_path / "hi.txt").write_text("nadi par ek naav hai")
    command = ["evaluate", str(tmp_path / "hi.txt"), "--tokenizer", str(STORED / "tokenizer")]
    assert main(command) == 0 and "--as-language" in capsys.readouterr().err
    assert main([*command, "--as-language", "hi-Latn"]) == 0
    shown = capsys.readouterr()
    assert "hin_Latn" in shown.out and not shown.err
