"""Take the trials that a run's owner asks for, many at once."""

from collections.abc import Callable, Iterable

from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.suite_run.executors import executor_for
from nofluke.api.suite_run.planning import Plan
from nofluke.model.case import Case
from nofluke.model.step import CaseEvidence
from nofluke.model.trial import Trial, TrialRequest
from nofluke.runner.pool import Pool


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
        pool.run(requests, number)

    with executor_for(plan, options.executor, owner.ledger, owner.note_write) as executor:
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


def evidence_of(case: Case) -> CaseEvidence:
    return CaseEvidence(case.id, case.input, case.expect)
