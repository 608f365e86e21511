"""The one record of a pytest session, whichever processes take its trials.

A suspect is confirmed straight after its planned trials, while its fixtures are alive. What only
the whole run can show to be a suspect is confirmed after the last test. With a base commit, a test
is screened straight away, and the fresh pairs come after the last test.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.commands.pytest.homes import file_of, home_of
from nofluke.commands.pytest.left_out import LeftOut
from nofluke.commands.pytest.planning import Collected, PytestOptions, cases_digest, plan_tests
from nofluke.gate.measure import is_flaky
from nofluke.lifecycle.base_commit.checkout import Checkout
from nofluke.lifecycle.base_commit.opening import open_base
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import Problem, UsageError
from nofluke.model.step import CaseEvidence
from nofluke.model.summary import CaseResult, Counts, Reason
from nofluke.model.trial import Trial, TrialRequest
from nofluke.store.git import project_root
from nofluke.store.runs import StoredRun


class Started(NamedTuple):
    """`names` has the case id for each node id."""

    run_id: str
    cases: dict[str, CaseResult]
    names: dict[str, str]
    base: Checkout | None


class PytestRun:
    """`problems` are the user's mistakes, after which there is no verdict. Not thread-safe.

    `environment` is as pytest was started in, before any conftest changed it.
    """

    def __init__(self, options: PytestOptions, environment: Mapping[str, str]) -> None:
        self._options, self._folder, self._environment = options, Path.cwd(), environment
        self._owner: RunOwner | None = None
        self._flags: dict[Reason, None] = {}
        self._remarks: dict[str, None] = {}
        self._names: dict[str, str] = {}
        self._untested: set[str] = set()
        self._promised: dict[str, int] = {}
        self._queue: dict[str, list[TrialRequest]] = {}
        self._left_out = LeftOut()
        self._broken_teardowns: set[str] = set()
        self._base: Checkout | None = None
        self._opening: dict[str, TrialRequest] = {}
        self._open = ExitStack()
        self._stopped = False
        self.problems: list[Problem] = []
        self.base_output = self.forecast = ""

    @property
    def owner(self) -> RunOwner:
        assert self._owner is not None
        return self._owner

    def refuse(self, problems: Sequence[Problem]) -> None:
        self.problems = self.problems or list(problems)
        self.stop()

    def stop(self) -> None:
        self._stopped = True

    def is_stopped(self) -> bool:
        return self._stopped or bool(self._owner and self._owner.stopped)

    def flag(self, message: str, cases: tuple[str, ...] = (), advice: str | None = None) -> None:
        self._flags[Reason("incomplete", message, cases, advice)] = None

    def teardown_broke(self, name: str) -> None:
        self._broken_teardowns.add(name)

    def remark(self, note: str) -> None:
        self._remarks[note] = None

    def begin(self, collected: Collected) -> Started | None:
        """Every process says what it collected, and the first one's list is the plan."""
        if self._owner is None and not self.problems:
            try:
                with chdir(self._folder):
                    self._begin(collected)
            except UsageError as error:
                self.refuse(error.problems)
        if self.problems:
            return None
        return Started(self.owner.plan.run_id, self.owner.plan.cases, self._names, self._base)

    def take_retry(self, requests: int, retries: int) -> bool:
        self.note(requests, retries)
        return self.owner.ledger.take()

    def note(self, requests: int, retries: int) -> None:
        self.owner.ledger.note(requests, retries)

    def add(self, trial: Trial) -> None:
        try:
            self.owner.add(trial)
        except UsageError as error:
            self.refuse(error.problems)

    def keep_input(self, name: str, parameters: object) -> None:
        try:
            self.owner.keep_evidence([CaseEvidence(name, parameters)])
        except UsageError as error:
            self.refuse(error.problems)

    def skipped(self, name: str, *, always: bool) -> None:
        """A test that skips only sometimes may be hiding its failures, so its trials are owed."""
        if always:
            self._left_out.skipped[name] = self.owner.plan.cases[name]
        else:
            self._left_out.sometimes_skipped.add(name)

    def copied(self, name: str, cause: str | None) -> None:
        """None takes it back."""
        if cause is None or is_flaky(self.owner.tally.cases()[name]):
            self._left_out.copies.pop(name, None)
        else:
            self._left_out.copies[name] = cause

    def base_collected(self, hashes: Mapping[str, str]) -> list[str]:
        """`hashes` are by node id. Returns the cases that the base lacks or defines otherwise."""
        theirs = {self._names[n]: hash for n, hash in hashes.items() if n in self._names}
        lacking = [n for n, case in self.owner.plan.cases.items() if theirs.get(n) != case.hash]
        self.owner.base_defines(theirs, theirs)
        self.lacks_base(lacking)
        return lacking

    def lacks_base(self, names: list[str]) -> None:
        if self.owner.plan.against:
            self.owner.lacks_base(names)

    def base_failed(self, why: str, output: str) -> None:
        self.owner.without_base(why)
        self.base_output = output

    def confirmations(self, name: str) -> list[TrialRequest]:
        """The next trials of this test. Take them, `add` them, and ask again."""
        if name in self._left_out or self._stopped:
            return []
        if not self._untested:
            return self._wanted().pop(name, [])
        if self.owner.plan.against:
            return self._screening(name)
        # Which skips are known by now depends on other workers, and must not move this test.
        cases = self.owner.tally.cases()
        if not (cases[name].failures or cases[name].errors or name in self.owner.criteria.holds):
            return []
        closed = {
            other: c if other == name else self._closed(other, c) for other, c in cases.items()
        }
        batch = self.owner.next_trials(parallel=1, cases=closed)
        self._promised[name] = batch[-1].repeat if batch else 0
        return batch

    def done(self, name: str) -> str | None:
        """For the process that ends the last test: a test that still needs trials."""
        self._untested.discard(name)
        self._queue.pop(name, None)
        if self._untested or self._stopped:
            return None
        return next(iter(self._wanted()), None)

    def finish(
        self, notes_on: Callable[[dict[str, CaseResult]], Iterable[str]]
    ) -> StoredRun | None:
        self.stop()
        if self.begin(Collected({}, {})) is None:
            return None
        self._bring_plan_up_to_date()
        if names := tuple(sorted(self._broken_teardowns)):
            message = "A fixture broke in its teardown, and may have spoiled later trials."
            self.flag(message, names, "Fix the fixture.")
        owner, left_out = self.owner, self._left_out
        cases, has_base = owner.tally.cases(), bool(owner.plan.against)
        owner.flag(*self._flags, *left_out.reasons(cases, owner.criteria, has_base=has_base))
        owner.remark(*left_out.notes(owner.criteria), *self._remarks, *notes_on(cases))
        return owner.finish()

    def close(self) -> None:
        self._open.close()

    def _begin(self, collected: Collected) -> None:
        options, rootdir = self._options, self._options.start.rootdir
        home = home_of(options.start, [*collected.cases, *collected.deselected], options.baseline)
        self._names = {node_id: home.case_id(node_id, rootdir) for node_id in collected.cases}
        owner = RunOwner(plan_tests(collected, options, home), options)
        given = [Path(os.path.normpath(rootdir / path)) for path in collected.paths]
        known = {file_of(name, home.root) for name in owner.criteria.cases}
        if given and any(f.exists() and not any(map(f.is_relative_to, given)) for f in known):
            owner.plan = replace(owner.plan, partial=True)
        if owner.plan.against:
            self._open_base(owner)
        self._owner, self._untested = owner.begin(), set(owner.plan.cases)

    def _open_base(self, owner: RunOwner) -> None:
        if os.name == "nt":
            owner.without_base("pytest cannot yet run a base commit on Windows")
        elif not self._options.start.rootdir.resolve().is_relative_to(project_root().resolve()):
            owner.without_base("pytest's rootdir is outside the git repository")
        with _under(self._environment):
            self._base = open_base(owner, self._open)
        self._opening = {r.case: r for r in owner.untaken() if r.phase == "reference"}
        self.forecast = owner.forecast()

    def _closed(self, name: str, case: CaseResult) -> CaseResult:
        """A case that gets no trials now. Those that another process is taking are spent."""
        owed = max(0, self._promised.get(name, 0) - case.confirmation.total)
        return replace(case, confirm=False, confirmation=case.confirmation + Counts(errors=owed))

    def _screening(self, name: str) -> list[TrialRequest]:
        if opening := self._opening.pop(name, None):
            return [opening]
        return self.owner.next_trials(parallel=1, only=name)

    def _wanted(self) -> dict[str, list[TrialRequest]]:
        """What is left of the gate's last batch, or its next, in the order of the tests."""
        if not self._queue:
            self._bring_plan_up_to_date()
            cases = self.owner.tally.cases()
            if not self.owner.plan.against:
                refused = self._left_out.sometimes_skipped
                cases = cases | {name: replace(cases[name], confirm=False) for name in refused}
            batch: dict[str, list[TrialRequest]] = {}
            for request in self.owner.next_trials(parallel=1, cases=cases):
                batch.setdefault(request.case, []).append(request)
            self._queue = {n: batch[n] for n in cases if n in batch and n not in self._left_out}
        return self._queue

    def _bring_plan_up_to_date(self) -> None:
        owner = self.owner
        if self._base and owner.plan.against:
            owner.doubt(*self._base.doubts())
        if (cases := self._left_out.applied_to(owner.plan.cases)) == owner.plan.cases:
            return
        fingerprint = replace(owner.plan.fingerprint, cases=cases_digest(cases))
        with chdir(self._folder):
            try:
                owner.replan(replace(owner.plan, cases=cases, fingerprint=fingerprint))
            except UsageError as error:
                self.refuse(error.problems)


@contextmanager
def _under(environment: Mapping[str, str]) -> Iterator[None]:
    now, wanted = dict(os.environ), dict(environment)
    os.environ.clear()
    os.environ.update(wanted)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(now)
