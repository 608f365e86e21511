"""Why a run has its verdict, what to do next, and which cases to look at first.

The caller escapes the text.
"""

import re
import shlex
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from nofluke.gate.measure import is_flaky
from nofluke.gate.metrics.change import has_moved, move_text, size_text
from nofluke.model.summary import UNFINISHED, Reason, Rule, Summary
from nofluke.model.trial import REPLAY_PHASES, Trial
from nofluke.model.words import listed, percent

_COUNTING_RULES = ("min_pass_rate", "must_pass", "no_baseline", "impure")

_RESUMABLE = ("run", "measure")
# The order of next steps. Failures come first, and then what makes a run incomplete, so that nobody
# is told to accept the rates of such a run.
_FAILURES = ("must_pass", "regression", "limit", "min_pass_rate")
_FIRST_TO_ACT_ON = (*_FAILURES, "stopped", "empty_suite", "retry_budget", "incomplete")
VERDICT_MEANINGS = {
    "pass": "Nothing in this run is a reason to fail it.",
    "fail": "The trials show a failure.",
    "untrusted": "This run cannot be taken as a pass or as a failure.",
}
ONLY_MEASURED = "This run only measured, and has no verdict."
# For a reader who has not met the rules' ids.
RULE_TITLES: dict[Rule, str] = {
    "min_pass_rate": "Too few passed",
    "must_pass": "Must always pass",
    "regression": "Got worse",
    "empty_suite": "Nothing to run",
    "no_baseline": "Nothing to judge by",
    "retry_budget": "Too many retries",
    "incomplete": "Incomplete",
    "quarantine_cap": "Too many set aside",
    "coverage": "Not covered",
    "impure": "Not deterministic",
    "limit": "Past a limit",
}
IS_UNFINISHED = "This run is unfinished: it was killed, or is still going."


def reason_texts(run: Summary, *, every: bool = False) -> list[tuple[str, str]]:
    """Each reason's rule and message. Only `every` includes those that follow from another."""
    reasons = run.reasons if every else main_reasons(run)
    return [(reason.rule, reason_text(run, reason)) for reason in reasons]


def main_reasons(run: Summary) -> list[Reason]:
    return [reason for reason in run.reasons if not reason.follows] or list(run.reasons)


def without_verdict(run: Summary) -> Summary:
    """If the run only measured, leave out the reason that says no more than that."""
    if run.origin != "measure":
        return run
    return replace(run, reasons=tuple(each for each in run.reasons if each.rule != "no_baseline"))


def reason_text(run: Summary, reason: Reason) -> str:
    """The reason's message, and its cases unless that would add nothing."""
    are_given = reason.rule not in _COUNTING_RULES and all(
        mentions(reason.message, name) for name in reason.cases[:3]
    )
    are_all = reason.rule == "incomplete" and len(reason.cases) == len(run.cases) > 1
    if are_given or are_all or not reason.cases:
        return reason.message
    return f"{reason.message} Cases: {listed(reason.cases)}."


def mentions(text: str, name: str) -> bool:
    """A short id such as "1" or "a" can occur in a text by chance, so only whole words count."""
    return name in text and bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


def next_steps(run: Summary) -> list[str]:
    """The one step that matters most, if there is any."""
    return every_step(run)[:1]


def every_step(run: Summary) -> list[str]:
    def rank(reason: Reason) -> tuple[bool, int]:
        kind = "stopped" if reason in run.flags else reason.rule
        return reason.follows, (*_FIRST_TO_ACT_ON, kind).index(kind)

    steps = (reason.advice for reason in sorted(run.reasons, key=rank) if reason.advice)
    resume = [step_after_a_kill(run, run.run_id)] if UNFINISHED in run.flags else []
    return list(dict.fromkeys((*resume, *steps)))


def step_after_a_kill(run: Summary, where: str) -> str:
    if run.origin not in _RESUMABLE or run.asked.regraded:
        return "If it was stopped, run it again."
    return f"If it was stopped, resume it with `nofluke run --resume {shlex.quote(where)}`."


def baseline_text(run: Summary, *, in_full: bool = False) -> str:
    """A sentence on what the run was judged against, or on its having no baseline."""
    if run.baseline is None:
        return ""
    return (None if in_full else run.baseline.brief) or run.baseline.message


def plain_moves(run: Summary) -> dict[str, str]:
    """The warnings that only say that a metric with no limit moved, each with a short form."""
    return {
        warning: f"{metric} {size_text(metric, change).partition(',')[0]}"
        for metric, change in run.metrics.items()
        if not change.limit and has_moved(metric, change)
        for warning in run.warnings
        if warning.startswith(move_text(metric, change))
    }


def short_warnings(run: Summary) -> list[str]:
    """The warnings, with the metrics' moves joined in one line if a case regressed, since a change
    that breaks a case tends to move every metric too."""
    moves = plain_moves(run) if run.regressions else {}
    others = [warning for warning in run.warnings if warning not in moves]
    return [*others, f"Also moved: {', '.join(moves.values())}."] if moves else others


def troubled_cases(run: Summary) -> list[str]:
    """Active cases with a failure or an error: regressed, then must-pass, then worst first."""
    regressed = {regression.case for regression in run.regressions}
    troubled = {
        name: case
        for name, case in run.active.items()
        if case.failures or case.errors or name in regressed
    }
    return sorted(
        troubled,
        key=lambda name: (
            name not in regressed,
            not troubled[name].must_pass,
            troubled[name].passes / max(1, troubled[name].counts.total),
        ),
    )


def trouble_word(run: Summary, name: str) -> str:
    case = run.cases[name]
    if any(regression.case == name for regression in run.regressions):
        return "regressed"
    if is_flaky(case):
        return "flaky"
    return "failing" if case.failures else "errored"


def blamed_cases(run: Summary) -> list[str]:
    """The troubled cases that caused the verdict. Regressed cases displace those of a low rate."""
    pointed = {found.case for found in run.regressions}
    for reason in run.reasons:
        if reason.rule == "must_pass" or not (run.regressions or reason.rule == "limit"):
            pointed.update(reason.cases)
    return [name for name in troubled_cases(run) if name in pointed]


def fall_texts(run: Summary) -> dict[str, str]:
    return {
        found.case: f"It fell from {percent(found.baseline_rate)} to {percent(found.rate)}."
        for found in run.regressions
    }


def example_trials(trials: Iterable[Trial], cases: Collection[str]) -> dict[str, Trial]:
    """For each of `cases`, its first failure, or else its first error."""
    examples: dict[str, Trial] = {}
    failures = 0
    for trial in trials if cases else ():
        if trial.outcome == "pass" or trial.case not in cases or trial.on_base:
            continue
        if trial.phase in REPLAY_PHASES:
            continue
        before = examples.get(trial.case)
        if before is None or (before.outcome, trial.outcome) == ("error", "fail"):
            examples[trial.case] = trial
            failures += trial.outcome == "fail"
        if failures == len(cases):
            break
    return examples


def what_went_wrong(trial: Trial) -> dict[str, str]:
    """Labelled texts on why a trial did not pass, from the check that decided it."""
    for check in trial.checks:
        if check.outcome == trial.outcome == "fail" and check.blocking:
            return {"expected": check.expected or check.check, "got": check.got or "nothing"}
        if check.outcome == trial.outcome == "error":
            return {"error": f"{check.check}: {check.got}"}
    found = {"error" if trial.outcome == "error" else "failed": trial.message, "got": trial.output}
    return {label: text for label, text in found.items() if text}
