"""XML as test runners write it, with raw terminal escapes, and our own property in a JUnit report.

Entities are refused, since they can expand without bound.
"""

import codecs
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from nofluke.formats import limits
from nofluke.formats.text import decoded, place, read_bytes, shown
from nofluke.model.errors import UsageError

_DECLARATION = re.compile(r"\s*<\?xml[^>]{0,200}>")
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]{0,100}encoding=[\"']([\w.-]{1,40})")
_LEGACY = ("iso8859", "cp", "shift_jis", "euc", "gb", "big5", "koi8", "mac-")
_ESCAPE = r"(?:\x1b|&#0*27;|&#[xX]0*1[bB];)"
_NOT_XML = re.compile(
    rf"{_ESCAPE}\[[0-9;]{{0,40}}m|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
    r"|&#0{0,4}(?:[0-8]|1[124-9]|2\d|3[01]);|&#[xX]0{0,4}(?:[0-8bcefBCEF]|1[0-9a-fA-F]);"
)

_MUST_PASS = "nofluke_must_pass"


class _PlainTreeBuilder(TreeBuilder):
    """Drops namespaces from tags, and bounds the depth."""

    depth = 0

    def start(self, tag: Any, attrs: dict[Any, Any], /) -> Element:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise RecursionError
        return super().start(tag.rpartition("}")[2], attrs)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def read_xml(path: Path) -> Element:
    text = _NOT_XML.sub("", _text(read_bytes(path)))
    if declaration := _DECLARATION.match(text):
        text = "\n" * declaration[0].count("\n") + text[declaration.end() :]
    parser = DefusedXMLParser(target=_PlainTreeBuilder())
    try:
        parser.feed(text)
        root: Element = parser.close()
    except ParseError as error:
        raise UsageError(
            f"not valid XML: {ErrorString(error.code)}",
            place=place(path, error.position[0]),
            fix="Check that it is not cut short: the tool that wrote it may have been stopped.",
        ) from None
    except DefusedXmlException:
        cause, fix = "declares XML entities, which are not read", "Remove its DOCTYPE."
        raise UsageError(cause, place=shown(path), fix=fix) from None
    except RecursionError:
        raise UsageError(limits.TOO_DEEP, place=shown(path), fix="Flatten the data.") from None
    return root


def _text(data: bytes) -> str:
    """The text of an XML file, which alone among our formats may declare a legacy encoding.

    The declaration counts only if the bytes are not valid Unicode, because a shell that re-encodes
    a file leaves the declaration as it was.
    """
    with suppress(UnicodeDecodeError):
        return decoded(data)
    # A runner copies whatever bytes a test printed, so stray ones are no reason to refuse a report.
    with suppress(LookupError):
        declared = _DECLARED_ENCODING.match(data)
        if declared and (name := codecs.lookup(declared[1].decode()).name).startswith(_LEGACY):
            return data.decode(name, "backslashreplace")
    return decoded(data, "backslashreplace")


def mark_must_pass(testcase: Element) -> None:
    """Record in a JUnit report that the test must pass, so that `import` can read that back."""
    if (properties := testcase.find("properties")) is None:
        testcase.insert(0, properties := Element("properties"))
    SubElement(properties, "property", name=_MUST_PASS, value="true")


def must_pass(testcase: Element) -> bool:
    return any(
        (found.get("name"), found.get("value")) == (_MUST_PASS, "true")
        for properties in testcase.findall("properties")
        for found in properties
    )
