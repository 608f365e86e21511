"""The one record of a pytest session, whichever processes take its trials.

A suspect is confirmed straight after its planned trials, while its fixtures are alive. What only
the whole run can show to be a suspect is confirmed after the last test.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.pytest.planning import Collected, PytestOptions, cases_digest, plan_tests
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import CaseResult, Counts, Reason
from nofluke.model.trial import Trial, TrialRequest
from nofluke.model.words import counted, listed
from nofluke.store.runs import StoredRun


class Started(NamedTuple):
    run_id: str
    cases: dict[str, CaseResult]


class PytestRun:
    """`problems` are the user's mistakes, after which there is no verdict. Not thread-safe."""

    def __init__(self, options: PytestOptions) -> None:
        self._options, self._folder = options, Path.cwd()
        self._owner: RunOwner | None = None
        self._flags: dict[Reason, None] = {}
        self._remarks: dict[str, None] = {}
        self._untested: set[str] = set()
        self._promised: dict[str, int] = {}
        self._skipped: dict[str, CaseResult] = {}
        self._refused: set[str] = set()
        self._sometimes_skipped: list[str] = []
        self._broken_teardowns: set[str] = set()
        self._stopped = False
        self.problems: list[Problem] = []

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
        return Started(self.owner.plan.run_id, self.owner.plan.cases)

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

    def skipped(self, name: str, *, always: bool) -> None:
        """A test that skips only sometimes may be hiding its failures, so its trials are owed."""
        self._refused.add(name)
        if always:
            self._skipped[name] = self.owner.plan.cases[name]
        else:
            self._sometimes_skipped.append(name)

    def confirmations(self, name: str) -> list[TrialRequest]:
        """The next trials of this test. Take them, `add` them, and ask again."""
        if name in self._refused:
            return []
        if not self._untested:
            return [request for request in self._wanted() if request.case == name]
        # Which skips are known by now depends on other workers, and must not move this test.
        cases = self.owner.tally.cases()
        if not (cases[name].failures or cases[name].errors or name in self.owner.criteria.holds):
            return []
        batch = self._next_trials(
            {other: c if other == name else self._closed(other, c) for other, c in cases.items()}
        )
        self._promised[name] = batch[-1].repeat if batch else 0
        return batch

    def done(self, name: str) -> str | None:
        """For the process that ends the last test: a test that still needs confirming."""
        self._untested.discard(name)
        if self._untested:
            return None
        self._leave_out_skips()
        return next((request.case for request in self._wanted()), None)

    def finish(
        self, notes_on: Callable[[dict[str, CaseResult]], Iterable[str]]
    ) -> StoredRun | None:
        self.stop()
        if self.begin(Collected({}, {})) is None:
            return None
        self._leave_out_skips()
        self._flag_skipped_requirements()
        if names := tuple(sorted(self._broken_teardowns)):
            message = "A fixture broke in its teardown, and may have spoiled later trials."
            self.flag(message, names, "Mend the fixture.")
        owner = self.owner
        owner.flag(*self._flags)
        owner.remark(*self._skip_notes(), *self._remarks, *notes_on(owner.tally.cases()))
        return owner.finish()

    def _begin(self, collected: Collected) -> None:
        options, plan = self._options, plan_tests(collected, self._options)
        self._owner = owner = RunOwner(plan, options).begin()
        self._untested = set(plan.cases)
        given = [options.root / path for path in collected.paths]
        known = {options.root / name.partition("::")[0] for name in owner.criteria.cases}
        if given and any(f.exists() and not any(map(f.is_relative_to, given)) for f in known):
            owner.plan = replace(plan, partial=True)

    def _closed(self, name: str, case: CaseResult) -> CaseResult:
        """A case that gets no trials now. Those that another process is taking are spent."""
        owed = max(0, self._promised.get(name, 0) - case.confirmation.total)
        return replace(case, confirm=False, confirmation=case.confirmation + Counts(errors=owed))

    def _wanted(self) -> list[TrialRequest]:
        cases = self.owner.tally.cases()
        return self._next_trials(
            cases | {n: replace(cases[n], confirm=False) for n in self._refused & cases.keys()}
        )

    def _next_trials(self, cases: dict[str, CaseResult]) -> list[TrialRequest]:
        return [] if self._stopped else self.owner.next_trials(parallel=1, cases=cases)

    def _leave_out_skips(self) -> None:
        plan = self.owner.plan
        cases = {name: case for name, case in plan.cases.items() if name not in self._skipped}
        if len(cases) == len(plan.cases):
            return
        fingerprint = replace(plan.fingerprint, cases=cases_digest(cases))
        with chdir(self._folder):
            try:
                self.owner.replan(replace(plan, cases=cases, fingerprint=fingerprint))
            except UsageError as error:
                self.refuse(error.problems)

    def _flag_skipped_requirements(self) -> None:
        skipped = self._skipped
        if names := sorted(n for n, c in skipped.items() if c.must_pass and not c.quarantined):
            message = f"{counted(len(names), 'test')} that must always pass did not run."
            self.flag(message, tuple(names), "Remove the skip or xfail, or deselect the test.")

    def _skip_notes(self) -> Iterator[str]:
        skipped = sorted(self._skipped)
        if skipped:
            yield (
                f"{counted(len(skipped), 'test')} gave no trial, being skipped or xfail: "
                f"{listed(skipped)}."
            )
        if known := [name for name in skipped if name in self.owner.criteria.cases]:
            yield (
                f"The baseline has {counted(len(known), 'test')} that did not run, so a "
                f"regression there would not be seen: {listed(known)}."
            )
        if names := sorted(self._sometimes_skipped):
            yield f"Skipped or xfail in some trials only, which count as not run: {listed(names)}."
