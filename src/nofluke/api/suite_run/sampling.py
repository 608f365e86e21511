"""Take the trials that a run's owner asks for, many at once."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.suite_run.executors import executor_for
from nofluke.api.suite_run.planning import Plan
from nofluke.model.case import Case
from nofluke.model.step import CaseEvidence
from nofluke.model.trial import Trial, TrialRequest
from nofluke.runner.pool import Pool
from nofluke.runner.signals import terminate_as_interrupt

if TYPE_CHECKING:
    from nofluke.api.suite_run.base_trials import BaseTrials


def sample(
    plan: Plan,
    owner: RunOwner,
    *,
    planned: bool = True,
    when_ready: Callable[[], object] = lambda: None,
) -> None:
    """`when_ready` is called once the suite's code has loaded, and before any trial."""
    suite = plan.job.suite
    options, concurrency = owner.options, suite.config.concurrency

    def record(trial: Trial) -> None:
        owner.add(trial)
        if owner.stopped and owner.stopped.at_once:
            pool.stop_soon()

    def take(requests: Iterable[TrialRequest], number: int) -> None:
        show(owner.status())
        try:
            pool.run(base.takeable(requests) if base else requests, number)
        finally:
            if base:
                base.report_doubts()

    with ExitStack() as stack:
        stack.enter_context(terminate_as_interrupt())
        base = _base_trials(plan, owner, stack) if owner.plan.against else None
        executor = stack.enter_context(
            executor_for(
                plan,
                options.executor,
                owner.ledger,
                owner.note_write,
                remark=owner.remark,
                supervised=options.supervised,
            )
        )
        executor = base.beside(executor) if base else executor
        when_ready()
        owner.keep_evidence(map(evidence_of, suite.cases.values()))
        with options.progress(plan.run.suite) as show, owner.interruptible():
            pool = Pool(
                executor,
                concurrency=concurrency,
                may_start=owner.may_start,
                record=record,
                tick=lambda: show(owner.status()),
            )
            try:
                with executor.session():
                    owner.sample(take, parallel=concurrency, planned=planned)
            finally:
                pool.close()


def _base_trials(plan: Plan, owner: RunOwner, stack: ExitStack) -> "BaseTrials":
    from nofluke.api.suite_run.base_trials import BaseTrials

    return BaseTrials(plan, owner, stack)


def evidence_of(case: Case) -> CaseEvidence:
    return CaseEvidence(case.id, case.input, case.expect)
