"""`nofluke gate`: judge a stored run again."""

import msgspec
from msgspec.structs import replace

from nofluke.gate.rejudge import with_stored_findings
from nofluke.gate.verdict import judge
from nofluke.lifecycle.criteria import criteria_for
from nofluke.lifecycle.project import load_project
from nofluke.lifecycle.quarantine import history_problems, runs_behind, with_entry
from nofluke.lifecycle.renames import accepted_for
from nofluke.model.errors import UsageError, raise_problems
from nofluke.model.summary import Summary
from nofluke.store.git import project_root
from nofluke.store.index import find_run
from nofluke.store.runs import StoredRun
from nofluke.suite.quarantine import QUARANTINE_FILE


def gate_run(
    run_name: str | None, *, baseline: str | None = None, pool: bool | None = None, **policy: object
) -> StoredRun:
    """The run as judged today, with `policy` overriding its [gate] settings. Nothing is stored."""
    stored, folder = find_run(run_name)
    if stored.origin == "measure":
        stored = _to_be_judged(stored, run_name)
    run = _under_todays_entries(stored)
    if pool is None and stored.asked.pool:
        pool = True
    if given := {key: value for key, value in policy.items() if value is not None}:
        gate = msgspec.to_builtins(run.policies.gate) | given
        run = replace(run, config=run.config | {"gate": gate})
    judged = judge(run, criteria_for(run, baseline=baseline, pool=pool))
    if baseline is None and pool is not False:
        judged = with_stored_findings(judged, stored, accepted_for(run))
    return StoredRun(judged, folder)


def _to_be_judged(measured: Summary, run_name: str | None) -> Summary:
    if source := measured.asked.regraded:
        raise UsageError(
            "it only graded stored outputs again, so it has no verdict",
            place=f"run {measured.run_id}",
            fix=f"Run the suite, or name the run that gave those outputs: {source}.",
        )
    if run_name is None:
        raise UsageError(
            "the latest run only measured, so it has no verdict",
            place=f"run {measured.run_id}",
            fix="Name the run that you mean; `nofluke history` lists them.",
        )
    return replace(measured, origin="run")


def _under_todays_entries(stored: Summary) -> Summary:
    """Apply today's `quarantine.toml`. Entries in a suite's own rows stay as they were stored."""
    run = replace(stored, cases={n: with_entry(c, c.quarantine) for n, c in stored.cases.items()})
    root = project_root()
    folder = root / (run.suite_dir or ".")
    has_file = (folder / QUARANTINE_FILE).exists()
    # In a job with no checkout, a missing file does not mean that its entries were released.
    is_checked_out = run.commit is None or (root / ".git").exists()
    if run.origin in ("run", "oracle") or not (
        has_file or (run.quarantine.count and is_checked_out)
    ):
        return run
    project = load_project(folder)
    policy = {"quarantine": msgspec.to_builtins(project.settings.quarantine)}
    run = replace(run, config=run.config | policy, cases=project.with_quarantine(run.cases))
    if any(case.quarantined for case in run.cases.values()):
        raise_problems(list(history_problems(run, [stored, *runs_behind(run)])))
    return run
