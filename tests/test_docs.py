"""The manual: its Python runs, at a small size; its flags exist; its links lead somewhere."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from samples import MICRO, RUNG, byte_tokenizer, saved_model

import mutant_nb as mn
from mutant_nb import cli
from mutant_nb.runtime.files import bundled

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only sizes, and what would have to be downloaded, are replaced.
SMALLER = {
    r"steps=[\d_]+": "steps=2",
    r"\b\d{2,3}_\d{3}\b": "700",
    r'"(tiny|big)"': repr(MICRO | {"preset": "tiny", "megabytes": 0.003}),
    r'"cpu-1"': repr(RUNG),
    r'"scaled"': f"{MICRO | {'steps': 3}!r}, reference=plain",
    r'"distilbert/distilgpt2"': '"model"',
    r'"(llama4|gpt2|mutant-indic)(?:-plus)?"': r'"./\1"',
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder and variables as a reader of the manual would have them."""
    root, starter = tmp_path_factory.mktemp("desk"), mn.read_corpus()
    recipe = tomllib.loads(bundled("data", "recipes", "mutant-indic.toml").read_text("utf-8"))
    files = {
        f"DATA/train/{code}.txt": [f"{code} {n}" for n in range(30)] for code in recipe["languages"]
    }
    for code in ("en", "hi", "ta", "ur"):
        lines = starter.texts(code).head(500)
        files |= {f"my_text/{code}.txt": lines[20:], f"test/{code}.txt": lines[:20]}
    files["eng.test.tsv.xz"] = ["unkind\tun @@kind\t010"]
    files["questions.jsonl"] = blocks(ROOT / "docs" / "models.md", "json")
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(lines), encoding="utf-8")
    shutil.copytree(bundled("data", "recipes"), root / "data" / "recipes")
    for name in ("llama4", "gpt2", "mutant-indic"):
        byte_tokenizer(name).save(root / name)
    saved_model(root / "model", "gpt2", tied=True)
    corpus, test = (mn.read_corpus(root / name) for name in ("my_text", "test"))
    ours, plain = (
        mn.train(corpus, name, 700, engine="numba") for name in ("mutant", "bpe_frequency")
    )
    ours.save(root / "ours")
    scope = {"mn": mn, "pl": pl, "Path": Path, "tomllib": tomllib, "ours": ours, "plain": plain}
    scope |= {
        "corpus": corpus,
        "test": test,
        "parallel": test,
        "results": mn.evaluate([ours], test),
    }
    return root, scope | {"held_out_code": {"code": ["get_user(userName)"]}}


@pytest.mark.filterwarnings("ignore::mutant_nb.Notice")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, desk, monkeypatch):
    monkeypatch.chdir(desk[0])
    scope = dict(desk[1])
    for source in blocks(page, "python"):
        for pattern, smaller in SMALLER.items():
            source = re.sub(pattern, smaller, source)
        exec(compile(source, page.name, "exec"), scope)


def test_commands_use_flags_and_parameters_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(re.sub(r"\[.*\]", "", line), comments=True) for line in lines]
    ours = [words[1:] for words in commands if words[:1] == ["mutant-nb"]]
    assert len(ours) > 5 and all(cli._parse(words).run for words in ours)
    for _, notebook, *words in (words for words in commands if words[:1] == ["papermill"]):
        cells = json.loads((ROOT / notebook).read_bytes())["cells"]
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
