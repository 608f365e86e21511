"""Reports that the tools themselves wrote. Each departure from the expected counts is explained."""

import json

import pytest
from importers.helpers import noted

from nofluke.commands.import_ import import_results
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts

pytestmark = pytest.mark.usefixtures("imported")

JUNIT_DEPARTURES = {
    # The skip is how TestNG writes the failed attempt that it retried.
    "testng-retry-as-skipped.xml": {"failures": 2, "skipped": 0},
    # Each browser has its own cases.
    "playwright-three-browsers.xml": {"cases_listed": 6},
}


def test_every_junit_and_ctrf_report_gives_its_attempts(shared_data):
    folder = shared_data / "junit"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if expected.get("refused") or not expected["cases_listed"]:
            with pytest.raises(UsageError):
                import_results([folder / name])
            continue
        expected |= JUNIT_DEPARTURES.get(name, {})
        summary = import_results([folder / name]).summary
        total = sum((c.counts + c.confirmation for c in summary.cases.values()), Counts())

        assert total.passes == expected["passes"], name
        assert total.failures + total.errors == expected["failures"], name
        assert len(summary.cases) == expected["cases_listed"] - expected["skipped"], name
        assert noted(summary, f"in no rate ({expected['skipped']})") == bool(expected["skipped"])


FAILED_FIRST = {"passes": 0}  # its pass came on a retry
NO_CAUSE = {"retried": {"passes": 2}}  # the file does not show that the rerun was for a 429
UNKNOWN = {"retries": None}  # several messages may be retries, repeats or soft assertions
TOOL_DEPARTURES = {
    "inspect/eval": {},
    "inspect/json": {},
    "inspect/killed": {},
    "promptfoo/json": {},
    "promptfoo/jsonl": {},
    "promptfoo/junit": {},
    "pydantic-evals": {"unscored": {"errors": 3}},  # a trial that nothing graded is an error
    "pytest/repeat": {},
    "pytest/repeat-reruns": NO_CAUSE,
    "pytest/xdist-repeat-reruns": NO_CAUSE,
    "pytest/reruns": {"flaky": FAILED_FIRST, "retried": FAILED_FIRST},
    "vitest/retry-json": {"flaky": FAILED_FIRST, "fail": UNKNOWN, "errored": UNKNOWN},
    "vitest/retry-junit": {},
}


def by_short_name(summary):
    return {
        name.rpartition("::")[2].removeprefix("test_case[").removesuffix("]"): {
            "passes": case.passes,
            "trials": case.counts.total,
            "errors": case.errors,
            "retries": case.retries,
        }
        for name, case in summary.cases.items()
    }


@pytest.mark.parametrize("tool", TOOL_DEPARTURES)
def test_a_tools_report_gives_what_its_server_counted(shared_data, tool):
    folder = shared_data / "tools" / tool
    served = json.loads((folder / "expected.json").read_text())

    assert by_short_name(import_results([folder]).summary) == {
        name: counts | TOOL_DEPARTURES[tool].get(name, {})
        for name, counts in served.items()
        if counts["trials"]
    }


@pytest.mark.parametrize("tool", ["repeats", "repeats-retry"])
@pytest.mark.parametrize("format", ["json", "junit"])
def test_vitests_own_reports_say_that_they_cannot_show_repeats(shared_data, tool, format):
    summary = import_results([shared_data / f"tools/vitest/{tool}-{format}"]).summary
    found = by_short_name(summary)

    assert noted(summary, "one result for a test whatever its repeats")
    assert [found[name]["passes"] for name in ("pass", "fail", "flaky")] == [1, 0, 0]
    assert (found["errored"]["errors"], summary.retries.total) == (1, None)


def test_harbor_trials_give_their_rewards(shared_data):
    summary = import_results([shared_data / "tools/harbor"]).summary

    assert [case.outcomes for case in summary.cases.values()] == ["F", "P"]
