"""What a supervisor and its child process say to each other, over a pair of pipes."""

import pickle
import threading
from contextlib import suppress
from typing import IO, NamedTuple

from nofluke.model.errors import Problem
from nofluke.model.trial import TrialRequest

# Trials travel as the journal's JSON, so that reading one imports none of the user's classes.


class Loaded(NamedTuple):
    problems: list[Problem]


class Taken(NamedTuple):
    """`counts` are for the ledger. `is_clean` is False once a trial's code was left running, and
    `is_spent` says that the process should take no more trials."""

    trials: list[bytes]
    counts: tuple[int, int]
    is_clean: bool
    is_spent: bool


class Answered(NamedTuple):
    """The target is done. This is the trial, should the checks that remain never end."""

    trial: bytes


class MayRetry(NamedTuple):
    number: int
    counts: tuple[int, int]


class WillWrite(NamedTuple):
    number: int
    request: TrialRequest


class Remark(NamedTuple):
    text: str


class Permission(NamedTuple):
    """The answer to the question with that number."""

    number: int
    is_given: bool


class Channel:
    """None is a sign of life from the child, and a list of requests is work for it."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        """If the other side has gone, `receive` says so."""
        data = pickle.dumps(message)
        with self._lock, suppress(OSError, ValueError):
            self.outgoing.write(data)
            self.outgoing.flush()

    def receive(self) -> object:
        """Raises EOFError when the other side has gone."""
        try:
            return pickle.load(self.incoming)
        except (OSError, ValueError, pickle.UnpicklingError):
            raise EOFError from None

    def hang_up(self) -> None:
        with suppress(OSError):
            self.outgoing.close()
