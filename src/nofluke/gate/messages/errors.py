"""Trials that could not be graded."""

import math
from collections.abc import Mapping

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, sentence, words
from nofluke.gate.scoring import MOST_ERRORS_TO_SCORE
from nofluke.model.words import counted, listed, percent

_MAY_HIDE_FAILURES = "The trials that would fail may be the ones that error. Fix the errors' cause."
_FIX_ERRORS = "Errors are not wrong answers: fix their cause."


def by_class(errors: Mapping[str, int]) -> str:
    ranked = sorted(errors.items(), key=lambda pair: -pair[1])
    return listed([f"{kind} {number:,}" for kind, number in ranked])


def _errored(errors: int, planned: int, classes: Mapping[str, int]) -> str:
    kinds = f": {by_class(classes)}" if classes else ""
    return f"{errors:,} of {counted(planned, 'trial')} errored ({percent(errors / planned)}{kinds})"


@words.register
def _too_many_errors(cause: causes.TooManyErrors) -> Words:
    share, advice = cause.errors / cause.planned, _FIX_ERRORS
    if share <= MOST_ERRORS_TO_SCORE and not cause.stopped:
        enough = math.ceil(share * 100 - 1e-9) / 100
        advice += (
            f" If this many are usual, set max_error_share = {enough:g} under [gate] "
            f'(`nofluke gate --max-error-share {enough:g}`), or errors = "fail" to score them as '
            "failures."
        )
    return Words(
        f"{_errored(cause.errors, cause.planned, cause.by_class)}; "
        f"max_error_share is {percent(cause.max_share)}.",
        advice,
    )


@words.register
def _one_exception(cause: causes.OneException) -> Words:
    return Words(
        f"{cause.trials:,} of {counted(cause.planned, 'trial')} ended in {cause.exception} before "
        "giving an answer, so this run measured nothing and will be no baseline.",
        f"Fix what causes {cause.exception}: often a key, a setting or a package that this job "
        "lacks, or else a bug that every case meets.",
    )


@sentence.register
def _some_errors(caution: causes.SomeErrors) -> str:
    text = (
        f"{_errored(caution.errors, caution.planned, caution.by_class)}, which max_error_share "
        "allows. They count neither as passes nor as failures."
    )
    if names := caution.never_graded:
        text += f" {counted(len(names), 'case')} had no graded trial: {listed(names)}."
    return text


@sentence.register
def _baseline_ungraded(caution: causes.BaselineUngraded) -> str:
    return (
        f"{counted(len(caution.cases), 'case')} failed here and only errored in the baseline, so "
        f"there is nothing to compare with: {listed(caution.cases)}."
    )


@words.register
def _never_graded(cause: causes.NeverGraded) -> Words:
    return Words(f"{counted(len(cause.cases), 'case')} had no graded trial.", _FIX_ERRORS)


@words.register
def _errors_mask_cases(cause: causes.ErrorsMaskCases) -> Words:
    return Words(
        f"Errors could hide a regression in {counted(len(cause.cases), 'case')}: if they are "
        "failures, that is more than chance explains.",
        _MAY_HIDE_FAILURES,
    )


@words.register
def _errors_mask_suite(cause: causes.ErrorsMaskSuite) -> Words:
    return Words(
        "Errors could hide a fall of the suite: if they are failures, that is more than chance "
        "explains.",
        _MAY_HIDE_FAILURES,
    )
