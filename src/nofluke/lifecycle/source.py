"""A source gives the trials of one commit. Here are its protocol and the rules for a base.

The rules are the same for a suite, for pytest and for `exec`:

- A base that cannot be checked out, set up or started is refused if the user named it. If nofluke
  chose it, the run goes on without it, and the stored counts judge. `exec` cannot start a command
  without taking trials, so it only finds that out when the base's first trial is due.
- The same holds where a part of it fails to load, except that a chosen base keeps the other cases.
- A case that the base simply does not have is left to the stored counts.
- A base trial that cannot be graded is an error, which the gate counts like any other.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from nofluke.formats.mask import masked
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import Doubt, Summary
from nofluke.model.trial import Trial, TrialRequest

if TYPE_CHECKING:
    from nofluke.lifecycle.checkout import Checkout

_OR_ANOTHER = "That is the base that you named. Name another, or give --against auto."


class CommitCases(NamedTuple):
    """What a source has found out about the run's cases at its commit.

    `hashes` are the commit's own definitions of them, or None if it has not listed them, and
    `removed` are its cases that today's suite no longer has. It can give no trial of the `lacking`
    cases; `load_failure` is set if that is because something failed to load. For the `unchanged`
    cases it would send the very same request as today's code.
    """

    hashes: Mapping[str, str | None] | None = None
    removed: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()
    load_failure: Problem | None = None
    unchanged: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()


class Source(Protocol):
    """Takes trials in one checkout. A commit that turns out not to run raises UsageError."""

    def cases(self) -> CommitCases:
        """What is known so far. This starts nothing, so ask again after `start` and `take`."""

    def start(self) -> None:
        """Load the commit's code, without taking a trial."""

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        """There are fewer trials than requests if the commit lacks a case, and more if the source
        can only run all of its cases together."""

    def close(self) -> None: ...


class BaseRecord(Protocol):
    """Keeps what is learned of the base: the run's owner, or its stand-in in an xdist worker."""

    def learn_of_base(self, found: CommitCases) -> None: ...

    def go_without_base(self, why: str) -> None: ...


class SharedInstallChanged(UsageError):
    """Setting a commit up installed it over today's code, so both versions would run it."""


class BaseSource:
    """The base commit's source under this module's rules. With no base, it takes nothing.

    Once a chosen base has been given up, `failure` says why.
    """

    def __init__(
        self, plan: Summary, record: BaseRecord, checkout: "Checkout | None" = None
    ) -> None:
        self._commit, self._record, self.checkout = plan.against or "", record, checkout
        self.is_named = plan.base is None or plan.base.choice in (None, "given")
        self._source: Source | None = None
        self._is_started = False
        self._found = CommitCases()
        self._lacking: set[str] = set()
        self.failure: Problem | None = None

    def use(self, source: Source) -> None:
        """A named base starts now, so that it is refused before any trial is paid for. A chosen
        one starts when its first trial is due, which with enough history is never."""
        self._source = source
        with self.under_the_rules():
            self._read_cases(source)
        if self.is_named:
            self._start()

    def takeable(self, requests: Iterable[TrialRequest]) -> Iterable[TrialRequest]:
        """The requests of both versions, less those that the base cannot answer."""
        if not self._commit:
            return requests
        if not self._is_started:
            requests = list(requests)
            if any(request.on_base for request in requests):
                self._start()
        return (each for each in requests if not each.on_base or self.has(each.case))

    def has(self, case: str) -> bool:
        """Whether the base may be able to give a trial of that case."""
        return self._source is not None and case not in self._lacking

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        trials: list[Trial] = []
        if (requests := list(self.takeable(requests))) and (source := self._source):
            with self.under_the_rules():
                trials = source.take(requests)
                self._read_cases(source)
        return [trial for trial in trials if self.has(trial.case)]

    @contextmanager
    def under_the_rules(self) -> Iterator[None]:
        """A UsageError inside is the base's failure: it refuses the run or gives the base up."""
        try:
            yield
        except SharedInstallChanged:
            raise
        except UsageError as error:
            error.problems = list(map(self._reworded, error.problems))
            if self.is_named:
                last = error.problems[-1]
                error.problems[-1] = last._replace(fix=f"{last.fix or ''}\n{_OR_ANOTHER}".strip())
                raise
            self._source, self.failure = None, error.problems[0]
            where = f" ({self.failure.place})" if self.failure.place else ""
            self._record.go_without_base(masked(f"{self.failure.cause}{where}"))

    def _start(self) -> None:
        self._is_started = True
        if source := self._source:
            with self.under_the_rules():
                source.start()
                self._read_cases(source)

    def _read_cases(self, source: Source) -> None:
        if (found := source.cases()) is self._found:
            return
        if (failure := found.load_failure) and (self.is_named or found.hashes == {}):
            raise UsageError(failure.cause, place=failure.place, fix=failure.fix)
        self._found = found
        self._lacking.update(found.lacking)
        self._record.learn_of_base(found)

    def _reworded(self, problem: Problem) -> Problem:
        """Name the commit, and not its temporary folder, which is gone when the user reads this."""
        (cause, place, fix), commit = problem, self._commit[:7]
        if self.checkout:
            root = self.checkout.root
            cause = cause.replace(f"{root}{os.sep}", "")
            fix = fix and fix.replace(f"{root}{os.sep}", "")
            place = place and place.rpartition(f"{root.parent.name}{os.sep}{root.name}{os.sep}")[2]
        if commit not in cause:
            cause = f"commit {commit} cannot be run: {cause}"
        return Problem(cause, place, fix)
