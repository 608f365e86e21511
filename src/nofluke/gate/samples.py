"""Two ways to read counts that include errors."""

from collections.abc import Callable, Iterable

from nofluke.model.summary import CaseResult, Counts
from nofluke.stats.exact import Sample

# In a hash, what follows this is for values that a pytest id does not show.
VALUES_MARK = "+"

View = Callable[[Counts], Sample]


def graded(counts: Counts) -> Sample:
    return Sample(counts.failures, counts.passes + counts.failures)


def errors_as_failures(counts: Counts) -> Sample:
    return Sample(counts.failures + counts.errors, counts.total)


def mostly_fails(counts: Counts) -> bool:
    return counts.failures > counts.passes


def summed(parts: Iterable[Counts]) -> Counts:
    passes = failures = errors = 0
    for part in parts:
        passes += part.passes
        failures += part.failures
        errors += part.errors
    return Counts(passes, failures, errors)


def every_trial(case: CaseResult) -> Counts:
    """The planned and the confirmation trials."""
    return case.counts + case.confirmation


def base_trials(case: CaseResult) -> Counts:
    return case.base + case.base_confirmation


def same_definition(one: str | None, other: str | None) -> bool:
    """An imported case has no hash, and is taken to be the case with its id. A pytest case that
    was stored without the part for its parameters' values is taken to have had today's."""
    if one is None or other is None or one == other:
        return True
    return one == without_values(other) or other == without_values(one)


def without_values(hash: str) -> str:
    return hash.partition(VALUES_MARK)[0]
