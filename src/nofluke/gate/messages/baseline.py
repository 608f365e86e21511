"""Say what a run was judged against, how much it could see, and what left the suite."""

from collections.abc import Iterator, Sequence

from nofluke.gate import causes
from nofluke.gate.messages.commands import recheck_command
from nofluke.gate.messages.wording import sentence
from nofluke.gate.regression.findings import Examination
from nofluke.gate.regression.power import Reach
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed, percent

THIN_UNDER = 30
SHARD_NOT_TESTED = "A shard is not tested for regressions: `nofluke merge` tests the whole run."
_MOST_LISTED = 20


def project_baseline(*, has_accepted: bool, runs: int, branches: Sequence[str]) -> str | None:
    """`branches` are those that gave runs, besides the default one."""
    parts = ["the accepted counts"] if has_accepted else []
    if branches:
        parts.append(f"{counted(runs, 'run')} in the history of {listed(branches)}")
    elif runs:
        parts.append(counted(runs, "default-branch run"))
    return " and ".join(parts) or None


def run_baseline(baseline: Summary) -> str:
    return f"run {baseline.label or baseline.run_id}"


class _Detail(str):
    """A sentence that a short report can do without."""


def what_was_tested(run: Summary, exam: Examination, seen: Reach | None) -> tuple[str, str]:
    """In full and in brief."""
    sentences = list(_sentences(run, exam, seen))
    return " ".join(sentences), " ".join(s for s in sentences if not isinstance(s, _Detail))


def _sentences(run: Summary, exam: Examination, seen: Reach | None) -> Iterator[str]:
    criteria = exam.criteria
    if not exam.cases:
        yield "There is no baseline, so no regression could have been detected."
        if run.origin != "import" and run.base is None:
            yield 'Set against = "auto" under [gate] to judge each change by its base commit.'
        elif run.origin == "import":
            yield "`nofluke accept` records one."
        return
    stored = criteria.description or "earlier runs"
    yield f"Judged against {stored}."
    if without := exam.active - len(exam.cases):
        yield f"There is no baseline for {counted(without, 'case')} of {exam.active:,}."
    if seen is None:
        yield _Detail("Any case that passed there and fails now is a regression.")
        return
    yield from _power(seen)
    yield from _too_little_history(run, seen)
    if failing := seen.mostly_failing:
        yield _Detail(
            f"{counted(len(failing), 'case')} mostly failed already, with little room to fall: "
            f"{listed(failing, 3)}."
        )
    if criteria.runs < 2:
        yield _Detail("A baseline of one run cannot show day-to-day drift.")


def _power(seen: Reach) -> Iterator[str]:
    caught = []
    if seen.typical and seen.rate is not None:
        usual = percent(1 - seen.typical.failure_rate)
        caught.append(f"one typical case falling from {usual} to about {percent(seen.rate)}")
    if seen.drop is not None:
        caught.append(f"every case losing about {seen.drop * 100:.1f} points")
    if caught:
        yield _Detail(f"Four times in five, this run would catch {', or '.join(caught)}.")
    else:
        yield "There are too few trials to catch a drop reliably."
    if seen.typical and not seen.sampled:
        yield _Detail("No further trials could be taken, so only the planned ones were tested.")


def _too_little_history(run: Summary, seen: Reach) -> Iterator[str]:
    is_thin = seen.typical is not None and seen.typical.trials < THIN_UNDER
    if seen.blind:
        cases = counted(len(seen.blind), "case has", "cases have")
        yield f"{cases} too little history to show a regression."
    if seen.typical and is_thin:
        thin = (
            f"The baseline is thin ({counted(seen.typical.trials, 'trial')} a case), so only a "
            "large drop can be seen."
        )
        yield _Detail(thin) if seen.blind else thin
    if run.origin != "import" and run.base is None and (is_thin or seen.blind):
        yield 'Set against = "auto" under [gate] to check every case now.'
    elif is_thin:
        yield f"It takes about {THIN_UNDER} trials a case."


@sentence.register
def _other_settings(caution: causes.OtherSettings) -> str:
    return f"The baseline ran with other settings ({listed(caution.differences)})."


@sentence.register
def _accepted_from_this_run(caution: causes.AcceptedFromThisRun) -> str:
    return "The baseline was accepted from this very run, so it is no evidence about it."


@sentence.register
def _fell_on_default_branch(caution: causes.FellOnDefaultBranch) -> str:
    what = "The suite" if caution.whole_suite else listed(caution.cases)
    ask = ""
    if caution.recheck and not caution.whole_suite:
        ask = f" {recheck_command(caution.recheck, caution.cases)} says whether it is fixed here."
    return (
        f"{what} already fell on the default branch. This run is not blamed for that, and is "
        f"judged against that branch's runs since the drop.{ask}"
    )


@sentence.register
def _default_branch_collapsed(caution: causes.DefaultBranchCollapsed) -> str:
    return (
        f"The branch that this change builds on is itself broken: it passes "
        f"{percent(caution.now)}, down from {percent(caution.before)}. That is not this change's "
        "doing, but too little works there to excuse a failure here. Fix that branch first."
    )


@sentence.register
def _ancestors_unknown(caution: causes.AncestorsUnknown) -> str:
    return (
        "This clone is shallow and git could not fetch more of it, so earlier runs were chosen by "
        "their time, and may include commits that this branch lacks. Check out more history."
    )


@sentence.register
def _redefined(caution: causes.Redefined) -> str:
    return (
        f"The definition of {counted(len(caution.cases), 'case')} changed since the "
        f"baseline, whose counts no longer apply: {_each(caution.cases, 'redefined')}."
    )


@sentence.register
def _left_quarantine(caution: causes.LeftQuarantine) -> str:
    return (
        f"{counted(len(caution.cases), 'case')} left quarantine, and cannot show a regression yet, "
        f"since trials in quarantine are no baseline: {listed(caution.cases)}."
    )


@sentence.register
def _deleted(caution: causes.Deleted) -> str:
    # Only a suite's own file shows which it was: other runners leave a skipped test out.
    how = "deleted" if caution.origin == "run" else "deleted or skipped"
    lost = " Check that every report arrived." if caution.origin in ("import", "exec") else ""
    return (
        f"{counted(len(caution.cases), 'case')} {how} since the baseline: "
        f"{_each(caution.cases, 'deleted')}.{lost}"
    )


@sentence.register
def _deleted_while_failing(caution: causes.DeletedWhileFailing) -> str:
    how = "Deleting" if caution.origin == "run" else "Deleting or skipping"
    return (
        f"{how} a case that was failing or quarantined raises the pass rate and fixes "
        f"nothing: {_each(caution.cases, 'deleted')}."
    )


def _each(names: Sequence[str], key: str) -> str:
    rest = f" (see baseline.{key} in summary.json)" if len(names) > _MOST_LISTED else ""
    return listed(names, _MOST_LISTED) + rest
