"""Make pytest's JUnit report list every planned trial, each with its own result.

Trials are named as pytest-repeat names them, `test[2-5]`, which `nofluke import` reads back as
repeats. Confirmation trials were chosen for looking bad, so they would bend a reader's rate.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from nofluke.formats.atomic import write_atomically
from nofluke.formats.escape import visible
from nofluke.formats.junit_properties import mark_must_pass
from nofluke.formats.xml_files import read_xml
from nofluke.model.summary import Summary
from nofluke.model.trial import RETRIED, Trial
from nofluke.pytest_plugin.showing import CASE_PROPERTY
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun

_TAGS = {"fail": "failure", "error": "error"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def list_every_trial(given: str, run: StoredRun) -> None:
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
        for ours in properties.findall(f"property[@name='{CASE_PROPERTY}']"):
            properties.remove(ours)
            if not len(properties):
                test.remove(properties)
            return ours.get("value")
    return None


def _trials_of(test: Element, planned: int, trials: dict[int, Trial]) -> Iterator[Element]:
    """pytest's traceback and output are of the first worst trial, and stay with it."""
    order = ("fail", "error", "pass")
    worst = min(trials.values(), key=lambda t: (order.index(t.outcome), t.repeat), default=None)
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
    """So that what did finish is not read as the whole run. The entry's name is JUnit 5's."""
    messages = [flag.message for flag in run.flags if flag.rule == "incomplete"]
    if any(case.missing for case in run.active.values()):
        messages.append("Some planned trials did not run.")
    if messages:
        entry = Element("testcase", classname="nofluke", name="executionError", time="0")
        SubElement(entry, "error", message=visible(" ".join(messages)))
        yield entry
