"""The page and `show` on large runs: `python -m benchmarks.html_report [page] [show]`."""

import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from nofluke.lifecycle.owner import RunOwner
from nofluke.model.summary import Summary, planned_case
from nofluke.model.trial import CaseEvidence, Step, Trial
from scripts.simulated_runs import START

REPEATS, TIMES = 10, 5


def store(cases, *, steps, words):
    """Store a large run in which no two texts are alike, so that sharing texts saves nothing."""
    draw = random.Random(0)
    vocabulary = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 8))) for _ in range(5000)]

    def text():
        return " ".join(draw.choices(vocabulary, k=words))

    planned = {f"case-{n}": planned_case(REPEATS, hash=f"{n:016x}") for n in range(cases)}
    owner = RunOwner(
        Summary(run_id="large", suite="large", started_at=START, cases=planned)
    ).begin()
    owner.keep_evidence(CaseEvidence(name, text(), {"equals": "right"}) for name in planned)
    for repeat in range(1, REPEATS + 1):
        for name in planned:
            taken = tuple(Step("tool", text(), "search", {"page": n}) for n in range(steps))
            outcome = "pass" if draw.random() < 0.9 else "fail"
            owner.add(
                Trial(name, repeat, outcome, output=text(), steps=taken, seconds=draw.random())
            )
    return owner.finish().folder / "trials.jsonl"


def timed(name, action, times=TIMES):
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    print(f"{name}: {median(seconds):.2f} s")


def timed_command(name, *arguments, times=TIMES):
    command, before = [sys.executable, "-m", "nofluke", *arguments], sum(os.times()[2:4])
    timed(name, lambda: subprocess.run(command, check=True, capture_output=True), times)
    print(f"  {(sum(os.times()[2:4]) - before) / times:.2f} s of CPU")


def page(folder):
    from playwright.sync_api import sync_playwright

    from scripts.report_picture import OFFLINE

    journal, file = store(2000, steps=6, words=80), folder / "report.html"
    timed_command("write", "report", "--html", file, times=1)
    print(f"page: {file.stat().st_size / 1e6:.1f} MB of {journal.stat().st_size / 1e6:.0f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        tab = browser.new_page()
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def use():
            tab.goto(file.as_uri())
            tab.fill("#search", "output:the")
            tab.click("tr.case button")
            tab.wait_for_selector(".trial")

        timed("open, search the outputs and open a case", use)
        metrics = session.send("Performance.getMetrics")["metrics"]
        busy = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
        print(f"  {busy:.2f} s of CPU in the page's thread")
        print(tab.inner_text("#left-out"))


def show(folder):
    journal = store(100_000, steps=2, words=10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"stored {journal.stat().st_size / 1e6:.0f} MB of trials in {peak:.0f} MB of memory")
    timed_command("show, the first time", "show", "case-77777", times=1)
    timed_command("show", "show", "case-99999")


PARTS = {"show": show, "page": page}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["NOFLUKE_HOME"] = str(Path(temporary, "home"))
            PARTS[name](Path(temporary))
