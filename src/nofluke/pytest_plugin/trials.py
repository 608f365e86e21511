"""Take a test's trials through the trial pipeline, where the "call" step runs the test."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from nofluke.formats.clock import timestamp
from nofluke.formats.mask import excerpt, remember
from nofluke.lifecycle.project import Project
from nofluke.model.policy import RetryPolicy
from nofluke.model.recording import Play
from nofluke.model.summary import CaseResult
from nofluke.model.transcript import Transcript, ends_in
from nofluke.model.trial import Step, Trial, TrialRequest
from nofluke.pytest_plugin.copies import CopyDetector
from nofluke.pytest_plugin.fixture import STATE, case_of
from nofluke.pytest_plugin.invocations import Invocation, Invoker, Trouble
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import Attempted, Retrier, RetryRules, blocking_sleep, without_a_loop
from nofluke.shapes.conversations import identity
from nofluke.targets.context import TrialState
from nofluke.targets.reply import Ungradable
from nofluke.trial.calls import with_retries
from nofluke.trial.capture import NO_OUTPUT, CallResult, Failure
from nofluke.trial.pipeline import Pipeline
from nofluke.trial.purity import Purity
from nofluke.wire.transports import load_prices, seeing

_LONGEST_MESSAGE = 2000
_RAN_AGAIN = "Another plugin ran the test again, hiding how it ended. Switch its retries off."


class TakenTrial(NamedTuple):
    """A trial, or None if the test skipped, and the test's last invocation.

    `copied` says what made the trial a copy of another, if anything did.
    """

    trial: Trial | None
    invocation: Invocation
    copied: str | None = None


class TrialTaker:
    """Takes the trials of one pytest process, one at a time. Call `begin` before `take`."""

    def __init__(self, config: pytest.Config, project: Project) -> None:
        self.settings = settings = project.settings
        self.invoker, self._copies, self._purity = Invoker(), CopyDetector(), None
        config.pluginmanager.register(self.invoker, "nofluke-invoker")
        config.pluginmanager.register(self._copies, "nofluke-copies")
        remember(settings.resolved(), [project.folder])
        if settings.deterministic:
            records = config.option.nofluke_record
            self._purity = Purity(settings.pure, project.folder, recording=records, also_allowed=())

    def begin(self, run_id: str, policy: RetryPolicy, ledger: Ledger) -> None:
        rules, settings = RetryRules(policy, ledger, now=timestamp), self.settings
        self._pipeline = Pipeline(
            run_id, settings.settings, rules, settings.deterministic, self._purity, alone=True
        )

    def sealed(self) -> AbstractContextManager[None]:
        """Enter this whenever the user's code runs. It does nothing unless it must be pure."""
        return self._purity.sealed() if self._purity else nullcontext()

    def take(
        self, item: pytest.Item, planned: CaseResult, request: TrialRequest, play: Play | None
    ) -> TakenTrial:
        case = case_of(item, request.case, planned.side_effects)
        test = _TestCall(item, self.invoker)

        async def call(state: TrialState) -> CallResult:
            with (
                self.sealed(),
                seeing() if self.settings.wire else nullcontext(),
                self._copies.around_trial(item, state.repeat),
            ):
                load_prices()
                await with_retries(state, partial(test.attempt, state), blocking_sleep)
            return test.result(state)

        # The pipeline runs with no event loop, since the test may start one of its own.
        trial = without_a_loop(self._pipeline.take(request, case, planned.planned, call, play))
        if test.skipped:
            return TakenTrial(None, test.last)
        # A deterministic suite expects its repeats to be copies.
        return TakenTrial(trial, test.last, None if self._purity else self._copies.cause)


class _TestCall:
    """The attempts of one trial of a test. Each is one invocation, and the last one decides."""

    def __init__(self, item: pytest.Item, invoker: Invoker) -> None:
        self._item, self._invoker = item, invoker
        self.last, self.skipped = Invocation(), False

    async def attempt(self, state: TrialState) -> Attempted:
        self.last.forget_broken_fixtures()
        self._item.stash[STATE], state.recorded = state, []
        left_out = state.retrier.left_out
        self.last = last = self._invoker.run(self._item)
        last.seconds -= state.retrier.left_out - left_out
        # An attempt that is retried loses its answers, but their tokens were paid for.
        for recorded in _records(state):
            state.add_usage_of(recorded)
        trouble = _deciding(last, state.retrier)
        if trouble is None or trouble.error is None:
            return Attempted(is_request=not last.skipped)
        # A wider fixture that broke earlier only raises its error again, and sends nothing.
        is_replayed = trouble.report.when == "setup" and not last.broken
        return Attempted(error=trouble.error, is_request=not is_replayed)

    def result(self, state: TrialState) -> CallResult:
        retrier, records = state.retrier, _records(state)
        retrier.attempts[:] = [replace(a, message=_cut(a.message)) for a in retrier.attempts]
        if failure := _failure_of(self.last, retrier):
            message = _cut(failure.message)
            if records and message:
                # What pytest adds to an assertion would only spell the reply out again.
                message = message.partition(" +  where ")[0]
            failure = replace(failure, message=message)
        else:
            self.skipped = self.last.skipped
            # A record that cannot be read turns a pass into an error, but cancels no failure.
            unread = (each for each in state.recorded or () if isinstance(each, Ungradable))
            failure = next((Failure("error", str(each)) for each in unread), None)
        return CallResult(_as_conversation(records), failure, self.last.seconds)


def _cut(text: str | None) -> str | None:
    return text and excerpt(text, _LONGEST_MESSAGE)


def _deciding(invocation: Invocation, retrier: Retrier) -> Trouble | None:
    """What went wrong before the teardown. One wrong answer outranks any fault beside it."""
    troubles = [trouble for trouble in invocation.troubles if trouble.report.when != "teardown"]
    return min(troubles, key=lambda trouble: _is_fault(trouble, retrier), default=None)


def _is_fault(trouble: Trouble, retrier: Retrier) -> bool:
    return trouble.error is not None and retrier.fault_in(trouble.error) is not None


def _failure_of(invocation: Invocation, retrier: Retrier) -> Failure | None:
    """A test fails in its body or by a teardown's assertion. Any other trouble is an error."""
    trouble = _deciding(invocation, retrier) or next(iter(invocation.troubles), None)
    if trouble is None:
        if stop := next((a for a in retrier.attempts if a.decision == "stopped_run"), None):
            return Failure("error", stop.message)
        return Failure("fail", _RAN_AGAIN) if invocation.calls > 1 else None
    when, text = trouble.report.when, trouble.text
    if when == "call" and not _is_fault(trouble, retrier):
        return Failure("fail", text, raised=trouble.error is not None and not trouble.is_assertion)
    if when == "teardown" and trouble.is_assertion:
        return Failure("fail", text)
    message = text if when == "call" else f'failed on {when} with "{text}"'
    decision = retrier.attempts[-1].decision if retrier.attempts else None
    return Failure("error", message + (f" ({decision.replace('_', ' ')})" if decision else ""))


def _records(state: TrialState) -> list[Transcript]:
    return [each for each in state.recorded or () if isinstance(each, Transcript)]


def _as_conversation(records: list[Transcript]) -> Transcript:
    """Join what a test recorded into one answer, with the earlier records as earlier turns."""
    *before, last = records or [NO_OUTPUT]
    if not before:
        return last
    reported = [each.tool_calls for each in records if each.tool_calls is not None]
    steps: list[Step] = []
    for each in records:
        # A later record may bring the whole conversation again.
        is_again = list(map(identity, each.steps[: len(steps)])) == list(map(identity, steps))
        steps += each.steps[len(steps) if is_again else 0 :]
        cut = each.stop_reason if each.is_cut_off else None
        if each is not last:
            steps[len(steps) - ends_in(steps, each.output) :] = [
                Step("assistant", each.output, cut=cut)
            ]
    return replace(
        last,
        steps=tuple(steps),
        tool_calls=tuple(call for calls in reported for call in calls) if reported else None,
        states_calls=any(each.states_calls for each in records),
        metrics={name: n for each in records for name, n in (each.metrics or {}).items()},
    )
