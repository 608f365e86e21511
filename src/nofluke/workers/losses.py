"""What becomes of the trials that were under way in a process that crashed or hung.

A trial that was alone in it has failed. Several are each taken once more, alone, as a counted
retry, to find the one that is to blame. If none does it again, their passes do not count: one of
them may be the second try of a trial that had failed.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.model.case import SideEffects
from nofluke.model.trial import Attempt, Trial, TrialRequest, lost_trial
from nofluke.retry.ledger import Ledger
from nofluke.suite.loading import Suite

PROCESS_LOST = "process_lost"


class Limits(NamedTuple):
    timeout: float
    side_effects: SideEffects


def limits_of(suite: Suite) -> dict[str, Limits]:
    shared: dict[Limits, Limits] = {}
    each = (Limits(c.timeout or suite.config.timeout, c.side_effects) for c in suite.cases.values())
    return {name: shared.setdefault(one, one) for name, one in zip(suite.cases, each, strict=True)}


class Incident:
    """One lost process. Without `was_clean`, code of an earlier trial was still running in it."""

    def __init__(
        self, ending: str, was_stuck: bool, was_clean: bool, requests: list[TrialRequest]
    ) -> None:
        self.was_stuck, self.requests = was_stuck, requests
        self.ending = "was held by a call that keeps Python's GIL" if was_stuck else ending
        self.has_one_cause = was_clean and len(requests) == 1
        self.culprits: set[str] = set()
        self.unsettled = set(requests)
        self.settled = asyncio.Event()


class Loss(NamedTuple):
    """`answered` is the trial as it stood when its target was done and its checks were not."""

    request: TrialRequest
    incident: Incident
    timeout: float
    may_repeat: bool
    answered: Trial | None


async def after_loss(
    loss: Loss,
    ledger: Ledger,
    take_alone: Callable[[], Awaitable[Trial | Loss]],
    taken_alone: set[str],
) -> Trial:
    """`taken_alone` are the cases whose trials get a process to themselves from now on."""
    request, incident = loss.request, loss.incident
    taken_alone.add(request.case)
    has_failed = loss.answered is not None and loss.answered.outcome == "fail"
    if incident.has_one_cause or has_failed or not (loss.may_repeat and ledger.take()):
        trial = _as_it_stands(loss, ledger)
    else:
        again = await take_alone()
        if isinstance(again, Loss) and again.incident.has_one_cause:
            incident.culprits.add(request.case)
        trial = again if isinstance(again, Trial) else _as_it_stands(again, ledger)
        retried = Attempt(PROCESS_LOST, "retried", f"The process {incident.ending}.", 0.0)
        trial = replace(trial, attempts=(retried, *trial.attempts))
    incident.unsettled.remove(request)
    if not incident.unsettled:
        if incident.culprits:
            taken_alone -= {each.case for each in incident.requests} - incident.culprits
        incident.settled.set()
    if trial.outcome != "pass":
        return trial
    await incident.settled.wait()
    if incident.culprits:
        return trial
    return replace(trial, outcome="error", checks=(), digest=None, message=_unexplained(incident))


def _as_it_stands(loss: Loss, ledger: Ledger) -> Trial:
    incident = loss.incident
    if loss.answered:
        message = f"The process {incident.ending} before this trial's checks were done."
        return replace(loss.answered, message=message)
    ledger.note(requests=1)
    if not incident.has_one_cause:
        return lost_trial(loss.request, _unexplained(incident))
    if incident.was_stuck:
        message = (
            f"The target overran its timeout of {loss.timeout:g} s, in a call that keeps "
            "Python's GIL, such as a regular expression."
        )
    else:
        message = f"The target ended its process, which {incident.ending}."
    failed = lost_trial(loss.request, message)
    return replace(failed, outcome="fail", attempts=(Attempt(),), raised=not incident.was_stuck)


def _unexplained(incident: Incident) -> str:
    return (
        f"The target's process {incident.ending} during this trial, and it is not known which "
        "trial did that. With concurrency = 1 it would be."
    )
