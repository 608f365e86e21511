"""The run of one pytest session, whichever processes take its trials.

A test that looks worse gets its extra trials straight after its planned ones, while its fixtures
are alive. Extra trials that depend on the whole run come after the last test. With a base commit
that means: each test is screened straight away, and the fresh pairs come at the end.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.formats.writes import needing_space
from nofluke.gate.measure import is_flaky
from nofluke.lifecycle.checkout import Checkout
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.skipped import skipped_reasons
from nofluke.lifecycle.source import CommitCases
from nofluke.model.criteria import Criteria
from nofluke.model.errors import Problem, UsageError
from nofluke.model.recording import Play
from nofluke.model.summary import CaseResult, Counts, Reason, Summary
from nofluke.model.trial import CaseEvidence, Trial, TrialRequest
from nofluke.model.words import counted, listed
from nofluke.sources.pytest_plan import (
    CollectedTests,
    PytestStart,
    cases_digest,
    file_of,
    home_of,
    plan_tests,
)
from nofluke.store.git import project_root
from nofluke.store.runs import StoredRun

_MAKE_THEM_DIFFER = (
    "Ask the model in the test or in a function fixture, with no fixed seed or cassette. "
    "If the answers are meant to be fixed, set deterministic = true."
)


class PlannedRun(NamedTuple):
    """What a process needs to take trials. `names` has the case id for each node id."""

    plan: Summary
    names: dict[str, str]
    checkout: Checkout | None


class PytestRun:
    """Lives in pytest's main process, where xdist's workers call it. It is not thread-safe.

    A user's mistake cannot be raised across processes, so it is kept in `problems`, and there is
    then no verdict. `environment` has pytest's variables from before any conftest changed them.
    """

    def __init__(
        self, start: PytestStart, options: RunOptions, environment: Mapping[str, str]
    ) -> None:
        self._start, self._options = start, options
        self._folder, self._environment = Path.cwd(), environment
        self._owner: RunOwner | None = None
        self._flags: dict[Reason, None] = {}
        self._remarks: dict[str, None] = {}
        self._names: dict[str, str] = {}
        self._untested: set[str] = set()
        self._promised: dict[str, int] = {}
        self._queue: dict[str, list[TrialRequest]] = {}
        self._left_out = _LeftOut()
        self._broken_teardowns: set[str] = set()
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

    def begin(self, collected: CollectedTests) -> PlannedRun | None:
        """Every process says what it collected, and the first one's list is the plan."""
        if self._owner is None and not self.problems:
            with refusing(self), chdir(self._folder):
                self._begin(collected)
        if self.problems:
            return None
        return PlannedRun(self.owner.plan, self._names, self.owner.base.checkout)

    def take_retry(self, requests: int, retries: int) -> bool:
        self.note(requests, retries)
        return self.owner.ledger.take()

    def note(self, requests: int, retries: int) -> None:
        self.owner.ledger.note(requests, retries)

    def add(self, trial: Trial) -> None:
        with refusing(self):
            self.owner.add(trial)

    def keep_input(self, name: str, parameters: object) -> None:
        with refusing(self):
            self.owner.keep_evidence([CaseEvidence(name, parameters)])

    def skipped(self, name: str, *, always: bool) -> None:
        """A test that skips only sometimes may be hiding its failures, so its trials are owed."""
        if always:
            self._left_out.skipped[name] = self.owner.plan.cases[name]
        else:
            self._left_out.sometimes_skipped.add(name)

    def copied(self, name: str, cause: str | None) -> None:
        """Note why the test's trials are copies of one answer, or with None that they are not."""
        if cause is None or is_flaky(self.owner.tally.cases()[name]):
            self._left_out.copies.pop(name, None)
        else:
            self._left_out.copies[name] = cause

    def learn_of_base(self, found: CommitCases) -> None:
        with refusing(self):
            self.owner.learn_of_base(found)

    def go_without_base(self, why: str) -> None:
        with refusing(self):
            self.owner.go_without_base(why)

    def show_base_output(self, output: str) -> None:
        """It is printed with the verdict, and not stored, since a summary holds no output."""
        self.base_output = output

    def first_trials(self, name: str) -> list[TrialRequest]:
        """The next of the trials that replay wants of this test, before any other."""
        return [] if self._stopped else self.owner.replays(name)

    def planned_trials(self, name: str) -> list[TrialRequest]:
        repeats = range(1, self.owner.plan.cases[name].planned + 1)
        return list(self.owner.owed(TrialRequest(name, repeat) for repeat in repeats))

    def play_for(self, request: TrialRequest) -> Play | None:
        return self.owner.play_for(request)

    def confirmations(self, name: str) -> list[TrialRequest]:
        """The next trials of this test. Take them, `add` them, and ask again."""
        if name in self._left_out or self._stopped:
            return []
        if not self._untested:
            return self._wanted().pop(name, [])
        if self.owner.plan.against:
            return self._screening(name)
        # The plan is not brought up to date here: which skips are known by now depends on other
        # workers, and that must not change how many trials this test gets.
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
        """Note that a test is over. After the last, this names one that needs more trials."""
        self._untested.discard(name)
        self._queue.pop(name, None)
        if self._untested or self._stopped:
            return None
        return next(iter(self._wanted()), None)

    def finish(
        self,
        notes_on: Callable[[dict[str, CaseResult]], Iterable[str]],
        skipped_files: Iterable[str] = (),
    ) -> StoredRun | None:
        self.stop()
        if self.begin(CollectedTests({}, {})) is None:
            if self._owner:
                self._owner.discard_if_unstarted()
            return None
        self._bring_plan_up_to_date()
        if names := tuple(sorted(self._broken_teardowns)):
            message = "A fixture broke in its teardown, and may have spoiled later trials."
            self.flag(message, names, "Fix the fixture.")
        owner, left_out = self.owner, self._left_out
        cases, has_base = owner.tally.cases(), bool(owner.plan.against)
        owner.flag(*self._flags, *left_out.reasons(cases, owner.criteria, has_base=has_base))
        skipped = {name for name, case in left_out.skipped.items() if not case.quarantined}
        skipped.update(self._home.case_id(file, self._start.rootdir) for file in skipped_files)
        owner.flag(*skipped_reasons(owner.plan, owner.criteria, skipped))
        owner.remark(*left_out.notes(owner.criteria), *self._remarks, *notes_on(cases))
        return owner.finish()

    def close(self) -> None:
        self._open.close()

    def _begin(self, collected: CollectedTests) -> None:
        options, rootdir = self._options, self._start.rootdir
        home = home_of(self._start, [*collected.cases, *collected.deselected], options.baseline)
        self._home = home
        self._names = {node_id: home.case_id(node_id, rootdir) for node_id in collected.cases}
        owner = RunOwner(plan_tests(collected, home, rootdir, options.label), options)
        given = [Path(os.path.normpath(rootdir / path)) for path in collected.paths]
        known = {file_of(name, home.root) for name in owner.criteria.cases}
        if given and any(f.exists() and not any(map(f.is_relative_to, given)) for f in known):
            owner.plan = replace(owner.plan, partial=True)
        self._untested = set(owner.plan.cases)
        if owner.begins_before_checkout:
            self._owner = owner.begin()
        if owner.plan.against:
            self._open_base(owner)
        if not owner.begins_before_checkout:
            self._owner = owner.begin()
        owner.start_replay({name: name for name in owner.plan.cases}, self._environment)
        self.forecast = owner.forecast()

    def _open_base(self, owner: RunOwner) -> None:
        if not self._start.rootdir.resolve().is_relative_to(project_root().resolve()):
            owner.go_without_base("pytest's rootdir is outside the git repository")
        with _under(self._environment):
            owner.check_out_base(self._open)
        self._opening = {r.case: r for r in owner.untaken() if r.on_base}

    def _closed(self, name: str, case: CaseResult) -> CaseResult:
        """Mark a case as getting no trials now. Those that another process is still taking count
        against the budget."""
        owed = max(0, self._promised.get(name, 0) - case.confirmation.total)
        return replace(case, confirm=False, confirmation=case.confirmation + Counts(errors=owed))

    def _screening(self, name: str) -> list[TrialRequest]:
        opening = list(self.owner.owed(filter(None, [self._opening.pop(name, None)])))
        return opening or self.owner.next_trials(parallel=1, only=name)

    def _wanted(self) -> dict[str, list[TrialRequest]]:
        """What is left of the gate's last batch, or its next, in the order of the tests."""
        if not self._queue:
            self._bring_plan_up_to_date()
            cases = self.owner.tally.cases()
            if not self.owner.plan.against:
                refused = self._left_out.sometimes_skipped
                cases = cases | {name: replace(cases[name], confirm=False) for name in refused}
            batch: dict[str, list[TrialRequest]] = {}
            for request in self.owner.replays() or self.owner.next_trials(parallel=1, cases=cases):
                batch.setdefault(request.case, []).append(request)
            self._queue = {n: batch[n] for n in cases if n in batch and n not in self._left_out}
        return self._queue

    def _bring_plan_up_to_date(self) -> None:
        """Drop the tests that were skipped, and mark those whose trials are copies."""
        owner = self.owner
        if (cases := self._left_out.applied_to(owner.plan.cases)) == owner.plan.cases:
            return
        fingerprint = replace(owner.plan.fingerprint, cases=cases_digest(cases))
        with refusing(self), chdir(self._folder):
            owner.replan(replace(owner.plan, cases=cases, fingerprint=fingerprint))


@contextmanager
def refusing(run: PytestRun) -> Iterator[None]:
    """Turn a user's mistake or a full disk into `run.refuse`, in whichever process it shows."""
    try:
        with needing_space():
            yield
    except UsageError as error:
        run.refuse(error.problems)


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


class _LeftOut:
    """The tests that gave no sample, or fewer than they seem to, and what a run says of them.

    `copies` has the cause for each test whose trials are copies of one answer.
    """

    def __init__(self) -> None:
        self.skipped: dict[str, CaseResult] = {}
        self.sometimes_skipped: set[str] = set()
        self.copies: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        """Whether further trials of the test would be of no use."""
        return name in self.skipped or name in self.sometimes_skipped or name in self.copies

    def applied_to(self, cases: Mapping[str, CaseResult]) -> dict[str, CaseResult]:
        kept = {name: case for name, case in cases.items() if name not in self.skipped}
        return kept | {
            name: replace(kept[name], copies=True, confirm=False) for name in self.copies
        }

    def reasons(
        self, cases: Mapping[str, CaseResult], criteria: Criteria, *, has_base: bool
    ) -> Iterator[Reason]:
        if names := sorted(n for n, c in self.skipped.items() if c.must_pass and not c.quarantined):
            message = f"{counted(len(names), 'test')} that must always pass did not run."
            advice = "Remove the skip or xfail, or deselect the test."
            yield Reason("incomplete", message, tuple(names), advice)

        def is_unexplained(name: str) -> bool:
            case, before = cases[name], criteria.cases.get(name)
            if not case.failures or case.quarantined or case.must_pass or name in criteria.expected:
                return False
            return (
                has_base or criteria.policies.bar is None or bool(before and before.counts.passes)
            )

        if names := sorted(filter(is_unexplained, self.copies)):
            message = (
                f"{counted(len(names), 'test')} failed on copies of one answer, which cannot tell "
                "a regression from a fluke."
            )
            yield Reason("incomplete", message, tuple(names), _MAKE_THEM_DIFFER)

    def notes(self, criteria: Criteria) -> Iterator[str]:
        if skipped := sorted(self.skipped):
            yield (
                f"{counted(len(skipped), 'test')} gave no trial, being skipped or xfail: "
                f"{listed(skipped)}."
            )
        if known := [name for name in skipped if name in criteria.cases]:
            yield (
                f"The baseline has {counted(len(known), 'test')} that did not run, so a "
                f"regression there would not be seen: {listed(known)}."
            )
        if names := sorted(self.sometimes_skipped):
            yield f"Skipped or xfail in some trials only, which count as not run: {listed(names)}."
        by_cause = defaultdict(list)
        for name, cause in sorted(self.copies.items()):
            by_cause[cause].append(name)
        for cause, names in by_cause.items():
            yield (
                f"The repeats of {counted(len(names), 'test')} are copies of one answer, since "
                f"{cause}: {listed(names)}. They enter no baseline and get no extra trials."
            )
