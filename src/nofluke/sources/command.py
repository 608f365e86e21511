"""Another tool's command as a source of trials. Each invocation of it writes one report."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from nofluke.formats.secrets import mask_text
from nofluke.formats.text import shown
from nofluke.gate.counts import same_definition
from nofluke.importers.combine import gaps
from nofluke.importers.files import FilesBefore, read_files
from nofluke.importers.report import Report, storable
from nofluke.importers.select_template import SelectTemplate
from nofluke.lifecycle.checkout import Checkout
from nofluke.lifecycle.source import CommitCases
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import CaseResult, Reason
from nofluke.model.trial import Trial, TrialRequest
from nofluke.sources.command_repeats import Repeats, noting_exception
from nofluke.workers.foreground import CommandExit, run_child

_SEE_OUTPUT = "Read the runner's output above. It was not started again."
_STOPS_EARLY = re.compile(
    r"(?<!\S)(--?(?:exitfirst|maxfail|max-failures|bail|fail-?fast))(?![\w-]|[= ](?:0|false)\b)"
    r"|\bpytest\b[^;&|]*?\s(-[qsv]*x[qsv]*)(?!\S)"
)


class RunnerError(Exception):
    """The runner left nothing to judge, which is not the same as an eval that failed."""

    def __init__(self, what: str, advice: str = _SEE_OUTPUT) -> None:
        super().__init__(what)
        message = storable(mask_text(f"The runner failed, not the evals: {what}."))
        self.reasons = [Reason("incomplete", message, (), advice)]


class CutShort(RunnerError):
    """The runner's report is not whole, for these reasons."""

    def __init__(self, gaps: list[Reason]) -> None:
        self.reasons = gaps


class CommandSource:
    """Extra trials, from one invocation at a time. `cases_now` gives the run's cases.

    One request is run alone, if there is a `selection`. Anything else runs every case. The trials
    are not yet numbered, since an invocation may give any number of them.
    """

    def __init__(
        self,
        runner: "Runner",
        selection: SelectTemplate | None,
        repeats: Repeats,
        cases_now: Callable[[], Mapping[str, CaseResult]],
        say: Callable[[str], None],
    ) -> None:
        self._runner, self._selection, self._repeats = runner, selection, repeats
        self._cases_now, self._say, self._found = cases_now, say, CommitCases()
        self.gaps: list[Reason] = []

    def cases(self) -> CommitCases:
        return self._found

    def start(self) -> None:
        """A command cannot be started without taking trials."""

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        """Raises RunnerError if the command leaves no report."""
        today, (name, _, phase) = self._cases_now(), requests[0]
        asked, arguments = today, []
        if self._selection and len(requests) == 1:
            asked = {name: today[name]}
            arguments = self._selection.arguments(self._repeats.listed[name])
        case_id = self._repeats.combined.naming.id
        hashes: dict[str, str | None] = {}
        trials: list[Trial] = []
        reports = self._runner.invoke(arguments)
        for report in reports:
            names = {case.index: case_id(case) for case in report.cases.values()}
            hashes |= {names[c.index]: c.hash for c in report.cases.values() if c.planned}
            trials += (
                replace(noting_exception(trial), case=names[index], phase=phase)
                for index, _, trial in report.trials()
            )
        self.gaps = gaps(reports)
        self._found = self._compared_with_today(asked, hashes, {trial.case for trial in trials})
        return [trial for trial in trials if trial.case in today]

    def close(self) -> None:
        """Nothing stays open between invocations."""

    def _compared_with_today(
        self, asked: Mapping[str, CaseResult], hashes: dict[str, str | None], sampled: set[str]
    ) -> CommitCases:
        today, unsampled = self._cases_now(), asked.keys() - sampled
        # A listed case may have no trial, as when a cache answers it. Asking again would never end.
        lacking = tuple(
            name
            for name, case in asked.items()
            if name in unsampled or not same_definition(hashes.get(name), case.hash)
        )
        is_whole, failure = len(asked) == len(today), None
        ran_nothing = is_whole and len(unsampled) == len(asked)
        if unsampled and self.gaps and (ran_nothing or self._runner.load_failure):
            failure = Problem(self.gaps[0].message.removesuffix("."), fix=_SEE_OUTPUT)
        if not is_whole:
            return CommitCases(lacking=lacking, load_failure=failure)
        removed = tuple(name for name in hashes if name not in today)
        return CommitCases({n: hashes[n] for n in today if n in hashes}, removed, lacking, failure)


class BaseCommandSource(CommandSource):
    """At the base commit, a command that leaves no report is that commit's trouble."""

    def take(self, requests: Sequence[TrialRequest]) -> list[Trial]:
        try:
            return super().take(requests)
        except RunnerError as error:
            self._say(f"on the base commit, {error}")
            if not (self._selection and len(requests) == 1 < len(self._cases_now())):
                raise UsageError("the command gave no report there", fix=_SEE_OUTPUT) from None
        # Many runners write no report when the one case that they are asked for does not exist.
        self._found = CommitCases(lacking=(requests[0].case,))
        return []


@dataclasses.dataclass
class Runner:
    """Starts the command, and reads its report.

    `has_succeeded` says that some invocation exited 0, and so reached every test that there is.
    `load_failure` is what the latest report itself says broke outside any test, if anything did.
    """

    command: Sequence[str]
    report: Path
    format: str | None
    timeout: float | None
    keep_stdout: bool
    base: Checkout | None = None

    def __post_init__(self) -> None:
        self._identities: set[str] = set()
        self.has_succeeded = False
        self.load_failure: str | None = None

    def invoke(self, arguments: Sequence[str] = ()) -> list[Report]:
        before = FilesBefore(self.report)
        ended = run_child(
            [*self.command, *arguments],
            timeout=self.timeout,
            keep_stdout=self.keep_stdout,
            spare_children=False,
            folder=self.base.folder if self.base else None,
            environment=self.base.environment if self.base else None,
        )
        if not ended.started:
            advice = "Check that it is installed and on the PATH."
            raise RunnerError(f"{self.command[0]} {ended.how}", advice)
        reports = self._read(before, ended)
        self._refuse_replays(reports)
        self.load_failure = next((gap for report in reports for gap in report.gaps), None)
        explained = any(report.has_failure or report.gaps for report in reports)
        if ended.code is None:
            reports[0].gaps.append(f"the runner {ended.how}, so tests may be missing.")
        elif ended.code and not explained:
            reports[0].gaps.append(f"the runner {ended.how}, and no test in its report failed.")
        elif ended.code and not arguments and (stop := _STOPS_EARLY.search(" ".join(self.command))):
            option = stop[1] or stop[2]
            reports[0].gaps.append(f"{option} may have stopped the runner before its last test.")
        self.has_succeeded |= ended.code == 0 and not arguments
        return reports

    def on_base(self, base: Checkout) -> "Runner":
        """The same command, in that commit's checkout."""
        report = base.folder / base.own_argument(str(self.report))
        if self.report.parent.is_dir():  # A checkout has no empty or ignored folder.
            with suppress(OSError):
                report.parent.mkdir(parents=True, exist_ok=True)
        command = [base.own_argument(word) for word in self.command]
        return dataclasses.replace(self, command=command, report=report, base=base)

    def _read(self, before: FilesBefore, ended: CommandExit) -> list[Report]:
        try:
            if files := before.written_since():
                return read_files(self.report, files, self.format)
        except UsageError as error:
            # The cause may quote the report, so it is printed and stays out of the summary.
            raise RunnerError(f"it {ended.how}, and its report cannot be used") from error
        stale = " (the one there is from before, and was not read)" if before.had_files else ""
        raise RunnerError(
            f"it {ended.how} and wrote no report at {shown(self.report)}{stale}",
            f"{_SEE_OUTPUT} Check that --report is where it writes.",
        )

    def _refuse_replays(self, reports: list[Report]) -> None:
        for report in reports:
            if report.identity in self._identities:
                raise RunnerError(
                    f"{report.place} is a copy of an earlier report, down to its times",
                    "A stored result is no new sample. Switch the runner's cache off.",
                )
        self._identities.update(report.identity for report in reports if report.identity)
