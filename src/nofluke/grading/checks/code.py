"""`python` and `command`: let the user's own function or program grade the output."""

import shlex
from typing import Annotated, Any

from pydantic import BeforeValidator

from nofluke.formats.fields import Texts, short_for
from nofluke.formats.mask import masked
from nofluke.formats.validation import Schema
from nofluke.grading.base import Check, CheckContext, CheckError, Mismatch, Needs, quoted
from nofluke.model.transcript import Transcript

# The exit codes with which a shell says that it could not run a program.
_NOT_RUNNABLE = (126, 127)


def _split_words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    lexer = shlex.shlex(value, punctuation_chars=True)
    if any(set(token) <= set("&|;<>") for token in lexer):
        raise ValueError('no shell runs this\nWrite ["sh", "-c", "..."] to use one.')
    return shlex.split(value)


class CommandExpectation(Schema):
    run: Annotated[Texts, BeforeValidator(_split_words)]
    exit_code: int = 0


def _python(reference: str, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    try:
        result = context.services.call_function(reference, transcript.data)
    except AssertionError as error:
        return Mismatch(
            f"{reference}: {str(error) or 'its assertions to hold'}", quoted(transcript.output)
        )
    if type(result).__name__ not in ("bool", "bool_"):
        raise CheckError(f"{reference} returned {result!r}; it must return True or False")
    return None if result else Mismatch(f"{reference} to return True", quoted(transcript.output))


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
