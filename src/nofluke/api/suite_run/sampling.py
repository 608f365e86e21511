"""Carry a plan out: take its planned trials, confirm the suspects, and stop when told to."""

import shlex
import signal
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from nofluke.api.lifecycle.options import RunOptions
from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.suite_run.planning import Plan
from nofluke.formats.text import shown
from nofluke.gate import confirm
from nofluke.gate.impurity import impurity_reasons
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import ERROR, FAIL, PASS, Reason
from nofluke.model.trial import Attempt, Trial, TrialRequest
from nofluke.report.figures import dollars
from nofluke.report.progress import Show, Status
from nofluke.retry.faults import QUOTA
from nofluke.runner.assembly import Executor
from nofluke.runner.pool import Pool
from nofluke.store.journal import note_side_effect, read_trials


class Sampler:
    """`skip` are trials that must not be taken again, though they have no grade."""

    def __init__(
        self,
        plan: Plan,
        recording: RunOwner,
        options: RunOptions,
        skip: Collection[TrialRequest] = (),
    ) -> None:
        self._plan, self._recording, self._options, self._skip = plan, recording, options, skip
        self._concurrency = plan.job.suite.config.concurrency
        self._share = _planned_trials(plan) / max(1, plan.whole_trials) if plan.run.shard else 1.0
        self._started = recording.tally.trials
        self._outcomes = Counter[str]()
        self._stage, self._total = "sampling", 0
        self._stop: Reason | None = None
        self._resume = f"nofluke run --resume {shlex.quote(shown(recording.folder))}"
        self.interrupted = False
        self.taken = 0

    def sample(self, executor: Executor, *, planned: bool = True) -> None:
        with self._options.progress(self._plan.run.suite) as show, _terminate_as_interrupt():
            self._pool = pool = Pool(
                executor,
                concurrency=self._concurrency,
                may_start=self._may_start,
                record=self._record,
                tick=lambda: show(self._status()),
            )
            try:
                with executor.session():
                    self._run(pool, show, planned)
            except KeyboardInterrupt:
                self.interrupted = True
                self._stop = self._stopped("The run was interrupted.")
            except UsageError as error:
                error.problems.append(Problem("the run stopped", fix=self._stopped("").advice))
                raise
            finally:
                pool.close()

    def has_planned_trials(self) -> bool:
        return next(self._untaken(), None) is not None

    def flags(self) -> list[Reason]:
        return ([self._stop] if self._stop else []) + impurities(self._recording)

    def notes(self) -> list[str]:
        if self._options.max_cost is not None and self._recording.tally.cost_usd is None:
            return ["--max-cost had no effect, since the target reported no cost."]
        return []

    def _run(self, pool: Pool, show: Show, planned: bool) -> None:
        if planned:
            self._total = sum(1 for _ in self._untaken())
            self._started -= self._replaced_errors()
            show(self._status())
            pool.run(self._untaken(), self._total)
        while not (pool.stopped or self._plan.run.shard) and (batch := self._next_batch()):
            self._stage, self._total = "confirming suspects", self._total + len(batch)
            pool.run(batch, len(batch))

    def _next_batch(self) -> list[TrialRequest]:
        if self._recording.tally.retry_refused and self._outcomes["error"] > self._outcomes["pass"]:
            return []  # an outage: more trials would only be more errors
        return self._recording.next_trials(parallel=self._concurrency)

    def _opening(self) -> Iterator[TrialRequest]:
        """Repeat by repeat, so that a cap or a drift in the provider touches all cases alike."""
        run = self._plan.run
        old: dict[tuple[str, int], TrialRequest] = {}
        if run.against:
            old = {request[:2]: request for request in confirm.against_opening(run.cases)}
        for repeat in range(1, self._plan.job.suite.config.repeats + 1):
            for name in run.cases:
                yield TrialRequest(name, repeat)
                if (name, repeat) in old:
                    yield old.pop((name, repeat))
        yield from old.values()

    def _untaken(self) -> Iterator[TrialRequest]:
        outcome_of = self._recording.tally.outcome_of
        for request in self._opening():
            if outcome_of(request) not in (PASS, FAIL) and request not in self._skip:
                yield request

    def _replaced_errors(self) -> int:
        if not self._started:
            return 0
        return sum(
            self._recording.tally.outcome_of(request) == ERROR for request in self._untaken()
        )

    def _may_start(self, request: TrialRequest) -> bool:
        most_trials, most_cost = self._options.max_trials, self._options.max_cost
        spent = self._recording.tally.cost_usd or 0.0
        if most_trials is not None and self._started >= int(most_trials * self._share + 1e-9):
            self._stop = self._stopped(f"The run stopped at --max-trials {most_trials}.")
        elif most_cost is not None and spent >= most_cost * self._share:
            self._stop = self._stopped(
                f"The run stopped at --max-cost, having spent {dollars(spent)}."
            )
        else:
            self._started += 1
            if self._plan.run.cases[request.case].side_effects is True:
                note_side_effect(self._recording.folder, request)
            return True
        return False

    def _record(self, trial: Trial) -> None:
        self._recording.add(trial)
        self.taken += 1
        self._outcomes[trial.outcome] += 1
        for attempt in trial.attempts:
            if attempt.decision == "stopped_run":
                self._stop = self._refused_by_provider(attempt)
                self._pool.stop_soon()

    def _stopped(self, message: str, first: str = "Finish it with") -> Reason:
        return Reason("incomplete", message, (), f"{first} `{self._resume}`.")

    def _refused_by_provider(self, attempt: Attempt) -> Reason:
        if attempt.fault == QUOTA:
            return self._stopped("The run stopped: the quota is spent.", "Top it up, then run")
        return self._stopped("The run stopped: the key was refused.", "Check the key, then run")

    def _status(self) -> Status:
        retries = sum(list(self._recording.tally.retries_by_class.values()))
        failures, errors = self._outcomes["fail"], self._outcomes["error"]
        return Status(self._stage, self.taken, self._total, failures, errors, retries)


def impurities(recording: RunOwner) -> list[Reason]:
    if not recording.plan.policies.deterministic:
        return []
    return impurity_reasons(lambda: read_trials(recording.folder), recording.plan.active)


def _planned_trials(plan: Plan) -> int:
    return len(plan.run.cases) * plan.job.suite.config.repeats


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """CI systems cancel a job with SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
