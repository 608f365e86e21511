"""GitHub's workflow commands, which put a message on the run's page and on a line of the diff."""

from collections.abc import Iterator, Sequence
from itertools import islice

from nofluke.formats.escape import plain
from nofluke.model.summary import Summary
from nofluke.model.words import shortened
from nofluke.report.figures import case_text, source_line
from nofluke.report.reasons import fall_texts, reason_texts, troubled_cases

# GitHub shows no more than this many of each level for a step.
_MOST_OF_A_LEVEL = 10
_MOST_CHARACTERS = 1500


def annotations(runs: Sequence[Summary]) -> list[str]:
    """An annotation for every reason and warning, and for as many blamed cases as there is room."""
    reasons = [
        annotation("error", text + _base(run), title=f"{run.suite}: {run.verdict} ({rule})")
        for run in runs
        for rule, text in reason_texts(run)
    ]
    cases = (line for run in runs for line in _blamed_cases(run))
    errors = [*reasons, *islice(cases, _MOST_OF_A_LEVEL)]
    warnings = [annotation("warning", text, title=r.suite) for r in runs for text in r.warnings]
    return errors[:_MOST_OF_A_LEVEL] + warnings[:_MOST_OF_A_LEVEL]


def _base(run: Summary) -> str:
    return f" The base commit is {run.against[:8]}." if run.against else ""


def annotation(level: str, message: str, **properties: object) -> str:
    given = [
        f"{name}={_encoded(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value is not None
    ]
    return f"::{level} {','.join(given)}::{_encoded(message)}"


def _encoded(text: str) -> str:
    return plain(shortened(text, _MOST_CHARACTERS)).replace("%", "%25")


def _blamed_cases(run: Summary) -> Iterator[str]:
    """Annotate the line of each case that a reason names. Errors are left out, since they are not
    the fault of that line."""
    rules = {
        name: reason.rule
        for reason in reversed(run.reasons)
        if reason.rule != "incomplete"
        for name in reason.cases
    }
    falls = fall_texts(run)
    for name in dict.fromkeys([*troubled_cases(run), *rules]):
        case = run.cases.get(name)
        if case is None or name not in rules or case.source is None:
            continue
        message = f"{name}: {case_text(case, run.origin)}. {falls.get(name, '')}".rstrip()
        file, line = source_line(case.source)
        yield annotation("error", message, file=file, line=line, title=f"{rules[name]}: {name}")
