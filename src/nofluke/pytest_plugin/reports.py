"""What pytest's own reporters hear of a test that ran several times.

The terminal gets each test once, as its worst trial. The JUnit file is then rewritten to list every
planned trial, named as pytest-repeat names them (`test[2-5]`), which `nofluke import` reads back as
repeats. It leaves out confirmation trials: they were chosen for looking bad, and would bend a rate.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import pytest

from nofluke.formats.escape import visible
from nofluke.formats.writes import write_atomically
from nofluke.formats.xml_files import mark_must_pass, read_xml
from nofluke.model.summary import CaseResult, Summary
from nofluke.model.trial import RETRIED, Trial
from nofluke.pytest_plugin.invocations import Invocation
from nofluke.pytest_plugin.trials import TakenTrial
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun

_CASE_PROPERTY = "nofluke_case"
ERRORED = "nofluke_errored"

_BADNESS = {None: 0, "pass": 1, "error": 2, "fail": 3}

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class TrialReports:
    """Gathers the trials of one test, and logs pytest's reports of the worst one."""

    def __init__(self, item: pytest.Item, name: str, case: CaseResult) -> None:
        self._item, self._name, self._case = item, name, case
        self._worst: TakenTrial | None = None
        self._seconds: dict[str | None, float] = {}
        self._results: set[tuple[str, str | None]] = set()
        self._copied: str | None = None

    @property
    def copied(self) -> str | None:
        """Why the trials so far are copies of one. Any difference shows that they are not."""
        return self._copied if len(self._results) == 1 else None

    def add(self, taken: TakenTrial) -> None:
        if taken.trial and taken.trial.outcome != "error":
            self._results.add((taken.trial.outcome, taken.trial.output))
            self._copied = self._copied or taken.copied
        if self._worst is None or _badness(taken) > _badness(self._worst):
            self._worst = taken
        for report in taken.invocation.reports:
            self._seconds[report.when] = self._seconds.get(report.when, 0.0) + report.duration

    def log_until_teardown(self) -> None:
        self._worst = self._worst or self._not_taken()
        trial, invocation, _ = self._worst
        *before, _ = invocation.reports
        if trial and trial.outcome != "pass":
            if not any(report.failed for report in invocation.reports):
                # A failed subtest, or another plugin's retry, leaves the test itself passing.
                cause = (
                    invocation.troubles[0].report.longrepr if invocation.troubles else trial.message
                )
                before[-1].outcome, before[-1].longrepr = "failed", cause
            setattr(before[-1], ERRORED, trial.outcome == "error")
        for report in before:
            self._log(self._excused(report))

    def log_teardown(self, broken: pytest.TestReport | None) -> None:
        assert self._worst is not None
        self._log(broken or self._excused(self._worst.invocation.reports[-1]))

    def _not_taken(self) -> TakenTrial:
        """Stands for a test that got no trial, as for want of a key. The verdict says why."""
        item = self._item
        why = (str(item.path), item.location[1] or 0, "nofluke could take no trial of this test")
        report = partial(
            pytest.TestReport, item.nodeid, item.location, dict.fromkeys(item.keywords, 1)
        )
        reports = [report("skipped", why, "setup"), report("passed", None, "teardown")]
        return TakenTrial(None, Invocation(reports))

    def _excused(self, report: pytest.TestReport) -> pytest.TestReport:
        """Report a quarantined test's failure as xfail, so that it does not trip -x."""
        if report.failed and self._case.quarantined and (entry := self._case.quarantine):
            report.outcome = "skipped"
            report.wasxfail = f"in quarantine until {entry.until}: {entry.reason}"
        return report

    def _log(self, report: pytest.TestReport) -> None:
        report.duration = self._seconds.get(report.when, 0.0)
        if self._item.config.getoption("xmlpath", None):
            report.user_properties = [*report.user_properties, (_CASE_PROPERTY, self._name)]
        self._item.ihook.pytest_runtest_logreport(report=report)


def _badness(taken: TakenTrial) -> int:
    return _BADNESS[taken.trial.outcome if taken.trial else None]


def list_every_trial(given: str, run: StoredRun) -> None:
    """Rewrite the JUnit file at the path `given` with an entry for each planned trial."""
    path = Path(os.path.expandvars(given)).expanduser()
    if not path.is_file():
        return
    root = read_xml(path)
    trials: dict[str, dict[int, Trial]] = defaultdict(dict)
    for trial in read_trials(run.folder):
        if trial.phase == "planned":
            trials[trial.case][trial.repeat] = trial
    for suite in root.iter("testsuite"):
        others = [child for child in suite if child.tag != "testcase"]
        tests = [*_tests(suite, run.summary, trials), *_gaps(run.summary)]
        suite[:] = [*others, *tests]
        suite.set("tests", str(len(tests)))
        for attribute, tag in _COUNTED.items():
            suite.set(attribute, str(sum(test.find(tag) is not None for test in tests)))
    write_atomically(path, tostring(root, encoding="utf-8", xml_declaration=True))


def _tests(suite: Element, run: Summary, trials: dict[str, dict[int, Trial]]) -> Iterator[Element]:
    listed = set()
    for test in suite.findall("testcase"):
        name = _take_case_id(test)
        if name is None or name not in run.cases:
            if test.get("name"):  # an interrupted test leaves an entry that looks like a pass
                yield test
        elif name not in listed:
            listed.add(name)
            case = run.cases[name]
            for entry in _trials_of(test, case.planned, trials[name]):
                if case.must_pass and not case.quarantined:
                    mark_must_pass(entry)
                yield entry


def _take_case_id(test: Element) -> str | None:
    for properties in test.findall("properties"):
        for ours in properties.findall(f"property[@name='{_CASE_PROPERTY}']"):
            properties.remove(ours)
            if not len(properties):
                test.remove(properties)
            return ours.get("value")
    return None


def _trials_of(test: Element, planned: int, trials: dict[int, Trial]) -> Iterator[Element]:
    """An entry for each trial. pytest's traceback and output go with the first of the worst."""
    worst = max(trials.values(), key=lambda t: (_BADNESS[t.outcome], -t.repeat), default=None)
    for repeat in range(1, planned + 1):
        trial = trials.get(repeat)
        seconds = f"{trial.seconds or 0:.3f}" if trial else "0"
        name = _numbered(test.get("name", ""), repeat, planned)
        entry = Element("testcase", test.attrib, name=name, time=seconds)
        if trial is None:
            SubElement(entry, "skipped", message="This trial was not taken.")
        else:
            _describe(entry, trial, test if trial is worst else Element("testcase"))
        yield entry


def _describe(entry: Element, trial: Trial, details: Element) -> None:
    entry.extend(map(deepcopy, details.findall("properties")))
    if tag := _TAGS.get(trial.outcome):
        message = visible(trial.message or "")
        traceback = details.findtext("failure") or details.findtext("error")
        SubElement(entry, tag, message=message).text = traceback or message
    for attempt in trial.attempts:
        if attempt.decision in RETRIED:
            message = visible(attempt.message or "")
            SubElement(entry, "flakyError", type="nofluke.TransportError", message=message)
    entry.extend(deepcopy(child) for child in details if child.tag.startswith("system-"))


def _numbered(name: str, repeat: int, planned: int) -> str:
    if planned == 1:
        return name
    step = f"{repeat}-{planned}]"
    return f"{name[:-1]}-{step}" if name.endswith("]") else f"{name}[{step}"


def _gaps(run: Summary) -> Iterator[Element]:
    """An error entry, named as in JUnit 5, so that an unfinished run is not read as whole."""
    messages = [flag.message for flag in run.flags if flag.rule == "incomplete"]
    if any(case.missing for case in run.active.values()):
        messages.append("Some planned trials did not run.")
    if messages:
        entry = Element("testcase", classname="nofluke", name="executionError", time="0")
        SubElement(entry, "error", message=visible(" ".join(messages)))
        yield entry
