"""One trial of a bisect."""

from msgspec import Struct

from nofluke.model.trial import Outcome


class Probe(Struct, frozen=True, omit_defaults=True):
    """`exception` is the class that a failure raised."""

    commit: str
    outcome: Outcome
    exception: str | None = None
    cost_usd: float | None = None
