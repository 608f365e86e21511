"""A test that used to pass and is now skipped, as for want of a key, keeps the run from green."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from nofluke.model.criteria import Criteria
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted

_SKIPPED = "that used to pass did not run, being skipped or xfail, so a regression would be unseen."


def skipped_reasons(run: Summary, criteria: Criteria, skipped: Collection[str]) -> Iterator[Reason]:
    """`skipped` are the ids of tests, or of files and folders that were skipped whole."""
    # pytest gives that id to a test whose list of parameters is empty.
    ids = {each.removesuffix("[NOTSET]") for each in skipped}
    if not run.partial:  # Otherwise a test of the same name may only have been left out.
        ids |= {each.partition("::")[2] for each in ids} - {""}
    names = tuple(
        name
        for name, case in sorted(criteria.cases.items())
        if name not in run.cases
        and (case.counts.passes or case.has_passed)
        and not case.quarantined
        if not ids.isdisjoint(_ids_of(name))
    )
    if names:
        step = "give --baseline a later run"
        step = step if criteria.source == "run" else "run `nofluke accept` and commit the file"
        advice = f"Give this job what they need, such as a key. If the skip is intended, {step}."
        yield Reason("incomplete", f"{counted(len(names), 'test')} {_SKIPPED}", names, advice)


def _ids_of(test: str) -> Iterator[str]:
    """The test's id, its name in any file, and its file and folders, also as JUnit has them."""
    file, _, name = test.partition("::")
    yield from (test, name, name.partition("[")[0])
    for path in map(str, (file, *PurePosixPath(file).parents)):
        yield from (path, path.removesuffix(".py").replace("/", "."))


def is_about_skips(flag: Reason) -> bool:
    return flag.message.endswith(_SKIPPED)
