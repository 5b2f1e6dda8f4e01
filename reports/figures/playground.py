"""Take the README's picture of the playground: `python reports/figures/playground.py`.

It needs playwright, and chromium on the PATH.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@contextmanager
def lab() -> Iterator[str]:
    """The address of a JupyterLab with none of the user's settings."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
        command = [sys.executable, "-m", "mutant_nb", "lab", folder, "--", *options]
        private = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"], f"{folder}/.jupyter")
        environment = os.environ | private | {"JUPYTER_TOKEN": token}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                while not list(Path(folder, ".jupyter").glob("jpserver-*.json")):
                    if server.poll() is not None:
                        sys.exit("JupyterLab did not start. Run `mutant-nb lab` to see why.")
                    time.sleep(0.1)
                yield f"http://127.0.0.1:{port}/?token={token}"
            finally:
                server.terminate()


@contextmanager
def playground() -> Iterator[Page]:
    with lab() as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 1500})
        page.set_default_timeout(120_000)
        page.goto(address)
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_text("Run All Cells", exact=True).click()
        page.locator(".mutant-nb span[title^='id ']").first.wait_for()
        yield page


if __name__ == "__main__":
    with playground() as page:
        page.locator(".mutant-nb").screenshot(path=Path(__file__).with_suffix(".png"))
