"""List the quarantine, and apply its rules with no trial."""

from pathlib import Path

from nofluke.commands.quarantine.scopes import Scopes, read_scopes
from nofluke.gate.measure import measure
from nofluke.gate.quarantine.past import CasePast
from nofluke.gate.quarantine.rows import (
    Caps,
    Review,
    SuiteQuarantine,
    caps_used,
    entry_row,
    entry_rows,
)
from nofluke.gate.quarantine.rules import quarantine_reasons
from nofluke.lifecycle.criteria import criteria_for
from nofluke.lifecycle.quarantine_history import history_problems, runs_behind
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted, listed
from nofluke.store.git import in_project, project_root
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.quarantine_entry import today
from nofluke.suite.quarantine_file import QUARANTINE_FILE


def review_quarantine(path: Path, *, refuse: bool) -> Review:
    """With `refuse`, an entry that history speaks against is an error, as it is for a run."""
    scopes = read_scopes(path)
    suites: list[SuiteQuarantine] = []
    problems: list[Problem] = []
    for plan in (scope.plan for scope in scopes.each):
        names = [name for name, case in plan.cases.items() if case.quarantine]
        runs = runs_behind(plan) if names else []
        problems += history_problems(plan, runs)
        passes = {name: CasePast(plan, name, runs).passes_in_a_row() for name in names}
        rows = entry_rows(plan, passes, today())
        suites.append(SuiteQuarantine(plan.suite, caps_used(plan, rows), rows, plan_reasons(plan)))
    if refuse:
        raise_problems(list(dict.fromkeys(problems)))
    if not (suites or scopes.file.exists() or _could_be_project(scopes.project.folder)):
        raise UsageError(
            f"holds no {CONFIG_FILE}, no {QUARANTINE_FILE} and no stored run",
            place=scopes.project.folder,
            fix="Give the path of a suite, of a folder of suites, or of a project.",
        )
    warnings = [f"{problem.place}: {problem.cause}." for problem in problems]
    if scopes.unseen:
        suites.append(unseen_entries(scopes))
        warnings.append(
            f"No stored run of pytest, exec or import has {listed(list(scopes.unseen))}, so the "
            "id, the share cap and history could not be checked. A suite's own case needs the "
            f"entry in its row, not in {QUARANTINE_FILE}."
        )
    return Review(suites, warnings)


def _could_be_project(folder: Path) -> bool:
    """Releasing the last entry deletes the file, and the hook must still pass."""
    return any((folder / name).exists() for name in (CONFIG_FILE, "pyproject.toml", ".git"))


def plan_reasons(plan: Summary) -> list[Reason]:
    """The quarantine's reasons for which a run of this plan would be untrusted."""
    plan = measure(plan)
    reasons = list(quarantine_reasons(plan, criteria_for(plan, pool=False)))
    if plan.cases and not plan.active and not plan.partial:
        advice = "Release a case, or add one."
        reasons.append(
            Reason("empty_suite", "Every case is in quarantine.", plan.quarantine.ids, advice)
        )
    return reasons


def unseen_entries(scopes: Scopes) -> SuiteQuarantine:
    """With no run to say which cases there are, only the count can be held against its cap."""
    path, policy = in_project(scopes.file, project_root()), scopes.project.settings.quarantine
    rows = [
        entry_row(name, entry, today(), source=f"{path}:{line}")
        for name, (entry, line) in scopes.unseen.items()
    ]
    held = tuple(row.case for row in rows if not row.ended)
    reasons = []
    if len(held) > policy.max_count:
        message = (
            f"{counted(len(held), 'case')} in quarantine, and max_count is {policy.max_count}."
        )
        reasons.append(Reason("quarantine_cap", message, held, "Repair and release some of them."))
    caps = Caps(len(held), policy.max_count, None, policy.max_share, None)
    return SuiteQuarantine(None, caps, rows, reasons)
