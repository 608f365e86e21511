"""Jinja templates for prompts and rubrics. An ambiguous template is refused, never guessed at."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from nofluke.formats.document import ColumnInput

if TYPE_CHECKING:
    import jinja2

_AS_TEXT = "Put {% raw %} and {% endraw %} around braces that are plain text."

_RAW = re.compile(r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}", re.DOTALL)
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# A placeholder as str.format, a shell or the % operator writes it.
_FOREIGN = re.compile(
    r"\$?\{\s*([^\W\d][\w-]*)(?:[.\[][^{}\s]*)?(?:![rs]|:[<>^.,\d]+[a-z%]?)?\s*\}"
    r"|\$([^\W\d]\w*)|%\((\w+)\)[sdr]"
)
# Text such as a Markdown heading's {#anchor}, which Jinja would take for the start of a comment.
_NO_COMMENT = re.compile(r"\{#(?=[^\s#{}][^#{}\n]*\})")
_SHIELDED = "{\ue000#"


class TemplateError(ValueError):
    def __init__(self, cause: str, fix: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.fix, self.line = fix, line


class Template:
    """A prompt or rubric, with what is known of the names in it.

    `uses` are the names that it reads, `prints` those that it prints whole, and `looks_into` the
    keys that it reads of each. `foreign` are placeholders in another syntax, such as `{name}`.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._compiled: jinja2.Template | None = None
        self.uses: set[str] = set()
        self.prints: set[str] = set()
        self.looks_into: dict[str, set[str]] = {}
        plain = _JINJA.sub("", _RAW.sub("", source))
        self.foreign = {m[1] or m[2] or m[3]: m[0] for m in _FOREIGN.finditer(plain)}
        if "{{" in source or "{%" in source:
            self._compile(_NO_COMMENT.sub(_SHIELDED, source))

    def filled(self, input: Any, **others: Any) -> str:
        """Render the template with `input`, the input's keys, and `others`."""
        fields = input.with_both_names() if isinstance(input, ColumnInput) else input
        fields = fields if isinstance(fields, dict) else {}
        ours = {"input": input, **others}
        for name, written in self.foreign.items():
            if (name in fields or ours.get(name)) and name not in self.uses:
                meant = re.sub(r"^[$%]?[{(]?\s*|(?:[!:].*|\s*)(?:\}|\)[sdr])$", "", written)
                fix = f"Write {{{{ {meant} }}}}. {_AS_TEXT}"
                raise TemplateError(f"{written} would be sent as it stands, and not filled in", fix)
        if self._compiled is None:
            return self._source
        names = fields | {k: v for k, v in ours.items() if not self._means_key(k, v, fields)}
        try:
            return self._compiled.render(names).replace(_SHIELDED, "{#")
        except Exception as error:
            known = ", ".join(name for name in names if names[name] or name in fields)
            fix = f"Add it to the case's input, or use one of: {known or 'input'}. {_AS_TEXT}"
            raise TemplateError(f"the template cannot be filled in: {error}", fix) from None

    def _means_key(self, name: str, ours: Any, fields: Mapping[str, Any]) -> bool:
        """Whether `name` means the input's key and not our own value. Raises if it is unclear."""
        if name not in fields or name not in self.uses:
            return False
        parts = self.looks_into.get(name, set())
        has_parts = parts and isinstance(ours, Mapping) and parts <= ours.keys()
        if has_parts and name not in self.prints:
            return False
        names_the_rest = len(fields) == 1 or self.uses & (fields.keys() - {name})
        if not has_parts and (parts or not ours or (name == "input" and names_the_rest)):
            return True
        whole = "the whole input" if name == "input" else f"the suite's {name}"
        cause = f'{{{{ {name} }}}} could be {whole} or the input\'s key "{name}"'
        raise TemplateError(cause, f"Write {{{{ input.{name} }}}} for the key, or rename it.")

    def _compile(self, source: str) -> None:
        from jinja2 import TemplateSyntaxError, meta, nodes

        try:
            tree = _environment().parse(source)
            self.uses = meta.find_undeclared_variables(tree)
            self._compiled = _environment().from_string(source)
        except TemplateSyntaxError as error:
            cause = f"the template cannot be read: {error.message}"
            raise TemplateError(cause, f"Correct it. {_AS_TEXT}", error.lineno) from None
        for output in tree.find_all(nodes.Output):
            self.prints |= {node.name for node in output.nodes if isinstance(node, nodes.Name)}
        for attribute in tree.find_all(nodes.Getattr):
            if isinstance(attribute.node, nodes.Name):
                self.looks_into.setdefault(attribute.node.name, set()).add(attribute.attr)
        for item in tree.find_all(nodes.Getitem):
            if isinstance(item.node, nodes.Name) and isinstance(item.arg, nodes.Const):
                self.looks_into.setdefault(item.node.name, set()).add(item.arg.value)


@lru_cache(maxsize=256)
def template(source: str) -> Template:
    return Template(source)


def as_text(value: Any) -> Any:
    if isinstance(value, dict | list | tuple | int | float):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    def printed(value: Any) -> Any:
        is_code = callable(value) or isinstance(value, Iterator | jinja2.runtime.TemplateReference)
        if is_code and not isinstance(value, jinja2.Undefined):
            name = getattr(value, "__name__", type(value).__name__)
            raise TypeError(f"'{name}' is no value of the input")
        return as_text(value)

    class Environment(jinja2.Environment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            """Prefer a key to a method of the same name, such as "items"."""
            if isinstance(obj, Mapping) and attribute in obj:
                return obj[attribute]
            return super().getattr(obj, attribute)

    return Environment(undefined=jinja2.StrictUndefined, finalize=printed)
