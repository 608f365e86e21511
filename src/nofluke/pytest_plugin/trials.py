"""Take one trial of a test: run it, retry what the network broke, and say how it ended."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from nofluke.formats.secrets import mask_text, secret_values, secrets_in, without_secrets
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Outcome, Trial, TrialRequest
from nofluke.model.words import shortened
from nofluke.pytest_plugin.goes import Go, Goes, Trouble
from nofluke.pytest_plugin.state import STATE, trial_state
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.retry.sdk import charging, counting_sdk_retries
from nofluke.suite.config import Config

_LONGEST_MESSAGE = 2000
_RAN_AGAIN = "Another plugin ran the test again, hiding how it ended. Switch its retries off."


class Taken(NamedTuple):
    """`trial` is None where the test skipped. `go` is the last attempt."""

    trial: Trial | None
    go: Go


@dataclass(frozen=True)
class TrialTaker:
    run_id: str
    settings: Config
    rules: RetryRules
    goes: Goes

    def take(self, item: pytest.Item, case: CaseResult, request: TrialRequest) -> Taken:
        retrier = Retrier(self.rules, case.side_effects)
        repeat = request.repeat + (case.planned if request.phase == "confirmation" else 0)
        item.stash[STATE] = trial_state(
            item, request.case, repeat, self.run_id, self.settings.settings, retrier
        )
        try:
            with counting_sdk_retries(), charging(retrier):
                go = self._last_go(item, retrier)
        finally:
            retrier.close()
        if (ending := _ending(go, retrier)) is None:
            return Taken(None, go)
        outcome, message = ending
        trial = Trial(
            request.case,
            request.repeat,
            outcome,
            request.phase,
            tuple(retrier.attempts),
            message=message,
            seconds=round(sum(report.duration for report in go.reports), 4),
        )
        return Taken(self._storable(trial, go.secrets), go)

    def _last_go(self, item: pytest.Item, retrier: Retrier) -> Go:
        for retries in count():
            recorded = len(retrier.attempts)
            go = self.goes.run(item)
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
            self.rules.sleep(wait)
        raise AssertionError

    def _storable(self, trial: Trial, more: Iterable[str]) -> Trial:
        if trial.message is None and not any(attempt.message for attempt in trial.attempts):
            return trial
        known = {*more, *secret_values(os.environ), *secrets_in(self.settings.settings)}
        secrets = sorted(known, key=len, reverse=True)

        def masked(text: str | None) -> str | None:
            return text and shortened(mask_text(without_secrets(text, secrets)), _LONGEST_MESSAGE)

        attempts = tuple(replace(each, message=masked(each.message)) for each in trial.attempts)
        return replace(trial, message=masked(trial.message), attempts=attempts)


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
