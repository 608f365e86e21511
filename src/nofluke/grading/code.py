"""Checks that run the user's code."""

import shlex
from typing import Any

from nofluke.formats.masking import masked
from nofluke.grading.base import CheckError, Mismatch, Services, quoted
from nofluke.model.answer import Answer

_NOT_RUNNABLE = (126, 127)


def python(reference: str, answer: Answer, services: Services) -> Mismatch | None:
    try:
        result = services.call_function(reference, answer.data)
    except AssertionError as error:
        return Mismatch(
            f"{reference}: {str(error) or 'its assertions to hold'}", quoted(answer.text)
        )
    if type(result).__name__ not in ("bool", "bool_"):
        raise CheckError(f"{reference} returned {result!r}; it must return True or False")
    return None if result else Mismatch(f"{reference} to return True", quoted(answer.text))


def command(expected: dict[str, Any], answer: Answer, services: Services) -> Mismatch | None:
    code, printed = services.run_command(expected["run"], answer.text)
    if code == expected["exit_code"]:
        return None
    ending = f"exit {code}: {masked(printed).strip()[-1000:]}".removesuffix(": ")
    if code in _NOT_RUNNABLE:
        raise CheckError(f"a program could not be run ({ending})")
    return Mismatch(f"`{shlex.join(expected['run'])}` to exit {expected['exit_code']}", ending)
