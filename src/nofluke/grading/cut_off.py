"""What a reply that was cut off cannot show: that something is absent from it."""

import re
from typing import Any

from nofluke.grading.patterns import is_for_absence
from nofluke.model.answer import Answer

_SEE_EVERY_TURN = ("redacted", "forbidden_tools", "max_tool_calls", "judge")
_FORBIDS = re.compile(r"(?i)\b(?:no|not|never|nothing|none|without|avoids?|free of|only)\b|n't\b")


def doubt_about(name: str, expected: Any, answer: Answer) -> str | None:
    """Why a check that held may not pass."""
    turn = answer.cut_turn if name in _SEE_EVERY_TURN else answer
    if turn is None or not turn.is_cut_off:
        return None
    if not (turn.text.strip() or turn.tool_calls):
        return f"{was_cut_off(turn)} before it said anything"
    if _is_for_absence(name, expected):
        return f"{was_cut_off(turn)}, so the rest of it could not be checked"
    return None


def was_cut_off(answer: Answer) -> str:
    return f"the reply was cut off (stop reason: {answer.stop_reason})"


def _is_for_absence(name: str, expected: Any) -> bool:
    if name == "refusal":
        return not expected
    if name == "regex":
        return any(map(is_for_absence, expected))
    if name == "judge":
        return bool(expected["negate"] or _FORBIDS.search(expected["rubric"]))
    return name == "must_not_contain" or name in _SEE_EVERY_TURN
