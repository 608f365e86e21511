"""The case that a bisect is about, and how to take its trials at any commit."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.commands.suite_run.base_version import old_executor
from nofluke.commands.suite_run.planning import plan_suite
from nofluke.commands.suite_run.running import check_options
from nofluke.formats.text import shown
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import MemoryLedger
from nofluke.stats.culprit import DEFAULT_TRIALS
from nofluke.suite.discovery import find_suites
from nofluke.suite.loading import Suite, load_suite

# Takes the trial of that number. Raises UsageError where the commit turns out not to run.
Take = Callable[[int], Trial]


class Subject(NamedTuple):
    """`at` raises UsageError for a commit that cannot be loaded."""

    suite: str
    case: str
    hash: str | None
    folder: Path
    overrides: Mapping[str, Any]
    at: Callable[[str], AbstractContextManager[Take]]


def suite_subject(path: Path, case: str, options: RunOptions) -> Subject:
    suite = _suite_with(path, case, options.overrides)
    options = replace(options, cases=(case,), measure=True)
    check_options(suite, options)
    plan = plan_suite(suite, options)
    refuse_side_effects(case, plan.run.cases[case])
    ledger = MemoryLedger(suite.config.retry, DEFAULT_TRIALS)

    @contextmanager
    def at(commit: str) -> Iterator[Take]:
        with old_executor(plan, commit, ledger, lambda request: None) as executor:

            def take(number: int) -> Trial:
                with executor.session():
                    taking = executor.take(TrialRequest(case, number, "reference"))
                    trial: Trial = executor.guard.loop.wait_for(taking)
                return trial

            yield take

    return Subject(suite.name, case, suite.cases[case].hash, suite.folder, plan.run.asked.set, at)


def refuse_side_effects(name: str, case: CaseResult) -> None:
    if case.side_effects and not case.confirm:
        raise UsageError(
            f'"{name}" has side effects, and a bisect takes dozens of trials',
            fix="Set confirm to true on the case if it can bear that.",
        )


def _suite_with(path: Path, case: str, overrides: Mapping[str, Any]) -> Suite:
    suites = [load_suite(file, overrides) for file in find_suites(path).suites]
    having = [suite for suite in suites if case in suite.cases]
    if not having:
        known = [name for suite in suites for name in suite.cases]
        raise UsageError(f'there is no case "{case}"', fix=suggest(case, known))
    if having[1:]:
        fix = f"Name one: nofluke bisect CASE {shown(having[0].folder)}"
        raise UsageError(f'{len(having)} suites have a case "{case}"', fix=fix)
    return having[0]
