"""Makes docs/report.png: `.venv/bin/python -m scripts.report_picture`. Needs Chromium on PATH."""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

from nofluke.commands.report import open_report, render
from scripts.simulated_runs import DAMAGED, Simulation

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "report.png"
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def simulated_report(folder):
    """A fortnight on main with one outage, and then a pull request that damages a case."""
    os.environ["NOFLUKE_HOME"] = str(folder / "home")
    with chdir(folder):
        suite = Simulation()
        for number in range(24):
            suite.run(**({"faults": 0.15, "errors": 0.1} if number == 9 else {}))
        suite.run(rates={DAMAGED: 0.4}, pull_request=128)
        page = folder / "report.html"
        page.write_bytes(render(open_report(None, None), "html"))
    return page


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.goto(f"{simulated_report(Path(folder)).as_uri()}#case={DAMAGED}")
        page.evaluate("document.activeElement.blur(), scrollTo(0, 0)")
        bottom = page.locator(".detail > td > h3").bounding_box()["y"]
        clip = {"x": 0, "y": 0, "width": 1200, "height": bottom}
        page.screenshot(path=PICTURE, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
