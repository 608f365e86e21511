"""Records of questions and answers: any plain table or list, and those of DeepEval, pydantic-evals,
OpenAI Evals and Inspect, which differ mostly in their names."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from nofluke.commands.init.drafts import (
    Draft,
    LeftOut,
    Wanted,
    as_phrase,
    is_empty,
    parts_of,
    phrases,
    rubric,
)
from nofluke.formats.document import Document, at_line
from nofluke.formats.fields import as_list, with_numbers
from nofluke.formats.json_files import parse_json
from nofluke.formats.tables import Table, column_name
from nofluke.formats.text import place
from nofluke.grading.table import CHECKS
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.words import listed
from nofluke.suite.case_schema import CaseSchema, Expect, UserSchema
from nofluke.suite.case_tables import RowReader, column_keys, listed_in

# Of each of these three, the first name that the file has is used.
_IDS = ("id", "case_id", "test_id", "name")
_INPUTS = (
    *("input", "inputs", "question", "questions", "query", "prompt", "user_input", "user_message"),
    *("user_query", "user_question", "question_text", "input_text", "messages", "instruction"),
    *("problem", "message", "request", "utterance", "text", "q"),
)
# Where a file has both, "answer" or "output" is what some model once said.
_ANSWERS = (
    *("reference", "expected_output", "expected_answer", "expected", "expected_response"),
    *("expected_result", "ideal", "ideal_answer", "target", "ground_truth", "ground_truths"),
    *("ground_truth_answer", "reference_answer", "correct_answer", "gold_answer", "golden_answer"),
    *("gold", "answer", "answers", "completion", "output", "response", "label", "a"),
)
# Under these names a list holds right answers to choose from. Under any other, it is the answer.
_ALTERNATIVES = {"ideal", "target", "answer", "answers", "ground_truths", "reference"}
_PARTS_OF_THE_INPUT = ("instruction", "choices", "options")
# `user` is far more often a name, so it is ours only with the parts of a conversation.
_USER_COLUMNS = {f"user.{part}" for part in UserSchema.model_fields}
_ALL_FIELDS = set(CaseSchema.model_fields)
_OUR_FIELDS = _ALL_FIELDS - {"id", "input", "reference", "user"}
# These mean the same in anyone's file. A column such as "solution" or "timeout" may not.
_COMMON_FIELDS = {"description", "metadata", "tags", "group", "must_pass"}
_CODE_CHECKS = ("python", "command")
_CHECK_SOURCES = ("evaluators", "expected_tools", "expectations")


def is_known_column(column: str) -> bool:
    return _bare(column) in map(_bare, ("id", *_INPUTS, *_ANSWERS[:-1])) or column.startswith(
        "input."
    )


def _bare(name: str) -> str:
    """The part to compare of a name such as "Answer (gold)", "Question/Issue" or "userInput"."""
    return re.split(r"[/(:?]", name)[0].replace("_", "")


def _first_of(names: Iterable[str], present: Collection[str]) -> tuple[str, str | None]:
    """The first of `names` that is present, and its spelling there."""
    found = ((name, each) for name in names for each in present if _bare(each) == _bare(name))
    return next(found, ("", None))


def table_records(table: Table) -> list[Document]:
    """Each row as an object, in which our own columns are read as a suite's table would be."""
    is_ours = _has_our_checks(table.columns)
    keys = {
        column: found
        for column in table.columns
        if (found := column_keys(column))
        and (
            found[0] in (_OUR_FIELDS if is_ours else _COMMON_FIELDS)
            or column.startswith("input.")
            or column in _USER_COLUMNS
        )
        and found[-1] not in _CODE_CHECKS
    }
    records, problems = [], list[Problem]()
    for row, record, _ in RowReader(table, keys).rows(problems):
        for column, cell in row.cells.items():
            if column not in keys:
                value = cell if column in _INPUTS else _cell(cell.strip(), column, table)
                record[table.header_of[column]] = value
        records.append(at_line(record, table.path, row.line))
    raise_problems(problems)
    return records


def _cell(text: str, column: str, table: Table) -> Any:
    """A cell is text, but for the few columns that other tools fill with JSON."""
    with suppress(UsageError, ValueError):
        if column in (*_CHECK_SOURCES, "additional_metadata") and text.startswith(("[", "{")):
            return parse_json(text, table.path)
        if column in _ALTERNATIVES or column in _PARTS_OF_THE_INPUT:
            return listed_in(column, text) or text
    return text


def _has_our_checks(names: Collection[str]) -> bool:
    ours = {*CHECKS, "expect"} - {*_CODE_CHECKS, "judge", "refusal", "state"}
    is_named_like_ours = "id" in names and "input" in names and not set(_ANSWERS[1:]) & set(names)
    return is_named_like_ours or any(name.removeprefix("expect.") in ours for name in names)


class PlainRecords:
    """Decides once, for the whole file, which name holds what.

    `shared` are evaluators for every record.
    """

    def __init__(self, records: list[Document], shared: list[Document]) -> None:
        self._records, self._shared = records, shared
        written = {
            column_name(key): key
            for record in records
            for key, value in record.value.items()
            if not is_empty(value)
        }
        self._is_ours = _has_our_checks(written)
        self.id, self.input = _first_of(_IDS, written)[1], _first_of(_INPUTS, written)[1]
        self._answer_kind, self.answer = _first_of(_ANSWERS, written)
        self.names = written
        self._parts = [n for n in _PARTS_OF_THE_INPUT if n in written and n != self.input]
        own = {*_OUR_FIELDS, *Expect.model_fields} if self._is_ours else _COMMON_FIELDS
        users = (record.value.get(written.get("user")) for record in records)
        converses = any(isinstance(user, dict) and {"says", "goal"} & user.keys() for user in users)
        self._own = own.union(["user"] if converses else []) - set(_CODE_CHECKS)
        used = {self.id, self.input, self.answer, *self._parts, *self._own, *_CHECK_SOURCES}
        self.unknown = [name for name in written if name not in used]
        self._refuse_what_is_unclear()

    def _refuse_what_is_unclear(self) -> None:
        where = place(self._records[0].path)
        if self.input is None:
            names = listed([*self.names.values()], 12)
            fix = 'Name it "input", and the right answer "expected".'
            if "scenario" in self.names:
                fix = "Write each conversation as a case with `input` and `user`."
            raise UsageError(f"none of these names the input: {names}", place=where, fix=fix)
        # As metadata, a misspelt check would check nothing.
        checks = [name for name in CHECKS if "_" in name] + ["equals", "must_pass"]
        raise_problems(
            [
                Problem(
                    f'unknown name "{self.names[name]}"',
                    where,
                    f'Did you mean "{nearest[0]}"? If not, give it a name that is less like that.',
                )
                for name in self.unknown
                if name != "tools_called"
                and (nearest := get_close_matches(name, checks, n=1, cutoff=0.85))
            ]
        )

    def drafts(self) -> Iterator[Draft]:
        for record in self._records:
            given = {column_name(k): v for k, v in record.value.items() if not is_empty(v)}
            draft = Draft(record, self._fields(given))
            for name in _CODE_CHECKS:
                if draft.fields["expect"].pop(name, None) or (self._is_ours and name in given):
                    draft.left_out.append(LeftOut(name, record))
            answer = given.get(self.answer or "")
            evaluators = [*parts_of(record, "evaluators"), *self._shared]
            for evaluator in evaluators:
                # To an evaluator, an empty answer such as [] is an answer.
                _add_evaluator(draft, evaluator, record.value.get("expected_output", answer))
            # An answer is not bare if an evaluator, or a check beside a reference, is given.
            has_checks = CHECKS.keys() & draft.fields["expect"].keys()
            if answer is not None and not (
                draft.wanted or (self.answer == "reference" and has_checks)
            ):
                self._add_answer(draft, answer)
            _add_deepevals(draft, given)
            yield draft

    def _fields(self, given: dict[str, Any]) -> dict[str, Any]:
        assert self.input is not None
        fields = {name: given[name] for name in self._own & given.keys() & _ALL_FIELDS}
        expect = fields.get("expect", {})
        loose = {name: given[name] for name in given if name in self._own - _ALL_FIELDS}
        metadata = fields.get("metadata", {})
        metadata = dict(metadata) if isinstance(metadata, dict) else {"metadata": metadata}
        for name in filter(given.__contains__, self.unknown):
            is_flat = name == "additional_metadata" and isinstance(given[name], dict)
            metadata |= given[name] if is_flat else {self.names[name]: given[name]}
        input = given.get(self.input)
        if parts := {self.names[name]: given[name] for name in self._parts if name in given}:
            input = parts | {self.names[self.input]: input or ""}
        return fields | {
            "id": given.get(self.id or ""),
            "input": input,
            "reference": given.get(self.answer or ""),
            "expect": (expect if isinstance(expect, dict) else {"must_contain": expect}) | loose,
            "metadata": metadata,
        }

    def _add_answer(self, draft: Draft, answer: Any) -> None:
        wanted: Wanted | None
        if isinstance(answer, dict):
            wanted = Wanted("json_fields", with_numbers(answer))
        elif isinstance(answer, list) and self._answer_kind not in _ALTERNATIVES:
            wanted = Wanted("equals", with_numbers(answer))
        else:
            wanted = phrases("contains_any" if as_list(answer)[1:] else "must_contain", answer)
            if wanted:
                draft.fields["reference"] = wanted.argument[0]
        draft.answer = answer
        draft.want(wanted, LeftOut("an expected answer that is no text", draft.source))


def _add_evaluator(draft: Draft, evaluator: Document, answer: Any) -> None:
    """One of pydantic-evals': a name, or `{name: argument}`, or `{name: {keyword: argument}}`."""
    spec = evaluator.value
    name, given = next(iter(spec.items())) if isinstance(spec, dict) and spec else (str(spec), {})
    first = {"LLMJudge": "rubric", "MaxToolCalls": "max_calls"}.get(name, "value")
    arguments = given if isinstance(given, dict) else {first: given}
    value = answer if name == "EqualsExpected" else arguments.get(first)
    wanted = None
    if name == "EqualsExpected" and answer is None:
        return
    if name in ("Equals", "EqualsExpected"):
        wanted = Wanted(
            "equals", as_phrase(value) if isinstance(value, str) else with_numbers(value)
        )
    elif name == "Contains" and isinstance(value, dict):
        wanted = Wanted("json_fields", with_numbers(value))
    elif name == "Contains" and not isinstance(value, list):
        wanted = phrases(
            "must_contain", value, ignore_case=arguments.get("case_sensitive") is False
        )
    elif name == "LLMJudge" and arguments.get("assertion") is not False:
        wanted = rubric(value)
    elif name == "MaxToolCalls":
        wanted = Wanted("max_tool_calls", value)
    draft.want(wanted, LeftOut(name, evaluator))


def _add_deepevals(draft: Draft, given: dict[str, Any]) -> None:
    """A golden's tools and expectations. DeepEval compares tools by name unless told otherwise."""
    if tools := given.get("expected_tools"):
        items = tools.split(";") if isinstance(tools, str) else as_list(tools)
        names = [each.get("name") if isinstance(each, dict) else each for each in items]
        are_names = all(isinstance(n, str) and not set(n) & set("[{(,") for n in names)
        wanted = Wanted("tool_called", names) if are_names else None
        draft.want(wanted, LeftOut("expected_tools", draft.source))
    if (expectations := given.get("expectations")) is None:
        return
    left_out = LeftOut("expectations", draft.source)
    table = expectations if isinstance(expectations, dict) else {}
    rules = [
        rubric(text, negate=key != "must")
        for key in ("must", "must_not", "mustNot")
        for text in as_list(table.get(key) or [])
    ]
    for rule in rules or [None]:
        draft.want(rule, left_out)
