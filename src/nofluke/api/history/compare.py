"""Compare two stored runs."""

from nofluke.analysis.compare import Comparison, compare
from nofluke.model.errors import UsageError
from nofluke.store.find import find_run


def compare_runs(a: str, b: str, *, vary_code: bool = False) -> Comparison:
    old, new = find_run(a).summary, find_run(b).summary
    codes = {old.fingerprint.code, new.fingerprint.code}
    if len(codes) == 2 and None not in codes and not vary_code:
        raise UsageError(
            "the code fingerprints differ, so a difference could come from the code",
            place=f"{a} and {b}",
            fix="Run both on the same code, or pass --vary code if the code is under test.",
        )
    comparison = compare(old, new)
    if not comparison.cases:
        raise UsageError(
            "the runs share no active, graded case with the same definition",
            place=f"{a} and {b}",
            fix="Compare two runs of the same cases.",
        )
    return comparison
