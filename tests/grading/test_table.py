"""What the rest of nofluke learns about checks from their table."""

from nofluke.grading.base import Needs
from nofluke.grading.table import CHECKS, needs_of
from nofluke.suite.case_schema import Expect


def loaded(**expect):
    return Expect.model_validate(expect).model_dump(exclude_none=True)


def test_a_case_says_what_its_checks_need():
    expect = loaded(judge="is kind", command="sh check.sh", python=["a:f", "a:g"], equals="x")

    assert needs_of(expect) == Needs(("a:f", "a:g"), (["sh", "check.sh"],), judge=True)
    assert needs_of(loaded(must_contain="x", ignore_case=True)) == Needs()


def test_a_check_that_waits_for_other_code_is_slow():
    assert all(check.slow for check in CHECKS.values() if check.needs)
