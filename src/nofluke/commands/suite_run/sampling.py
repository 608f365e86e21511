"""Take the trials that a run's owner asks for, many at once."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from nofluke.commands.suite_run.executors import executor_for
from nofluke.commands.suite_run.planning import Plan
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.case import Case
from nofluke.model.step import CaseEvidence
from nofluke.model.trial import Trial, TrialRequest
from nofluke.workers.pool import Pool
from nofluke.workers.signals import terminate_as_interrupt

if TYPE_CHECKING:
    from nofluke.commands.suite_run.base_trials import BaseTrials


def sample(plan: Plan, owner: RunOwner, *, planned: bool = True, is_new: bool = False) -> None:
    """A run that `is_new` is begun here, before any of the suite's code loads."""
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
        if is_new and options.out is None:
            stack.enter_context(owner.begun())
        base = _base_trials(plan, owner, stack) if owner.plan.against else None
        if is_new and options.out is not None:
            # Any earlier, and the base commit's checkout would take the folder for a new file.
            stack.enter_context(owner.begun())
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
    from nofluke.commands.suite_run.base_trials import BaseTrials

    return BaseTrials(plan, owner, stack)


def evidence_of(case: Case) -> CaseEvidence:
    return CaseEvidence(case.id, case.input, case.expect)
