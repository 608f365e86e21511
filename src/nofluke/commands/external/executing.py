"""Repeat another runner, confirm its suspects, and gate the whole. The runner is never retried."""

import os
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nofluke.commands.external.extra_goes import ExtraGoes
from nofluke.commands.external.importing import plan_of, settings_of
from nofluke.commands.external.naming import executed_suite, likely_suite
from nofluke.commands.external.other_runner import OtherRunner, RunnerError
from nofluke.commands.external.repeats import Repeats, noting_exception
from nofluke.formats.masking import masked_config
from nofluke.formats.secrets import MASK, secret_values
from nofluke.importers.combine import Combined, gaps
from nofluke.importers.files import format_named
from nofluke.importers.report import storable
from nofluke.importers.selection import Selection
from nofluke.lifecycle.base_commit.opening import open_base
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.project import load_project
from nofluke.model.summary import Reason
from nofluke.model.words import counted
from nofluke.store.accepted import ACCEPTED_FILE, accepted_path, read_accepted
from nofluke.store.runs import StoredRun

Say = Callable[[str], None]

_WHOLE_GOES = "Without --select, a failure costs more, since each go runs every case."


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
    with closing(runner), ExitStack() as stack:
        return _Execution(runner, options, say, stack).run()


class _Execution:
    """The run is stored before the first go, and its plan is filled in from the reports."""

    def __init__(
        self, runner: OtherRunner, options: ExecOptions, say: Say, stack: ExitStack
    ) -> None:
        self._runner, self._options, self._say = runner, options, say
        self._project = project = load_project()
        self._selection = None if options.select is None else Selection(options.select)
        self._command = _masked(runner.command)
        self._has_failed = False
        project.with_quarantine({})  # a mistake in that file must not wait for a go's cost
        suite = options.suite or likely_suite(project, self._command)
        plan = plan_of(Combined([]), project, suite, "exec", options.label, command=self._command)
        self._owner = owner = RunOwner(plan, options)
        self._base = open_base(owner, stack)
        if self._base:
            owner.plan = owner.plan.with_asked(whole_goes=True)
        self._can_confirm = bool(self._selection or self._base)
        self._repeats = Repeats(
            options.repeats or project.repeats, runner.blank, confirm=self._can_confirm
        )

    def run(self) -> StoredRun:
        owner, repeats = self._owner.begin(), self._repeats
        with self._stopping_on_trouble():
            while repeats.done < repeats.total and not owner.stopped:
                self._say(f"repeat {repeats.done + 1} of {repeats.total}")
                self._record(is_renamed=repeats.add(self._runner.go()))
                if repeats.done == 1 and (forecast := owner.forecast()):
                    self._say(forecast if self._selection else f"{forecast} {_WHOLE_GOES}")
        repeats.give_up()
        self._record(is_renamed=False)
        if self._can_confirm and not (self._has_failed or owner.stopped):
            goes = ExtraGoes(owner, repeats, self._runner, self._selection, self._base, self._say)
            with self._stopping_on_trouble():
                owner.sample(goes.take, parallel=1, planned=self._base is not None)
        owner.flag(*gaps(repeats.reports), *self._unreached(owner, repeats.listed))
        owner.remark(*repeats.combined.notes())
        return owner.finish()

    def _record(self, *, is_renamed: bool) -> None:
        """The plan is stored again only where it has no room for the trials, or is final."""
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
        if self._options.suite or not cases:
            return self._owner.plan.suite
        return executed_suite(self._project, self._repeats.reports, cases)

    def _unreached(self, owner: RunOwner, listed: Container[str]) -> Iterator[Reason]:
        """A runner that fails at the same test each time leaves reports that look whole.

        History is not asked: an incomplete run never enters it, so a deletion would stay red.
        """
        if self._runner.has_succeeded or self._has_failed or owner.stopped:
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

    @contextmanager
    def _stopping_on_trouble(self) -> Iterator[None]:
        """What was finished is kept, and the run says why there is no more."""
        try:
            with self._owner.interruptible():
                yield
        except RunnerError as error:
            for line in str(error.__cause__ or "").splitlines():
                self._say(line)
            self._has_failed = True
            self._owner.flag(*error.reasons)


def _masked(command: Sequence[str]) -> list[str]:
    """The shell may have put a key from the environment anywhere in it. The result is part of the
    settings' fingerprint, so the way it is masked must stay."""
    words = [storable(word) for word in command]
    for secret in secret_values(os.environ):
        words = [word.replace(secret, MASK) for word in words]
    return words
