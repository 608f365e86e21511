"""Give each extra trial its number, and remember why it was asked for until it comes back."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from nofluke.gate.against.orders import Order
from nofluke.gate.tally import Tally
from nofluke.model.trial import Purpose, Trial, TrialRequest


class Numbering:
    def __init__(self) -> None:
        self._purposes: dict[TrialRequest, Purpose | None] = {}

    def requests(self, orders: Iterable[Order], tally: Tally) -> list[TrialRequest]:
        requests, numbers = [], Counter[tuple[str, str]]()
        for name, phase, purpose in orders:
            numbers[name, phase] += 1
            repeat = tally.last_repeat(name, phase) + numbers[name, phase]
            requests.append(TrialRequest(name, repeat, phase))
            self._purposes[requests[-1]] = purpose
        return requests

    def with_purpose(self, trial: Trial) -> Trial:
        purpose = self._purposes.pop(trial.request, None) if self._purposes else None
        return replace(trial, purpose=purpose) if purpose else trial
