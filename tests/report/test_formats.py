import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import scipy
from markdown_it import MarkdownIt
from support.stored_runs import NASTY, start, store

from nofluke.commands.report import open_report, render
from nofluke.formats.escape import visible
from nofluke.model.summary import Ci, Fingerprint
from nofluke.report.compare import case_differences, group_differences


class Rendered(HTMLParser):
    """Markdown as a CommonMark parser with GitHub's tables reads it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.rows, self.text, self._in_cell = set(), [], "", False
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown.decode()))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.rows += [[]] if tag == "tr" else []
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def latest(kind, baseline=None):
    return render(open_report(None, baseline), kind)


def junit_results(document):
    tests = ElementTree.fromstring(document).iter("testcase")
    return {
        test.get("name"): next((c.tag for c in test if c.tag != "system-out"), "passed")
        for test in tests
    }


def test_the_command_writes_every_format_and_exits_0_for_a_red_run(here, regressed):
    files = {"html": "out/r.html", "markdown": "r.md", "junit": "r.xml"}
    flags = [word for kind, name in files.items() for word in (f"--{kind}", name)]
    done = here.nofluke("report", "run-9", *flags, "--baseline", "day-5", "--json")
    assert (done.code, done.json["files"], done.json["run"]["verdict"]) == (0, files, "fail")
    assert done.json["comparison"]["a"]["run_id"] == "run-5"
    for name in files.values():
        text = (here.path / name).read_text("utf-8")
        for said in (regressed.summary.reasons[0].message, regressed.summary.baseline.message):
            assert said in text
        for figure in ("56.7%", "1 case (25%)", "fees", "billing-team", "10 days"):
            assert figure in text


def test_with_no_file_the_markdown_is_printed(here, regressed):
    assert here.nofluke("report").out.startswith("## ❌ FAIL: demo\n")


def test_the_weekly_digest(here, regressed):
    done = here.nofluke("report", "--weekly", "--markdown", "week.md", "--json")
    assert done.json["suites"][0]["suite"] == "demo"
    assert "demo" in (here.path / "week.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("nothing", 'no run is called "nothing"'),
        ("--html a --junit ./a", "both --html and --junit"),
        ("--html .nofluke/runs/run-1/summary.json", "is part of a run"),
        ("--weekly --html a", "--weekly goes only with"),
        ("--json --markdown -", "--json has stdout to itself"),
    ],
)
def test_mistakes(here, words, said):
    store(1)
    done = here.nofluke("report", *words.split())
    assert (done.code, said in done.text) == (2, True), done.text


def test_markdown_has_before_and_after_and_each_troubled_cases_history(regressed):
    rows = Rendered(latest("markdown")).rows
    assert ["refund", "100% (60 of 60)", "20% (2 of 10)", "this run"] in rows
    assert ["Case", "Status", "This run", "Last 6 runs on main", "By run"] in rows
    assert ["tone", "flaky", "passed 5 of 10", "50% (30 of 60)", "▄" * 6] in rows
    assert ["refund", "got", "5-7 days"] in rows


def test_a_recent_rate_never_mixes_settings_definitions_or_other_branches(here):
    def stored(number, letters, settings="new", hash="same", **fields):
        about = {"definitions": {"a": {"hash": hash}}, "fingerprint": Fingerprint(None, settings)}
        store(number, {"a": letters}, **about, **fields)

    stored(1, "FFFF", settings="old")
    stored(2, "FFFF", hash="other")
    stored(3, "PPPF")
    stored(4, "FFFF", branch="change")
    stored(5, "PF", branch="change")
    assert ["a", "flaky", "passed 1 of 2", "75% (3 of 4)", "·▆"] in Rendered(
        latest("markdown")
    ).rows


def test_a_matrix_job_is_shown_its_own_past_and_not_its_neighbours(here):
    for number, model in enumerate(["old", "ours", "theirs", "ours", "theirs", "ours"]):
        store(
            number, {"a": "PF" if model == "ours" else "FF"}, fingerprint=Fingerprint(None, model)
        )
    view = open_report(None, None)
    assert [run.run_id for run in view.earlier] == ["run-0", "run-1", "run-3"]
    assert view.recent_counts("a").rate == 0.5


def test_differences_have_the_textbook_intervals(here):
    store(1, {"a": "P" * 48 + "F" * 32, "b": "PF", "c": "PP"})
    store(2, {"a": "P" * 56 + "F" * 14, "b": "PP", "c": "PP"})
    found = open_report(None, "run-1").comparison
    paired = scipy.stats.ttest_rel([0.8, 1, 1], [0.6, 0.5, 1]).confidence_interval()
    assert group_differences(found)[0].interval == pytest.approx(tuple(paired))
    wilson = [
        scipy.stats.binomtest(*side).proportion_ci(method="wilson") for side in ((56, 70), (48, 80))
    ]
    low = 0.2 - ((0.8 - wilson[0].low) ** 2 + (wilson[1].high - 0.6) ** 2) ** 0.5
    assert {row.name: row.interval[0] for row in case_differences(found)}["a"] == pytest.approx(low)


def test_an_interval_is_unknown_and_never_of_no_width(here):
    store(1, {"a": "PP", "b": "PP"})
    store(2, {"a": "PP", "b": "PP"})
    assert group_differences(open_report(None, "run-1").comparison)[0].interval_text == "unknown"


def test_markdown_shows_text_as_text(nasty):
    page = Rendered(render(nasty, "markdown"))
    structure = {"h2", "h3", "p", "ul", "li", "strong", "code", "sub", "details", "summary"}
    assert page.tags <= structure | {"table", "thead", "tbody", "tr", "th", "td"}
    assert {visible(name) for name in NASTY} <= {row[0] for row in page.rows}
    assert all(f"Note: {visible(name)}\n" in page.text for name in NASTY)
    assert not re.search(rb"(?m)^\s*::|##\[|\x1b", render(nasty, "markdown"))


def test_junit_shows_text_as_text(nasty):
    document = render(nasty, "junit")
    assert {visible(name) for name in NASTY[:-1]} <= junit_results(document).keys()
    assert b"[[ATTACHMENT|" not in document
    assert b"##[" not in document


def test_the_terminal_shows_text_as_text(project, nasty):
    done = project.nofluke("gate", env={"FORCE_COLOR": "1"})
    assert not re.search(r"(?m)^\s*::|##\[|\x1b\[31mred|\x07|\u202e", done.out + done.err)
    assert "[bold red]rich[/]" in done.text


def test_junit_fails_the_named_case_alone_and_its_counts_add_up(regressed):
    document = latest("junit")
    expected = {"verdict": "failure", "refund": "failure", "fees": "skipped"}
    assert junit_results(document) == expected | {"hours": "passed", "tone": "passed"}
    suite = ElementTree.fromstring(document)[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("5201")
    assert suite[2].attrib.items() >= {"file": "cases.jsonl", "line": "2"}.items()


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({"a": "PF", "b": "FF"}, {"verdict": "passed", "a": "passed", "b": "skipped"}),
        ({"a": "PP", "b": "EE"}, {"verdict": "error", "a": "passed", "b": "error"}),
    ],
)
def test_junit_is_red_exactly_when_the_verdict_is(here, outcomes, expected):
    store(1, outcomes)
    assert junit_results(latest("junit")) == expected


@pytest.mark.parametrize("outcomes", [{}, {"a": "PP"}])
def test_an_empty_or_killed_run_is_reported_as_untrusted(here, outcomes):
    store(0)
    recording = start(1, outcomes)
    if not outcomes:
        recording.finish()
    assert junit_results(latest("junit"))["verdict"] == "error"
    assert b"UNTRUSTED" in latest("markdown")
    assert b"UNTRUSTED" in latest("html")


def test_of_many_attempts_every_red_one_is_listed(here):
    for number in range(9):
        store(number, {"a": "F" if number == 0 else "P"}, bar=0.1, tree="same", ci=Ci())
    rows = Rendered(latest("markdown")).rows
    assert ["", "run-0", "fail", "0%"] in rows
    assert ["", "2 older runs", "pass", ""] in rows
