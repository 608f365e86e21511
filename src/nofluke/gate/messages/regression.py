"""Cases and suites that did worse than their baseline."""

from nofluke.gate import causes
from nofluke.gate.messages.commands import accept_command, recheck_command
from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.model.findings import Regression
from nofluke.model.words import counted, listed, percent

_IN_A_MESSAGE = 3
_WHERE: dict[causes.Where, str] = {
    "attempt": "in an earlier attempt",
    "branch": "earlier on this branch",
    "default": "on the default branch",
}


@words.register
def _cases_fell(cause: causes.CasesFell) -> Words:
    message = f"{listed([_fall(found) for found in cause.falls], _IN_A_MESSAGE)}."
    commits = sorted({found.since[:8] for found in cause.falls if found.since})
    message += f" First seen at commit {listed(commits)}." if commits else ""
    return Words(message, _advice(cause.way_out, cause.cases, cause.recheck))


def _fall(found: Regression) -> str:
    return (
        f"{found.case} fell from {percent(found.baseline_rate)} "
        f"({found.baseline_passes:,} of {found.baseline_trials:,}) to {percent(found.rate)} "
        f"({found.passes:,} of {found.trials:,})"
    )


@words.register
def _not_recovered(cause: causes.NotRecovered) -> Words:
    return Words(
        f"{listed(cause.cases, _IN_A_MESSAGE)} regressed {_WHERE[cause.where]}, and the trials "
        "since do not show a recovery.",
        _advice(cause.way_out, cause.cases, cause.recheck),
    )


@words.register
def _suite_fell(cause: causes.SuiteFell) -> Words:
    before, now = percent(cause.before), percent(cause.now)
    return Words(
        "The suite fell in an earlier run, and the trials since do not show a recovery: "
        f"{now} now, against a baseline of {before}."
        if cause.earlier
        else f"The suite fell from {before} to {now} on the "
        f"{counted(cause.compared, 'case')} with a baseline, which is more than chance explains.",
        _advice(cause.way_out),
    )


def _advice(
    way_out: causes.WayOut, names: causes.Names = (), recheck: causes.Recheck | None = None
) -> str:
    """With no `names` it is about the suite."""
    step = {
        "baseline": "give --baseline a later run",
        "accept": f"run {accept_command(names)} and commit the file",
    }[way_out]
    check = f", and check the fix with {recheck_command(recheck, names)}" if recheck else ""
    return f"Fix {'them' if names[1:] else 'it'}{check}. If the drop is intended, {step}."


@words.register
def _left_undecided(cause: causes.LeftUndecided) -> Words:
    return Words(
        f"{listed(cause.cases, _IN_A_MESSAGE)} did worse than before, and the run stopped before "
        "it could tell that from chance.",
        "Fix any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
    )


@sentence.register
def _set_aside(caution: causes.SetAside) -> str:
    return (
        f"{counted(len(caution.cases), 'other case')} did worse too, which may be chance. The "
        f"run was red already, so no more trials were spent on: {listed(caution.cases)}."
    )


@sentence.register
def _worth_another_run(caution: causes.WorthAnotherRun) -> str:
    return (
        f"{counted(len(caution.cases), 'case')} did worse than the baseline, which may be "
        f"chance: {listed(caution.cases)}. No extra trials could be taken to check. Worth running "
        "again with more repeats."
    )
