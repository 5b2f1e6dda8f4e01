"""Only our own output is written over, an output is whole, and damage is a cache miss."""

import errno
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from kills import ALL_STEPS, STEPS, assert_old_or_new, killed_copies, needs_exchange, visible
from notebook_runs import RELEASE, run_here
from samples import MICRO, byte_tokenizer
from test_formats import SECOND, STORED
from test_reading import write

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.cli.lab import copy_notebooks
from mutant_nb.lm.model import new_model
from mutant_nb.lm.presets import PROXIES, choose_preset
from mutant_nb.notebook import results_folder, save_run, save_summary
from mutant_nb.reports.build import Request, build_report
from mutant_nb.runtime import outputs
from mutant_nb.runtime.cache import keep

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


@contextmanager
def no_training(tmp_path):
    """Any training leaves its counts, or the hashes of its text, in the cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUTANT_NB_CACHE", str(cache := tmp_path.with_name(f"{tmp_path.name}-cache")))
        yield
    assert not [*cache.glob("work/*"), *cache.glob("trained-on/*")]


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
        write(folder, "hi.txt", "नाव")
        beside and beside.save(folder)
        write(folder, name, content)
        refuses(folder, name, lambda: kinds[kind].save(folder))  # noqa: B023
        kinds[kind].save(folder, overwrite=True)
        assert identity(mn.load(folder)) == identity(kinds[kind])
        assert (folder / "hi.txt").read_text("utf-8") == "नाव"


@pytest.mark.parametrize("stored", [STORED / "tokenizer", SECOND / "tokenizers" / "chat"])
def test_a_releases_folder_needs_overwrite_once(kinds, tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "a")
    refuses(folder, "tokenizer.json", lambda: kinds["patches"].save(folder))
    kinds["patches"].save(folder, overwrite=True)
    assert sorted(visible(folder)) == ["patches.json", "recipe.json"]
    moved = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    kinds["bpe"].save(moved)
    assert identity(mn.load(moved)) == identity(kinds["bpe"])


@pytest.mark.parametrize("name", ["tokenizer.json", "a.model", "a.GGUF", "a.tiktoken"])
def test_the_name_of_a_file_is_no_folder(kinds, tmp_path, capsys, name):
    refuses(tmp_path, name, lambda: kinds["bpe"].save(tmp_path / name), "a folder.*call export")
    assert run("train", STORED / "text.json", "--out", tmp_path / name) == 2
    assert "Training" not in capsys.readouterr().out and not any(tmp_path.iterdir())


def test_the_first_releases_patches_over_sentencepiece_are_refused(kinds, tmp_path):
    write(tmp_path, "tokenizer.model", kinds["sentencepiece"].segmenter.files()["tokenizer.model"])
    write(tmp_path, "recipe.json", '{"format_version": 1, "name": "pieces"}')
    write(tmp_path, "patches.json", kinds["patches"].segmenter.files()["patches.json"])
    recipe = {"format_version": 1, "name": "p", "settings": {"algorithm": "entropy_patches"}}
    write(tmp_path, "recipe.json", json.dumps(recipe))
    with pytest.raises(mn.InputError, match=r"tokenizer\.model: not the model"):
        mn.load(tmp_path)
    assert mn.load(tmp_path / "patches.json").fingerprint == kinds["patches"].fingerprint


def with_others(folder):
    for name in ("notes.txt", ".git/objects/ab/cd"):
        os.utime(write(folder, name, "mine"), (0, 0))
    return folder


@pytest.fixture(scope="module")
def writers(kinds):
    """For each writer, the kind of its output, and a function that writes version 0 or 1."""
    pair = [
        mn.train({"en": LINES}, "bpe_frequency", size, special_tokens={"eos": "</s>"})
        for size in (270, 280)
    ]
    results, preset = mn.load_results(STORED / "results.csv"), choose_preset(MICRO, PROXIES)
    tables = [results, results.with_columns(tokenizer=pl.lit("other"))]

    def shards(out, n):
        mn.tokenize(pair[n], [{"en": LINES, "hi": ["नाव"]}, {"en": LINES}][n], out, overwrite=True)

    def sample(out, n):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("mutant_nb.corpus.starter._LONGEST_LINE", 20 + 80 * n)
            patch.setattr("mutant_nb.corpus.starter._SAMPLE_LANGUAGES", ["hi", "ta"])
            mn.write_sample(out)

    def lab(out, n):
        copy_notebooks(out)
        for name in ("train.ipynb", "learn/0-tutorial.ipynb") * (1 - n):
            (out / name).unlink()

    return {
        "tokenizer": ("tokenizer", lambda out, n: pair[n].save(out)),
        "another kind": ("tokenizer", lambda out, n: kinds[KINDS[2 + n]].save(out)),
        "model": ("model", lambda out, n: new_model(pair[n], preset, 0).save(out)),
        "shards": ("shards", shards),
        "export": ("export", lambda out, n: pair[n].export(out / "a.tiktoken")),
        "results": ("table", lambda out, n: mn.save_results(tables[n], out / "r.csv")),
        "recipe": ("recipe", lambda out, n: mn.save_recipe(pair[n], out / "r.toml")),
        "experiment": ("table", lambda out, n: save_run(out, tables[n], tables[n], ["code"])),
        "sample": ("text", sample),
        "lab": ("notebooks", lab),
    }


@needs_exchange
@pytest.mark.parametrize(
    "writer",
    ["another kind", *"tokenizer model shards export results recipe experiment sample lab".split()],
)
@pytest.mark.slow
def test_a_killed_writer_leaves_the_old_output_or_the_new(writers, tmp_path, writer):
    """`test_fetch.py` and `test_report.py` do the same for theirs."""
    (kind, save), out = writers[writer], with_others(tmp_path / "out")
    save(out, 0)
    changes = ALL_STEPS if writer == "tokenizer" else STEPS
    assert_old_or_new(lambda: save(out, 1), out, tmp_path, kind, changes=changes)


@needs_exchange
@pytest.mark.slow
def test_autotokenizer_finds_no_half_of_a_first_save(writers, tmp_path):
    out, found = with_others(tmp_path / "out"), []
    for copy in killed_copies(lambda: writers["tokenizer"][1](out, 0), out, tmp_path):
        if len(visible(copy)) > 2:
            loaded = transformers.AutoTokenizer.from_pretrained(copy)
            found.append((len(loaded), loaded.eos_token))
    assert set(found) == {(270, "</s>")}


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_where_folders_cannot_trade_places(kinds, tmp_path, monkeypatch, name):
    """Ctrl-C and SIGTERM wait for the swap. After a kill, `load` finishes it."""
    monkeypatch.setattr(outputs, "_place_stand_in", lambda *_: False)
    kinds["bpe"].save(out := tmp_path / "out")
    old, found = visible(out), []
    copies = killed_copies(lambda: kinds["other bpe"].save(out), out, tmp_path, name)
    for copy in copies:
        left, new = visible(copy), visible(out)
        assert left in (old, new) or (name == "SIGKILL" and "tokenizer.json" not in left)
        found.append(identity(mn.load(copy)))
        assert visible(copy) in (old, new)
    in_turn = [outcome for outcome, _ in itertools.groupby(found)]
    assert in_turn == [identity(kinds["bpe"])] * (name == "SIGKILL") + [identity(mn.load(out))]


@needs_exchange
@pytest.mark.slow
def test_what_others_write_after_a_kill_is_kept(kinds, tmp_path):
    kinds["bpe"].save(out := with_others(tmp_path / "out"))
    for copy in killed_copies(lambda: kinds["other bpe"].save(out), out, tmp_path):
        write(copy, "by its path.txt", "mine")
        (copy / "notes.txt").unlink()
        (copy / "tokenizer.json").unlink()
        write(copy, "tokenizer.json", THEIRS)
        # A shell that was in the folder is still in it, wherever it now lies.
        is_aside = [write(r.parent, "folder/late.txt", "mine") for r in copy.parent.glob("*/known")]
        with pytest.raises(mn.InputError, match=r"tokenizer\.json.*overwrite=True"):
            kinds["patches"].save(copy)
        left = visible(copy)
        assert left["tokenizer.json"] == THEIRS.encode() and "notes.txt" not in left
        assert "by its path.txt" in left and ("late.txt" in left) == bool(is_aside)


def test_the_folder_and_all_else_in_it_stay_where_they_are(kinds, tmp_path, monkeypatch):
    real = with_others(tmp_path / "real")
    (real / "empty").mkdir()
    (link := tmp_path / "link").symlink_to(real)
    inodes = {path: path.stat().st_ino for path in (real, *real.rglob("*"))}
    monkeypatch.chdir(real)
    for kind, name in zip(KINDS, (".", link, "../real", "."), strict=True):
        kinds[kind].save(name)
        assert mn.load(".").fingerprint == kinds[kind].fingerprint
    assert Path.cwd() == real and sorted(tmp_path.iterdir()) == [link, real] and link.is_symlink()
    assert {path: path.stat().st_ino for path in inodes} == inodes
    assert [path.name for path in real.glob(".m*")] == [outputs.MANIFEST]


@pytest.mark.skipif(os.name != "posix", reason="reads permissions")
def test_what_was_private_stays_private(writers, tmp_path, monkeypatch):
    for n in (0, 1):
        for name in ("tokenizer", "results", "sample"):
            writers[name][1](tmp_path, n)
        for path in tmp_path.rglob("*"):
            private = 0o700 if path.is_dir() else 0o600
            assert not n or path.stat().st_mode & 0o777 == private
            path.chmod(private)
    (work := tmp_path / "shared" / "work").mkdir(0o755, parents=True)
    for root in (work.parent, tmp_path / "new"):
        monkeypatch.setenv("MUTANT_NB_CACHE", str(root))
        keep("key", {"words": b"private"})
    modes = [path.stat().st_mode & 0o077 for path in (work, tmp_path / "new", work.parent)]
    assert modes[:2] == [0, 0] and modes[2]


@pytest.mark.parametrize(
    "more",
    [{"text_hashes": {"hi": []}}, {"other_texts": [3]}, {"merged_from": [{"corpus_hash": 3}]}],
)
def test_a_damaged_record_of_texts_is_named(kinds, tmp_path, more):
    kinds["other bpe"].save(tmp_path)
    write(tmp_path, "recipe.json", json.dumps({"format_version": 2} | more))
    with pytest.raises(mn.InputError, match=r"recipe\.json: damaged"):
        mn.load(tmp_path)


@pytest.mark.parametrize("stand_in", [True, False])
def test_a_rename_that_fails_puts_the_old_files_back(kinds, tmp_path, monkeypatch, stand_in):
    """As on Windows, when another program has one of them open."""
    kinds["bpe"].save(out := tmp_path / "out")
    before, replace = contents(tmp_path), Path.replace

    def refuse(source, target):
        if source.name == "tokenizer.json" and source.parent.name == ".mutant-nb.draft":
            raise PermissionError(13, "In use", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse)
    stand_in or monkeypatch.setattr(outputs, "_place_stand_in", lambda *_: False)
    with pytest.raises(PermissionError, match=r"In use.*out.tokenizer\.json"):
        kinds["other bpe"].save(out)
    assert contents(tmp_path) == before


def test_a_file_system_without_locks_and_a_hidden_name(kinds, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    mn.save_recipe(kinds["bpe"], tmp_path / ".r.toml")
    assert sorted(path.name for path in tmp_path.iterdir()) == [outputs.MANIFEST, ".r.toml"]


SAVER = """
import sys, pathlib
from mutant_nb.runtime.outputs import writing
print(flush=True), input()
for _ in range(40):
    with writing(pathlib.Path(sys.argv[1]), "tokenizer") as draft:
        assert len({path.read_text() for path in draft.parent.glob("?")}) < 2
        for name in "abc":
            (draft / name).write_text(sys.argv[2])
"""


def test_a_folder_that_another_program_writes_in_is_not_traded(kinds, tmp_path, monkeypatch):
    traded = []
    monkeypatch.setattr(outputs, "_exchange", lambda *pair: traded.append(pair))
    kinds["bpe"].save(out := with_others(tmp_path / "out"))
    assert len(traded) == (os.name == "posix")
    write(out, "logs/step.txt", "7")
    kinds["other bpe"].save(out)
    assert len(traded) == (os.name == "posix")
    assert identity(mn.load(out)) == identity(kinds["other bpe"])


def test_writers_in_nested_folders_both_finish(kinds, tmp_path):
    def save_often(folder):
        for name in ["bpe", "other bpe"] * 8:
            kinds[name].save(folder)
        return identity(mn.load(folder))

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(save_often, [tmp_path / "out", tmp_path / "out" / "inner"]))
    assert found == [identity(kinds["other bpe"])] * 2


@pytest.mark.slow
def test_writers_in_one_folder_take_turns(kinds, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [subprocess.Popen([sys.executable, "-c", SAVER, tmp_path, n], **pipes) for n in "12"]
    for saver in savers:
        saver.stdout.readline()
    with ThreadPoolExecutor(6) as pool:
        ended = [pool.submit(saver.communicate, b"\n") for saver in savers]
        list(pool.map(lambda kind: kinds[kind].save(tmp_path), KINDS * 10))
    assert [saver.returncode for saver in savers] == [0, 0] and all(e.result() for e in ended)
    assert identity(mn.load(tmp_path)) in map(identity, kinds.values())
    assert sorted(outputs.intact(tmp_path, "tokenizer")) == sorted(visible(tmp_path))


def test_a_manifest_that_is_damaged_newer_or_reaches_outside(kinds, tmp_path):
    kinds["bpe"].save(out := tmp_path / "out")
    stored = json.loads((out / outputs.MANIFEST).read_bytes())
    for damaged in ("{", "[]", '{"format_version": 1, "files": {"tokenizer.json": 3}}'):
        write(out, outputs.MANIFEST, damaged)
        assert identity(mn.load(out)) == identity(kinds["bpe"])
        refuses(out, "tokenizer.json", lambda: kinds["patches"].save(out))
    write(out, outputs.MANIFEST, json.dumps(stored | {"format_version": 2}))
    refuses(out, outputs.MANIFEST, lambda: kinds["patches"].save(out, overwrite=True), "Upgrade")

    outside = Path(shutil.copy(out / "recipe.json", tmp_path / "precious.json"))
    (out / "link").symlink_to(tmp_path)
    names = ["../precious.json", str(outside), "link/precious.json"]
    stored["files"] |= dict.fromkeys(names, stored["files"]["recipe.json"])
    write(out, outputs.MANIFEST, json.dumps(stored))
    assert not set(names) & set(outputs.intact(out, "tokenizer"))
    for name in names:
        plan = [[name, outputs._stamp(outside), False]]
        write(out, ".mutant-nb.draft/.mutant-nb.plan", json.dumps(plan))
        mn.load(out)
    assert outside.exists()


def test_one_kind_of_output_does_not_replace_another(kinds, tmp_path):
    kinds["sentencepiece"].save(tmp_path)
    path = tmp_path / "tokenizer.model"
    refuses(tmp_path, path.name, lambda: mn.save_recipe(kinds["bpe"], path))


def test_our_outputs_beside_text_are_not_read_and_do_not_hide_it(writers, tmp_path):
    text = tmp_path / "hi"
    for name in ("news.txt", "training/a.txt", "details/b.txt"):
        write(text, name, f"नाव {name}")
    expected = mn.read_corpus(tmp_path).fingerprint
    for name in ("model", "shards", "export", "results", "recipe", "experiment"):
        writers[name][1](text, 0)
    assert mn.read_corpus(tmp_path).fingerprint == expected
    write(text, "mixes.csv", TABLE)
    assert len(mn.read_corpus(tmp_path)) == 5


def test_no_output_holds_a_path(writers, tmp_path):
    data = write(tmp_path, "text/en.txt", "\n".join(LINES)).parent
    mn.train(data, "bpe_frequency", 270, special_tokens={"eos": "</s>"}).save(
        base := tmp_path / "a"
    )
    mn.tokenize(base, data, tmp_path / "shards")
    mn.load(base / "tokenizer.json").export(tmp_path / "a.tiktoken")
    writers["model"][1](tmp_path / "model", 0)
    mn.lm.load_model(tmp_path / "model").save(tmp_path / "again")
    for path, content in contents(tmp_path).items():
        assert not any(os.fsencode(p) in content for p in (tmp_path.parent, sys.prefix)), path


@pytest.mark.parametrize("name", ["tokenizer.json", "recipe.json"])
def test_a_model_under_anothers_recipe_is_refused(tmp_path, name):
    for merge in ("ab", "cd"):
        byte_tokenizer(merge, tuple(merge)).save(tmp_path / merge)
    shutil.copy(tmp_path / "cd" / name, tmp_path / "ab")
    with pytest.raises(mn.InputError, match=r"tokenizer\.json: not the model.*remove recipe\.json"):
        mn.load(tmp_path / "ab")


@pytest.mark.parametrize("kind", ["bpe", "patches"])
def test_json_from_another_editor_loads_and_is_kept(kinds, tmp_path, kind):
    kinds[kind].save(tmp_path)
    for path in tmp_path.glob("[!.]*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert identity(mn.load(tmp_path)) == identity(kinds[kind])
    refuses(tmp_path, "recipe.json", lambda: kinds["other bpe"].save(tmp_path))


def test_a_users_added_token_loads_and_is_not_lost(kinds, tmp_path):
    kinds["bpe"].save(tmp_path)
    edited = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    edited.add_special_tokens(["<|user|>"])
    edited.save(str(tmp_path / "tokenizer.json"))
    assert mn.load(tmp_path).vocab_size == 301
    refuses(tmp_path, "tokenizer.json", lambda: kinds["bpe"].save(tmp_path))


def test_language_models(kinds, tmp_path):
    preset = choose_preset(MICRO, PROXIES)
    old, new = (new_model(kinds[kind], preset, 0) for kind in ("bpe", "other bpe"))
    kinds["sentencepiece"].save(ours := tmp_path / "ours")
    old.save(ours)
    assert not (ours / "tokenizer.model").exists()
    refuses(ours, "tokenizer.json", lambda: kinds["other bpe"].save(ours))
    new.save(ours)
    assert mn.lm.load_model(ours).tokenizer.vocab_size == 257
    new_model(kinds["other bpe"], preset, 1).network.save_pretrained(ours)
    refuses(ours, "model.safetensors", lambda: new.save(ours))
    new.save(ours, overwrite=True)


@pytest.mark.parametrize("name", ["results.csv", "results.parquet"])
def test_results(tmp_path, name):
    results, path = mn.load_results(STORED / name), tmp_path / name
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
    before = contents(tmp_path)
    for flag in ([], ["--overwrite"]):
        # The refusal comes before any tokenizer is loaded.
        assert run("evaluate", source, "--tokenizer", "./absent", "--out", out, *flag) == 2
        assert "never written over" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_evaluate_replaces_its_results_beside_the_text_and_others_on_request(tmp_path):
    text, other = write(tmp_path, "text/hi.csv", TABLE).parent, write(tmp_path, "a.csv", TABLE)
    command = ["evaluate", text, "--tokenizer", RELEASE / "rival", "--metric", "tokens", "--out"]
    assert [run(*command, text / "scores.csv") for _ in range(2)] == [0, 0]
    assert run(*command, other) == 2 and other.read_text("utf-8") == TABLE
    assert run(*command, other, "--overwrite") == 0 and mn.load_results(other).height == 1


def test_train_and_sweep_refuse_before_training(tmp_path, capsys):
    text = write(tmp_path, "text/en.txt", "\n".join(LINES))
    theirs = write(tmp_path, "trained/a/tokenizer.json", THEIRS).parent
    released = shutil.copytree(RELEASE / "rival", tmp_path / "trained" / "b")
    train = ["train", "--algorithm", "entropy_patches", "--out", theirs, text]

    def sweep(corpus=text, name="a", **options):
        variants = {name: "entropy_patches"}
        return mn.sweep(
            corpus, {"en": ["a b"]}, variants, metrics="tokens", out=tmp_path, **options
        )

    with no_training(tmp_path):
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
    """index.html experiments.html reference.html results.csv results.parquet reference.csv
    mixes.csv averages.parquet assets/vega.js details/report.json details/tallies.parquet
    executed/overview.ipynb languages/hin_Deva.html tokenizers/mutant.html training/mutant.html
    trained/mutant/tokenizer.json""".split(),
)
def test_a_report_refuses_a_strangers_file_before_training(tmp_path, name):
    write(tmp_path, name, THEIRS)
    request = Request(tmp_path, RELEASE / "data", ["mutant", str(RELEASE / "rival")])
    with no_training(tmp_path):
        refuses(tmp_path, name, lambda: build_report(request))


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
def test_notebooks_refuse_before_training(tmp_path, notebook, name):
    write(tmp_path, name, THEIRS)
    given = {"data": RELEASE / "data", "out": tmp_path, "languages": "en"}
    with no_training(tmp_path):
        refuses(tmp_path, name, lambda: run_here(notebook, **given))


def test_an_experiment_with_overwrite_keeps_a_file_until_it_has_the_new_one(tmp_path):
    costs, notes = (write(tmp_path, name, TABLE) for name in ("costs.csv", "notes.csv"))
    results_folder(tmp_path, "benchmark", overwrite=True)
    assert costs.read_text("utf-8") == TABLE
    save_summary(table := pl.DataFrame({"seconds": [1]}), costs)
    assert costs.read_text("utf-8").startswith("seconds,")
    refuses(tmp_path, "notes.csv", lambda: save_summary(table, notes))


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
            mn.evaluate(tokenizer, {"en": LINES[:200]}, metrics=["tokens"])
        return [str(notice.message) for notice in caught]

    tokenizer = mn.train({"en": LINES}, "entropy_patches")
    [entry] = (path for path in (cache / "trained-on").iterdir() if not path.suffix)
    [expected] = notices()
    assert "200" in expected
    for damage in DAMAGE:
        entry.write_bytes(damage(entry.read_bytes()))
        assert not notices()
        mn.train({"en": LINES}, "entropy_patches")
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
