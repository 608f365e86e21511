"""The `--select` template: the arguments that make another runner run one case."""

import re

from nofluke.formats.references import split_command
from nofluke.importers.report import ListedCase
from nofluke.model.errors import UsageError, suggest

_FIELDS = ("id", "name", "pattern", "file")
_FIELD = re.compile(r"\{([A-Za-z_]+)\}")
# `re.escape` also escapes spaces and hyphens, which JavaScript and Go may refuse.
_SPECIAL = re.compile(r"[\\^$.*+?()\[\]{}|]")


class SelectTemplate:
    """A parsed template.

    It is split into words before a case's name is filled in, so the name stays one argument and no
    shell reads it.
    """

    def __init__(self, template: str) -> None:
        try:
            self._words = split_command(template)
        except ValueError as error:
            raise UsageError(str(error).lower(), place="--select", fix="Close the quote.") from None
        if not (fields := _FIELD.findall(template)):
            fix = "Use {id}, {name}, {pattern} or {file}, as in --select='-t {pattern}'."
            raise UsageError("does not name the case", place="--select", fix=fix)
        for field in fields:
            if field not in _FIELDS:
                fix = suggest(field, _FIELDS)
                raise UsageError(f'unknown field "{field}"', place="--select", fix=fix)

    def arguments(self, case: ListedCase) -> list[str]:
        name = case.title or case.name
        pattern = _SPECIAL.sub(r"\\\g<0>", name)
        values = {"id": case.name, "name": name, "pattern": pattern, "file": case.file or ""}
        return [_FIELD.sub(lambda field: values[field[1]], word) for word in self._words]
