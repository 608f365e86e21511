"""Convert a file of cases from another tool's format to ours, and say what became of it.

No case or assertion is left out in silence. The source is only read.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from nofluke.commands.init.drafts import Draft, LeftOut, is_empty, parts_of
from nofluke.commands.init.plain_records import PlainRecords, is_known_column, table_records
from nofluke.commands.init.promptfoo_tests import (
    PromptfooTests,
    is_promptfoo_column,
    is_promptfoo_config,
    is_promptfoo_test,
    table_tests,
)
from nofluke.formats.by_suffix import LINES_SUFFIXES, TABLE_SUFFIXES, read_document
from nofluke.formats.digest import short_digest
from nofluke.formats.document import Document, at_line, map_leaves
from nofluke.formats.fields import as_list, with_numbers
from nofluke.formats.tables import NoHeaderError, Table
from nofluke.formats.text import place, shown
from nofluke.formats.validation import problems_in
from nofluke.grading.table import CHECKS, OPTIONS
from nofluke.grading.text import folded
from nofluke.importers.conversions import name_from_content
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.words import counted, listed
from nofluke.suite.case_files import read_rows
from nofluke.suite.case_schema import CaseSchema

PARTLY_CONVERTED = "partly-converted"
_MOST_LINES_LISTED = 200
# In characters: an answer that almost any output holds, and one that almost none does.
_TOO_SHORT, _TOO_LONG = 2, 80


class Conversion(NamedTuple):
    """The cases as JSON Lines: those that have a check, and those that do not yet.

    Both are empty for a file that is ours, and is used where it is.
    """

    checked: str = ""
    unchecked: str = ""
    needs_judge: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def lacks_checks(self) -> bool:
        return bool(self.unchecked and not self.checked)


class _Reading(NamedTuple):
    drafts: list[Draft]
    left_out: list[LeftOut]
    remarks: list[str]


def convert_cases(path: Path) -> Conversion:
    if (ours := _as_our_cases(path)) is not None:
        return Conversion(needs_judge=_needs_judge(ours))
    drafts, left_out, remarks = _read(path)
    cases = list(map(_case, drafts))
    _refuse_mistakes(cases, drafts)
    has_any_check = any("expect" in case for case in cases)
    for case, draft in zip(cases, drafts, strict=True):
        left_out += draft.left_out
        if "input" not in case or ("expect" not in case and has_any_check):
            lacks = "check" if "input" in case else "input"
            left_out.append(LeftOut(f"a whole case, since it has no {lacks}", draft.source))
    if not (cases := [case for case in cases if "input" in case]):
        fix = "\n".join([*_left_out_lines(left_out), "Give each case its input in the file."])
        raise UsageError("holds no case that nofluke can read", place=shown(path), fix=fix)
    remarks += [*_answer_remarks(drafts), *_give_ids(cases), *_left_out_lines(left_out)]
    checked = [case for case in cases if "expect" in case]
    if partly := sum(PARTLY_CONVERTED in as_list(case.get("tags")) for case in checked):
        remarks.append(
            f"So a pass means less than it did in {counted(partly, 'case')}, tagged "
            f"{PARTLY_CONVERTED}. Write what is missing as your own [checks] or a `judge` rubric."
        )
    checks = sum(len(CHECKS.keys() & case["expect"].keys()) for case in checked)
    headline = (
        f"Converted {counted(len(checked or cases), 'case')} with {counted(checks, 'check')} from "
        f"{shown(path)}, which is unchanged and is not read again."
    )
    unchecked = _json_lines(case for case in cases if "expect" not in case)
    return Conversion(_json_lines(checked), unchecked, _needs_judge(cases), (headline, *remarks))


def _refuse_mistakes(cases: list[dict[str, Any]], drafts: list[Draft]) -> None:
    """Validate now, while each case still knows its line in the source."""
    problems = []
    for case, draft in zip(cases, drafts, strict=True):
        try:
            CaseSchema.model_validate({"id": "made", "input": ""} | case, strict=True)
        except ValidationError as error:
            source = at_line(case, draft.source.path, draft.source.line_of(()))
            problems += problems_in(error, source, CaseSchema)
    raise_problems(problems)


def _json_lines(cases: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps({"id": c["id"]} | c, ensure_ascii=False) + "\n" for c in cases)


def _as_our_cases(path: Path) -> list[Any] | None:
    """The file's cases, if all its names are ours. Loading it then reports any other mistake."""
    problems: list[Problem] = []
    cases = [row.document.value for row in read_rows(path, problems, own_checks=())]
    if path.is_dir() or path.stem == "case":
        return cases
    is_ours = cases and all(
        isinstance(case, dict)
        and {"id", "input"} <= case.keys() <= CaseSchema.model_fields.keys()
        and (case.get("expect") or "reference" not in case)
        for case in cases
    )
    return cases if is_ours else None


def _needs_judge(cases: Iterable[Any]) -> bool:
    expects = (case.get("expect") for case in cases if isinstance(case, dict))
    return any(isinstance(expect, dict) and "judge" in expect for expect in expects)


def _read(path: Path) -> _Reading:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        table, whole = _table(path), at_line({}, path, 1)
        if any(map(is_promptfoo_column, table.columns)):
            return _from_promptfoo(whole, table_tests(table))
        return _from_records(whole, table_records(table))
    if suffix not in (*LINES_SUFFIXES, ".json", ".yaml", ".yml"):
        fix = "Save it as CSV, TSV, JSON, JSONL or YAML, with that ending."
        raise UsageError("is in no known case format", place=shown(path), fix=fix)
    whole = read_document(path)
    if is_promptfoo_config(whole.value):
        return _from_promptfoo(whole, None)
    records = whole.items() if isinstance(whole.value, list) else _only_list_in(whole)
    if any(is_promptfoo_test(record.value) for record in records):
        return _from_promptfoo(whole, records)
    return _from_records(whole, records)


def _table(path: Path) -> Table:
    try:
        return Table(path, (), lambda name: is_known_column(name) or is_promptfoo_column(name))
    except NoHeaderError:
        fix = 'Start the table with a row of names, such as "input" and "expected".'
        raise UsageError("no column is named as the input", place=place(path), fix=fix) from None


def _only_list_in(whole: Document) -> list[Document]:
    """The records of an object such as `{"goldens": [...]}`."""
    table = whole.value if isinstance(whole.value, dict) else {}
    names = [
        name
        for name, value in table.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(names := ["cases"] if "cases" in names else names) != 1:
        cause = f"holds several lists: {listed(names)}" if names else "holds no list of cases"
        fix = 'Write one list of cases, alone or under the key "cases".'
        raise UsageError(cause, place=whole.place(), fix=fix)
    return parts_of(whole, names[0])


def _from_promptfoo(config: Document, tests: list[Document] | None) -> _Reading:
    reader = PromptfooTests(config)
    drafts = reader.drafts(tests)
    remark = (
        "The input is each test's variables, or the value if there is only one. promptfoo's "
        "prompts and providers are not converted: [target] takes their place."
    )
    return _Reading(drafts, reader.left_out, [remark])


def _from_records(whole: Document, records: list[Document]) -> _Reading:
    fix = "Write each case as an object with an input and an expected answer."
    odd = (record for record in records if not isinstance(record.value, dict))
    raise_problems([Problem("this is not a case", record.place(), fix) for record in odd])
    if not records:
        raise UsageError("holds no case", place=shown(whole.path), fix=fix)
    reader = PlainRecords(records, parts_of(whole, "evaluators"))
    roles = {"id": reader.id, "input": reader.input, "reference": reader.answer}
    used = [f'the {role} is "{reader.names[name]}"' for role, name in roles.items() if name]
    remarks = [f"In that file, {', '.join(used)}."]
    if unknown := [reader.names[name] for name in reader.unknown]:
        remarks.append(f"These became metadata, which checks nothing: {listed(unknown, 30)}.")
    left_out = [LeftOut("report_evaluators", each) for each in parts_of(whole, "report_evaluators")]
    return _Reading(list(reader.drafts()), left_out, remarks)


def _case(draft: Draft) -> dict[str, Any]:
    """The case as it is written. Numbers in its data mean what they did to the other tool."""
    case: dict[str, Any] = (
        {"input": None, "expect": None} | draft.fields | {"expect": draft.expect()}
    )
    for name in ("input", "reference", "metadata"):
        if isinstance(case.get(name), dict | list):
            case[name] = with_numbers(case[name])
    for name in ("id", "input", "reference", "description"):
        if isinstance(case.get(name), float):
            case[name] = str(case[name])
    if draft.left_out:
        case["tags"] = [*as_list(case.get("tags") or []), PARTLY_CONVERTED]
    if case["expect"].keys() <= OPTIONS.keys():
        del case["expect"]
    return {name: value for name, value in case.items() if not is_empty(value)}


def _give_ids(cases: list[dict[str, Any]]) -> Iterator[str]:
    """Give each case an id of its own that does not depend on where its row stands."""
    for case in cases:
        case["id"] = str(case["id"]).strip() if "id" in case else _id_from(case["input"])
    if repeated := [name for name, times in Counter(c["id"] for c in cases).items() if times > 1]:
        yield f"Cases that shared an id got a suffix: {listed(repeated)}."
    seen, shared = Counter[str](), set(repeated)
    for case in (case for case in cases if case["id"] in shared):
        name = f"{case['id']}-{short_digest(case)[:6]}"
        seen[name] += 1
        case["id"] = name if seen[name] == 1 else f"{name}-{seen[name]}"


def _id_from(input: Any) -> str:
    """A few words and a digest. Neither changes with how an editor spells quotes and spaces."""
    input = map_leaves(input, lambda one: folded(one).strip() if isinstance(one, str) else one)
    # A conversation's first message is often the same in every case, so the last one names it.
    last = input[-1] if isinstance(input, list) else None
    words = name_from_content(last.get("content", last) if isinstance(last, dict) else input)
    slug = re.sub(r"[\W_]+", "-", words.rpartition("#")[0].lower()).strip("-")
    return f"{slug or 'case'}-{short_digest(input)[:8]}"


def _answer_remarks(drafts: list[Draft]) -> Iterator[str]:
    if not (answers := [draft.answer for draft in drafts if draft.answer is not None]):
        return
    said = "Each bare expected answer is now the case's `reference` and a `must_contain`"
    if any(isinstance(answer, dict | list) for answer in answers):
        said += " (`contains_any` for a choice of answers; `json_fields` or `equals` for data)"
    yield f"{said}."
    lengths = [min(len(str(each)) for each in as_list(answer)) for answer in answers]
    if short := sum(length <= _TOO_SHORT for length in lengths):
        yield (
            f"Warning: in {counted(short, 'case')} the answer is one or two characters, which a "
            "wrong output may well contain too. Use `equals` or `regex` there."
        )
    if long := sum(isinstance(answer, str) and len(answer) > _TOO_LONG for answer in answers):
        yield (
            f"In {counted(long, 'case')} the answer is a long text, which must now appear word "
            "for word. Keep only its key phrase, or use a `judge` rubric."
        )


def _left_out_lines(left_out: list[LeftOut]) -> Iterator[str]:
    lines: dict[tuple[str, Path], set[int]] = {}
    for what, where in left_out:
        lines.setdefault((what, where.path), set()).add(where.line_of(()))
    if lines:
        yield "Not converted:"
    for (what, path), numbers in lines.items():
        places = [place(path, number) for number in sorted(numbers)]
        yield f"  {what}: {listed(places, _MOST_LINES_LISTED)}"
