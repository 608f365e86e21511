"""Why a run stops before its end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nofluke.api.lifecycle.options import RunOptions
from nofluke.model.summary import Reason
from nofluke.model.trial import Trial
from nofluke.report.figures import dollars
from nofluke.retry.faults import QUOTA


class Stop(NamedTuple):
    """`remedy` must come before any more trials. With `at_once`, none under way is worth a wait."""

    message: str
    remedy: str | None = None
    at_once: bool = False

    def reason(self, resume: str | None) -> Reason:
        """`resume` is the command that finishes the run, if one can."""
        if resume is None:
            return Reason("incomplete", self.message, (), self.remedy and f"{self.remedy}.")
        first = f"{self.remedy}, then run" if self.remedy else "Finish it with"
        return Reason("incomplete", self.message, (), f"{first} `{resume}`.")


INTERRUPTED = Stop("The run was interrupted.")


def refusal_in(trial: Trial) -> Stop | None:
    for attempt in trial.attempts:
        if attempt.decision != "stopped_run":
            continue
        if attempt.fault == QUOTA:
            return Stop("The run stopped: the quota is spent.", "Top it up", at_once=True)
        return Stop("The run stopped: the key was refused.", "Check the key", at_once=True)
    return None


def cap_reached(options: RunOptions, trials: int, cost: float, share: float) -> Stop | None:
    """A shard may spend its `share` of each cap."""
    if options.max_trials is not None and trials >= int(options.max_trials * share + 1e-9):
        return Stop(f"The run stopped at --max-trials {options.max_trials}.")
    if options.max_cost is not None and cost >= options.max_cost * share:
        return Stop(f"The run stopped at --max-cost, having spent {dollars(cost)}.")
    return None


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """CI systems cancel a job with SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
