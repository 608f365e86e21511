"""A test that used to pass and is now skipped, as for want of a key, keeps the run from green."""

from collections.abc import Collection, Iterator, Mapping

from nofluke.lifecycle.renames import accepted_for
from nofluke.model.criteria import AcceptedCase, BaselineCase, Criteria
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted

_SKIPPED = "that used to pass did not run, being skipped or xfail, so a regression would be unseen."


def skipped_reasons(run: Summary, criteria: Criteria, skipped: Collection[str]) -> Iterator[Reason]:
    """`skipped` are the ids of tests, or of files that were skipped whole.

    Accepted counts that cover every test which ran say which tests are owed. Accepting a run
    without a test then settles it, although history still has that test.
    """
    if not skipped:
        return
    is_named = criteria.source == "run"
    owed: Mapping[str, AcceptedCase | BaselineCase] = criteria.cases
    ran = {name for name, case in run.cases.items() if name in owed and not case.copies}
    if not is_named and (accepted := accepted_for(run)) and ran <= accepted.keys():
        owed = accepted
    names = tuple(
        name
        for name, case in sorted(owed.items())
        if name not in run.cases and case.counts.passes and not case.quarantined
        if any(each in skipped for each in _ids_of(name))
    )
    if names:
        step = "give --baseline a later run"
        step = step if is_named else "run `nofluke accept` and commit the file"
        advice = f"Give this job what they need, such as a key. If the skip is intended, {step}."
        yield Reason("incomplete", f"{counted(len(names), 'test')} {_SKIPPED}", names, advice)


def _ids_of(test: str) -> tuple[str, ...]:
    """The test's own id, its file's, and the name that pytest gives that file in a JUnit report."""
    file = test.partition("::")[0]
    return test, file, file.removesuffix(".py").replace("/", ".")


def is_about_skips(flag: Reason) -> bool:
    return flag.message.endswith(_SKIPPED)
