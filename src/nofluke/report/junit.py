"""A run as JUnit XML, which is red exactly when the verdict is.

A case is one test. It fails or errors where a rule of the gate names it, and the verdict is a test
of its own, since some rules name no case. A case that never passed is never shown as passed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nofluke.formats.escape import visible
from nofluke.formats.xml_files import mark_must_pass
from nofluke.model.summary import FAILING_RULES, Reason, Summary
from nofluke.model.trial import REPLAY_PHASES, Trial
from nofluke.model.words import shortened
from nofluke.report.figures import case_text, figures, quarantine_lines, run_facts, source_line
from nofluke.report.reasons import (
    example_trials,
    fall_texts,
    next_steps,
    reason_texts,
    troubled_cases,
    what_went_wrong,
)
from nofluke.report.view import RunView

_MOST_CHARACTERS = 2000


def junit_report(view: RunView) -> bytes:
    run = view.run
    suite = Element("testsuite", name=_text(run.suite))
    suite.append(_verdict(run))
    suite.extend(_cases(view))
    found = Counter(child.tag for test in suite for child in test)
    totals = {
        "tests": str(len(suite)),
        "failures": str(found["failure"]),
        "errors": str(found["error"]),
        "time": f"{run.seconds or 0:.3f}",
    }
    started = f"{run.started_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
    suite.attrib |= totals | {"skipped": str(found["skipped"]), "timestamp": started}
    root = Element("testsuites", {"name": "nofluke"} | totals)
    root.append(suite)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    # A parser reads the same text, but a CI log that prints the file sees no `##[` command.
    return document.replace(b"##[", b"#&#35;[") + b"\n"


def _text(text: str) -> str:
    # Jenkins and GitLab attach the file that `[[ATTACHMENT|path]]` names.
    return visible(shortened(text, _MOST_CHARACTERS)).replace("[[ATTACHMENT|", "[\\[ATTACHMENT|")


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(_text, lines))


def _verdict(run: Summary) -> Element:
    test = Element("testcase", classname=_text(f"nofluke.{run.suite}"), name="verdict", time="0")
    reasons = [f"{rule}: {text}" for rule, text in reason_texts(run)]
    if run.verdict != "pass":
        tag = "failure" if run.verdict == "fail" else "error"
        problem = SubElement(test, tag, type=run.verdict, message=_text(" ".join(reasons)))
        problem.text = _lines([*reasons, *next_steps(run)])
    SubElement(test, "system-out").text = _lines(
        [
            f"{run.verdict.upper()}: {', '.join(run_facts(run))}",
            *(f"{label}: {text}" for label, text in figures(run).items()),
            *(f"In quarantine: {name}: {text}" for name, text in quarantine_lines(run).items()),
            *([f"Baseline: {run.baseline.message}"] if run.baseline else []),
            *(f"Warning: {text}" for text in run.warnings),
            *(f"Note: {text}" for text in run.notes),
        ]
    )
    return test


def _cases(view: RunView) -> Iterable[Element]:
    run, seconds = view.run, defaultdict[str, float](float)
    for trial in view.trials():
        seconds[trial.case] += 0 if trial.phase in REPLAY_PHASES else trial.seconds or 0
    examples = example_trials(view.trials(), set(troubled_cases(run)))
    # A case keeps its first reason, and reasons that fail the run come first.
    reasons = {name: reason for reason in reversed(run.reasons) for name in reason.cases}
    quarantined, falls = quarantine_lines(run), fall_texts(run)
    for name, case in run.cases.items():
        owner = f"{run.suite}.{case.group}" if case.group else run.suite
        test = Element("testcase", classname=_text(owner), name=_text(name))
        test.set("time", f"{seconds[name]:.3f}")
        for key, value in zip(("file", "line"), source_line(case.source), strict=True):
            if value is not None:
                test.set(key, _text(str(value)))
        if case.must_pass and not case.quarantined:
            mark_must_pass(test)
        details = [f"{case_text(case, run.origin)}.", *_example(examples.get(name))]
        if case.quarantined:
            SubElement(test, "skipped", message=_text(f"In quarantine: {quarantined.get(name)}"))
        elif name in reasons:
            _add_problem(test, reasons[name], falls.get(name), details)
        elif not case.passes:
            message = f"{details[0]} That is not what decided the verdict."
            SubElement(test, "skipped", message=message)
        if case.passes < case.planned and name not in reasons:
            SubElement(test, "system-out").text = _lines(details)
        yield test


def _example(trial: Trial | None) -> list[str]:
    return [f"{label}: {text}" for label, text in (what_went_wrong(trial) if trial else {}).items()]


def _add_problem(test: Element, reason: Reason, fall: str | None, details: list[str]) -> None:
    tag = "failure" if reason.rule in FAILING_RULES else "error"
    message = f"{reason.rule}: {details[0]} {fall or reason.message}"
    problem = SubElement(test, tag, type=reason.rule, message=_text(message))
    problem.text = _lines([message, *details[1:]])
