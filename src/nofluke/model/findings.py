"""What judging a run against its baseline found."""

from typing import Literal

from msgspec import Struct

# The accepted counts and default-branch history; `--baseline RUN`; `--against GIT_REF`.
BaselineSource = Literal["project", "run", "against"]


class Regression(Struct, frozen=True, omit_defaults=True):
    """The counts are graded trials, confirmation included.

    `since` is the commit at which the case was first named, where that was in an earlier run.
    """

    case: str
    baseline_rate: float
    rate: float
    baseline_passes: int = 0
    baseline_trials: int = 0
    passes: int = 0
    trials: int = 0
    since: str | None = None


class BaselineReport(Struct, frozen=True, omit_defaults=True):
    """`message` says what the run was judged against, and what drop it could have detected.

    `brief` is the part of it that a short report cannot do without.
    `acceptances` are the accepted drops that were in force. `tested_trials` is how many trials
    the run had when it was tested. `detectable_rate` is the rate to which a typical case, and
    `detectable_drop` the amount by which the suite, must fall to be caught four times in five.
    `blind` cases could not be named at any rate. `unconfirmed` ones looked worse, but could not
    be sampled further.
    """

    message: str
    source: BaselineSource = "project"
    runs: int = 0
    acceptances: tuple[str, ...] = ()
    tested_trials: int | None = None
    suite_regressed: bool = False
    detectable_rate: float | None = None
    detectable_drop: float | None = None
    blind: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()
    brief: str | None = None


class EarlierAttempt(Struct, frozen=True):
    """An earlier run of the same git tree and fingerprints."""

    run_id: str
    attempt: int | None
    verdict: str
    pass_rate: float | None
