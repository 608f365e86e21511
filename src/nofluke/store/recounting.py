"""Count a run's journal again: it knows more than the summary of a run that was killed."""

from contextlib import suppress
from pathlib import Path

from nofluke.formats.text import shown
from nofluke.gate.measure import measure
from nofluke.gate.samples import base_trials, every_trial
from nofluke.gate.tally import Tally, untried
from nofluke.model.errors import UsageError
from nofluke.model.summary import UNFINISHED, CaseResult, Summary
from nofluke.model.words import listed
from nofluke.store.journal import TRIALS_FILE, read_trials

_RESTORE = "Restore the whole run folder, or start a new run."


def with_journal(run: Summary, folder: Path) -> Summary:
    """A run that never finished, with every trial that can still be read. Any other, as it is."""
    if UNFINISHED not in run.flags:
        return run
    tally = _fresh_tally(run)
    with suppress(UsageError):
        _count(folder, run, tally)
    if not tally.trials or _lost(run, tally):
        return run
    return measure(tally.counted_into(run))


def require_whole_journal(run: Summary, folder: Path) -> None:
    """Going on from a journal that was cut short would draw its failures again."""
    tally = _fresh_tally(run)
    if strangers := _count(folder, run, tally):
        cause = f"has trials that this run never planned, of {listed(sorted(strangers))}"
        raise UsageError(cause, place=shown(folder / TRIALS_FILE), fix=_RESTORE)
    if lost := _lost(run, tally):
        cause = f"lacks trials that the run's summary counts, of {listed(lost)}"
        raise UsageError(cause, place=shown(folder / TRIALS_FILE), fix=_RESTORE)


def _fresh_tally(run: Summary) -> Tally:
    cases = {name: untried(case) for name, case in run.cases.items()}
    return Tally(cases, run.policies.gate.limits)


def _count(folder: Path, run: Summary, tally: Tally) -> set[str]:
    """Returns the cases of the trials that do not fit the plan."""
    strangers = set()
    for trial in read_trials(folder):
        case = run.cases.get(trial.case)
        if case is None or (trial.phase == "planned" and not 0 < trial.repeat <= case.planned):
            strangers.add(trial.case)
        else:
            tally.add(trial)
    return strangers


def _lost(run: Summary, tally: Tally) -> list[str]:
    counted = tally.cases()
    return [name for name, case in run.cases.items() if _has_more(case, counted[name])]


def _has_more(one: CaseResult, other: CaseResult) -> bool:
    """A resume replaces errors with grades, so errors are compared only in the total."""
    return any(
        ours.passes > theirs.passes or ours.failures > theirs.failures or ours.total > theirs.total
        for ours, theirs in ((side(one), side(other)) for side in (every_trial, base_trials))
    )
