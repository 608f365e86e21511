"""`label` and `calibrate`, with a judge that passes every good output and some bad ones."""

import csv
import io
import json
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.chat_server import ChatServer, Status
from support.suites import case, chat, run, write_suite
from support.tools import need

from nofluke.commands.calibrate.check import calibrate
from nofluke.commands.label import write_sheet
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.summary import WHOLE
from nofluke.report.calibrate import calibration_lines
from nofluke.sources.suite_plan import plan_suite
from nofluke.suite.loader import load_suite
from scripts.report_picture import OFFLINE

OUTPUTS = [
    f"{kind} answer {n}"
    for kind, count in (("good", 24), ("smug", 8), ("rude", 8))
    for n in range(count)
]


def judge(request):
    if request.body["model"] == "unknown":
        return Status(404, {"error": {"code": "model_not_found"}})
    is_strict = request.body["model"] == "large" or "humble" in request.prompt
    is_bad = "rude answer" in request.prompt or (is_strict and "smug answer" in request.prompt)
    return json.dumps({"reason": "unkind" if is_bad else "seems fine", "score": int(not is_bad)})


@pytest.fixture
def server():
    with ChatServer(judge) as started:
        yield started


def write(project, server, outputs=OUTPUTS, rubric="Is polite.", more="", others=(), **options):
    project.write("rubric.md", rubric)
    cases = [case(f"c{n}", text, {"judge": "rubric.md"}) for n, text in enumerate(outputs)]
    tables = f"[judge]\n{chat(server)}\nblocking = true\n{more}"
    write_suite(project, [*cases, *others], top="repeats = 1", tables=tables, **options)


def rows_in(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(rows, name="labels.csv", encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    Path(name).write_bytes(text.getvalue().encode(encoding))


def labelled(rows):
    return [row | {"label": "pass" if "good" in row["output"] else "fail"} for row in rows]


def sheet(count, name="labels.csv"):
    write_sheet(None, count, Path(name))
    return rows_in(name)


def calibrated(*tries, name="labels.csv"):
    return calibrate(Path(name), tries, Path(), RunOptions())


def refusal(*tries, **options):
    with pytest.raises(UsageError) as raised:
        calibrated(*tries, **options)
    return str(raised.value)


def said(found):
    return " ".join(line.text for line in calibration_lines(found))


def note():
    return plan_suite(load_suite(Path("nofluke.toml")), RunOptions()).run.notes[-1]


def test_from_a_blind_sheet_to_a_corrected_rate_and_a_note_in_later_reports(here, server):
    write(here, server)
    first = run(here).summary
    assert "has never been checked" in first["notes"][-1]

    assert here.nofluke("label", "--count", "20", "--out", "some.csv").code == 0
    some, every = rows_in("some.csv"), sheet(100)
    assert list(some[0]) == ["nofluke_trial", "case", "rubric", "input", "output", "label"]
    assert (sum("rude" in row["output"] for row in some), every[:20]) == (4, some)
    assert "seems fine" not in Path("labels.csv").read_text()
    with pytest.raises(UsageError, match="may hold labels"):
        sheet(10)

    save(labelled(every), delimiter=";", encoding="utf-16")
    done, found = here.nofluke("calibrate", "labels.csv"), calibrated()
    assert len(server.requests) == 40
    assert (found.labelled, found.agreement, found.passed_wrongly, found.failed_wrongly) == (
        40,
        0.8,
        8,
        0,
    )
    assert found.kappa == pytest.approx(6 / 11)
    assert (found.judged_rate, found.corrected.rate) == pytest.approx((0.8, 0.6))
    assert (
        "wrongly passed 8 of the 16 outputs labelled fail: 50% (95% interval 28% to 72%)"
        in done.text
    )
    assert done.text.count("labelled fail, but the judge passed it (1.00: seems fine)") == 8
    assert "too few labels" in done.text and "About 10 more" in done.text
    assert "as it was when checked against 40 labels" in note()

    write(here, server, more="threshold = 0.9")
    assert "The judge has changed since" in note()
    write(here, server, rubric="Is polite and humble.")
    assert "The rubric of c0, c1, c2 and 37 more has changed" in note()
    again = calibrated()
    assert (again.agreement, again.corrected, again.run_id) == (1, found.corrected, first["run_id"])
    assert "it agreed with 100%" in note()
    here.write("nofluke.judge.json", "<<<<<<< HEAD")
    assert "unknown" in note()


def test_the_corrected_rate_keeps_what_other_checks_decided(here, server):
    others = [
        case("wrong", "good answer", {"judge": "rubric.md", "must_contain": "refund"}),
        case("unjudged", "ok"),
    ]
    write(here, server, ["good answer", "smug answer"], others=others)
    assert run(here, repeats=2).summary["pass_rate"]["mean"] == 0.75
    save(labelled(sheet(10)))

    found = calibrated()

    assert (found.labelled, found.judged_rate, found.corrected.rate) == (6, 0.75, 0.5)


def test_a_sheet_that_does_not_match_its_run_is_refused_by_row(here, server):
    write(here, server, OUTPUTS[:5])
    run(here)
    rows = labelled(sheet(5))
    save([rows[0], rows[1] | {"output": "good, but edited"}, rows[2] | {"case": "c9"}, rows[0]])
    said = refusal()
    assert "labels.csv:3: the output is not the one" in said
    assert "labels.csv:4: run " in said and 'of case "c9"' in said
    assert "labels.csv:5: this trial is also on line 2" in said

    save([rows[0], rows[1] | {"label": "maybe"}])
    assert 'labels.csv:3: the label "maybe" is neither pass nor fail' in refusal()
    save([rows[0] | {"nofluke_trial": "gone/1"}])
    assert 'labels.csv:2: the run "gone" is not stored here' in refusal()
    save([rows[0] | {"label": ""}])
    assert "no row has a label" in refusal()


def test_judges_side_by_side_have_a_winner_only_if_the_paired_test_says_so(here, server):
    write(here, server)
    here.write("rubrics/a.md", "Is polite.")
    here.write("rubrics/b.md", "Is humble.")
    rows = labelled([{"output": text} for text in OUTPUTS[20:36]])
    save(rows)

    done = here.nofluke("calibrate", "labels.csv", "--try", "model=small,large")
    assert "WINNER model=large" in done.text and "p = 0.0078" in done.text
    assert "flattered" in done.text
    assert calibrated("rubric=rubrics/*.md").winner == "rubric=rubrics/b.md"
    save([row | {"label": ""} if 7 <= n < 12 else row for n, row in enumerate(rows)])
    close = calibrated("rubric=Is humble.")
    assert [(each.name, each.p) for each in close.variants] == [
        ("rubric=Is humble.", None),
        ("the suite's judge", pytest.approx(0.25)),
    ]
    assert (close.winner, close.to_label, close.corrected) == (None, (9, 10, 11, 12, 13), None)
    assert not Path("nofluke.judge.json").exists()

    asked = len(server.requests)
    assert 'Did you mean "model"?' in refusal("modle=a,b")
    assert 'there is no file "c.md"' in refusal("rubric=rubrics/a.md,c.md")
    assert "threshold: 7 cannot be used" in refusal("threshold=0.5,7")
    assert len(server.requests) == asked
    assert "does not know the model" in refusal("model=unknown,large")


def test_a_teams_own_outputs_are_graded_by_the_rubric_of_their_case(here, server):
    write(here, server, ["q"], others=[case("other", "why?", {"judge": "Is humble."})])
    rows = [{"Case": "c0"}, {"input": "why?"}, {"rubric": "Is humble, too."}]
    here.write("own.jsonl", [row | {"output": "smug answer", "Label": False} for row in rows])

    found = calibrated(name="own.jsonl")

    assert [(each.line, each.judge) for each in found.disagreements] == [(1, "pass")]
    here.write("own.jsonl", [{"output": "smug answer", "label": "bad"}])
    assert "own.jsonl:1: the row names no judged case" in refusal(name="own.jsonl")


def test_calibrate_needs_no_case_and_says_what_the_judge_cost(here, server):
    priced = chat(server, more="prices = { input = 1e6, output = 0 }")
    write_suite(here, [], tables=f"[judge]\n{priced}")
    save(labelled([{"output": text, "rubric": "Is polite."} for text in OUTPUTS[:2]]))

    one, both = calibrated(), calibrated("threshold=0.4,0.6")

    assert one.labelled == 2 and one.cost_usd > 0
    assert (both.cost_usd, both.cost_lacks) == (pytest.approx(2 * one.cost_usd), WHOLE)
    assert f"${one.cost_usd:,.2f}" in said(one)
    write_suite(here, [], tables=f"[judge]\n{chat(server)}")
    assert "Unknown: no list price for m" in said(unpriced := calibrated())
    assert unpriced.cost_usd is None


def test_verdicts_already_given_need_no_suite_and_unlabelled_rows_only_correct(here):
    table = "Review, week 3\n\nJudge;Label;Reason\n1;Yes\nTRUE;bad;sure\n0;no\n"
    here.write("own.csv", table + "pass;\n" * 6 + "fail;n/a\n")

    found = here.nofluke("calibrate", "own.csv", "--json").json

    figures = [found[key] for key in ("labelled", "passed_wrongly", "failed_wrongly", "kappa")]
    assert figures == [3, 1, 0, 0.4]
    assert [(each["line"], each["reason"]) for each in found["disagreements"]] == [(5, "sure")]
    assert found["corrected"]["rate"] == pytest.approx(0.8 * 0.5)
    assert found["cost_usd"] == 0
    here.write("own.csv", table)
    assert calibrated(name="own.csv").corrected is None


SEARCHES = """
    import nofluke

    def answer(text):
        return nofluke.Reply(text, steps=[{"kind": "retrieval", "text": "<b>the policy</b>"}])
"""


def test_the_page_is_labelled_by_keyboard_survives_a_reload_and_saves_the_sheet(here, server):
    markup = '</script><img src=x onerror="document.title=1"> good'
    outputs = [markup, '=HYPERLINK("x") good', 'rude answer, "é"\nand more', "007", "smug answer"]
    write(here, server, outputs, agent=SEARCHES)
    run(here)
    write_sheet(None, 5, Path("page.html"))
    rows, said, requests, shown = sheet(5, "direct.csv"), [], [], []
    assert {'\'=HYPERLINK("x") good', "'007"} < {row["output"] for row in rows}
    assert "seems fine" not in Path("page.html").read_text()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=need("chromium"), args=OFFLINE, timeout=180_000
        )
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: said.append(message.text))
        page.on("pageerror", lambda error: said.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (here.path / "page.html").as_uri())
        assert page.inner_text("#rubric") == "Is polite."
        assert "<b>the policy</b>" in page.inner_text("#conversation")
        for key in ("p", "ArrowLeft", "u"):
            page.keyboard.press(key)
        for number in range(5):
            if number == 3:
                page.reload()
            shown.append(page.text_content("#output"))
            page.keyboard.press("p" if "good" in shown[-1] else "F")
        with page.expect_download() as saving:
            page.keyboard.press("s")
        saving.value.save_as(saving.value.suggested_filename)

    assert (sorted(shown), said, set(requests)) == (sorted(outputs), [], {address})
    save(labelled(rows), "direct.csv", "utf-8-sig", quoting=csv.QUOTE_ALL)
    assert Path("page.csv").read_bytes() == Path("direct.csv").read_bytes()
    found = here.nofluke("calibrate", "page.csv", "--json").json
    assert (found["labelled"], found["passed_wrongly"], found["corrected"]["rate"]) == (5, 2, 0.4)
