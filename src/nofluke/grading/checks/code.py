"""`python`, `command` and `[checks]`: let the user's own function or program grade the output."""

import shlex
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from nofluke.formats.fields import Texts, short_for
from nofluke.formats.mask import excerpt, masked
from nofluke.formats.references import split_command
from nofluke.formats.validation import Schema
from nofluke.grading.base import Check, CheckContext, CheckError, Mismatch, Needs, quoted
from nofluke.model.metrics import BadMetric, checked_metrics
from nofluke.model.transcript import Transcript
from nofluke.model.trial import CheckResult, Grade, Outcome

# The exit codes with which a shell says that it could not run a program.
_NOT_RUNNABLE = (126, 127)
_LONGEST_REASON = 2000


def _split_words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    lexer = shlex.shlex(value, punctuation_chars=True)
    if any(set(token) <= set("&|;<>") for token in lexer):
        raise ValueError('no shell runs this\nWrite ["sh", "-c", "..."] to use one.')
    return split_command(value)


class CommandExpectation(Schema):
    run: Annotated[Texts, BeforeValidator(_split_words)]
    exit_code: int = 0


def _python(
    reference: str, transcript: Transcript, context: CheckContext
) -> Mismatch | CheckResult | None:
    call = partial(context.services.call_function, reference, transcript.data)
    return _graded_by(call, "python", reference, transcript)


def _own(
    name: str, given: dict[str, Any], transcript: Transcript, context: CheckContext
) -> Mismatch | CheckResult | None:
    call = partial(context.services.call_own_check, name, transcript.data, given["argument"])
    return _graded_by(
        call, name, f"{given['function']} with {quoted(given['argument'])}", transcript
    )


def _graded_by(
    call: Callable[[], Any], check: str, function: str, transcript: Transcript
) -> Mismatch | CheckResult | None:
    try:
        result = call()
    except AssertionError as error:
        why = str(error) or "its assertions to hold"
        return Mismatch(f"{function}: {why}", quoted(transcript.output))
    grade = result if isinstance(result, Grade) else Grade(result)
    if type(grade.passed).__name__ not in ("bool", "bool_"):
        raise CheckError(
            f"{function} returned {result!r}; it must return True or False, "
            "alone or as nofluke.Grade(passed, score, reason)"
        )
    try:
        scores = tuple(checked_metrics({check: grade.score}).values())
    except BadMetric as error:
        raise CheckError(f"{function} gave a score that cannot be used. {error}") from None
    said = ": ".join(filter(None, [*(f"{score:.2f}" for score in scores), str(grade.reason or "")]))
    if not said:
        return None if grade else Mismatch(f"{function} to return True", quoted(transcript.output))
    outcome: Outcome = "pass" if grade else "fail"
    return CheckResult(check, outcome, got=excerpt(said, _LONGEST_REASON), scores=scores)


def _command(
    expected: dict[str, Any], transcript: Transcript, context: CheckContext
) -> Mismatch | None:
    code, printed = context.services.run_command(expected["run"], transcript.output)
    if code == expected["exit_code"]:
        return None
    ending = f"exit {code}: {masked(printed).strip()[-1000:]}".removesuffix(": ")
    if code in _NOT_RUNNABLE:
        raise CheckError(f"a program could not be run ({ending})")
    return Mismatch(f"`{shlex.join(expected['run'])}` to exit {expected['exit_code']}", ending)


@cache
def own_check(name: str) -> Check:
    """The check that `[checks]` names. Its argument is `{"function": ..., "argument": ...}`."""
    return Check(
        name,
        Any,
        partial(_own, name),
        slow=True,
        needs=lambda given: Needs(functions=(given["function"],)),
    )


PYTHON = Check(
    "python",
    Texts,
    _python,
    per_item=True,
    lists="phrases",
    slow=True,
    needs=lambda functions: Needs(functions=tuple(functions)),
)
COMMAND = Check(
    "command",
    Annotated[CommandExpectation, short_for("run")],
    _command,
    slow=True,
    needs=lambda expected: Needs(commands=(expected["run"],)),
)
