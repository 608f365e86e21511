"""promptfoo's tests, from a configuration, a list or a table.

Files of data that they name are read. Code, templates and addresses are never run or fetched.
"""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nofluke.commands.init.drafts import (
    Draft,
    LeftOut,
    Wanted,
    absent,
    as_phrase,
    is_empty,
    parts_of,
    phrases,
    rubric,
)
from nofluke.formats.by_suffix import LINES_SUFFIXES, TABLE_SUFFIXES, read_document
from nofluke.formats.document import Document, at_line, map_leaves
from nofluke.formats.fields import as_list, with_numbers
from nofluke.formats.tables import Row, Table
from nofluke.formats.templates import as_text
from nofluke.formats.text import read_text
from nofluke.formats.values import parse_number
from nofluke.grading.base import JudgeRules
from nofluke.model.errors import UsageError, raise_problems
from nofluke.suite.case_files import matching

_FILE = "file://"
_DOCUMENTS = (".yaml", ".yml", ".json")
_TEST_FILES = (*_DOCUMENTS, *LINES_SUFFIXES, *TABLE_SUFFIXES)
_TEXTS = (".txt", ".md", ".html", ".xml", ".csv")
_MOST_COMBINATIONS = 10_000
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
# Our checks find JSON inside a Markdown fence, where promptfoo's fail.
_NO_FENCE = Wanted("regex", [r"\A(?!\s*[`~])"])
_RUBRICS = {"llm-rubric", "model-graded-closedqa", "g-eval"}
_G_EVAL_THRESHOLD = 0.7  # promptfoo's default, which is stricter than our judge's
_FACTUALITY = {"factuality", "model-graded-factuality"}
# These change the output before any assertion sees it.
_TRANSFORMS = ("transform", "postprocess")
# The keys that are converted, or that change no result. Any other is listed as left out, since it
# may change what is asked or how the answer is graded.
_KNOWN_KEYS = {
    "test": {
        *("vars", "assert", "options", "description", "metadata"),
        *("id", "name", "providers", "prompts"),
    },
    "options": {
        *_TRANSFORMS,
        *("disableVarExpansion", "disableDefaultAsserts", "provider", "runSerially", "repeat"),
    },
    "assertion": {"type", "value", "threshold", "weight", "metric", "provider", "description"},
}
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
# In a table, a cell that does not start with one of promptfoo's types is an `equals`.
_TYPED_CELL = re.compile(
    r"((?:not-)?(?:i?contains(?:-\w+)?|equals|regex|starts-with|is-[a-z-]+|[a-z]+-rubric|grade"
    r"|model-graded-\w+|factuality|g-eval|(?:answer|context|conversation)-[a-z]+|javascript|fn"
    r"|eval|python|ruby|webhook|similar|classifier|moderation|guardrails|cost|latency|levenshtein"
    r"|perplexity(?:-score)?|bleu|gleu|meteor|rouge-n|pi|finish-reason|word-count|tool-call-f1"
    r"|skill-used|trajectory|trace-[a-z-]+))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?",
    re.DOTALL,
)


class _NotData(Exception):
    """A value that only promptfoo could work out, such as a script's result."""


def is_promptfoo_config(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    tests = as_list(value.get("tests"))
    has_tests = any(isinstance(test, str) or is_promptfoo_test(test) for test in tests)
    return has_tests or not value.keys().isdisjoint({"defaultTest", "scenarios", "redteam"})


def is_promptfoo_test(value: Any) -> bool:
    return isinstance(value, dict) and ("vars" in value or "assert" in value)


def is_promptfoo_column(column: str) -> bool:
    return column.startswith("_expected")


def table_tests(table: Table) -> list[Document]:
    """A table's rows, each as the test that YAML would give."""
    tests = [at_line(_row_test(row, table), table.path, row.line) for row in table.rows()]
    raise_problems(table.problems)
    return tests


def _row_test(row: Row, table: Table) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
    for column, cell in row.cells.items():
        header, text = table.header_of[column], cell.strip()
        name = header.lstrip("_")
        if is_promptfoo_column(column):
            test["assert"] += [_cell_assertion(text)] if text else []
        elif not header.startswith("__"):
            test["vars"][header] = cell
        elif not text:
            continue
        elif name.lower() == "description":
            test["description"] = text
        elif not name.lower().startswith(("metadata", "metric")):
            test["options"][name] = text
        elif name.endswith("[]"):
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", text)]
            test["metadata"][name.partition(":")[2].removesuffix("[]")] = items
        else:
            test["metadata"][re.sub("(?i)^metadata:", "", name)] = text
    return test


def _cell_assertion(text: str) -> dict[str, Any]:
    if not (typed := _TYPED_CELL.fullmatch(text)):
        return {"type": "equals", "value": text}
    kind, threshold, value = typed.groups()
    return {
        "type": _ALIASES.get(kind, kind),
        "value": value and value.strip(),
        "threshold": threshold and float(threshold),
    }


class PromptfooTests:
    """`left_out` holds what belongs to no one test, and is whole once `drafts` has returned."""

    def __init__(self, config: Document) -> None:
        self._config, self._folder = config, config.path.parent
        self._being_read = [config.path.resolve()]
        self.left_out: list[LeftOut] = []
        self._defaults = list(self._read(parts_of(config, "defaultTest")))
        # What could not be read of the defaults is missing from every test.
        self._unread_defaults = list(self.left_out)
        self.left_out += [LeftOut("redteam", part) for part in parts_of(config, "redteam")]

    def drafts(self, tests: list[Document] | None = None) -> list[Draft]:
        """Of these tests, or else the configuration's. A lone variable becomes the input."""
        config = self._config
        layers = [[test] for test in self._read(tests or parts_of(config, "tests"))]
        for scenario in self._read(parts_of(config, "scenarios")):
            variants = [[each] for each in self._read(parts_of(scenario, "config"))] or [[]]
            own = list(self._read(parts_of(scenario, "tests")))
            layers += [[*variant, test] for variant in variants for test in own]
        drafts = [draft for each in layers for draft in self._drafts_of([*self._defaults, *each])]
        inputs = [d.fields["input"] for d in drafts if isinstance(d.fields.get("input"), dict)]
        if len({name for variables in inputs for name in variables}) == 1:
            for draft in drafts:
                if isinstance(draft.fields.get("input"), dict):
                    (draft.fields["input"],) = draft.fields["input"].values()
        return drafts

    def _read(self, entries: list[Document]) -> Iterator[Document]:
        """The objects among `entries`, and those in the files that the others name."""
        for entry in entries:
            if isinstance(entry.value, dict) and not {"path", "$ref"} & entry.value.keys():
                yield entry
            elif not isinstance(entry.value, str) or not (files := self._data_files(entry)):
                self.left_out.append(LeftOut("tests from code or an address", entry))
            else:
                for file in files:
                    self._being_read.append(file.resolve())
                    yield from self._read(_entries_in(file))
                    self._being_read.pop()

    def _data_files(self, entry: Document) -> list[Path]:
        name = entry.value.removeprefix(_FILE)
        if "://" in name or not name.lower().endswith((*_TEST_FILES, "*")):
            return []
        files = self._files(name, entry)
        if any(file.resolve() in self._being_read for file in files):
            raise UsageError(
                f"{name} includes itself", place=entry.place(), fix="Correct the path."
            )
        return files

    def _files(self, name: str, where: Document) -> list[Path]:
        found = matching(where.path.parent, name) or matching(self._folder, name)
        if not (files := list(filter(Path.is_file, found))):
            fix = "Correct the path, or restore the file."
            raise UsageError(f'no file matches "{name}"', place=where.place(), fix=fix)
        return files

    def _loaded(self, value: Any, where: Document) -> list[Any]:
        """The value, or the content of each file that it names."""
        if not (isinstance(value, str) and value.startswith(_FILE)):
            return [value]
        if not value.lower().endswith(_DOCUMENTS + _TEXTS):
            raise _NotData
        return [
            read_text(file).strip() if file.suffix.lower() in _TEXTS else read_document(file).value
            for file in self._files(value.removeprefix(_FILE), where)
        ]

    def _drafts_of(self, layers: list[Document]) -> Iterator[Draft]:
        """A draft for each combination of a test's variables. Its own layer is the last."""
        test = layers[-1]
        options, metadata = _merged(layers, "options"), _merged(layers, "metadata")
        try:
            combinations = self._combinations(layers, options)
        except _NotData:
            self.left_out.append(LeftOut("a test with variables from code or a binary file", test))
            return
        asserting = [test] if options.get("disableDefaultAsserts") else layers
        assertions = [each for layer in asserting for each in self._assertions(layer)]
        is_transformed = any(map(options.get, _TRANSFORMS))
        fields = {"description": test.value.get("description"), "metadata": metadata}
        settings = [*self._unread_defaults]
        for layer in layers:
            settings += _unknown_settings(layer.value, "test", layer)
            settings += _unknown_settings(_merged([layer], "options"), "options", layer)
        for variables in combinations:
            for input in [variables] if variables else self._plain_prompts():
                draft = Draft(test, fields | {"input": input}, left_out=list(settings))
                for assertion in assertions:
                    self._add(draft, assertion, variables, is_transformed)
                yield draft

    def _plain_prompts(self) -> list[str | None]:
        """For a test with no variables, each prompt is an input."""
        prompts = [part.value for part in parts_of(self._config, "prompts")]
        plain = [p for p in prompts if isinstance(p, str) and " " in p and "{{" not in p]
        return [*plain] if plain and plain == prompts else [None]

    def _combinations(
        self, layers: list[Document], options: dict[str, Any]
    ) -> list[dict[str, Any]]:
        choices: dict[str, list[Any]] = {}
        for layer in layers:
            for part in parts_of(layer, "vars"):
                named = isinstance(part.value, str)
                given = _FILE + part.value.removeprefix(_FILE) if named else part.value
                for variables in self._loaded(given, part):
                    if not isinstance(variables, dict):
                        raise _NotData
                    for name, value in variables.items():
                        is_choice = isinstance(value, list) and value and isinstance(value[0], str)
                        expands = is_choice and not options.get("disableVarExpansion")
                        values = value if expands else [value]
                        choices[name] = [v for one in values for v in self._loaded(one, part)]
        if math.prod(map(len, choices.values())) > _MOST_COMBINATIONS:
            cause = f"its lists of variables make more than {_MOST_COMBINATIONS:,} cases"
            raise UsageError(cause, place=layers[-1].place(), fix="Shorten them.")
        found = [dict(zip(choices, v, strict=True)) for v in itertools.product(*choices.values())]
        return [_filled(variables, variables) for variables in found]

    def _assertions(self, holder: Document) -> Iterator[Document]:
        for assertion in map(self._dereferenced, parts_of(holder, "assert")):
            given = assertion.value
            is_set = isinstance(given, dict) and given.get("type") == "assert-set"
            if is_set and given.get("threshold") is None:
                yield from self._assertions(assertion)
            else:
                yield assertion

    def _dereferenced(self, assertion: Document) -> Document:
        """What `$ref: "#/assertionTemplates/NAME"` points to, unless that is a set."""
        found, pointer = self._config.value, _field(assertion, "$ref")
        if not (isinstance(pointer, str) and pointer.startswith("#/")):
            return assertion
        for key in pointer.split("/")[1:]:
            found = found.get(key) if isinstance(found, dict) else None
        if not isinstance(found, dict) or "assert" in found:
            return assertion
        return Document(found, assertion.path, assertion.line_of)

    def _add(
        self, draft: Draft, assertion: Document, variables: dict[str, Any], is_transformed: bool
    ) -> None:
        kind, wanted = str(_field(assertion, "type") or "an assertion with no type"), None
        if is_transformed or any(_field(assertion, name) for name in _TRANSFORMS):
            kind += " on a transformed output"
        elif _field(assertion, "weight") == 0:
            kind += " with weight 0"
        else:
            try:
                value, *others = self._loaded(_field(assertion, "value"), assertion)
                value = _filled(value, variables)
                if not (others or _has_template(value)):
                    wanted = _wanted(kind, value, _field(assertion, "threshold"))
            except _NotData:
                kind += " with a value from code"
        draft.want(wanted, LeftOut(kind, assertion))
        if wanted is None or wanted not in draft.wanted:
            return
        draft.left_out += _unknown_settings(assertion.value, "assertion", assertion)
        is_on_data = wanted.check in ("json_schema", "equals") and type(wanted.argument) is not str
        if is_on_data and _NO_FENCE not in draft.wanted:
            draft.wanted.append(_NO_FENCE)


def _unknown_settings(given: dict[str, Any], kind: str, where: Document) -> list[LeftOut]:
    unknown = (name for name in given if name not in _KNOWN_KEYS[kind])
    return [LeftOut(f"the setting {name}", where) for name in unknown if not is_empty(given[name])]


def _entries_in(file: Path) -> list[Document]:
    suffix = file.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return table_tests(Table(file, ()))
    if suffix not in _TEST_FILES:
        return [at_line(None, file, 1)]
    document = read_document(file)
    return parts_of(document, "tests") or document.items()


def _field(document: Document, key: str) -> Any:
    return document.value.get(key) if isinstance(document.value, dict) else None


def _merged(layers: list[Document], key: str) -> dict[str, Any]:
    tables = [table for layer in layers if isinstance(table := _field(layer, key), dict)]
    return {name: value for table in tables for name, value in table.items()}


def _filled(data: Any, variables: dict[str, Any]) -> Any:
    """Replace each plain `{{ name }}`. No template engine sees the file."""

    def value_of(found: re.Match[str]) -> str:
        return str(as_text(variables[found[1]])) if found[1] in variables else found[0]

    return map_leaves(data, lambda v: _VARIABLE.sub(value_of, v) if isinstance(v, str) else v)


def _has_template(value: Any) -> bool:
    return re.search(r"\{\{|\{%", str(value)) is not None


def _threshold_for(kind: str, given: Any) -> Any:
    """`g-eval` goes by its score alone. For another rubric the grader must also say "pass", for
    which our judge's own threshold stands, so a lower one would loosen the check."""
    if kind == "g-eval":
        return _G_EVAL_THRESHOLD if given is None else given
    with suppress(ValueError):
        if parse_number(given) < JudgeRules().threshold:
            return None
    return given


def _wanted(kind: str, value: Any, threshold: Any) -> Wanted | None:
    """The check that means the same as an assertion, if there is one."""
    is_negated, kind = kind.startswith("not-"), kind.removeprefix("not-")
    if contains := re.fullmatch(r"(i?)contains(-any|-all)?", kind):
        if contains[2] and isinstance(value, str):
            cells = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True), [])
            value = [cell.strip() for cell in cells if cell.strip()]
        check = "contains_any" if contains[2] == "-any" else "must_contain"
        if is_negated and contains[2] == "-all":
            return None
        check = "must_not_contain" if is_negated else check
        return phrases(check, value, ignore_case=bool(contains[1]))
    if kind in _RUBRICS and not isinstance(value, list):
        threshold = _threshold_for(kind, threshold)
        # For a negated rubric, the two tools' thresholds face opposite ways.
        if is_negated and threshold:
            return None
        return rubric(value, negate=is_negated, threshold=threshold)
    if kind in _FACTUALITY and isinstance(value, str):
        return rubric(f"The output does not contradict this answer: {value}", negate=is_negated)
    if kind == "is-refusal":
        return Wanted("refusal", not is_negated)
    if kind == "is-json" and not is_negated and (is_empty(value) or isinstance(value, dict)):
        return Wanted("json_schema", with_numbers(value) or _ANY_JSON)
    if kind == "equals" and not is_negated and isinstance(value, dict | list):
        return Wanted("equals", with_numbers(value))
    if not isinstance(value, str | int | float):
        return None
    text = as_phrase(value)
    if kind == "equals" and not is_negated:
        return Wanted("equals", text)
    patterns = {
        "regex": text,
        "starts-with": text and rf"\A{re.escape(text)}",
        "equals": rf"\A\s*{re.escape(text)}\s*\Z",
    }
    if not (pattern := patterns.get(kind)):
        return None
    return Wanted("regex", [absent(pattern) if is_negated else pattern])
