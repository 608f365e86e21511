"""Take one trial of a test: run it, retry what the network broke, and say how it ended."""

from contextlib import AbstractContextManager, closing, nullcontext
from itertools import count
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from nofluke.commands.pytest.planning import PytestOptions
from nofluke.formats.clock import timestamp
from nofluke.formats.masking import excerpt, masked_trial, remember
from nofluke.model.policy import RetryPolicy
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Outcome, Trial, TrialRequest
from nofluke.pytest_plugin.copies import Copies
from nofluke.pytest_plugin.goes import Go, Goes, Trouble
from nofluke.pytest_plugin.recorded import abandon_recorded, with_recorded
from nofluke.pytest_plugin.state import STATE, trial_state
from nofluke.retry.ledger import Ledger
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.retry.sdk import charging, counting_sdk_retries
from nofluke.targets.context import TrialState
from nofluke.trial.pipeline import overall_repeat, with_breaches
from nofluke.trial.purity import Purity
from nofluke.trial.spans import begin_attempt, collecting_spans

_LONGEST_MESSAGE = 2000
_RAN_AGAIN = "Another plugin ran the test again, hiding how it ended. Switch its retries off."


class Taken(NamedTuple):
    """`trial` is None where the test skipped. `go` is the last attempt. `copied` says what made
    the trial a copy of another, if anything did."""

    trial: Trial | None
    go: Go
    copied: str | None = None


class TrialTaker:
    """Takes no trial before `begin`."""

    def __init__(self, config: pytest.Config, options: PytestOptions) -> None:
        self._settings = settings = options.project.settings
        self.goes, self._copies, self._purity = Goes(), Copies(), None
        config.pluginmanager.register(self.goes, "nofluke-goes")
        config.pluginmanager.register(self._copies, "nofluke-copies")
        remember(settings.resolved(), [options.project.folder])
        if settings.deterministic:
            folder = options.project.folder
            self._purity = Purity(settings.pure, folder, recording=options.record, also_allowed=())

    def begin(self, run_id: str, policy: RetryPolicy, ledger: Ledger) -> None:
        self._run_id, self._rules = run_id, RetryRules(policy, ledger, now=timestamp)

    def sealed(self) -> AbstractContextManager[None]:
        """In a deterministic suite, for whenever the user's code runs."""
        return self._purity.sealed() if self._purity else nullcontext()

    def take(self, item: pytest.Item, case: CaseResult, request: TrialRequest) -> Taken:
        retrier = Retrier(self._rules, case.side_effects)
        repeat, settings = overall_repeat(request, case.planned), self._settings.settings
        state = trial_state(item, request.case, repeat, self._run_id, settings, retrier)
        item.stash[STATE] = state
        with (
            closing(retrier),
            self.sealed(),
            self._purity.watching() if self._purity else nullcontext() as breaches,
            counting_sdk_retries(),
            charging(retrier),
            collecting_spans(alone=True) as spans,
            self._copies.around_trial(item, repeat),
        ):
            go = self._last_go(item, state)
        if (ending := _ending(go, retrier)) is None:
            return Taken(None, go)
        outcome, message = ending
        trouble = _deciding(go, retrier)
        trial = Trial(
            request.case,
            request.repeat,
            outcome,
            request.phase,
            tuple(replace(each, message=_cut(each.message)) for each in retrier.attempts),
            message=_cut(message),
            seconds=round(max(0.0, go.seconds), 4),
            raised=outcome == "fail" and bool(trouble and trouble.raised),
        )
        trial = with_recorded(trial, state, spans.trace(), digested=bool(self._purity))
        if breaches is not None:  # the suite is deterministic, and so expects copies
            return Taken(masked_trial(with_breaches(trial, breaches)), go)
        return Taken(masked_trial(trial), go, self._copies.cause)

    def _last_go(self, item: pytest.Item, state: TrialState) -> Go:
        retrier = state.retrier
        for retries in count():
            recorded, waited = len(retrier.attempts), retrier.left_out
            go = self.goes.run(item)
            go.seconds -= retrier.left_out - waited
            trouble = _deciding(go, retrier)
            if trouble is None or trouble.error is None:
                if not go.skipped:
                    retrier.after_result(recorded)
                return go
            if trouble.report.when == "setup" and not go.broken:
                return go
            if (wait := retrier.after_error(trouble.error, retries, "trial")) is None:
                return go
            go.forget_broken_fixtures()
            abandon_recorded(state)
            begin_attempt()
            self._rules.sleep(wait)
        raise AssertionError


def _cut(text: str | None) -> str | None:
    return text and excerpt(text, _LONGEST_MESSAGE)


def _deciding(go: Go, retrier: Retrier) -> Trouble | None:
    """What went wrong before the teardown. One wrong answer outranks any fault beside it."""
    troubles = [trouble for trouble in go.troubles if trouble.report.when != "teardown"]
    return min(troubles, key=lambda trouble: _is_fault(trouble, retrier), default=None)


def _is_fault(trouble: Trouble, retrier: Retrier) -> bool:
    return trouble.error is not None and retrier.fault_in(trouble.error) is not None


def _ending(go: Go, retrier: Retrier) -> tuple[Outcome, str | None] | None:
    trouble = _deciding(go, retrier) or next(iter(go.troubles), None)
    if trouble is None:
        if stop := next((a for a in retrier.attempts if a.decision == "stopped_run"), None):
            return "error", stop.message
        if go.calls > 1:
            return "fail", _RAN_AGAIN
        return None if go.skipped else ("pass", None)
    when, text = trouble.report.when, _text(trouble)
    if when == "call" and not _is_fault(trouble, retrier):
        return "fail", text
    if when == "teardown" and trouble.is_assertion:
        return "fail", text
    message = text if when == "call" else f'failed on {when} with "{text}"'
    decision = retrier.attempts[-1].decision if retrier.attempts else None
    return "error", message + (f" ({decision.replace('_', ' ')})" if decision else "")


def _text(trouble: Trouble) -> str:
    report = trouble.report
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else getattr(report.longrepr, "errorstring", None)
    return " ".join(line.strip() for line in str(text or report.longreprtext).splitlines())
