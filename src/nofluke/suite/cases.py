"""Turn case rows into cases, collecting every error on the way."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nofluke.formats.digest import short_digest
from nofluke.formats.document import BlockText, ColumnInput, Document
from nofluke.formats.fields import as_list
from nofluke.formats.mask import public_name, remember
from nofluke.formats.text import place
from nofluke.formats.validation import problems_in
from nofluke.grading.base import CaseFacts
from nofluke.grading.table import needs_of
from nofluke.model.case import Case, Quarantine, User
from nofluke.model.errors import Problem, UsageError
from nofluke.suite.case_files import CaseRow, CaseSources
from nofluke.suite.case_schema import CaseSchema, schemas_with
from nofluke.suite.case_tables import LIST_KINDS
from nofluke.suite.config import Config
from nofluke.suite.expectations import Expectations
from nofluke.suite.fingerprint import helper_digest


def build_cases(
    rows: Iterable[CaseRow], config: Config, config_file: Document, problems: list[Problem]
) -> dict[str, Case]:
    folder = config_file.path.parent
    schema, expect_schema = schemas_with(config.checks)
    expectations = Expectations(config_file, expect_schema)
    cases: dict[str, Case] = {}
    seen: dict[str, tuple[Path, int]] = {}
    sources = CaseSources(folder)
    simulator = cache(partial(helper_digest, config.user, folder))
    remember(config.resolved(), [folder, Path()])
    for row in rows:
        document = row.document
        if not isinstance(document.value, dict):
            fix = "Write each case as an object with id, input and expect."
            problems.append(Problem("this is not a case", document.place(), fix))
            continue
        name = str(document.value.get("id", "")).strip()
        here = (document.path, document.line_of(("id",)))
        if name and seen.setdefault(name, here) is not here:
            cause = f'the id "{name}" is already used at {place(*seen[name])}'
            problems.append(Problem(cause, document.place("id"), "Give each case its own id."))
        try:
            case = _case(row, config, schema, expectations, sources, simulator)
            cases[case.id] = case
        except ValidationError as error:
            problems.extend(problems_in(error, document, schema))
        except UsageError as error:
            problems.extend(error.problems)
    return cases


def _case(
    row: CaseRow,
    config: Config,
    schema: type[CaseSchema],
    expectations: Expectations,
    sources: CaseSources,
    simulator: Callable[[], str | None],
) -> Case:
    document, folder = row.document, row.own_folder or sources.folder
    meant = _without_block_ends(document.value)
    given = schema.model_validate(meant, strict=True)
    input = meant["input"] if isinstance(meant["input"], ColumnInput) else given.input
    facts = CaseFacts(folder, input, given.reference, config.settings, sources.folder)
    loaded, expect = expectations.of_case(given.expect.given(), facts, document)
    hashed = [given.input, loaded]
    # Stored baselines know a case by its hash, so that still covers the row as it was written.
    if (written := row.hashed_as or document.value) is not meant and written != meant:
        with suppress(ValidationError):
            raw = schema.model_validate(written, strict=True)
            hashed = [raw.input, expectations.of_case(raw.expect.given(), facts, document)[0]]
    if config.judge is None and needs_of(expect).judge:
        fix = "Add a [judge] table to nofluke.toml, written like [target]."
        raise UsageError("there is no judge", place=document.place("expect", "judge"), fix=fix)
    if config.fixture is None and "state" in expect:
        fix = 'Add fixture = "module:function" at the top of nofluke.toml.'
        raise UsageError("there is no fixture", place=document.place("expect", "state"), fix=fix)
    user = _user(given, config, document)
    workspace = _subfolder(given.workspace, "workspace", document, folder)
    definition = [*hashed, *sources.of_case(loaded, folder, workspace)]
    definition += [{"metadata": given.metadata}] if given.metadata else []
    if given.reference is not None and not config.checks.keys().isdisjoint(expect):
        definition.append({"reference": given.reference})
    if config.fixture and "state" in expect:
        definition.append({"state": sources.of_state(config.fixture)})
    if given.user:
        played_by = simulator() if given.user.goal else None
        definition.append({"user": given.user.model_dump(exclude_none=True), "by": played_by})
    return Case(
        id=public_name(given.id),
        input=input,
        expect=expect,
        hash=short_digest(definition),
        path=document.path,
        line=document.line_of(()),
        folder=folder,
        group=given.group,
        tags=tuple(sorted(set(given.tags or ()))),
        must_pass=given.must_pass,
        side_effects=given.side_effects,
        confirm=given.side_effects is False if given.confirm is None else given.confirm,
        quarantine=_quarantine(given, config, document),
        timeout=given.timeout,
        workspace=workspace,
        reference=given.reference,
        solution=_subfolder(given.solution, "solution", document, folder),
        description=given.description or None,
        metadata=given.metadata or {},
        user=user,
    )


def _user(given: CaseSchema, config: Config, document: Document) -> User | None:
    if given.user is None:
        return None
    if given.user.goal and config.user is None:
        fix = "Add a [user] table to nofluke.toml, written like [target]."
        where = document.place("user", "goal")
        raise UsageError("there is no [user] to play this goal", place=where, fix=fix)
    turns = given.input.get("messages") if isinstance(given.input, dict) else given.input
    if isinstance(turns, list) and not (
        turns
        and all(isinstance(turn, dict) and "role" in turn for turn in turns)
        and turns[-1]["role"] == "user"
    ):
        fix = "Give the user's first message, or messages that end in it. Put the rest in `says`."
        raise UsageError("is not a first turn for `user`", place=document.place("input"), fix=fix)
    fields = given.user.model_dump(exclude_none=True)
    return User(tuple(fields.pop("says", ())), **fields)


def _without_block_ends(case: dict[str, Any]) -> dict[str, Any]:
    """The case without the newline that ends a phrase written as a YAML block."""
    if not isinstance(expect := case.get("expect"), dict):
        return case
    trimmed = {
        name: [(one.rstrip("\n") or one) if isinstance(one, BlockText) else one for one in phrases]
        for name in expect.keys() & LIST_KINDS.keys()
        if BlockText in map(type, phrases := as_list(expect[name]))
    }
    return case | {"expect": expect | trimmed} if trimmed else case


def _quarantine(given: CaseSchema, config: Config, document: Document) -> Quarantine | None:
    if given.quarantine is None:
        return None
    subject = f'quarantine of "{given.id}"'
    return given.quarantine.resolved(config.quarantine, subject, document.place("quarantine"))


def _subfolder(name: str | None, key: str, document: Document, folder: Path) -> Path | None:
    if name is not None and not (folder / name).is_dir():
        cause = f"{key}: there is no folder {place(folder / name)}"
        raise UsageError(cause, place=document.place(key), fix="Correct the path.")
    return None if name is None else folder / name
