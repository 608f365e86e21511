"""`@pytest.mark.nofluke(...)`: a test's fields as a case."""

from pathlib import Path
from typing import Annotated, Any

import pytest
from msgspec.structs import replace
from pydantic import Field, ValidationError, create_model

from nofluke.formats.clock import real_date
from nofluke.formats.document import at_line
from nofluke.formats.text import place
from nofluke.formats.validation import Schema, problems_in
from nofluke.lifecycle.quarantine_entries import with_entry
from nofluke.model.errors import UsageError, raise_problems
from nofluke.model.summary import CaseResult, planned_case
from nofluke.store.git import in_project
from nofluke.suite.case_schema import CaseSchema
from nofluke.suite.config import MOST_REPEATS, Config

_AS_IN_A_CASE = ("group", "tags", "must_pass", "side_effects", "confirm", "quarantine")
_FIELDS: dict[str, Any] = {
    name: (CaseSchema.model_fields[name].annotation, CaseSchema.model_fields[name])
    for name in _AS_IN_A_CASE
}
_FIELDS["repeats"] = (Annotated[int, Field(ge=1, le=MOST_REPEATS)] | None, None)
_Marker = create_model("_Marker", __base__=Schema, **_FIELDS)


def planned_test(item: pytest.Item, hash: str | None, settings: Config, root: Path) -> CaseResult:
    line = (item.location[1] or 0) + 1
    given = _validated(item, line)
    case = planned_case(
        given.repeats or settings.repeats,
        hash=hash,
        group=given.group,
        tags=tuple(sorted(set(given.tags or ()))),
        must_pass=given.must_pass,
        side_effects=given.side_effects,
        confirm=given.side_effects is False if given.confirm is None else given.confirm,
        source=f"{in_project(item.path, root)}:{line}",
    )
    try:
        entry = given.quarantine and given.quarantine.resolved(settings.quarantine)
    except ValueError as error:
        cause, _, fix = str(error).partition("\n")
        raise UsageError(f"quarantine: {cause}", place=place(item.path, line), fix=fix) from None
    if entry:
        entry = replace(entry, since=real_date(entry.since), until=real_date(entry.until))
    return with_entry(case, entry)


def _validated(item: pytest.Item, line: int) -> Any:
    """A parameter's marker outranks its function's, class's and module's. Tags add up."""
    fields: dict[str, Any] = {}
    for mark in (mark for node in item.listchain() for mark in node.own_markers):
        if mark.name != "nofluke":
            continue
        if mark.args:
            cause, fix = "the nofluke marker takes keywords only", "Write, say, repeats=5."
            raise UsageError(cause, place=place(item.path, line), fix=fix)
        tags = [*fields.get("tags", ()), *_listed(mark.kwargs.get("tags"))]
        fields |= {**mark.kwargs, "tags": tags}
    try:
        return _Marker.model_validate(fields, strict=True)
    except ValidationError as error:
        raise_problems(problems_in(error, at_line(fields, item.path, line), _Marker))


def _listed(tags: object) -> list[object]:
    if isinstance(tags, list | tuple | set | frozenset):
        return list(tags)
    return [] if tags is None else [tags]
