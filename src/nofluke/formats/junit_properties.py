"""What our JUnit reports say of a test beyond its result, so that `import` can read it back."""

from xml.etree.ElementTree import Element, SubElement

_MUST_PASS = "nofluke_must_pass"


def mark_must_pass(testcase: Element) -> None:
    if (properties := testcase.find("properties")) is None:
        testcase.insert(0, properties := Element("properties"))
    SubElement(properties, "property", name=_MUST_PASS, value="true")


def must_pass(testcase: Element) -> bool:
    return any(
        (found.get("name"), found.get("value")) == (_MUST_PASS, "true")
        for properties in testcase.findall("properties")
        for found in properties
    )
