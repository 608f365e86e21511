"""What pytest's own reporters hear of a test: its worst trial, once."""

import pytest

from nofluke.model.summary import CaseResult
from nofluke.pytest_plugin.trials import Taken

CASE_PROPERTY = "nofluke_case"
ERRORED = "nofluke_errored"

_BADNESS = {None: 0, "pass": 1, "error": 2, "fail": 3}


class Shown:
    def __init__(self, item: pytest.Item, name: str, case: CaseResult) -> None:
        self._item, self._name, self._case = item, name, case
        self._worst: Taken | None = None
        self._seconds: dict[str | None, float] = {}
        self._results: set[tuple[str, str | None]] = set()
        self._copied: str | None = None

    @property
    def copied(self) -> str | None:
        """Why the trials so far are copies of one. Any difference shows that they are not."""
        return self._copied if len(self._results) == 1 else None

    def add(self, taken: Taken) -> None:
        if taken.trial and taken.trial.outcome != "error":
            self._results.add((taken.trial.outcome, taken.trial.output))
            self._copied = self._copied or taken.copied
        if self._worst is None or _badness(taken) > _badness(self._worst):
            self._worst = taken
        for report in taken.go.reports:
            self._seconds[report.when] = self._seconds.get(report.when, 0.0) + report.duration

    def log_until_teardown(self) -> None:
        assert self._worst is not None
        trial, go, _ = self._worst
        *before, _ = go.reports
        if trial and trial.outcome != "pass":
            if not any(report.failed for report in go.reports):
                # A failed subtest, or another plugin's retry, leaves the test itself passing.
                cause = go.troubles[0].report.longrepr if go.troubles else trial.message
                before[-1].outcome, before[-1].longrepr = "failed", cause
            setattr(before[-1], ERRORED, trial.outcome == "error")
        for report in before:
            self._log(self._excused(report))

    def log_teardown(self, broken: pytest.TestReport | None) -> None:
        assert self._worst is not None
        self._log(broken or self._excused(self._worst.go.reports[-1]))

    def _excused(self, report: pytest.TestReport) -> pytest.TestReport:
        """As xfail, a quarantined test does not trip -x."""
        if report.failed and self._case.quarantined and (entry := self._case.quarantine):
            report.outcome = "skipped"
            report.wasxfail = f"in quarantine until {entry.until}: {entry.reason}"
        return report

    def _log(self, report: pytest.TestReport) -> None:
        report.duration = self._seconds.get(report.when, 0.0)
        if self._item.config.getoption("xmlpath", None):
            report.user_properties = [*report.user_properties, (CASE_PROPERTY, self._name)]
        self._item.ihook.pytest_runtest_logreport(report=report)


def _badness(taken: Taken) -> int:
    return _BADNESS[taken.trial.outcome if taken.trial else None]
