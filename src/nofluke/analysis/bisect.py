"""Read a bisect's trials: which commits run, which to sample next, and what the answer is.

A commit whose every trial raises is skipped as one that does not run. The exception is when the bad
commit raises the same error, since that is then the failure being looked for.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from nofluke.model.summary import WHOLE, CostLacks, Counts
from nofluke.model.trial import Probe
from nofluke.stats.culprit import SURE, SURE_OF_NONE, Search
from nofluke.stats.exact import Sample
from nofluke.stats.rates import sum_of_known

_TRIES_AT_A_COMMIT = 4
# After this many errors in a row, a commit that ran is tried again. That tells a broken commit from
# an outage.
_ERRORS_TO_CHECK, _ERRORS_TO_STOP = 8, 12
_LEAST_CHANCE_LISTED = 0.01
_MOST_CANDIDATES = 20

# "among": the culprit is one of several adjacent commits that do not run. "unseen": the culprit may
# lie beyond the commits that do run.
Finding = Literal["culprit", "among", "no_commit", "unseen", "undecided"]


class Commit(NamedTuple):
    id: str
    subject: str
    parents: tuple[str, ...] = ()


class CommitRange(NamedTuple):
    """The commits from the good one to the bad one, and the stored counts of those two."""

    commits: Sequence[Commit]
    good: Sample
    bad: Sample


class Candidate(Struct, frozen=True):
    commit: str
    subject: str
    probability: float


class Bisection(Struct, frozen=True, kw_only=True):
    """A bisect's answer. `probability` is the likeliest commit's, `before` and `after` count the
    fresh trials on either side of it, and `skipped` says why each skipped commit did not run."""

    case: str
    finding: Finding
    culprit: str | None
    probability: float
    probability_of_no_commit: float
    candidates: tuple[Candidate, ...]
    good: str
    bad: str
    commits: int
    before: Counts
    after: Counts
    skipped: dict[str, str]
    trials: int
    cost_usd: float | None
    stopped: str | None = None
    unvouched: tuple[str, ...] = ()  # what commits ran with that was not their own
    notes: tuple[str, ...] = ()
    message: str = ""
    cost_lacks: CostLacks = WHOLE


class BisectState:
    """The search after `probes`. `unusable` says why each commit in it could not be loaded."""

    def __init__(
        self, span: CommitRange, probes: Sequence[Probe], unusable: Mapping[str, str]
    ) -> None:
        self.span, self._probes = span, probes
        self.skipped = dict(unusable)
        self._search = Search(len(span.commits) - 1, span.good, span.bad)
        self._answered: list[int] = []
        self._in_doubt: list[int] = []
        by_commit = defaultdict(list)
        for probe in probes:
            by_commit[probe.commit].append(probe)
        at_the_end = by_commit[span.commits[-1].id]
        symptoms = {probe.exception for probe in at_the_end}
        for index, commit in enumerate(span.commits):
            if commit.id in by_commit or commit.id in unusable:
                self._read(index, by_commit[commit.id], symptoms)
        if not (at_the_end or span.commits[-1].id in unusable):
            self._in_doubt.append(self._search.last)
        self.belief = self._search.belief()

    def _read(self, index: int, probes: Sequence[Probe], symptoms: set[str | None]) -> None:
        commit = self.span.commits[index].id
        graded = [probe for probe in probes if probe.outcome != "error"]
        if any(probe.exception is None or probe.exception in symptoms for probe in graded):
            self._answered.append(index)
            for probe in graded:
                self._search.add(index, passed=probe.outcome == "pass")
        elif len(probes) >= _TRIES_AT_A_COMMIT:
            why = f"ended in {graded[0].exception}" if graded else "errored"
            self.skipped.setdefault(commit, f"its trials {why}")
        elif probes and commit not in self.skipped:
            self._in_doubt.append(index)
        if commit in self.skipped:
            self._search.skipped.add(index)

    @property
    def _errors_in_a_row(self) -> int:
        graded = (n for n, probe in enumerate(reversed(self._probes)) if probe.outcome != "error")
        return next(graded, len(self._probes))

    @property
    def in_outage(self) -> bool:
        return self._errors_in_a_row >= _ERRORS_TO_STOP

    def has_answered(self, commit: Commit) -> bool:
        return self.span.commits.index(commit) in self._answered

    def next_commit(self) -> Commit:
        if self._errors_in_a_row >= _ERRORS_TO_CHECK:
            for index in reversed(self._answered):
                if index not in self._search.skipped:
                    return self.span.commits[index]
        return self.span.commits[self._in_doubt[-1] if self._in_doubt else self.belief.next_commit]

    def result(self, case: str, spent: Sequence[Probe]) -> Bisection:
        """The answer so far. `spent` is every trial paid for, even errors before a resume."""
        belief, commits, finding = self.belief, self.span.commits, self._finding()
        ranked = sorted(range(1, len(commits)), key=lambda index: -belief.chances[index])
        listed = [i for i in ranked if belief.chances[i] >= _LEAST_CHANCE_LISTED]
        listed = list(belief.suspects) if finding == "among" else listed[:_MOST_CANDIDATES]
        before, after = (Counts(n - failed, failed) for failed, n in self._search.split(ranked[0]))
        return Bisection(
            case=case,
            finding=finding,
            culprit=commits[ranked[0]].id if finding == "culprit" else None,
            probability=belief.chances[ranked[0]],
            probability_of_no_commit=belief.no_culprit,
            candidates=tuple(Candidate(*commits[i][:2], belief.chances[i]) for i in listed),
            good=commits[0].id,
            bad=commits[-1].id,
            commits=len(commits) - 1,
            before=before,
            after=after,
            skipped=self.skipped,
            trials=len(spent),
            cost_usd=sum_of_known(probe.cost_usd for probe in spent),
        )

    def _finding(self) -> Finding:
        belief, search = self.belief, self._search
        if belief.blame >= SURE:
            return "culprit" if len(belief.suspects) == 1 else "among"
        if belief.no_culprit >= SURE_OF_NONE and search.skipped.isdisjoint((0, search.last)):
            return "no_commit"
        return "unseen" if belief.is_sure else "undecided"
