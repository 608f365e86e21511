"""`nofluke exec`: repeat another tool's command, and judge its reports. It is never retried."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from msgspec.structs import replace

from nofluke.commands.import_ import UNNAMED_SUITE, plan_of, settings_of, suite_name
from nofluke.formats.mask import masked_config
from nofluke.formats.secrets import MASK, secret_values
from nofluke.importers.combine import CombinedReports, gaps
from nofluke.importers.registry import format_named
from nofluke.importers.report import storable
from nofluke.importers.select_template import SelectTemplate
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.project import PYTEST_SUITE, Project, accepted_ids, load_project, recent_ids
from nofluke.lifecycle.renames import accepted_for
from nofluke.lifecycle.skipped import skipped_reasons
from nofluke.model.summary import Reason
from nofluke.model.trial import Phase, Trial, TrialRequest
from nofluke.model.words import counted, listed
from nofluke.sources.command import BaseCommandSource, CommandSource, CutShort, Runner, RunnerError
from nofluke.sources.command_repeats import Repeats, noting_exception
from nofluke.store.accepted import ACCEPTED_FILE
from nofluke.store.index import entries, summaries
from nofluke.store.runs import StoredRun

Say = Callable[[str], None]

_MOST_RUNS_READ = 20
_WITHOUT_SELECT = "Without --select, a failure costs more, since each invocation runs every case."


@dataclass(frozen=True)
class ExecOptions(RunOptions):
    report: Path
    select: str | None = None
    format: str | None = None
    timeout: float | None = None
    suite: str | None = None
    keep_stdout: bool = False


def execute(command: Sequence[str], options: ExecOptions, say: Say) -> StoredRun:
    runner = Runner(
        command,
        options.report,
        format=format_named(options.format),
        timeout=options.timeout,
        keep_stdout=options.keep_stdout,
    )
    with ExitStack() as stack:
        return _ExecRun(runner, options, say, stack).run()


class _ExecRun:
    """The run is stored before the command first starts, and the reports fill its plan in."""

    def __init__(self, runner: Runner, options: ExecOptions, say: Say, stack: ExitStack) -> None:
        self._runner, self._options, self._say = runner, options, say
        self._project = project = load_project()
        project.load_env_file()
        self._selection = None if options.select is None else SelectTemplate(options.select)
        self._command = _masked(runner.command)
        self._has_failed = False
        suite = options.suite or _likely_suite(project, self._command)
        plan = plan_of(
            CombinedReports([]), project, suite, "exec", options.label, command=self._command
        )
        self._owner = owner = RunOwner(plan, options)
        with owner.begun() if owner.begins_before_checkout else nullcontext():
            checkout = owner.check_out_base(stack)
        if checkout:
            owner.plan = owner.plan.with_asked(all_cases_at_once=True)
        self._can_confirm = bool(self._selection or checkout)
        self._repeats = Repeats(
            options.repeats or project.settings.repeats, options.report, confirm=self._can_confirm
        )
        shared = (self._selection, self._repeats, lambda: owner.plan.cases, say)
        self._change = CommandSource(runner, *shared)
        if checkout:
            owner.base.use(BaseCommandSource(runner.on_base(checkout), *shared))

    def run(self) -> StoredRun:
        owner, repeats = self._owner, self._repeats
        if not owner.begins_before_checkout:
            owner.begin()
        owner.start_replay({}, ())  # This only says that replay is off.
        with self._stopping_on_trouble():
            while repeats.done < repeats.total and not owner.stopped:
                self._say(f"repeat {repeats.done + 1} of {repeats.total}")
                self._record(is_renamed=repeats.add(self._runner.invoke()))
                if repeats.done == 1 and (forecast := owner.forecast()):
                    self._say(forecast if self._selection else f"{forecast} {_WITHOUT_SELECT}")
        repeats.give_up()
        self._record(is_renamed=False)
        if self._can_confirm and not (self._has_failed or owner.stopped):
            extra = _ExtraTrials(owner, self._change, bool(self._selection), self._say)
            with self._stopping_on_trouble():
                owner.sample(extra.take, parallel=1, planned=extra.has_base)
        owner.flag(*gaps(repeats.reports), *self._unreached())
        owner.flag(*skipped_reasons(owner.plan, owner.criteria, repeats.combined.skipped))
        owner.remark(*repeats.combined.notes())
        return owner.finish()

    def _record(self, *, is_renamed: bool) -> None:
        """Add the latest reports' trials. Storing a plan is slow, so it is only replaced when it
        has no room for them, or is final."""
        owner, repeats, plan = self._owner, self._repeats, self._owner.plan
        combined, is_final = repeats.combined, repeats.done == repeats.total
        cases = self._project.with_quarantine(repeats.expected())
        settings = settings_of(combined, self._project, command=self._command)
        fingerprint = combined.fingerprint(settings)
        if (
            is_renamed
            or fingerprint != plan.fingerprint
            or (is_final and cases != plan.cases)
            or any(c.planned > plan.cases[name].planned for name, c in combined.cases.items())
        ):
            config, suite = plan.config | masked_config({"settings": settings}), self._suite(cases)
            plan = replace(plan, suite=suite, cases=cases, config=config, fingerprint=fingerprint)
            owner.replan(plan, forget_trials=is_renamed)
        owner.keep_evidence(combined.evidence())
        for trial in combined.trials():
            owner.add(noting_exception(trial))

    def _suite(self, cases: Collection[str]) -> str:
        """Unnamed pytest tests share the plugin's suite, unless the project has already stored
        them as imported ones."""
        if self._options.suite or not cases:
            return self._owner.plan.suite
        project = self._project
        name = suite_name(project, self._repeats.reports)
        if project.name or name != UNNAMED_SUITE or not all(".py::" in case for case in cases):
            return name
        known = accepted_ids(project.folder, name) | recent_ids(name, "exec")
        return PYTEST_SUITE if known.isdisjoint(cases) else name

    def _unreached(self) -> Iterator[Reason]:
        """A runner that fails at the same test each time leaves reports that look whole.

        So the accepted cases must all be listed. History is not used for this: an incomplete run
        never enters it, so a test that was really deleted would keep the run red for ever.
        """
        owner, plan = self._owner, self._owner.plan
        if self._runner.has_succeeded or self._has_failed or owner.stopped:
            return
        if self._options.baseline is None:
            known = tuple(name for name, case in accepted_for(plan).items() if case.counts.total)
            if_deleted = f"remove their lines from {ACCEPTED_FILE}"
        else:
            known, if_deleted = tuple(owner.criteria.cases), "name a newer baseline"
        if absent := tuple(name for name in known if name not in self._repeats.listed):
            yield Reason(
                "incomplete",
                f"The runner failed every time and never listed {counted(len(absent), 'case')} "
                "of the baseline, so it may have stopped early.",
                absent,
                f"Let it run to the end. If those cases were deleted, {if_deleted}.",
            )

    @contextmanager
    def _stopping_on_trouble(self) -> Iterator[None]:
        """Inside this, Ctrl-C or a runner that fails ends the sampling, and the run says why."""
        try:
            with self._owner.interruptible():
                yield
        except RunnerError as error:
            for line in str(error.__cause__ or "").splitlines():
                self._say(line)
            self._has_failed = True
            self._owner.flag(*error.reasons)


class _ExtraTrials:
    """Takes the trials that the gate asks for beyond the plan, in as few invocations as it can.

    With a base commit, every trial that an invocation gives is counted. Those that the gate did
    not ask for have no purpose, so they only screen.
    """

    def __init__(self, owner: RunOwner, change: CommandSource, can_select: bool, say: Say) -> None:
        self._owner, self._change, self._can_select, self._say = owner, change, can_select, say
        self.has_base = owner.base.checkout is not None
        self._planned, self._spent = owner.tally.trials, 0

    def take(self, requests: Iterable[TrialRequest], number: int) -> None:
        owed = [request for request in requests if request.phase != "planned"]
        while owed := list(filter(self._is_owed, owed)):
            first = owed[0]
            alike = [request for request in owed if request.phase == first.phase]
            names = list(dict.fromkeys(request.case for request in alike))
            is_whole = self._runs_every_case(names, first.phase)
            what = f"every case, for {listed(names, 3)}" if is_whole else first.case
            batch = alike if is_whole else [first]
            if first.on_base:
                self._say(f"running on the base commit: {what}")
                self._add(self._owner.base.take(batch))
            else:
                self._say(f"running again: {what}")
                self._take_on_change(batch, is_whole=is_whole)
            if not self.has_base:
                return  # The invocation may have given several trials, so the gate is asked again.

    def _is_owed(self, request: TrialRequest) -> bool:
        owner = self._owner
        if request.on_base and not owner.base.has(request.case):
            return False
        return owner.tally.outcome_of(request) is None and not owner.stopped

    def _runs_every_case(self, names: list[str], phase: Phase) -> bool:
        """With --select, that is only worth it if most cases need a trial and the budget fits."""
        gate, size = self._owner.criteria.policies.gate, len(self._owner.plan.cases)
        if self._can_select and (not self.has_base or 2 * len(names) <= size):
            return False
        if gate.confirm_budget is None or phase == "reference":
            return True
        fits = self._spent + size <= gate.confirmation_trials(self._planned)
        if fits or self._can_select:
            return fits
        message = (
            f"confirm_budget ran out before {counted(len(names), 'case')} could be decided, since "
            "each invocation of the runner takes a trial of every case."
        )
        advice = "Give --select, so that it runs one case at a time, or raise confirm_budget."
        raise CutShort([Reason("incomplete", message, tuple(names), advice)])

    def _take_on_change(self, batch: list[TrialRequest], *, is_whole: bool) -> None:
        wanted, trials = batch[0].case, self._change.take(batch)
        self._add(trial for trial in trials if self.has_base or trial.case == wanted)
        if self._change.gaps:
            raise CutShort(self._change.gaps)
        if not any(trial.case == wanted for trial in trials):
            how = "" if is_whole else "with the arguments of --select, "
            check = "that case is not skipped" if is_whole else "the template selects that case"
            raise RunnerError(
                f'{how}it took no new sample of "{wanted}"',
                f"Check that {check}, and that no cache answers it.",
            )

    def _add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            repeat = self._owner.tally.last_repeat(trial.case, trial.phase) + 1
            self._owner.add(replace(trial, repeat=repeat))
            self._spent += trial.phase != "reference"  # The base's first trials are in no budget.


def _likely_suite(project: Project, command: list[str]) -> str:
    """A guess at the suite's name, for a run whose runner has not yet written a report."""
    if project.name:
        return project.name
    executed = (entry for entry in entries() if entry.origin == "exec")
    for run in summaries(islice(executed, _MOST_RUNS_READ)):
        if run.config.get("settings", {}).get("command") == command:
            return run.suite
    is_pytest = any(PurePath(word).stem == "pytest" for word in command)
    return PYTEST_SUITE if is_pytest else UNNAMED_SUITE


def _masked(command: Sequence[str]) -> list[str]:
    """The command without any key that the shell put into it. The result is part of the settings'
    fingerprint, so the way of masking must not change."""
    words = [storable(word) for word in command]
    for secret in secret_values(os.environ):
        words = [word.replace(secret, MASK) for word in words]
    return words
