"""A case's rubric, as the judge is to read it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nofluke.formats.references import prompt_file
from nofluke.formats.templates import TemplateError, template


def filled_rubric(
    rubric: str, input: Any, reference: Any, settings: Mapping[str, Any], folder: Path
) -> str:
    """Raises TemplateError."""
    if (file := prompt_file(rubric.strip(), folder)) and (file.suffix or "/" in rubric):
        cause = f'the rubric "{rubric.strip()}" names a file, which the judge would not get'
        raise TemplateError(cause, "Write the rubric's text in the case.")
    found = template(rubric)
    if "output" in found.uses and not (isinstance(input, dict) and "output" in input):
        fix = 'The judge is given the output anyway: write "the output".'
        raise TemplateError("a rubric cannot hold {{ output }}", fix)
    given = {} if reference is None else {"reference": reference}
    return found.filled(input, settings=settings, **given)
