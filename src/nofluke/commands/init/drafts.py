"""A case on its way from another tool's file to ours, and the checks that it asks for."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.document import Document
from nofluke.formats.fields import as_list, with_numbers
from nofluke.formats.templates import template
from nofluke.grading.base import CaseFacts
from nofluke.grading.table import checks_in
from nofluke.model.errors import UsageError
from nofluke.suite.case_schema import Expect

# Two of one of these can be written as one with both their lists.
_ADD_UP = {"must_contain", "must_not_contain", "regex", "tool_called", "judge"}
_MAY_REPEAT = {*_ADD_UP, "contains_any", "json_schema"}
_BLIND_TO_CASE = {"judge", "json_schema", "refusal", "max_tool_calls"}


class LeftOut(NamedTuple):
    """Something in the file that the converted suite does not check."""

    what: str
    where: Document


class Wanted(NamedTuple):
    check: str
    argument: Any
    ignore_case: bool = False


@dataclass
class Draft:
    """`fields` are written as they are, and `wanted` is added to their `expect`.

    `answer` is a bare expected answer that became a check.
    """

    source: Document
    fields: dict[str, Any]
    wanted: list[Wanted] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    answer: Any = None

    def want(self, wanted: Wanted | None, otherwise: LeftOut) -> None:
        """Add a check, or note `otherwise` if there is none or nofluke could not use it."""
        if wanted is None or not _is_usable(wanted):
            self.left_out.append(otherwise)
            return
        own = [Wanted(*each) for each in self.fields.get("expect", {}).items()]
        rivals = [each for each in (*own, *self.wanted) if each.check == wanted.check]
        if wanted.check in _MAY_REPEAT or all(each == wanted for each in rivals):
            self.wanted.append(wanted)
        else:
            self.left_out.append(otherwise._replace(what=f"a second {wanted.check}"))

    def expect(self) -> dict[str, Any]:
        """One `expect` for all the checks. What does not fit beside the others becomes a regex."""
        expect = dict(self.fields.get("expect") or {})
        compared = [each for each in self.wanted if each.check not in _BLIND_TO_CASE]
        all_ignore = bool(compared) and not expect and all(each.ignore_case for each in compared)
        for each in self.wanted:
            is_second_choice = each.check == "contains_any" and each.check in expect
            if is_second_choice or (each.ignore_case and not all_ignore):
                each = Wanted("regex", _as_patterns(each))
            check, argument, _ = each
            if check in _ADD_UP and check in expect:
                argument = [*as_list(expect[check]), *as_list(argument)]
            elif check == "json_schema" and check in expect:
                argument = {"allOf": [expect[check], argument]}
            expect[check] = argument
        return expect | {"ignore_case": True} if all_ignore else expect


def _is_usable(wanted: Wanted) -> bool:
    facts = CaseFacts(Path(), "", None, {}, Path())
    try:
        given = Expect.model_validate({wanted.check: wanted.argument}, strict=True).given()
        for check, argument in checks_in(given):
            if check.load:
                check.load(argument, facts)
    except (ValueError, UsageError):
        return False
    return bool(given)


def _as_patterns(wanted: Wanted) -> list[str]:
    flags, phrases = "(?i)" if wanted.ignore_case else "", list(map(re.escape, wanted.argument))
    if wanted.check == "must_contain":
        return [flags + phrase for phrase in phrases]
    either = "|".join(phrases)
    return [flags + (either if wanted.check == "contains_any" else absent(either))]


def absent(pattern: str) -> str:
    """A pattern that matches only where `pattern` matches nowhere."""
    return rf"\A(?![\s\S]*?(?:{pattern}))"


def phrases(check: str, given: Any, *, ignore_case: bool = False) -> Wanted | None:
    items = as_list(given)
    if not all(isinstance(item, str | int | float) for item in items):
        return None
    return Wanted(check, [as_phrase(item) for item in items], ignore_case)


def as_phrase(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).rstrip("\n")


def rubric(text: Any, **options: Any) -> Wanted | None:
    """A `judge` check. Our rubrics are templates, and another tool's text must not run as one."""
    if not isinstance(text, str) or "endraw" in text:
        return None
    text = text.strip()
    if "{{" in text or "{%" in text or template(text).foreign:
        text = f"{{% raw %}}{text}{{% endraw %}}"
    given = {key: value for key, value in options.items() if value not in (None, False)}
    return Wanted("judge", [{"rubric": text, **with_numbers(given)} if given else text])


def is_empty(value: Any) -> bool:
    """pandas writes a missing value to JSON as NaN."""
    if isinstance(value, str):
        return not value.strip()
    return value in (None, [], {}) or (isinstance(value, float) and math.isnan(value))


def parts_of(document: Document, key: str) -> list[Document]:
    """The items of the list under `key`. A lone value counts as a list of one."""
    if not isinstance(document.value, dict) or is_empty(document.value.get(key)):
        return []
    return document.part(key).items()
