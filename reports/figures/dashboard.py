"""Picture a report's first screen: `python reports/figures/dashboard.py reports/latest`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_context(offline=True, viewport={"width": 1100, "height": 720}).new_page()
    page.goto(Path(sys.argv[1], "index.html").absolute().as_uri())
    page.wait_for_function("!document.querySelector('.chart:not(.drawn)')")
    main = {"x": 225, "y": 0, "width": 875, "height": 720}
    page.screenshot(path=Path(__file__).with_name("dashboard.png"), clip=main)
