"""Give the cases of earlier runs and accepted counts the ids that they have today.

A case that has another id and the same definition was only renamed or moved. It keeps its history,
its reds and its accepted counts, and the gate sees only today's ids and hashes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from nofluke.model.criteria import AcceptedCase
from nofluke.model.summary import CaseResult, Definition, Summary
from nofluke.store.accepted import accepted_path, key_in, read_accepted
from nofluke.store.index import IndexEntry, summaries

_Case = TypeVar("_Case", AcceptedCase, CaseResult, Definition)
_Defined = AcceptedCase | CaseResult | Definition
_Cases = Mapping[str, _Defined]


def history_for(run: Summary, chosen: Iterable[IndexEntry]) -> Iterator[Summary]:
    """The chosen runs' summaries, with the ids that their cases have in `run`."""
    return (with_todays_ids(past, run) for past in summaries(chosen))


def accepted_for(run: Summary) -> dict[str, AcceptedCase]:
    suites = read_accepted(accepted_path(run))
    return under_todays_ids(suites.get(key_in(suites, run), {}), run)


def under_todays_ids(cases: Mapping[str, _Case], run: Summary) -> dict[str, _Case]:
    ids = _ids_today(cases, run)
    return {
        ids.get(name, name): replace(case, hash=today.hash)
        if (today := run.cases.get(ids.get(name, "")))
        else case
        for name, case in cases.items()
    }


def _ids_today(then: _Cases, run: Summary) -> dict[str, str]:
    if not shows_renames(run):
        return {}
    ids = new_ids(then, run.cases)
    # When ids shift, as row numbers do, a deleted case's id may be another case's today.
    return ids | {name: f"{name} (as it was)" for name in then.keys() & ids.values() - ids.keys()}


def shows_renames(run: Summary) -> bool:
    """A test's hash omits its fixtures, so a deselected twin may be another test."""
    return run.origin == "run" or not run.partial


def new_ids(then: _Cases, now: _Cases) -> dict[str, str]:
    """Today's id for each earlier one that changed. Where several are alike, none is guessed."""
    ids: dict[str, str] = {}
    for part in (_content_of, lambda name, case: case.hash):
        gone, new = _unmatched(then, now, part), _unmatched(now, then, part)
        ids |= {old[0]: new[key][0] for key, old in gone.items() if len(old) == len(new[key]) == 1}
    return ids


def _content_of(name: str, case: _Defined) -> str | None:
    """Another tool's report gives only a test's file and name, and the name outlasts a move."""
    return case.content if case.hash else name.partition("::")[2]


def _unmatched(
    cases: _Cases, others: _Cases, part: Callable[[str, _Defined], str | None]
) -> dict[str, list[str]]:
    """By that `part` of their definition, the ids under which `others` have no such case."""
    found = defaultdict(list)
    for name, case in cases.items():
        if not (name in others and others[name].hash == case.hash) and (key := part(name, case)):
            found[key].append(name)
    return found


def with_todays_ids(past: Summary, run: Summary) -> Summary:
    if not (ids := _ids_today(past.cases, run)):
        return past

    def keys(by_case: Mapping[str, Any]) -> dict[str, Any]:
        return {ids.get(name, name): value for name, value in by_case.items()}

    def findings(value: Any) -> Any:
        """Outside its tables, a summary names cases in tuples, and in fields called `case`."""
        if isinstance(value, tuple):
            return tuple(ids.get(v, v) if isinstance(v, str) else findings(v) for v in value)
        if not isinstance(value, Struct):
            return value
        fields = asdict(value).items()
        return replace(
            value, **{f: ids.get(v, v) if f == "case" else findings(v) for f, v in fields}
        )

    if metrics := past.case_metrics:
        tables = {side: each for side, each in asdict(metrics).items() if isinstance(each, dict)}
        sides = {side: {m: keys(by) for m, by in each.items()} for side, each in tables.items()}
        metrics = replace(metrics, **sides)
    renamed: Summary = findings(past)
    return replace(renamed, cases=under_todays_ids(past.cases, run), case_metrics=metrics)
