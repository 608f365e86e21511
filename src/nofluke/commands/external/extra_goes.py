"""Take the trials that the gate asks for beyond the plan, as goes of another runner.

With a base commit, every trial that a go gives is counted. Those that nobody asked for only screen.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from msgspec.structs import replace

from nofluke.commands.external.other_runner import CutShort, OtherRunner, RunnerError
from nofluke.commands.external.repeats import Repeats, noting_exception
from nofluke.gate.samples import same_definition
from nofluke.importers.combine import gaps
from nofluke.importers.report import ListedCase, Report
from nofluke.importers.selection import Selection
from nofluke.lifecycle.base_commit.checkout import Checkout
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.summary import Reason
from nofluke.model.trial import Phase, Trial, TrialRequest
from nofluke.model.words import counted, listed


class ExtraGoes:
    def __init__(
        self,
        owner: RunOwner,
        repeats: Repeats,
        runner: OtherRunner,
        selection: Selection | None,
        base: Checkout | None,
        say: Callable[[str], None],
    ) -> None:
        self._owner, self._repeats, self._runner = owner, repeats, runner
        self._selection, self._base, self._say = selection, base, say
        self._old_runner = runner.on_base(base) if base else None
        self._lacking: set[str] = set()
        self._planned = owner.tally.trials
        self._opening = 0

    def take(self, requests: Iterable[TrialRequest], number: int) -> None:
        owed = [request for request in requests if request.phase != "planned"]
        while owed := list(filter(self._is_owed, owed)):
            phase = owed[0].phase
            names = list(dict.fromkeys(r.case for r in owed if r.phase == phase))
            only = None if self._takes_whole_go(names, phase) else names[0]
            what = only or f"every case, for {listed(names, 3)}"
            if phase == "confirmation":
                self._say(f"running again: {what}")
                self._go_today(names[0], only)
            else:
                self._say(f"running on the base commit: {what}")
                self._go_on_base(phase, only)
            if self._base is None:
                return  # the go may have given the case several trials, and so have settled it

    def _is_owed(self, request: TrialRequest) -> bool:
        owner = self._owner
        if request.on_base and (request.case in self._lacking or not owner.plan.against):
            return False
        return owner.tally.outcome_of(request) is None and not owner.stopped

    def _takes_whole_go(self, names: list[str], phase: Phase) -> bool:
        owner = self._owner
        gate, size = owner.criteria.policies.gate, len(owner.plan.cases)
        if self._selection and (self._base is None or 2 * len(names) <= size):
            return False
        if gate.confirm_budget is None or phase == "reference":
            return True
        spent = owner.tally.trials - self._planned - self._opening
        if (fits := spent + size <= gate.confirmation_trials(self._planned)) or self._selection:
            return fits
        message = (
            f"confirm_budget ran out before {counted(len(names), 'case')} could be decided, since "
            "each go of the runner takes a trial of every case."
        )
        advice = "Give --select, so that it runs one case at a time, or raise confirm_budget."
        raise CutShort([Reason("incomplete", message, tuple(names), advice)])

    def _go_today(self, wanted: str, only: str | None) -> None:
        with closing(self._runner):
            reports = self._runner.go(self._arguments(only))
            sampled = self._add(reports, "confirmation", only)
        if found := gaps(reports):
            raise CutShort(found)
        if wanted not in sampled:
            how = "with the arguments of --select, " if only else ""
            check = "the template selects that case" if only else "that case is not skipped"
            raise RunnerError(
                f'{how}it took no new sample of "{wanted}"',
                f"Check that {check}, and that no cache answers it.",
            )

    def _go_on_base(self, phase: Phase, only: str | None) -> None:
        assert self._base is not None and self._old_runner is not None
        owner, before = self._owner, self._owner.tally.trials
        with closing(self._old_runner):
            try:
                reports = self._old_runner.go(self._arguments(only))
            except RunnerError as error:
                self._say(f"on the base commit, {error}")
                if only is None:
                    return owner.without_base("the command gave no report there")
                reports = []
            hashes = {self._id(c): c.hash for r in reports for c in r.cases.values() if c.planned}
            asked = {
                name: owner.plan.cases[name] for name in ([only] if only else owner.plan.cases)
            }
            # A cache can answer a case with no trial, and asking again would never end.
            sampled = {name for name, _ in self._trials(reports)}
            lacking = [
                name
                for name, case in asked.items()
                if name not in sampled or not same_definition(hashes.get(name), case.hash)
            ]
            if only is None:
                owner.base_defines(hashes, owner.plan.cases)
            self._lacking.update(lacking)
            owner.lacks_base(lacking)
            self._add(reports, phase, only)
        self._opening += (owner.tally.trials - before) * (phase == "reference")
        owner.doubt(*self._base.doubts())

    def _arguments(self, only: str | None) -> list[str]:
        if only is None or self._selection is None:
            return []
        return self._selection.arguments(self._repeats.listed[only])

    def _add(self, reports: list[Report], phase: Phase, only: str | None) -> set[str]:
        """Returns the cases that got a trial."""
        owner, sampled = self._owner, set()
        for name, trial in self._trials(reports):
            is_counted = name in owner.plan.cases if self._base else name == only
            if is_counted and (phase == "confirmation" or name not in self._lacking):
                repeat = owner.tally.last_repeat(name, phase) + 1
                owner.add(replace(noting_exception(trial), case=name, repeat=repeat, phase=phase))
                sampled.add(name)
        return sampled

    def _trials(self, reports: list[Report]) -> Iterator[tuple[str, Trial]]:
        for report in reports:
            names = {case.index: self._id(case) for case in report.cases.values()}
            yield from ((names[index], trial) for index, _, trial in report.trials())

    def _id(self, case: ListedCase) -> str:
        return self._repeats.combined.naming.id(case)
