"""`summary.json`, field for field.

A summary holds no model output and no secret, and is enough to judge its run again or to serve
as a baseline. A figure that cannot be known is None. New fields need a default, so that stored
runs keep opening.
"""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from nofluke.model.case import Quarantine, SideEffects
from nofluke.model.metrics import CaseMetrics, MetricChange
from nofluke.model.policy import Policies
from nofluke.model.usage import ListPrices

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

BaselineSource = Literal[
    "project",  # the accepted counts and the default branch's history
    "run",  # `--baseline RUN`
    "against",  # the base commit
]

# The values of `against` under `[gate]` that are not a git ref.
AUTO, NO_BASE = "auto", "none"

# Why this commit was chosen as the base.
Choice = Literal[
    "given",
    "merge_target",
    "branch_point",
    "merge_queue",
    "uncommitted",
    "last_pass",
    "before_push",
    "parent",
]

DoubtKind = Literal[
    "dependencies",  # the change touches a dependency or lock file
    "checks",  # the change touches what a check or the judge loads
    "settings",  # a setting that applies to both versions differs from history's
    "todays_code",  # the base runs an installed or untracked copy of today's code
    "moved",  # the base's checkout lacks a submodule, an LFS file or an ignored file
    "recordings",  # the base does not reproduce what the default branch's job recorded
    "raises",  # the base gives no answer where the change does
]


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
    """The mean of the scores, which `scored` trials out of `of` have.

    `disagreement` is the share of outputs, among those judged several times, whose scores fell on
    both sides of the judge's threshold.
    """

    mean: float | None
    scored: int
    of: int
    disagreement: float | None = None


class Crash(Struct, frozen=True):
    """The first class of exception that failed a case, and how many planned trials it ended."""

    exception: str
    trials: int


ReplayState = Literal["unchanged", "changed", "unreplayable"]


class CaseReplay(Struct, frozen=True, omit_defaults=True):
    """What replay showed of one case. It has no `state` if it was to run live anyway."""

    state: ReplayState | None = None
    # Whether the base reproduced what the default branch's own job recorded for it, if anything.
    base_is_itself: bool | None = None
    # Set if the change is to blame for failing on replies that the base passes.
    base_on_same_replies: Counts | None = None
    kept_from: str | None = None  # the run of an earlier push, whose trials stand for today's

    @property
    def needs_no_base(self) -> bool:
        return bool(self.state == "unchanged" or self.kept_from or self.base_on_same_replies)


class ReplayReport(Struct, frozen=True):
    """`trials` are the change's that were wholly replayed."""

    unchanged: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    unreplayable: tuple[str, ...] = ()
    trials: int = 0


class Definition(Struct, frozen=True):
    """What a case asks. A test's hash covers its function's name, and its `content` does not."""

    hash: str | None
    content: str | None = None


class CaseResult(Struct, frozen=True, omit_defaults=True, gc=False):
    """One case in one run. The first three counts are of its planned trials.

    The fields that start with `base` are the base commit's. Some extra trials are taken in fresh
    pairs, one on each version: `pairs` counts those that tested this case, and `rounds` has a
    letter for each that tested the whole suite. `confirmation` includes both.
    """

    passes: int
    failures: int
    errors: int
    retries: int | None
    hash: str | None
    confirmation: Counts  # the change's extra trials
    outcomes: str  # a letter for each planned trial, in repeat order: P, F, E, or - if not taken
    group: str | None = None
    tags: tuple[str, ...] = ()
    must_pass: bool = False
    side_effects: SideEffects = False
    confirm: bool = True  # False if the case may take no extra trials
    quarantine: Quarantine | None = None  # kept after the entry has ended
    quarantined: bool = False  # the entry was in force
    source: str | None = None  # `path:line`, relative to the project
    score: Score | None = None
    base: Counts = field(default=NO_TRIALS, name="reference")
    base_confirmation: Counts = field(default=NO_TRIALS, name="reference_confirmation")
    pairs: Counts = NO_TRIALS
    base_pairs: Counts = field(default=NO_TRIALS, name="reference_pairs")
    rounds: str = ""
    base_rounds: str = field(default="", name="reference_rounds")
    raised: int = 0  # failures in which the target raised
    base_raised: int = field(default=0, name="reference_raised")
    crash: Crash | None = None
    best: Counts | None = None  # the best that the case has sustained on the default branch
    copies: bool = False  # its trials only repeat one answer
    replay: CaseReplay | None = None
    replayed: tuple[int, ...] = ()  # the planned repeats that got a recorded reply
    replayed_extra: Counts = NO_TRIALS  # the part of `confirmation` that did
    content: str | None = None  # see `Definition`

    @property
    def replay_state(self) -> ReplayState | None:
        return self.replay.state if self.replay else None

    @property
    def has_replays(self) -> bool:
        return bool(self.replayed or self.replayed_extra.total)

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
    """Why a run is not green: the rule that applied, what happened, and what to do next.

    `follows` marks a reason that is only a consequence of another, which a short report leaves out.
    """

    rule: Rule
    message: str
    cases: tuple[str, ...]
    advice: str | None = None
    follows: bool = False


# The flag of a run that is under way or was killed. Do not reword it: such a stored run is
# recognised by comparing its flags with this one.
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
    """A run's retries. `requests` counts first tries, which size a budget given as a share."""

    total: int | None = None
    budget: int | None = None
    by_class: dict[str, int] = {}
    crossed: bool = False
    requests: int | None = None


# Counted beside the kinds of `Gap`: the target's cost is unknown, and nothing else says why.
NO_COST = "no_cost"


class CostLacks(Struct, frozen=True):
    """What a cost leaves out: the models with no price, and how many `trials` have each gap."""

    unpriced: tuple[str, ...] = ()
    trials: dict[str, int] = {}


WHOLE = CostLacks()


class QuarantineUse(Struct, frozen=True):
    ids: tuple[str, ...] = ()
    count: int = 0
    share: float = 0.0


class Shard(Struct, frozen=True):
    index: int
    count: int


class Asked(Struct, frozen=True):
    """How a run was asked for. A summary keeps this under `config.run`."""

    file: str | None = None  # the suite's file
    set: dict[str, Any] = {}
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    baseline: str | None = None
    baseline_run: str | None = None  # the id of the run that `baseline` named at the start
    pool: bool | None = None
    selection: str | None = None  # a digest of the case ids that the filters left
    filtered: bool = False
    # True where asking for a trial of one case runs every case, as with `exec`.
    all_cases_at_once: bool = field(default=False, name="whole_goes")
    shards: tuple[str, ...] = ()  # the runs that a merge joined
    retries_before_resume: int = 0  # these do not count, since a resume renews the retry budget
    judge: str | None = None  # a digest of the suite's judge
    regraded: str | None = None  # the run whose outputs this one graded again


class Doubt(Struct, frozen=True, omit_defaults=True):
    """A reason why the comparison with the base is unfair, so a failure there excuses nothing."""

    kind: DoubtKind
    detail: str = ""  # the file or the setting
    cases: tuple[str, ...] = ()  # empty if the doubt is about every case


class BaseCommit(Struct, frozen=True, omit_defaults=True):
    """What a run knows about its base commit. The commit's id is the summary's `against`."""

    choice: Choice | None = None
    absent: str | None = None  # why there is no base, if `against` is None
    awaits_commit: bool = False  # committing the suite would give the next change a base
    merged: bool = False  # the default branch contains the base
    doubts: tuple[Doubt, ...] = ()
    lacking: tuple[str, ...] = ()  # cases that the base cannot run
    unchanged: tuple[str, ...] = ()  # cases for which both versions send the very same request
    added: tuple[str, ...] = ()  # cases that the base's own suite does not have
    redefined: tuple[str, ...] = ()  # cases that the base's own suite defines differently
    removed: tuple[str, ...] = ()  # cases that only the base's own suite has
    accepted: tuple[str, ...] = ()  # cases whose drop the change accepts
    accepted_metrics: tuple[str, ...] = ()  # cases whose metrics alone it accepts
    loosened: tuple[str, ...] = ()  # the keys of `[gate]` that the change makes more lenient


class Regression(Struct, frozen=True, omit_defaults=True):
    """A case whose pass rate fell. The counts are of graded trials, extra ones included."""

    case: str
    baseline_rate: float
    rate: float
    baseline_passes: int = 0
    baseline_trials: int = 0
    passes: int = 0
    trials: int = 0
    since: str | None = None  # the commit at which an earlier run first reported it

    @property
    def counts(self) -> Counts:
        return Counts(self.passes, self.trials - self.passes)

    @property
    def baseline_counts(self) -> Counts:
        return Counts(self.baseline_passes, self.baseline_trials - self.baseline_passes)


class BaselineReport(Struct, frozen=True, omit_defaults=True):
    """What a run was judged against, and how large a drop it could have detected.

    `detectable_rate` is the rate to which a typical case must fall to be caught four times in
    five. `detectable_drop` is how much the whole suite must lose for the same.
    """

    message: str
    source: BaselineSource = "project"
    runs: int = 0
    acceptances: tuple[str, ...] = ()  # the accepted drops that were in force, as run ids
    tested_trials: int | None = None  # how many trials the run had when it was judged
    suite_regressed: bool = False
    suite_fell_on_both: bool = False  # the suite fell on the base commit too
    detectable_rate: float | None = None
    detectable_drop: float | None = None
    blind: tuple[str, ...] = ()  # cases with too little history to show any regression
    unconfirmed: tuple[str, ...] = ()  # cases that looked worse, but could get no extra trials
    deleted: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()
    brief: str | None = None  # the part of `message` that even a short report must show
    accepted_skips: tuple[str, ...] = ()  # the accepted skips that were in force, as run ids
    suite_stays_down: bool = False  # an earlier run showed its fall, and this one did not test it


class RateBefore(Struct, frozen=True):
    """The pass rate of so many of the run's cases on the base commit, or else in the baseline."""

    rate: float
    cases: int


class EarlierAttempt(Struct, frozen=True):
    """An earlier run of the same git tree and fingerprints."""

    run_id: str
    attempt: int | None
    verdict: str
    pass_rate: float | None


class Summary(Struct, frozen=True, kw_only=True):
    """One run.

    Whatever took the trials writes `flags` and `notes`. Flags are reasons that the counts cannot
    show, such as a spent quota, and every verdict on the run includes them. Notes are only remarks.
    The gate writes `verdict`, `reasons`, `warnings` and the findings that follow them.
    """

    format: int = FORMAT
    run_id: str
    suite: str
    label: str | None = None
    origin: Origin = "run"
    started_at: datetime
    commit: str | None = None
    tree: str | None = None  # the git tree that was checked out
    dirty: bool | None = None
    edits: str | None = None  # a digest of the uncommitted changes to the commit's files
    branch: str | None = None
    default_branch: str | None = None
    ci: Ci | None = None
    suite_dir: str | None = None  # relative to the git work tree, or else the working folder
    partial: bool = False  # only some of the suite's cases were run
    shard: Shard | None = None
    against: str | None = None  # the base commit's id
    base: BaseCommit | None = field(default=None, name="witness")
    fingerprint: Fingerprint = Fingerprint()
    code_files: dict[str, str] | None = None  # a digest of each file in the code fingerprint
    config: dict[str, Any] = {}

    verdict: Verdict = "untrusted"
    reasons: tuple[Reason, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    flags: tuple[Reason, ...] = ()
    baseline: BaselineReport | None = None
    regressions: tuple[Regression, ...] = ()
    unsettled: tuple[str, ...] = ()  # cases that were neither cleared nor shown to have fallen
    outside_changes: tuple[str, ...] = ()  # cases that fell on the base too, and are excused
    fails_on_both: tuple[str, ...] = ()  # the other cases that fail or fell on the base commit too
    excuses: tuple[str, ...] = ()  # the warnings that let a failure, or a move past a limit, pass
    recovered: tuple[str, ...] = ()  # cases that were red, and have shown that they are fixed
    improved: tuple[str, ...] = ()  # cases that clearly rose
    rate_before: RateBefore | None = None
    attempts: tuple[EarlierAttempt, ...] = ()

    pass_rate: Rate = Rate()
    pass_hat_k: dict[str, float] = {}
    pass_at_k: dict[str, float] = {}
    groups: dict[str, Rate] = {}
    flaky: tuple[str, ...] = ()
    trials: int = 0  # those that were live, in whole or in part
    replay: ReplayReport | None = None
    errors_by_class: dict[str, int] = {}
    retries: Retries = Retries()
    quarantine: QuarantineUse = QuarantineUse()
    score: Score | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None  # all that the run spent, the judge included
    judge_cost_usd: float | None = None
    user_cost_usd: float | None = None  # the simulated user's part
    list_priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()
    cost_gaps: dict[str, int] = {}  # how many trials have a cost that is not whole, by reason
    # Under a limit on cost: the list price of each model that the target used.
    list_prices: ListPrices = {}
    requests: int | None = None  # the model requests really sent, retries aside
    metrics: dict[str, MetricChange] = {}
    case_metrics: CaseMetrics | None = None  # None in a run stored before there were metrics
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
        """The cases that are not in quarantine."""
        return {name: case for name, case in self.cases.items() if not case.quarantined}

    @property
    def cost_lacks(self) -> CostLacks:
        return CostLacks(self.unpriced, self.cost_gaps)

    @property
    def suite_regressed(self) -> bool:
        return self.baseline is not None and self.baseline.suite_regressed

    @property
    def suite_fell(self) -> bool:
        """Whether the suite as a whole fell, by anyone's doing."""
        return self.suite_regressed or bool(self.baseline and self.baseline.suite_fell_on_both)

    def cases_under(self, rule: Rule) -> frozenset[str]:
        """The cases that the verdict's reasons list under `rule`."""
        return frozenset(name for r in self.reasons if r.rule == rule for name in r.cases)
