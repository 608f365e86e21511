"""What history adds to the criteria of a run that has a base commit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from nofluke.gate.baseline.expectation import Expectation, PastRun, past_run
from nofluke.gate.samples import same_definition, summed
from nofluke.gate.scoring import scored
from nofluke.model.base_commit import Doubt
from nofluke.model.criteria import AcceptedCase, Criteria
from nofluke.model.summary import Counts, Summary

_MOST_LESSONS = 20


def with_lessons(run: Summary, history: list[PastRun], others: Iterable[Summary]) -> list[PastRun]:
    """History, and the runs of other branches that had one of its commits as their base.

    `others` is newest first. A base commit that is older than history may have had other settings.
    """
    known = {run.run_id, *(past.summary.run_id for past in history)}
    since = history[0].summary.started_at if history else None
    lessons = (
        past_run(scored(other, run.policies.gate))._replace(is_lesson=True)
        for other in others
        if other.run_id not in known and not any(_differences(other, run))
        if since is None or other.started_at > since
    )
    series = list(history)
    for lesson in islice((each for each in lessons if each.mute is not None), _MOST_LESSONS):
        started, base = lesson.summary.started_at, lesson.summary.against
        places = [n for n, past in enumerate(series, 1) if past.summary.commit == base]
        earlier = sum(past.summary.started_at < started for past in series)
        series.insert(places[-1] if places else earlier, lesson)
    return series


def for_base(
    criteria: Criteria,
    run: Summary,
    found: Mapping[str, Expectation],
    history: Sequence[PastRun],
    accepted: Mapping[str, AcceptedCase],
    *,
    merged: bool,
) -> Criteria:
    latest = history[-1] if history else None
    differences = _differences(latest.summary, run) if latest else ()
    outside = (n for n in latest.outside if not latest.predates(accepted.get(n))) if latest else ()
    return replace(
        criteria,
        outside=frozenset(outside),
        outside_falls_block=merged and not run.dirty,
        formerly=dict(_formerly(run, criteria, history, accepted)),
        best={name: case.best for name, case in found.items() if case.best},
        doubts=tuple(Doubt("settings", what) for what in differences),
    )


def _differences(one: Summary, other: Summary) -> Iterator[str]:
    """In what applies to both versions of a run."""
    first, second = one.asked.set, other.asked.set
    for key in sorted({*first, *second}):
        if first.get(key) != second.get(key):
            yield f"--set {key}"
    if judge_of(one.config) != judge_of(other.config):
        yield "the judge"


def judge_of(config: Mapping[str, object]) -> object:
    """Without its address, since a local server's port changes from job to job."""
    judge = config.get("judge")
    if not isinstance(judge, dict):
        return None
    return {
        key: value | {"base_url": None} if isinstance(value, dict) else value
        for key, value in judge.items()
    }


def _formerly(
    run: Summary,
    criteria: Criteria,
    history: Sequence[PastRun],
    accepted: Mapping[str, AcceptedCase],
) -> Iterator[tuple[str, Counts]]:
    latest = history[-1] if history else None
    witness = latest and latest.summary.base
    waiting = latest.unjudged.intersection(witness.redefined) if latest and witness else ()
    for name, known in criteria.cases.items():
        today = run.cases.get(name)
        if today is None and run.partial:
            continue
        if today and same_definition(known.hash, today.hash) and name not in waiting:
            continue
        parts = [past.summary.cases.get(name) for past in history if name not in past.unjudged]
        yield (
            name,
            summed(
                part.counts
                for part in (*parts, accepted.get(name))
                if part and not (today and same_definition(part.hash, today.hash))
            ),
        )
