"""Grade a capture by its case's checks. No target is needed, so a stored trial can be graded too.

The checks themselves are in `grading`. This module runs them, and does for them whatever needs a
thread, a process or a model.
"""

import copy
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from nofluke.formats.references import anchored
from nofluke.grading.base import CheckError, JudgeRules
from nofluke.grading.table import grade, slow_checks
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Attempt, CheckResult
from nofluke.model.usage import Gap, Usage
from nofluke.retry.faults import describe
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.targets.command import trial_variables
from nofluke.targets.context import Context, TrialState
from nofluke.targets.process import Processes
from nofluke.targets.reply import Ungradable, as_plain
from nofluke.targets.target import Overrun, Target, WithImages, with_the_others
from nofluke.trial.calls import CallGuard, ask, countdown
from nofluke.trial.capture import Capture, helpers_usage
from nofluke.wire.watch import Watch


class Graders(NamedTuple):
    """The user's graders: `python` checks by name and folder, the judge, and `[checks]`."""

    functions: Mapping[tuple[str, Path], Callable[[Any, Any], Any]] = {}
    judge: Target | None = None
    judge_rules: JudgeRules = JudgeRules()
    own_checks: Mapping[str, Callable[..., Any]] = {}


class Graded(Struct, frozen=True):
    """The checks' results, and the requests that checks made, with each one's usage."""

    checks: tuple[CheckResult, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    usages: tuple[Usage, ...] = ()


class SuiteGrader(Struct, frozen=True):
    graders: Graders
    guard: CallGuard
    processes: Processes
    rules: RetryRules
    suite_folder: Path
    timeout: float

    async def grade(
        self,
        capture: Capture,
        state: TrialState,
        on_quick_checks: Callable[[Graded], None] | None = None,
    ) -> Graded:
        """Run the checks of `state.case`. For a stored trial, `TrialState(case)` will do.

        Before any slow check starts, `on_quick_checks` gets the grade so far, in which the slow
        ones are errors. That is what stands if one of them kills the process.
        """
        transcript, expect = capture.transcript, state.case.expect
        if capture.failure or not capture.has_output:
            return Graded()
        await with_the_others()
        state.transcript = transcript
        services = _CheckServices(self, state)
        if not (slow := slow_checks(expect)):
            return Graded(tuple(grade(expect, transcript, services)))
        if on_quick_checks:
            quick = {name: value for name, value in expect.items() if name not in slow}
            unfinished = (CheckResult(name, "error") for name in expect if name not in quick)
            on_quick_checks(Graded((*grade(quick, transcript, services), *unfinished)))
        checks = await self.guard.on_thread(partial(grade, expect, transcript, services))
        return Graded(tuple(checks), tuple(services.attempts), tuple(services.usages))


class _CheckServices:
    """What one trial's checks may ask for. These calls block, so they are made on a thread."""

    def __init__(self, grader: SuiteGrader, state: TrialState) -> None:
        self._grader, self._state, self._guard = grader, state, grader.guard
        self._timeout = state.case.timeout or grader.timeout
        self.input, self.reference = state.case.input, state.case.reference
        self.judge_rules = grader.graders.judge_rules
        self.attempts: list[Attempt] = []
        self.usages: list[Usage] = []

    def call_function(self, reference: str, output: Any) -> Any:
        function = self._grader.graders.functions[reference, self._state.case.folder]
        return self._call(function, reference, output)

    def call_own_check(self, name: str, output: Any, argument: Any) -> Any:
        return self._call(self._grader.graders.own_checks[name], name, output, argument)

    def _call(self, function: Callable[..., Any], reference: str, *values: Any) -> Any:
        try:
            with self._own_requests() as state:
                checking = self._guard.call(
                    lambda: function(*copy.deepcopy(values), Context(state)),
                    countdown(self._timeout, state.retrier),
                    "users_thread",
                )
                return self._guard.loop.wait_for(checking)
        except AssertionError:
            raise
        except Overrun:
            raise CheckError(f"{reference} overran the timeout of {self._timeout:g} s") from None
        except BaseException as error:
            raise CheckError(f"{reference} raised {describe(error)}") from None

    def final_state(self) -> Any:
        fixture = self._state.fixture
        if fixture is None or not callable(getattr(fixture.value, "state", None)):
            raise CheckError("what the fixture yields has no state() method")
        try:
            time_left = countdown(self._timeout, Retrier(self._grader.rules))
            found = self._guard.loop.wait_for(fixture.call("state", {}, time_left))
        except Overrun:
            raise CheckError(f"state() overran the timeout of {self._timeout:g} s") from None
        except BaseException as error:
            raise CheckError(f"state() raised {describe(error)}") from None
        try:
            if isinstance(data := as_plain(found), dict | list | tuple):
                return json.loads(json.dumps(data))
        except Ungradable:
            pass
        raise CheckError("state() must return a dict or a list, of what JSON can hold")

    def run_command(self, command: list[str], stdin: str) -> tuple[int, str]:
        case, folder = self._state.case, self._grader.suite_folder
        try:
            done = self._grader.processes.run(
                anchored(command, [case.folder, folder], case.workspace),
                folder=self._state.workdir,
                stdin=stdin,
                variables=trial_variables(self._state, folder),
                time_left=countdown(self._timeout, Retrier(self._grader.rules)),
            )
        except OSError as error:
            self._state.own_errors.append(error)
            raise CheckError(f"{command[0]} could not be started: {error.strerror}") from None
        if done.code is None:
            why = "flooded its output" if done.flooded else f"overran {self._timeout:g} s"
            raise CheckError(f"{command[0]} {why}")
        return done.code, done.stdout + done.stderr

    def ask_judge(self, prompt: str, images: Sequence[str]) -> Transcript:
        judge = self._grader.graders.judge
        assert judge is not None
        if images and not judge.takes_images:
            raise CheckError("the case has an image, which only a chat model can be sent as judge")
        asked = WithImages(prompt, images) if images else prompt
        try:
            with self._own_requests(if_unseen="judge_unseen") as state:
                asking = ask(judge, asked, state, self._guard, self._timeout)
                transcript: Transcript = self._guard.loop.wait_for(asking)
                return transcript
        except Overrun:
            raise CheckError(f"the judge overran the timeout of {self._timeout:g} s") from None
        except BaseException as error:
            raise CheckError(f"the judge gave no answer: {describe(error)}") from None

    @contextmanager
    def _own_requests(self, if_unseen: Gap | None = None) -> Iterator[TrialState]:
        """A copy of the trial's state, which counts one check's requests apart from the target's.

        Grading only reads, so its requests are retried even if the case has side effects.
        """
        retrier = Retrier(self._grader.rules)
        tape = self._state.tape
        watch = Watch(retrier, track=tape.graders if tape else None)
        state = self._state.for_helper(retrier, watch)
        with watch:
            try:
                yield state
            finally:
                retrier.close()
                self.attempts += retrier.attempts
                seen = self._guard.loop.wait_for(watch.close())
                self.usages.append(helpers_usage(state, seen, if_unseen))
