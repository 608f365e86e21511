"""Read a stored run as a sample. A replayed trial only repeats an older one, so it is left out."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nofluke.gate.measure import measure
from nofluke.gate.replay.live import live_only
from nofluke.model.summary import CaseResult, Rate, Summary
from nofluke.model.words import counted


def as_sample(run: Summary) -> Summary:
    """The run's live trials. If some case has none, the others cannot stand for the suite, so the
    run has no pass rate or score."""
    if (live := live_only(run)) is run:
        return run
    live = measure(live)
    if any(map(is_wholly_replayed, live.active.values())):
        return replace(live, pass_rate=Rate(None), score=None, pass_hat_k={}, pass_at_k={})
    return live


def is_wholly_replayed(case: CaseResult) -> bool:
    """Whether none of the case's planned trials was live."""
    return case.replay is not None and len(case.replayed) == case.planned


def has_replays(run: Summary) -> bool:
    return any(case.has_replays or is_wholly_replayed(case) for case in run.cases.values())


def replay_notes(runs: Iterable[Summary]) -> Iterator[str]:
    if number := sum(map(has_replays, runs)):
        yield (
            f"Replayed trials only repeat older ones, so those of {counted(number, 'run')} are "
            "left out. A run with a case that was only replayed has no pass rate here; "
            "`nofluke run --no-replay` gives one."
        )
