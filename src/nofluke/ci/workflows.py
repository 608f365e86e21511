"""Fill in the workflow templates."""

import json
import re
from collections.abc import Mapping

import jinja2


def workflow_text(name: str, values: Mapping[str, object]) -> str:
    return _templates().get_template(f"{name}.jinja").render(values)


def _templates() -> jinja2.Environment:
    """The usual braces are GitHub's own."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nofluke", "templates/github"),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["yaml"] = _scalar
    return environment


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\.|(\./|[A-Za-z])[\w./@ -]*[\w.]", text, re.ASCII)
    is_keyword = text.lower() in ("no", "yes", "on", "off", "true", "false", "null")
    return text if is_plain and not is_keyword else json.dumps(text, ensure_ascii=False)
