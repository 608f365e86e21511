"""What a judge is asked: a rubric written in the case, kept in a file, or one of our presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from nofluke.formats.fields import Flag, Name, Number, Text, as_list, short_for
from nofluke.formats.references import prompt_file
from nofluke.formats.templates import TemplateError, template
from nofluke.formats.text import read_text
from nofluke.formats.validation import Schema
from nofluke.grading.base import CaseFacts, Options
from nofluke.model.errors import UsageError

# One rubric of a loaded case: its text under "rubric", with "negate", "threshold" and "preset".
Rubric = dict[str, Any]

# A case's hash covers these words, so rewording one starts a new baseline for its cases.
PRESETS = {
    "faithful": (
        "Every factual claim in the output is stated in the retrieved text and tool results under "
        "steps, or follows from them. A claim that they contradict or do not support counts "
        "against the output, even if it is true. Saying that the answer was not found is faithful."
    ),
    "relevant": (
        "The output responds to what the input asks, covers each part of the request, and stays "
        "on that subject. Whether its facts are right is not the question here."
    ),
}


class JudgeExpectation(Schema):
    rubric: Text | None = None
    file: Name | None = None
    preset: Literal["faithful", "relevant"] | None = None
    negate: Flag = False
    threshold: Annotated[Number, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.rubric, self.file, self.preset].count(None) != 2:
            raise ValueError("it needs one rubric\nGive exactly one of rubric, file and preset.")
        return self


def _dumped(rubrics: list[JudgeExpectation]) -> Any:
    """A lone rubric is not put in a list, since stored baselines know its case by that hash."""
    dumped = [rubric.model_dump(exclude_none=True) for rubric in rubrics]
    return dumped if dumped[1:] else dumped[0]


Rubrics = Annotated[
    list[Annotated[JudgeExpectation, short_for("rubric")]],
    Field(min_length=1),
    BeforeValidator(as_list),
    PlainSerializer(_dumped),
]


def rubrics_in(expect: Options) -> list[Rubric]:
    """A case's rubrics, those from the suite's `[expect]` included."""
    return [rubric for given in as_list(expect.get("judge", [])) for rubric in as_list(given)]


def with_text(given: Rubric | list[Rubric], case: CaseFacts) -> Any:
    """Put the text of each file and preset in its place, where the case's hash covers it."""
    if isinstance(given, list):
        return [with_text(each, case) for each in given]
    if "preset" in given:
        return given | {"rubric": PRESETS[given["preset"]]}
    options = {key: value for key, value in given.items() if key != "file"}
    name = _filled(given.get("file") or given["rubric"], case).strip()
    folders = (case.folder, case.suite_folder)
    files = [folder / name if "file" in given else prompt_file(name, folder) for folder in folders]
    # A bare word such as "polite" is a rubric, even if some file has that name.
    if not (named := [f for f in files if f and ("file" in given or f.suffix or "/" in name)]):
        return options
    if not (file := next((file for file in named if file.is_file()), None)):
        if " " in name and name != given.get("rubric", name).strip():
            return options  # a sentence such as "cites {{ source }}", filled with a file's name
        fix = "Correct the path; it is relative to the case's own folder, or the suite's."
        raise UsageError(f'judge: there is no rubric file "{name}"', fix=fix)
    if not (text := read_text(file).strip()):
        raise UsageError(f'judge: the rubric file "{name}" is empty', fix="Write the rubric in it.")
    return options | {"rubric": text}


def filled_in(given: Rubric | list[Rubric], case: CaseFacts) -> Any:
    if isinstance(given, list):
        return [filled_in(each, case) for each in given]
    text = _filled(given["rubric"], case)
    for key in template(given["rubric"]).looks_into.get("settings", ()):
        name = case.settings.get(key)
        file = prompt_file(name, case.suite_folder) if isinstance(name, str) else None
        if file and file.suffix and file.is_file() and str(name) in text:
            raise UsageError(
                f'judge: settings.{key} names the file "{name}", and the judge would get only '
                "that name",
                fix=f'For the file\'s text, make "{{{{ settings.{key} }}}}" a rubric of its own. '
                "If the name is meant, write it in the rubric itself.",
            )
    return given | {"rubric": text}


def _filled(rubric: str, case: CaseFacts) -> str:
    try:
        found = template(rubric)
        if "output" in found.uses and not (isinstance(case.input, dict) and "output" in case.input):
            fix = 'The judge is given the output anyway: write "the output".'
            raise TemplateError("a rubric cannot hold {{ output }}", fix)
        given = {} if case.reference is None else {"reference": case.reference}
        return found.filled(case.input, settings=case.settings, **given)
    except TemplateError as error:
        raise UsageError(f"judge: {error}", fix=error.fix) from None
