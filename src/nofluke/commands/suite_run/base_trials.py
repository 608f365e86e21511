"""Take the base commit's trials beside today's, and tell the run's owner what they are worth."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from nofluke.commands.suite_run.base_version import old_version, own_suite_file
from nofluke.commands.suite_run.planning import Plan
from nofluke.formats.masking import masked
from nofluke.lifecycle.base_commit.checkout import Checkout, SharedInstallChanged, base_checkout
from nofluke.lifecycle.base_commit.graders import grader_doubts
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.base_commit import Doubt
from nofluke.model.errors import Problem, UsageError
from nofluke.model.trial import TrialRequest
from nofluke.suite.loading import load_suite
from nofluke.trial.loading import chat_target
from nofluke.workers.assembly import Executor, Listeners
from nofluke.workers.losses import limits_of
from nofluke.workers.supervisor import Supervisor
from nofluke.workers.workload import Version, Workload


class BaseTrials:
    """A base that nobody named need not be usable: the run then goes on without it."""

    def __init__(self, plan: Plan, owner: RunOwner, stack: ExitStack) -> None:
        self._owner, self._job = owner, plan.job
        witness = owner.plan.base
        self._was_named = witness is None or witness.choice in (None, "given")
        self._base: Checkout | None = None
        self._supervisor: Supervisor | None = None
        assert owner.plan.against is not None
        with self._falling_back():
            setup = plan.job.suite.config.gate.base_setup
            self._base = stack.enter_context(base_checkout(owner.plan.against, setup))
            job = self._examine(self._base, plan)
            listeners = Listeners(owner.note_write)
            self._supervisor = Supervisor(job, limits_of(job.suite), owner.ledger, listeners)
            stack.callback(self._supervisor.close)
            if self._was_named:
                self._supervisor.load()

    def beside(self, today: Executor) -> Executor:
        if (old := self._supervisor) is None:
            return today
        return today._replace(
            take=lambda request: (old.take if _is_the_bases(request) else today.take)(request)
        )

    def takeable(self, requests: Iterable[TrialRequest]) -> Iterable[TrialRequest]:
        """The base's code is loaded when its first trial is due: with history, maybe never."""
        if self._supervisor is None or self._supervisor.is_loaded:
            return requests
        requests = list(requests)
        if self._owner.plan.against and any(map(_is_the_bases, requests)):
            with self._falling_back():
                self._supervisor.load()
        return (each for each in requests if self._owner.plan.against or not _is_the_bases(each))

    def report_doubts(self) -> None:
        """Again after its trials, which show what it used of today's."""
        if self._base and self._owner.plan.against:
            self._owner.doubt(*self._base.doubts())

    def _examine(self, base: Checkout, plan: Plan) -> Workload:
        job, owner, suite = self._job, self._owner, self._job.suite
        file = own_suite_file(job, base)
        if file is None and suite.target.chat and not self._was_named:
            raise UsageError(f"commit {base.commit[:7]} does not have this suite yet")
        old = old_version(job, base)
        owner.doubt(*base.doubts(), *grader_doubts(job, base, old.config if file else None))
        if file is None and (suite.config.settings or suite.target.chat):
            owner.doubt(Doubt("settings", suite.path.name))
        if old.config.timeout > suite.config.timeout:
            owner.doubt(Doubt("settings", "timeout"))
        with suppress(UsageError):
            own = load_suite(file, suite.overrides).cases if file else {}
            owner.base_defines({name: case.hash for name, case in own.items()}, plan.case_ids)
        if old.config.target and old.config.target.chat:
            job = self._compare_requests(old, is_its_own=file is not None)
        return replace(job, old_version=old)

    def _compare_requests(self, old: Version, *, is_its_own: bool) -> Workload:
        """Returns the job without the cases that the base's prompt has no use for."""
        suite, before = self._job.suite, chat_target(old)
        now = chat_target(self._job.version) if suite.target.chat and is_its_own else None
        same, lacking = [], []
        for case in suite.cases.values():
            try:
                request = before.request_for(case.input, old.config.settings)
            except ValueError:
                lacking.append(case.id)
                continue
            with suppress(ValueError):  # today's version reports it
                if now and now.request_for(case.input, suite.config.settings) == request:
                    same.append(case.id)
        self._owner.unchanged(same)
        if self._was_named:
            return self._job
        self._owner.lacks_base(lacking)
        runnable = suite.cases.keys() - lacking
        return replace(
            self._job, suite=suite.only(name for name in suite.cases if name in runnable)
        )

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        try:
            yield
        except SharedInstallChanged:
            raise
        except UsageError as error:
            commit = (self._owner.plan.against or "")[:7]
            error.problems = [self._as_the_bases(each, commit) for each in error.problems]
            if self._was_named:
                raise
            first = error.problems[0]
            where = f" ({first.place})" if first.place else ""
            self._owner.without_base(masked(f"{first.cause}{where}"))

    def _as_the_bases(self, problem: Problem, commit: str) -> Problem:
        """Its folder will be gone by the time that anyone reads this."""
        cause, place, fix = problem
        if self._base:
            cause = cause.replace(f"{self._base.root}{os.sep}", "")
            place = (
                place
                and place.rpartition(
                    f"{self._base.root.parent.name}{os.sep}{self._base.root.name}{os.sep}"
                )[2]
            )
        if commit not in cause:
            cause = f"commit {commit} cannot be run: {cause}"
        return Problem(cause, place, fix)


def _is_the_bases(request: TrialRequest) -> bool:
    return request.on_base
