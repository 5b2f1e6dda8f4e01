import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from html import unescape
from pathlib import Path

import nbformat
import papermill
import polars as pl
import pytest
from kills import assert_old_or_new, needs_exchange
from notebook_runs import edited, shown_here, write_lines
from polars.testing import assert_frame_equal
from samples import byte_tokenizer, values

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.reports import build
from mutant_nb.reports.execute import Mask
from mutant_nb.reports.pages import Page
from mutant_nb.runtime import outputs
from mutant_nb.runtime.cache import cached
from mutant_nb.runtime.files import bundled

pytestmark = pytest.mark.slow

HOSTILE = "../<script>alert(1)</script>{{x}}"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A data folder, a rival with a hostile name, and the report on them."""
    root = tmp_path_factory.mktemp("report")
    starter = mn.read_corpus()
    files = {
        "train/hi.txt": starter.texts("hi").head(400),
        "train/=1+1 {x}.txt": [f"<script>alert({n})</script> {{{{x}}}}" for n in range(60)],
        "parallel/set/hi.txt": ["यह एक वाक्य है।", "भारत एक देश है।", "नमस्ते"],
        "parallel/set/en.txt": ["This is a sentence.", "India is a country.", "Hello"],
    }
    write_lines(root / "data", files)
    byte_tokenizer(HOSTILE).save(root / "rival")
    assert report(root) == 0
    return root


@pytest.fixture
def root(first, tmp_path, one_kernel):
    return shutil.copytree(first, tmp_path / "copy")


def arguments(root):
    paths = ["--data", root / "data", "--out", root / "out {a}", "--tokenizer", root / "rival"]
    return ["report", *map(str, paths), "--tokenizer", "mutant", "--vocab-size", "400"]


def report(root, *more):
    return main([*arguments(root), *map(str, more)])


def changed_by(root, *more):
    def times():
        paths = (p for p in (root / "out {a}").rglob("*") if p.is_file() and p.name[0] != ".")
        return {p: p.stat().st_mtime_ns for p in paths}

    before = times()
    assert report(root, *more) == 0
    return {path.name for path, time in times().items() if before.get(path) != time}


def test_pages_link_up_and_need_no_network(first):
    out = first / "out {a}"
    pages = list(out.rglob("*.html"))
    assert len(pages) == len(list(out.glob("executed/*.ipynb"))) == 3 + 2 + 3 + 1
    assert sorted(path.name for path in first.iterdir()) == ["data", "out {a}", "rival"]
    for page in pages:
        html = page.read_text(encoding="utf-8")
        links = set(re.findall(r'(?:href|src)="(?!data:|#)([^"]+)"', html))
        assert all((page.parent / link).is_file() for link in links)
        assert all(f'id="{part}"' in html for part in re.findall(r'href="#([^"]+)"', html))
        assert set(pages) <= {(page.parent / link).resolve() for link in links}
        assert "<script>alert" not in html
    assert HOSTILE in unescape((out / "index.html").read_text(encoding="utf-8"))


def test_the_table_and_the_findings_are_what_evaluate_gives(first):
    out = first / "out {a}"
    stored = mn.load_results(out / "results.csv").filter(dataset="set")
    direct = mn.evaluate(
        [out / "trained" / "mutant", first / "rival"],
        first / "data" / "parallel" / "set",
        baseline="mutant",
    )
    keys = ["tokenizer", "language", "metric", "value", "low", "high"]
    own = ~pl.col("metric").str.starts_with("nsl")
    assert_frame_equal(stored.filter(own).select(keys), direct.filter(own).select(keys))
    value = direct.filter(tokenizer="mutant", language="hin_Deva", metric="fertility")["value"][0]
    page = (out / "languages" / "hin_Deva.html").read_text(encoding="utf-8")
    assert f"Tokens per word, on 3 documents of set: mutant has {value:.3f}" in page
    everything = mn.load_results(out / "results.parquet")
    assert {"fertility", "nsl", "renyi_efficiency", "morph_f1"} < set(everything["metric"])
    assert set(everything["dataset"]) == {"set", "held-out", "starter (model-labelled)"}


def test_a_rerun_does_only_what_changed(root):
    assert changed_by(root) == set()
    (root / "data/parallel/set/hi.txt").write_text("एक\nदो\nतीन", encoding="utf-8")
    changed = changed_by(root)
    assert {"hin_Deva.html", "results.csv", "tokenizer-mutant.ipynb"} <= changed
    assert not {"tokenizer.json", "train-mutant.ipynb", "eng_Latn.parquet"} & changed
    out = root / "out {a}"
    copy = shutil.copy(out / "executed/language-eng_Latn.ipynb", out / "executed/language-my.ipynb")
    (out / "languages" / "notes.html").write_text("mine")
    changed_by(root, "--language", "hi", "--baseline", "bpe_frequency")  # an algorithm may be that
    assert set(mn.load_results(out / "results.parquet")["baseline"]) == {None, "bpe_frequency"}
    assert copy.exists() and not (out / "executed/language-eng_Latn.ipynb").exists()
    assert sorted(p.name for p in (out / "languages").iterdir()) == ["hin_Deva.html", "notes.html"]


def test_a_function_from_a_file_and_the_screen(root):
    out, source = root / "out {a}", root / "mine.py"

    def hindi_tokens(body, *more):
        source.write_text(f"def cut(text):\n    return {body}\n")
        usual = arguments(root)
        assert main([*usual[:5], "--tokenizer", f"{source}:cut", *more, *usual[5:]]) == 0
        stored = mn.reports.load_report(out)
        assert stored.baseline == HOSTILE  # although the function comes first
        rows = stored.results.filter(language="hin_Deva", metric="tokens")
        return dict(rows["tokenizer", "value"].rows())

    tokens = hindi_tokens("list(text)", "bpe_frequency")
    assert tokens["cut"] == 15 + 15 + 6
    screened = mn.load_results(out / "predictability" / "results.parquet")
    found = values(screened, tokenizer="mutant", language="hin_Deva")
    assert found["nsl"] == tokens["mutant"] / tokens["bpe_frequency"]
    assert "predictability.html" in (out / "index.html").read_text("utf-8")
    assert hindi_tokens("[text]")["cut"] == 3 and not list(out.rglob("predictability.*"))
    dashboard = (out / "index.html").read_text("utf-8")
    assert "cut is a function with no known vocabulary, so it is not chosen" in dashboard
    assert ">mutant needs" in dashboard and ">cut needs" not in dashboard


def test_what_is_missing_is_made_again_and_what_was_changed_needs_overwrite(root):
    out = root / "out {a}"
    same = ("results.csv", "details/report.json", "trained/mutant/recipe.json", "index.html")
    before = [(out / name).read_bytes() for name in same]
    damage = {
        "details/report.json": "[]",
        "details/languages/hin_Deva.parquet": "\0" * 99,
        "trained/mutant/recipe.json": "[]",
        "executed/language-eng_Latn.ipynb": '{"cells": [3], "metadata": {}}',
        "executed/language-hin_Deva.ipynb": "[]",
    }
    (out / "results.csv").unlink()
    assert changed_by(root) == {"results.csv"}
    for name, content in (damage | {"index.html": "mine"}).items():
        (out / name).write_text(content)
    assert report(root) == 2 and (out / "index.html").read_text() == "mine"
    assert report(root, "--overwrite") == 0
    assert [(out / name).read_bytes() for name in same] == before


@needs_exchange
def test_a_killed_report_is_the_old_one_or_the_new(root, tmp_path, monkeypatch):
    (out := root / "out {a}" / "notes.txt").write_text("mine")
    monkeypatch.setattr(build, "_score_and_draw", lambda *_: None)  # it is run once for each kill
    monkeypatch.setattr(build, "write_pages", lambda draft, *_: (draft / "index.html").unlink())
    (root / "data/parallel/set/hi.txt").write_text("एक\nदो\nतीन", encoding="utf-8")
    assert_old_or_new(lambda: report(root), out.parent, tmp_path / "kills", "report")


def assert_no_path(root):
    ours = (root.parents[1], sys.prefix, sys.base_prefix, bundled(), cached())
    folders = [*map(str, ours), f"{tempfile.gettempdir()}/", f"{Path.home()}/", "../data"]
    for name in outputs.files_in(out := root / "out {a}"):
        content = (out / name).read_bytes()
        assert not [folder for folder in folders if folder.encode() in content], name


def test_a_report_holds_no_path_of_this_machine(first):
    assert_no_path(first)
    assert (
        "‹data›" in nbformat.read(first / "out {a}/executed/train-mutant.ipynb", 4).cells[2].source
    )


def test_paths_are_masked_and_text_that_only_looks_like_one_is_not(monkeypatch):
    monkeypatch.setattr(os.path, "expanduser", lambda name: name.replace("~", "/home/asha"))
    masked = Mask({Path("/home/asha/text"): "‹data›", Path("/one"): "‹report›"})
    assert masked({"a": ["\x1b[36m~/text/train/hi.txt:3", "'/home/asha/texts/x/y.py'", 3]}) == {
        "a": ["\x1b[36m‹data›/train/hi.txt:3", "'‹home›/y.py'", 3]
    }
    assert masked("/one/a /one a/one/b /ones/c") == "‹report›/a /one a/one/b /ones/c"


def test_a_report_waits_for_its_folder_and_holds_it_to_the_last_page(root, monkeypatch):
    other, events = ExitStack(), []

    def finish_the_other(message):
        events.append(message)
        other.close()

    def write_pages(*_):
        with (root / "out {a}" / outputs.LOCK).open("ab") as lock:
            events.append("free" if outputs._lock(lock.fileno()) else "pages")

    monkeypatch.setattr(outputs, "notify", finish_the_other)
    monkeypatch.setattr(outputs, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(build, "save_details", lambda *_, **__: events.append("details"))
    monkeypatch.setattr(build, "write_pages", write_pages)
    other.enter_context(outputs.holding(root / "out {a}"))
    assert report(root) == 0
    assert "Waiting" in events[0] and events[1:] == ["details", "pages"]
    assert not (root / "out {a}" / outputs.LOCK).exists()


def with_cell(root, source):
    return "--notebooks", str(edited("language", root / "mine", more=source))


def test_an_edit_to_the_definitions_reaches_the_table_and_the_dashboard(root):
    line = '"words_per_token": Metric("Words per token", "higher", words, tokens),\n'
    changes = [("renyi_order = 2.5", "renyi_order = 3"), ('"nsl": M', f'{line}    "nsl": M')]
    assert report(root, "--notebooks", edited("language", root / "mine", *changes)) == 0
    out, hindi = (
        root / "out {a}",
        (root / "data/parallel/set/hi.txt").read_text("utf-8").split("\n"),
    )
    results = mn.load_results(out / "results.parquet").filter(tokenizer=HOSTILE)
    # The rival has a token for each byte.
    data = "".join(hindi).encode()
    entropy = math.log2(sum((n / len(data)) ** 3 for n in Counter(data).values())) / (1 - 3)
    found = values(results, language="hin_Deva", dataset="set")
    assert found["renyi_efficiency"] == pytest.approx(entropy / 8)
    assert found["words_per_token"] == pytest.approx(9 / len(data))
    page = (out / "index.html").read_text(encoding="utf-8")
    board = page[page.index('class="sortable"') : page.index("Export:")]
    for metric in ("renyi_efficiency", "words_per_token"):
        mean = results.filter(pl.col("language") != "eng_Latn", metric=metric)["value"].mean()
        assert f">{mean:.3f}\n" in board
    assert "Words per token" in board and "Σ words / Σ tokens" in page and ".pow(3)" in page
    assert "Words per token" in (out / "languages" / "hin_Deva.html").read_text(encoding="utf-8")


def test_edits_to_training_and_averaging_reach_the_dashboard(root):
    edited("train", root / "mine", ("vocab_size=vocab_size", "vocab_size=300"), ('"none"', '"nfd"'))
    edited(
        "tokenizer",
        root / "mine",
        ('.remove(metric="premium", language="eng_Latn")', '.remove(language="hin_Deva")'),
        ('pl.col("value").mean(),', 'pl.col("value").max() + 7,'),
    )
    assert report(root, "--notebooks", root / "mine") == 0
    trained = mn.load(root / "out {a}" / "trained" / "mutant")
    assert (trained.vocab_size, trained.recipe["settings"]["normalizer"]) == (300, "nfd")
    page = (root / "out {a}" / "index.html").read_text(encoding="utf-8")
    assert ">8.000\n" in page  # the baseline's NSL
    assert "Running text is averaged over 1 language of held-out." in page


def test_a_notebook_with_a_new_name_is_run_and_linked(root):
    (root / "mine").mkdir()
    sources = {
        "index": ["print('once')"],
        "each": ["folder = language = ''", "print(language, 'of', folder)"],
        "saves": [
            "import mutant_nb as mn, polars as pl, random\n"
            "mn.save_results(pl.DataFrame({'x': [random.random()]}), '../mine.csv')"
        ],
    }
    for name, code in sources.items():
        cells = list(map(nbformat.v4.new_code_cell, code))
        cells[0].metadata.tags = ["parameters"] * (name == "each")
        mine = nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
        nbformat.write(mine, root / "mine" / f"{name}.ipynb")
    assert report(root, "--notebooks", root / "mine") == 0
    out = root / "out {a}"
    links = re.findall(r'href="(more/[^"]+)"', (out / "index.html").read_text(encoding="utf-8"))
    pages = "".join((out / link).read_text(encoding="utf-8") for link in links)
    assert len(links) == 2 + 3 and "<pre>once" in pages and "<pre>hin_Deva of .." in pages
    (out / "executed" / "more-saves.ipynb").unlink()
    # What an abandoned run left in the draft is no part of the next report.
    for name in ("trained/private/tokenizer.json", "details/languages/deu_Latn.parquet"):
        write_lines(out / ".mutant-nb.report", {name: ["private"]})
    assert "mine.csv" in changed_by(root, "--notebooks", root / "mine")
    assert not (out / "trained/private").exists() and not list(out.rglob("deu_Latn*"))
    assert report(root) == 0 and not (out / "more").exists()


def test_a_broken_definition_is_named_and_leaves_no_stale_figures(root, capsys):
    mine = edited(
        "language", root / "mine", ('"lower", tokens, words', '"lower", tokens, pl.col("wrods")')
    )
    assert report(root, "--notebooks", mine) == 1
    assert "Did you mean 'words'" in capsys.readouterr().err
    page = (root / "out {a}" / "index.html").read_text(encoding="utf-8")
    assert "No language was scored" in page and "Leaderboard" not in page


@pytest.mark.parametrize(
    ("name", "parameter"), [("language", "scores_file"), ("tokenizer", "averages_file")]
)
def test_a_notebook_that_cannot_give_its_figures_is_refused_before_any_work(
    first, tmp_path, capsys, name, parameter
):
    mine = edited(name, tmp_path / "mine", (f'{parameter} = ""', ""))
    assert report(first, "--notebooks", mine, "--out", tmp_path / "out") == 2
    message = rf"{name}\.ipynb: has no parameter {parameter}.*`mutant-nb lab --refresh`"
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "out").exists()


def test_failures_and_notices_are_passed_on_and_the_rest_still_runs(root, capsys):
    leak = "assert 'earlier' not in globals()\nearlier = 1\n"
    leak += "import os, warnings\nwarnings.warn(os.getcwd())\nprint(__import__('mutant_nb'))\n"
    leak += "warnings.warn(f'A \\\"notice\\\" from {os.getcwd()}', mn.Notice)\n"
    mine = with_cell(root, f"{leak}if language == 'hin_Deva':\n    raise KeyError(os.getcwd())")
    edited("overview", root / "mine", ("    sortable,\n", "    open_dashboard,\n"))
    assert report(root, *mine) == 1
    printed = capsys.readouterr().err
    assert printed.count('A "notice" from ‹report›/executed') == 1
    language, overview = re.findall("error: .*", printed)
    assert "language-hin_Deva.ipynb failed: KeyError: '" in language
    assert re.search(
        r"overview\.ipynb failed: .*'open_dashboard'.*`mutant-nb lab --refresh`", overview
    )
    out = root / "out {a}"
    index = (out / "index.html").read_text(encoding="utf-8")
    assert "‹report›/executed" in index and 'class="sortable"' not in index
    assert_no_path(root)
    assert "other metrics" in (out / "languages" / "eng_Latn.html").read_text(encoding="utf-8")
    assert report(root, *mine) == 1
    again = capsys.readouterr()
    assert "Ran 2 notebooks;" in again.out and 'A "notice"' in again.err


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_the_kernels_and_a_rerun_resumes(root):
    marker, index = root / "pid", root / "out {a}" / "index.html"
    source = f"import os, time\nopen('{marker}', 'w').write(str(os.getpid()))\ntime.sleep(90)"
    command = [sys.executable, "-m", "mutant_nb", *arguments(root), *with_cell(root, source)]
    before = index.read_bytes()
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while not (marker.exists() and marker.read_text()) and child.poll() is None:
            time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.communicate(timeout=60)[1]
    assert child.returncode == 130 and index.read_bytes() == before
    with pytest.raises(ProcessLookupError):
        os.kill(int(marker.read_text()), 0)
    assert changed_by(root) == set()


def test_a_misspelt_notebook_parameter(first):
    parameters = {"folder": str(first / "out {a}"), "langauge": "hi"}
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'language'"):
        papermill.execute_notebook(bundled("notebooks", "language.ipynb"), None, parameters)


def test_notebooks_run_with_their_defaults(monkeypatch, tmp_path, one_kernel):
    """With no folder, a notebook makes a report on the starter data. The others then read that."""
    byte_tokenizer().save(tmp_path)
    small = {
        "languages": ["hi", "code"],
        "tokenizers": ["mutant", str(tmp_path)],
        "vocab_size": 400,
    }
    monkeypatch.setattr(build, "Request", partial(build.Request, **small))
    found = [shown_here("overview")]
    [folder] = cached("reports").iterdir()
    for shown in found + [shown_here(name, folder=folder) for name in ("language", "tokenizer")]:
        assert "uses the starter data" in shown and "vnd.vegalite" in shown
    five = {"fertility", "nsl", "renyi_efficiency", "morph_f1", "identifier_f1"}
    assert five < set(mn.reports.load_report(folder).results["metric"])


def test_page_names_stay_in_their_folder():
    names = ["a/b", "a-b", "A-B", "../../x", "..", "भारत", "x" * 500]
    paths = [Page("tokenizer", name, name).html for name in names]
    assert all(re.fullmatch(r"tokenizers/[\w-]{1,60}\.html", path, re.ASCII) for path in paths)
    assert len({path.lower() for path in paths}) == len(names)
