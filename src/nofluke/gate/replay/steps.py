"""The form in which replay's rules ask for trials.

A rule is a generator. It yields a batch of orders, is sent their trials in the same order, and in
the end returns its decision. So it reads from top to bottom, and yet takes no trial itself.
"""

from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

from nofluke.model.recording import Play, Recording
from nofluke.model.trial import Phase, Purpose, Trial

T = TypeVar("T")


class ReplayOrder(NamedTuple):
    """A "planned" trial becomes an extra one once the case has its repeats."""

    case: str
    phase: Phase
    play: Play
    purpose: Purpose | None = None


Steps = Generator[list[ReplayOrder], list[Trial], T]


def recording_of(trial: Trial) -> Recording | None:
    return trial.playback.recording if trial.playback else None


def went_live(trial: Trial) -> bool:
    """Whether the target had to ask the model, or would have if it had been allowed to."""
    if trial.live is None or trial.outcome == "error":
        return trial.difference is not None
    return trial.live.target.requests > 0


def repeats_an_id(trials: Iterable[Trial]) -> bool:
    """An id that is not new in each trial is a constant, which was edited and not made up."""
    made_up = [each for trial in trials if trial.playback for each in trial.playback.made_up]
    return len(set(made_up)) < len(made_up)
