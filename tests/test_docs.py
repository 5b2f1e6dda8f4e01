"""The manual and the docstrings: examples run at a small size, and flags and links exist."""

import doctest
import inspect
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import types
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from samples import MICRO, byte_tokenizer, saved_model

import mutant_nb as mn
from mutant_nb import cli
from mutant_nb.corpus import starter as sample
from mutant_nb.lm import experiments as swap
from mutant_nb.lm import presets
from mutant_nb.training.recipe import default_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
reference = types.SimpleNamespace(**runpy.run_path(ROOT / "docs" / "write_reference.py"))
NAMED = dict(map(reference.find, " ".join(reference.TOPICS.values()).split()))
PUBLIC = NAMED | {
    f"{name}.{key}": member
    for name, thing in NAMED.items()
    for key, member in reference.members(thing).items()
    if inspect.isfunction(member)
}
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing)}
SMALLER = {r"steps=\d+": "steps=2", r"\b(8_192|65_536)\b": "900", r"seeds=3": "seeds=2"}
STAND_INS = {
    r'"(llama4|mutant-indic)(?:-plus)?"': r'"./small/\1"'
}  # the real ones are slow to load


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def smaller(source, changes):
    for pattern, replacement in changes.items():
        source = re.sub(pattern, replacement, source)
    return source


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """Stand-ins for what a reader would download, and a fifth of the sample."""
    root = tmp_path_factory.mktemp("downloads")
    for name in ("llama4", "mutant-indic"):
        byte_tokenizer(name).save(root / "small" / name)
    merging = mn.train({"en": ["aaabdaaabac"]}, "bpe_frequency", 259, portable=True)
    model = mn.lm.replace_tokenizer(saved_model(root / "bytes", "gpt2", tied=True), merging)
    model.save(root / "distilbert" / "distilgpt2")
    shutil.copytree(ROOT / "data" / "recipes", root / "data" / "recipes")
    recipe = tomllib.loads((root / "data" / "recipes" / "mutant-indic.toml").read_text("utf-8"))
    (root / "DATA" / "train").mkdir(parents=True)
    for code in recipe["languages"]:
        (root / "DATA" / "train" / f"{code}.txt").write_text("\n".join(map(str, range(30))))
    return root, {code: lines[::5] for code, lines in sample.starter_training_text().items()}


@pytest.fixture
def desk(downloads, tmp_path, monkeypatch):
    """An example has nothing else to start from: it makes its own files and variables."""
    monkeypatch.chdir(shutil.copytree(downloads[0], tmp_path / "desk"))
    monkeypatch.setattr(sample, "starter_training_text", lambda: downloads[1])
    # Our engine learns the same merges, and needs no process of its own.
    monkeypatch.setattr("mutant_nb.training.recipe.SMALL_BYTES", 0)
    monkeypatch.setattr(swap, "gpt2_of_size", lambda size: byte_tokenizer("gpt2"))
    for name in ("tiny", "cpu-1"):
        small = replace(presets.PROXIES[name], **MICRO, megabytes=0.004)
        monkeypatch.setitem(presets.PROXIES, name, small)
    monkeypatch.setitem(presets.SWAPS, "scaled", replace(presets.SWAPS["scaled"], **MICRO, steps=3))


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.name
)
@pytest.mark.slow
def test_a_pages_examples_run_from_nothing(page, desk, capsys):
    scope = {}
    for source in blocks(page, "python"):
        exec(compile(smaller(source, SMALLER | STAND_INS), page.name, "exec"), scope)
    checks = re.findall(r"^print\(.* == .*\)$", "".join(blocks(page, "python")), re.M)
    verdicts = [line for line in capsys.readouterr().out.splitlines() if line in ("True", "False")]
    assert verdicts == ["True"] * len(checks)


@pytest.mark.slow
def test_the_readmes_examples_give_what_the_readme_shows(outside, tmp_path):
    """As printed, in a fresh Python. The starter's text changes a little with Python's version."""
    outside("llama4")
    [picture, training], [shown] = blocks(PAGES[0], "python"), blocks(PAGES[0], "text")
    drawn = picture.replace("mn.charts", "chart = mn.charts")
    source = f"{drawn}assert len(chart.data.values) == 3 * 6\n{training}"
    command = [sys.executable, "-X", "utf8", "-c", source]
    printed = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    number = r"-?\d[\d.]*"
    assert re.sub(number, "0", printed).split() == re.sub(number, "0", shown).split()
    ours, theirs = (list(map(float, re.findall(number, text))) for text in (printed, shown))
    assert ours == pytest.approx(theirs, rel=0.1, abs=0.01)


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.slow
def test_a_docstrings_example_runs_and_prints_what_it_says(name, desk):
    mn.write_sample("sample")
    text = reference.sections(PUBLIC[name])["Example"]
    examples = doctest.DocTestParser().get_examples(text)
    changes = SMALLER | ({} if any(example.want for example in examples) else STAND_INS)
    scope, runner = {"mn": mn, "pl": pl}, doctest.DebugRunner()
    for example in examples:
        example.source = smaller(example.source, changes)
        if example.want:
            runner.run(doctest.DocTest([example], scope, name, None, 0, None), clear_globs=False)
        elif not example.options.get(doctest.SKIP):
            exec(example.source, scope)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_explains_each_argument_and_stands_alone(name):
    parts = reference.sections(FUNCTIONS[name])
    arguments = [key for key in inspect.signature(FUNCTIONS[name]).parameters if key != "self"]
    assert list(reference.items(parts.get("Args", ""))) == arguments
    assert not re.search(r"docs/|\.md\b", FUNCTIONS[name].__doc__)


def test_the_docstring_of_train_has_every_common_setting():
    listed = reference.items(reference.sections(mn.train)["Settings"])
    assert {*default_recipe("mutant").names, "alphabet"} - {"vocab_size"} <= set(listed)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name in NAMED])
@pytest.mark.slow
def test_a_misspelt_keyword_gets_one_message_with_the_right_one(name):
    function = FUNCTIONS[name]
    given = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
    takes_settings = "settings" in inspect.signature(function).parameters
    base = byte_tokenizer()
    needed = [base if p.name == "base" else {"a": {}} for p in given if p.default is p.empty]
    needed = [*needed[:2], 256] if function is mn.prune else needed
    wrong = given[-1].name + "x"
    with pytest.raises(TypeError, match=f"{wrong!r}. Did you mean {given[-1].name!r}") as caught:
        function(*needed * takes_settings, **{wrong: 1})
    assert isinstance(caught.value, mn.InputError)


def test_the_reference_is_whole_and_up_to_date():
    modules = {"mn": mn, "mn.charts": mn.charts, "mn.lm": mn.lm, "mn.widgets": mn.widgets}
    names = {f"{path}.{name}" for path, module in modules.items() for name in module.__all__}
    assert set(NAMED) == names | {"fetch", "hold_out"}
    for path, page in reference.pages().items():
        assert path.read_text(encoding="utf-8") == page, "run python docs/write_reference.py"


def test_commands_use_flags_and_parameters_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(re.sub(r"\[.*\]", "", line), comments=True) for line in lines]
    ours = [words[1:] for words in commands if words[:1] == ["mutant-nb"]]
    assert len(ours) > 5 and all(cli._parse(words).run for words in ours)
    for _, notebook, *words in (words for words in commands if words[:1] == ["papermill"]):
        cells = json.loads((ROOT / "notebooks" / Path(notebook).name).read_bytes())["cells"]
        [source] = (
            "".join(c["source"]) for c in cells if "parameters" in c["metadata"].get("tags", ())
        )
        asked = {words[index + 1] for index, word in enumerate(words) if word == "-p"}
        assert asked <= set(re.findall(r"^(\w+) =", source, re.M))


def test_links_lead_to_files_and_headings():
    broken = []
    for page in [*PAGES, *ROOT.glob("data/*/README.md")]:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
            anchors = [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
            ]
            broken += [f"{page.name}: {link}"] * (
                not target.exists() or anchor not in ("", *anchors)
            )
    assert not broken
