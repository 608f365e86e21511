"""What one cell of a table of cases means. Each reader raises ValueError with the cause and fix."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from nofluke.model.words import shortened

NAME_LISTS = {"tags", "forbidden_tools", "ignore_fields"}
TOOL_LISTS = {"tool_called", "tool_order"}
PHRASE_LISTS = {"must_contain", "must_not_contain", "in_order", "redacted", "regex", "python"}
# Read as one phrase, a list would be in no output, and these would hold.
_FOR_ABSENCE = {"must_not_contain", "redacted"}

_QUOTE = "[\"'\u2018\u2019\u201c\u201d\u201e]"
_QUOTED_LIST = re.compile(rf"\[\s*{_QUOTE}.*{_QUOTE}\s*,?\s*\]", re.DOTALL)
_ITEM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\d+(?:\.\d+)?)"""
_ITEMS = rf"\s*{_ITEM}\s*(?:,\s*{_ITEM}\s*)*,?\s*"
_LITERAL = re.compile(rf"\[{_ITEMS}\]|c?\({_ITEMS}\)|\{{{_ITEMS}\}}")
_BRACKETED = re.compile(r"\[[^\[\]]*[,;|\n][^\[\]]*\]")
_QUOTED_ITEMS = re.compile(
    rf"(?:\w*[\[({{]+)?\s*{_QUOTE}[^\n]*?{_QUOTE}\s*[,;|]\s*{_QUOTE}.*", re.DOTALL
)
_JSON_FIELD = re.compile(r'"\s*:')
_LIST_IF_ABSENT = re.compile(
    r"\([^()]*[,;][^()]*\)|\{[^{}:]*[,;][^{}:]*\}|\[\s*\d+(?:\.\d+)?\s*\]"
    r"|(?:(?:[-*\u2022]|\d+[.)]) [^\n]*(?:\n+ *|\Z)){2,}"
)
_NAME_SEPARATOR = r"[,;|\n]"
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def listed_in(name: str, text: str) -> list[Any] | None:
    """A list as JSON or pandas writes it."""
    if text == "[]":
        return []
    # A pattern such as ['"] is no list.
    if _QUOTED_LIST.fullmatch(text) and (name != "regex" or text[1] + text[-2] == '""'):
        with suppress(ValueError, RecursionError):
            return list(json.loads(text))
        return _python_list(text) or _literal_items(text) or _refuse(text, "cannot be read")
    return _python_list(text) if name == "regex" else None


def phrases_in(name: str, cell: str) -> list[str]:
    """One phrase, one on each line, or a list in some other usual spelling."""
    text = cell.strip()
    if name != "regex":
        is_a_pair = text[0] != "[" and not re.search(_QUOTE, text)  # such as the point (3, 4)
        items = None if is_a_pair else _literal_items(text)
        # Wanting "1", "2" and "3" anywhere is far less than wanting the output [1, 2, 3].
        is_vacuous = items and name not in _FOR_ABSENCE and all(len(item) == 1 for item in items)
        if (
            items
            and ("," in text or text[0] == "c")
            and not (is_vacuous and "".join(items).isdigit())
        ):
            return items
        is_quoted = _QUOTED_ITEMS.fullmatch(text) and not _JSON_FIELD.search(text)
        may_mislead = name in _FOR_ABSENCE and _LIST_IF_ABSENT.fullmatch(text)
        if is_quoted or may_mislead or (_BRACKETED.fullmatch(text) and "{" not in text):
            _refuse(text, "could also be one phrase")
    return pieces(text, "\n") if "\n" in cell else [cell]


def names_in(name: str, text: str) -> list[str]:
    """No name holds a bracket or a quote, so a list may be spelt in any way."""
    inside = re.fullmatch(r"(?:\[|c?\(|\{)(.*)[\])}]", text, re.DOTALL)
    separator = _NAME_SEPARATOR + ("|-?>|\u2192" if name == "tool_order" else "")
    names = pieces(inside[1] if inside else text, separator)
    if name == "tags" and len(names) < 2:
        return pieces(text)
    return [re.sub(rf"\A- +|\A{_QUOTE}(.*){_QUOTE}\Z", r"\1", one) for one in names]


def pieces(text: str, separator: str = _NAME_SEPARATOR) -> list[str]:
    return [piece.strip() for piece in re.split(separator, text) if piece.strip()]


def with_decimal_point(text: str) -> str:
    if _THOUSANDS_POINT.fullmatch(text):
        raise ValueError(
            f'"{text}" could be {float(text):g} or {text.replace(".", "")}\nWrite one of those.'
        )
    return text.replace(",", ".")


def _refuse(text: str, why: str) -> Any:
    raise ValueError(
        f"the list {shortened(' '.join(text.split()), 60)} {why}\n"
        'Write a JSON list with straight quotes, such as ["5-7", "never"]. '
        "One phrase can be a list of one."
    )


def _literal_items(text: str) -> list[str] | None:
    """A number keeps its spelling, since it is a phrase."""
    if not _LITERAL.fullmatch(text):
        return None
    written = re.findall(_ITEM, text)
    items = [_evaluated(item) if item[0] in "\"'" else item for item in written]
    return None if None in items else items


def _python_list(text: str) -> list[str] | None:
    """As pandas writes a list into a cell: exactly its repr."""
    items = _evaluated(text) if _QUOTED_LIST.fullmatch(text) else None
    # numpy leaves the commas out, and Python would then join the phrases into one.
    return items if repr(items).replace(", ", ",") == text.replace(", ", ",") else None


def _evaluated(text: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
