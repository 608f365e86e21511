"""Small ways to read a case's counts, which all the rules share."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from nofluke.model.summary import ERROR, FAIL, PASS, CaseResult, Counts
from nofluke.stats.exact import Sample

# A tolerance, so that floating-point error cannot put a figure on the wrong side of a threshold.
ROUNDING = 1e-9
# In a pytest case's hash, this precedes the digest of parameter values that its id does not show.
VALUES_MARK = "+"

# A way to turn counts into failures out of trials: `graded` or `errors_as_failures`.
View = Callable[[Counts], Sample]


def graded(counts: Counts) -> Sample:
    return Sample(counts.failures, counts.passes + counts.failures)


def errors_as_failures(counts: Counts) -> Sample:
    return Sample(counts.failures + counts.errors, counts.total)


def mostly_fails(counts: Counts) -> bool:
    return counts.failures > counts.passes


def counts_of(outcomes: str) -> Counts:
    return Counts(outcomes.count(PASS), outcomes.count(FAIL), outcomes.count(ERROR))


def with_outcomes(case: CaseResult, outcomes: str, **changes: object) -> CaseResult:
    """The case with these planned trials, and the counts that go with them."""
    passes, failures, errors = map(outcomes.count, (PASS, FAIL, ERROR))
    return replace(
        case, passes=passes, failures=failures, errors=errors, outcomes=outcomes, **changes
    )


def summed(parts: Iterable[Counts]) -> Counts:
    passes = failures = errors = 0
    for part in parts:
        passes += part.passes
        failures += part.failures
        errors += part.errors
    return Counts(passes, failures, errors)


def less(counts: Counts, part: Counts) -> Counts:
    return Counts(
        counts.passes - part.passes, counts.failures - part.failures, counts.errors - part.errors
    )


def every_trial(case: CaseResult) -> Counts:
    """The change's planned and extra trials."""
    return case.counts + case.confirmation


def base_trials(case: CaseResult) -> Counts:
    return case.base + case.base_confirmation


def planned_trials(cases: Mapping[str, CaseResult]) -> int:
    return sum(case.planned for case in cases.values())


def same_definition(one: str | None, other: str | None) -> bool:
    """Whether two hashes stand for the same definition of a case.

    An imported case has no hash, and matches any. A pytest case that was stored without the
    digest of its parameter values matches whatever values it has today.
    """
    if one is None or other is None or one == other:
        return True
    return one == without_values(other) or other == without_values(one)


def without_values(hash: str) -> str:
    return hash.partition(VALUES_MARK)[0]
