"""`nofluke bisect`: sample the most telling commit, until one is to blame or none is."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.analysis.bisect import Bisection, BisectState, Commit, CommitRange
from nofluke.commands.bisect.commit_range import find_range
from nofluke.commands.bisect.subject import Subject, find_subject
from nofluke.gate.spending import cost_gaps, lacks_of, whole_cost
from nofluke.gate.tally import exception_in
from nofluke.lifecycle.checkout import Checkout, base_checkout
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.source import SharedInstallChanged, Source
from nofluke.lifecycle.stops import INTERRUPTED, Stop, cap_reached, refusal_in
from nofluke.model.errors import UsageError
from nofluke.model.summary import CostLacks
from nofluke.model.trial import Probe, Trial, TrialRequest
from nofluke.model.words import counted, listed, shortened
from nofluke.report.bisect import answer_text
from nofluke.report.cost import cap_notes
from nofluke.report.reasons import what_went_wrong
from nofluke.store.git import ask_git, project_root
from nofluke.store.searches import bisect_file, read_probes, write_probes
from nofluke.workers.exits import terminate_as_interrupt

_MOST_OPEN = 6

# Is told the search's state at the start, and after each trial (with it) or skipped commit.
Watch = Callable[[Bisection, Probe | None], None]


class BisectResult(NamedTuple):
    found: Bisection
    interrupted: bool


class _OpenCommits:
    """A source for each commit. The latest few stay open, since a search ends among a few.

    `unvouched` has the commits that were not wholly their old selves, by what they ran with.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._open: dict[str, tuple[Source, ExitStack]] = {}
        self.unvouched: dict[str, dict[str, None]] = defaultdict(dict)

    def take(self, commit: str, number: int) -> Trial:
        """Raises UsageError if the commit cannot run the case."""
        entry = self._open.pop(commit) if commit in self._open else self._opened(commit)
        source, _ = self._open[commit] = entry
        trials = source.take([TrialRequest(self._subject.id_in_source, number, "reference")])
        if not trials:
            failure = source.cases().load_failure
            skipped = "the test is missing or skipped there, or its trials are copies of one"
            raise UsageError(failure.cause if failure else skipped)
        return trials[0]

    def close(self) -> None:
        with ExitStack() as everything:
            for _, stack in self._open.values():
                everything.push(stack)

    def _opened(self, commit: str) -> tuple[Source, ExitStack]:
        if len(self._open) >= _MOST_OPEN:
            self._open.pop(next(iter(self._open)))[1].close()
        with ExitStack() as stack:
            setup, places = self._subject.base_setup, self._subject.places
            checkout = stack.enter_context(base_checkout(commit, setup, places))
            for what in _not_its_own(checkout):
                self.unvouched[what][commit[:7]] = None
            source = stack.enter_context(closing(self._subject.source_at(checkout)))
            source.start()
            return source, stack.pop_all()


def _not_its_own(checkout: Checkout) -> Iterator[str]:
    if not checkout.changed:
        return
    supplies = checkout.supplies
    yield from (f"with today's {name}, which git does not hold" for name in sorted(supplies.lent))
    for doubt in checkout.doubts:
        if doubt.kind == "dependencies":
            yield f"with today's libraries, despite a change to {doubt.detail}"
        elif doubt.kind == "moved":
            yield f"without {doubt.detail}"
        elif not supplies.product_at(Path(doubt.detail)):
            yield f"with today's {doubt.detail}"


def bisect_case(
    path: Path, case: str, good: str | None, bad: str | None, options: RunOptions, watch: Watch
) -> BisectResult:
    root = project_root()
    if not (root / ".git").exists():
        fix = "Run it inside the repository that holds the case."
        raise UsageError("bisect needs a git repository", place=root, fix=fix)
    subject = find_subject(path, case, options)
    search = _BisectRun(subject, find_range(root, subject, good, bad), options)
    commits = _OpenCommits(subject)
    try:
        with terminate_as_interrupt(), closing(commits):
            stopped = search.run(commits, watch)
    except KeyboardInterrupt:
        stopped = INTERRUPTED
    found = search.result()
    if found.finding in ("culprit", "no_commit"):
        search.file.unlink(missing_ok=True)  # A later search must take new samples.
    found = replace(
        found,
        stopped=stopped and stopped.message.replace("The run", "The search"),
        unvouched=tuple(
            f"{listed([*ids], 3)} ran {what}" for what, ids in commits.unvouched.items()
        ),
        notes=(
            *_notes(root, found, search),
            *cap_notes(options.max_cost, found.cost_usd, found.cost_lacks),
        ),
    )
    return BisectResult(replace(found, message=answer_text(found)), stopped is INTERRUPTED)


class _BisectRun:
    def __init__(self, subject: Subject, span: CommitRange, options: RunOptions) -> None:
        self._subject, self.span, self._options = subject, span, options
        ends = (span.commits[0].id, span.commits[-1].id)
        self.file = bisect_file(
            [subject.suite, subject.case, subject.hash, options.overrides, ends]
        )
        self._spent = read_probes(self.file)
        self.resumed = len(self._spent)
        # Earlier errors are dropped, so that an outage that is over gets no commit skipped.
        self._probes = [probe for probe in self._spent if probe.outcome != "error"]
        self._unusable: dict[str, str] = {}

    def result(self) -> Bisection:
        found = self._state().result(self._subject.case, self._spent)
        return replace(found, cost_lacks=lacks_of(probe.cost_lacks for probe in self._spent))

    def run(self, commits: _OpenCommits, watch: Watch) -> Stop | None:
        watch(self.result(), None)
        while not (state := self._state()).belief.is_sure:
            cost = sum(probe.cost_usd or 0 for probe in self._spent)
            if cap := cap_reached(self._options, len(self._spent), cost, 1.0):
                return cap
            commit = state.next_commit()
            try:
                trial = commits.take(commit.id, len(self._spent) + 1)
            except SharedInstallChanged:
                raise
            except UsageError as error:
                self._unusable[commit.id] = shortened(error.problems[0].cause, 300)
                watch(self.result(), None)
                continue
            exception = exception_in(trial) if trial.outcome == "fail" else None
            lacks = CostLacks(trial.unpriced, dict.fromkeys(cost_gaps(trial), 1))
            probe = Probe(commit.id, trial.outcome, exception, whole_cost(trial), lacks)
            self._spent.append(probe)
            self._probes.append(probe)
            write_probes(self.file, self._spent)
            watch(self.result(), probe)
            if stop := self._trouble(commit, trial):
                return stop
        return None

    def _state(self) -> BisectState:
        return BisectState(self.span, self._probes, self._unusable)

    def _trouble(self, commit: Commit, trial: Trial) -> Stop | None:
        """Whether an error stops the search. An early commit may ask for a model or a key that is
        gone, and then only that commit is skipped."""
        if trial.outcome != "error":
            return None
        state, said = self._state(), shortened(what_went_wrong(trial).get("error", ""), 300)
        if refusal := refusal_in(trial):
            if state.has_answered(commit) or commit == self.span.commits[-1]:
                return Stop(f"{refusal.message} {refusal.remedy}.")
            self._unusable[commit.id] = said
        return (
            Stop(f"The run stopped, since every trial errors. {said}") if state.in_outage else None
        )


def _notes(root: Path, found: Bisection, search: _BisectRun) -> Iterator[str]:
    if search.resumed:
        yield f"Went on from {counted(search.resumed, 'trial')} of an earlier start."
    for before, commit in pairwise(search.span.commits):
        if commit.id == found.culprit and commit.parents[1:]:
            side = next(parent for parent in commit.parents if parent != before.id)
            yield f"It is a merge. To look inside it, give --good {before.id[:7]} --bad {side[:7]}."
    if found.finding == "no_commit" and ask_git(root, "status", "--porcelain", "-uno"):
        yield "Your uncommitted changes were not tested."
