"""What model requests used and cost, and what such a total leaves out."""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

# Why something about a trial is not known.
Gap = Literal[
    "no_tokens",  # a reply gave no token counts
    "unreadable",  # a reply could not be read, or was over a limit
    "unplaced",  # a request could not be tied to one trial
    "judge_unseen",  # the judge showed no request and reported no cost
    "user_unseen",  # the same of the simulated user
    "no_tools_offered",  # no request offered a tool; this leaves no gap in a cost
]


class Usage(Struct, frozen=True):
    """The sum of what is known of some requests, and the `gaps` in that sum.

    `list_priced` are the models costed at their list price, and `unpriced` those with no price.
    `requests` counts those that were seen, retries aside.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    list_priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()
    requests: int = 0
    gaps: tuple[Gap, ...] = ()

    def plus(self, other: "Usage") -> "Usage":
        if other == NO_USAGE:
            return self
        if self == NO_USAGE:
            return other
        sums = list(astuple(self))
        for at, more in enumerate(astuple(other)):
            if sums[at] is None:
                sums[at] = more
            elif more:
                total = sums[at] + more
                sums[at] = tuple(dict.fromkeys(total)) if isinstance(total, tuple) else total
        return Usage(*sums)


NO_USAGE = Usage()


class ListPrice(NamedTuple):
    """US dollars for a million tokens, stored as a list in this order."""

    input: float
    cached_input: float
    output: float


ListPrices = dict[str, ListPrice]
