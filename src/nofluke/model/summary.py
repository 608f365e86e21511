"""`summary.json`, field for field.

A summary holds no model output and no secret, and is enough to judge its run again or to serve
as a baseline. A figure that cannot be known is None. New fields need a default, so that stored
runs keep opening.
"""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from nofluke.model.asked import Asked
from nofluke.model.base_commit import BaseCommit
from nofluke.model.case import Quarantine, SideEffects
from nofluke.model.findings import BaselineReport, EarlierAttempt, Regression
from nofluke.model.metrics import CaseMetrics, MetricChange
from nofluke.model.policy import Policies

FORMAT = 1

Verdict = Literal["pass", "fail", "untrusted"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "untrusted": 3}

Rule = Literal[
    "min_pass_rate",
    "must_pass",
    "regression",
    "empty_suite",
    "no_baseline",
    "retry_budget",
    "incomplete",
    "quarantine_cap",
    "coverage",
    "impure",
    "limit",
]
FAILING_RULES: frozenset[Rule] = frozenset({"min_pass_rate", "must_pass", "regression", "limit"})

Origin = Literal["run", "import", "pytest", "exec", "oracle", "measure"]

PASS, FAIL, ERROR, MISSING = "P", "F", "E", "-"


class Counts(Struct, frozen=True, gc=False):
    passes: int = 0
    failures: int = 0
    errors: int = 0

    @property
    def graded(self) -> int:
        return self.passes + self.failures

    @property
    def total(self) -> int:
        return self.passes + self.failures + self.errors

    @property
    def rate(self) -> float | None:
        return self.passes / self.graded if self.graded else None

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passes + other.passes, self.failures + other.failures, self.errors + other.errors
        )


NO_TRIALS = Counts()


class Score(Struct, frozen=True, omit_defaults=True):
    """`scored` of `of` trials have a score.

    `disagreement` is the share of outputs judged several times whose scores fell on both sides
    of the judge's threshold.
    """

    mean: float | None
    scored: int
    of: int
    disagreement: float | None = None


class Crash(Struct, frozen=True):
    """The first class of exception that failed a case, and how many planned trials it ended."""

    exception: str
    trials: int


class CaseResult(Struct, frozen=True, omit_defaults=True, gc=False):
    """One case in one run.

    `outcomes` has a letter for each planned trial, in repeat order: P, F, E, or - for one that
    was not taken. `quarantine` stays after its entry ends; `quarantined` says if it was in force.
    `confirm` is False where the case may not be sampled beyond the plan. `source` is
    `path:line`, relative to the project. With `copies`, its trials repeat one answer.

    The `base` fields are the base commit's. Of the trials beyond the plan, `pairs` were fresh
    pairs for this case, and `rounds` has the letters of those for the suite. `raised` counts the
    failures in which the target raised. `best` is the best that the case has sustained.
    """

    passes: int
    failures: int
    errors: int
    retries: int | None
    hash: str | None
    confirmation: Counts
    outcomes: str
    group: str | None = None
    tags: tuple[str, ...] = ()
    must_pass: bool = False
    side_effects: SideEffects = False
    confirm: bool = True
    quarantine: Quarantine | None = None
    quarantined: bool = False
    source: str | None = None
    score: Score | None = None
    base: Counts = field(default=NO_TRIALS, name="reference")
    base_confirmation: Counts = field(default=NO_TRIALS, name="reference_confirmation")
    pairs: Counts = NO_TRIALS
    base_pairs: Counts = field(default=NO_TRIALS, name="reference_pairs")
    rounds: str = ""
    base_rounds: str = field(default="", name="reference_rounds")
    raised: int = 0
    base_raised: int = field(default=0, name="reference_raised")
    crash: Crash | None = None
    best: Counts | None = None
    copies: bool = False

    @property
    def counts(self) -> Counts:
        """The planned trials that were taken."""
        return Counts(self.passes, self.failures, self.errors)

    @property
    def planned(self) -> int:
        return len(self.outcomes)

    @property
    def missing(self) -> int:
        return self.planned - self.passes - self.failures - self.errors


def planned_case(repeats: int, *, hash: str | None = None, **definition: Any) -> CaseResult:
    """A case before its first trial."""
    return CaseResult(0, 0, 0, 0, hash, NO_TRIALS, MISSING * repeats, **definition)


class Reason(Struct, frozen=True, omit_defaults=True):
    """A rule that applied. `advice` says what to do next.

    One that `follows` is only a consequence of another, so a short report leaves it out.
    """

    rule: Rule
    message: str
    cases: tuple[str, ...]
    advice: str | None = None
    follows: bool = False


# The flag of a run that is under way or was killed. Stored runs are known by these very words.
UNFINISHED = Reason("incomplete", "The run has not finished.", ())


class Ci(Struct, frozen=True):
    run_id: str | None = None
    attempt: int | None = None
    pull_request: int | None = None
    base_branch: str | None = None


class Fingerprint(Struct, frozen=True):
    code: str | None = None
    settings: str | None = None
    cases: str | None = None


class Rate(Struct, frozen=True):
    mean: float | None = 0.0
    sd: float | None = None
    low: float | None = None
    high: float | None = None
    level: float = 0.95


class Retries(Struct, frozen=True):
    """`requests` counts first tries, from which a budget that is a share is worked out."""

    total: int | None = None
    budget: int | None = None
    by_class: dict[str, int] = {}
    crossed: bool = False
    requests: int | None = None


class QuarantineUse(Struct, frozen=True):
    ids: tuple[str, ...] = ()
    count: int = 0
    share: float = 0.0


class Shard(Struct, frozen=True):
    index: int
    count: int


class Summary(Struct, frozen=True, kw_only=True):
    """One run.

    `suite_dir` is relative to the project: the git work tree, or else the working folder.
    `tree` is the git tree that was checked out. `against` is the base commit, and
    `outside_changes` are the cases that fell there too. `recovered` ones were red, and are not.
    `code_files` has a digest of each file behind the code fingerprint.
    `flags` are reasons that only the maker of the trials can see, such as a spent quota; every
    verdict on the run includes them. `notes` are that maker's remarks, and `warnings` the gate's.
    `cost_usd` is all that the run spent, `judge_cost_usd` included. `case_metrics` is None in a
    run from before there were any.
    """

    format: int = FORMAT
    run_id: str
    suite: str
    label: str | None = None
    origin: Origin = "run"
    started_at: datetime
    commit: str | None = None
    tree: str | None = None
    dirty: bool | None = None
    branch: str | None = None
    default_branch: str | None = None
    ci: Ci | None = None
    suite_dir: str | None = None
    partial: bool = False
    shard: Shard | None = None
    against: str | None = None
    base: BaseCommit | None = field(default=None, name="witness")
    fingerprint: Fingerprint = Fingerprint()
    code_files: dict[str, str] | None = None
    config: dict[str, Any] = {}

    verdict: Verdict = "untrusted"
    reasons: tuple[Reason, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    flags: tuple[Reason, ...] = ()
    baseline: BaselineReport | None = None
    regressions: tuple[Regression, ...] = ()
    unsettled: tuple[str, ...] = ()
    outside_changes: tuple[str, ...] = ()
    recovered: tuple[str, ...] = ()
    attempts: tuple[EarlierAttempt, ...] = ()

    pass_rate: Rate = Rate()
    pass_hat_k: dict[str, float] = {}
    pass_at_k: dict[str, float] = {}
    groups: dict[str, Rate] = {}
    flaky: tuple[str, ...] = ()
    trials: int = 0
    errors_by_class: dict[str, int] = {}
    retries: Retries = Retries()
    quarantine: QuarantineUse = QuarantineUse()
    score: Score | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    judge_cost_usd: float | None = None
    list_priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()
    metrics: dict[str, MetricChange] = {}
    case_metrics: CaseMetrics | None = None
    cases: dict[str, CaseResult] = {}

    @property
    def policies(self) -> Policies:
        return msgspec.convert(self.config, Policies)

    @property
    def asked(self) -> Asked:
        return msgspec.convert(self.config.get("run") or {}, Asked)

    def with_asked(self, **changes: Any) -> "Summary":
        asked = msgspec.to_builtins(msgspec.structs.replace(self.asked, **changes))
        return msgspec.structs.replace(self, config=self.config | {"run": asked})

    @property
    def active(self) -> dict[str, CaseResult]:
        return {name: case for name, case in self.cases.items() if not case.quarantined}
