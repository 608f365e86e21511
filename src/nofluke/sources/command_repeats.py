"""The planned invocations of another tool's command, whose reports add up to the run's plan."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from nofluke.gate.tally import exception_in
from nofluke.importers.combine import CombinedReports
from nofluke.importers.report import CaseKey, ListedCase, Report
from nofluke.model.summary import MISSING, CaseResult
from nofluke.model.trial import Trial


class Repeats:
    """`path` is where the command writes its report. `listed` has each case named there, by id."""

    def __init__(self, total: int, path: Path, *, confirm: bool) -> None:
        self.total, self.done = total, 0
        self.reports: list[Report] = []
        self.listed: dict[str, ListedCase] = {}
        self.combined = CombinedReports([], confirm=confirm)
        self._path, self._confirm = path, confirm
        self._listings: list[dict[CaseKey, ListedCase]] = []
        self._sampled: dict[CaseKey, ListedCase] = {}
        self._times_listed = Counter[CaseKey]()

    def add(self, reports: list[Report]) -> bool:
        """Add one invocation. Returns whether earlier cases were renamed, and must be read again.

        That happens when a second model or provider turns up, since ids must then name it.
        """
        before, after = self._left_out(reports)
        fresh = [before, *reports, after]
        self.done += 1
        self.reports += fresh
        self._listings += [dict(report.cases) for report in fresh]
        varying = self.combined.naming.varying
        self.combined.naming.add(fresh)
        is_renamed = self.combined.naming.varying != varying
        if is_renamed:
            fresh, self.listed = self.reports, {}
            for report, listing in zip(fresh, self._listings, strict=True):
                report.cases.update(listing)
        naming = self.combined.naming
        self.listed |= {naming.id(c): c for report in fresh for c in report.cases.values()}
        if is_renamed:
            self.combined = CombinedReports(fresh, confirm=self._confirm)
        else:
            self.combined.extend(fresh)
        return is_renamed

    def give_up(self) -> None:
        """Count the invocations that are left as having missed a trial of every case."""
        while self.done < self.total:
            self.add([])

    def expected(self) -> dict[str, CaseResult]:
        """The cases with the trials that they will have, if the invocations to come are alike."""
        if not (left := self.total - self.done):
            return dict(self.combined.cases)
        return {
            name: replace(c, outcomes=c.outcomes + MISSING * (left * -(-c.planned // self.done)))
            for name, c in self.combined.cases.items()
        }

    def _left_out(self, reports: list[Report]) -> tuple[Report, Report]:
        """A case that one invocation ran, and another did not even list as skipped, missed a trial.

        The two reports note those that earlier invocations missed, and those that this one did.
        """
        before, after = Report(self._path), Report(self._path)
        present = {key for report in reports for key in report.cases}
        for key, case in self._sampled.items():
            if key not in present:
                after.miss(_like(case, after))
        for key, case in (item for report in reports for item in report.cases.items()):
            if case.planned and key not in self._sampled:
                self._sampled[key] = case
                for _ in range(self.done - self._times_listed[key]):
                    before.miss(_like(case, before))
        self._times_listed.update(present)
        return before, after


def _like(case: ListedCase, blank: Report) -> ListedCase:
    return blank.case(case.name, case.variant, group=case.group, title=case.title, file=case.file)


def noting_exception(trial: Trial) -> Trial:
    """Mark a failure that is an exception. A base that raises where today's version answers may
    only be broken by running in another folder, and then excuses nothing."""
    return replace(trial, raised=True) if trial.outcome == "fail" and exception_in(trial) else trial
