"""Take one trial: ask the target, retry what the network broke, and grade the answer."""

import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.masking import excerpt, masked_trial
from nofluke.gate.impurity import output_digest
from nofluke.grading.grading import SLOW_CHECKS, grade, outcome_of
from nofluke.model.answer import Answer, Usage
from nofluke.model.case import Case
from nofluke.model.trial import CheckResult, Outcome, TargetUsage, Trial, TrialRequest
from nofluke.retry.faults import describe
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.stats.rates import mean
from nofluke.targets.command import CommandExited
from nofluke.targets.context import TrialState
from nofluke.targets.reply import TargetFailed, Ungradable, steps_of
from nofluke.targets.target import Target
from nofluke.trial.purity import Breaches, Purity
from nofluke.trial.services import Graders, TrialServices, ask
from nofluke.trial.spans import collecting_spans
from nofluke.workers.guard import Overrun

_WHY_NOT_RETRIED = {
    "excluded": "The retry policy or the server rules out a retry",
    "unsafe_to_repeat": "Not retried, since the trial may have written something",
    "limit_reached": "Retries ran out",
    "wait_too_long": "Not retried, since the server asked for a wait past max_wait",
    "budget_spent": "Not retried, since the run's retry budget is spent",
    "stopped_run": "This stopped the run",
}
# Keeps the old version's two phases from sharing a repeat number, by which targets may be seeded.
_REFERENCE_CONFIRMATION_OFFSET = 1000
_OUR_PACKAGE = str(Path(__file__).parent.parent)


class Unanswered(NamedTuple):
    outcome: Outcome
    message: str
    raised: bool = False


@dataclass(frozen=True)
class TrialRunner:
    """`take` runs on the guard's loop, and always gives a trial."""

    run_id: str
    cases: Mapping[str, Case]
    repeats: int
    timeout: float
    settings: Mapping[str, Any]
    target: Target
    graders: Graders
    rules: RetryRules
    on_write: Callable[[TrialRequest], object]
    on_answer: Callable[[Trial], None] | None
    deterministic: bool
    purity: Purity | None

    async def take(self, request: TrialRequest) -> Trial:
        case = self.cases[request.case]
        state = TrialState(
            case,
            overall_repeat(request, self.repeats),
            identity=f"{self.run_id}/{request.phase}/{request.repeat}/{case.id}",
            settings=self.settings,
            retrier=Retrier(self.rules, case.side_effects),
            on_write=partial(self.on_write, request),
        )
        try:
            with self.purity.watching() if self.purity else nullcontext() as breaches:
                trial = await self._graded(request, state)
        finally:
            state.discard_workdir()
        return masked_trial(with_breaches(trial, breaches) if breaches else trial)

    async def _graded(self, request: TrialRequest, state: TrialState) -> Trial:
        started, timeout = time.monotonic(), state.case.timeout or self.timeout
        with collecting_spans() as spans:
            answer = await self._answer(state, timeout)
        seconds = round(max(0.0, time.monotonic() - started - state.retrier.left_out), 4)
        trace = spans.trace()
        own = state.usage = trace.usage_beside(state.usage)
        services = TrialServices(self.graders, state, timeout)

        def trial(**found: Any) -> Trial:
            return Trial(
                request.case,
                request.repeat,
                phase=request.phase,
                attempts=(*state.retrier.attempts, *services.attempts),
                seconds=seconds,
                target_usage=None if state.usage == own else _target_usage(own),
                **state.usage._asdict(),
                **found,
            )

        if isinstance(answer, Unanswered):
            steps = trace.steps or state.unanswered
            return trial(**answer._asdict(), steps=steps, tool_calls=trace.tool_calls or ())
        answer, expect = trace.completing(answer), state.case.expect
        state.tool_calls = answer.tool_calls or ()
        if SLOW_CHECKS.isdisjoint(expect):
            return trial(**self._fields(answer, grade(expect, answer, services)))
        if self.on_answer:
            quick = {name: value for name, value in expect.items() if name not in SLOW_CHECKS}
            unfinished = (CheckResult(name, "error") for name in expect if name not in quick)
            so_far = self._fields(answer, [*grade(quick, answer, services), *unfinished])
            self.on_answer(masked_trial(trial(**so_far)))
        checks = await self.graders.guard.on_thread(partial(grade, expect, answer, services))
        return trial(**self._fields(answer, checks))

    def _fields(self, answer: Answer, checks: list[CheckResult]) -> dict[str, Any]:
        return {
            "outcome": outcome_of(checks),
            **answer_fields(answer),
            "checks": tuple(checks),
            "score": next((mean(check.scores) for check in checks if check.scores), None),
            "digest": output_digest(answer) if self.deterministic else None,
        }

    async def _answer(self, state: TrialState, timeout: float) -> Answer | Unanswered:
        retrier = state.retrier
        try:
            answer = await ask(
                self.target, state.case.input, state, self.graders.guard, timeout, fresh=True
            )
        except Overrun as overrun:
            if stall := retrier.stall_behind_overrun(timeout):
                return Unanswered("error", f"The target was held up: {stall.message}.")
            return Unanswered(
                "fail", f"The target overran its timeout of {timeout:g} s. {overrun}".strip()
            )
        except TargetFailed as error:
            return Unanswered("fail", str(error), raised=isinstance(error, CommandExited))
        except Ungradable as error:
            return Unanswered("error", str(error))
        except BaseException as error:
            if (fault := retrier.fault_in(error)) is None:
                return Unanswered(
                    "fail", f"The target raised {describe(error)}{_where(error)}", raised=True
                )
            decisions = (attempt.decision for attempt in reversed(retrier.attempts))
            why = next((_WHY_NOT_RETRIED[d] for d in decisions if d in _WHY_NOT_RETRIED), "A fault")
            return Unanswered("error", f"{why}: {fault.message}")
        if stop := next((a for a in retrier.attempts if a.decision == "stopped_run"), None):
            return Unanswered("error", f"{_WHY_NOT_RETRIED['stopped_run']}: {stop.message}")
        return answer


def _target_usage(own: Usage) -> TargetUsage:
    return TargetUsage(own.input_tokens, own.output_tokens, None if own.unpriced else own.cost_usd)


def overall_repeat(request: TrialRequest, planned: int) -> int:
    """The number that the target is told."""
    if request.phase == "reference_confirmation":
        return planned + _REFERENCE_CONFIRMATION_OFFSET + request.repeat
    return request.repeat + (planned if request.phase == "confirmation" else 0)


def answer_fields(answer: Answer) -> dict[str, Any]:
    """The fields of a trial that tell of its answer."""
    return {
        "output": excerpt(answer.text, limits.STORED_OUTPUT_CHARACTERS),
        "tool_calls": answer.tool_calls or (),
        "called_no_tools": answer.tool_calls == (),
        "refusal": answer.refusal,
        "stop_reason": (answer.cut_turn or answer).stop_reason,
        "steps": steps_of(answer),
        **({"metrics": answer.metrics} if answer.metrics else {}),
    }


def with_breaches(trial: Trial, breaches: Breaches) -> Trial:
    """Whatever the target made of a refused call, it is not the answer that it would give."""
    hosts = tuple(dict.fromkeys(breaches.live_hosts))
    if hosts:
        message = f"The target tried to reach {', '.join(hosts)}, which the suite does not allow."
    elif breaches.missing_recordings:
        message = breaches.missing_recordings[0]
    else:
        return trial
    return replace(
        trial, outcome="error", message=message, live_hosts=hosts, checks=(), digest=None
    )


def _where(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        is_library = "/lib/python" in frame.filename or frame.filename.startswith("<")
        if not is_library and not frame.filename.startswith(_OUR_PACKAGE):
            return f" (at {Path(frame.filename).name}:{frame.lineno})"
    return ""
