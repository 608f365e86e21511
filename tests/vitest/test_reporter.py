"""The reporter, in real Vitest. Install it with `npm install --no-package-lock` in this folder."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from importers.helpers import blocks, outcomes, run_block

from nofluke.commands.import_ import import_results
from nofluke.commands.init.starter import write_vitest_reporter
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts

MODULES = Path(__file__).parent / "node_modules"

SUITE = """
import { describe, expect, test } from "vitest";

class APIConnectionError extends Error {}
const limited = () => { throw Object.assign(new Error("429 no"), { status: 429 }); };
const wrong = () => expect("30 days").toBe("10 days");
const right = () => {};
const plays = (...steps) => (context) => steps.shift()(context);
const retry = { count: 2, delay: 1, condition: CONDITION };

describe("s", () => {
  test("repeated", { repeats: 3, retry }, plays(right, wrong, limited, right, limited, wrong));
  test("until it passes", { retry: 2 }, plays(wrong, wrong, right));
  test("outage", { retry }, limited);
  test("soft", { repeats: 1 }, plays(() => { expect.soft(1).toBe(2); wrong(); }, right));
  test("by class", { retry: 1 }, plays(() => { throw new APIConnectionError("x"); }, right));
  test("quotes a fault", { retry: 1 }, plays(() => expect.fail("429 rate_limit"), right));
  test("skips itself", { retry: 1 }, plays(wrong, (context) => context.skip()));
  test.concurrent("concurrent", { repeats: 1 }, plays(wrong, right));
  test.fails("expected", wrong);
  test.skip("skipped", right);
  test.todo("todo");
});
"""


@pytest.fixture
def vitest_project(project):
    if not (shutil.which("npx") and (MODULES / "vitest").is_dir()):
        stop = pytest.fail if os.environ.get("REQUIRE_ALL_TOOLS") else pytest.skip
        stop("Vitest is not installed: run `npm install --no-package-lock` in tests/vitest")
    (project.path / "node_modules").symlink_to(MODULES)
    return project


def test_every_attempt_is_recorded(vitest_project, monkeypatch):
    monkeypatch.chdir(vitest_project.path)
    write_vitest_reporter(vitest_project.path)
    example = Path("nofluke-example.test.mjs").read_text()
    condition = re.search("condition: (.*),", example)[1]
    vitest_project.write("evals/a.test.mjs", SUITE.replace("CONDITION", condition))
    vitest_project.write("evals/b.test.mjs", 'import "./no-such-module.mjs";')

    subprocess.run(
        [MODULES / ".bin/vitest", "run", "evals", "--reporter=./nofluke-reporter.mjs"], timeout=240
    )
    summary = import_results([Path("nofluke-report.json")]).summary

    prefix = "evals/a.test.mjs::s > "
    assert {name.removeprefix(prefix): o for name, o in outcomes(summary).items()} == {
        "repeated": "PFPF",
        "until it passes": "F",
        "outage": "E",
        "soft": "FP",
        "by class": "P",
        "quotes a fault": "F",
        "skips itself": "F",
        "concurrent": "FP",
        "expected": "P",
    }
    assert summary.cases[f"{prefix}until it passes"].confirmation == Counts(passes=1, failures=1)
    assert summary.retries.by_class == {"connection": 1, "failure": 3, "rate_limit": 4}
    assert "evals/b.test.mjs broke outside any test" in summary.flags[0].message


def test_the_documented_commands_gate_the_example(vitest_project):
    vitest_project.write("nofluke.toml", "repeats = 1\n")

    done = run_block(vitest_project, blocks("exec.md", "sh")[1])

    assert done.returncode == 0, done.stdout + done.stderr
    assert "rate_limit 1" in done.stdout


def test_a_changed_file_is_never_overwritten(project):
    written, _ = write_vitest_reporter(project.path)
    project.write("nofluke-example.test.mjs", "mine")

    assert (len(written), write_vitest_reporter(project.path)[0]) == (3, [])
    project.write("nofluke-reporter.mjs", "mine")
    with pytest.raises(UsageError, match="already exists"):
        write_vitest_reporter(project.path)
    assert {path.read_text() for path in written} >= {"mine"}
