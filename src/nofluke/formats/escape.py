"""Show other people's text as text: in a terminal, a CI log or Markdown."""

import re

# Control characters, line separators, direction overrides and lone surrogates.
_INVISIBLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_INVISIBLE_IN_LINES = re.compile(_INVISIBLE.pattern.replace("\x00-", "\x00-\x08\x0b-"))
# GitHub runs `::name args::` at the start of a line, and `##[name]` anywhere in one.
_LEADING_COMMAND = re.compile(r"(?<!\S):(?=:)")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_AUTOLINK = re.compile(r"@|:(?=//|[a-z_+-][\w+-]{0,40}:)|(?<=www)\.", re.IGNORECASE)
_ACTIVE_IN_JSON = re.compile("#(?=#\\[)|[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """One line, with each invisible character spelt out."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible_lines(text: str) -> str:
    """Like `visible`, but line breaks and tabs stay as they are."""
    return _INVISIBLE_IN_LINES.sub(lambda match: visible(match[0]), text.replace("\r\n", "\n"))


def plain(text: str) -> str:
    """One line that neither a terminal nor a CI log acts on, wherever it is wrapped."""
    return _LEADING_COMMAND.sub(r"\\:", visible(text)).replace("##[", "#\\#[")


def inert_json(text: str) -> str:
    """The same JSON, spelt so that neither a terminal nor a CI log acts on its strings."""
    return _ACTIVE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def markdown(text: str) -> str:
    """One line that renders as written, also inside a table cell."""
    text = _MARKDOWN.sub(r"\\\g<0>", visible(text))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An empty comment keeps GitHub from making a link, mention or emoji, and is not shown.
    text = _AUTOLINK.sub(r"\g<0><!---->", text)
    return re.sub(r"^(\s*\d*)([-+=.)])(?=\s|$|[-=])", r"\1\\\2", text)
