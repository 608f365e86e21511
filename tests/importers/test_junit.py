import random
import subprocess
import sys

import pytest
from importers.helpers import case, junit, noted, outcomes, rules
from support.clock import TODAY

from nofluke.importers.endings import ending_of
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts

FAILURE = '<failure message="wrong answer"/>'
FLAKY = '<flakyFailure type="java.lang.AssertionError"/>'


def test_a_failure_that_was_retried_away_is_a_failure(imported):
    summary = imported(junit(case("a", FLAKY * 2), case("b")))

    assert outcomes(summary) == {"a": "F", "b": "P"}
    assert summary.cases["a"].confirmation == Counts(passes=1, failures=1)
    assert summary.retries.by_class == {"failure": 2}
    assert summary.verdict != "pass"
    assert noted(summary, "then passed on a retry: a.")


def test_retry_until_pass_does_not_inflate_the_rate(imported):
    draw = random.Random(1).random

    def retried(name):
        for failures in range(4):
            if draw() < 0.6:
                return case(name, FLAKY * failures)
        return case(name, FAILURE + "<rerunFailure/>" * 3)

    summary = imported(junit(*map(retried, range(2000))))

    assert summary.pass_rate.mean == pytest.approx(0.6, abs=0.035)  # three standard errors


def test_a_retried_transport_fault_is_a_counted_retry_and_no_failure(imported):
    fault = '<flakyError type="java.net.SocketTimeoutException" message="Read timed out"/>'

    summary = imported(junit(case("a", fault)))

    assert outcomes(summary) == {"a": "P"}
    assert (summary.retries.total, summary.retries.by_class) == (1, {"timeout": 1})


def test_attempts_that_all_errored_put_no_failure_on_record(imported):
    summary = imported(junit(case("a", '<error message="no db"/><rerunError message="no db"/>')))

    assert (outcomes(summary), summary.cases["a"].confirmation) == ({"a": "E"}, Counts(errors=1))


def test_two_empty_entries_before_a_failure_are_not_two_passes(imported):
    summary = imported(junit(case("a"), case("a"), case("a", FAILURE)))

    assert summary.cases["a"].passes + summary.cases["a"].confirmation.passes == 0
    assert noted(summary, "ambiguous")


def test_a_suite_that_ran_every_test_three_times_has_three_trials_of_each(imported):
    entries = [case("a"), case("b", FAILURE), case("a"), case("b", FAILURE), case("a"), case("b")]

    assert outcomes(imported(junit(*entries))) == {"a": "PPP", "b": "FFP"}


def test_playwright_projects_are_told_apart_and_machines_are_not(imported):
    def report(host, root):
        return junit(case("t"), suite=f'name="a.spec.ts" hostname="{host}"', root=root)

    browsers = imported(report("chromium", 'id=""'), report("webkit", 'id=""'))
    machines = imported(report("ci-1", ""), report("ci-2", ""))

    assert outcomes(browsers) == {"t [chromium]": "P", "t [webkit]": "P"}
    assert outcomes(machines) == {"t": "PP"}


def test_pytest_repeat_steps_are_trials_and_other_numbers_are_parameters(imported):
    names = ["test_a[x-1-2]", "test_a[x-2-2]", "test_b[2-2]", "test_b[1-2]"]
    names += ["test_add[1-2]", "test_add[2-2]", "test_add[3-4]"]

    summary = imported(junit(*(case(n, owner="t.m.TestC") for n in names), suite='name="pytest"'))

    assert {name.removeprefix("t/m.py::TestC::"): o for name, o in outcomes(summary).items()} == {
        "test_a[x]": "PP",
        "test_b": "PP",
        "test_add[1-2]": "P",
        "test_add[2-2]": "P",
        "test_add[3-4]": "P",
    }


PYTEST_SUITE = """
import pytest
calls = []

@pytest.fixture
def broken():
    raise RuntimeError("no database")

@pytest.fixture
def leaky():
    yield
    raise RuntimeError("cannot clean up")

def test_passes(): pass
def test_second_time():
    calls.append(1)
    assert len(calls) > 1
def test_quotes_a_fault(): assert "RateLimitError: Error code: 429" == "10 days"
def test_reset(): raise ConnectionResetError("by peer")
def test_setup(broken): pass
def test_fails_and_leaks(leaky): assert False
@pytest.mark.xfail
def test_expected(): assert False
"""


def test_a_real_pytest_report_with_reruns(project, imported):
    project.write("test_x.py", PYTEST_SUITE)
    project.write("test_y.py", "import no_such_module")
    options = ["--reruns=1", "--continue-on-collection-errors", "--junitxml=r.xml"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=project.path)

    summary = imported((project.path / "r.xml").read_bytes())

    assert {name.removeprefix("test_x.py::test_"): o for name, o in outcomes(summary).items()} == {
        "passes": "P",
        "second_time": "F",
        "quotes_a_fault": "F",
        "reset": "E",
        "setup": "E",
        "fails_and_leaks": "F",
    }
    assert "test_y broke outside any test" in summary.flags[0].message


@pytest.mark.parametrize(
    "report",
    [
        junit(case("a"), case("mod", '<error message="collection failure"/>')),
        junit(case("a"), '<testcase time="0.0"/>'),
        junit(case("a"), "<error>beforeAll threw</error>"),
        junit(case("a"), root='errors="1"'),
        junit(case("a"), case("x.test.js", FAILURE, "x.test.js"), root='name="vitest tests"'),
    ],
)
def test_a_report_that_may_lack_tests_is_incomplete(imported, report):
    assert "incomplete" in rules(imported(report))


@pytest.mark.parametrize(
    "inside", ["", case("a", "<skipped/>"), '<testcase name="a" status="notrun"/>']
)
def test_a_report_in_which_no_test_ran_is_never_green(imported, inside):
    with pytest.raises(UsageError, match="holds no trial"):
        imported(junit(inside))


def test_an_import_that_finds_nothing_says_why_and_stores_nothing(project, imported):
    with pytest.raises(UsageError, match="holds no trial: a suite counts 6 tests and lists none"):
        imported(junit(suite='tests="6"'))

    assert not (project.path / ".nofluke").exists()


def test_quarantine_excuses_a_failure_and_not_a_collection_error(project, imported):
    project.write("nofluke.toml", "[quarantine]\nmax_share = 0.5\n")
    entry = 'owner = "billing-team"\nkind = "wrong_label"\n'
    entry += f'reason = "the label predates the policy"\nsince = {TODAY}\n'
    project.write("quarantine.toml", f"[b]\n{entry}")
    tests = [case("a"), case("b", FAILURE)]

    assert imported(junit(*tests)).verdict == "pass"
    broken = case("mod", '<error message="collection failure"/>')
    assert imported(junit(*tests, broken)).verdict == "untrusted"


BODY = junit(case("café", '<failure message="&#27;[31mred">\x1b[31mred\x00</failure>'))


@pytest.mark.parametrize(
    "content",
    [
        BODY.encode("utf-8-sig"),
        f'<?xml version="1.0" encoding="UTF-8"?>\r\n{BODY}'.encode("utf-16"),
        f'\n<?xml version="1.0" encoding="ISO-8859-1"?>{BODY}'.encode("latin-1"),
        BODY.replace("<testsuites", '<testsuites xmlns="urn:x"'),
        BODY.encode().replace(b"red<", b"\xff<").replace(b"\x00", b"\xff"),
    ],
)
def test_xml_in_any_encoding_and_with_terminal_escapes_is_read(imported, content):
    assert outcomes(imported(content)) == {"café": "F"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BODY[:-20], "not valid XML"),
        ('<!DOCTYPE t [<!ENTITY a "aa">]>' + junit(case("&a;")), "declares XML entities"),
        ("<testsuite>" * 200 + "</testsuite>" * 200, "nested deeper than the limit"),
        ("<html><body>502</body></html>", "no format that nofluke reads"),
        (junit(case("test 1"), root='name="promptfoo"'), "only its position"),
    ],
)
def test_xml_that_cannot_be_trusted_is_refused(imported, content, cause):
    with pytest.raises(UsageError, match=cause):
        imported(content)


@pytest.mark.parametrize(
    ("text", "outcome", "fault"),
    [
        ("openai.RateLimitError: Error code: 429 - slow down", "error", "rate_limit"),
        ("anthropic.APIStatusError: Error code: 529 - {}", "error", "server_error"),
        ("httpx.HTTPStatusError: Server error '503 Service Unavailable'", "error", "server_error"),
        ("Error: 429 Rate limit reached", "error", "rate_limit"),
        (
            "Error: 503 no\n    at f (/a/node_modules/openai/core/error.mjs:1:1)",
            "error",
            "server_error",
        ),
        ("Error: 503 no\n    at f (/a/evals/a.test.js:1:1)", "fail", None),
        ("TypeError: fetch failed", "error", "connection"),
        ("Error: read ECONNRESET", "error", "connection"),
        ("RateLimitError('Error code: 429 - insufficient_quota')", "error", None),
        ("openai.BadRequestError: Error code: 400 - too long", "error", None),
        ("AssertionError: 429 rate_limit_exceeded", "fail", None),
        ("assert 'RateLimitError' == 'ok'", "fail", None),
        ("ValueError: the model said ConnectionError: 503", "fail", None),
        ("Error: 500 words is too long", "fail", None),
        ("TimeoutError: the test took 5000ms", "fail", None),
        ("Connection timeout", "fail", None),
    ],
)
def test_a_fault_is_told_by_type_and_status_and_not_by_wording(text, outcome, fault):
    ending = ending_of(text)

    assert (ending.outcome, ending.fault) == (outcome, fault)


def test_a_status_that_says_it_did_not_pass_is_no_pass(imported):
    entries = (f'<testcase name="{s}" status="{s}"/>' for s in ("timeout", "aborted", "untested"))

    assert outcomes(imported(junit(*entries))) == {"timeout": "F", "aborted": "E"}


@pytest.mark.parametrize(
    "message", ["openai.OpenAIError: Missing credentials. Pass one.", "KeyError: 'GROQ_API_KEY'"]
)
def test_a_missing_key_is_no_wrong_answer(imported, message):
    summary = imported(junit(case("a", f'<failure message="{message}"/>'), case("b")))

    assert (outcomes(summary), summary.verdict) == ({"a": "E", "b": "P"}, "untrusted")
    assert "key is missing or empty" in summary.reasons[0].message
