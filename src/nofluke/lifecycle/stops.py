"""Why a run stops before its end."""

from typing import NamedTuple

from nofluke.lifecycle.options import RunOptions
from nofluke.model.summary import Reason
from nofluke.model.trial import Trial
from nofluke.report.cost import (
    dollars,
)
from nofluke.retry.kinds import AUTHENTICATION, CLIENT_SETUP, MISSING_KEY, MISSING_MODEL, QUOTA


class Stop(NamedTuple):
    """`remedy` is what the user must do first. With `at_once`, trials under way are not awaited."""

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

# A reason is stored in the summary, so it quotes nothing: the trial's error has the client's words.
_REFUSALS = {
    AUTHENTICATION: ("the key was refused", "Check the key"),
    QUOTA: ("the quota is spent", "Top it up"),
    MISSING_KEY: (
        "the API key is missing or empty",
        "Set the key (a CI secret is empty if its name is misspelt, and in a fork's pull request)",
    ),
    MISSING_MODEL: (
        "the provider does not know the model",
        "Check the model's name and the base URL",
    ),
    CLIENT_SETUP: (
        "the model's client could not be built, or could not use its address",
        "Check its settings, its base URL, and any proxy or certificate",
    ),
}


def refusal_in(trial: Trial) -> Stop | None:
    for attempt in trial.attempts:
        if attempt.decision == "stopped_run":
            cause, remedy = _REFUSALS.get(attempt.fault or "", _REFUSALS[AUTHENTICATION])
            return Stop(f"The run stopped: {cause}.", remedy, at_once=True)
    return None


def cap_reached(options: RunOptions, trials: int, cost: float, share: float) -> Stop | None:
    """A shard may spend its `share` of each cap."""
    if options.max_trials is not None and trials >= int(options.max_trials * share + 1e-9):
        return Stop(f"The run stopped at --max-trials {options.max_trials}.")
    if options.max_cost is not None and cost >= options.max_cost * share:
        return Stop(f"The run stopped at --max-cost, once it had spent {dollars(cost)}.")
    return None
