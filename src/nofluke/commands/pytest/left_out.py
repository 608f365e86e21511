"""The tests that gave no sample, or fewer than they seem to, and what a run says of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Reason
from nofluke.model.words import counted, listed

_MAKE_THEM_DIFFER = (
    "Ask the model in the test or in a function fixture, with no fixed seed or cassette. "
    "If the answers are meant to be fixed, set deterministic = true."
)


class LeftOut:
    """`copies` has the cause for each test whose trials are copies of one."""

    def __init__(self) -> None:
        self.skipped: dict[str, CaseResult] = {}
        self.sometimes_skipped: set[str] = set()
        self.copies: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        """Whether the test can give no further sample."""
        return name in self.skipped or name in self.sometimes_skipped or name in self.copies

    def applied_to(self, cases: Mapping[str, CaseResult]) -> dict[str, CaseResult]:
        kept = {name: case for name, case in cases.items() if name not in self.skipped}
        return kept | {
            name: replace(kept[name], copies=True, confirm=False) for name in self.copies
        }

    def reasons(
        self, cases: Mapping[str, CaseResult], criteria: Criteria, *, has_base: bool
    ) -> Iterator[Reason]:
        if names := sorted(n for n, c in self.skipped.items() if c.must_pass and not c.quarantined):
            message = f"{counted(len(names), 'test')} that must always pass did not run."
            advice = "Remove the skip or xfail, or deselect the test."
            yield Reason("incomplete", message, tuple(names), advice)

        def is_unexplained(name: str) -> bool:
            case, before = cases[name], criteria.cases.get(name)
            if not case.failures or case.quarantined or case.must_pass or name in criteria.expected:
                return False
            return (
                has_base or criteria.policies.bar is None or bool(before and before.counts.passes)
            )

        if names := sorted(filter(is_unexplained, self.copies)):
            message = (
                f"{counted(len(names), 'test')} failed on copies of one answer, which cannot tell "
                "a regression from a fluke."
            )
            yield Reason("incomplete", message, tuple(names), _MAKE_THEM_DIFFER)

    def notes(self, criteria: Criteria) -> Iterator[str]:
        if skipped := sorted(self.skipped):
            yield (
                f"{counted(len(skipped), 'test')} gave no trial, being skipped or xfail: "
                f"{listed(skipped)}."
            )
        if known := [name for name in skipped if name in criteria.cases]:
            yield (
                f"The baseline has {counted(len(known), 'test')} that did not run, so a "
                f"regression there would not be seen: {listed(known)}."
            )
        if names := sorted(self.sometimes_skipped):
            yield f"Skipped or xfail in some trials only, which count as not run: {listed(names)}."
        by_cause = defaultdict(list)
        for name, cause in sorted(self.copies.items()):
            by_cause[cause].append(name)
        for cause, names in by_cause.items():
            yield (
                f"The repeats of {counted(len(names), 'test')} are copies of one answer, since "
                f"{cause}: {listed(names)}. They enter no baseline and get no extra trials."
            )
