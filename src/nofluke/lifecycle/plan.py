"""The summary of a run that has not started, whichever way in it comes by."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nofluke.formats import clock
from nofluke.formats.digest import digest
from nofluke.formats.mask import masked, masked_config, public_name, remember, without_known_secrets
from nofluke.gate.measure import measure
from nofluke.gate.quarantine.rules import quarantine_reasons
from nofluke.hosts.provenance import provenance
from nofluke.lifecycle.criteria import criteria_for
from nofluke.model.summary import CaseResult, Fingerprint, Origin, Reason, Summary
from nofluke.store.git import in_project, project_root
from nofluke.store.runs import new_run_id


def plan_run(
    suite: str,
    cases: dict[str, CaseResult],
    *,
    origin: Origin,
    folder: Path,
    config: Mapping[str, Any],
    label: str | None = None,
    partial: bool = False,
    fingerprint: Fingerprint | None = None,
    inputs: Collection[Path] = (),
) -> Summary:
    """A run before its first trial.

    `cases` come from `planned_case`. `folder` holds the suite's configuration and baseline, and
    `inputs` are the files that the run reads.
    """
    remember(config, [folder, Path()])
    now = clock.now()
    return Summary(
        run_id=new_run_id(now),
        suite=public_name(suite),
        label=label and without_known_secrets(label),
        origin=origin,
        started_at=now,
        suite_dir=in_project(folder, project_root()),
        partial=partial,
        fingerprint=fingerprint or Fingerprint(cases=digest(sorted(cases))),
        config=masked_config(config),
        cases=cases,
        **provenance(folder, inputs)._asdict(),
    )


def without_secrets(plan: Summary) -> Summary:
    """Mask the text that a plan takes from the user's cases, since a summary gets shared."""
    cases = {
        name: public
        for name, case in plan.cases.items()
        if (case.group or case.tags) and (public := _with_public_labels(case)) != case
    }
    config = plan.config
    if floors := plan.policies.gate.coverage:
        floors = {public_name(tag): floor for tag, floor in floors.items()}
        config = config | {"gate": config["gate"] | {"coverage": floors}}
    cases = plan.cases | cases if cases else plan.cases
    return replace(plan, cases=cases, config=config, notes=masked(plan.notes))


def _with_public_labels(case: CaseResult) -> CaseResult:
    group = case.group and public_name(case.group)
    return replace(case, group=group, tags=tuple(map(public_name, case.tags)))


def whole_suite_reasons(run: Summary, everything: dict[str, CaseResult]) -> tuple[Reason, ...]:
    """Check the quarantine caps and coverage floors on all cases, so no filter evades them."""
    whole = measure(without_secrets(replace(run, cases=everything, partial=False, shard=None)))
    reasons = quarantine_reasons(whole, criteria_for(whole, pool=False))
    return tuple(
        replace(reason, cases=tuple(name for name in reason.cases if name in run.cases))
        for reason in reasons
        if reason.rule in ("quarantine_cap", "coverage")
    )
