import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from html import unescape

import nbformat
import papermill
import polars as pl
import pytest
from samples import byte_tokenizer

import mutant_nb as mn
from mutant_nb.cli import main
from mutant_nb.metrics.catalogue import METRICS
from mutant_nb.reports.pages import Page
from mutant_nb.runtime.files import bundled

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
    for name, lines in files.items():
        (root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "data" / name).write_text("\n".join(lines), encoding="utf-8")
    byte_tokenizer(HOSTILE).save(root / "rival")
    assert report(root) == 0
    return root


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first, tmp_path / "copy")


def arguments(root):
    paths = ["--data", root / "data", "--out", root / "out {a}", "--tokenizer", root / "rival"]
    return ["report", *map(str, paths), "--tokenizer", "mutant", "--vocab-size", "400"]


def report(root, *more):
    return main([*arguments(root), *map(str, more)])


def changed_by(root, *more):
    def times():
        return {p: p.stat().st_mtime_ns for p in (root / "out {a}").rglob("*") if p.is_file()}

    before = times()
    assert report(root, *more) == 0
    return {path.name for path, time in times().items() if before.get(path) != time}


def test_pages_link_up_and_need_no_network(first):
    out = first / "out {a}"
    pages = list(out.rglob("*.html"))
    assert len(pages) == len(list(out.glob("executed/*.ipynb"))) == 2 + 2 + 3
    assert sorted(path.name for path in first.iterdir()) == ["data", "out {a}", "rival"]
    for page in pages:
        html = page.read_text(encoding="utf-8")
        links = set(re.findall(r'(?:href|src)="(?!data:)([^"]+)"', html))
        assert all((page.parent / link).is_file() for link in links)
        assert set(pages) <= {(page.parent / link).resolve() for link in links}
        assert "<script>alert" not in html
    assert HOSTILE in unescape((out / "index.html").read_text(encoding="utf-8"))


def test_the_dashboard_in_a_browser_with_no_network(first, browser):
    page, problems = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    for event in ("pageerror", "requestfailed", "dialog"):
        page.on(event, problems.append)
    page.goto((first / "out {a}" / "index.html").as_uri())
    assert "not yet run" in page.inner_text("main") and HOSTILE in page.inner_text("main")
    links = page.eval_on_selector_all("nav a[href$='.html']", "all => all.map(a => a.href)")
    assert len(links) == 7
    for link in sorted(links, key=lambda link: link.endswith("reference.html")):
        page.evaluate("link => [...document.links].find(a => a.href == link).click()", link)
        page.wait_for_url(lambda url, link=link: url == link)
        page.wait_for_function(
            "document.querySelector('.chart') && [...document.querySelectorAll('.chart')]"
            ".every(chart => chart.querySelector('.role-mark > [aria-label]'))"
        )

    assert "not from your text" in page.inner_text("main")
    board = page.locator("table.sortable").nth(1)

    def column(index):
        cells = board.locator(f"tbody td:nth-child({index})")
        return cells.evaluate_all("all => all.map(cell => +cell.dataset.value)")

    before = column(4)
    board.get_by_text("Bytes per token").click()
    assert column(4) == sorted(before) != before and len(before) >= 14
    board.get_by_text("Bytes per token").click()
    assert column(4) == sorted(before, reverse=True)

    chart = page.locator(".chart").first

    def across(name):
        return chart.locator(
            f".mark-symbol.role-mark [aria-label*='tokenizer: {name};']"
        ).bounding_box()["x"]

    for metric in ("fertility", "bytes_per_token"):  # GPT-2 is far behind on both
        chart.locator("select").first.select_option(metric)
        chart.get_by_text(METRICS[metric].title + " (").first.wait_for()
        assert across("gpt2") < across("llama4")
    for title, start in {
        "CSV": "rank,tokenizer",
        "Markdown": "| rank |",
        "LaTeX": "\\begin",
    }.items():
        with page.expect_download() as download:
            page.get_by_role("link", name=title, exact=True).first.click()
        assert download.value.path().read_text(encoding="utf-8").startswith(start)
    assert not problems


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
    assert stored.filter(own).select(keys).equals(direct.filter(own).select(keys))
    value = direct.filter(tokenizer="mutant", language="hin_Deva", metric="fertility")["value"][0]
    page = (out / "languages" / "hin_Deva.html").read_text(encoding="utf-8")
    assert f"mutant needs the fewest tokens: {value:.2f} a word" in page
    assert f">{value:.3f}</td>" in page  # from the notebook's own Polars


def test_a_rerun_does_only_what_changed(root):
    assert changed_by(root) == set()
    (root / "data/parallel/set/hi.txt").write_text("एक\nदो\nतीन", encoding="utf-8")
    changed = changed_by(root)
    assert {"hin_Deva.html", "results.csv", "tokenizer-mutant.ipynb"} <= changed
    assert not {"tokenizer.json", "language-eng_Latn.ipynb"} & changed
    changed_by(root, "--language", "hi")
    assert [p.name for p in (root / "out {a}" / "languages").iterdir()] == ["hin_Deva.html"]


def test_an_algorithm_can_be_the_baseline(root):
    assert report(root, "--language", "hi", "--baseline", "bpe_frequency") == 0
    results = mn.load_results(root / "out {a}" / "results.parquet")
    assert set(results["baseline"]) == {None, "bpe_frequency"}


def with_cell(root, source):
    notebook = nbformat.read(bundled("notebooks", "language.ipynb"), as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(source))
    (root / "mine").mkdir(exist_ok=True)
    nbformat.write(notebook, root / "mine" / "language.ipynb")
    return "--notebooks", str(root / "mine")


def test_one_failure_is_named_and_leaves_the_rest(root, capsys):
    leak = "assert 'earlier' not in globals()\nearlier = 1\n"
    mine = with_cell(root, f"{leak}if language == 'hin_Deva':\n    raise KeyError('my cause')")
    assert report(root, *mine) == 1
    errors = re.findall("error: .*", capsys.readouterr().err)
    assert len(errors) == 1 and "language-hin_Deva.ipynb failed: KeyError: 'my cause'" in errors[0]
    out = root / "out {a}"
    assert "my cause" in (out / "index.html").read_text(encoding="utf-8")
    assert "other metrics" in (out / "languages" / "eng_Latn.html").read_text(encoding="utf-8")
    assert report(root, *mine) == 1
    assert "Ran 1 notebooks" in capsys.readouterr().out


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_the_kernels_and_a_rerun_resumes(root):
    source = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(90)"
    command = [sys.executable, "-m", "mutant_nb", *arguments(root), *with_cell(root, source)]
    marker, index = root / "out {a}" / "executed" / "pid", root / "out {a}" / "index.html"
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


@pytest.mark.parametrize("name", ["overview", "language", "tokenizer"])
def test_notebooks_run_with_their_defaults(name, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    source = bundled("notebooks", f"{name}.ipynb")
    assert not any(cell.get("outputs") for cell in json.loads(source.read_bytes())["cells"])
    outputs = json.dumps([c.get("outputs") for c in papermill.execute_notebook(source, None).cells])
    assert "uses the starter data" in outputs and "vnd.vegalite" in outputs


def test_page_names_stay_in_their_folder():
    names = ["a/b", "a-b", "A-B", "../../x", "..", "भारत", "x" * 500]
    paths = [Page("tokenizer", name, name).html for name in names]
    assert all(re.fullmatch(r"tokenizers/[\w-]{1,60}\.html", path, re.ASCII) for path in paths)
    assert len({path.lower() for path in paths}) == len(names)
