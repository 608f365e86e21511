"""The trials of a suite of our own, for a run or a bisect."""

import os
from collections import Counter
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import to_builtins

from nofluke.formats.digest import short_digest
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.replay import placeholder_keys, why_no_replay
from nofluke.lifecycle.source import CommitCases
from nofluke.model.case import Case
from nofluke.model.recording import Play
from nofluke.model.trial import CaseEvidence, Trial, TrialRequest
from nofluke.report.progress import ShowStatus
from nofluke.retry.ledger import Ledger
from nofluke.sources.suite_plan import Plan
from nofluke.workers.exits import terminate_as_interrupt
from nofluke.workers.pool import Pool
from nofluke.workers.worker import Listeners, Worker, open_worker

if TYPE_CHECKING:
    from nofluke.sources.suite_at_commit import SuiteAtCommit


def sample_suite(
    plan: Plan, owner: RunOwner, *, planned: bool = True, is_new: bool = False
) -> None:
    """Open the sources of the change and of its base, and take what the owner asks of them.

    A run that `is_new` is begun here, before any of its code loads. Without `planned`, as after a
    merge of shards, only extra trials are taken.
    """
    options, listeners = owner.options, Listeners(owner.note_write, owner.remark)
    with ExitStack() as stack:
        stack.enter_context(terminate_as_interrupt())
        variables = list(os.environ)
        if is_new and why_no_replay(owner.plan, options) is None:
            stack.enter_context(placeholder_keys(plan.workload.search, options))
        if is_new and owner.begins_before_checkout:
            stack.enter_context(owner.begun())
        base = _base_worker(plan, owner, stack)
        if is_new and not owner.begins_before_checkout:
            stack.enter_context(owner.begun())
        owner.start_replay(dict(_recording_keys(plan)), variables)
        change = SuiteSource(plan, owner.ledger, listeners, options=options)
        stack.enter_context(closing(change)).start()
        owner.keep_evidence(map(evidence_of, plan.suite.cases.values()))
        with options.progress(plan.run.suite) as show, owner.interruptible():
            worker = _for_both(change.worker, base) if base else change.worker
            _take_in_a_pool(owner, worker, plan.suite.config.concurrency, show, planned=planned)


def _base_worker(plan: Plan, owner: RunOwner, stack: ExitStack) -> Worker | None:
    """Its process is started now, while no thread exists and a cheap fork is still safe."""
    if (checkout := owner.check_out_base(stack)) is None:
        return None
    from nofluke.sources.suite_at_commit import SuiteAtCommit

    at = SuiteAtCommit(plan, checkout, is_named=owner.base.is_named)
    source = SuiteSource(plan, owner.ledger, Listeners(owner.note_write), at=at)
    owner.base.use(stack.enter_context(closing(source)))
    return source.worker if owner.plan.against else None


def _recording_keys(plan: Plan) -> Iterator[tuple[str, object]]:
    """Recordings follow a case's input, so a rename or an edited check keeps them. Cases that
    share an input are told apart by their order."""
    seen = Counter[str]()
    for name, case in plan.suite.cases.items() if plan.run.policies.replay.enabled else ():
        user = [to_builtins(case.user)] if case.user else []
        seen[key := short_digest([case.input, case.metadata, *user])] += 1
        yield name, [key, seen[key]]


def _for_both(change: Worker, base: Worker) -> Worker:
    """Both versions share one pool, so that they meet the provider at the same time."""

    def take(request: TrialRequest, play: Play | None = None, /) -> Awaitable[Trial]:
        return (base if request.on_base else change).take(request, play)

    return change._replace(take=take)


def _take_in_a_pool(
    owner: RunOwner, worker: Worker, concurrency: int, show: ShowStatus, *, planned: bool
) -> None:
    def record(trial: Trial) -> None:
        owner.add(trial)
        if owner.stopped and owner.stopped.at_once:
            pool.stop_soon()

    def take(requests: Iterable[TrialRequest], number: int) -> None:
        show(owner.status())
        pool.run(owner.base.takeable(requests), number)

    pool: Pool[TrialRequest, Trial] = Pool(
        lambda request: worker.take(request, owner.play_for(request)),
        worker.guard,
        concurrency=concurrency,
        may_start=owner.may_start,
        record=record,
        tick=lambda: show(owner.status()),
    )
    with closing(pool), worker.session():
        owner.sample(take, parallel=concurrency, planned=planned)


def evidence_of(case: Case) -> CaseEvidence:
    return CaseEvidence(case.id, case.input, case.expect, case.reference, case.user)


class SuiteSource:
    """The suite's trials on today's code, wherever `options` say, or `at` another commit."""

    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        listeners: Listeners,
        *,
        options: RunOptions | None = None,
        at: "SuiteAtCommit | None" = None,
    ) -> None:
        self._plan, self._ledger, self._listeners = plan, ledger, listeners
        self._options, self._at = options or RunOptions(), at
        self._open = ExitStack()

    @cached_property
    def worker(self) -> Worker:
        """For taking many trials at a time. Another commit's loads no code until `start`."""
        opening = open_worker(
            self._at.workload() if self._at else self._plan.workload,
            self._ledger,
            self._listeners,
            executor=self._options.executor,
            supervised=self._options.supervised,
        )
        return self._open.enter_context(opening)

    def cases(self) -> CommitCases:
        return self._at.cases if self._at else CommitCases()

    def start(self) -> None:
        self.worker.load()

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        worker = self.worker
        with worker.session():
            return [worker.guard.loop.wait_for(worker.take(each)) for each in requests]

    def close(self) -> None:
        self._open.close()
