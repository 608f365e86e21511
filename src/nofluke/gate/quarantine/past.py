"""Whether a case's earlier runs allow it into quarantine, which must not hide a regression.

A drop bars quarantine until later trials show a recovery, the definition changes, or the team
accepts the drop. A drop on somebody else's branch bars nothing. Runs are given newest first.
"""

import math
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from nofluke.gate.baseline.eligible import on_default_branch, shares_branch
from nofluke.gate.counts import every_trial, graded, same_definition, summed
from nofluke.gate.quarantine.rules import has_fallen, passes_in_a_row
from nofluke.gate.replay.live import live_part
from nofluke.model.criteria import AcceptedCase
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts, Summary
from nofluke.stats.sequential import log_likelihood_ratio

# Later trials must be this many times likelier at the usual rate than at the fallen one.
_ODDS_TO_CLEAR = 20


class CaseDrop(NamedTuple):
    """A fall of one case, and the run that showed it."""

    run: Summary
    before: Counts | None  # None if the case only fell with the suite
    after: Counts


class _Seen(NamedTuple):
    run: Summary
    case: CaseResult


def _as_evidence(run: Summary, name: str) -> CaseResult | None:
    """Replays can show a drop, but never a recovery."""
    case = run.cases.get(name)
    is_red = any(found.case == name for found in run.regressions)
    return live_part(case) if case and not is_red else case


class CasePast:
    """One planned case's results in earlier runs, under its present definition."""

    def __init__(self, plan: Summary, name: str, runs: Sequence[Summary]) -> None:
        self._plan, self._name, self._case = plan, name, plan.cases[name]
        self._seen = [
            _Seen(run, case)
            for run in runs
            if (case := _as_evidence(run, name))
            and case.counts.total
            and same_definition(case.hash, self._case.hash)
        ]

    def passes_in_a_row(self) -> int:
        return passes_in_a_row(self._case, (case for _, case in self._seen))

    def first_day(self) -> date | None:
        """The day on which the case's last quarantine began, if it was still failing under that
        entry in its latest run."""
        last = self._seen[0].case if self._seen else None
        return last.quarantine.since if last and last.quarantine and last.failures else None

    def standing_drop(self, accepted: AcceptedCase | None, oldest: date) -> CaseDrop | None:
        """The drop that bars quarantine, if there is one on or after the day `oldest`."""
        if accepted and not same_definition(accepted.hash, self._case.hash):
            accepted = None
        seen = self._without_lapses(_since_accepted(self._seen, accepted))
        default = [past for past in seen if on_default_branch(past.run)]
        if default and default[0].case.quarantined and self._has_this_entry(default[0]):
            # The entry is on the default branch, so ignore branches that ran without it.
            return self._drop_in(default, None, oldest)
        expected = accepted.counts if accepted and not accepted.quarantined else NO_TRIALS
        own = [s for s in seen if shares_branch(s.run, self._plan) and not on_default_branch(s.run)]
        # The default branch lacks this branch's changes, so its passes clear no drop made here.
        return self._drop_in(seen, expected, oldest) or (
            self._drop_in(own + default, expected, oldest) if own else None
        )

    def _has_this_entry(self, past: _Seen) -> bool:
        then, now = past.case.quarantine, self._case.quarantine
        return bool(then and now and then.since == now.since)

    def _without_lapses(self, seen: list[_Seen]) -> list[_Seen]:
        """Leave out the runs after this entry ended, if the case was failing in quarantine.

        Those failures only continue what was known, and are no new drop.
        """
        held = [past.case for past in seen if past.case.quarantined and self._has_this_entry(past)]
        if not (held and held[0].failures):
            return seen
        return [past for past in seen if past.case.quarantined or not self._has_this_entry(past)]

    def _drop_in(self, seen: list[_Seen], accepted: Counts | None, oldest: date) -> CaseDrop | None:
        """The latest drop in these runs, unless the case has recovered from it. If `accepted` is
        None, only a drop that the gate reported counts."""
        for number, past in enumerate(seen):
            if past.case.quarantined or past.run.started_at.date() < oldest:
                continue
            drop = self._reported_drop(past)
            if drop is None and accepted is not None and past.case.failures:
                drop = self._unreported_drop(seen, number, accepted)
            if drop:
                return None if self._has_recovered(drop, seen[:number]) else drop
        return None

    def _reported_drop(self, past: _Seen) -> CaseDrop | None:
        for found in past.run.regressions:
            if found.case == self._name:
                return CaseDrop(past.run, found.baseline_counts, every_trial(past.case))
        if self._name in past.run.cases_under("regression"):
            return CaseDrop(past.run, None, every_trial(past.case))
        return None

    def _unreported_drop(
        self, seen: list[_Seen], first_bad: int, accepted: Counts
    ) -> CaseDrop | None:
        """A steep drop that the gate did not report. The gate shares its false-alarm rate among all
        cases, so with a thin baseline it misses drops that a test of one case can see."""
        later, earlier = seen[: first_bad + 1], seen[first_bad + 1 :]
        after = summed(every_trial(case) for _, case in later if not case.quarantined)
        before = accepted + summed(case.counts for _, case in earlier if not case.quarantined)
        if self._plan.policies.deterministic:
            fell = bool(before.passes) and not before.failures
        else:
            fell = has_fallen(before, after, to_at_most=1 if self._case.must_pass else 0.5)
        return CaseDrop(seen[first_bad].run, before, after) if fell else None

    def _has_recovered(self, drop: CaseDrop, later: list[_Seen]) -> bool:
        settings = (drop.run.fingerprint.settings, self._plan.fingerprint.settings)
        trials = NO_TRIALS
        for run, case in later:
            if run.fingerprint.settings in settings:
                trials += every_trial(case)
                if self._plan.policies.deterministic or drop.before is None:
                    return bool(trials.passes) and not trials.failures
                fallen, usual = graded(drop.after).smoothed, graded(drop.before).smoothed
                if log_likelihood_ratio(graded(trials), usual, fallen) <= -math.log(_ODDS_TO_CLEAR):
                    return True
        return False


def _since_accepted(seen: list[_Seen], accepted: AcceptedCase | None) -> list[_Seen]:
    """The runs after the accepted one, whose counts replace all before it. Run ids sort by time."""
    if accepted is None or accepted.run is None:
        return seen
    ids = [past.run.run_id for past in seen]
    if accepted.run in ids:
        seen = seen[: ids.index(accepted.run)]
    else:
        seen = [past for past in seen if past.run.run_id > accepted.run]
    return [past for past in seen if not _missed_acceptance(past.run, accepted)]


def _missed_acceptance(run: Summary, accepted: AcceptedCase) -> bool:
    """Whether the run came after a drop was accepted, but before that was committed or merged."""
    report = run.baseline
    if not (accepted.reset and report and report.source != "run"):
        return False
    return accepted.reset not in report.acceptances
