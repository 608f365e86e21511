"""Take the trials that the gate asks for beyond the plan, as goes of another runner."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from nofluke.api.external.other_runner import CutShort, OtherRunner, RunnerError
from nofluke.api.external.repeats import Repeats
from nofluke.api.lifecycle.owner import RunOwner
from nofluke.importers.combine import gaps
from nofluke.importers.report import Report
from nofluke.importers.selection import Selection
from nofluke.model.trial import Trial, TrialRequest


class ExtraGoes:
    def __init__(
        self,
        owner: RunOwner,
        repeats: Repeats,
        runner: OtherRunner,
        selection: Selection,
        say: Callable[[str], None],
    ) -> None:
        self._owner, self._repeats, self._runner = owner, repeats, runner
        self._selection, self._say = selection, say

    def take(self, requests: Iterable[TrialRequest], number: int) -> None:
        """Only the first, since one go can give a case several trials."""
        name, repeat, _ = next(iter(requests))
        self._say(f"confirming {name}: trial {repeat}")
        reports = self._runner.go(self._selection.arguments(self._repeats.listed[name]))
        trials = [trial for report in reports for trial in self._trials_of(name, report)]
        for count, trial in enumerate(trials, repeat):
            self._owner.add(replace(trial, case=name, repeat=count, phase="confirmation"))
        if found := gaps(reports):
            raise CutShort(found)
        if not trials:
            raise RunnerError(
                f'with the arguments of --select, it took no new sample of "{name}"',
                "Check that the template selects that case, and that no cache answers it.",
            )

    def _trials_of(self, name: str, report: Report) -> Iterator[Trial]:
        naming = self._repeats.combined.naming
        wanted = {case.index for case in report.cases.values() if naming.id(case) == name}
        return (trial for index, _, trial in report.trials() if index in wanted)
