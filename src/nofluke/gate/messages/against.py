"""What the base commit showed, and what it could not speak to."""

from nofluke.gate.against import causes
from nofluke.gate.against.roles import Roles
from nofluke.gate.messages.commands import accept_command
from nofluke.gate.messages.wording import Words, aside, sentence, words
from nofluke.model.base_commit import BaseCommit, Choice, Doubt
from nofluke.model.findings import Regression
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed, percent

_CHOICES: dict[Choice | None, str] = {
    "merge_target": ", which this change would be merged onto",
    "branch_point": ", where this branch started",
    "merge_queue": ", the merge queue's base",
    "uncommitted": ", without your uncommitted changes",
    "last_pass": ", the last that passed on this branch",
    "before_push": ", the branch before this push",
    "parent": ", the one before this",
}
_DOUBTS = {
    "dependencies": "this change touches {}, and both versions run with today's dependencies",
    "checks": "this change touches {}, which grades both versions",
    "settings": "{} differs from before, and applies to both versions",
    "todays_code": "the base runs today's {}, which git does not hold (base_setup can build it)",
    "moved": "the base's checkout lacks {}",
    "raises": "the base raises or errors where this version answers (base_setup can build what it "
    "lacks)",
}
_SHARED_STATE = (
    "If both versions share a deployed service, an index or a cache, this change could still be "
    'the cause: set against = "none" for such a suite.'
)
_IN_A_MESSAGE = 3


def base_named(run: Summary) -> str:
    choice = (run.base or BaseCommit()).choice
    return f"commit {(run.against or '')[:8]}{_CHOICES.get(choice, '')}"


def what_the_base_tested(run: Summary, roles: Roles) -> tuple[str, str]:
    """In full and in brief."""
    policies, power, limits = roles.criteria.policies, [], []
    if policies.deterministic:
        power.append("Any case that passes there and fails now is a regression.")
    elif roles.paired:
        gate = policies.gate
        power.append(
            f"A case that loses {gate.catch_drop * 100:g} points is caught about "
            f"{percent(gate.catch_chance)} of the time."
        )
    if roles.unchanged:
        limits.append(
            f"The base was not run for {counted(len(roles.unchanged), 'case')} whose request is "
            "the same on both versions."
        )
    if alone := len(set(roles.stored).difference(roles.witnessed)):
        limits.append(f"Earlier runs stood in for the base in {counted(alone, 'case')}.")
    base = f"Judged against {base_named(run)}."
    return " ".join([base, *power, *limits]), " ".join([base, *limits])


def _or_accept(names: tuple[str, ...]) -> str:
    command = accept_command(names, with_reason=False)
    return f"If the new rate is right, run {command} and commit the file."


def _because(doubt: Doubt) -> str:
    return _DOUBTS[doubt.kind].format(doubt.detail or "something")


def _falls(falls: tuple[Regression, ...]) -> str:
    each = [
        f"{fall.case} fell from {percent(fall.baseline_rate)} to {percent(fall.rate)} "
        f"({fall.passes:,} of {fall.trials:,})"
        for fall in falls
    ]
    return listed(each, _IN_A_MESSAGE)


def _fail(names: tuple[str, ...]) -> str:
    return f"{listed(names, _IN_A_MESSAGE)} {'fail' if names[1:] else 'fails'}"


@words.register
def _base_passed_nothing(cause: causes.BasePassedNothing) -> Words:
    return Words(
        f"The base, commit {cause.commit[:8]}, passed no trial, so it cannot show whether this "
        "change broke anything.",
        "Check that that commit works. If it needs files that git does not hold, build them with "
        "base_setup under [gate].",
    )


@words.register
def _most_fell_on_both(cause: causes.MostFellOnBoth) -> Words:
    return Words(
        f"{len(cause.cases):,} of {counted(cause.of, 'case')} fell on the base, commit "
        f"{cause.commit[:8]}, as well. That is not this change's doing, but too little works to "
        "judge it.",
        "Check the provider, the keys and the default branch, then run this again.",
    )


@words.register
def _no_fair_witness(cause: causes.NoFairWitness) -> Words:
    return Words(
        f"{_fail(cause.cases)} on the base commit too, but this change could still be the cause: "
        f"{_because(cause.doubt)}. There is too little history to judge by instead.",
        f"Check that this change is not the cause. {_or_accept(cause.cases)}",
    )


@words.register
def _fails_as_redefined(cause: causes.FailsAsRedefined) -> Words:
    return Words(
        f"{_fail(cause.cases)} on both versions since being edited or renamed, so the edit may be "
        "the mistake.",
        f"Check the input and the expected answer. {_or_accept(cause.cases)}",
    )


@words.register
def _fell_on_both_again(cause: causes.FellOnBothAgain) -> Words:
    return Words(
        f"{_falls(cause.falls)}, in a second run of this branch. The base commit fails too, so the "
        "cause is the provider, the data or a slow slide, and not this commit.",
        f"Find the cause and fix it. To live with it, run {accept_command(cause.cases)} and commit "
        "the file.",
    )


@words.register
def _budget_cut_short(cause: causes.BudgetCutShort) -> Words:
    what = "the suite as a whole" if cause.whole_suite else listed(cause.cases, _IN_A_MESSAGE)
    return Words(
        f"The run stopped before {what} could be decided.",
        "Fix any errors, or raise what stopped it: confirm_budget under [gate] (unset, it is "
        "sized to fit), --max-trials or --max-cost.",
    )


@sentence.register
def _fell_on_both(caution: causes.FellOnBoth) -> str:
    later = " The next run that shows it will be red." if caution.blocks_next else ""
    return (
        f"Not this change's doing: {_falls(caution.falls)}, and fails on the base commit "
        f"{caution.commit[:8]} too.{later}"
    )


@sentence.register
def _fails_on_both(caution: causes.FailsOnBoth) -> str:
    if caution.are_new:
        return (
            f"New, and failing on both versions: {listed(caution.cases)}. Check the expected "
            "answer."
        )
    return f"Not this change's doing: {_fail(caution.cases)} on the base commit too."


@aside.register
def _unless_shared(caution: causes.FellOnBoth | causes.FailsOnBoth) -> str:
    return _SHARED_STATE


@sentence.register
def _base_in_doubt(caution: causes.BaseInDoubt) -> str:
    return (
        f"Cases that fail on the base commit too were judged by earlier runs instead, since "
        f"{_because(caution.doubt)}."
    )


@sentence.register
def _gate_loosened(caution: causes.GateLoosened) -> str:
    return f"This change loosens the [gate] that judged it: {listed(caution.changes, 10)}."


@sentence.register
def _no_base(caution: causes.NoBase) -> str:
    return f"There is no base commit to run: {caution.why.rstrip('.')}."
