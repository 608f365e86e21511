"""Give the cases of earlier runs and accepted counts the ids that they have today.

A case that has another id and the same hash was only renamed or moved. It keeps its history, its
reds and its accepted counts, and the gate sees only today's ids.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from nofluke.model.criteria import AcceptedCase
from nofluke.model.summary import Summary
from nofluke.store.accepted import accepted_path, read_accepted
from nofluke.store.index import IndexEntry, summaries


class _Hashed(Protocol):
    @property
    def hash(self) -> str | None: ...


_Case = TypeVar("_Case", bound=_Hashed)


def history_for(run: Summary, chosen: Iterable[IndexEntry]) -> Iterator[Summary]:
    """The chosen runs' summaries, with the ids that their cases have in `run`."""
    return (with_todays_ids(past, run) for past in summaries(chosen))


def accepted_for(run: Summary) -> dict[str, AcceptedCase]:
    return under_todays_ids(read_accepted(accepted_path(run)).get(run.suite, {}), run)


def under_todays_ids(cases: Mapping[str, _Case], run: Summary) -> dict[str, _Case]:
    ids = _new_ids(cases, run)
    return {ids.get(name, name): case for name, case in cases.items()}


def _new_ids(then: Mapping[str, _Hashed], run: Summary) -> dict[str, str]:
    """Today's id for each earlier one that changed. Where several share a hash, none is guessed."""
    if run.partial and run.origin != "run":
        return {}  # A test's hash omits its fixtures, so a deselected twin may be another test.
    gone, new = _unmatched(then, run.cases), _unmatched(run.cases, then)
    ids = {old[0]: new[h][0] for h, old in gone.items() if len(old) == len(new.get(h, ())) == 1}
    # When ids shift, as row numbers do, a deleted case's id may be another case's today.
    return ids | {name: f"{name} (as it was)" for name in then.keys() & ids.values() - ids.keys()}


def _unmatched(cases: Mapping[str, _Hashed], others: Mapping[str, _Hashed]) -> dict[str, list[str]]:
    """By hash, the ids under which `others` have no such case."""
    found = defaultdict(list)
    for name, case in cases.items():
        if case.hash and not (name in others and others[name].hash == case.hash):
            found[case.hash].append(name)
    return found


def with_todays_ids(past: Summary, run: Summary) -> Summary:
    if not (ids := _new_ids(past.cases, run)):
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
    return replace(renamed, cases=keys(past.cases), case_metrics=metrics)
