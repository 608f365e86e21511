"""Join a case's `expect` to the suite's `[expect]`, and prepare each check's argument."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from nofluke.formats.document import Document
from nofluke.formats.validation import problems_in
from nofluke.grading.base import CaseFacts, Check, Several
from nofluke.grading.table import OPTIONS, checks_in
from nofluke.model.errors import UsageError, raise_problems
from nofluke.suite.case_schema import Expect


class Expectations:
    """The checks that a suite gives every case. A mistake in them is refused at once."""

    def __init__(self, config_file: Document, schema: type[Expect]) -> None:
        self._file, self._shared = config_file, dict[str, Any]()
        if "expect" in config_file.value:
            table = config_file.part("expect")
            try:
                self._shared = schema.model_validate(table.value, strict=True).given()
            except ValidationError as error:
                raise_problems(problems_in(error, table, schema))

    def of_case(
        self, own: dict[str, Any], facts: CaseFacts, case: Document
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """All that a case expects: as loaded, which its hash covers, and as filled in for grading.

        The case's options replace the suite's, and its checks are added to the suite's.
        """
        options = {name: value for name, value in (self._shared | own).items() if name in OPTIONS}
        loaded: dict[str, Any] = {}
        filled: dict[str, Any] = {}
        parts = [(own, facts, case)]
        if self._shared:
            parts.insert(
                0, (self._shared, facts._replace(folder=self._file.path.parent), self._file)
            )
        for given, known, document in parts:
            for check, written in checks_in(given):
                if check.validate:
                    _placed(document, check, check.validate, written, options)
                argument = _placed(document, check, check.load, written, known)
                ready = _placed(case, check, check.fill, argument, known)
                if check.name not in loaded:
                    loaded[check.name], filled[check.name] = argument, ready
                elif repr(loaded[check.name]) != repr(argument):  # by repr, since True == 1
                    loaded[check.name] = Several([loaded[check.name], argument])
                    filled[check.name] = Several([filled[check.name], ready])
        if not loaded:
            fix = 'Add one, such as must_contain: ["10 days"], here or under the suite\'s [expect].'
            raise UsageError("the case has no check", place=case.place("expect"), fix=fix)
        return loaded | options, filled | options


def _placed(
    document: Document, check: Check, step: Callable[..., Any] | None, argument: Any, more: Any
) -> Any:
    """Pass the argument through one of the check's steps, and give any error the check's line."""
    try:
        return step(argument, more) if step else argument
    except ValueError as error:
        cause, _, fix = str(error).partition("\n")
        raise UsageError(cause, place=document.place("expect", check.name), fix=fix) from None
    except UsageError as error:
        where = document.place("expect", check.name)
        error.problems = [each._replace(place=each.place or where) for each in error.problems]
        raise
