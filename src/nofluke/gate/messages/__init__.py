"""Moved."""

from nofluke.model.summary import Reason


def reason_for(reason: Reason) -> Reason:  # transitional
    return reason


def warning_for(warning: str) -> str:  # transitional
    return warning
