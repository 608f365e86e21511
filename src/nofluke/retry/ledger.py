"""The run's one retry budget."""

import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from nofluke.model.policy import RetryPolicy
from nofluke.model.summary import Retries


class Ledger(Protocol):
    def note(self, requests: int = 0, retries: int = 0) -> None:
        """Count first attempts, which grow the budget, and retries made without asking."""

    def take(self) -> bool:
        """Ask for one retry. Once one is refused, all later ones are."""


class MemoryLedger:
    """The ledger that the threads of one process share.

    `forgiven` counts the retries made under an earlier budget, as before a resume.
    """

    def __init__(self, policy: RetryPolicy, planned: int, *, forgiven: int = 0) -> None:
        self._policy, self._planned, self.forgiven = policy, planned, forgiven
        self._lock = threading.Lock()
        self._budget_when_refused: int | None = None
        self.requests = 0
        self.retries = 0

    @property
    def budget(self) -> int:
        if self._budget_when_refused is not None:
            return self._budget_when_refused
        return self._policy.budget_for(max(self._planned, self.requests))

    @property
    def crossed(self) -> bool:
        return self._budget_when_refused is not None or self.retries > self.budget

    def note(self, requests: int = 0, retries: int = 0) -> None:
        with self._lock:
            self.requests += requests
            self.retries += retries

    def take(self) -> bool:
        with self._lock:
            if self.crossed or self.retries >= self.budget:
                self.refuse()
                return False
            self.retries += 1
            return True

    def refuse(self) -> None:
        self._budget_when_refused = self.budget

    def catch_up(self, requests: int, retries: int) -> None:
        """Raise the counts to those seen in the trials, such as another tool's own retries."""
        with self._lock:
            self.requests = max(self.requests, requests)
            self.retries = max(self.retries, retries - self.forgiven)

    def total(self, seen: Mapping[str, int], *, all_seen: bool, budgeted: bool) -> Retries:
        """The run's retries, for its summary.

        `seen` counts the retries in the trials by kind; those of a lost trial become "unknown".
        Unless `all_seen`, the total is unknown, though the retries seen can still cross the budget.
        """
        by_class = dict(sorted(seen.items()))
        if (unseen := self.retries + self.forgiven - sum(by_class.values())) > 0:
            by_class["unknown"] = by_class.get("unknown", 0) + unseen
        total = sum(by_class.values()) if all_seen else None
        if not budgeted or not (all_seen or self.crossed):
            return Retries(total, None, by_class)
        requests = self.requests if all_seen else None
        return Retries(total, self.budget + self.forgiven, by_class, self.crossed, requests)


class RemoteLedger:
    """Stands in for a ledger in another process. Counts are sent with the next `take`."""

    def __init__(self, ask: Callable[[int, int], bool]) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._unsent = (0, 0)

    def note(self, requests: int = 0, retries: int = 0) -> None:
        with self._lock:
            self._unsent = (self._unsent[0] + requests, self._unsent[1] + retries)

    def take(self) -> bool:
        return self._ask(*self.drain())

    def drain(self) -> tuple[int, int]:
        with self._lock:
            unsent, self._unsent = self._unsent, (0, 0)
        return unsent
