"""Only our own output is written over, a saved folder is whole, and damage is a cache miss."""

import io
import itertools
import json
import os
import shutil
import tomllib
import warnings
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from notebook_runs import RELEASE, run_here
from samples import MICRO, byte_tokenizer
from test_formats import STORED
from test_reading import write

import mutant_nb as mn
from mutant_nb import experiments
from mutant_nb.cli import main
from mutant_nb.lm.model import new_model
from mutant_nb.lm.presets import PROXIES, choose_preset
from mutant_nb.reports.build import build_report
from mutant_nb.reports.request import Request

LINES = [f"The number {n} comes after {n - 1}." for n in range(300)]
THEIRS = '{"theirs": true}'
TABLE = "text\nनाव एक\nनाव दो\n"
KINDS = ("bpe", "other bpe", "sentencepiece", "patches")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refuses(folder, name, action, fix=r"overwrite=True \(--overwrite\)"):
    before = contents(folder)
    with pytest.raises(mn.InputError, match=f"{name}.*{fix}"):
        action()
    assert contents(folder) == before


def run(*arguments):
    return main(list(map(str, arguments)))


def never(*_, **__):
    raise AssertionError("the long work began")


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=model, vocab_size=32, minloglevel=2
    )
    pieces = write(tmp_path_factory.mktemp("kinds"), "pieces.model", model.getvalue())
    made = [
        mn.load(STORED / "tokenizer"),
        byte_tokenizer("bytes", ("a", "b")),
        mn.load(pieces),
        mn.train({"en": LINES}, "entropy_patches", name="patches"),
    ]
    return dict(zip(KINDS, made, strict=True))


def identity(tokenizer):
    return tokenizer.name, tokenizer.fingerprint, tokenizer.recipe


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece", "patches"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, THEIRS) for name in ("tokenizer.json", "tokenizer_config.json", "patches.json")),
        *((name, THEIRS) for name in ("tokenizer.model", "spiece.model", "added_tokens.json")),
        ("recipe.json", '{"format_version": 1, "name": "dal", "serves": 4}'),
        ("recipe.json", "[]"),
    ],
)
def test_a_save_refuses_a_strangers_file_even_beside_our_own(kinds, tmp_path, kind, name, content):
    for beside in (None, kinds["bpe"]):
        folder = tmp_path / str(bool(beside))
        write(folder, ".mutant-nb", "")
        write(folder, "hi.txt", "नाव")
        beside and beside.save(folder)
        write(folder, name, content)
        refuses(folder, name, lambda: kinds[kind].save(folder))  # noqa: B023
        kinds[kind].save(folder, overwrite=True)
        assert identity(mn.load(folder)) == identity(kinds[kind])
        assert (folder / "hi.txt").read_text("utf-8") == "नाव"


@pytest.mark.parametrize("stored", [STORED / "tokenizer", RELEASE / "rival"])
def test_the_first_releases_folders_are_ours(kinds, tmp_path, stored):
    kinds["patches"].save(shutil.copytree(stored, tmp_path / "a"))
    assert sorted(os.listdir(tmp_path / "a")) == ["patches.json", "recipe.json"]  # noqa: PTH208
    changed = shutil.copytree(stored, tmp_path / "b")
    write(changed, "tokenizer.json", kinds["other bpe"].segmenter.files()["tokenizer.json"])
    refuses(changed, "tokenizer.json", lambda: kinds["bpe"].save(changed))


def test_the_first_releases_patches_over_sentencepiece_are_refused(kinds, tmp_path):
    write(tmp_path, "tokenizer.model", kinds["sentencepiece"].segmenter.files()["tokenizer.model"])
    write(tmp_path, "recipe.json", '{"format_version": 1, "name": "pieces"}')
    kinds["sentencepiece"].save(shutil.copytree(tmp_path, tmp_path / "ours"))
    write(tmp_path, "patches.json", kinds["patches"].segmenter.files()["patches.json"])
    recipe = {"format_version": 1, "name": "p", "settings": {"algorithm": "entropy_patches"}}
    write(tmp_path, "recipe.json", json.dumps(recipe))
    with pytest.raises(mn.InputError, match=r"tokenizer\.model: not the model"):
        mn.load(tmp_path)
    assert mn.load(tmp_path / "patches.json").fingerprint == kinds["patches"].fingerprint


def snapshots(monkeypatch, folder, save):
    """A copy of the folder as a kill before each rename or removal would leave it."""
    copies = []

    def after_a_copy(change):
        def changed(path, *more, **options):
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
            return change(path, *more, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        save(folder)
    return list(map(Path, copies))


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(KINDS, 2)))
def test_a_killed_save_leaves_no_mixture(kinds, tmp_path, monkeypatch, old, new):
    if old == "bpe":
        shutil.copytree(STORED / "tokenizer", tmp_path / "a")
    else:
        kinds[old].save(tmp_path / "a")
    kinds[new].save(tmp_path / "fresh")
    outcomes = []
    for folder in [*snapshots(monkeypatch, tmp_path / "a", kinds[new].save), tmp_path / "a"]:
        try:
            outcomes.append(identity(mn.load(folder)))
        except mn.InputError:
            outcomes.append(None)
        kinds[new].save(folder)
        left, fresh = (
            {p.name: p.read_bytes() for p in f.glob("[!.]*")} for f in (folder, tmp_path / "fresh")
        )
        assert left == fresh
    in_turn = [outcome for outcome, _ in itertools.groupby(outcomes)]
    assert in_turn == [identity(kinds[old]), None, identity(kinds[new])]


@pytest.mark.parametrize("name", ["tokenizer.json", "recipe.json"])
def test_a_model_under_anothers_recipe_is_refused(tmp_path, name):
    for merge in ("ab", "cd"):
        byte_tokenizer(merge, tuple(merge)).save(tmp_path / merge)
    shutil.copy(tmp_path / "cd" / name, tmp_path / "ab")
    with pytest.raises(mn.InputError, match=r"tokenizer\.json: not the model.*remove recipe\.json"):
        mn.load(tmp_path / "ab")


@pytest.mark.parametrize("kind", ["bpe", "patches"])
def test_json_from_another_editor_loads_and_is_still_ours(kinds, tmp_path, kind):
    kinds[kind].save(tmp_path)
    for path in tmp_path.iterdir():
        text = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert identity(mn.load(tmp_path)) == identity(kinds[kind])
    kinds["other bpe"].save(tmp_path)


def test_a_users_added_token_loads_and_is_not_lost(kinds, tmp_path):
    kinds["bpe"].save(tmp_path)
    edited = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    edited.add_special_tokens(["<|user|>"])
    edited.save(str(tmp_path / "tokenizer.json"))
    assert mn.load(tmp_path).vocab_size == 301
    refuses(tmp_path, "tokenizer.json", lambda: kinds["bpe"].save(tmp_path))


def test_language_models(kinds, tmp_path, monkeypatch):
    preset = choose_preset(MICRO, PROXIES)
    old, new = (new_model(kinds[kind], preset, 0) for kind in ("bpe", "other bpe"))
    kinds["sentencepiece"].save(ours := tmp_path / "ours")
    old.save(ours)
    assert not (ours / "tokenizer.model").exists()
    refuses(ours, "tokenizer.json", lambda: kinds["bpe"].save(ours))

    released = shutil.copytree(ours, tmp_path / "released", ignore=lambda *_: ["recipe.json"])
    config = json.loads((released / "tokenizer_config.json").read_bytes())
    config |= {"split_special_tokens": True, "model_input_names": ["input_ids", "attention_mask"]}
    (released / "tokenizer_config.json").write_text(json.dumps(config))
    for saver in (transformers.AutoTokenizer.from_pretrained(released), old.network):
        saver.save_pretrained(tmp_path / "tuned")
    refuses(tmp_path / "tuned", "config.json", lambda: new.save(tmp_path / "tuned"))
    new.save(released)

    before, after = (mn.lm.load_model(folder).fingerprint for folder in (ours, released))
    for folder in snapshots(monkeypatch, ours, new.save):
        with suppress(mn.InputError):
            assert mn.lm.load_model(folder).fingerprint == before
    assert mn.lm.load_model(ours).fingerprint == after != before
    new_model(kinds["other bpe"], preset, 1).network.save_pretrained(ours)
    refuses(ours, "model.safetensors", lambda: new.save(ours))
    new.save(ours, overwrite=True)


@pytest.mark.parametrize("name", ["results.csv", "results.parquet"])
def test_results(tmp_path, name):
    results, path = mn.load_results(STORED / name), shutil.copy(STORED / name, tmp_path / name)
    for table in (results.select("tokenizer", "value"), results.head(1)):
        mn.save_results(table, path)
    theirs = pl.DataFrame({"tokenizer": ["theirs"], "value": [1.0]})
    theirs.write_csv(path) if name.endswith("csv") else theirs.write_parquet(path)
    refuses(tmp_path, name, lambda: mn.save_results(results, path))
    refuses(tmp_path, name, lambda: mn.save_results(results, path, overwrite="false"))
    mn.save_results(results, path, overwrite=True)
    assert mn.load_results(path).equals(results)
    mn.save_results(results, write(tmp_path, f"empty-{name}", ""))
    (folder := tmp_path / f"folder-{name}").mkdir()
    refuses(tmp_path, name, lambda: mn.save_results(results, folder, overwrite=True), "not a file")


def test_recipes(kinds, tmp_path):
    path, saved = tmp_path / "r.toml", (STORED / "recipe.toml").read_text("utf-8")
    for theirs in ("[project]\n", 'format_version = 1\nname = "a"\n', f"{saved}# my note\n", "= ="):
        write(tmp_path, "r.toml", theirs)
        refuses(tmp_path, "r.toml", lambda: mn.save_recipe(kinds["bpe"], path))
    mn.save_recipe(kinds["patches"], path, overwrite=True)
    mn.save_recipe(kinds["bpe"], path)
    written = tomllib.loads(path.read_text("utf-8"))
    assert written.items() >= (tomllib.loads(saved) | {"format_version": 3}).items()
    mn.save_recipe(kinds["patches"], path)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("text/hi.csv", "text/hi.csv"),
        ("text/hi.csv", "links/../text/./hi.csv"),
        ("links/hi.csv", "text/hi.csv"),
        ("text/hi.csv", "links/hi.csv"),
        ("text/hi.csv", "alias/hi.csv"),
        ("text/hi.csv", "hard.csv"),
        ("text", "text/hi.csv"),
        ("links", "text/hi.csv"),
        (".", "alias/hi.csv"),
        ("results.csv", "results.csv"),
    ],
)
def test_evaluate_never_writes_over_its_input(tmp_path, monkeypatch, capsys, source, out):
    text = write(tmp_path, "text/hi.csv", TABLE)
    shutil.copy(STORED / "results.csv", tmp_path)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/hi.csv").symlink_to(text)
    (tmp_path / "alias").symlink_to(text.parent)
    (tmp_path / "hard.csv").hardlink_to(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mutant_nb.cli.commands.contestants", never)
    before = contents(tmp_path)
    for flag in ([], ["--overwrite"]):
        assert run("evaluate", source, "--tokenizer", RELEASE / "rival", "--out", out, *flag) == 2
        assert "never written over" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_evaluate_replaces_its_results_beside_the_text_and_others_on_request(tmp_path):
    text, other = write(tmp_path, "text/hi.csv", TABLE).parent, write(tmp_path, "a.csv", TABLE)
    command = ["evaluate", text, "--tokenizer", RELEASE / "rival", "--metric", "tokens", "--out"]
    assert [run(*command, text / "scores.csv") for _ in range(2)] == [0, 0]
    assert run(*command, other) == 2 and other.read_text("utf-8") == TABLE
    assert run(*command, other, "--overwrite") == 0 and mn.load_results(other).height == 1


def test_train_and_sweep_refuse_before_training(tmp_path, monkeypatch, capsys):
    text = write(tmp_path, "text/en.txt", "\n".join(LINES))
    theirs = write(tmp_path, "trained/a/tokenizer.json", THEIRS).parent
    released = shutil.copytree(RELEASE / "rival", tmp_path / "trained" / "b")
    train = ["train", "--algorithm", "entropy_patches", "--out", theirs, text]

    def sweep(corpus=text, name="a", **options):
        variants = {name: "entropy_patches"}
        return mn.sweep(corpus, {"en": ["a b"]}, variants, out=tmp_path, **options)

    with monkeypatch.context() as patch:
        patch.setattr("mutant_nb.cli.commands.run_recipe", never)
        patch.setattr("mutant_nb.training.sweep.trained_once", never)
        assert run(*train) == 2 and "--overwrite" in capsys.readouterr().err
        assert run(*train, theirs, "--overwrite") == 2 and "never" in capsys.readouterr().err
        refuses(tmp_path, "tokenizer.json", sweep)
        refuses(tmp_path, "tokenizer.json", lambda: sweep([tmp_path], overwrite=True), "never")
        refuses(tmp_path, "tokenizer.json", lambda: sweep(name="b", baseline=released), "never")
    assert run(*train, "--overwrite") == 0
    write(theirs, "tokenizer.json", THEIRS)
    sweep(overwrite=True)
    assert mn.load(theirs).name == "a"


@pytest.mark.parametrize(
    "name",
    """index.html reference.html results.csv results.parquet reference.csv mixes.csv
    averages.parquet assets/vega.js details/report.json details/tallies.parquet
    executed/overview.ipynb languages/hin_Deva.html tokenizers/mutant.html training/mutant.html
    trained/mutant/tokenizer.json""".split(),
)
def test_a_report_refuses_a_strangers_file_before_training(tmp_path, monkeypatch, name):
    monkeypatch.setattr("mutant_nb.reports.build._train", never)
    rivals = ["mutant", str(RELEASE / "rival")]
    folders = [tmp_path / "marked"]
    if not name.startswith(("details", "executed")):  # beside a report, that is damage
        folders.append(shutil.copytree(RELEASE / "report", tmp_path / "report"))
    for out in folders:
        write(out, ".mutant-nb", "")
        write(out, name, THEIRS)
        refuses(out, name, lambda: build_report(Request(out, RELEASE / "data", rivals)))  # noqa: B023


def test_a_report_never_writes_over_its_text_or_a_rival(tmp_path):
    write(tmp_path, "text/results.csv", TABLE)
    rival = shutil.copytree(RELEASE / "rival", tmp_path / "trained" / "mutant")
    for name, request in {
        "results.csv": Request(tmp_path / "text", tmp_path, overwrite=True),
        "tokenizer.json": Request(tmp_path, RELEASE / "data", [str(rival)], overwrite=True),
    }.items():
        refuses(tmp_path, name, lambda: build_report(request), "never")  # noqa: B023


@pytest.mark.parametrize("content", ["[]", "null", "{", '{"format_version": 2, "tokenizers": 3}'])
def test_a_damaged_summary_is_no_report(tmp_path, content):
    write(tmp_path, "details/report.json", content)
    with pytest.raises(mn.InputError, match="holds no report"):
        mn.reports.load_report(tmp_path)


@pytest.mark.parametrize(
    ("notebook", "name"),
    [
        ("benchmark", "costs.csv"),
        ("ablations", "summary.csv"),
        ("speed", "race.csv"),
        ("proxy_lm", "results.parquet"),
        ("swap", "results.parquet"),
        ("replacement", "model/config.json"),
        ("recipe", "recipe.toml"),
        ("train", "tokenizer.model"),
    ],
)
def test_notebooks_refuse_before_training(tmp_path, monkeypatch, notebook, name):
    for trainer in ("train", "sweep", "experiments.models.trained_once"):
        monkeypatch.setattr(f"mutant_nb.{trainer}", never)
    write(tmp_path, ".mutant-nb", "")
    write(tmp_path, name, THEIRS)
    given = {"data": RELEASE / "data", "out": tmp_path, "languages": "en"}
    refuses(tmp_path, name, lambda: run_here(notebook, **given))


def test_an_experiment_with_overwrite_removes_only_what_is_in_its_way(tmp_path):
    for name in ("costs.csv", "notes.csv"):
        write(tmp_path, name, TABLE)
    shutil.copy(RELEASE / "report" / "mixes.csv", tmp_path)
    experiments.results_folder(tmp_path, "benchmark", overwrite=True)
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["mixes.csv", "notes.csv"]


def zeroed(data):
    return data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :]


DAMAGE = [zeroed, lambda data: data[:-8], lambda data: data[:-3], lambda data: b"[]"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUTANT_NB_CACHE", str(tmp_path))
    return tmp_path


def test_damaged_counts_give_the_same_tokenizer(cache):
    text = mn.read_corpus({"en": [f"{line} {n:x}" for n, line in enumerate(LINES * 30)]})
    expected = mn.train(text, "bpe_frequency", 300, engine="numba").fingerprint
    [entry] = (cache / "work").iterdir()
    for damage in DAMAGE:
        entry.write_bytes(damaged := damage(entry.read_bytes()))
        assert mn.train(text, "bpe_frequency", 300, engine="numba").fingerprint == expected
        assert entry.read_bytes() != damaged


def test_a_damaged_record_of_the_training_text_is_a_miss_and_heals(cache):
    def notices():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", mn.Notice)
            mn.evaluate(tokenizer, {"en": LINES}, metrics=["tokens"])
        return [str(notice.message) for notice in caught]

    tokenizer = mn.train({"en": LINES}, "entropy_patches")
    [entry] = (path for path in (cache / "trained-on").iterdir() if not path.suffix)
    [expected] = notices()
    assert "300" in expected
    for damage in DAMAGE:
        entry.write_bytes(damage(entry.read_bytes()))
        assert not notices()
        mn.train({"en": LINES}, "entropy_patches")
        assert notices() == [expected]
    entry.with_suffix(".sha256").unlink()  # as the first release left it
    assert notices() == [expected]


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
def test_damaged_checkpoints_and_stored_runs_give_the_same_result(tmp_path):
    def result():
        texts = {"en": LINES[:40]}, {"en": LINES[-5:]}
        return mn.lm.proxy_lm(byte_tokenizer(), *texts, MICRO, seeds=1, folder=tmp_path)

    def of_a_list(_):
        torch.save([], buffer := io.BytesIO())
        return buffer.getvalue()

    expected = result()
    [checkpoint], [stored] = tmp_path.glob("*.pt"), tmp_path.glob("*.parquet")
    for damage in (zeroed, of_a_list, DAMAGE[-1]):
        for path in (checkpoint, stored):
            path.write_bytes(damage(path.read_bytes()))
        assert result().equals(expected)
    pl.read_parquet(stored.read_bytes()).with_columns(value=0.0).write_parquet(stored)
    assert result().equals(expected)
