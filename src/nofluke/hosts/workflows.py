"""Fill in the templates of workflows and of a new suite."""

import json
import re
from collections.abc import Mapping

import jinja2


def template_text(name: str, values: Mapping[str, object]) -> str:
    return _templates().get_template(f"{name}.jinja").render(values)


def _templates() -> jinja2.Environment:
    """The usual braces are GitHub's own."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nofluke", "templates"),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["yaml"] = _scalar
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\.|(\./|[A-Za-z])[\w./@ -]*[\w.]", text, re.ASCII)
    is_keyword = text.lower() in ("no", "yes", "on", "off", "true", "false", "null")
    return text if is_plain and not is_keyword else json.dumps(text, ensure_ascii=False)
