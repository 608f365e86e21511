"""Trials that could not be graded."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, words
from nofluke.model.words import counted, percent

_MAY_HIDE_FAILURES = (
    "The trials that would fail may be the ones that error. Mend the errors' cause."
)


@words.register
def _too_many_errors(cause: causes.TooManyErrors) -> Words:
    return Words(
        f"{cause.errors:,} of {counted(cause.planned, 'trial')} errored "
        f"({percent(cause.errors / cause.planned)}); "
        f"max_error_share is {percent(cause.max_share)}.",
        "Errors are not wrong answers: mend their cause.",
    )


@words.register
def _never_graded(cause: causes.NeverGraded) -> Words:
    return Words(f"{counted(len(cause.cases), 'case')} had no graded trial.")


@words.register
def _errors_mask_cases(cause: causes.ErrorsMaskCases) -> Words:
    return Words(
        f"Errors could hide a regression in {counted(len(cause.cases), 'case')}: counted as "
        "failures, they are beyond chance.",
        _MAY_HIDE_FAILURES,
    )


@words.register
def _errors_mask_suite(cause: causes.ErrorsMaskSuite) -> Words:
    return Words(
        "Errors could hide a fall of the suite: counted as failures, it is beyond chance.",
        _MAY_HIDE_FAILURES,
    )
