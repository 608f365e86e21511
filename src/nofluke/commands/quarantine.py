"""`nofluke quarantine`: add, renew and release entries, and check them without taking a trial.

Each suite is planned as if it ran now, and the gate's own rules are applied to that plan.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from nofluke.analysis.weekly import is_whole
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.formats.writes import alone_with
from nofluke.gate.measure import measure
from nofluke.gate.quarantine.past import CasePast
from nofluke.gate.quarantine.rows import (
    Caps,
    EntryChange,
    Review,
    SuiteQuarantine,
    caps_used,
    entry_row,
    entry_rows,
)
from nofluke.gate.quarantine.rules import quarantine_reasons
from nofluke.hosts.provenance import provenance
from nofluke.lifecycle.criteria import criteria_for
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import Project, load_project
from nofluke.lifecycle.quarantine import history_problems, runs_behind, with_entry
from nofluke.model.case import Quarantine
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.policy import QuarantinePolicy
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted, listed
from nofluke.sources.suite_plan import plan_suite
from nofluke.store.git import in_project, project_root
from nofluke.store.index import IndexEntry, entries, summaries
from nofluke.suite.case_files import matching, read_rows
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.editor.files import edit_quarantine_file, edit_row, id_of
from nofluke.suite.loader import load_suite, read_config, suites_if_any
from nofluke.suite.quarantine import (
    QUARANTINE_FILE,
    FileEntry,
    QuarantineEntry,
    last_day,
    read_quarantine_file,
    today,
    too_long,
)

_NAME_THE_SUITE = "Give the path of one suite, or of quarantine.toml, after the id."

_MOST_RUNS_READ = 30


class EntryRequest(NamedTuple):
    """The options of `quarantine add`. A renewal keeps its `owner` and `kind` unless given."""

    owner: str | None = None
    kind: str | None = None
    reason: str | None = None
    until: str | None = None


class _PlannedSuite(NamedTuple):
    """A suite's plan, and each case's file unless `quarantine.toml` holds its entries."""

    plan: Summary
    case_files: dict[str, Path] | None = None


class _Scope(NamedTuple):
    """The suites that a command is about, with their project and its `quarantine.toml` entries."""

    project: Project
    suites: list[_PlannedSuite]
    filed: dict[str, FileEntry]

    @property
    def file(self) -> Path:
        return self.project.folder / QUARANTINE_FILE

    @property
    def unseen(self) -> dict[str, FileEntry]:
        """Entries for cases that no stored run has."""
        plans = [suite.plan for suite in self.suites if suite.case_files is None]
        return {n: e for n, e in self.filed.items() if not any(n in p.cases for p in plans)}


def add_entry(name: str, path: Path, request: EntryRequest) -> EntryChange:
    with alone_with(project_root()):
        scope = _read_scope(path)
        holders = _holders(name, scope)
        if not holders:
            return _add_unseen(name, scope, request)
        plan, case_files = holders[0]
        current = plan.cases[name].quarantine
        pasts = [runs_behind(holder.plan, name) for holder in holders]
        first_day = CasePast(plan, name, pasts[0]).first_day()
        entry = _entry(name, request, current, first_day, plan.policies.quarantine)
        for holder, runs in zip(holders, pasts, strict=True):
            _refuse_in(holder.plan, name, entry, runs)
        file = scope.file if case_files is None else case_files[name]
        if case_files is None:
            edit_quarantine_file(file, name, entry)
        else:
            edit_row(file, name, entry, int((plan.cases[name].source or "0").rpartition(":")[2]))
        return _change(name, file, entry, current, plan.policies.quarantine)


def _holders(name: str, scope: _Scope) -> list[_PlannedSuite]:
    """The suites that have the case. Several are allowed only if they share one entry."""
    found = [suite for suite in scope.suites if name in suite.plan.cases]
    if len({suite.case_files and suite.case_files[name].resolve() for suite in found}) > 1:
        suites = " and ".join(suite.plan.suite for suite in found)
        raise UsageError(f'both {suites} have a case "{name}"', fix=_NAME_THE_SUITE)
    if not found and scope.suites and name not in scope.filed:
        known = [case for suite in scope.suites for case in suite.plan.cases]
        fix = "A case of pytest or another tool is known once it has run."
        raise UsageError(f'there is no case "{name}"', fix=f"{suggest(name, known)}\n{fix}")
    return found


def _add_unseen(name: str, scope: _Scope, request: EntryRequest) -> EntryChange:
    policy = scope.project.settings.quarantine
    current = scope.filed[name].entry if name in scope.filed else None
    entry = _entry(name, request, current, None, policy)
    if current is None or current.until < today():
        after = scope._replace(filed=scope.filed | {name: FileEntry(entry, 0)})
        raise_problems([_crossing(name, None, r) for r in _unseen_entries(after).reasons])
    edit_quarantine_file(scope.file, name, entry)
    change = _change(name, scope.file, entry, current, policy)
    note = "No suite or stored run here has this case, so its id and the share cap went unchecked."
    return replace(change, notes=[*change.notes, note])


def _entry(
    name: str,
    request: EntryRequest,
    current: Quarantine | None,
    first_day: date | None,
    policy: QuarantinePolicy,
) -> Quarantine:
    """The entry to write. It starts no later than `first_day`, when history first shows the case in
    quarantine, so that releasing and adding it again does not restart the clock."""
    since = min(current.since if current else today(), first_day or date.max)
    given = _validated(
        owner=request.owner or (current and current.owner),
        kind=request.kind or (current and current.kind),
        reason=request.reason,
        since=since,
        until=request.until,
    )
    limit, usual = last_day(since, policy), today() + timedelta(policy.days)
    until = given.until or min(max(usual, current.until if current else usual), limit)
    if given.until and given.until < today():
        raise UsageError(f"{until} has passed", place="--until", fix="Give the entry's last day.")
    is_same = current and (current.owner, current.kind) == (given.owner, given.kind)
    is_stuck = current and is_same and current.until == limit
    if not today() <= until <= limit or (is_stuck and not given.until):
        wanted = given.until or max(usual, limit + timedelta(1))
        cause, fix = too_long(since, wanted, policy)
        raise UsageError(f'quarantine of "{name}": {cause}', fix=fix)
    return Quarantine(given.owner, given.kind, given.reason, since, until)


def _validated(**fields: Any) -> QuarantineEntry:
    tidy = {key: " ".join(v.split()) if isinstance(v, str) else v for key, v in fields.items()}
    try:
        return QuarantineEntry.model_validate(tidy, strict=True)
    except ValidationError as error:
        problems = []
        for detail in error.errors():
            cause, _, fix = detail["msg"].removeprefix("Value error, ").rpartition("\n")
            problems.append(Problem(cause or fix, f"--{detail['loc'][0]}", fix if cause else None))
        raise_problems(problems)
        raise


def _refuse_in(plan: Summary, name: str, entry: Quarantine, runs: list[Summary]) -> None:
    case = with_entry(plan.cases[name], entry)
    problems = list(history_problems(replace(plan, cases={name: case}), runs))
    if not plan.cases[name].quarantined:
        reasons = _plan_reasons(replace(plan, cases=plan.cases | {name: case}))
        problems += [_crossing(name, case.source, r) for r in reasons if name in r.cases]
    raise_problems(problems)


def _crossing(name: str, source: str | None, reason: Reason) -> Problem:
    fixes = {
        "quarantine_cap": "Repair this case now, or release another. The caps are in [quarantine].",
        "coverage": "First add a replacement case with that tag.",
    }
    cause = f'"{name}" cannot be quarantined ({reason.rule}). With it: {reason.message}'
    return Problem(cause, source, fixes.get(reason.rule, reason.advice))


def _change(
    name: str, file: Path, entry: Quarantine, current: Quarantine | None, policy: QuarantinePolicy
) -> EntryChange:
    notes = []
    if entry.until == last_day(entry.since, policy):
        notes.append(f"It cannot be renewed: max_days is {policy.max_days}, from {entry.since}.")
    return EntryChange("renewed" if current else "added", name, shown(file), entry, notes)


def release_entry(name: str, path: Path) -> EntryChange:
    """Remove an entry. Nothing is validated, so that an invalid entry can still be removed."""
    with alone_with(project_root()):
        own_file = _folder_of(path) / QUARANTINE_FILE
        held = list(_rows_with_entries(path))
        if own_file.exists():
            held += [(case, own_file, 0) for case in read_toml(own_file).value]
        lines = {file: line for case, file, line in held if case == name}
        files = list({file.resolve(): file for file in lines}.values())
        if not files:
            raise UsageError(
                f'"{name}" has no quarantine entry in a case file or in {QUARANTINE_FILE}',
                fix=f"{suggest(name, (case for case, *_ in held))}\n"
                "An entry on a pytest marker is released by taking it off the marker.",
            )
        if len(files) > 1:
            both = " and ".join(map(shown, files))
            raise UsageError(f'both {both} have an entry for "{name}"', fix=_NAME_THE_SUITE)
        if files[0] == own_file:
            edit_quarantine_file(own_file, name, None)
        else:
            edit_row(files[0], name, None, lines[files[0]])
        return EntryChange("released", name, shown(files[0]), None, [])


def _rows_with_entries(path: Path) -> Iterator[tuple[str, Path, int]]:
    problems: list[Problem] = []
    for suite in _suite_files(path):
        patterns = read_config(suite, {})[0].cases or ()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            for file in matching(suite.parent, pattern):
                for document, *_ in read_rows(file, problems):
                    name = id_of(document.value)
                    if name and document.value.get("quarantine") is not None:
                        yield name, document.path, document.line_of(())
    raise_problems(problems)


def review_quarantine(path: Path, *, refuse: bool) -> Review:
    """List the entries and apply the rules. With `refuse`, an entry that history contradicts is an
    error, as it is for a run."""
    scope = _read_scope(path)
    suites: list[SuiteQuarantine] = []
    problems: list[Problem] = []
    for plan, _ in scope.suites:
        names = [name for name, case in plan.cases.items() if case.quarantine]
        runs = runs_behind(plan) if names else []
        problems += history_problems(plan, runs)
        passes = {name: CasePast(plan, name, runs).passes_in_a_row() for name in names}
        rows = entry_rows(plan, passes, today())
        suites.append(SuiteQuarantine(plan.suite, caps_used(plan, rows), rows, _plan_reasons(plan)))
    if refuse:
        raise_problems(list(dict.fromkeys(problems)))
    if not (suites or scope.file.exists() or _could_be_project(scope.project.folder)):
        raise UsageError(
            f"holds no {CONFIG_FILE}, no {QUARANTINE_FILE} and no stored run",
            place=scope.project.folder,
            fix="Give the path of a suite, of a folder of suites, or of a project.",
        )
    warnings = [f"{problem.place}: {problem.cause}." for problem in problems]
    if scope.unseen:
        suites.append(_unseen_entries(scope))
        warnings.append(
            f"No stored run of pytest, exec or import has {listed(list(scope.unseen))}, so the "
            "id, the share cap and history could not be checked. A suite's own case needs the "
            f"entry in its row, not in {QUARANTINE_FILE}."
        )
    return Review(suites, warnings)


def _could_be_project(folder: Path) -> bool:
    """Whether the folder looks like a project. Releasing the last entry deletes `quarantine.toml`,
    and a check must still pass after that."""
    return any((folder / name).exists() for name in (CONFIG_FILE, "pyproject.toml", ".git"))


def _plan_reasons(plan: Summary) -> list[Reason]:
    """The quarantine rules that would make a run of this plan untrusted."""
    plan = measure(plan)
    reasons = list(quarantine_reasons(plan, criteria_for(plan, pool=False)))
    if plan.cases and not plan.active and not plan.partial:
        advice = "Release a case, or add one."
        reasons.append(
            Reason("empty_suite", "Every case is in quarantine.", plan.quarantine.ids, advice)
        )
    return reasons


def _unseen_entries(scope: _Scope) -> SuiteQuarantine:
    """Review the entries that no stored run has. Only the cap on their count can be checked."""
    path, policy = in_project(scope.file, project_root()), scope.project.settings.quarantine
    rows = [
        entry_row(name, entry, today(), source=f"{path}:{line}")
        for name, (entry, line) in scope.unseen.items()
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


def _folder_of(path: Path) -> Path:
    if not path.exists():
        raise UsageError("does not exist", place=shown(path), fix="Check the path.")
    return (path.parent if path.is_file() else path).resolve()


def _suite_files(path: Path) -> list[Path]:
    return [] if path.name in (QUARANTINE_FILE, "pyproject.toml") else suites_if_any(path)


def _read_scope(path: Path) -> _Scope:
    """Plan every suite at `path`, importing no target. Raises all their problems at once."""
    folder = _folder_of(path)
    suites: list[_PlannedSuite] = []
    problems: list[Problem] = []
    for file in _suite_files(path):
        try:
            suite = load_suite(file)
            case_files = {name: case.path for name, case in suite.cases.items()}
            suites.append(_PlannedSuite(plan_suite(suite, RunOptions()).run, case_files))
        except UsageError as error:
            problems += error.problems
    try:
        project = load_project(folder)
        filed = read_quarantine_file(folder, project.settings.quarantine)
    except UsageError as error:
        raise_problems(list(dict.fromkeys(problems + error.problems)))
        raise
    raise_problems(problems)
    return _Scope(project, [*suites, *map(_PlannedSuite, _plans_of_other_tools(project))], filed)


def _plans_of_other_tools(project: Project) -> Iterator[Summary]:
    """Plan the suites of pytest and other tools from stored runs, which alone list their cases."""
    by_suite: dict[str | None, list[IndexEntry]] = {}
    for entry in entries():
        if entry.origin != "run":
            by_suite.setdefault(entry.suite, []).append(entry)
    here = in_project(project.folder, project_root())
    for stored in by_suite.values():
        runs: list[Summary] = []
        for run in islice(summaries(stored), _MOST_RUNS_READ):
            if run.suite_dir == here:
                runs.append(run)
                if is_whole(run):
                    break
        if runs:
            yield _planned_again(runs, project)


def _planned_again(runs: list[Summary], project: Project) -> Summary:
    """A plan with the cases of `runs`, which go back to the latest whole run, and with today's
    policies, entries and checkout."""
    cases = {
        name: with_entry(case, case.quarantine)
        for run in reversed(runs)
        for name, case in run.cases.items()
    }
    return replace(
        runs[0],
        run_id="",
        started_at=clock.now(),
        partial=runs[-1].partial,
        config=runs[0].config | msgspec.to_builtins(project.settings.policies),
        cases=project.with_quarantine(cases),
        **provenance(project.folder, ())._asdict(),
    )
