"""`mutant-nb lab`, and the playground in real JupyterLab."""

import os
import secrets
import socket
import subprocess
import sys
import time
import types
from pathlib import Path

import nbformat
import pytest

from mutant_nb.cli import commands, main
from mutant_nb.runtime.files import bundled


@pytest.fixture
def opened(monkeypatch):
    calls = []
    monkeypatch.setattr(commands, "open_lab", lambda *arguments: calls.append(arguments) or 0)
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
    assert len(list(folder.glob("learn/*.ipynb"))) == 7
    assert capsys.readouterr().out.count("Kept your") == 1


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


@pytest.fixture
def address(tmp_path):
    """A lab whose playground has been edited to start with no rivals, which are slow to load."""
    notebook = bundled("notebooks", "playground.ipynb").read_bytes()
    (tmp_path / "playground.ipynb").write_bytes(notebook.replace(b"rivals = None", b"rivals = []"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port", str(port)]
    private, log = tmp_path / ".jupyter", tmp_path / "server.log"
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = os.environ | dict.fromkeys(folders, str(private)) | {"JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "mutant_nb", "lab", tmp_path, "--", *options]
    with log.open("wb") as sink, subprocess.Popen(command, env=environment, stderr=sink) as server:
        try:
            deadline = time.monotonic() + 120
            while "is running at" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()


def run_all(browser, address, path=""):
    origin, token = address
    page = browser.new_page(viewport={"width": 1200, "height": 1400})
    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(f"{origin}/"), lambda route: route.abort())
    page.goto(f"{origin}/{path}?token={token}")
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    return page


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
    page.close()


def test_a_chart_draws_in_a_fresh_kernel_with_no_network(browser, address, tmp_path):
    code = "import mutant_nb as mn\nmn.charts.by_language(mn.evaluate('mutant-indic', {'hi': 'क'}))"
    fresh = nbformat.read(bundled("notebooks", "playground.ipynb"), as_version=4)
    fresh.cells = [nbformat.v4.new_code_cell(code)]
    nbformat.write(fresh, tmp_path / "chart.ipynb")
    page = run_all(browser, address, "lab/tree/chart.ipynb")
    page.locator(".jp-OutputArea .vega-embed :is(canvas, svg.marks)").wait_for()
    assert "Error" not in page.inner_text(".jp-OutputArea")
    page.close()
