"""Which cases a reader should look at first, and what went wrong in them."""

import shlex
from collections.abc import Collection, Iterable
from itertools import takewhile

from nofluke.gate.impurity import varying_outputs
from nofluke.gate.measure import is_flaky
from nofluke.model.summary import UNFINISHED, CaseResult, Reason, Summary
from nofluke.model.trial import Trial

_BEFORE_DIFFERENCE, _AFTER_DIFFERENCE = 30, 50
_RESUMABLE = ("run", "measure")
# Failures come first. Of the rest, nobody should accept the rates of a run that is not whole.
_FAILURES = ("must_pass", "regression", "limit", "min_pass_rate")
_FIRST_TO_ACT_ON = (*_FAILURES, "stopped", "empty_suite", "retry_budget", "incomplete")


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
    case: CaseResult = run.cases[name]
    if any(regression.case == name for regression in run.regressions):
        return "regressed"
    if is_flaky(case):
        return "flaky"
    return "failing" if case.failures else "errored"


def blamed_cases(run: Summary) -> list[str]:
    """The troubled cases that the verdict is about. A regression outranks a low pass rate."""
    pointed = {found.case for found in run.regressions}
    for reason in run.reasons:
        if reason.rule == "must_pass" or not (run.regressions or reason.rule == "limit"):
            pointed.update(reason.cases)
    return [name for name in troubled_cases(run) if name in pointed]


def main_reasons(run: Summary) -> list[Reason]:
    return [reason for reason in run.reasons if not reason.follows] or list(run.reasons)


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
    if run.origin not in _RESUMABLE:
        return "If it was stopped, run it again."
    return f"If it was stopped, resume it with `nofluke run --resume {shlex.quote(where)}`."


def example_trials(trials: Iterable[Trial], cases: Collection[str]) -> dict[str, Trial]:
    """For each of `cases`, its first failure, or else its first error."""
    examples: dict[str, Trial] = {}
    failures = 0
    for trial in trials if cases else ():
        if trial.outcome == "pass" or trial.case not in cases or trial.on_base:
            continue
        before = examples.get(trial.case)
        if before is None or (before.outcome, trial.outcome) == ("error", "fail"):
            examples[trial.case] = trial
            failures += trial.outcome == "fail"
        if failures == len(cases):
            break
    return examples


def what_went_wrong(trial: Trial) -> dict[str, str]:
    """What was expected and what came, for the check that decided the trial."""
    for check in trial.checks:
        if check.outcome == trial.outcome == "fail" and check.blocking:
            return {"expected": check.expected or check.check, "got": check.got or "nothing"}
        if check.outcome == trial.outcome == "error":
            return {"error": f"{check.check}: {check.got}"}
    found = {"error" if trial.outcome == "error" else "failed": trial.message, "got": trial.output}
    return {label: text for label, text in found.items() if text}


def output_differences(trials: Iterable[Trial], cases: Collection[str]) -> dict[str, list[str]]:
    """For each of `cases` that varied, a diff of two outputs around where they first part."""
    differences = {}
    for name, outputs in varying_outputs(trials, cases).items():
        parting = sum(1 for _ in takewhile(bool, map(str.__eq__, *outputs)))
        start, end = max(0, parting - _BEFORE_DIFFERENCE), parting + _AFTER_DIFFERENCE
        differences[name] = [
            f"{sign} {'...' * (start > 0)}{text[start:end]}{'...' * (len(text) > end)}"
            for sign, text in zip("-+", outputs, strict=True)
        ]
    return differences
