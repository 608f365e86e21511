"""Repeat another runner, confirm its suspects, and gate the whole. The runner is never retried."""

import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nofluke.api.external.importing import plan_of
from nofluke.api.external.naming import suite_name
from nofluke.api.external.other_runner import OtherRunner, RunnerError
from nofluke.api.lifecycle.options import RunOptions
from nofluke.api.lifecycle.owner import RunOwner
from nofluke.api.lifecycle.project import Project, load_project
from nofluke.api.lifecycle.stopping import INTERRUPTED
from nofluke.formats.secrets import MASK, secret_values
from nofluke.formats.text import shown
from nofluke.importers.combine import Combined, Naming, gaps
from nofluke.importers.files import format_named
from nofluke.importers.report import CaseKey, ListedCase, Report, storable
from nofluke.importers.selection import Selection
from nofluke.model.errors import UsageError
from nofluke.model.summary import Reason
from nofluke.model.trial import Trial, TrialRequest
from nofluke.model.words import counted
from nofluke.store.accepted import ACCEPTED_FILE, accepted_path, read_accepted
from nofluke.store.find import find_run
from nofluke.store.runs import SUMMARY_FILE, StoredRun

Say = Callable[[str], None]


@dataclass(frozen=True)
class ExecOptions(RunOptions):
    report: Path
    select: str | None = None
    format: str | None = None
    timeout: float | None = None
    suite: str | None = None
    keep_stdout: bool = False


def execute(command: Sequence[str], options: ExecOptions, say: Say) -> StoredRun:
    runner = OtherRunner(
        command,
        options.report,
        format=format_named(options.format),
        timeout=options.timeout,
        keep_stdout=options.keep_stdout,
    )
    with closing(runner):
        return _Execution(runner, options, say).run(command)


class _CutShort(Exception):
    """With the gaps in a report."""


class _Execution:
    def __init__(self, runner: OtherRunner, options: ExecOptions, say: Say) -> None:
        self._runner, self._options, self._say = runner, options, say
        self._project = load_project()
        self._selection = None if options.select is None else Selection(options.select)
        self._flags: list[Reason] = []
        self._interrupted = False
        _check_before_spending(options, self._project)

    def run(self, command: Sequence[str]) -> StoredRun:
        options, started = self._options, time.monotonic()
        reports = self._planned_reports(options.repeats or self._project.repeats)
        naming = Naming(reports)
        listed = {naming.id(case): case for report in reports for case in report.cases.values()}
        combined = Combined(reports, confirm=self._selection is not None)
        suite = options.suite or suite_name(self._project, reports)
        plan = plan_of(
            combined, self._project, suite, "exec", options.label, command=_masked(command)
        )
        owner = RunOwner(replace(plan, seconds=time.monotonic() - started), options).begin()
        for trial in combined.trials():
            owner.add(trial)
        if self._selection and not (self._flags or self._interrupted):
            take = partial(self._take, owner, self._selection, naming, listed)
            with self._stopping_on_trouble():
                owner.sample(take, parallel=1, planned=False)
        if self._interrupted:
            owner.stop(INTERRUPTED)
        owner.flag(*self._flags, *gaps(reports), *self._unreached(owner, listed))
        owner.remark(*combined.notes())
        return owner.finish()

    def _planned_reports(self, repeats: int) -> list[Report]:
        rounds: list[list[Report]] = []
        with self._stopping_on_trouble():
            for number in range(1, repeats + 1):
                self._say(f"repeat {number} of {repeats}")
                rounds.append(self._runner.go())
        rounds += [[] for _ in range(repeats - len(rounds))]
        every = {
            key: case
            for reports in rounds
            for report in reports
            for key, case in report.cases.items()
            if case.planned
        }
        return [r for reports in rounds for r in (*reports, self._left_out(reports, every))]

    def _left_out(self, reports: list[Report], every: dict[CaseKey, ListedCase]) -> Report:
        """A case that another repeat has, and this one does not even skip, missed a trial."""
        blank = Report(self._options.report)
        present = {key for report in reports for key in report.cases}
        for key, case in every.items():
            if key not in present:
                blank.miss(blank.case(case.name, case.variant, title=case.title, file=case.file))
        return self._runner.keep(blank)

    def _unreached(self, owner: RunOwner, listed: Container[str]) -> Iterator[Reason]:
        """A runner that fails at the same test each time leaves reports that look whole.

        History is not asked: an incomplete run never enters it, so a deletion would stay red.
        """
        if self._runner.has_succeeded or self._flags or self._interrupted:
            return
        plan = owner.plan
        if self._options.baseline is None:
            known = tuple(read_accepted(accepted_path(plan)).get(plan.suite, ()))
            if_deleted = f"remove their lines from {ACCEPTED_FILE}"
        else:
            known, if_deleted = tuple(owner.criteria.cases), "name a newer baseline"
        if absent := tuple(name for name in known if name not in listed):
            yield Reason(
                "incomplete",
                f"The runner failed every time and never listed {counted(len(absent), 'case')} "
                "of the baseline, so it may have stopped early.",
                absent,
                f"Let it run to the end. If those cases were deleted, {if_deleted}.",
            )

    def _take(
        self,
        owner: RunOwner,
        selection: Selection,
        naming: Naming,
        listed: dict[str, ListedCase],
        requests: Iterable[TrialRequest],
        number: int,
    ) -> None:
        """Only the first, since one go can give a case several trials."""
        name, repeat, _ = next(iter(requests))
        self._say(f"confirming {name}: trial {repeat}")
        reports = self._runner.go(selection.arguments(listed[name]))
        trials = [trial for report in reports for trial in _trials_of(name, report, naming)]
        for count, trial in enumerate(trials, repeat):
            owner.add(replace(trial, case=name, repeat=count, phase="confirmation"))
        if found := gaps(reports):
            raise _CutShort(found)
        if not trials:
            raise RunnerError(
                f'with the arguments of --select, it took no new sample of "{name}"',
                "Check that the template selects that case, and that no cache answers it.",
            )

    @contextmanager
    def _stopping_on_trouble(self) -> Iterator[None]:
        """What was finished is kept, and the run says why there is no more."""
        try:
            yield
        except RunnerError as error:
            for line in str(error.__cause__ or "").splitlines():
                self._say(line)
            self._flags.append(error.reason)
        except _CutShort as error:
            self._flags += error.args[0]
        except KeyboardInterrupt:
            self._interrupted = True


def _masked(command: Sequence[str]) -> list[str]:
    """The shell may have put a key from the environment anywhere in it."""
    words = [storable(word) for word in command]
    for secret in secret_values(os.environ):
        words = [word.replace(secret, MASK) for word in words]
    return words


def _trials_of(name: str, report: Report, naming: Naming) -> Iterator[Trial]:
    wanted = {case.index for case in report.cases.values() if naming.id(case) == name}
    return (trial for index, _, trial in report.trials() if index in wanted)


def _check_before_spending(options: ExecOptions, project: Project) -> None:
    """The run cannot be planned until the runner has listed its cases, which costs money."""
    project.with_quarantine({})
    if options.baseline is not None:
        find_run(options.baseline)
    if options.out is None:
        return
    if options.out.is_file() or (options.out / SUMMARY_FILE).exists():
        cause = "is a file" if options.out.is_file() else "already holds a run"
        raise UsageError(cause, place=shown(options.out), fix="Name a new folder with --out.")
