"""Call a target, and do for the checks what needs a process, a thread or a model."""

import copy
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.formats.references import anchored
from nofluke.grading.base import CheckError, JudgeRules
from nofluke.model.answer import Answer
from nofluke.model.trial import Attempt
from nofluke.retry.faults import describe, filter_behind
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.retry.sdk import charging
from nofluke.targets.command import trial_variables
from nofluke.targets.context import Context, TrialState
from nofluke.targets.process import Processes
from nofluke.targets.reply import Reply, as_answer
from nofluke.targets.target import Target, TimeLeft
from nofluke.trial.spans import begin_attempt
from nofluke.workers.guard import Guard, Overrun


def countdown(timeout: float, retrier: Retrier) -> TimeLeft:
    end = time.monotonic() + timeout
    return lambda: end + retrier.waited - time.monotonic()


async def ask(
    target: Target, input: Any, state: TrialState, guard: Guard, timeout: float, *, fresh: bool
) -> Answer:
    """With `fresh`, each attempt starts from a clean working folder."""
    retrier = state.retrier
    time_left = countdown(timeout, retrier)

    def attempt() -> Awaitable[Any]:
        if fresh:
            state.discard_workdir()
            begin_attempt()
        return guard.call(lambda: target.answer(input, state, time_left), time_left, target.runs_on)

    try:
        with charging(retrier):
            answer = as_answer(await retrier.call_async(attempt, "trial"))
    except Exception as error:
        if (refusal := filter_behind(error)) is None:
            raise
        answer = as_answer(Reply(refusal=refusal, stop_reason="content_filter"))
    finally:
        retrier.close()
    state.usage = state.usage.plus(answer.usage)
    return answer


@dataclass(frozen=True)
class Graders:
    """`functions` are the Python checks, by their reference and their case's folder."""

    guard: Guard
    processes: Processes
    suite_folder: Path
    functions: Mapping[tuple[str, Path], Callable[[Any, Any], Any]]
    rules: RetryRules
    judge: Target | None
    judge_rules: JudgeRules


class TrialServices:
    """These calls block, so they are for a thread.

    Grading only reads, so its requests are retried even where the case has side effects.
    """

    def __init__(self, graders: Graders, state: TrialState, timeout: float) -> None:
        self._graders, self._state, self._timeout = graders, state, timeout
        self.input, self.reference = state.case.input, state.case.reference
        self.judge_rules = graders.judge_rules
        self.attempts: list[Attempt] = []

    def call_function(self, reference: str, output: Any) -> Any:
        function, state = self._graders.functions[reference, self._state.case.folder], self._fork()
        try:
            with charging(state.retrier):
                checking = self._graders.guard.call(
                    lambda: function(copy.deepcopy(output), Context(state)),
                    countdown(self._timeout, state.retrier),
                    "users_thread",
                )
                return self._graders.guard.loop.wait_for(checking)
        except AssertionError:
            raise
        except Overrun:
            raise CheckError(f"{reference} overran the timeout of {self._timeout:g} s") from None
        except BaseException as error:
            raise CheckError(f"{reference} raised {describe(error)}") from None
        finally:
            self._join(state)

    def run_command(self, command: list[str], stdin: str) -> tuple[int, str]:
        case, folder = self._state.case, self._graders.suite_folder
        try:
            done = self._graders.processes.run(
                anchored(command, [case.folder, folder], case.workspace),
                folder=self._state.workdir,
                stdin=stdin,
                variables=trial_variables(self._state, folder),
                time_left=countdown(self._timeout, Retrier(self._graders.rules)),
            )
        except OSError as error:
            raise CheckError(f"{command[0]} could not be started: {error.strerror}") from None
        if done.code is None:
            why = "flooded its output" if done.flooded else f"overran {self._timeout:g} s"
            raise CheckError(f"{command[0]} {why}")
        return done.code, done.stdout + done.stderr

    def ask_judge(self, prompt: str) -> Answer:
        judge, state = self._graders.judge, self._fork()
        assert judge is not None
        guard = self._graders.guard
        try:
            answer: Answer = guard.loop.wait_for(
                ask(judge, prompt, state, guard, self._timeout, fresh=False)
            )
            return answer
        except Overrun:
            raise CheckError(f"the judge overran the timeout of {self._timeout:g} s") from None
        except BaseException as error:
            raise CheckError(f"the judge gave no answer: {describe(error)}") from None
        finally:
            self._join(state)

    def _fork(self) -> TrialState:
        return self._state.sharing_workdir(Retrier(self._graders.rules))

    def _join(self, state: TrialState) -> None:
        state.retrier.close()
        self.attempts += state.retrier.attempts
        self._state.usage = self._state.usage.plus(state.usage)
