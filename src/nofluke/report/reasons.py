"""Why a run has its verdict, and what it was judged against. The caller escapes the text."""

import re

from nofluke.gate.messages.metrics import move_text, size_text
from nofluke.gate.metrics.change import has_moved
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import listed
from nofluke.report.troubles import main_reasons

_COUNTING_RULES = ("min_pass_rate", "must_pass", "no_baseline", "impure")


def reason_texts(run: Summary, *, every: bool = False) -> list[tuple[str, str]]:
    """Each rule and its message, but for those that only follow from another."""
    reasons = run.reasons if every else main_reasons(run)
    return [(reason.rule, reason.message + _which_cases(run, reason)) for reason in reasons]


def _which_cases(run: Summary, reason: Reason) -> str:
    # An id such as "1" or "a" stands in many a message by chance.
    are_given = reason.rule not in _COUNTING_RULES and all(
        re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", reason.message)
        for name in reason.cases[:3]
    )
    are_all = reason.rule == "incomplete" and len(reason.cases) == len(run.cases) > 1
    return "" if are_given or are_all or not reason.cases else f" Cases: {listed(reason.cases)}."


def baseline_text(run: Summary, *, in_full: bool = False) -> str:
    """What the run was judged against, or that there was nothing."""
    if run.baseline is None:
        return ""
    return (None if in_full else run.baseline.brief) or run.baseline.message


def plain_moves(run: Summary) -> dict[str, str]:
    """The warnings that say only that a metric with no limit moved, each with its gist."""
    return {
        warning: f"{metric} {size_text(metric, change).partition(',')[0]}"
        for metric, change in run.metrics.items()
        if not change.limit and has_moved(metric, change)
        for warning in run.warnings
        if warning.startswith(move_text(metric, change))
    }


def short_warnings(run: Summary) -> list[str]:
    """A change that breaks a case tends to move every figure too, which then takes one line."""
    moves = plain_moves(run) if run.regressions else {}
    others = [warning for warning in run.warnings if warning not in moves]
    return [*others, f"Also moved: {', '.join(moves.values())}."] if moves else others
