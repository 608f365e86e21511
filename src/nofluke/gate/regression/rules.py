"""The reasons that the tests for regressions give against a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from nofluke.gate.baseline.eligible import on_default_branch
from nofluke.gate.counts import base_trials, counts_of, every_trial
from nofluke.gate.reasons import (
    MOST_DESCRIBED,
    Names,
    Symptom,
    accept_step,
    cut_short,
    recheck_command,
    step_if_intended,
)
from nofluke.gate.regression.findings import Findings
from nofluke.gate.table import OPEN, REGRESSIONS
from nofluke.model.criteria import Hold
from nofluke.model.summary import NO_TRIALS, Counts, Doubt, Reason, Regression, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.rates import side_means

# Each case's counts before and now.
_Sides = Mapping[str, tuple[Counts, Counts]]

_DOUBTS = {
    "dependencies": "this change touches {}, and both versions run with today's dependencies",
    "checks": "this change touches {}, which grades both versions",
    "settings": "{} differs from before, and applies to both versions",
    "todays_code": "the base runs today's {}, which git does not hold (base_setup can build it)",
    "moved": "the base's checkout lacks {}",
    "recordings": "the base no longer does what the default branch's job recorded for it",
    "raises": "the base raises or errors where this version answers (base_setup can build what it "
    "lacks)",
}


def regression_reasons(found: Findings) -> Iterator[Reason]:
    # Reports show the first reason's next step, and the suite's step covers its cases too.
    yield from _suite_fell(found)
    yield from _cases_fell(found)
    if not found.in_state("regressed") and not found.stored.in_state(*REGRESSIONS):
        yield from _base_is_broken(found)
    yield from _not_judged(found)
    yield from _not_decided(found)


def _cases_fell(found: Findings) -> Iterator[Reason]:
    falls, cases = found.falls("regressed", "fell_by_history"), found.run.cases
    on_replies = [f for f in falls if (r := cases[f.case].replay) and r.base_on_same_replies]
    replayed = set(_names(on_replies))
    if fresh := [fall for fall in falls if fall.case not in replayed]:
        message = f"{described(fresh, with_earlier_counts=True)}."
        if commits := sorted({fall.since[:8] for fall in fresh if fall.since}):
            message += f" First seen at commit {listed(commits)}."
        yield Reason("regression", message, _names(fresh), _advice(found, _names(fresh)))
    if names := _names(on_replies):
        yield Reason(
            "regression",
            f"{described(on_replies)} on the very same replies of the model, so the cause is in "
            "this change's code, and is no fluke.",
            names,
            f"`nofluke show` has both outputs. Fix the code. If it is meant, {accept_step(names)}.",
        )
    if again := found.falls("fell_again"):
        yield _fell_again(described(again), _names(again))
    for place, names in _grouped(found.in_state("held"), lambda n: _place(found.criteria.holds[n])):
        is_passing = all(every_trial(cases[name]).rate == 1 for name in names)
        more = "Every trial passed here, but it takes more: run again, or raise --repeats."
        yield Reason(
            "regression",
            f"{listed(names, MOST_DESCRIBED)} regressed {place}, and the trials since do not "
            "show a recovery.",
            names,
            more if is_passing and found.run.origin != "import" else _advice(found, names),
        )


def _place(hold: Hold) -> str:
    if hold.by_attempt:
        return "in an earlier attempt"
    return "on the default branch" if hold.asked else "earlier on this branch"


def _suite_fell(found: Findings) -> Iterator[Reason]:
    base, stored = found.base, found.stored
    if found.suite_fell_by_history:
        sides = {name: (stored.baselines[name], case.counts) for name, case in stored.cases.items()}
        yield _fall_of_many(found, sides, earlier=not stored.suite_fell())
    elif found.suite == "regressed":
        sides = {
            name: (counts_of(case.base_rounds), counts_of(case.rounds))
            if case.rounds
            else (base_trials(case) + base.history.get(name, NO_TRIALS), every_trial(case))
            for name, case in base.paired_cases().items()
        }
        yield _fall_of_many(found, sides, earlier=base.suite_state() == "held")
    elif found.suite == "fell_by_history":
        yield _fall_of_many(found, base.against_expected(), earlier=False)
    elif found.suite == "fell_again":
        yield _fell_again(fall_of_the_suite(found), ())
    elif found.suite == "unexplained":
        yield unexplained(found.run, fall_of_the_suite(found), ())


def _fall_of_many(found: Findings, sides: _Sides, *, earlier: bool) -> Reason:
    """`earlier` says that it was an earlier run that showed the fall."""
    rates = _rates(sides)
    before, now = side_means(rates.values())
    moves = {name: after - usual for name, (usual, after) in rates.items() if after < usual}
    is_rerun = earlier and any(attempt.suite_regressed for attempt in found.criteria.pooled)
    new_push = "If the cause has gone, push a change: re-runs are judged together. " * is_rerun
    return Reason(
        "regression",
        "The suite fell in an earlier run, and the trials since do not show a recovery: "
        f"{percent(now)} now, against a baseline of {percent(before)}."
        if earlier
        else f"The suite fell from {percent(before)} to {percent(now)} on the "
        f"{counted(len(rates), 'case')} with a baseline, which is more than chance explains.",
        tuple(sorted(moves, key=lambda name: moves[name])),
        new_push + _advice(found, ()),
    )


def _fell_again(fall: str, names: Names) -> Reason:
    return Reason(
        "regression",
        f"{fall}, in a second run of this branch. The base commit fails too, so the cause is an "
        "earlier commit, the provider, the data or a slow slide.",
        names,
        f"Find the cause and fix it. To live with it, {accept_step(names)}.",
    )


def unexplained(run: Summary, fall: str, names: Names) -> Reason:
    """The reason for a fall on both versions that no evidence excuses."""
    if on_default_branch(run):
        step = "Find the cause and fix it: other branches now take this fall as known."
    else:
        default = run.default_branch or "the default branch"
        step = f"Re-run the job of {default}: if it shows the same, this change is excused."
    return Reason(
        "no_baseline",
        f"{fall}. The base commit is no better, but that is no excuse: both run with this "
        "change's variables, generated files and services, and no recording shows that the base "
        "is unaffected.",
        names,
        f"{step} If the new level is right, {accept_step(names)}.",
    )


def _base_is_broken(found: Findings) -> Iterator[Reason]:
    commit, failing = (found.run.against or "")[:8], found.base_passed_nothing
    edited = set(found.in_state("redefined") if found.criteria.policies.bar != 0 else ())
    if failing and edited.issuperset(failing):
        return  # The edit explains it, and has a reason of its own.
    if failing:
        yield Symptom(
            "no_baseline",
            f"The base, commit {commit}, passed no trial, so it cannot show whether this "
            "change broke anything.",
            failing,
            "Check the provider, and that that commit works. If it needs files that git does not "
            "hold, build them with base_setup under [gate].",
            of=("no_answer",),
        )
    elif most_fell := found.base.most_fell:
        accept = accept_step(with_reason=bool(found.criteria.expected))
        yield Reason(
            "no_baseline",
            f"{len(most_fell):,} of {counted(len(found.run.active), 'case')} fail on the "
            f"base, commit {commit}, as well, so too little works to judge this change.",
            most_fell,
            "Check the provider, the keys, what this change sets for both versions, and the "
            f"default branch. If these rates are right, {accept}.",
        )


def _not_judged(found: Findings) -> Iterator[Reason]:
    """The cases that can be neither blamed nor excused."""
    criteria, roles = found.criteria, found.roles
    on_both = () if found.base.most_fell else found.falls("unexplained")
    released = criteria.quarantined
    if falls := [fall for fall in on_both if fall.case not in released]:
        yield unexplained(found.run, described(falls), _names(falls))
    if falls := [fall for fall in on_both if fall.case in released]:
        yield Reason(
            "no_baseline",
            f"{described(falls)} while in quarantine, which has now ended.",
            _names(falls),
            f"Fix it, or keep it in quarantine. {_or_accept(found, _names(falls))}",
        )
    if criteria.policies.bar == 0:  # `min_pass_rate = 0` switches `no_baseline` off
        return
    if names := found.in_state("redefined"):
        files = {roles.doubts[name].detail for name in roles.regraded & {*names}}
        edit = f"an edit to {listed(sorted(files))}, which grades both" if files else "being edited"
        yield Reason(
            "no_baseline",
            f"{fail(found, names, 'on both versions')} since {edit}, so the edit may be the "
            "mistake.",
            names,
            f"Check the input and the expected answer. {_or_accept(found, names)}",
        )

    def cause_of(name: str) -> str:
        if criteria.is_merged and name in criteria.outside:
            return "that was red in this branch's last run, and has not been accepted"
        return f"this change could still be the cause: {doubt_about(found, name)}"

    for cause, names in _grouped(found.in_state("unjudged"), cause_of):
        yield Reason(
            "no_baseline",
            f"{fail(found, names)}, but {cause}. Earlier runs are not enough to judge by instead.",
            names,
            f"Check what the cause is. {_or_accept(found, names)}",
        )


def _not_decided(found: Findings) -> Iterator[Reason]:
    stored = found.stored
    if masked := found.in_state("masked"):
        yield _errors_could_hide(f"a regression in {counted(len(masked), 'case')}", masked)
    errored = tuple(name for name, case in stored.cases.items() if case.errors)
    if errored and stored.errors_hide_a_fall() and not stored.suite_is_worse():
        yield _errors_could_hide("a fall of the suite", errored)
    if (undecided := found.waiting(*OPEN)) or found.wants_rounds:
        what = listed(undecided, MOST_DESCRIBED) if undecided else "the suite as a whole"
        yield cut_short(f"{what} fell", undecided or found.unsettled)


def _errors_could_hide(what: str, names: Names) -> Reason:
    return Symptom(
        "incomplete",
        f"Errors could hide {what}: if they are failures, that is more than chance explains.",
        names,
        "The trials that would fail may be the ones that error. Fix the errors' cause.",
        of=("stop", "gaps", "breakdown"),
    )


# Parts of sentences


def described(falls: Sequence[Regression], *, with_earlier_counts: bool = False) -> str:
    def one(fall: Regression) -> str:
        earlier = f" ({fall.baseline_passes:,} of {fall.baseline_trials:,})" * with_earlier_counts
        return (
            f"{fall.case} fell from {percent(fall.baseline_rate)}{earlier} to "
            f"{percent(fall.rate)} ({fall.passes:,} of {fall.trials:,})"
        )

    return listed(list(map(one, falls)), MOST_DESCRIBED)


def fall_of_the_suite(found: Findings) -> str:
    before, now = side_means(_rates(found.base.against_expected()).values())
    return f"The suite as a whole fell from {percent(before)} to {percent(now)}"


def fail(found: Findings, names: Names, where: str = "on the base commit too") -> str:
    failing = f"{listed(names, MOST_DESCRIBED)} {'fail' if names[1:] else 'fails'}"
    return f"{failing} {where}" if set(found.roles.compared).issuperset(names) else failing


def doubt_about(found: Findings, name: str) -> str:
    doubt = found.roles.doubts.get(name, Doubt("raises"))
    return _DOUBTS[doubt.kind].format(doubt.detail or "something")


def _advice(found: Findings, names: Names) -> str:
    """What to do about a fall of these cases, or of the suite if there are none."""
    recheck = names and recheck_command(found.run, found.criteria, names)
    check = f", and check the fix with {recheck}" if recheck else ""
    step = step_if_intended(names, found.criteria)
    return f"Fix {'them' if names[1:] else 'it'}{check}. If the drop is intended, {step}."


def _or_accept(found: Findings, names: Names) -> str:
    """Lowering what is expected takes a reason."""
    is_lower = not found.criteria.expected.keys().isdisjoint(names)
    return f"If the new rate is right, {accept_step(names, with_reason=is_lower)}."


def _names(falls: Sequence[Regression]) -> Names:
    return tuple(fall.case for fall in falls)


def _rates(sides: _Sides) -> dict[str, tuple[float, float]]:
    graded = ((name, usual.rate, now.rate) for name, (usual, now) in sides.items())
    return {
        name: (usual, now) for name, usual, now in graded if usual is not None and now is not None
    }


def _grouped(names: Names, words_for: Callable[[str], str]) -> list[tuple[str, Names]]:
    groups = groupby(sorted(names, key=words_for), words_for)
    return [(words, tuple(group)) for words, group in groups]
