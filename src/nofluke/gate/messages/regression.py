"""Cases and suites that did worse than their baseline."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.model.findings import Regression
from nofluke.model.words import counted, listed, percent

_IN_A_MESSAGE = 3


@words.register
def _cases_fell(cause: causes.CasesFell) -> Words:
    message = f"{listed([_fall(found) for found in cause.falls], _IN_A_MESSAGE)}."
    commits = sorted({found.since[:8] for found in cause.falls if found.since})
    message += f" First named at commit {listed(commits)}." if commits else ""
    return Words(message, _advice(cause.way_out, cause.cases))


def _fall(found: Regression) -> str:
    return (
        f"{found.case} fell from {percent(found.baseline_rate)} "
        f"({found.baseline_passes:,} of {found.baseline_trials:,}) to {percent(found.rate)} "
        f"({found.passes:,} of {found.trials:,})"
    )


@words.register
def _not_recovered(cause: causes.NotRecovered) -> Words:
    where = "in an earlier attempt" if cause.by_attempt else "earlier on this branch"
    return Words(
        f"{counted(len(cause.cases), 'case')} regressed {where}, and the trials since do not "
        "show a recovery.",
        _advice(cause.way_out, cause.cases),
    )


@words.register
def _suite_fell(cause: causes.SuiteFell) -> Words:
    before, now = percent(cause.before), percent(cause.now)
    return Words(
        "The suite fell in an earlier run, and the trials since do not show a recovery: "
        f"{now} now, against a baseline of {before}."
        if cause.earlier
        else f"The suite fell from {before} to {now} on the "
        f"{counted(cause.compared, 'case')} with a baseline, which is beyond chance.",
        _advice(cause.way_out),
    )


def _advice(way_out: causes.WayOut, names: causes.Names = ()) -> str:
    """With no `names` it is about the suite."""
    which = "--case ID " if names else ""
    step = {
        "baseline": "name a later run for --baseline",
        "against": "name a commit that has it for --against",
        "accept": f"run `nofluke accept {which}--reason WHY` and commit the file",
    }[way_out]
    return f"Fix {'them' if names[1:] else 'it'}. If the drop is intended, {step}."


@words.register
def _left_undecided(cause: causes.LeftUndecided) -> Words:
    return Words(
        f"{counted(len(cause.cases), 'case')} did worse than the baseline, and sampling stopped "
        "before that was settled.",
        "Mend any errors, or raise confirm_budget under [gate], --max-trials or --max-cost.",
    )


@sentence.register
def _set_aside(caution: causes.SetAside) -> str:
    return (
        f"{counted(len(caution.cases), 'other case')} did worse too, and stayed unsettled because "
        f"the run was red already: {listed(caution.cases)}."
    )


@sentence.register
def _worth_another_run(caution: causes.WorthAnotherRun) -> str:
    return (
        f"{counted(len(caution.cases), 'case')} did worse than the baseline but could not be "
        f"sampled further. Worth running again with more repeats: {listed(caution.cases)}."
    )
