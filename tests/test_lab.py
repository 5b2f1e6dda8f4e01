"""`mutant-nb lab`, and the playground in real JupyterLab."""

import os
import re
import secrets
import shlex
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

import nbformat
import pytest
from samples import LEFT_TO_RIGHT, NUMBERS

from mutant_nb.cli import main
from mutant_nb.cli.lab import copy_notebooks
from mutant_nb.runtime.files import bundled
from mutant_nb.runtime.outputs import writing


@pytest.fixture
def opened(monkeypatch):
    calls = []
    monkeypatch.setattr("mutant_nb.cli.open_lab", lambda *arguments: calls.append(arguments) or 0)
    return calls


def test_edits_are_kept_and_missing_notebooks_come_back(tmp_path, monkeypatch, opened, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["lab", "--", "--no-browser", "--port", "1"]) == 0
    folder = Path("mutant-nb-lab")
    assert opened == [(folder, ["--no-browser", "--port", "1"])]
    (folder / "playground.ipynb").write_text("mine")
    (folder / "learn" / "2-regex.ipynb").unlink()
    assert main(["lab", str(folder)]) == 0
    assert (folder / "playground.ipynb").read_text() == "mine"
    assert len(list(folder.glob("learn/*.ipynb"))) == 10  # and the tutorial
    assert main(["lab", "--refresh"]) == 0
    assert (folder / "playground.ipynb").read_text() == "mine"
    assert capsys.readouterr().out == "Opening JupyterLab in mutant-nb-lab\n" * 3


def notebooks(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.ipynb")
    }


CURRENT = {
    n: data for n, data in notebooks(bundled("notebooks")).items() if "_checkpoints" not in n
}
OLD = nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("old")])).encode()


def test_a_refresh_replaces_untouched_copies_and_keeps_all_others(tmp_path, opened, capsys):
    with writing(tmp_path, "notebooks") as draft:  # as an earlier version did
        for name in ("train.ipynb", "swap.ipynb"):
            (draft / name).write_bytes(OLD)
    (tmp_path / "learn").mkdir()
    # One is edited, two have no record, and one was never ours.
    mine = {"swap.ipynb": OLD + b" ", "learn/2-regex.ipynb": OLD, "speed.ipynb": b"\xff damaged"}
    for name, content in (mine | {"own.ipynb": OLD}).items():
        (tmp_path / name).write_bytes(content)
    others = {"own.ipynb": OLD}

    assert main(["lab", str(tmp_path)]) == 0
    found, how, _ = capsys.readouterr().out.splitlines()
    assert found.endswith(": learn/2-regex.ipynb, speed.ipynb, swap.ipynb and 1 more.")
    assert how.endswith("--refresh")
    assert notebooks(tmp_path) == CURRENT | others | mine | {"train.ipynb": OLD}

    assert main(["lab", str(tmp_path), "--refresh"]) == 0
    assert "Refreshed 4 notebooks. Kept 3 old copies" in capsys.readouterr().out
    others |= {f"old-copies/{name}": content for name, content in mine.items()}
    assert notebooks(tmp_path) == CURRENT | others

    (tmp_path / ".mutant-nb.json").unlink()  # a second refresh spares what the first one kept
    (tmp_path / "swap.ipynb").write_bytes(b"later")
    assert main(["lab", str(tmp_path), "--refresh"]) == 0
    assert notebooks(tmp_path) == CURRENT | others | {"old-copies-2/swap.ipynb": b"later"}


def test_current_copies_with_no_record_are_not_called_old(tmp_path, opened, capsys):
    ran = nbformat.reads(CURRENT["train.ipynb"], as_version=4)
    ran.cells[-1]["execution_count"] = 1
    ran.cells.append(nbformat.v4.new_code_cell(""))  # as Jupyter adds after the last one is run
    nbformat.write(ran, tmp_path / "train.ipynb")
    (tmp_path / "swap.ipynb").write_bytes(CURRENT["swap.ipynb"])
    assert main(["lab", str(tmp_path)]) == 0
    (tmp_path / "swap.ipynb").write_bytes(OLD)  # an edit, since it was seen to be current
    before = notebooks(tmp_path)
    assert main(["lab", str(tmp_path), "--refresh"]) == 0
    assert notebooks(tmp_path) == before and len(capsys.readouterr().out.splitlines()) == 2


@pytest.mark.skipif(os.name != "posix", reason="makes a link")
def test_a_refresh_leaves_a_link_and_its_target_alone(tmp_path, opened):
    (tmp_path / "own.ipynb").write_bytes(OLD)
    (tmp_path / "train.ipynb").symlink_to("own.ipynb")
    assert main(["lab", str(tmp_path), "--refresh"]) == 0
    assert notebooks(tmp_path) == CURRENT | {"own.ipynb": OLD, "train.ipynb": OLD}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_at_a_terminal_it_asks(tmp_path):
    def typed(answer, job="{}"):
        script = "from mutant_nb import cli; cli.open_lab = lambda *_: 0; cli.main()"
        lab = shlex.join([sys.executable, "-c", script, "lab", str(tmp_path)])
        terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
        command = [*terminal, "sh", "-mc", job.format(lab)]
        return subprocess.check_output(command, input=answer, text=True, timeout=120)

    (tmp_path / "train.ipynb").write_bytes(OLD)
    assert "[y/N]" not in (shown := typed("y\n", "{} & wait")) and "--refresh" in shown
    assert "[y/N]" in typed("\n") and (tmp_path / "train.ipynb").read_bytes() == OLD
    assert "Refreshed 1 notebook." in typed("y\n")
    assert notebooks(tmp_path) == CURRENT | {"old-copies/train.ipynb": OLD}


def test_bad_arguments_open_nothing(tmp_path, opened, capsys):
    (tmp_path / "file").touch()
    assert main(["lab", str(tmp_path / "file")]) == 2
    assert "a file, where a folder is needed" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["lab", str(tmp_path), "--no-browser"])
    assert "after `--`" in capsys.readouterr().err and not opened


def test_fetch_passes_its_flags_on(monkeypatch):
    calls = []
    module = types.SimpleNamespace(fetch=lambda *arguments, **_: calls.append(arguments))
    monkeypatch.setitem(sys.modules, "mutant_nb.corpus.fetch", module)
    assert main(["fetch"]) == 0
    assert main("fetch wikipedia --data d --language hi --megabytes 0.5".split()) == 0
    assert calls == [([], None, None, 10), (["wikipedia"], Path("d"), ["hi"], 0.5)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def address(folder):
    """A lab whose playground has been edited to start with no rivals, which are slow to load."""
    copy_notebooks(folder)
    edited = CURRENT["playground.ipynb"].replace(b"rivals = None", b"rivals = []")
    (folder / "playground.ipynb").write_bytes(edited)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port", str(port)]
    private, log = folder / ".jupyter", folder / "server.log"
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = os.environ | dict.fromkeys(folders, str(private)) | {"JUPYTER_TOKEN": token}
    environment["HF_HUB_OFFLINE"] = "1"
    command = [sys.executable, "-m", "mutant_nb", "lab", folder, "--", *options]
    with log.open("wb") as sink, subprocess.Popen(command, env=environment, stderr=sink) as server:
        try:
            deadline = time.monotonic() + 120
            while "is running at" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()


def run_all(browser, address, path="", size=(1200, 1400)):
    origin, token = address
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(f"{origin}/"), lambda route: route.abort())
    page.goto(f"{origin}/{path}?token={token}")
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator("#jp-mainmenu-run").get_by_text("Run All Cells", exact=True).click()
    return page


@pytest.mark.slow
def test_typing_in_jupyterlab_changes_the_tokens(browser, address):
    page = run_all(browser, address)
    box, tokens = page.locator(".mutant-nb textarea"), page.locator(".mutant-nb td span")

    def wait_for(text):
        page.wait_for_function(
            """text => text === [...document.querySelectorAll('.mutant-nb td span')]
                .map(span => span.firstChild.textContent).join('')""",
            arg=text,
        )

    box.clear()
    box.press_sequentially("<b>$x$ ஔ")
    wait_for("<b>$x$ ஔ")
    assert "bytes" in tokens.first.get_attribute("title")
    assert tokens.first.bounding_box()["x"] < tokens.last.bounding_box()["x"]

    box.fill("یہ کتاب ہے")
    wait_for("یہ کتاب ہے")
    assert tokens.first.bounding_box()["x"] > tokens.last.bounding_box()["x"]

    for line, number in NUMBERS:
        box.fill(line)
        wait_for(line)
        assert number in page.locator(".mutant-nb td div[dir]").evaluate(LEFT_TO_RIGHT)

    box.fill("செவ்வாய்")
    wait_for("செவ்வாய்")
    assert "Noto Sans Tamil" in box.evaluate("box => getComputedStyle(box).fontFamily")

    source, error = page.locator(".mutant-nb-shelf [type=text]"), page.locator(".mutant-nb-error")
    source.fill("./nothing")
    source.press("Enter")
    error.wait_for()
    source.clear()
    error.wait_for(state="hidden")
    page.close()


def run_cells(browser, address, path, *cells, **options):
    fresh = nbformat.read(bundled("notebooks", "playground.ipynb"), as_version=4)
    fresh.cells = list(map(nbformat.v4.new_code_cell, cells))
    nbformat.write(fresh, path)
    return run_all(browser, address, f"lab/workspaces/{path.stem}/tree/{path.name}", **options)


@pytest.mark.slow
def test_the_readmes_example_runs_offline_and_is_still_there_after_a_reload(
    browser, address, folder
):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    example, printed = re.search(
        r"```python\n([^`]*)```\s*```text\n(.*?)```", readme, re.S
    ).groups()
    page = run_cells(
        browser,
        address,
        folder / "readme.ipynb",
        example,
        # Without a delay, even a fast machine shows a bar. Our engine's ends inside a generator.
        "mn.runtime.progress.DELAY_SECONDS = -1\n"
        "mn.train('sample/train', 'bpe_frequency', 900, engine='numba', name='first')\n"
        "for _ in 'ab': mn.train({'en': 'ab'}, 'bpe_frequency', 900, engine='numba', name='short')",
        "mn.compare(ours, 'llama4', 'sample/test')",
        "mn.charts.by_language(mn.evaluate(ours, 'sample/test'))",
        "mn.evaluate(ours, 'sample/test', metric='nsl')",
        size=(1100, 2200),
    )
    areas = page.locator(".jp-OutputArea")

    def check():
        page.get_by_text("Did you mean").wait_for()
        areas.nth(3).locator(".vega-embed :is(canvas, svg.marks)").wait_for()
        first, bars, _, chart, error = areas.all_inner_texts()
        assert "Error" not in chart
        # The figures move a little with the version of Python, whose help is in the sample.
        assert re.search(re.sub(r"[-\\ \d.]{4,}", r"[- \\d.]+", re.escape(printed.strip())), first)
        assert "done in" in bars and bars.count("Notice: short reached 256 of the 900") == 1
        assert areas.nth(1).locator("progress").get_attribute("value") == "100"
        assert not re.search(r"\.py|Warning|widget|Error", first + bars)
        assert error.strip().split("\n") == [
            "InputError: evaluate() has no argument 'metric'. Did you mean 'metrics'?"
        ]
        assert page.locator("[data-mime-type$='stderr']").count() == 1  # that error
        assert areas.nth(2).locator("tbody tr").count() == 15
        winner, window = areas.nth(2).get_by_text("winner").bounding_box(), page.viewport_size
        assert winner["x"] + winner["width"] < window["width"] - 100

    check()
    page.keyboard.press("Control+s")
    page.get_by_text("Saving completed").wait_for()
    assert "widget" not in (folder / "readme.ipynb").read_text(encoding="utf-8")
    page.reload()
    check()
    page.close()


@pytest.mark.slow
def test_with_six_tokenizers_the_sentences_open_in_view_and_names_stay_whole(
    browser, address, folder
):
    code = """import mutant_nb as mn
raw = mn.train({'en': 'x'}, 'bpe_frequency', 256)
names = ['mutant 2,000 pretokenizer=space_prefix transition=0.5 max_words=2', *'bcde']
mn.widgets.playground([mn.load(raw, name=name) for name in names])"""
    page = run_cells(browser, address, folder / "six.ipynb", code, size=(1100, 768))
    assert page.locator(".mutant-nb td div[dir]").first.bounding_box()["width"] > 300
    page.set_viewport_size({"width": 1366, "height": 768})
    page.get_by_text("Languages", exact=True).click()
    scores = page.locator(".widget-gridbox button")
    scores.nth(6).wait_for()
    for score, heading in (
        (scores.last, "Telugu under e"),
        (scores.nth(1), "English under mutant"),
    ):
        score.click()
        page.get_by_text(heading).wait_for()
        sentence, table = page.locator(".mutant-nb div[dir]:visible").first, scores.first
        box, row = sentence.bounding_box(), score.bounding_box()
        assert box["x"] > table.bounding_box()["x"] and box["x"] + box["width"] < 1366
        assert abs(box["y"] - row["y"]) < 768 / 2
    long_name = page.locator(".mutant-nb-heading", has_text="space_prefix")
    lines = long_name.evaluate(
        """heading => {
            const texts = document.createTreeWalker(heading, NodeFilter.SHOW_TEXT);
            while (!texts.nextNode().data.startsWith('space_prefix'));
            const word = new Range();
            word.setStart(texts.currentNode, 0), word.setEnd(texts.currentNode, 12);
            return word.getClientRects().length;
        }"""
    )
    assert lines == 1
    page.close()
