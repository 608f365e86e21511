"""What a run says of its regression tests beside their reasons: warnings, and what they covered."""

from collections.abc import Iterator

from nofluke.gate.against.roles import base_named
from nofluke.gate.counts import same_definition
from nofluke.gate.policy_changes import gate_loosened
from nofluke.gate.reasons import Detail, Excuse, Names, in_brief, recheck_command, with_remark_once
from nofluke.gate.regression.findings import Findings
from nofluke.gate.regression.power import power_of, what_was_tested
from nofluke.gate.regression.rules import described, doubt_about, fail, fall_of_the_suite
from nofluke.gate.table import ON_BOTH, OPEN, REGRESSIONS
from nofluke.model.summary import BaseCommit, BaselineReport
from nofluke.model.words import counted, listed, percent

_FEW_ENOUGH_TO_LIST = 5
_MOST_LISTED = 20
_SHARED_STATE = (
    "If both versions share a deployed service, an index or a cache, this change could still be "
    'the cause: set against = "none" for such a suite.'
)


def regression_warnings(found: Findings, report: BaselineReport) -> Iterator[str]:
    if found.run.base and found.run.base.loosened:
        yield gate_loosened(found.run.base.loosened)
    if not found.base.most_fell:
        yield from map(Excuse, with_remark_once(_on_both_versions(found), _SHARED_STATE))
        yield from _unconfirmed(found)
    if names := found.base.in_state("fell_by_history"):
        yield (
            "Cases that fail on the base commit too were judged by earlier runs instead, since "
            f"{doubt_about(found, names[0])}."
        )
    yield from _inherited(found)
    yield from _came_or_went(found, report)


def _on_both_versions(found: Findings) -> Iterator[str]:
    run, criteria = found.run, found.criteria
    excused = [described(falls)] if (falls := found.falls("outside")) else []
    if excused := excused + ([fall_of_the_suite(found)] if found.suite == "outside" else []):
        later = " The next run that shows it will be red." if criteria.is_merged else ""
        yield (
            f"Not this change's doing: {'. '.join(excused)}. The base commit "
            f"{(run.against or '')[:8]} fell too, and it still sends the requests that were "
            f"recorded for it, so the model or its provider has changed.{later} {_SHARED_STATE}"
        )
    if (names := found.in_state("fails_on_both")) and not found.base_passed_nothing:
        added = (run.base or BaseCommit()).added
        new = tuple(n for n in names if n in added or (criteria.cases and n not in criteria.cases))
        if new:
            yield f"New, and failing on both versions: {listed(new)}. Check the expected answer."
        if known := tuple(name for name in names if name not in new):
            yield (
                f"{fail(found, known)}, which is only a warning, since history shows no clear and "
                f"large fall. {_SHARED_STATE}"
            )


def _unconfirmed(found: Findings) -> Iterator[str]:
    """The cases that did worse, and got too few extra trials to say whether that is chance."""
    if names := [name for name in found.in_state(*OPEN) if name in found.set_aside]:
        yield (
            f"{counted(len(names), 'other case')} did worse too, which may be chance. The "
            f"run was red already, so no more trials were spent on: {listed(names)}."
        )
    if names := sorted(found.in_state("unconfirmed"), key=lambda name: -found.each[name].weight):
        yield (
            f"{counted(len(names), 'case')} did worse than the baseline, which may be "
            f"chance: {listed(names)}. No extra trials could be taken to check. Worth running "
            "again with more repeats."
        )


def _inherited(found: Findings) -> Iterator[str]:
    run, criteria = found.run, found.criteria
    judged = (criteria.expected.keys() & run.active).difference(found.in_state("regressed"))
    if names := tuple(name for name in criteria.inherited if name in judged):
        is_whole_suite = len(names) == len(judged) > _FEW_ENOUGH_TO_LIST
        recheck = None if is_whole_suite else recheck_command(run, criteria, names)
        ask = f" {recheck} says whether it is fixed here." if recheck else ""
        yield (Excuse if any(run.cases[name].failures for name in names) else str)(
            f"{'The suite' if is_whole_suite else listed(names)} already fell on the default "
            "branch. This run is not blamed for that, and is judged against that branch's runs "
            f"since the drop.{ask}"
        )


def _came_or_went(found: Findings, report: BaselineReport) -> Iterator[str]:
    """The cases that have lost their usual baseline, or have left the suite."""
    run, known = found.run, found.criteria.cases
    # Other runners leave a skipped test out, so only a suite's own file shows a deletion.
    is_certain = run.origin == "run"
    if deleted := report.deleted:
        how = "deleted" if is_certain else "deleted or skipped"
        lost = " Check that every report arrived." if run.origin in ("import", "exec") else ""
        yield (
            f"{counted(len(deleted), 'case')} {how} since the baseline: "
            f"{_each(deleted, 'deleted')}.{lost}"
        )
    if bad := tuple(n for n in deleted if known[n].quarantined or known[n].counts.failures):
        how = "Deleting" if is_certain else "Deleting or skipping"
        yield (
            f"{how} a case that was failing or quarantined raises the pass rate and fixes "
            f"nothing: {_each(bad, 'deleted')}."
        )
    if report.redefined:
        yield (
            f"The definition of {counted(len(report.redefined), 'case')} changed since the "
            f"baseline, whose counts no longer apply: {_each(report.redefined, 'redefined')}."
        )
    unjudged = found.criteria.quarantined.difference(found.stored.cases)
    if released := [name for name in found.roles.stored if name in unjudged]:
        yield (
            f"{counted(len(released), 'case')} left quarantine, and cannot show a regression yet, "
            f"since trials in quarantine are no baseline: {listed(released)}."
        )


def _each(names: Names, key: str) -> str:
    rest = f" (see baseline.{key} in summary.json)" if len(names) > _MOST_LISTED else ""
    return listed(names, _MOST_LISTED) + rest


# What the run was judged against


def baseline_report(found: Findings) -> BaselineReport:
    run, criteria, power = found.run, found.criteria, power_of(found.stored)
    if run.against:
        sentences = list(_what_the_base_covers(found))
        rates = sorted(case.counts.rate or 0.0 for case in run.active.values())
        typical = rates[len(rates) // 2] if rates and not criteria.policies.deterministic else None
        rate = typical and round(max(0.0, typical - criteria.policies.gate.catch_drop), 2)
        power = power._replace(rate=rate, drop=None)
    else:
        sentences = list(what_was_tested(run, found.stored, power))
    return BaselineReport(
        " ".join(sentences),
        brief=in_brief(sentences),
        source="against" if run.against else criteria.source,
        runs=criteria.runs,
        acceptances=criteria.acceptances,
        accepted_skips=criteria.accepted_skips,
        tested_trials=run.trials,
        suite_regressed=found.suite_fell_by_history or found.suite in REGRESSIONS,
        suite_fell_on_both=found.suite in ON_BOTH,
        suite_stays_down=found.base.leaves_a_fall_standing(),
        detectable_rate=power.rate,
        detectable_drop=power.drop,
        blind=power.blind,
        unconfirmed=found.stored.in_state("unconfirmed"),
        deleted=() if run.partial else tuple(n for n in criteria.cases if n not in run.cases),
        redefined=tuple(
            name
            for name, case in criteria.cases.items()
            if name in run.cases
            and not same_definition(case.hash, run.cases[name].hash)
            and name not in criteria.expected
        ),
    )


def _what_the_base_covers(found: Findings) -> Iterator[str]:
    roles, policies = found.roles, found.criteria.policies
    yield f"Judged against {base_named(found.run)}."
    if policies.deterministic:
        yield Detail("Any case that passes there and fails now is a regression.")
    elif roles.paired:
        yield Detail(
            f"A case that loses {policies.gate.catch_drop * 100:g} points is caught about "
            f"{percent(policies.gate.catch_chance)} of the time."
        )
    if roles.unchanged:
        yield (
            f"The base was not run for {counted(len(roles.unchanged), 'case')} whose request is "
            "the same on both versions."
        )
    alone = set(roles.stored).difference(roles.compared)
    if known := len(alone.intersection(found.criteria.expected)):
        yield f"Earlier runs stood in for the base in {counted(known, 'case')}."
    if unknown := len(alone) - known:
        yield f"Neither the base nor an earlier run covers {counted(unknown, 'case')}."
