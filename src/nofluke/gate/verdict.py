"""Turn a run and its criteria into a verdict, by applying every rule.

A run with no reason against it passes. A reason under one of `FAILING_RULES` fails it, and any
other makes it untrusted. Quarantined cases are left out of every rule that can fail a run, and a
run with no active case never passes. The same run and criteria always give the same verdict.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nofluke.gate.against.roles import roles_of
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.counts import every_trial
from nofluke.gate.errors import (
    Breakdown,
    breakdown,
    commonest_crash,
    error_warnings,
    gap_reasons,
    retry_budget_reasons,
    scored,
    was_stopped,
)
from nofluke.gate.gains import improved_cases, rate_before
from nofluke.gate.measure import measure
from nofluke.gate.metrics.rules import judge_metrics
from nofluke.gate.pass_rate import bar_reasons, bar_warnings, gain_warnings, must_pass_reasons
from nofluke.gate.quarantine.rules import quarantine_reasons, quarantine_warnings
from nofluke.gate.reasons import Excuse, Names, Symptom, Trouble, accept_step, naming_the_run
from nofluke.gate.regression.examination import baselines_of
from nofluke.gate.regression.findings import Findings
from nofluke.gate.regression.remarks import baseline_report, regression_warnings
from nofluke.gate.regression.rules import regression_reasons
from nofluke.gate.reruns import attempt_warnings, earlier_attempts, pooled_cases
from nofluke.gate.table import REGRESSIONS
from nofluke.model.criteria import Criteria
from nofluke.model.summary import (
    EXIT_CODES,
    FAILING_RULES,
    MISSING,
    NO_TRIALS,
    BaseCommit,
    BaselineReport,
    CaseResult,
    Counts,
    Reason,
    Summary,
    Verdict,
)
from nofluke.model.words import counted


def judge(run: Summary, criteria: Criteria) -> Summary:
    """The run with its figures, verdict, reasons and warnings filled in."""
    only_measures = run.origin == "measure"
    if only_measures:
        run = _as_far_as_taken(run)
    # The rules may count errors as failures or the reverse, but a summary keeps the true counts.
    as_scored = measure(scored(run, criteria.policies.gate))
    judged = _apply_rules(as_scored, criteria, breakdown(run.cases))
    judged = replace(judged, cases=_with_base_counts(run, _with_best(run, criteria)))
    if only_measures:
        return _without_verdict(judged)
    return replace(
        judged,
        warnings=(*gain_warnings(judged, criteria), *judged.warnings),
        improved=improved_cases(as_scored, criteria),
        rate_before=rate_before(as_scored, criteria),
    )


def _with_base_counts(run: Summary, cases: dict[str, CaseResult]) -> dict[str, CaseResult]:
    """In a run with a base commit, programs read every case's base counts, even if they are zero.

    msgspec leaves out a field that holds its default object, but writes one that only equals it.
    """
    if run.against is None:
        return cases
    return {n: replace(c, base=Counts()) if c.base is NO_TRIALS else c for n, c in cases.items()}


def _apply_rules(run: Summary, criteria: Criteria, broke: Breakdown | None) -> Summary:
    policy = criteria.policies.gate
    found = _tested_for_regressions(run, criteria)
    gaps = list(gap_reasons(run, policy, broke))
    # Reasons are reported in this order, with the run's own flags between the two lists.
    first = [*bar_reasons(run, criteria), *must_pass_reasons(run.active, criteria)]
    rest = [
        *_empty_suite(run),
        *_no_baseline(run, criteria),
        *retry_budget_reasons(run),
        *gaps,
        *found.reasons,
        *quarantine_reasons(run, criteria),
    ]
    metrics = judge_metrics(run, criteria, is_red=verdict_of([*first, *rest]) == "fail")
    rest += metrics.reasons
    troubles = _troubles(run, has_gaps=bool(gaps), broke_down=bool(broke))
    reasons = [*_as_stored(first, troubles), *run.flags, *_as_stored(rest, troubles)]
    reasons = failures_first(_for_a_shard(run, reasons))
    warnings = (*found.warnings, *metrics.warnings)
    judged = replace(
        found,
        excuses=tuple(str(each) for each in warnings if isinstance(each, Excuse)),
        verdict=verdict_of(reasons),
        reasons=tuple(naming_the_run(reason, run) for reason in reasons),
        warnings=(
            *_no_base(run),
            *attempt_warnings(run, criteria),
            *map(str, warnings),
            *criteria.warnings,
            *error_warnings(run, criteria),
            *bar_warnings(run, criteria),
            *quarantine_warnings(run, criteria),
        ),
        metrics=metrics.changes,
        case_metrics=metrics.case_metrics,
        attempts=earlier_attempts(criteria),
    )
    return replace(judged, recovered=_recovered(judged, criteria))


def _tested_for_regressions(run: Summary, criteria: Criteria) -> Summary:
    """The run with what those tests found, and with their reasons and warnings alone."""
    if run.shard is not None:
        message = "A shard is not tested for regressions: `nofluke merge` tests the whole run."
        report, base = BaselineReport(message, criteria.source), _learned(run, (), criteria)
        return replace(run, reasons=(), warnings=(), baseline=report, base=base)
    found = Findings(run, criteria)
    return replace(
        run,
        baseline=(report := baseline_report(found)),
        reasons=tuple(regression_reasons(found)),
        warnings=tuple(regression_warnings(found, report)),
        regressions=found.falls(*REGRESSIONS),
        unsettled=found.unsettled,
        outside_changes=found.excused,
        fails_on_both=found.fail_on_both,
        base=_learned(run, found.base.in_state("redefined"), criteria),
    )


def verdict_of(reasons: list[Reason]) -> Verdict:
    if any(reason.rule in FAILING_RULES for reason in reasons):
        return "fail"
    return "untrusted" if reasons else "pass"


def failures_first(reasons: Iterable[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: reason.rule not in FAILING_RULES)


# Runs that have nothing to judge, or nothing to be judged by


def _empty_suite(run: Summary) -> Iterator[Reason]:
    if not run.cases:
        advice = "Check the cases and the filters."
        yield Symptom("empty_suite", "There is no case.", (), advice, of=("stop",))
    elif run.quarantine.count == len(run.cases):
        advice = "Release a case, or add one."
        yield Reason("empty_suite", "Every case is in quarantine.", run.quarantine.ids, advice)


def _no_baseline(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    """A failure is not let through where no minimum, stored count or base commit judged it."""
    if criteria.policies.bar is not None:
        return
    active = pooled_cases(run.active, criteria.pooled)
    judged = {*roles_of(run, criteria).compared, *baselines_of(active, criteria)}
    names = tuple(
        name
        for name, case in active.items()
        if case.failures and not case.must_pass
        if name not in judged and name not in criteria.never_graded
    )
    if not names:
        return
    # Accepting the whole run would replace the other cases' counts with this run's few trials.
    accept = accept_step(names if judged else (), with_reason=False)
    advice = (
        f"If these rates are what you expect, {accept}. "
        "Or set min_pass_rate under [gate] (0 only measures)."
    )
    crash = commonest_crash(active[name] for name in names)
    if crash and 2 * crash.trials > sum(active[name].failures for name in names):
        advice = (
            f"Fix what causes {crash.exception}. It ended {counted(crash.trials, 'trial')} before "
            "there was an answer to check."
        )
    elif run.base and run.base.awaits_commit:
        advice = (
            "Check those cases, and commit the suite. The next change is judged against that "
            "commit."
        )
    yield Reason(
        "no_baseline",
        f"{counted(len(names), 'case')} failed, and there is no earlier result or minimum "
        "pass rate to say whether that is usual.",
        names,
        advice,
    )


def _no_base(run: Summary) -> Iterator[str]:
    if run.base and run.base.absent:
        yield f"There is no base commit to run: {run.base.absent.rstrip('.')}."


# Reasons that only follow from another


def _troubles(run: Summary, *, has_gaps: bool, broke_down: bool) -> set[Trouble]:
    stopped = was_stopped(run) or run.retries.crossed
    found: dict[Trouble, bool] = {
        "stop": stopped,
        "gaps": has_gaps,
        "no_answer": (stopped or has_gaps)
        and not any(case.counts.graded for case in run.active.values()),
        "breakdown": broke_down,
    }
    return {trouble for trouble, is_so in found.items() if is_so}


def _as_stored(reasons: list[Reason], troubles: set[Trouble]) -> Iterator[Reason]:
    """Plain `Reason`s, without the fields that a rule's subclass adds, and with symptoms marked."""
    for reason in reasons:
        explained_by = troubles.intersection(reason.of) if isinstance(reason, Symptom) else set()
        if "breakdown" not in explained_by:
            follows = bool(explained_by)
            yield Reason(reason.rule, reason.message, reason.cases, reason.advice, follows)


# What a summary records for later runs


def _with_best(run: Summary, criteria: Criteria) -> dict[str, CaseResult]:
    """A run of the default branch stores each case's best counts, so that they outlast history."""
    if not (criteria.is_merged and criteria.best):
        return run.cases
    return {name: replace(case, best=criteria.best.get(name)) for name, case in run.cases.items()}


def _learned(run: Summary, redefined: Names, criteria: Criteria) -> BaseCommit | None:
    """The run's base, with the redefinitions and doubts that only history showed.

    They must still be known once the edit is part of the base, and in a job that has no history.
    """
    if (base := run.base) is None or not (redefined or criteria.doubts):
        return base
    return replace(
        base,
        redefined=tuple(dict.fromkeys((*base.redefined, *redefined))),
        doubts=tuple(dict.fromkeys((*base.doubts, *criteria.doubts))),
    )


def _recovered(judged: Summary, criteria: Criteria) -> Names:
    """The cases that were held red, passed here, and have nothing left against them."""
    if judged.shard is not None:
        return ()
    regressed = (found.case for found in judged.regressions)
    red, active = judged.cases_under("must_pass").union(judged.unsettled, regressed), judged.active
    return tuple(
        name
        for name in criteria.holds
        if name in active and name not in red and every_trial(active[name]).passes
    )


# Runs that get no verdict: shards, and runs that only measure


def _for_a_shard(run: Summary, reasons: list[Reason]) -> list[Reason]:
    """A shard keeps only the reasons that the other shards cannot undo, and is never green."""
    if run.shard is None:
        return reasons
    certain = [r for r in reasons if r.rule in ("must_pass", "retry_budget") or r in run.flags]
    message = f"This is shard {run.shard.index} of {run.shard.count}, which has no verdict."
    advice = "Give every shard's run folder to `nofluke merge`."
    return [*certain, Reason("incomplete", message, (), advice)]


def shard_exit_code(shard: Summary) -> int:
    """A shard's exit code. 0 is no pass: it says only that the shard finished and is stored."""
    if any(reason.rule == "must_pass" for reason in shard.reasons):
        return EXIT_CODES["fail"]
    return EXIT_CODES["untrusted"] if is_unfinished(shard) or shard.retries.crossed else 0


def _as_far_as_taken(run: Summary) -> Summary:
    """Drop the repeats that nobody asked for, as after a sweep gave up on a variant, so that they
    do not count as missing."""
    if was_stopped(run):
        return run
    taken = max((len(case.outcomes.rstrip(MISSING)) for case in run.cases.values()), default=0)
    cases = {
        name: replace(c, outcomes=c.outcomes[:taken], score=c.score and replace(c.score, of=taken))
        for name, c in run.cases.items()
    }
    return replace(run, cases=cases)


def _without_verdict(judged: Summary) -> Summary:
    """Keep only the reasons that bear on the figures, and never look like a pass."""
    kept = (r for r in judged.reasons if r.rule in ("incomplete", "retry_budget", "empty_suite"))
    only_measured = Reason(
        "no_baseline",
        "This run only measured, so it was judged against nothing.",
        (),
        "For a verdict, use `nofluke run` without --measure.",
    )
    reasons = (*kept, only_measured)
    return replace(judged, verdict="untrusted", reasons=reasons, warnings=(), baseline=None)
