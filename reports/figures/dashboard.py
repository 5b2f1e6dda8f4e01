"""Picture a report's reference page: `python reports/figures/dashboard.py reports/latest`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_context(offline=True, viewport={"width": 1250, "height": 1080}).new_page()
    page.goto(Path(sys.argv[1], "reference.html").absolute().as_uri())
    page.screenshot(path=Path(__file__).with_name("dashboard.png"))
