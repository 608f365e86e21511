"""Name what kept a trial from giving an answer, in words that a summary may hold."""

import re

from nofluke.model.trial import Trial

_OURS = re.compile(r"The target raised (\w{1,60})\b|The command exited with (-?\d+)")
_CLASS = re.compile(r"(?:[\w.]+\.)?([A-Z]\w{0,50}(?:Error|Exception))\b")
# What test frameworks raise for a wrong answer.
_ASSERTION = re.compile(r"assert|expect|comparison|xunit\.sdk", re.IGNORECASE)
_LABEL = re.compile(r"[A-Za-z][A-Za-z_]{1,29}")


def exception_in(trial: Trial) -> str | None:
    """The class of the exception that a trial ended in, unless that was an assertion."""
    message = trial.message or ""
    if ours := _OURS.match(message):
        name = ours[1] or f"exit code {ours[2]}"
        return None if _ASSERTION.search(name) else name
    found = _CLASS.match(message)
    return found[1] if found and not _ASSERTION.search(found[0]) else None


def error_class(trial: Trial) -> str:
    """A transport fault's class, a check's name, an exception's, or another tool's label."""
    if trial.attempts and (fault := trial.attempts[-1].fault):
        return fault
    if check := next((each for each in trial.checks if each.outcome == "error"), None):
        return f"{check.check} check"
    if trial.message and _LABEL.fullmatch(trial.message):
        return trial.message
    return exception_in(trial) or "other"
