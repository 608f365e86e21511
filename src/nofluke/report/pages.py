"""Fill the HTML templates, for the run's report, the sweep's page and the page of labels."""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from nofluke.formats.escape import visible

_CODE = re.compile(r"`([^`\n]+)`")


def render(
    template: str, scripts: Sequence[str], *helpers: Callable[..., object], **values: object
) -> str:
    """Fill a template, which may call `helpers` by their names. Every value is escaped, and its
    invisible characters are spelt out. `scripts` become the one script that the page's security
    policy allows, by its hash."""
    script = "\n".join(map(_asset, scripts))
    return TEMPLATES.get_template(template).render(
        {helper.__name__: helper for helper in helpers} | values,
        style=lambda name: Markup(_asset(name)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files("nofluke") / "templates" / "report" / name).read_text("utf-8")


TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_asset),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: visible(value) if type(value) is str else value,
)


def embedded(value: object) -> Markup:
    """JSON for a script element. With no `<` in it, no text can end the element."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def with_code(sentence: str, users_texts: Collection[str] = ()) -> Markup:
    """One of our sentences, with what is in backticks set as code. Backticks inside `users_texts`,
    such as a case's id, stay as they are."""
    masked = sentence = visible(sentence)
    for text in map(visible, users_texts):
        masked = masked.replace(text, text.replace("`", "'"))
    pieces, at = [], 0
    for found in _CODE.finditer(masked):
        code = Markup("<code>{}</code>").format(sentence[found.start(1) : found.end(1)])
        pieces += [sentence[at : found.start()], code]
        at = found.end()
    return Markup().join([*pieces, sentence[at:]])
