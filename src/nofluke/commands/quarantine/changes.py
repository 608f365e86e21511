"""Add, renew and release a quarantine entry."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from nofluke.commands.quarantine.review import plan_reasons, unseen_entries
from nofluke.commands.quarantine.scopes import Scope, Scopes, folder_of, read_scopes, suite_files
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.formats.writes import alone_with
from nofluke.gate.quarantine.past import CasePast
from nofluke.gate.quarantine.rows import Change
from nofluke.lifecycle.quarantine_entries import with_entry
from nofluke.lifecycle.quarantine_history import history_problems, runs_behind
from nofluke.model.case import Quarantine
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.policy import QuarantinePolicy
from nofluke.model.summary import Reason, Summary
from nofluke.store.git import project_root
from nofluke.suite.case_files import matching, read_rows
from nofluke.suite.editing.files import edit_quarantine_file, edit_row, id_of
from nofluke.suite.loading import read_config
from nofluke.suite.quarantine_entry import QuarantineEntry, last_day, today, too_long
from nofluke.suite.quarantine_file import QUARANTINE_FILE, FileEntry

_NAME_THE_SUITE = "Give the path of one suite, or of quarantine.toml, after the id."


@dataclass(frozen=True)
class Request:
    """A renewal keeps the `owner` and `kind` that it does not give."""

    owner: str | None = None
    kind: str | None = None
    reason: str | None = None
    until: str | None = None


def add_entry(name: str, path: Path, request: Request) -> Change:
    with alone_with(project_root()):
        scopes = read_scopes(path)
        holders = _holders(name, scopes)
        if not holders:
            return _add_unseen(name, scopes, request)
        plan, rows = holders[0].plan, holders[0].rows
        old, pasts = plan.cases[name].quarantine, [runs_behind(each.plan, name) for each in holders]
        first_day = CasePast(plan, name, pasts[0]).first_day()
        entry = _entry(name, request, old, first_day, plan.policies.quarantine)
        for holder, runs in zip(holders, pasts, strict=True):
            _refuse_in(holder.plan, name, entry, runs)
        file = scopes.file if rows is None else rows[name]
        if rows is None:
            edit_quarantine_file(file, name, entry)
        else:
            edit_row(file, name, entry, int((plan.cases[name].source or "0").rpartition(":")[2]))
        return _change(name, file, entry, old, plan.policies.quarantine)


def _holders(name: str, scopes: Scopes) -> list[Scope]:
    """The suites that have the case. Several may, if one entry serves them all."""
    found = [scope for scope in scopes.each if name in scope.plan.cases]
    if len({scope.rows and scope.rows[name].resolve() for scope in found}) > 1:
        suites = " and ".join(scope.plan.suite for scope in found)
        raise UsageError(f'both {suites} have a case "{name}"', fix=_NAME_THE_SUITE)
    if not found and scopes.each and name not in scopes.filed:
        known = [case for scope in scopes.each for case in scope.plan.cases]
        fix = "A case of pytest or another tool is known once it has run."
        raise UsageError(f'there is no case "{name}"', fix=f"{suggest(name, known)}\n{fix}")
    return found


def _add_unseen(name: str, scopes: Scopes, request: Request) -> Change:
    policy = scopes.project.settings.quarantine
    old = scopes.filed[name].entry if name in scopes.filed else None
    entry = _entry(name, request, old, None, policy)
    if old is None or old.until < today():
        after = dataclasses.replace(scopes, filed=scopes.filed | {name: FileEntry(entry, 0)})
        raise_problems([_crossing(name, None, r) for r in unseen_entries(after).reasons])
    edit_quarantine_file(scopes.file, name, entry)
    change = _change(name, scopes.file, entry, old, policy)
    note = "No suite or stored run here has this case, so its id and the share cap went unchecked."
    return replace(change, notes=[*change.notes, note])


def _entry(
    name: str,
    request: Request,
    old: Quarantine | None,
    first_day: date | None,
    policy: QuarantinePolicy,
) -> Quarantine:
    """`first_day` makes a release and a new entry, with no run between them, a renewal."""
    since = min(old.since if old else today(), first_day or date.max)
    given = _validated(
        owner=request.owner or (old and old.owner),
        kind=request.kind or (old and old.kind),
        reason=request.reason,
        since=since,
        until=request.until,
    )
    limit, usual = last_day(since, policy), today() + timedelta(policy.days)
    until = given.until or min(max(usual, old.until if old else usual), limit)
    if given.until and given.until < today():
        raise UsageError(f"{until} has passed", place="--until", fix="Give the entry's last day.")
    is_stuck = old and (old.until, old.owner, old.kind) == (limit, given.owner, given.kind)
    if not today() <= until <= limit or (is_stuck and not given.until):
        wanted = given.until or max(usual, limit + timedelta(1))
        cause, _, fix = too_long(since, wanted, policy).partition("\n")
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
        reasons = plan_reasons(replace(plan, cases=plan.cases | {name: case}))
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
    name: str, file: Path, entry: Quarantine, old: Quarantine | None, policy: QuarantinePolicy
) -> Change:
    notes = []
    if entry.until == last_day(entry.since, policy):
        notes.append(f"It cannot be renewed: max_days is {policy.max_days}, from {entry.since}.")
    return Change("renewed" if old else "added", name, shown(file), entry, notes)


def release_entry(name: str, path: Path) -> Change:
    """Validates nothing, so that an entry which is refused can still be taken away."""
    with alone_with(project_root()):
        own_file = folder_of(path) / QUARANTINE_FILE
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
        return Change("released", name, shown(files[0]), None, [])


def _rows_with_entries(path: Path) -> Iterator[tuple[str, Path, int]]:
    problems: list[Problem] = []
    for suite in suite_files(path):
        patterns = read_config(suite, {})[0].cases or ()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            for file in matching(suite.parent, pattern):
                for document, *_ in read_rows(file, problems):
                    if (name := id_of(document.value)) and document.value.get(
                        "quarantine"
                    ) is not None:
                        yield name, document.path, document.line_of(())
    raise_problems(problems)
