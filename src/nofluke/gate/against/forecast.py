"""How many calls an unchanged run is likely to take, by playing the screen on made-up cases."""

import random
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from nofluke.gate.against.screen import screen, weighted
from nofluke.gate.against.sensitivity import Sensitivity
from nofluke.model.summary import NO_TRIALS, Counts

_PLAYS = 40
# With no history, a case is taken to be from a suite that is mostly steady.
_UNKNOWN_RATES = (0.99,) * 30 + (0.9,) * 6 + (0.65,) * 3 + (0.3,)
# The pairs and the suite's rounds that chance asks for, as measured on the reference suite.
_BEYOND_THE_SCREEN = 1.08


def likely_trials(cases: Iterable[tuple[int, Counts]], limits: Sensitivity) -> int:
    """`cases` has each case's planned trials and history. Both versions are counted."""
    shapes = Counter((planned, _rounded(weighted(history))) for planned, history in cases)
    extra = sum(times * _played(*shape, limits) for shape, times in shapes.items())
    return round(extra * _BEYOND_THE_SCREEN)


def _rounded(history: Counts) -> Counts:
    """So that a large suite has few shapes to play."""
    trials = next((n for n in (60, 30, 15, 8, 4, 2, 1) if n <= history.graded), 0)
    failures = round(trials * history.failures / history.graded) if trials else 0
    failures = failures if failures < 6 else min(trials, round(failures / 3) * 3)
    return Counts(trials - failures, failures)


@lru_cache(maxsize=1024)
def _played(planned: int, history: Counts, limits: Sensitivity) -> float:
    draw, trials = random.Random(0).random, 0

    def taken(number: int, rate: float) -> Counts:
        passes = sum(draw() < rate for _ in range(number))
        return Counts(passes, number - passes)

    for play in range(_PLAYS):
        rate = (history.passes + _UNKNOWN_RATES[play]) / (history.graded + 1)
        new = taken(min(planned, limits.most_screened), rate)
        base = NO_TRIALS if history.graded else taken(1, rate)
        while (step := screen(history, base, new, limits)).state == "open":
            base, new = base + taken(step.old, rate), new + taken(step.new, rate)
        trials += base.total + max(new.total, planned)
    return trials / _PLAYS
